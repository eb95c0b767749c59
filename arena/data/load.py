"""A corpus: one row a text, with `id`, `group`, `text` and `label` always filled in."""

import json
import shlex
from hashlib import sha256
from pathlib import Path

import pandas as pd

from arena.core.context import use_context
from arena.core.errors import ArenaError
from arena.core.files import read_parquet
from arena.core.progress import emit_notice

from .clean import clean as clean_text, clean_layout
from .isolation import MAX_TEXT_LENGTH
from .layouts import FLAG_COLUMNS, LABEL_BY_FLAG, LABEL_COLUMNS_HINT, MODEL_NAME, UNKNOWN_LABEL
from .omissions import report_omissions
from .options import LABELS as LABELS, ReadOptions, Version1ReadOptions, Version2ReadOptions
from .table import Source, get_source_name, read_table

_MAX_LABEL_COUNT = 30
_DEFAULTS = ReadOptions()


def load_texts(source: Source, *, clean: bool = True, reading: ReadOptions = _DEFAULTS) -> pd.DataFrame:
    """Read `source` as `read_table` does, and check its texts. Every cell is a string, and may be empty."""
    name, table = get_source_name(source), read_table(source, reading)
    if table.empty:
        table = table.reindex(columns=["text", "label", "id"]).astype(str)
    _require_column(table, "text", name)
    _reject_rows(
        table, table.text.str.len() > MAX_TEXT_LENGTH, name, f"has over {MAX_TEXT_LENGTH:,} characters"
    )
    if clean:
        table["text"] = table.text.map(clean_text if reading.reader_version > 1 else clean_layout).astype(str)
    return table.assign(group=table.get("group", ""))


def load_corpus(
    source: Source, *, clean: bool = True, reading: ReadOptions = _DEFAULTS, default_label: str | None = None
) -> pd.DataFrame:
    """Read labelled texts, skipping the rows without text."""
    return validate_labels(
        load_texts(source, clean=clean, reading=reading), get_source_name(source), default_label
    )


def reload_corpus(source: Source, corpus_hash: str, *, clean: bool, reading: ReadOptions) -> pd.DataFrame:
    """Return the corpus with `corpus_hash`, as this version of the readers or an earlier one reads it."""
    errors = []
    for options_type in (ReadOptions, Version2ReadOptions, Version1ReadOptions):
        try:
            with use_context(emit=lambda event: None):  # the run recorded its own reader's notices
                texts = load_corpus(source, clean=clean, reading=options_type(**dict(reading)))
        except ArenaError as error:
            errors.append(error)
            continue
        for corpus in (fill_attack_column(texts), texts):  # runs of 0.1.0 left attacks blank
            if compute_corpus_hash(corpus) == corpus_hash:
                return corpus
    if len(errors) > 1:
        raise errors[0]
    raise ArenaError(f"The corpus {get_source_name(source)} has changed since this run began.")


def load_corpus_copy(path: Path, corpus_hash: str) -> pd.DataFrame:
    """Return the corpus that a run saved at `path`, which no reader interprets again."""
    if compute_corpus_hash(corpus := read_parquet(path)) != corpus_hash:
        raise ArenaError(f"The corpus {path} has changed since this run began.")
    return corpus


def validate_labels(table: pd.DataFrame, name: str, default_label: str | None = None) -> pd.DataFrame:
    """Return the usable rows of `table`, with their labels and ids checked and their groups filled in."""
    if default_label and "label" not in table:
        reject_undeclared_labels(table, name)
        message = f"{name} has no label column, so all its texts are taken as {default_label}."
        emit_notice(
            "corpus", f"{message} {_format_column_hint('label', _list_label_candidates(table))}".strip()
        )
        table = table.assign(label=default_label)
    _require_column(table, "label", name)
    table = drop_unusable_rows(table, name)
    is_invalid = ~table.label.isin(LABELS)
    if invalid_labels := list(table.label[is_invalid].unique()):
        hint = _format_label_hint(invalid_labels) if invalid_labels[0] else f". {LABEL_COLUMNS_HINT}"
        _reject_rows(table, is_invalid, name, f"has the label {invalid_labels[0]!r}. Write human or ai{hint}")
    _reject_rows(table, table.id.duplicated(), name, "repeats an earlier row's id")
    return table.assign(group=table.group.mask(table.group == "", table.id)).reset_index(drop=True)


def reject_undeclared_labels(table: pd.DataFrame, name: str) -> None:
    """Raise if `table` has no `label` column, but another column shows that it has both labels."""
    for column in _list_label_candidates(table) if "label" not in table else ():
        values = set(table[column].str.lower())
        has_both = "human" in values and any(map(MODEL_NAME.match, values))
        if has_both or (column in FLAG_COLUMNS and len(set(map(LABEL_BY_FLAG.get, values)) - {None}) == 2):
            raise ArenaError(
                f"The column '{column}' of {name} says that some texts are human and some AI. "
                f"Make it the label: --set read.columns.label={shlex.quote(column)}"
            )


def drop_unusable_rows(table: pd.DataFrame, name: str = "the texts") -> pd.DataFrame:
    """Drop and report the rows with an empty text or an unknowable label."""
    is_empty = table.text.str.strip() == ""
    is_unknown = ~is_empty & (table.label == UNKNOWN_LABEL if "label" in table else False)
    for rows, reason in ((is_empty, "no text"), (is_unknown, "could be by a human or an LLM")):
        report_omissions("row", list(map(str, table.id[rows])), Path(name).name or name, reason)
    return table[~(is_empty | is_unknown)]


def fill_attack_column(corpus: pd.DataFrame) -> pd.DataFrame:
    """A JSON row with no `attack` key is unattacked. If no human row has one, it describes AI text only."""
    if "attack" not in corpus:
        return corpus
    is_ai, is_blank = corpus.label == "ai", corpus.attack == ""
    return corpus.assign(
        attack=corpus.attack.mask(is_blank & is_ai if is_blank[~is_ai].all() else is_blank, "none")
    )


def select_unattacked(corpus: pd.DataFrame) -> pd.DataFrame:
    return corpus[corpus.attack.isin(["", "none"])] if "attack" in corpus else corpus


def compute_corpus_hash(corpus: pd.DataFrame) -> str:
    digest = sha256()
    for column in sorted(corpus.columns):
        digest.update("\0".join([column, *corpus[column].tolist(), ""]).encode())
    return digest.hexdigest()


def _format_label_hint(labels: list[str]) -> str:
    if not (names := [label for label in labels if label][:4]):
        return ""
    settings = [f"read.labels.{label}=LABEL" for label in names]
    if any("." in label for label in names):  # which would split a key
        settings = [f"read.labels={json.dumps(dict.fromkeys(names, 'LABEL'))}"]
    return f", or say which each is: {' '.join(f'--set {shlex.quote(setting)}' for setting in settings)}"


def _list_label_candidates(table: pd.DataFrame) -> list[str]:
    others = table.columns.difference(["id", "group", "text"], sort=False)
    return [column for column in others if 1 < table[column].nunique() <= _MAX_LABEL_COUNT]


def _format_column_hint(column: str, candidates: list[str]) -> str:
    return f"To use one of {', '.join(candidates)}: --set read.columns.{column}=NAME" if candidates else ""


def _require_column(table: pd.DataFrame, column: str, name: str) -> None:
    if column not in table:
        candidates = _list_label_candidates(table) if column == "label" else list(table.columns.drop("id"))
        hints = ". ".join(filter(None, [_format_column_hint(column, candidates), LABEL_COLUMNS_HINT]))
        raise ArenaError(f"There is no '{column}' column in {name}. {hints}")


def _reject_rows(table: pd.DataFrame, is_invalid: pd.Series[bool], name: str, problem: str) -> None:
    if is_invalid.any():
        location = (
            table.id[is_invalid].iloc[0] if Path(name).is_dir() else f"Row {table.index[is_invalid][0]}"
        )
        raise ArenaError(f"{location} of {name} {problem}.")
