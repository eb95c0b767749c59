"""After a game, scores every lane's moves with every lane's last model, on the same test groups."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from arena.core.outcomes import RoundOutcome
from arena.eval.outcomes import count_flagged, flag_at_matched_fpr

from .lane import Lane
from .scoring import predict_test_sets


def list_contested_moves(outcomes: Sequence[RoundOutcome]) -> dict[str, RoundOutcome]:
    """Return naive text and each contested move by a unique name, with one of its outcomes."""
    moves: dict[str, RoundOutcome] = {}
    for outcome in sorted(outcomes, key=lambda outcome: outcome.round):
        if outcome.is_comparable:
            moves.setdefault(
                f"{outcome.attacker}/round-{outcome.round}" if outcome.round else "naive", outcome
            )
    return moves


def score_moves(
    lane: Lane, lanes: Mapping[str, Lane], moves: Mapping[str, RoundOutcome]
) -> Iterator[dict[str, Any]]:
    """Yield the rows of `payoff.csv` for the last model of `lane`."""
    release = lane.get_adapted(lane.rules.get_last_round(lane.name))
    test_sets = {name: lanes[move.lane].schedule.get_test_set(move.round) for name, move in moves.items()}
    for name, table in predict_test_sets(release, test_sets, "document").items():
        yield {"detector": lane.name, "move": name} | _describe_move(moves[name]) | _count_flags(table, lane)


def _describe_move(outcome: RoundOutcome) -> dict[str, Any]:
    return {"attack": outcome.attack, "attacker": outcome.attacker, "move_round": outcome.round}


def _count_flags(table: pd.DataFrame, lane: Lane) -> dict[str, Any]:
    table = table.assign(matched_flagged=flag_at_matched_fpr(table, lane.rules.matched_fpr))
    ai_rows = table[table.label == "ai"]
    recall, fpr = count_flagged(ai_rows), count_flagged(table[table.label == "human"])
    return {
        "ai_texts": recall.total,
        "ai_flagged": recall.count,
        "recall": recall.value,
        "human_texts": fpr.total,
        "humans_flagged": fpr.count,
        "fpr": fpr.value,
        "matched_recall": count_flagged(ai_rows, "matched_flagged").value,
        "matched_fpr": lane.rules.matched_fpr,
    }
