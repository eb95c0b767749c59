"""A tournament's rankings."""

import math
from typing import Any

from arena.analysis.ranking import rank_players
from arena.analysis.summary import Estimate, Performance, describe_ai_share, estimate_rate
from arena.runs.result import RunResult

from .model import Row, Table, describe_performance, format_fpr, make_table, name_matched_column


def build_ranking_tables(result: RunResult) -> list[Table]:
    ranking, matched_column = rank_players(result), name_matched_column(result.round_outcomes)
    detectors, false_flags, evaders = (
        ranking[ranking.kind == kind].to_dict("records") for kind in ("detector", "false_flags", "evader")
    )
    matches, axis = list(ranking.evader[ranking.kind == "match"]), result.scenario["sweep"]["rank"]
    names, coverage = {}, {}
    for evader in dict.fromkeys([*(row["evader"] for row in evaders), *(g.axes[axis] for g in result.games)]):
        outcomes = [outcome for outcome in result.round_outcomes if outcome.axes[axis] == evader]
        statuses = sorted({outcome.status for outcome in outcomes if not outcome.is_comparable})
        names[evader] = evader + describe_ai_share(outcomes)
        coverage[evader] = "; ".join([f"{matches.count(evader)} of {len(detectors)}", *statuses])
    detector_rows: list[Row] = []
    for row in detectors:
        recalls = {stage: Estimate(row[stage]) for stage in ("naive", "released")}
        figures = describe_performance(read_performance(row), matched_column, **recalls)
        detector_rows.append({"detector": row["detector"], "worst attack": names[row["evader"]], **figures})
    fpr_rows = [
        {"detector": row["detector"], "attack": names[row["evader"]]}
        | {"highest realised FPR": format_fpr(read_performance(row, row["sd"]).fpr)}
        for row in false_flags
    ]
    evader_rows: dict[str, Row] = {
        row["evader"]: {
            "recall lost": _read_estimate(row),
            "passed the gate": Estimate(row["gate_passed"]),
            "realised FPR": format_fpr(read_performance(row).fpr),
        }
        for row in evaders
    }
    return [
        make_table("tournament/ranking", detector_rows),
        make_table("tournament/false-flags", fpr_rows),
        make_table(
            "tournament/evaders",
            (
                {"evader": name, "detectors met": coverage[evader], **evader_rows.get(evader, {})}
                for evader, name in names.items()
            ),
        ),
    ]


def read_performance(row: dict[Any, Any], fpr_sd: float = math.nan) -> Performance:
    """Return the figures of a row of `ranking.csv`."""
    count, total = int(row["humans_flagged"]), int(row["humans"])
    fpr = estimate_rate(count, total, total / row["seeds"], fpr_sd) if total else Estimate()
    return Performance(_read_estimate(row, row["flagged"], row["texts"]), fpr=fpr)


def _read_estimate(row: dict[Any, Any], count: float = 0, total: float = 0) -> Estimate:
    return Estimate(row["value"], row["low"], row["high"], row["sd"], int(count), int(total))
