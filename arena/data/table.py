"""Reads any source as a table of strings: translated, filtered and sampled while it streams."""

from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from arena.core.cache import compute_digest
from arena.core.errors import ArenaError, make_unknown_name_error
from arena.core.files import read_parquet, write_parquet
from arena.core.players.plugin_ref import get_entry_points
from arena.core.progress import Progress, emit_notice

from .directory_reader import DOCUMENT_SUFFIXES, DirectoryReader, RowSource
from .input_file import InputFile
from .layouts import Layout, Row, detect_layout
from .named import CORPORA
from .omissions import MAX_LISTED_NAMES, report_omissions
from .options import ReadOptions as ReadOptions
from .sampling import Entry, filter_entries, sample_entries
from .table_readers import TABLE_SUFFIXES, Rows, build_rows, read_rows

Source = str | Path | pd.DataFrame
_NON_TEXT_TYPES = list, dict, bytes, np.ndarray
_NULL_SPELLINGS = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"}  # of R, Excel and SQL


def get_source_name(source: Source) -> str:
    return "the table" if isinstance(source, pd.DataFrame) else str(source)


def is_corpus_name(source: str, directory: Path = Path()) -> bool:
    """Whether `source` names a corpus. A path `directory / source` takes precedence over a download."""
    return source in get_entry_points("corpus") or (source in CORPORA and not (directory / source).exists())


def is_document_source(source: str) -> bool:
    """Whether `source` is a directory, archive or document, whose texts depend on the parsers' versions."""
    path = Path(source)
    return not is_corpus_name(source) and (
        path.is_dir() or path.suffix.lower() in (".zip", *DOCUMENT_SUFFIXES)
    )


def read_table(source: Source, reading: ReadOptions) -> pd.DataFrame:
    """Read a source as it is, with no cleaning and no checks of its labels.

    Args:
        source: A file, a directory, a zip archive, a corpus's name or a frame.
        reading: Which columns and rows to take.

    Returns:
        A frame of strings with an `id` column. The index is each row's number in the source.
        `attrs["unreadable_ids"]` lists the files of a directory or archive that gave no row.
    """
    name = get_source_name(source)
    if isinstance(source, pd.DataFrame):
        return _build_table([RowSource(name, _iterate_frame(source))], reading, name)
    if isinstance(source, str) and is_corpus_name(source):
        return _read_named_corpus(name, reading)
    path = Path(source)
    if not path.exists():
        if path.suffix or path.parent not in (Path(), Path.cwd()):
            raise ArenaError(f"There is no file or directory {path}.")
        raise make_unknown_name_error("corpus", path.name, [*get_entry_points("corpus"), *CORPORA])
    if not path.is_dir():
        file = InputFile.from_path(path)
        if file.suffix in TABLE_SUFFIXES:
            return _build_table([RowSource(name, read_rows(file, reading))], reading, name)
        if file.suffix in DOCUMENT_SUFFIXES:
            emit_notice("corpus", f"{path.name} is read as one text. Put several in a directory or a table.")
        elif file.suffix != ".zip":
            suffixes = ", ".join([*TABLE_SUFFIXES, *DOCUMENT_SUFFIXES, ".zip"])
            raise ArenaError(f"Cannot read {path}: a corpus must be a directory, or end in {suffixes}.")
    reader = DirectoryReader(path, reading)
    table = _build_table(reader.read_sources(), reading, name)
    table.attrs["unreadable_ids"] = tuple(
        sorted(file_id for ids in reader.skipped.values() for file_id in ids)
    )
    return table


def _iterate_frame(frame: pd.DataFrame) -> Rows:
    return build_rows(frame.columns, frame.astype(object).to_numpy().tolist())


def _read_named_corpus(name: str, reading: ReadOptions) -> pd.DataFrame:
    if entry_point := get_entry_points("corpus").get(name):
        return _build_table(
            [RowSource(name, _iterate_frame(entry_point.load()()), is_native=True)], reading, name
        )
    reading = CORPORA[name].apply_defaults(reading)
    corpus = CORPORA[name].select_variant(reading)
    # Streaming RAID takes minutes, so the rows that `reading` keeps are cached.
    key = compute_digest(reading.model_dump(exclude={"max_mb"})).hex()[:16]
    if (cached := corpus.directory / f"{key}.parquet").exists():
        return read_parquet(cached).astype(str)
    rows = read_rows(InputFile.from_path(corpus.fetch_file()), ReadOptions())
    table = _build_table([RowSource(name, rows, is_native=True)], reading, name)
    if not corpus.converter:
        write_parquet(cached, table)
    return table


def _build_table(sources: Iterable[RowSource], reading: ReadOptions, name: str) -> pd.DataFrame:
    counter, attrs = count(), {"label_column": "label"}
    entries = (entry for source in sources for entry in _read_entries(source, reading, counter, attrs))
    kept = sample_entries(filter_entries(entries, reading), reading, name)
    if len(kept) < (text_count := next(counter)):
        emit_notice(
            "corpus",
            f"The read settings keep {len(kept):,} of the {text_count:,} texts of {Path(name).name}.",
        )
    try:
        table = pd.DataFrame([entry.cells for entry in kept], [entry.location for entry in kept], dtype=str)
    except UnicodeError as error:
        raise ArenaError(f"There is broken Unicode in {name}: {error}.") from error
    ids = [
        entry.cells.get("id") or (entry.id if reading.reader_version > 1 else f"row-{number}")
        for number, entry in enumerate(kept, 1)
    ]
    table = table.fillna("").assign(id=pd.Series(ids, table.index, dtype=str))
    table.attrs["label_column"] = attrs["label_column"]
    return table


def _read_entries(
    source: RowSource, reading: ReadOptions, counter: Iterator[int], attrs: dict[str, str]
) -> Iterator[Entry]:
    """Yield each text of `source`, and record its label column in `attrs`.

    A row without an id is `row-N`, for the Nth row under the header, counting blank ones.
    """
    layout, progress = None, Progress("reading rows", 0)
    optional = (*reading.optional, *(("id", "text", "label") if source.is_native or source.defaults else ()))
    blank_ids: list[str] = []
    blank_count = last_position = 0
    for position, (number, row) in enumerate(source.rows, 1):
        progress.reached(position)
        if not row:
            continue
        if blanks := range(last_position + 1, position):
            blank_ids += (f"row-{blank}" for blank in blanks[: MAX_LISTED_NAMES - len(blank_ids)])
            blank_count += len(blanks)
        last_position = position
        try:
            if layout is None:
                layout = detect_layout(row, reading, optional, source.name)
                attrs["label_column"] = layout.renames.get("label", "label")
            texts = [
                (suffix, _format_cells(source.defaults | text, layout, reading))
                for suffix, text in layout.split_row(row)
            ]
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
            raise ArenaError(f"Row {number} of {source.name} does not fit its layout: {error!r}.") from error
        for suffix, cells in texts:
            row_id, location = source.id_prefix + (cells.get("id") or f"row-{position}"), str(number)
            if suffix or source.id_prefix:
                cells["id"] = row_id + suffix
                location += f" ({(source.id_prefix + suffix[1:]).removesuffix('/')})"
            if suffix:
                cells["group"] = cells.get("group") or row_id
            yield Entry(next(counter), location if suffix or source.id_prefix else number, row_id, cells)
    report_omissions(
        "row", blank_ids, Path(source.name).name, "blank, or a repeat of the header", blank_count
    )


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or value is pd.NA or (isinstance(value, float) and value != value):
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _format_cells(row: Row, layout: Layout, reading: ReadOptions) -> dict[str, str]:
    if isinstance(row.get("text"), _NON_TEXT_TYPES):
        raise TypeError(f"it has {type(row['text']).__name__} data for its text")
    cells = {
        key: (value if type(value) is str else _format_cell(value)).strip()
        for key, value in row.items()
        if key
    }
    if "text" in row:
        cells["text"] = _format_cell(row["text"])
    for column in ("group", "attack") if reading.reader_version > 1 else ():
        if cells.get(column) in _NULL_SPELLINGS:  # or all such rows would be one group
            cells[column] = ""
    if "label" in cells:
        cells["label"] = layout.labels.get(cells["label"].lower(), cells["label"].lower())
    if "year" in cells:
        cells["year"] = cells["year"].removesuffix(".0")  # as pandas saves a column with blanks
    if cells.get("attack", "-").lower() in ("", "none"):
        cells["attack"] = "none"
    return cells
