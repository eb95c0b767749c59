"""Streams the rows of a table file, whatever its columns mean."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from io import BytesIO
from itertools import chain, islice
from typing import IO, Any
from zipfile import ZipFile, is_zipfile

from pyarrow import parquet

from arena.core.errors import ArenaError, make_unknown_name_error
from arena.core.progress import emit_notice

from .input_file import MAX_UNSTREAMED_MB, STREAMED_SUFFIXES, InputFile
from .isolation import ParserProcess, UnreadableFileError
from .layouts import LABEL_COLUMNS_HINT, ColumnarRow, Row, has_text_column
from .omissions import report_omissions
from .options import ReadOptions

# Each row comes with its line number or, in a format without lines, its position. A blank row is empty.
Rows = Iterator[tuple[int, Row]]
Records = Iterator[tuple[int, list[Any]]]

TABLE_SUFFIXES = (*STREAMED_SUFFIXES, ".parquet", ".xlsx", ".xls", ".ods")
_DELIMITERS = ",\t;|"
_IDENTIFIER = re.compile(r"\w[\w .@/:-]{0,60}")
_MAX_HEADER_ROW = 50
_MAX_LINE_MB = 16
_MAX_JSON_CONTAINERS, _MAX_JSON_COMMAS = 2_000_000, 15_000_000  # in one value; they bound its parsed size


class NoTextColumnError(ArenaError):
    """A table has no column of texts."""


def read_rows(file: InputFile, reading: ReadOptions) -> Rows:
    """Yield the rows of `file`, whose suffix is in `TABLE_SUFFIXES`, with lower-case column names."""
    try:
        with file.convert_errors(reading.encoding):
            if file.suffix in (".csv", ".tsv"):
                with file.open_text(reading.encoding, newline="") as stream:
                    yield from _read_delimited(_read_lines(stream, _MAX_LINE_MB), file, reading)
            elif file.suffix in (".json", ".jsonl"):
                with file.open_text("utf-8") as stream:
                    yield from _read_json(stream, file.suffix, reading)
            elif file.suffix == ".parquet":
                yield from _read_parquet(file)
            else:
                yield from _read_workbook(file, reading)
    except UnreadableFileError as error:
        raise ArenaError(f"Cannot read {file.path}: {error}.") from error


def build_rows(header: Iterable[Any], records: Iterable[Sequence[Any]]) -> Rows:
    names = _parse_header(header)
    return ((number, dict(zip(names, cells, strict=True))) for number, cells in enumerate(records, 1))


def _normalize_name(cell: Any) -> str:
    return str(cell).strip().lower()


def _parse_header(header: Iterable[Any]) -> list[str]:
    names = list(map(_normalize_name, header))
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ArenaError(f"There are two columns named '{repeated[0]}'.")
    return names


def _read_lines(stream: IO[str], max_mb: int) -> Iterator[str]:
    for number, line in enumerate(iter(partial(stream.readline, max_mb << 20), ""), 1):
        if len(line) == max_mb << 20:
            raise ValueError(f"line {number} has over {max_mb} MB")
        yield line


def _is_header(cells: Iterable[Any], reading: ReadOptions) -> bool:
    return has_text_column(set(map(_normalize_name, cells)), reading)


def _is_data_row(rows: list[list[Any]], index: int) -> bool:
    """Whether `rows[index]` continues the table above it, although one of its cells may say "text"."""
    above, row, *below = ([_normalize_name(cell) for cell in row] for row in [[], *rows][index : index + 11])
    if len(above) != len(row) or sum(map(bool, above)) < 2:
        return False
    pairs = (pair for other in below if other != row for pair in zip(row, other, strict=False))
    has_recurring_value = any(first == second != "" for first, second in pairs)
    return has_recurring_value or any(re.fullmatch(r"[\d.]+|(\S+\s+){7}.*", cell, re.S) for cell in row)


def _make_header_error(file: InputFile, lines: Iterable[str], reading: ReadOptions) -> NoTextColumnError:
    """Quote the first three of `lines` that are not blank, since a title may precede the header."""
    preview = ", ".join(repr(line.strip()[:60]) for line in islice(filter(str.strip, lines), 3))
    return NoTextColumnError(
        f"{file.path} has no header with a '{reading.renames.get('text', 'text')}' column in its first "
        f"{_MAX_HEADER_ROW} rows. It begins {preview}. Name the column of texts: "
        f"--set read.columns.text=HEADING. {LABEL_COLUMNS_HINT}"
    )


def _apply_header(records: Records, file: InputFile, title_rows: Sequence[Sequence[Any]]) -> Rows:
    """Key the cells of `records` by the first record, and report the `title_rows` above it."""
    titles = [str(number) for number, row in enumerate(title_rows, 1) if any(map(_normalize_name, row))]
    report_omissions("line", titles, file.path.name, "above the header")
    header = next(records)[1]
    names = _parse_header(header)
    for number, cells in records:
        if len(cells) > len(names) and "".join(cells[len(names) :]).strip():
            raise ValueError(f"line {number} has more cells than the header; quote the texts")
        is_filled = any(map(str.strip, map(str, cells)))
        # In one column, "" is an empty text. A wider file may be a concatenation that repeats its header.
        is_row = (is_filled or cells == [""]) if len(names) == 1 else (is_filled and cells != header)
        yield number, dict(zip(names, cells, strict=False)) if is_row else {}


def _read_delimited(lines: Iterator[str], file: InputFile, reading: ReadOptions) -> Rows:
    """The header's delimiter is the file's. A sniffer that judges by the data splits prose at its commas."""
    csv.field_size_limit(_MAX_LINE_MB << 20)
    if not (head := list(islice(lines, _MAX_HEADER_ROW))):
        raise NoTextColumnError(f"Cannot read {file.path}: it is empty.")
    splits = {
        delimiter: [
            next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            for line in head
        ]
        for delimiter in ("\t" if file.suffix == ".tsv" else ",", *_DELIMITERS)
    }
    is_in_quotes = False
    for index, line in enumerate(head):
        candidates = [delimiter for delimiter, rows in splits.items() if _is_header(rows[index], reading)]
        if candidates and not is_in_quotes:
            if any(_is_data_row(rows, index) for rows in splits.values()):
                break
            delimiter = max(candidates, key=lambda delimiter: len(splits[delimiter][index]))
            records = _parse_records(chain(head[index:], lines), delimiter, index + 1, file, reading)
            return _apply_header(records, file, splits[delimiter][:index])
        if line.count('"') % 2:
            is_in_quotes = not is_in_quotes and bool(re.search(f'(^|[{_DELIMITERS}]) *"', line))
    raise _make_header_error(file, head, reading)


def _parse_records(
    lines: Iterator[str], delimiter: str, line_number: int, file: InputFile, reading: ReadOptions
) -> Records:
    """Yield each record with the number of its first line. `line_number` is that of the first of `lines`."""
    consumed: list[str] = []

    def record_lines() -> Iterator[str]:
        for line in lines:
            consumed.append(line)
            yield line

    reader = csv.reader(record_lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    may_be_unquoted, width = delimiter == "\t" and reading.reader_version > 1, 0
    while True:
        try:
            cells, problem = next(reader, None), ""
        except csv.Error as error:
            cells = None
            problem = (
                f"a cell of over {_MAX_LINE_MB} MB" if "limit" in str(error) else "a stray or unclosed quote"
            )
        is_suspect = may_be_unquoted and width > 1 and (problem or len(consumed) > 1)
        if is_suspect and _are_unquoted_rows(consumed, width, line_number, bool(problem)):
            emit_notice("corpus", f"A quote mark on line {line_number} of {file.path.name} is read as text.")
            for number, line in enumerate(consumed, line_number):
                yield number, line.rstrip("\r\n").split("\t") if line.strip() else []
        elif problem:
            raise ValueError(f"the row on line {line_number} has {problem}")
        elif cells is None:
            return
        else:
            width = width or len(cells)
            yield line_number, cells
        line_number += len(consumed)
        consumed.clear()


def _are_unquoted_rows(lines: list[str], width: int, line_number: int, is_malformed: bool) -> bool:
    """Many programs write TSV without quoting, where a text's own quote mark would absorb the next rows."""
    rows = [line.rstrip("\r\n").split("\t") for line in lines if line.strip()]
    if any(len(row) != width for row in rows):
        return False
    id_columns = [column for column in zip(*rows, strict=True) if all(map(_IDENTIFIER.fullmatch, column))]
    patterns = ({re.sub(r"\d+|^(human|ai)$", "0", cell) for cell in column} for column in id_columns)
    if is_malformed or 1 in map(len, patterns):
        return True
    if id_columns and not any('""' in line for line in lines):
        raise ValueError(
            f"the quote mark on line {line_number} may open a text of {len(lines)} lines, or be part of one "
            "row's text. Save the file as CSV, or with its texts quoted and without tabs in them"
        )
    return False


def _read_parquet(file: InputFile) -> Rows:
    with file.open_stream() as stream, parquet.ParquetFile(stream) as table:
        groups = [table.metadata.row_group(index) for index in range(table.num_row_groups)]
        if any(group.total_byte_size > max(1, group.num_rows) * (_MAX_LINE_MB << 20) for group in groups):
            raise ValueError(f"its rows have over {_MAX_LINE_MB} MB")
        # Dictionary encoding can repeat one huge cell in every row, so a highly compressed file goes slowly.
        is_inflated = sum(group.total_byte_size for group in groups) > 20 * file.size
        batches = (batch.to_pydict().values() for batch in table.iter_batches(4 if is_inflated else 256))
        records = chain.from_iterable(zip(*columns, strict=True) for columns in batches)
        yield from build_rows(table.schema_arrow.names, records)


def _read_workbook(file: InputFile, reading: ReadOptions) -> Rows:
    content = file.read_bytes()
    members = ZipFile(BytesIO(content)).infolist() if is_zipfile(BytesIO(content)) else []
    unpacked_mb = (sum(member.file_size for member in members) or len(content)) >> 20
    if unpacked_mb >= MAX_UNSTREAMED_MB:
        raise ValueError(f"it has over {MAX_UNSTREAMED_MB} MB when unpacked")
    with closing(ParserProcess()) as parser:
        try:
            sheets = parser.call_parser("arena.data.workbook_parser:parse_workbook", content, unpacked_mb)
        except UnreadableFileError as error:
            hint = ". Delete any stray cell far from the data" if "too large" in str(error) else ""
            raise ValueError(f"{error}{hint}") from error
    if not (names := [name for name in sheets if reading.sheet in (None, _normalize_name(name))]):
        raise make_unknown_name_error("sheet", str(reading.sheet), sheets, of=str(file.path))
    header_indices = {}
    for name in names:
        head = sheets[name][: 2 * _MAX_HEADER_ROW]
        indices = [index for index, row in enumerate(head[:_MAX_HEADER_ROW]) if _is_header(row, reading)]
        if indices and not _is_data_row(head, indices[0]):
            header_indices[name] = indices[0]
    if not header_indices:
        raise _make_header_error(file, (" ".join(map(str, row)) for row in sheets[names[0]]), reading)
    if len(header_indices) > 1:
        raise ValueError(
            f"it has texts in the sheets {', '.join(header_indices)}. Choose one: --set read.sheet=NAME"
        )
    name, index = header_indices.popitem()
    other_sheets = [other for other in names if sheets[other] and other != name]
    report_omissions("sheet", other_sheets, file.path.name, "no column of texts")
    return _apply_header(enumerate(sheets[name][index:], index + 1), file, sheets[name][:index])


def _read_json(stream: IO[str], suffix: str, reading: ReadOptions) -> Rows:
    """Read one value, or one object a line, under either suffix: Kaggle's arXiv .json is the latter."""
    max_line_mb = _MAX_LINE_MB if suffix == ".jsonl" and reading.reader_version > 2 else MAX_UNSTREAMED_MB
    lines = (item for item in enumerate(_read_lines(stream, max_line_mb), 1) if not item[1].isspace())
    start, first = next(lines, (1, "[]"))
    is_object_line = bool(re.match(r"\s*\{", first)) and first[-100:].rstrip().endswith("}")
    second = list(islice(lines, 1)) if is_object_line else []
    records: Iterable[tuple[int, Any]]
    if is_object_line and (second or suffix == ".jsonl"):
        records = (
            (number, _parse_json(line, number)) for number, line in chain([(start, first)], second, lines)
        )
    else:
        first += stream.read(max(0, (MAX_UNSTREAMED_MB << 20) + 1 - len(first)))
        records = enumerate(_list_json_records(_parse_json(first, start), reading), 1)
    for number, record in records:
        if not isinstance(record, dict):
            raise ValueError(f"row {number} is not a JSON object")
        yield number, type(record)({key.strip().lower(): value for key, value in record.items()})


def _parse_json(text: str, first_line: int) -> Any:
    if len(text) > MAX_UNSTREAMED_MB << 20 or (
        len(text) > _MAX_JSON_CONTAINERS
        and (text.count("[") + text.count("{") > _MAX_JSON_CONTAINERS or text.count(",") > _MAX_JSON_COMMAS)
    ):
        raise ValueError(
            f"one JSON value can have {MAX_UNSTREAMED_MB} MB, {_MAX_JSON_CONTAINERS:,} opening brackets and "
            f"{_MAX_JSON_COMMAS:,} commas; save it as JSON Lines"
        )
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        raise ValueError(f"line {first_line + error.lineno - 1} is not JSON ({error.msg})") from error
    except RecursionError as error:
        raise ValueError(f"the value on line {first_line} is nested too deeply") from error


def _list_json_records(value: Any, reading: ReadOptions) -> list[Any]:
    """Accept a list of objects or texts, such a list under one key, records by id, or values by column."""
    if isinstance(value, list):
        return [{"text": item} if isinstance(item, str) else item for item in value]
    if not isinstance(value, dict) or "text" in (
        _normalize_name(k) for k, v in value.items() if isinstance(v, str)
    ):
        return [value]
    if value and all(isinstance(item, dict) for item in value.values()):
        inner_keys = dict.fromkeys(chain(*value.values()))
        is_by_column = all(map(str.isdigit, inner_keys)) or (
            _is_header(value, reading) and not _is_header(inner_keys, reading)
        )
        if reading.reader_version < 3:
            value = {name: list(column.values()) for name, column in value.items()}
        elif is_by_column:  # as pandas writes a frame
            return [{name: column.get(key) for name, column in value.items()} for key in inner_keys]
        else:
            return [{"id": key} | record for key, record in value.items()]
    lists = {key: items for key, items in value.items() if isinstance(items, list)}
    if lists.keys() - {"index"} == {"columns", "data"}:  # pandas' orient="split"
        return [dict(zip(map(str, lists["columns"]), cells, strict=True)) for cells in lists["data"]]
    if len(lists) == 1 and all(isinstance(item, dict) for item in chain(*lists.values())):
        return lists.popitem()[1]
    if len(set(map(len, lists.values()))) == 1:
        return [ColumnarRow(zip(lists, items, strict=True)) for items in zip(*lists.values(), strict=True)]
    # Lists of unequal lengths are not aligned, so each item is a row of its own.
    empty_row = {name: list[Any]() for name in lists}
    return [ColumnarRow(empty_row | {key: item}) for key in lists for item in lists[key]] or [value]
