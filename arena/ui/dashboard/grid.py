"""Arranges outcomes into the scoreboard's rows and columns, and renders its cells."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from arena.analysis.summary import Estimate, RoundSummary, summarize_rounds
from arena.core.events import GameStarted, SweepStarted
from arena.core.outcomes import Rate, RoundOutcome, is_contest
from arena.ui.terminal.formatters import format_number
from arena.ui.terminal.state import RunState

from .renderers import get_status_style, make_text

_MIN_WIDE_CELL_WIDTH = 26
_STEP_LABELS = {"release": "training", "move": "evader's turn", "referee": "rewriting", "adapt": "adapting"}


@dataclass(frozen=True)
class GridCell:
    """A lane's round, pooled over a sweep's seeds. `placeholder` is shown while there is no `summary`."""

    lane: str
    round: int = 0
    summary: RoundSummary | None = None
    placeholder: str = ""
    is_single_line: bool = False
    uncontested_events: tuple[str, ...] = ()

    @property
    def outcomes(self) -> list[RoundOutcome]:
        """Those that count come first."""
        return sorted(self.summary.outcomes, key=lambda o: not o.is_comparable) if self.summary else []

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """The table calls this only for the cells in view, so a large sweep opens quickly."""
        placeholder = make_text(self.placeholder, "bold cyan") if self.placeholder else Text("·", "dim")
        width = options.max_width - 1
        for line in self._render_lines(self.summary, width) if self.summary else [placeholder]:
            line.truncate(width, overflow="ellipsis")
            yield Text.assemble(" ", line)

    def _render_lines(self, summary: RoundSummary, width: int) -> list[Text]:
        attack, status, first = make_text(summary.attack, "bold"), _render_status(summary), self.outcomes[0]
        if not summary.comparable:
            return [status] if self.is_single_line else [attack, status, make_text(first.reason, "dim")]
        if first.adapted.sentence_shares:
            ai_share = summary.pool_value(lambda o: o.adapted.sentence_shares["ai"]).value
            human_share = summary.pool_value(lambda o: o.adapted.sentence_shares["human"]).value
            lines = [Text(f"AI {ai_share:.0%}"), Text(f"human {human_share:.0%}")]
            return (
                [Text(", ").join(lines)]
                if self.is_single_line
                else [attack, Text("estimated share:"), *lines]
            )
        released = summary.pool_rate(lambda o: o.released.recall)
        recall = summary.pool_rate(lambda o: o.adapted.recall)
        fpr = summary.pool_rate(lambda o: o.adapted.fpr)
        recall_counts, fpr_counts = f"{recall.count}/{recall.total}", f"{fpr.count}/{fpr.total}"
        if self.is_single_line:
            share = format_number(first.adapted.estimated_ai_share, "z.0%")
            note = f"* no contest: {', '.join(self.uncontested_events)}" if self.uncontested_events else ""
            return [Text(f"{recall_counts:>6} {fpr_counts:>6} {share:>4}") + make_text(note, "yellow")]
        if released.count != recall.count:
            recall_counts = f"{released.count}→{recall_counts}"
        recall_line = Text.assemble(recall_counts, " ", (format_number(recall.value, ".0%"), "bold"))
        if width >= _MIN_WIDE_CELL_WIDTH:
            recall_line = Text.assemble("recall ", recall_line)
            status = Text(" ").join([_render_bar(released, recall, width // 2), status])
        matched = summary.pool_rate(lambda o: o.adapted.matched_recall)
        matched_line = f"{matched.count}/{matched.total} at {first.matched_fpr * 100:g}% FPR"
        fpr_line = f"FPR {fpr_counts} {format_number(fpr.value, '.1%')}"
        return [attack, recall_line, Text(fpr_line), status, Text(matched_line, "dim")]


@dataclass(frozen=True)
class Grid:
    """`cells` has a list for each row label, with a cell for each column label."""

    legend: str
    column_labels: list[str]
    row_labels: list[tuple[str, ...]]
    cells: list[list[GridCell]]
    min_cell_width: int = 17
    is_single_line: bool = False


_LEGEND = "AI texts flagged, released→adapted/total; human texts flagged (FPR)."


def build_grid(state: RunState) -> Grid:
    if isinstance(state.start, SweepStarted):
        return _build_sweep_grid(state, state.start)
    if not state.start:
        return Grid("Waiting for the run to start.", [], [], [])
    return (
        _build_stream_grid(state, state.start) if state.start.stream else _build_game_grid(state, state.start)
    )


def build_seed_grid(outcomes: Sequence[RoundOutcome]) -> Grid:
    """Return the rounds of some games of a sweep, with a row for each lane of each game."""
    rounds = range(1 + max(outcome.round for outcome in outcomes))
    rows: dict[tuple[str, ...], list[GridCell]] = {}
    for outcome in sorted(outcomes, key=lambda outcome: outcome.cell):
        label = outcome.lane, f"seed {outcome.seed}", f"cells/{outcome.cell}"
        row = rows.setdefault(label, [GridCell(outcome.lane, index) for index in rounds])
        row[outcome.round] = GridCell(outcome.lane, outcome.round, _summarize_outcome(outcome))
    return Grid(_LEGEND, [f"round {index}" for index in rounds], list(rows), list(rows.values()))


def _build_game_grid(state: RunState, start: GameStarted) -> Grid:
    rounds = range(start.rounds + 1)
    labels: list[tuple[str, ...]] = [
        (lane, "" if info.adapts else "(frozen)") for lane, info in start.lanes.items()
    ]
    cells = [[_build_round_cell(state, lane, index) for index in rounds] for lane in start.lanes]
    return Grid(_LEGEND, [f"round {index}" for index in rounds], labels, cells)


def _build_stream_grid(state: RunState, start: GameStarted) -> Grid:
    """Return a timeline, with a line for each batch."""
    batches = range(start.rounds + 1)
    attacked: dict[tuple[str, str], Rate] = defaultdict(Rate)
    for outcome in state.outcomes.values():
        for name, rate in outcome.rewrites.attacked.items():
            attacked[outcome.lane, name] += rate

    def build_cell(lane: str, index: int) -> GridCell:
        cell = _build_round_cell(state, lane, index)
        names = (name for outcome in cell.outcomes for name in outcome.rewrites.attacked if name != "naive")
        uncontested = tuple(name for name in names if not is_contest(attacked[lane, name]))
        return replace(cell, is_single_line=True, uncontested_events=uncontested)

    cells = [[build_cell(lane, index) for lane in start.lanes] for index in batches]
    labels: list[tuple[str, ...]] = [
        (f"{index:>3} {_format_batch(outcome for cell in row for outcome in cell.outcomes)}",)
        for index, row in enumerate(cells)
    ]
    legend = "Batch, AI share, events: AI flagged, humans flagged, estimated AI share."
    return Grid(legend, list(start.lanes), labels, cells, min_cell_width=20, is_single_line=True)


def _format_batch(outcomes: Iterable[RoundOutcome]) -> str:
    """Return the true AI share of a batch, and its events with the latest first."""
    if not (outcome := next((outcome for outcome in outcomes if outcome.adapted.recall.total), None)):
        return ""
    ai_share = outcome.adapted.recall.total / (outcome.adapted.recall + outcome.adapted.fpr).total
    return f"{ai_share:>4.0%} {', '.join(reversed(outcome.attack.split(', ')))}"


def _build_round_cell(state: RunState, lane: str, round_index: int) -> GridCell:
    outcome, step = state.outcomes.get(("", lane, round_index)), state.steps.get(lane)
    placeholder = f"{_STEP_LABELS.get(step.step, 'scoring')}…" if step and step.round == round_index else ""
    return GridCell(lane, round_index, _summarize_outcome(outcome) if outcome else None, placeholder)


def _build_sweep_grid(state: RunState, start: SweepStarted) -> Grid:
    """With several axes, the last one gives the columns. Otherwise the lanes do."""
    axes = list(start.axes)
    summaries = summarize_rounds(list(state.outcomes.values()))
    last_rounds = {(summary.lane, *map(summary.axes.__getitem__, axes)): summary for summary in summaries}
    errors = {
        tuple(map(cell.axes.__getitem__, axes)): f"failed: {cell.error}"
        for cell in state.cells.values()
        if cell.error
    }

    def build_cell(lane: str, *values: str) -> GridCell:
        return GridCell(lane, 0, last_rounds.get((lane, *values)), errors.get(values, ""))

    legend = f"Last round, all seeds. {_LEGEND}"
    if len(axes) < 2:
        labels = list(product(*start.axes.values()))
        cells = [[build_cell(lane, *label) for lane in start.lanes] for label in labels]
        return Grid(legend, start.lanes, labels, cells, min_cell_width=20)
    *row_values, columns = start.axes.values()
    labels = list(product(start.lanes, *row_values))
    cells = [[build_cell(*label, column) for column in columns] for label in labels]
    named_labels = [(lane, *map("{}={}".format, axes[:-1], values, strict=True)) for lane, *values in labels]
    return Grid(legend, [f"{axes[-1]}={value}" for value in columns], named_labels, cells, min_cell_width=20)


def _summarize_outcome(outcome: RoundOutcome) -> RoundSummary:
    return RoundSummary(outcome.lane, outcome.round, outcome.axes, [outcome], baselines=[])


def _render_status(summary: RoundSummary) -> Text:
    """Return the verdict, after the number of seeds that are left out of it."""
    first, *others = summary.outcomes
    if not others:
        return Text(status := first.verdict or first.status, get_status_style(status))
    parts = [
        Text(f"{count} {status}", get_status_style(status)) for status, count in summary.excluded.items()
    ]
    if any(outcome.verdict for outcome in summary.outcomes) and (verdict := summary.verdict):
        parts.append(Text(verdict, get_status_style(verdict)))
    return Text(", ").join(parts)


def _render_bar(released: Estimate, adapted: Estimate, width: int) -> Text:
    """Draw the recall of the release as ■, with what adapting gained as □ or lost as x."""
    before, after = (round(max(0, width) * rate.count / max(1, rate.total)) for rate in (released, adapted))
    change = ("□" * (after - before), "cyan") if after > before else ("x" * (before - after), "red")
    return Text.assemble(
        ("■" * min(before, after), "blue"), change, ("·" * (width - max(before, after)), "dim")
    )
