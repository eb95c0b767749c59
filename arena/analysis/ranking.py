"""`ranking.csv`: a tournament's detectors by worst recall and by FPR, and its evaders by damage."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from arena.core.arrays import Floats
from arena.core.outcomes import RoundOutcome
from arena.eval.metrics import compute_bootstrap_interval
from arena.runs.result import RunResult

from .bootstrap import RESAMPLE_COUNT, GroupBootstrap
from .summary import pool_values

_MEAN_COLUMNS = ["false_flags", "gate_passed", "naive", "released"]
_COUNT_COLUMNS = ["flagged", "texts", "humans_flagged", "humans"]
_COLUMNS = [
    "kind",
    "detector",
    "evader",
    "value",
    "low",
    "high",
    *_MEAN_COLUMNS,
    "sd",
    *_COUNT_COLUMNS,
    "seeds",
]


def rank_players(result: RunResult) -> pd.DataFrame:
    """Return rows of the kinds `detector`, `false_flags`, `evader`, and `match` for each contested pair.

    Recall is at the matched false-positive rate. `false_flags` is the realised rate, on any newcomers or else
    on all humans. Detectors are ranked on the evaders that all of them met, so that none gains from a match
    that it did not play.
    """
    games = pd.DataFrame(_list_lane_results(result))
    if games.empty:
        return pd.DataFrame(columns=_COLUMNS)
    matches = _pool_matches(games)
    is_common = matches.groupby("evader").detector.transform("size") == matches.detector.nunique()
    detectors, false_flags = [], []
    for _, rows in (matches[is_common] if is_common.any() else matches).groupby("detector", sort=False):
        weakest = rows.iloc[np.argmin([recall[0] for recall in rows.recall])]
        detectors.append(dict(weakest) | _summarize(np.min([*rows.recall], 0), weakest.texts / weakest.seeds))
        harshest = rows.iloc[rows.false_flags.fillna(-1).argmax()]
        fpr = _summarize(harshest.fpr, harshest.humans / harshest.seeds)
        false_flags.append(dict(harshest) | fpr | {"sd": harshest.fpr_sd})
    evaders = [
        {"evader": name, **rows[["gate_passed", "false_flags"]].mean(), **rows[_COUNT_COLUMNS].sum()}
        | {"seeds": rows.seeds.sum()}
        | {"sd": games[games.evader == name].groupby("seed").loss.mean().std()}
        | _summarize(np.mean([*rows.damage], 0))
        for name, rows in matches.groupby("evader", sort=False)
    ]
    recalls = map(_summarize, matches.recall, matches.texts / matches.seeds, strict=True)
    tables = {
        "detector": pd.DataFrame(detectors).sort_values("value", ascending=False, kind="stable"),
        "false_flags": pd.DataFrame(false_flags).sort_values("value", kind="stable"),
        "evader": pd.DataFrame(evaders).sort_values("value", ascending=False, kind="stable"),
        "match": matches.join(pd.DataFrame(recalls)),
    }
    return pd.concat(tables, names=["kind"]).reset_index().fillna({"detector": ""})[_COLUMNS].round(6)


def _pool_matches(games: pd.DataFrame) -> pd.DataFrame:
    """Average each pair's resampled figures over the seeds, which are resampled too."""
    seeds = np.unique(games.seed)
    probabilities = [1 / len(seeds)] * len(seeds)
    seed_weights = np.random.default_rng(0).multinomial(len(seeds), probabilities, RESAMPLE_COUNT + 1).T
    seed_weights[:, 0] = 1
    matches = []
    for (detector, evader), rows in games.groupby(["detector", "evader"], sort=False):
        weights = seed_weights[np.searchsorted(seeds, rows.seed)] + 1e-9
        match: dict[Any, Any] = {"detector": detector, "evader": evader, "seeds": len(rows)}
        match |= {key: np.average(np.stack([*rows[key]]), 0, weights) for key in ("recall", "damage", "fpr")}
        match |= {"sd": pool_values(r[0] for r in rows.recall).sd, "fpr_sd": rows.false_flags.std()}
        matches.append(match | dict(rows[_MEAN_COLUMNS].mean()) | dict(rows[_COUNT_COLUMNS].sum()))
    return pd.DataFrame(matches)


def _summarize(resampled: Floats, text_count: float = 0) -> dict[str, Any]:
    estimate = compute_bootstrap_interval(resampled, round(text_count))
    return dict(zip(("value", "low", "high"), estimate, strict=True))


def _list_lane_results(result: RunResult) -> Iterator[dict[str, Any]]:
    """Yield each lane's last round. A detector that crashed, or that flags nothing, has a recall of 0."""
    matches = list(_list_matches(result))
    outcomes = {(o.cell, o.lane, o.round): o for pair in matches for o in pair if not o.is_crash}
    tests = {
        key: result.get_game(o.cell).read_test_predictions(o.lane, o.round) for key, o in outcomes.items()
    }
    if not (tests := {key: rows[rows.stage == "adapted"] for key, rows in tests.items() if len(rows)}):
        return
    bootstrap = GroupBootstrap(tests.values())
    for baseline, outcome in matches:
        before, after = (
            _resample_test(bootstrap, tests.get((o.cell, o.lane, o.round)), o.matched_fpr)
            for o in (baseline, outcome)
        )
        damage = before["recall"] - after["recall"]
        yield after | {
            "seed": outcome.seed,
            "detector": outcome.lane,
            "evader": outcome.axes[result.scenario["sweep"]["rank"]],
            "naive": before["recall"][0],
            "released": outcome.released.matched_recall.count / max(1, after["texts"]),
            "damage": damage,
            "loss": damage[0],
            "gate_passed": outcome.rewrites.passed.value,
            "false_flags": after["fpr"][0],
        }


def _list_matches(result: RunResult) -> Iterator[tuple[RoundOutcome, RoundOutcome]]:
    """Yield the first and last outcome of each lane that met a real attack, crashed, or needs no attack."""
    lanes: dict[tuple[str, str], list[RoundOutcome]] = {}
    for outcome in result.round_outcomes:
        lanes.setdefault((outcome.cell, outcome.lane), []).append(outcome)
    for (cell, _), outcomes in lanes.items():
        first, last = outcomes[0], outcomes[-1]
        catches_nothing = last.status == "no contest" and not first.adapted.matched_recall.count
        is_complete = last.round == result.get_game(cell).scenario["rounds"]
        if last.status == "detector crashed" or (is_complete and (last.is_comparable or catches_nothing)):
            yield first, last


def _resample_test(bootstrap: GroupBootstrap, rows: pd.DataFrame | None, fpr: float) -> dict[str, Any]:
    if rows is None:
        zeros = np.zeros(RESAMPLE_COUNT + 1)
        return {"recall": zeros, "fpr": zeros * np.nan} | dict.fromkeys(_COUNT_COLUMNS, 0)
    human, ai = rows[rows.label == "human"], rows[rows.label == "ai"]
    at_risk = human[human.event != ""] if (human.event != "").any() else human
    return {
        "recall": bootstrap.resample_matched_recall(human, ai, fpr),
        "fpr": bootstrap.resample_rate(at_risk),
        "flagged": ai.matched_flagged.sum(),
        "texts": len(ai),
        "humans_flagged": at_risk.flagged.sum(),
        "humans": len(at_risk),
    }
