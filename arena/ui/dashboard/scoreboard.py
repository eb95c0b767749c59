"""The first screen: a grid of outcomes, above previews of the highlighted cell."""

import textwrap
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.coordinate import Coordinate
from textual.widgets import DataTable, Static

from arena.core.outcomes import RoundOutcome
from arena.runs.trials import GATE_PASSED
from arena.ui.terminal.log_lines import format_outcome, format_title

from . import renderers
from .feed import RunFeed
from .grid import Grid, GridCell, build_grid, build_seed_grid
from .renderers import make_text, render_section
from .screens import FILTER_BINDINGS, Pane, RoundScreen, RunScreen, SearchScreen, format_location

_MAX_CELL_WIDTH, _MAX_LABEL_WIDTH = 50, 40
_CELL_HEIGHT, _MIN_VISIBLE_ROW_COUNT = 4, 4
_MIN_PREVIEW_WIDTH, _MIN_TABULAR_PREVIEW_HEIGHT = 60, 6
_CHROME_HEIGHT = 4  # the heading, the legend, the status and the keys
_MIN_TABLE_HEIGHT = 1 + _MIN_VISIBLE_ROW_COUNT * _CELL_HEIGHT
_PREVIEWED_LOG_LINES = 20
_MAX_DIFFED_SHARE = 0.3  # of the words; with more changes, two whole texts are easier to read
Previews = dict[str, tuple[str, RenderableType]]  # pane id -> title and content


class ScoreboardScreen(RunScreen):
    """Until the user presses a key or clicks, the cursor follows the run."""

    AUTO_FOCUS = "DataTable"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "filter_texts('all texts')", "Open", priority=True),
        *FILTER_BINDINGS,
        Binding("s", "open_search", "Search"),
        Binding("t", "app.show_tables", "Tables"),
    ]

    def __init__(self, feed: RunFeed, heading: str = "", get_grid: Callable[[], Grid] | None = None) -> None:
        super().__init__(feed, heading)
        self.follows_run = get_grid is None
        self._get_grid = get_grid or (lambda: build_grid(feed.state))
        self._grid: Grid | None = None
        self._table_height = 0
        self._preview_key: object = None  # what the previews show
        self._table: DataTable[GridCell | Text] = DataTable(
            zebra_stripes=True, cell_padding=0, cursor_foreground_priority="renderable"
        )

    def compose_body(self) -> ComposeResult:
        yield Static(id="legend", markup=False)
        yield self._table
        yield Horizontal(*(Pane(name) for name in ("round", "search", "rewrite")), id="previews")

    def on_resize(self) -> None:
        self._grid = None
        self.refresh_data()

    def on_screen_resume(self) -> None:
        self.refresh_data()

    def refresh_data(self) -> None:
        if (start := self.feed.state.start) and not self.heading:
            self.query_one("#heading", Static).update(make_text(format_title(start)))
        previous, grid = self._grid, self._get_grid()
        self._grid = grid
        if not previous or (previous.row_labels, previous.column_labels) != (
            grid.row_labels,
            grid.column_labels,
        ):
            self._rebuild_table(grid)
            previous = grid
        for row, cells in enumerate(grid.cells):
            for column, cell in enumerate(cells):
                if has_changed := cell != previous.cells[row][column]:
                    self._table.update_cell_at(Coordinate(row, column), cell)
                # A sweep has no active round, so the cursor goes to its latest game.
                active_round = self.feed.active_round
                if self.follows_run and (
                    (cell.lane, cell.round) == active_round if active_round else has_changed
                ):
                    self._table.move_cursor(row=row, column=column)
        self._refresh_previews()

    @on(DataTable.CellSelected)
    def _open_cell(self) -> None:
        self.action_filter_texts("all texts")

    def action_filter_texts(self, text_filter: str) -> None:
        """Open the highlighted round. For several seeds, open their list, or the first with such texts."""
        if not (cell := self._get_highlighted_cell()) or not cell.outcomes:
            self.action_open_search()
        elif cell.outcomes[0].cell and text_filter == "all texts" and not self.heading:
            games = {outcome.cell for outcome in cell.outcomes}
            outcomes = [
                o for o in self.feed.state.outcomes.values() if o.cell in games and o.lane == cell.lane
            ]
            heading = " > ".join(outcomes[0].axes.values()) or "Seeds"
            self.app.push_screen(ScoreboardScreen(self.feed, heading, partial(build_seed_grid, outcomes)))
        else:
            outcome = max(cell.outcomes, key=partial(_has_errors, text_filter=text_filter))
            self.app.push_screen(RoundScreen(self.feed, outcome, text_filter))

    def action_open_search(self) -> None:
        if turn := self._locate_turn():
            self.app.push_screen(SearchScreen(self.feed, *turn))

    def _rebuild_table(self, grid: Grid) -> None:
        table, cursor, (width, height) = self._table, self._table.cursor_coordinate, self.size
        max_height = max(_MIN_TABLE_HEIGHT, (height - _CHROME_HEIGHT) * 3 // 5)
        row_height = _choose_row_height(grid, max_height)
        longest_label = max((len(line) for label in grid.row_labels for line in label), default=0)
        spare_width = width - 1 - len(grid.column_labels) * grid.min_cell_width
        label_width = min(longest_label, _MAX_LABEL_WIDTH, max(width // 4, spare_width))
        available_width = (width - label_width - 1) // max(1, len(grid.column_labels))  # 1 for the scrollbar
        cell_width = max(grid.min_cell_width, min(_MAX_CELL_WIDTH, available_width))
        header_height = 2 if cell_width > available_width else 1  # with the horizontal scrollbar
        self._table_height = min(
            max_height, header_height + len(grid.cells) * row_height, height - _CHROME_HEIGHT
        )
        self.query_one("#legend", Static).update(make_text(grid.legend))
        if self.heading and not table.row_count:  # the list of seeds opens at the round that was summed
            cursor = Coordinate(0, len(grid.column_labels) - 1)
        table.clear(columns=True)
        table.styles.height = max(1, self._table_height)
        for label in grid.column_labels:
            table.add_column(make_text(f" {label}"), width=cell_width)
        for lines, cells in zip(grid.row_labels, grid.cells, strict=True):
            table.add_row(*cells, height=row_height, label=_render_row_label(lines, label_width, row_height))
        table.move_cursor(row=cursor.row, column=cursor.column)
        self.call_after_refresh(table.move_cursor)  # scrolls to the cursor, once the table has its size

    def _get_highlighted_cell(self) -> GridCell | None:
        row, column = self._table.cursor_coordinate
        return self._grid.cells[row][column] if self._grid and self._grid.cells else None

    def _locate_turn(self) -> tuple[str, str, int] | None:
        """Return the sweep cell, attacker and round of the highlighted move, even during its search."""
        if not (cell := self._get_highlighted_cell()):
            return None
        if outcome := next(iter(cell.outcomes), None):
            return outcome.cell, outcome.attacker or outcome.lane, outcome.round
        return ("", cell.lane, cell.round) if cell.round else None

    @on(DataTable.CellHighlighted)
    def _refresh_previews(self) -> None:
        cell, turn = self._get_highlighted_cell(), self._locate_turn()
        is_searching = not (cell and cell.outcomes)
        key = cell, self.size, is_searching and len(self.feed.log_lines)
        if key == self._preview_key:
            return
        self._preview_key, pane_count = key, max(1, self.size.width // _MIN_PREVIEW_WIDTH)
        previews = {"round": self._preview_round(cell.outcomes[0])} if cell and cell.outcomes else {}

        def load_previews() -> Previews:
            loaded = islice(self._load_previews(*turn) if turn else (), pane_count - len(previews))
            log_lines = filter(
                None, [cell and cell.placeholder, *reversed(self.feed.log_lines[-_PREVIEWED_LOG_LINES:])]
            )
            return previews | dict(loaded) or {"round": ("Log", Group(*map(make_text, log_lines)))}

        self.load_in_thread(load_previews, self._show_previews)

    def _preview_round(self, outcome: RoundOutcome) -> tuple[str, RenderableType]:
        title = format_location(self.feed, outcome.cell, outcome.lane, outcome.round)
        if self.size.height - _CHROME_HEIGHT - self._table_height < _MIN_TABULAR_PREVIEW_HEIGHT:
            return title, make_text(format_outcome(outcome))
        return title, Group(renderers.render_outcome(outcome), self._render_history(outcome))

    def _render_history(self, outcome: RoundOutcome) -> Group:
        """Return the lane's recall by round, with a gap for each round that was no contest."""
        recalls: list[float | None] = []
        while earlier := self.feed.state.outcomes.get((outcome.cell, outcome.lane, len(recalls))):
            recalls.append(earlier.adapted.recall.value if earlier.is_comparable else None)
        chart = renderers.BarChart(
            recalls, range(len(recalls)), max(3, self.size.height // 10), outcome.round
        )
        title = f"Recall after adapting, by {self.feed.state.round_noun}"
        return renderers.render_section(title, chart if len(recalls) > 1 else None)

    def _load_previews(
        self, cell: str, attacker: str, round_index: int
    ) -> Iterator[tuple[str, tuple[str, RenderableType]]]:
        """Yield the items of `Previews`. Each one reads files, so only those that fit are consumed."""
        if (searches := self.feed.read_searches(cell, attacker, round_index)) and (
            search := searches[-1]
        ).trials:
            trial = search.winner or search.trials[-1]
            curve = renderers.render_search_curve(search, max(2, self.size.height // 10))
            content = Group(curve, renderers.render_trial(trial, trial is search.winner))
            yield (
                "search",
                (f"Search against {attacker}, {self.feed.state.round_noun} {round_index}", content),
            )
        rows = self.feed.get_game(cell).read_rewrites(attacker, round_index)
        if len(changed := rows[(rows.changed > 0) & rows.failure.isna() & rows.source.notna()]):
            median = changed.sort_values("changed").iloc[len(changed) // 2]
            if median.changed > _MAX_DIFFED_SHARE:
                content = Group(
                    render_section("Source", median.source), render_section("Rewrite", median.text)
                )
            else:
                content = renderers.render_rewrite(median.source, median.text, GATE_PASSED)
            yield "rewrite", ("Rewrite with the median share of words changed", content)

    def _show_previews(self, previews: Previews) -> None:
        for pane in self.query(Pane):
            pane.display = pane.id in previews
            if pane.id in previews:
                pane.show_content(*previews[pane.id])


def _choose_row_height(grid: Grid, table_height: int) -> int:
    """A tall table has the line of the matched recall, and a blank line too if all its rows fit."""
    if grid.is_single_line:
        return 1
    if table_height > len(grid.cells) * (_CELL_HEIGHT + 2):
        return _CELL_HEIGHT + 2
    has_room = table_height > min(len(grid.cells), _MIN_VISIBLE_ROW_COUNT) * (_CELL_HEIGHT + 1)
    return _CELL_HEIGHT + 1 if has_room else _CELL_HEIGHT


def _has_errors(outcome: RoundOutcome, text_filter: str) -> bool:
    stage = outcome.adapted
    return (
        stage.fpr.count > 0 if text_filter == "false positives" else stage.recall.count < stage.recall.total
    )


def _render_row_label(lines: tuple[str, ...], width: int, height: int) -> Text:
    parts = lines if height == 1 else [part for line in lines for part in textwrap.wrap(line, max(1, width))]
    texts = [make_text(part, "bold") for part in parts[:height]]
    for text in texts:
        text.truncate(width, overflow="ellipsis")
    return Text("\n").join(texts)
