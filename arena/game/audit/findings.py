"""`audit.csv`: each detector's recall, or its false-positive rate, in each case."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from arena.analysis.summary import estimate_rate, pool_values
from arena.core.errors import ArenaError
from arena.core.files import read_parquet, write_csv, write_parquet
from arena.core.outcomes import RoundOutcome
from arena.core.text import count_words
from arena.data.load import select_unattacked
from arena.game.sweep.rules import NAIVE_CASE, AuditRules
from arena.runs.result import RunResult

Row = dict[Any, Any]
_LENGTH_BIN_COUNT, _LENGTH_SAMPLE_SIZE = 4, 2000
_KEY_COLUMNS = ["kind", "curve", "x", "case", "detector", "status", "why"]
_RATE_COLUMNS = [f"{prefix}{name}" for prefix in ("", "matched_") for name in ("value", "low", "high", "sd")]
_COUNT_COLUMNS = ["texts", "flagged", "matched_flagged", "unusual", "unscored", "humans", "humans_flagged"]
_COUNT_COLUMNS += ["naive_texts"]
_MEAN_COLUMNS = ["naive", "matched_naive", "released", "matched_released", "false_flags", "rewritten"]
_MEAN_COLUMNS += ["pass_rate", "ai_recall_passing", "words_changed", "ai_share"]


def save_findings(result: RunResult, corpus: pd.DataFrame) -> None:
    findings = build_findings(result, corpus)
    write_parquet(result.directory / "audit.parquet", findings)
    write_csv(result.directory / "audit.csv", findings)


@lru_cache(maxsize=1)
def read_findings(result: RunResult) -> pd.DataFrame:
    """Return the saved findings of a finished audit, or else build them from its games so far."""
    if result.is_finished and (file := result.directory / "audit.parquet").exists():
        return read_parquet(file)
    try:
        corpus = result.corpus
    except ArenaError:
        corpus = None
    return build_findings(result, corpus)


def get_audit_rules(result: RunResult) -> AuditRules:
    return AuditRules.model_validate(result.scenario["sweep"]["audit"])


def build_findings(result: RunResult, corpus: pd.DataFrame | None) -> pd.DataFrame:
    """Return a row for each case and detector, and then for each point `x` of each `curve`.

    `value` is the share of the row's texts flagged at the detector's own threshold, and `matched_value` at
    the matched false-positive rate. An unscored text counts as not flagged. The texts are AI in the kinds
    `naive`, `attack`, `partly AI` and `AI by length`, and human in `humans`, `new humans` and `humans by
    length`. The kind is `unknown` if no lane got the case's move. A row with a `status` has no figures.
    Without `corpus`, nor have the drafted cases, and there are no rows by length.
    """
    rules, rows = get_audit_rules(result), []
    drafted_ids = [] if corpus is None else _list_ids_with_drafts(corpus)
    for game in result.games:
        ids = drafted_ids if rules.get_base_case(game.axes["case"]) in rules.drafted else None
        for lane in game.scenario["detectors"]:
            defaults = {"detector": lane, "cell": game.cell, "status": "", "why": ""}
            rows += [defaults | row for row in _list_lane_rows(game, lane, corpus, ids)]
    games = pd.DataFrame(rows, columns=[*_KEY_COLUMNS, "cell", "groups", *_COUNT_COLUMNS, *_MEAN_COLUMNS])
    games["kind"] = games.kind.fillna(games.groupby("case").kind.transform("first")).fillna("unknown")
    pooled = [_pool_seeds(seeds) for _, seeds in games.groupby(["kind", "case", "detector"], sort=False)]
    cases = [row | {"curve": ""} for row in pooled if rules.get_base_case(row["case"]) == row["case"]]
    columns = [*_KEY_COLUMNS, *_RATE_COLUMNS, *_COUNT_COLUMNS, *_MEAN_COLUMNS, "seeds", "cell"]
    return pd.DataFrame([*cases, *_list_curve_points(pooled, result, rules)], columns=columns).round(6)


def _list_ids_with_drafts(corpus: pd.DataFrame) -> list[str]:
    plain = select_unattacked(corpus)
    ai, human = ((plain.label == label).groupby(plain.group).transform("sum") for label in ("ai", "human"))
    return list(plain.id[ai > human.clip(lower=1)])


def _list_lane_rows(
    game: RunResult, lane: str, corpus: pd.DataFrame | None, ids: list[str] | None
) -> Iterator[Row]:
    outcome = next((outcome for outcome in reversed(game.round_outcomes) if outcome.lane == lane), None)
    rounds = game.scenario["rounds"]
    # A lane that never got its move does not know the case's kind.
    kind = "naive" if not rounds else outcome.attack_kind if outcome and outcome.attacker else None
    row = {"kind": kind, "case": game.axes["case"]}
    if outcome and outcome.status == "evader crashed":
        yield row | {"status": "not played", "why": f"the evader crashed ({outcome.reason})"}
    elif outcome and not outcome.is_comparable:
        yield row | {"status": "failed" if outcome.is_crash else outcome.status, "why": outcome.reason}
    elif not (outcome and outcome.round == rounds):
        error = None if game.round_outcomes else game.crashes.get(f"cells/{game.cell}")
        yield row | {"status": "failed" if error else "not played", "why": error or "the run stopped"}
    else:
        yield row | _compute_figures(game, outcome, ids)
        if not rounds:
            predictions = game.read_test_predictions(lane, 0).query("stage == 'adapted'")
            humans = predictions[predictions.label == "human"]
            yield {"kind": "humans", "case": "the usual human texts"} | _count_flags(humans)
            yield from (
                () if corpus is None else _count_flags_by_length(predictions, corpus.set_index("id").text)
            )


def _compute_figures(game: RunResult, outcome: RoundOutcome, ids: list[str] | None) -> Row:
    """Return the figures of the round's newcomers, or else of its AI texts among any `ids`."""
    label = "human" if outcome.attack_kind == "new humans" else "ai"
    before, after = (game.read_test_predictions(outcome.lane, index) for index in (0, outcome.round))
    before = before[(before.label == label) & (before.stage == "adapted")]
    after = after[(after.label == label) & (after.event != "")]
    if ids is not None:
        before, after = before[before.id.isin(ids)], after[after.id.isin(ids)]
    if after.empty:
        return {
            "status": "not played",
            "why": "no test text is known to have drafts" if ids is not None else "it has no test text",
        }
    released, adapted, fpr = (
        after[after.stage == "released"],
        after[after.stage == "adapted"],
        outcome.adapted.fpr,
    )
    figures = _count_flags(adapted) | {"naive_texts": len(before)}
    figures |= {"false_flags": fpr.value, "humans": fpr.total, "humans_flagged": fpr.count}
    for name, rows in (("naive", before), ("released", released)):
        figures |= {name: rows.flagged.mean(), f"matched_{name}": rows.matched_flagged.mean()}
    rewrites = adapted.merge(game.read_rewrites(outcome.attacker, outcome.round), on="id")
    if len(rewrites) and label == "ai":
        passed = rewrites[rewrites.failure.isna()]
        figures |= {
            "rewritten": (rewrites.text != rewrites.source).sum() / len(adapted),
            "pass_rate": len(passed) / len(rewrites),
            "ai_recall_passing": passed.flagged.mean(),
            "words_changed": passed.changed.mean(),
        }
        if outcome.attack_kind == "partly AI":
            figures["ai_share"] = 1 - rewrites.changed.sum() / len(adapted)
    return figures


def _count_flags_by_length(predictions: pd.DataFrame, texts: pd.Series[str]) -> Iterator[Row]:
    """The bins are the corpus's quartiles, so that every seed has the same ones."""
    lengths = texts.sort_index().iloc[:: max(1, len(texts) // _LENGTH_SAMPLE_SIZE)].map(count_words)
    edges = np.unique(lengths.quantile(np.arange(1, _LENGTH_BIN_COUNT) / _LENGTH_BIN_COUNT).astype(int))
    names = [f"up to {edges[0]}", *(f"{a + 1} to {b}" for a, b in pairwise(edges)), f"over {edges[-1]}"]
    bins = np.searchsorted(edges, texts.loc[predictions.id].map(count_words))
    for label, kind in (("human", "humans by length"), ("ai", "AI by length")):
        for index, name in enumerate(names):
            if len(rows := predictions[(predictions.label == label) & (bins == index)]):
                yield {"kind": kind, "case": f"texts of {name} words", "x": index} | _count_flags(rows)


def _count_flags(rows: pd.DataFrame) -> Row:
    counts = {column: int(rows[column].sum()) for column in ("flagged", "matched_flagged", "unusual")}
    return counts | {
        "texts": len(rows),
        "groups": rows.group.nunique(),
        "unscored": int(rows.score.isna().sum()),
    }


def _pool_seeds(seeds: pd.DataFrame) -> Row:
    """Pool the seeds that were played. They re-split one corpus, so the interval is one seed's."""
    failed, played = seeds[seeds.status == "failed"], seeds[seeds.status == ""]
    if len(failed) or played.empty:
        return dict((failed if len(failed) else seeds).iloc[0])
    row: Row = {**played.iloc[0], "groups": played.groups.min(), "seeds": len(played)}
    row |= {**played[_COUNT_COLUMNS].sum(), **played[_MEAN_COLUMNS].mean()}
    for prefix in ("", "matched_"):
        row |= _estimate_rate(prefix, row[f"{prefix}flagged"], row["texts"], row["groups"])
        row[f"{prefix}sd"] = pool_values(played[f"{prefix}flagged"] / played.texts).sd
    return row


def _estimate_rate(prefix: str, count: float, total: float, group_count: float) -> Row:
    rate = estimate_rate(int(count), int(total), group_count)
    figures = {"value": rate.value, "low": rate.low, "high": rate.high, "flagged": count}
    return {prefix + name: figure for name, figure in figures.items()}


def _list_curve_points(pooled: Sequence[Row], result: RunResult, rules: AuditRules) -> Iterator[Row]:
    """A curve has its own points, its case as usually played, and perhaps that case's naive texts."""
    scenarios = {game.axes["case"]: game.scenario for game in result.games}
    for name, curve in rules.curves.items():
        if curve.case not in scenarios:
            continue
        default: Any = reduce(dict.__getitem__, curve.key.split("."), scenarios[curve.case])
        positions = curve.name_points() | {curve.case: default}
        points = [row | {"x": positions[row["case"]]} for row in pooled if row["case"] in positions]
        for row in points if curve.measured else ():
            if not np.isnan(changed := row["words_changed"]):
                row["x"] = changed if curve.measured == "changed" else 1 - changed
        played = {row["detector"]: row for row in points if not row["status"] and curve.naive is not None}
        for lane, row in played.items():
            start = {
                "kind": "naive",
                "case": NAIVE_CASE,
                "detector": lane,
                "x": curve.naive,
                "status": "",
                "why": "",
            }
            start["texts"] = total = row["naive_texts"]
            for prefix in ("", "matched_"):
                start |= _estimate_rate(prefix, round(row[f"{prefix}naive"] * total), total, row["groups"])
            points.append(start)
        yield from (row | {"curve": name} for row in sorted(points, key=lambda row: row["x"]))
