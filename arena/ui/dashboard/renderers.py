"""Renders rounds, searches and texts. Every string from a run passes through `make_text`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from arena.analysis.summary import describe_ai_share
from arena.core.outcomes import RoundOutcome, StageOutcome
from arena.runs.trials import GATE_PASSED, SearchRecord, TrialRecord
from arena.ui.terminal.diff import compute_word_diff
from arena.ui.terminal.formatters import format_number, format_rate
from arena.ui.terminal.log_lines import format_status, list_caveats
from arena.ui.terminal.printable import sanitize_multiline_text, sanitize_text

_STATUS_STYLES = {
    "holds": "green",
    "recovers": "cyan",
    "baseline": "dim",
    "contested": "",
    "no contest": "yellow",
}
_DIFF_FORMATS = {"kept": ("{}", ""), "cut": ("[-{}-]", "red"), "added": ("{{+{}+}}", "green")}
_BLOCKS = " ▁▂▃▄▅▆▇█"
_MAX_BAR_WIDTH, _SCORE_BAR_WIDTH = 6, 5


def make_text(value: object, style: str = "") -> Text:
    """Return `value` as one line in which neither markup nor control characters have any effect."""
    return Text(sanitize_text(value), style)


def get_status_style(status: str) -> str:
    return _STATUS_STYLES.get(status, "bold red")


def render_section(title: str, body: str | RenderableType | None) -> Group:
    """Return a heading above `body`, or nothing if `body` is empty."""
    content = Text(sanitize_multiline_text(body)) if isinstance(body, str) else body
    return Group(Text(), make_text(title, "bold cyan"), content) if content else Group()


def render_outcome(outcome: RoundOutcome) -> Group:
    attacker = f" (made for {outcome.attacker})" if outcome.attacker not in ("", outcome.lane) else ""
    status = make_text(format_status(outcome), get_status_style(outcome.verdict or outcome.status))
    attack = outcome.attack + describe_ai_share([outcome])
    heading = Text.assemble(make_text(attack, "bold"), make_text(attacker), " · ", status)
    if outcome.is_crash:
        return Group(heading, render_section("Traceback", outcome.traceback))
    stages = {
        "released": _list_stage_figures(outcome.released),
        "adapted": _list_stage_figures(outcome.adapted),
    }
    table = Table(box=None, pad_edge=False, header_style="dim")
    for name in ("", *stages["adapted"]):
        table.add_column(make_text(name.format(fpr=outcome.matched_fpr * 100)), overflow="fold")
    for name, figures in stages.items():
        table.add_row(Text(name, "dim"), *map(Text, figures.values()))
    return Group(heading, table, *map(make_text, _list_outcome_notes(outcome)))


def _list_stage_figures(stage: StageOutcome) -> dict[str, str]:
    if stage.sentence_shares:
        shares = stage.sentence_shares.items()
        return {f"AI share of {label} text": format_number(share, ".1%") for label, share in shares}
    return {
        "recall": format_rate(stage.recall, ".0%"),
        "FPR": format_rate(stage.fpr),
        "recall at {fpr:g}% FPR": format_rate(stage.matched_recall, ".0%"),
        "AUC": format_number(stage.auc),
    }


def _list_outcome_notes(outcome: RoundOutcome) -> Iterator[str]:
    stage, rewrites = outcome.adapted, outcome.rewrites
    if rewrites.passed.total:
        changed = format_number(rewrites.words_changed, ".0%")
        failures = "".join(f"; {count} {reason}" for reason, count in rewrites.failures.items())
        yield f"Gate: {format_rate(rewrites.passed, '.0%')} passed, with {changed} of words changed{failures}"
    yield from list_caveats(outcome)
    if stage.estimated_ai_share is not None:
        true_share = stage.recall.total / max(1, (stage.recall + stage.fpr).total)
        yield f"AI share: estimated {abs(stage.estimated_ai_share):.0%}, true {true_share:.0%}"
    for event in stage.events if len(stage.events) > 1 else ():
        label = "AI" if event.label == "ai" else "human"
        name = outcome.attack if event.name == f"move-{outcome.round}" else event.name
        yield f"{name}: {format_rate(event.flagged, '.0%')} {label} texts flagged"


@dataclass(frozen=True)
class BarChart:
    """A bar from 0 to 1 for each of `values`. If they do not all fit, the last ones are drawn."""

    values: Sequence[float | None]
    labels: Sequence[int]
    height: int
    highlighted_label: int | None = None
    target: float | None = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = max(1, options.max_width - len("1.0 │"))
        bars = list(zip(self.values, self.labels, strict=True))[-width:]
        bar_width = max(1, min(_MAX_BAR_WIDTH, width // max(1, len(bars))))
        target_row = None if self.target is None else round(self.target * self.height)
        for row in reversed(range(self.height)):
            line = Text.assemble(({self.height - 1: "1.0 │", 0: "0.0 │"}.get(row, "    │"), "dim"))
            background = "_" if row == target_row else " "
            for value, label in bars:
                eighths = (
                    0 if value is None or not math.isfinite(value) else value * self.height * 8 - row * 8
                )
                block = _BLOCKS[math.ceil(min(8, max(0, eighths)))].strip() * max(1, bar_width - 1)
                line.append(block, "green" if label == self.highlighted_label else "blue")
                line.append(background * (bar_width - len(block)), "dim")
            yield line
        step = math.ceil(4 / bar_width)
        axis = "".join(str(label).ljust(bar_width * step) for _, label in bars[::step])
        yield Text(f"     {axis}"[: options.max_width], "dim")


def render_search_curve(search: SearchRecord, height: int) -> Group:
    target = "" if search.target is None else f", target {search.target:g}"
    state = f"stopped: {search.stopped}" if search.stopped else "not stopped"
    scores, indexes = [trial.p_human for trial in search.trials], [trial.trial for trial in search.trials]
    chart = BarChart(scores, indexes, height, search.winner_index, search.target)
    return Group(make_text(f"P(human) by trial{target}; {state}", "dim"), chart)


def render_trial(trial: TrialRecord, is_winner: bool) -> Group:
    lines = [make_text(f"Trial {trial.trial}{' (played)' if is_winner else ''}: {trial.idea}", "bold")]
    figures = {
        "Validation": (trial.p_human, trial.pass_rate),
        "Unseen texts": (trial.confirmed_p_human, trial.confirmed_pass_rate),
    }
    for name, (p_human, pass_rate) in figures.items():
        if p_human is not None:
            lines.append(
                Text(f"{name}: P(human) {p_human:.2f}, gate pass rate {format_number(pass_rate, '.0%')}")
            )
    if trial.duplicate_of is not None:
        lines.append(Text(f"Repeats trial {trial.duplicate_of}."))
    sections = {"Error": trial.error, "Candidate": trial.candidate, "Reflection": trial.reflection}
    return Group(*lines, *(render_section(title, body) for title, body in sections.items()))


def render_rewrite(source: str, rewrite: str | None, ruling: str) -> Group:
    """`ruling` is `GATE_PASSED`, or the reason why the gate rejected `rewrite`."""
    is_passed = ruling == GATE_PASSED
    gate = Text("Gate: passed", "green") if is_passed else make_text(f"Gate: rejected, {ruling}", "red")
    if rewrite is None or rewrite == source:
        return Group(gate, render_section("Text (unchanged)", source))
    pieces = ((_DIFF_FORMATS[kind], words) for kind, words in compute_word_diff(source, rewrite))
    diff = Text(" ").join(make_text(template.format(words), style) for (template, style), words in pieces)
    return Group(gate, render_section("Diff" if is_passed else "Diff of the rejected rewrite", diff))


def render_sentence_scores(title: str, sentences: Iterable[tuple[str, float | None, bool]]) -> Group:
    """Each of `sentences` has its text, its probability, and whether it was flagged."""
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for sentence, probability, is_flagged in sentences:
        bar = "■" * round(probability * _SCORE_BAR_WIDTH) if probability and 0 < probability <= 1 else ""
        score = f"{format_number(probability):>4} {bar:·<{_SCORE_BAR_WIDTH}}{'!' if is_flagged else ' '}"
        table.add_row(Text(score, "yellow" if is_flagged else "blue"), make_text(sentence))
    return render_section(title, table if table.row_count else None)
