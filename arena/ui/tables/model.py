"""A result table as plain data, and its export as CSV and LaTeX."""

import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from arena.analysis.summary import Estimate, Performance
from arena.core.files import write_atomically, write_csv
from arena.core.outcomes import DEFAULT_MATCHED_FPR, MAX_TOLERATED_FPR, RoundOutcome
from arena.ui.terminal.printable import sanitize_text

Tone = Literal["", "good", "warning", "bad", "muted"]
_CAPTIONS = tomllib.loads(Path(__file__).with_name("captions.toml").read_text(encoding="utf-8"))
_STATUS_TONES: dict[str, Tone] = {"holds": "good", "recovers": "good", "weak": "warning"}
_STATUS_TONES |= dict.fromkeys(("no contest", "not played", "evader crashed"), "muted")
_STATUS_TONES |= dict.fromkeys(("beaten", "high FPR", "failed", "detector crashed"), "bad")
_LATEX_ESCAPES = {character: rf"\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "[": "{[}",  # after a row's end, `[` and `*` would be read as its arguments
    "*": "{*}",
    "--": "-{}-",
}
# pdfLaTeX stops at any other character, unless the document loads a font encoding for it.
_LATEX_UNSUPPORTED = r"[^ -~À-ÏÑ-Ýß-ïñ-ýÿ-ăĆ-ďĒ-ėĚ-ĥĨ-ĭİıĹ-ľŁ-ňŌ-ťŨ-űŴ-ž–—‘’“”…]"  # noqa: RUF001
_LATEX_SPECIAL = re.compile("|".join([*map(re.escape, _LATEX_ESCAPES), _LATEX_UNSUPPORTED]))


@dataclass(frozen=True)
class Cell:
    """Its strings are printable lines, and never markup.

    Attributes:
        text: Such as "29% (2/7)", or "29% ± 4 (6/21)" with the standard deviation over seeds.
        interval: The 95% interval in percent, such as "[8, 64]".
    """

    text: str = ""
    tone: Tone = ""
    interval: str = ""
    estimate: Estimate | None = None


Row = Mapping[str, Cell | Estimate | str | int]


@dataclass(frozen=True)
class Table:
    """`name` names its files."""

    name: str
    title: str
    note: str
    columns: list[str]
    rows: list[list[Cell]]

    def to_frame(self) -> pd.DataFrame:
        """Return the figures as numbers, with further columns for their spread, interval and counts."""
        columns: dict[str, list[Any]] = {}
        for name, cells in zip(self.columns, zip(*self.rows, strict=True), strict=True):
            columns[name] = [round(cell.estimate.value, 6) if cell.estimate else cell.text for cell in cells]
            fields = [_list_estimate_fields(cell.estimate) for cell in cells]
            for key in ("sd", "low", "high", "count", "total"):
                if any(key in row for row in fields):
                    columns[f"{name} {key}"] = [row.get(key) for row in fields]
        return pd.DataFrame(columns, dtype=object)

    def to_latex(self) -> str:
        """Return a `tabular` for the package `booktabs`, with the title and note as comments."""
        alignment = "".join(
            "r" if any(c.estimate for c in cells) else "l" for cells in zip(*self.rows, strict=True)
        )
        texts = [self.columns, *([cell.text for cell in row] for row in self.rows)]
        header, *body = (" & ".join(map(escape_latex, row)) + r" \\" for row in texts)
        lines = [f"% {self.title}. {self.note}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header]
        return "\n".join([*lines, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])

    def save(self, directory: Path, prefix: str = "") -> None:
        write_csv(directory / f"{prefix}{self.name}.csv", self.to_frame())
        with write_atomically(directory / f"{prefix}{self.name}.tex") as temporary_path:
            temporary_path.write_text(self.to_latex(), encoding="utf-8")


def read_caption(kind: Literal["tables", "charts"], key: str, **fields: object) -> tuple[str, str, str]:
    """Return the file name, title and caption of `key` in captions.toml, with `fields` filled in."""
    texts = key.rpartition("/")[2], *_CAPTIONS[kind][key]
    name, title, caption = (sanitize_text(text.format(**fields)).strip() for text in texts)
    return name, title, caption


def make_table(key: str, rows: Iterable[Row], **fields: object) -> Table:
    """Return a table of `rows`, which map column names to values. A column with no text is left out."""
    cells = [{column: _make_cell(value) for column, value in row.items()} for row in rows]
    columns = list(dict.fromkeys(column for row in cells for column in row))
    columns = [column for column in columns if any(row.get(column, Cell()).text for row in cells)]
    grid = [[row.get(column, Cell()) for column in columns] for row in cells]
    return Table(*read_caption("tables", key, **fields), list(map(sanitize_text, columns)), grid)


def describe_performance(performance: Performance, matched_column: str, **released: Estimate) -> Row:
    """Return the columns that compare detectors. `released` are further recalls, by their names."""
    recalls = {f"{name} recall": recall for name, recall in released.items()}
    own_threshold: Row = {"adapted recall": performance.recall, "realised FPR": format_fpr(performance.fpr)}
    return {matched_column: performance.matched_recall, **recalls, **own_threshold}


def format_estimate(estimate: Estimate, digits: int = 0, tone: Tone = "") -> Cell:
    """Format a share in percent, with `digits` decimals."""
    if math.isnan(estimate.value):
        return Cell()
    text = f"{estimate.value:z.{digits}%}"
    text += "" if math.isnan(estimate.sd) else f" ± {100 * estimate.sd:.{digits}f}"
    text += f" ({estimate.count}/{estimate.total})" if estimate.total else ""
    bounds = f"[{100 * estimate.low:z.{digits}f}, {100 * estimate.high:z.{digits}f}]"
    return Cell(text, tone, "" if math.isnan(estimate.low) else bounds, estimate)


def format_fpr(estimate: Estimate) -> Cell:
    return format_estimate(estimate, 1, "bad" if estimate.value > MAX_TOLERATED_FPR else "")


def format_status(status: str, detail: str = "") -> Cell:
    """Format a verdict, or the reason that a row has no figures."""
    text = f"{status}: {detail}" if status and detail else status or detail
    return Cell(sanitize_text(text), _STATUS_TONES.get(status, ""))


def name_matched_recall(rates: Iterable[float]) -> str:
    """Return the heading for the recall at the false-positive `rates`, which a sweep's axis can vary."""
    names = {f"{100 * rate:g}%" for rate in rates} or {f"{DEFAULT_MATCHED_FPR:.0%}"}
    return f"recall at {names.pop() if len(names) == 1 else 'matched'} FPR"


def name_matched_column(outcomes: Iterable[RoundOutcome]) -> str:
    return name_matched_recall(outcome.matched_fpr for outcome in outcomes if not outcome.is_crash)


def escape_latex(text: str) -> str:
    """A character that pdfLaTeX cannot typeset by default becomes its code point, such as U+0430."""
    text = _LATEX_SPECIAL.sub(lambda match: _LATEX_ESCAPES.get(match[0]) or f"(U+{ord(match[0]):04X})", text)
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", text)  # a minus sign, not a hyphen


def _make_cell(value: Cell | Estimate | str | int) -> Cell:
    if isinstance(value, Estimate):
        return format_estimate(value)
    return value if isinstance(value, Cell) else Cell(sanitize_text(value))


def _list_estimate_fields(estimate: Estimate | None) -> dict[str, float]:
    if not estimate:
        return {}
    fields = {key: round(value, 6) for key, value in asdict(estimate).items() if not math.isnan(value)}
    return {key: value for key, value in fields.items() if estimate.total or key not in ("count", "total")}
