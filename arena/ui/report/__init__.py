"""`arena report`: one self-contained page, with its figures as SVG and its tables as CSV and LaTeX."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from arena.core.errors import ArenaError, make_unknown_name_error
from arena.core.files import report_as_damaged, write_atomically
from arena.runs.result import load_run, name_runs
from arena.ui.terminal.printable import sanitize_multiline_text, sanitize_text

from .view import RunView

_UNITS = ("document", "sentence")
_SIGNATURE = b'<meta name="generator" content="Arena">'


def report(
    *runs: str | Path, out: str | Path | None = None, unit: str = "document", texts: bool = True
) -> Path:
    """Write the report of a run, finished or not, or of several side by side.

    Args:
        *runs: Run directories.
        out: The page. By default it is report.html in the run, or comparison.html. Only an earlier report is
            ever replaced. Its figures go into a directory beside it as SVG, and its tables into another, as
            CSV and LaTeX.
        unit: "document", or "sentence" as in the paper.
        texts: Quote misses, false positives, sample rewrites and the search. False positives are human texts.

    Returns:
        The page's path.
    """
    from .page import build_page, build_runs_page  # `arena detect --report` needs no matplotlib

    if not (directories := [Path(run) for run in runs]):
        raise ArenaError("Name at least one run directory.")
    if unit not in _UNITS:
        raise make_unknown_name_error("unit", unit, _UNITS)
    default_file = directories[0] / "report.html"
    file = Path(out or (default_file if len(directories) == 1 else "comparison.html"))
    figure_directory, table_directory = (
        file.parent / f"{file.stem}-{kind}" for kind in ("figures", "tables")
    )
    _require_replaceable(file, [] if file == default_file else [figure_directory, table_directory])
    views = [_open_run(directories[index], name, unit) for index, name in enumerate(name_runs(directories))]
    pages = {"compared-": build_runs_page(views)} if len(views) > 1 else {}
    for index, view in enumerate(views, 1):
        with report_as_damaged(view.result.directory):
            pages[f"{index}-" if len(views) > 1 else ""] = build_page(view, texts)
    for prefix, page in pages.items():
        for name, _, _, svg in page["figures"]:
            _write_text(figure_directory / Path(f"{prefix}{name}.svg").name, svg)
        for table in page["summary_tables"] + page.get("further_tables", []):
            table.save(table_directory, prefix)
    _write_text(file, _render_html(list(pages.values())))
    return file


def _require_replaceable(file: Path, directories: list[Path]) -> None:
    if file.exists() and not (file.is_file() and _SIGNATURE in file.read_bytes()[:500]):
        raise ArenaError(f"{file} exists, and is not an earlier report. Choose another --out.")
    for directory in directories:
        if directory.exists() and not file.exists():
            raise ArenaError(f"{directory} exists, and is not an earlier report's. Choose another --out.")


def _open_run(directory: Path, name: str, unit: str) -> RunView:
    view = RunView(result := load_run(directory), name, unit)
    result.run.require_no_symlinks()
    with report_as_damaged(directory):
        if unit != "document" and result.kind in ("tournament", "audit"):
            raise ArenaError(
                f"--unit {unit} does not apply to this {result.kind}, whose figures are of documents."
            )
        is_scored = any(not outcome.is_crash for summary in view.summaries for outcome in summary.outcomes)
        if not is_scored and result.kind != "audit":
            raise ArenaError(
                f"{directory} has no results yet. {next(iter(result.crashes.values()), '')}".strip()
            )
        if unit == "sentence" and not view.lanes:
            raise ArenaError(f"No detector of {directory} scores sentences.")
    return view


def _write_text(file: Path, text: str) -> None:
    with write_atomically(file) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="replace")


def _render_html(pages: list[dict[str, Any]]) -> str:
    templates = Environment(loader=PackageLoader("arena.ui.report"), autoescape=True, trim_blocks=True)
    # As an image, an SVG can run no script, and its ids cannot clash with another's.
    templates.filters["image"] = lambda svg: f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    templates.filters["line"] = sanitize_text
    templates.filters["lines"] = sanitize_multiline_text
    return templates.get_template("page.html").render(pages=pages)
