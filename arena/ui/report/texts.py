"""The texts that a page quotes: errors, sample rewrites and searches. Each list is bounded."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import pandas as pd

from arena.core.outcomes import RoundOutcome
from arena.runs.trials import SearchRecord
from arena.ui.terminal.diff import compute_word_diff
from arena.ui.terminal.formatters import format_count

from .view import RunView

MAX_ERROR_COUNT = 600
_MAX_ROUND_COUNT, _MAX_SAMPLE_COUNT, _MAX_SEARCH_COUNT, _MAX_SAMPLE_LENGTH = 100, 6, 24, 3000
_MAX_DIFFED_SHARE = 0.4  # of the words changed; beyond it, the two texts are shown whole


@dataclass(frozen=True)
class Errors:
    """`rows` are the quoted ones, of the `total` errors in the rounds that they were taken from."""

    rows: list[dict[Any, Any]]
    total: int
    filters: dict[str, list[str]]


def collect_errors(view: RunView) -> Errors:
    """Return the first seed's misses and false positives. Each round gives its most confident ones first."""
    outcomes = _list_first_seed(view)
    outcomes = outcomes[:: len(outcomes) // _MAX_ROUND_COUNT + 1]
    tables = []
    for index, outcome in enumerate(outcomes):
        rows = view.read_scores(outcome, unit="document").dropna(subset="score")
        rows = rows[rows.flagged == (rows.label == "human")]
        rows = rows.assign(confidence=rows.score.where(rows.flagged, -rows.score), outcome=index)
        tables.append(rows.assign(rank=rows.groupby("label").confidence.rank("first", ascending=False)))
    errors = pd.concat(tables or [pd.DataFrame(columns=["rank", "outcome"])], ignore_index=True)
    quoted: list[dict[Any, Any]] = []
    for key, rows in errors.sort_values("rank", kind="stable")[:MAX_ERROR_COUNT].groupby("outcome"):
        outcome = outcomes[int(str(key))]
        rows = view.result.get_game(outcome.cell).attach_texts(rows, outcome.lane, outcome.round)
        kinds = rows.label.map({"human": "false positive", "ai": "miss"})
        attacks = (
            rows.event.replace("", "usual") if view.rules.get("stream") else view.name_condition(outcome)
        )
        rows = rows.assign(error=kinds, detector=outcome.lane, attack=attacks).sort_values(["error", "rank"])
        quoted += rows.astype(object).where(rows.notna(), None).to_dict("records")
    filters = {
        key: list(dict.fromkeys(row[key] for row in quoted)) for key in ("error", "detector", "attack")
    }
    return Errors(quoted, len(errors), filters)


def list_samples(view: RunView) -> list[dict[str, Any]]:
    """Return a rewrite from each of the rounds with the lowest recall, one for each attack."""
    outcomes = [outcome for outcome in _list_first_seed(view) if outcome.attack_kind == "attack"]
    if view.result.kind == "audit":
        outcomes = [outcome for outcome in outcomes if outcome.lane == next(iter(view.rules["detectors"]))]
    outcomes.sort(key=lambda outcome: outcome.adapted.matched_recall.value)
    by_attack = {outcome.attack: outcome for outcome in reversed(outcomes)}
    samples = (_select_sample(view, o) for o in outcomes[:_MAX_ROUND_COUNT] if by_attack[o.attack] is o)
    return list(islice(filter(None, samples), _MAX_SAMPLE_COUNT))


def list_searches(view: RunView) -> list[tuple[str, SearchRecord]]:
    """Return the first seed's searches with their titles, including unfinished ones."""
    searches = (
        (", ".join([f"Round {round_index} against {lane}", *game.axes.values()]), search)
        for game in view.result.games
        if game.scenario["seed"] == view.rules["seed"]
        for lane, round_index in game.list_turns()
        for search in game.read_searches(lane, round_index)
    )
    return list(islice(searches, _MAX_SEARCH_COUNT))


def _list_first_seed(view: RunView) -> list[RoundOutcome]:
    outcomes = (outcome for summary in view.summaries for outcome in summary.comparable)
    return [o for o in outcomes if o.seed == view.rules["seed"] and o.adapted.recall.total]


def _select_sample(view: RunView, outcome: RoundOutcome) -> dict[str, Any] | None:
    """Return the rewrite with the median share of words changed, among those that evaded if any did."""
    game = view.result.get_game(outcome.cell)
    rows = game.read_rewrites(outcome.attacker, outcome.round).query("failure.isna() and text != source")
    rows = rows.merge(view.read_scores(outcome, unit="document").dropna(subset="score"), on="id")
    first = view.read_scores(outcome.model_copy(update={"round": 0}), unit="document").set_index("id")
    rows = rows[(rows.label == "ai") & rows.source.notna()]
    evaded = rows[~rows.flagged & ~rows.id.isin(first.index[~first.flagged])]
    if (rows := evaded if len(evaded) or view.result.kind == "audit" else rows).empty:
        return None
    sample = rows.sort_values("changed", kind="stable").iloc[len(rows) // 2]
    source, rewrite = sample.source[:_MAX_SAMPLE_LENGTH], sample.text[:_MAX_SAMPLE_LENGTH]
    before = f"{first.p_ai[sample.id]:.2f} in round 0, and " if sample.id in first.index else ""
    status = f"{format_count(len(evaded), 'rewrite')} evaded it after adapting"
    scores = f"P(AI) of this text: {before}{sample.p_ai:.2f} rewritten"
    diff = [("cut", source), ("added", rewrite)]
    return {
        "caption": f"{outcome.lane}, {view.name_condition(outcome)}; {status}. {scores}.",
        "diff": diff if sample.changed > _MAX_DIFFED_SHARE else compute_word_diff(source, rewrite),
    }
