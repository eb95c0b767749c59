"""The layouts of public data sets, and how a file's rows become Arena's."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from arena.core.errors import ArenaError, make_unknown_name_error

from .options import LABELS, ReadOptions

Row = dict[str, Any]
UNKNOWN_LABEL = "unknown"  # a label that a game leaves out
LABEL_COLUMNS_HINT = (
    "If human and AI texts have their own columns or directories, name them: "
    "--set read.columns.human=NAME --set read.columns.ai=NAME"
)
MODEL_NAME = re.compile(
    r"(?:ai|llm|machine|generated|synthetic|(?:chat)?gpt|davinci|claude|gemini|gemma|llama|mistral|qwen|deepseek)"
    r"(?![a-z])"
)
_CHATGPT_RELEASE = (2022, 11)  # year, month
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_DATE = re.compile(r"(\w{3}) (\d{4})")
FLAG_COLUMNS = ("generated", "is_generated", "ai_generated", "is_ai", "is_ai_generated")  # DAIGT and its like
LABEL_BY_FLAG = dict.fromkeys(("1", "1.0", "true", "yes"), "ai") | dict.fromkeys(
    ("0", "0.0", "false", "no"), "human"
)
_STRINGIFIED_LIST = re.compile(r"""\[(?:(['"]).*['"])?\]""", re.S)


class ColumnarRow(dict[str, Any]):
    """A row of a JSON object that has one list for each column."""


def _translate_raid(row: Row) -> Row:
    """RAID's test file has no labels."""
    columns: Row = {
        key: row[key] for key in ("id", "attack", "domain", "decoding", "repetition_penalty") if key in row
    }
    if "model" in row:
        label = "human" if row["model"] == "human" else "ai"
        columns |= {"label": label, "generator": row["model"], "group": row.get("source_id")}
    return columns | {"text": row.get("generation")}


def _translate_arxiv(row: Row) -> Row:
    """The year is the first version's. The abstract is the last one's, so it may be an LLM's if recent."""
    first, last = (_DATE.findall(row["versions"][end]["created"])[0] for end in (0, -1))
    category = row["categories"].split()[0]
    return {
        "id": row["id"],
        "text": row["abstract"],
        "label": "human" if (int(last[1]), _MONTHS.index(last[0]) + 1) <= _CHATGPT_RELEASE else UNKNOWN_LABEL,
        "year": first[1],
        "category": category,
        "domain": category.partition(".")[0],
    }


@dataclass(frozen=True)
class Layout:
    """Which of a file's columns hold the texts and their labels."""

    signature: tuple[str, ...] = ()  # the columns by which it is recognised
    translate: Callable[[Row], Row] | None = None
    text_columns: Mapping[str, str] = field(default_factory=dict)  # a column of texts -> their label
    renames: Mapping[str, str] = field(default_factory=dict)  # Arena's column -> the file's
    labels: Mapping[str, str] = field(default_factory=dict)

    def split_row(self, row: Row) -> Iterator[tuple[str, Row]]:
        """Yield each text of `row`, with the suffix that makes its id unique."""
        row = self.translate(row) if self.translate else row
        if self.renames:
            renamed = {new: row.get(old) for new, old in self.renames.items()}
            row = {
                key: v for key, v in row.items() if key in renamed or key not in self.renames.values()
            } | renamed
        if not self.text_columns:
            yield "", row
            return
        shared = {key: value for key, value in row.items() if key not in self.text_columns}
        for column, label in self.text_columns.items():
            cell = row.get(column)
            if isinstance(cell, str) and _STRINGIFIED_LIST.fullmatch(cell):
                raise ValueError(
                    f"'{column}' is a list written as text; save the file as JSON Lines or Parquet"
                )
            generator = (shared.get("generator") or column) if label == "ai" else label
            columns = shared | {"label": label, "generator": generator}
            if isinstance(cell, list | np.ndarray):
                yield from ((f"/{column}-{n}", columns | {"text": text}) for n, text in enumerate(cell, 1))
            elif column in row:
                yield f"/{column}", columns | {"text": cell}


_AMBIGUOUS_PAIR = ("original", "rewritten")  # human and AI in Fast-DetectGPT, but often AI and humanized
_PAIRS = (
    ("human_text", "machine_text"),  # M4
    ("human_answers", "chatgpt_answers"),  # HC3
    ("original", "sampled"),  # Fast-DetectGPT
    _AMBIGUOUS_PAIR,
    ("human_text", "ai_text"),
    ("human text", "ai text"),
    ("human text", "machine text"),
    ("human", "machine"),
    ("human", "ai"),
)
_PAIRED = Layout(renames={"generator": "model", "domain": "source"})
_LAYOUTS = (
    Layout(("generation", "model", "source_id"), _translate_raid),
    Layout(("abstract", "versions", "categories"), _translate_arxiv),
    *(replace(_PAIRED, signature=pair, text_columns=dict(zip(pair, LABELS, strict=True))) for pair in _PAIRS),
)


def has_text_column(names: Collection[str], reading: ReadOptions) -> bool:
    """Whether a table with the columns `names` holds texts."""
    if any(column in names for column in reading.labels_by_name):
        return True
    if "text" in reading.columns:
        return reading.renames["text"] in names
    signatures = [("text",), ("generation",), *(layout.signature for layout in _LAYOUTS)]
    return any(all(column in names for column in signature) for signature in signatures)


def detect_layout(first_row: Row, reading: ReadOptions, optional: Collection[str], name: str) -> Layout:
    """Return the layout of the source `name`. `reading` takes precedence over a known layout's mapping."""
    text_column = reading.renames.get("text", "text")
    is_declared = not first_row.keys().isdisjoint(reading.labels_by_name) or not optional
    text_columns = reading.labels_by_name if is_declared else {}
    layout = Layout()
    if text_columns:
        layout = replace(_PAIRED, text_columns=text_columns)
    elif text_column in first_row and first_row.keys().isdisjoint(
        ["label", reading.renames.get("label", "label")]
    ):
        flags = [
            c for c in FLAG_COLUMNS if str(first_row.get(c, "-")).strip().lower() in {"", *LABEL_BY_FLAG}
        ]
        layout = Layout(renames={"label": flags[0]}, labels=LABEL_BY_FLAG) if flags else layout
    elif text_column not in first_row and "text" not in reading.columns:
        default = Layout(translate=_translate_raid) if first_row.keys() - {"id"} == {"generation"} else layout
        layout = next((known for known in _LAYOUTS if first_row.keys() >= set(known.signature)), default)
    if (
        layout.signature == _AMBIGUOUS_PAIR
        and type(first_row) is not ColumnarRow
        and reading.reader_version > 2
    ):
        raise ArenaError(
            f"Which of the columns 'original' and 'rewritten' of {name} is human, and which AI? For an LLM's "
            "rewrites of human texts: --set read.columns.human=original --set read.columns.ai=rewritten. "
            """For a humanizer's rewrites of AI texts: --set 'read.columns.ai=["original", "rewritten"]'"""
        )
    columns = layout.translate(first_row) if layout.translate else first_row
    renames = {new: old for new, old in layout.renames.items() if old in columns and new not in columns}
    requested = {new: old for new, old in reading.renames.items() if old in columns or new not in optional}
    if missing := {*requested.values(), *text_columns} - columns.keys():
        raise make_unknown_name_error("column", min(missing), columns, of=name)
    return replace(layout, renames=renames | requested, labels={**layout.labels, **reading.labels})
