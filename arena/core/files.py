"""Reads and writes a run's files. Each appears whole or not at all."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from .errors import ArenaError

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = re.compile(r"\A(?![+-]?\d+(?:\.\d+)?\Z)(?=[=+\-@\t\r])")


class LogReader:
    """Reads a JSON Lines file while it grows."""

    def __init__(self, file: Path) -> None:
        self._file, self._offset = file, 0

    def read(self) -> list[dict[str, Any]]:
        """Return the records since the last call, leaving out a last line that has no newline yet."""
        if not self._file.is_file():
            return []
        with self._file.open("rb") as log:
            log.seek(self._offset)
            *lines, _ = log.read().split(b"\n")
        self._offset += sum(map(len, lines)) + len(lines)
        with report_as_damaged(self._file):
            return [json.loads(line) for line in lines]


@contextmanager
def report_as_damaged(path: Path) -> Iterator[None]:
    """Convert an error from parsing the contents of `path` into an ArenaError."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = str(error).partition("\n")[0]
        raise ArenaError(f"{path} is damaged: {type(error).__name__}: {cause}") from error


def read_jsonl(path: Path) -> list[dict[str, Any]]:
    return LogReader(path).read()


def append_jsonl(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Append `records` to `path`, after removing a last line that a crash left incomplete."""
    with path.open("a+b") as file:
        file.seek(max(0, file.tell() - 1))
        if file.read(1) not in (b"", b"\n"):
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)
        file.write("".join(json.dumps(record) + "\n" for record in records).encode())


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = get_temporary_path(path)
    yield temporary_path
    with temporary_path.open("r+b") as file:
        os.fsync(file.fileno())
    temporary_path.replace(path)


def get_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def create_empty_directory(directory: Path) -> Path:
    """Create `directory`, deleting whatever an interrupted step left there."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory


def write_json(path: Path, value: Any) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    with report_as_damaged(path):
        return json.loads(path.read_bytes())


@contextmanager
def acquire_write_lock(lock_file: Path, of: Path) -> Iterator[None]:
    try:
        lock = FileLock(lock_file).acquire(timeout=0.2)  # `is_locked` holds it for an instant
    except Timeout:
        raise ArenaError(f"Another process is writing to {of}.") from None
    with lock:
        yield


def is_locked(lock_file: Path) -> bool:
    if not lock_file.is_file() or lock_file.is_symlink():
        return False
    try:
        with FileLock(lock_file).acquire(timeout=0):
            return False
    except OSError as error:  # other than a Timeout, in a read-only directory
        return isinstance(error, Timeout)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write `table`, prefixing a quote to each text cell that a spreadsheet would run as a formula."""
    escaped_columns = {
        column: table[column].map(lambda cell: _FORMULA.sub("'", str(cell)), na_action="ignore")
        for column in table.select_dtypes(exclude=["number", "bool"]).columns
        if any(_FORMULA.match(str(cell)) for cell in table[column].unique())
    }
    with write_atomically(path) as temporary_path:
        table.assign(**escaped_columns).to_csv(temporary_path, index=False)


def read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet  # `pd.read_parquet` would also import Arrow's dataset module

    with report_as_damaged(path), parquet.ParquetFile(path) as file:
        table: pd.DataFrame = file.read(use_threads=False).to_pandas(use_threads=False)
    return table


def write_parquet(path: Path, table: pd.DataFrame) -> None:
    with write_atomically(path) as temporary_path:
        table.to_parquet(temporary_path, index=False, compression="zstd")
