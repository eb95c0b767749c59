"""`arena report` and `arena compare`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from arena.ui.terminal.printable import sanitize_text

from .runs import resolve_run_directory

_PIPE_WIDTH, _MAX_ROW_COUNT = 160, 1000


def report(
    runs: Annotated[
        list[Path] | None,
        typer.Argument(help="A run directory, or several. By default, the latest in runs/."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="By default report.html in the run, or comparison.html.")
    ] = None,
    unit: Annotated[str, typer.Option(help="document, or sentence as in the paper.")] = "document",
    texts: Annotated[
        bool, typer.Option(help="Quote errors, rewrites and the search, human texts among them.")
    ] = True,
) -> None:
    """Write one self-contained HTML page, its figures as SVG, and its tables as CSV and LaTeX."""
    from arena.ui.report import report

    typer.echo(
        sanitize_text(
            f"Wrote {report(*runs or [resolve_run_directory(None)], out=out, unit=unit, texts=texts)}"
        )
    )


def compare(
    first: Annotated[Path, typer.Argument(metavar="RUN", help="A run directory.")],
    second: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", help="Another, with the same corpus, seeds and splits.")
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(help="matched_recall, auc, recall or fpr. By default, the first two."),
    ] = None,
    round: Annotated[int | None, typer.Option(help="Compare only this round.")] = None,
    stage: Annotated[str, typer.Option(help="adapted or released.")] = "adapted",
    out: Annotated[Path | None, typer.Option(help="A CSV file, or a .tex file for a LaTeX table.")] = None,
) -> None:
    """Test the differences between the lanes of one run, or between two runs.

    \f
    [Statistics](statistics.md#comparing-detectors) has the method and the CSV file's columns.
    """
    from rich.console import Console

    from arena.ui.compare import build_comparison_tables, compare
    from arena.ui.terminal.tables import ResultTables

    rows = compare(first, second, metrics=metric, round=round, stage=stage, out=out)
    tables = [table for table in build_comparison_tables(rows) if table.rows]
    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(ResultTables(tables, _MAX_ROW_COUNT))
    if out:
        typer.echo(sanitize_text(f"Wrote {out}"))
