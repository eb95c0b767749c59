"""The screens below the scoreboard: a round's texts, a search's trials, a trial's texts, and plain pages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import pandas as pd
from rich.console import Group, RenderableType
from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, VerticalScroll
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Footer, OptionList, Static
from textual.worker import get_current_worker

from arena.core.context import use_context
from arena.core.errors import ArenaError
from arena.core.events import Event
from arena.core.files import report_as_damaged
from arena.core.outcomes import RoundOutcome, Stage
from arena.runs.run import get_move_name
from arena.runs.trials import GATE_PASSED, SearchRecord, TextRecord, TrialRecord
from arena.ui.terminal.formatters import format_count, format_number
from arena.ui.terminal.log_lines import format_event
from arena.ui.terminal.printable import sanitize_text

from . import renderers
from .feed import RunFeed
from .renderers import make_text, render_section

_LABEL_LENGTH = 200
FILTER_BINDINGS = [
    Binding("f", "filter_texts('false positives')", "False positives"),
    Binding("m", "filter_texts('misses')", "Misses"),
]


class Pane(VerticalScroll):
    """A scrollable renderable under a title."""

    def __init__(self, pane_id: str, *, can_focus: bool = True) -> None:
        self._body = Static(markup=False)
        super().__init__(self._body, id=pane_id, can_focus=can_focus)

    def show_content(self, title: str, content: RenderableType) -> None:
        self.border_title = Content(sanitize_text(title))
        self._body.update(content)


class RunScreen(Screen[None]):
    """A title line, the widgets of `compose_body`, the run's status, and the keys."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,backspace", "app.pop_screen", "Back")]

    def __init__(self, feed: RunFeed, heading: str) -> None:
        super().__init__()
        self.feed, self.heading = feed, heading

    def compose(self) -> ComposeResult:
        yield Static(make_text(self.heading), id="heading")
        yield from self.compose_body()
        yield Static(id="status", markup=False)
        yield Footer(compact=True)

    def compose_body(self) -> ComposeResult:
        raise NotImplementedError

    def refresh_data(self) -> None:
        """Called when the run has new events."""

    @work(thread=True, exclusive=True)
    def load_in_thread[T](self, load: Callable[[], T], on_loaded: Callable[[T], object]) -> None:
        """Call `on_loaded` in the UI thread with the result of `load`. Errors and notices become toasts."""

        def show_notice(event: Event) -> None:
            if event.kind == "notice":
                self.notify(sanitize_text(format_event(event)), severity="warning", markup=False)

        def apply_result(result: T) -> None:
            if not worker.is_cancelled:  # by a later call
                on_loaded(result)

        worker = get_current_worker()
        try:
            with use_context(emit=show_notice), report_as_damaged(self.feed.run.directory):
                result = load()
        except (ArenaError, OSError) as error:
            self.notify(sanitize_text(error), severity="error", markup=False)
        else:
            self.call_later(apply_result, result)


class PageScreen(RunScreen):
    """One scrollable page. If `is_live`, `render_page` is called again after new events."""

    def __init__(
        self, feed: RunFeed, heading: str, render_page: Callable[[], RenderableType], *, is_live: bool = False
    ) -> None:
        super().__init__(feed, heading)
        self._render_page, self._is_live = render_page, is_live
        self._page = Pane("page")

    def compose_body(self) -> ComposeResult:
        yield self._page

    def on_mount(self) -> None:
        self._page.show_content("", Text("Loading…", "dim"))
        self._page.anchor(self._is_live)
        self.load_in_thread(self._render_page, partial(self._page.show_content, ""))

    def refresh_data(self) -> None:
        if self._is_live:
            self.load_in_thread(self._render_page, partial(self._page.show_content, ""))


@dataclass(frozen=True)
class ListItem:
    """`create_screen` gives the screen that Enter opens. By default, that is the detail at full size."""

    label: str
    title: str
    render_detail: Callable[[], RenderableType]
    create_screen: Callable[[], RunScreen] | None = None


class ListScreen(RunScreen):
    """A summary, a list, and the detail of the highlighted item."""

    AUTO_FOCUS = "OptionList"

    def __init__(self, feed: RunFeed, heading: str) -> None:
        super().__init__(feed, heading)
        self.summary, self._detail = Pane("summary"), Pane("detail")
        self._options = OptionList(markup=False, compact=True)
        self._items: Sequence[ListItem] = []

    def compose_body(self) -> ComposeResult:
        with Container(id="browser"):
            yield Container(self.summary, self._options, id="index")
            yield self._detail

    def show_items(self, title: str, items: Sequence[ListItem], highlighted_index: int = 0) -> None:
        self._items = items
        self._options.border_title = Content(sanitize_text(title))
        self._options.set_options(Content(sanitize_text(item.label[:_LABEL_LENGTH])) for item in items)
        self._options.highlighted = highlighted_index if items else None
        self._show_detail()

    @on(OptionList.OptionHighlighted)
    def _show_detail(self) -> None:
        item = None if (index := self._options.highlighted) is None else self._items[index]
        self._detail.show_content(item.title if item else "", item.render_detail() if item else Text())
        self._detail.scroll_home(animate=False)

    @on(OptionList.OptionSelected)
    def _open_item(self, message: OptionList.OptionSelected) -> None:
        item = self._items[message.option_index]
        create_page = partial(PageScreen, self.feed, f"{self.heading} > {item.title}", item.render_detail)
        self.app.push_screen((item.create_screen or create_page)())


class RoundScreen(ListScreen):
    """A round's figures and its test texts, with the most confident errors first."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *FILTER_BINDINGS,
        Binding("g", "filter_texts('gate rejections')", "Gate"),
        Binding("a", "filter_texts('all texts')", "All"),
        Binding("b", "toggle_stage", "Stage"),
        Binding("s", "open_search", "Search"),
    ]

    def __init__(self, feed: RunFeed, outcome: RoundOutcome, text_filter: str = "all texts") -> None:
        super().__init__(feed, format_location(feed, outcome.cell, outcome.lane, outcome.round))
        self._outcome, self._filter = outcome, text_filter
        self._stage: Stage = "adapted"
        self._predictions: pd.DataFrame | None = None

    def on_mount(self) -> None:
        self.summary.show_content("Results", renderers.render_outcome(self._outcome))
        self.show_items("Loading the texts…", [])
        self.load_in_thread(self._read_predictions, self._show_predictions)

    def refresh_data(self) -> None:
        if self._predictions is not None and self._predictions.empty:  # they are saved just after the outcome
            self.load_in_thread(self._read_predictions, self._show_predictions)

    def action_filter_texts(self, text_filter: str) -> None:
        self._filter = text_filter
        self._show_predictions(self._predictions)

    def action_toggle_stage(self) -> None:
        self._stage = "released" if self._stage == "adapted" else "adapted"
        self._show_predictions(self._predictions)

    def action_open_search(self) -> None:
        outcome = self._outcome
        self.app.push_screen(
            SearchScreen(self.feed, outcome.cell, outcome.attacker or outcome.lane, outcome.round)
        )

    def _read_predictions(self) -> pd.DataFrame:
        game, lane, round_index = (
            self.feed.get_game(self._outcome.cell),
            self._outcome.lane,
            self._outcome.round,
        )
        rows = (
            game.read_predictions(lane, round_index)
            if game.run.is_scored(lane, round_index)
            else pd.DataFrame()
        )
        return rows if rows.empty else rows[rows.move == get_move_name(round_index)]

    def _show_predictions(self, predictions: pd.DataFrame | None) -> None:
        self._predictions = predictions
        if predictions is None:
            return
        if predictions.empty:
            self.show_items("This round has no scored texts", [])
            return
        rows = predictions[(predictions.unit == "document") & (predictions.stage == self._stage)]
        is_human = rows.label == "human"
        is_error = (rows.flagged == is_human) & rows.score.notna()
        masks = {"false positives": is_error & is_human, "misses": is_error & ~is_human}
        masks |= {"gate rejections": rows.failure.fillna("") != "", "all texts": rows.id.notna()}
        rows = rows.assign(is_error=is_error, error_size=rows.p_ai.where(is_human, 1 - rows.p_ai))
        rows = rows[masks[self._filter]].sort_values(
            ["is_error", "error_size"], ascending=False, kind="stable"
        )
        records = rows.astype(object).where(rows.notna(), None).itertuples()
        title = f"{self._filter.capitalize()}: {len(rows)}, {self._stage} model. P(AI), result, text"
        self.show_items(title, [self._build_item(row, predictions) for row in records])

    def _build_item(self, row: Any, predictions: pd.DataFrame) -> ListItem:
        label = f"{format_number(row.p_ai):>4} {_name_result(row):<14} {row.text or row.id}"
        return ListItem(label, f"Text {row.id}", partial(self._render_prediction, row, predictions))

    def _render_prediction(self, row: Any, predictions: pd.DataFrame) -> Group:
        rows = predictions[predictions.id == row.id]
        documents = rows[rows.unit == "document"]
        scores = " → ".join(
            map("{} {}".format, documents.p_ai.map(format_number), documents.stage, strict=True)
        )
        origin = "AI text" if row.label == "ai" else "Human text"
        event = f" ({row.event})" if row.event else ""
        parts: list[RenderableType] = [
            make_text(f"{origin}{event}, {_name_result(row)}. P(AI) {scores}", "bold")
        ]
        if row.source is None:
            parts.append(render_section("Text", row.text or "Unavailable: the corpus has moved or changed."))
        else:
            ruling = ": ".join(filter(None, [row.failure, row.reason])) or GATE_PASSED
            parts.append(
                renderers.render_rewrite(row.source, row.attempt if row.failure else row.text, ruling)
            )
        sentences = rows[(rows.unit == "sentence") & (rows.stage == row.stage) & rows.text.notna()]
        scored = zip(sentences.text, sentences.p_ai, sentences.flagged, strict=True)
        parts.append(
            renderers.render_sentence_scores(f"P(AI) by sentence, {row.stage} (! is flagged)", scored)
        )
        if row.source not in (None, row.text):
            parts += render_section("Rewrite", row.text), render_section("Source", row.source)
        return Group(*parts)


class SearchScreen(ListScreen):
    """The score curve and the trials of one turn's searches."""

    def __init__(self, feed: RunFeed, cell: str, attacker: str, round_index: int) -> None:
        super().__init__(feed, f"{format_location(feed, cell, attacker, round_index)} > search")
        self._read_searches = partial(feed.read_searches, cell, attacker, round_index)
        self._searches: list[SearchRecord] | None = None

    def on_mount(self) -> None:
        self.refresh_data()

    def refresh_data(self) -> None:
        self.load_in_thread(self._read_searches, self._show_searches)

    def _show_searches(self, searches: list[SearchRecord]) -> None:
        if searches == self._searches:
            return
        self._searches = searches
        chart_height = max(3, self.size.height // 5 // max(1, len(searches)))
        curves = Group(*(renderers.render_search_curve(search, chart_height) for search in searches))
        self.summary.show_content(
            "Score curve", curves if searches else Text("No search was run for this move.")
        )
        trials = [(search, trial) for search in searches for trial in search.trials]
        items = [self._build_item(search, trial) for search, trial in trials]
        items += [
            ListItem("The researcher's brief", "Brief", partial(render_section, "Task", search.brief))
            for search in searches
            if search.brief
        ]
        winner_index = next(
            (index for index, (search, trial) in enumerate(trials) if trial is search.winner), 0
        )
        index = winner_index if self._options.highlighted is None else self._options.highlighted
        self.show_items("Trial (* was played), P(human), gate pass rate, idea", items, index)

    def _build_item(self, search: SearchRecord, trial: TrialRecord) -> ListItem:
        is_winner, title = trial is search.winner, f"trial {trial.trial}"
        figures = f"{format_number(trial.p_human):>4} {format_number(trial.pass_rate, '.0%'):>4}"
        description = f"failed: {trial.error}" if trial.error else trial.idea
        label = f"{trial.trial:>3}{'*' if is_winner else ' '} {figures} {description}"
        create_screen = (
            partial(TrialScreen, self.feed, f"{self.heading} > {title}", trial) if trial.texts else None
        )
        return ListItem(
            label, title.capitalize(), partial(renderers.render_trial, trial, is_winner), create_screen
        )


class TrialScreen(ListScreen):
    """A trial's validation texts, with the lowest P(human) first."""

    def __init__(self, feed: RunFeed, heading: str, trial: TrialRecord) -> None:
        super().__init__(feed, heading)
        self._trial = trial

    def on_mount(self) -> None:
        self.summary.show_content("Trial", renderers.render_trial(self._trial, is_winner=False))
        texts = sorted(enumerate(self._trial.texts), key=lambda pair: pair[1].p_human or 0)
        items = [
            ListItem(
                f"{format_number(text.p_human):>4} {'passed' if text.gate == GATE_PASSED else 'rejected':<8} "
                f"{text.rewrite or text.source}",
                f"Validation text {index}",
                partial(_render_validation_text, text),
            )
            for index, text in texts
        ]
        self.show_items(f"{format_count(len(items), 'validation text')}. P(human), gate, text", items)


def format_location(feed: RunFeed, cell: str, lane: str, round_index: int) -> str:
    game = [*feed.state.cells[cell].axes.values(), f"cells/{cell}"] if cell else []
    return " > ".join([*game, lane, f"{feed.state.round_noun} {round_index}"])


def _render_validation_text(text: TextRecord) -> Group:
    sentences = ((sentence.text, sentence.p_human, False) for sentence in text.sentences)
    return Group(
        Text(f"P(human) {format_number(text.p_human)}", "bold"),
        renderers.render_rewrite(text.source, text.rewrite, text.gate),
        renderers.render_sentence_scores("P(human) by sentence", sentences),
    )


def _name_result(prediction: Any) -> str:
    if prediction.score is None:
        return "not scored"
    if prediction.label == "human":
        return "false positive" if prediction.flagged else "true negative"
    return "true positive" if prediction.flagged else "miss"
