"""An audit's tables, from the rows of `audit.csv`."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from arena.analysis.summary import Estimate, Performance, estimate_rate
from arena.core.outcomes import DEFAULT_MATCHED_FPR
from arena.game.audit.findings import get_audit_rules, read_findings
from arena.runs.result import RunResult

from . import model
from .model import Cell, Row, Table, format_fpr, format_status, make_table

Finding = dict[Any, Any]
AI_KINDS = ("naive", "attack", "partly AI")
HUMAN_KINDS = ("humans", "new humans", "humans by length")
_SHARE_COLUMNS = {
    "naive": "naive recall",
    "released": "released recall",
    "rewritten": "texts rewritten",
    "pass_rate": "passed the gate",
    "ai_recall_passing": "recall among those",
    "words_changed": "words changed",
}


def build_audit_summary(result: RunResult) -> list[Table]:
    findings, matched_column = read_findings(result), name_audit_recall(result)
    lanes = findings.groupby("detector", sort=False)
    worst_cases = [_describe_worst_case(rows, matched_column) for _, rows in lanes]
    humans: dict[str, dict[str, Cell | str]] = {}
    for row in select_cases(findings, HUMAN_KINDS):
        cell = format_status(row["status"]) if row["status"] else format_fpr(_read_estimate(row))
        humans.setdefault(row["case"], {"human text": row["case"]})[row["detector"]] = cell
    gaps = findings[findings.status != ""].groupby(["detector", "status", "why"], sort=False).case.unique()
    gap_lanes: dict[tuple[Cell, str], list[str]] = {}
    for (lane, status, reason), cases in zip(gaps.index, gaps, strict=True):
        gap_lanes.setdefault((format_status(status, reason), ", ".join(cases)), []).append(lane)
    gap_rows: list[Row] = [
        {"detector": ", ".join(names), "status": status, "cases": cases}
        for (status, cases), names in gap_lanes.items()
    ]
    return [
        make_table("audit/worst-case", worst_cases, warnings=" ".join(_list_warnings(findings))),
        make_table(
            "audit/caught", (_describe(row, matched_column) for row in select_cases(findings, AI_KINDS))
        ),
        make_table("audit/false-flags", humans.values()),
        make_table("audit/gaps", gap_rows),
    ]


def build_audit_details(result: RunResult) -> list[Table]:
    findings, matched_column = read_findings(result), name_audit_recall(result)
    audited, curves = findings.detector.iloc[0], get_audit_rules(result).curves
    played = findings[(findings.detector == audited) & (findings.status == "")].drop_duplicates("case")
    attacks: list[Row] = [
        {
            "case": name_case(row),
            "adapted recall": _read_estimate(row),
            **{name: Estimate(row[key]) for key, name in _SHARE_COLUMNS.items()},
            **{key: int(row[key]) or "" for key in ("unusual", "unscored")},
        }
        for row in played[played.kind.isin(["attack", "partly AI"])].to_dict("records")
    ]
    lengths = [_describe(row, matched_column) for row in select_cases(findings, ("AI by length",))]
    points = [
        {"curve": curves[row["curve"]].title, **_describe(row, matched_column)}
        for row in findings[findings.curve != ""].to_dict("records")
    ]
    return [
        make_table("audit/attacks", attacks, detector=audited),
        make_table("audit/lengths", lengths),
        make_table("audit/curves", points),
    ]


def select_cases(findings: pd.DataFrame, kinds: tuple[str, ...]) -> list[Finding]:
    """Return the cases of `kinds`, in that order. Within a kind, the first detector's worst come first."""
    rows = findings[findings.kind.isin(kinds) & (findings.curve == "")]
    audited = rows[rows.detector == findings.detector.iloc[0]].drop_duplicates("case").set_index("case")
    severity = audited.x.fillna(audited.matched_value.where(audited.kind.isin(AI_KINDS), -audited.value))
    rows = rows.assign(kind_index=rows.kind.map(kinds.index), severity=rows.case.map(severity))
    return rows.sort_values(["kind_index", "severity", "case"], kind="stable").to_dict("records")


def name_audit_recall(result: RunResult) -> str:
    return model.name_matched_recall([result.games[0].scenario["fpr"] or DEFAULT_MATCHED_FPR])


def name_case(row: Finding) -> str:
    """Whole sentences can leave a partly AI text far from the share that was aimed at."""
    return str(row["case"]) + ("" if pd.isna(row["ai_share"]) else f" (measured: {row['ai_share']:.0%} AI)")


def read_performance(row: Finding) -> Performance:
    """Return the figures of a row that has no `status`."""
    if row["kind"] in HUMAN_KINDS:
        return Performance(fpr=_read_estimate(row))
    count, total = row["humans_flagged"], row["humans"]
    fpr = estimate_rate(int(count), int(total), total / row["seeds"]) if total > 0 else Estimate()
    return Performance(_read_estimate(row, "matched_"), _read_estimate(row), fpr)


def _read_estimate(row: Finding, prefix: str = "") -> Estimate:
    value, low, high, sd = (row[prefix + name] for name in ("value", "low", "high", "sd"))
    return Estimate(value, low, high, sd, int(row[f"{prefix}flagged"]), int(row["texts"]))


def _describe(row: Finding, matched_column: str) -> Row:
    labels = {"case": name_case(row), "detector": row["detector"]}
    if row["status"]:
        return labels | {matched_column: format_status(row["status"])}
    return {**labels, **model.describe_performance(read_performance(row), matched_column)}


def _describe_worst_case(findings: pd.DataFrame, matched_column: str) -> Row:
    attacks = select_cases(findings, ("attack",))
    played = [row for row in attacks if not row["status"]]
    row: dict[str, Cell | Estimate | str | int] = {
        "detector": findings.detector.iloc[0],
        "worst attack": "unknown",
    }
    if played:
        row |= {"worst attack": played[0]["case"]}
        row |= model.describe_performance(read_performance(played[0]), matched_column)
    coverage = f"{len(played)} of {len(attacks)}"
    if unplayed_count := findings.case[findings.status == "not played"].nunique():
        coverage += f"; {unplayed_count} of {findings.cell.nunique()} cases not played"
    if failure_count := findings.case[findings.status == "failed"].nunique():
        coverage += f"; FAILED in {failure_count} of {findings.cell.nunique()} cases"
    row["attacks contested"] = Cell(coverage, "bad" if failure_count else "")
    if humans := [human for human in select_cases(findings, HUMAN_KINDS) if not human["status"]]:
        highest = max(humans, key=lambda human: human["value"])
        row |= {"most flagged humans": highest["case"], "their FPR": format_fpr(_read_estimate(highest))}
    return row


def _list_warnings(findings: pd.DataFrame) -> Iterator[str]:
    played = findings[(findings.status == "") & (findings.curve == "")]
    for lane, rows in played.groupby("detector", sort=False):
        if rows.high[rows.kind == "naive"].max() < rows.low[rows.kind == "humans"].min():
            yield f"{lane} flags AI text less often than human text, so its scores may be reversed."
        for column, action in (("unscored", "gave no score to"), ("unusual", "set aside as unusual")):
            row = rows.iloc[(rows[column] / rows.texts).argmax()]
            if count := int(row[column]):
                yield f"{lane} {action} up to {count} of {row.texts:.0f} texts ({row.case})."
