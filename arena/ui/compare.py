"""`arena.compare()`: paired differences, as a data frame, a table and a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from arena.analysis.comparison import compare_runs
from arena.analysis.paired import DEFAULT_METRICS, METRICS
from arena.analysis.summary import Estimate
from arena.core.errors import ArenaError, make_unknown_name_error
from arena.core.files import report_as_damaged, write_atomically, write_csv
from arena.core.outcomes import STAGES
from arena.runs.result import load_run, name_runs

from .tables.model import Cell, Row, Table, format_estimate, make_table, name_matched_recall

_METRIC_LABELS = {"auc": "AUC", "recall": "recall", "fpr": "FPR"}
_SIGNATURES = (b"first,second,metric,difference,", b"% Paired differences")


def compare(
    first: str | Path,
    second: str | Path | None = None,
    *,
    metrics: Sequence[str] | None = None,
    round: int | None = None,
    stage: str = "adapted",
    out: str | Path | None = None,
) -> pd.DataFrame:
    """Test the differences between the lanes of one run, or between two runs, on the same test texts.

    Args:
        first: A run directory.
        second: Another, with the same corpus, seeds and splits. Lanes are paired by name, or each with each
            if no name is in both.
        metrics: Some of "matched_recall", "auc", "recall" and "fpr". By default, the first two.
        round: Compare only this round.
        stage: "adapted" or "released".
        out: A CSV file, or a `.tex` file for a LaTeX table. Only an earlier comparison is ever replaced.

    Returns:
        A row for each pair, round and metric. `difference` is `first` minus `second`, and all the intervals
        from `low` to `high` hold together with 95% confidence. Its `attrs` has the `settings` that differ,
        and `notes`.

    Example:
        arena.compare("runs/mine", metrics=["matched_recall"]).query("significant")
    """
    metrics = list(dict.fromkeys([metrics] if isinstance(metrics, str) else metrics or DEFAULT_METRICS))
    if unknown := [metric for metric in metrics if metric not in METRICS]:
        raise make_unknown_name_error("metric", unknown[0], METRICS)
    if not (stages := [name for name in STAGES if name == stage]):
        raise make_unknown_name_error("stage", stage, STAGES)
    file = Path(out) if out else None
    if file and file.exists() and not (file.is_file() and file.read_bytes().startswith(_SIGNATURES)):
        raise ArenaError(f"{file} exists, and is not an earlier comparison. Choose another --out.")
    directories = [Path(run) for run in (first, second) if run is not None]
    runs = dict(zip(name_runs(directories), map(load_run, directories), strict=True))
    with report_as_damaged(Path(" or ".join(map(str, directories)))):
        comparison = compare_runs(runs, metrics, stages[0], round)
    rows = comparison.rows
    rows.attrs |= {"settings": comparison.settings.to_dict("records"), "notes": comparison.notes}
    if file and file.suffix == ".tex":
        with write_atomically(file) as temporary_path:
            temporary_path.write_text(build_comparison_tables(rows)[-1].to_latex(), encoding="utf-8")
    elif file:
        write_csv(file, rows)
    return rows


def build_comparison_tables(rows: pd.DataFrame) -> list[Table]:
    """Return the settings that differ, and then the differences, from the result of `compare`."""
    settings = [
        {"lanes": f"{row['first']} - {row['second']}", "setting": row["setting"]}
        | {"first": row["first_value"][:200], "second": row["second_value"][:200]}
        for row in rows.attrs["settings"]
    ]
    differences, notes = map(_describe_difference, rows.to_dict("records")), " ".join(rows.attrs["notes"])
    return [
        make_table("compare/settings", settings),
        make_table("compare/differences", differences, count=len(rows), notes=notes),
    ]


def _describe_difference(row: dict[Any, Any]) -> Row:
    attack = " vs ".join(dict.fromkeys([row["first_attack"], row["second_attack"]]))
    is_matched = row["metric"] == "matched_recall"
    difference = f"{100 * row['difference']:+z.1f} {_format_interval(row['low'], row['high'])}"
    conditional = _format_interval(row["conditional_low"], row["conditional_high"])
    return {
        "lanes": f"{row['first']} - {row['second']}",
        "axes": row["axes"],
        "round": row["round"],
        "attack": attack if row["same_move"] else f"{attack} (moves differ)",
        "metric": name_matched_recall([row["matched_fpr"]]) if is_matched else _METRIC_LABELS[row["metric"]],
        "first": format_estimate(Estimate(row["first_value"]), 1),
        "second": format_estimate(Estimate(row["second_value"]), 1),
        "difference": Cell(f"{difference} *", "warning") if row["significant"] else difference,
        "for these models": conditional if row["conditional_low"] != row["low"] else "",
        "realised FPR": f"{row['first_fpr']:.1%}, {row['second_fpr']:.1%}",
    }


def _format_interval(low: float, high: float) -> str:
    return f"[{100 * low:+z.1f}, {100 * high:+z.1f}]"
