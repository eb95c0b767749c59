"""A file on disk or in a zip archive, and the errors of reading it."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path, PurePath
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import pyarrow

from .isolation import UnreadableFileError

MAX_UNSTREAMED_MB = 300  # after decompression
STREAMED_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
_READ_ERRORS = OSError, ValueError, EOFError, RuntimeError, zlib.error, lzma.LZMAError


def _open_only_member(stream: IO[bytes]) -> IO[bytes]:
    archive = ZipFile(stream)
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX") and name[-1] != "/"]
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} files; name it NAME.zip to read it as a directory")
    return archive.open(names[0])


_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda stream: pyarrow.input_stream(stream, compression="zstd"),
    ".zip": _open_only_member,
}


@dataclass(frozen=True)
class InputFile:
    """`path` names the file in messages, and gives its format."""

    path: PurePath
    size: int
    open_stream: Callable[[], IO[bytes]]

    @classmethod
    def from_path(cls, path: Path) -> InputFile:
        return cls(path, path.stat().st_size, lambda: path.open("rb"))

    @property
    def suffix(self) -> str:
        """The suffix that gives the format: `.csv` for both `a.CSV` and `a.csv.gz`."""
        outer, inner = self.path.suffix.lower(), PurePath(self.path.stem).suffix.lower()
        return inner if outer in _DECOMPRESSORS and inner in STREAMED_SUFFIXES else outer

    def read_bytes(self) -> bytes:
        if self.size > MAX_UNSTREAMED_MB << 20:
            raise UnreadableFileError(f"over {MAX_UNSTREAMED_MB} MB")
        with self.open_stream() as stream:
            return stream.read(self.size)

    @contextmanager
    def open_text(self, encoding: str, newline: str | None = None) -> Iterator[IO[str]]:
        """Decompress and decode the file. A UTF-8 byte order mark is skipped."""
        with ExitStack() as stack:
            stream = stack.enter_context(self.open_stream())
            if decompress := _DECOMPRESSORS.get(self.path.suffix.lower()):
                stream = decompress(stream)
            codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
            yield stack.enter_context(TextIOWrapper(stream, codec, newline=newline))

    @contextmanager
    def convert_errors(self, encoding: str) -> Iterator[None]:
        """Turn the errors of opening, decoding and parsing the file into `UnreadableFileError`."""
        try:
            yield
        except UnicodeError as error:
            if self.suffix.startswith(".json"):
                raise UnreadableFileError("not UTF-8 text, as JSON must be") from error
            raise UnreadableFileError(
                f"not {encoding.upper()} text. Save it as UTF-8, or in Excel as CSV UTF-8. Only if every CSV "
                "and text file has the same other encoding, name it, as in --set read.encoding=cp1252"
            ) from error
        except BadZipFile as error:
            raise UnreadableFileError("a damaged or incomplete zip archive") from error
        except _READ_ERRORS as error:
            reason = getattr(error, "strerror", None) or "".join(str(error).splitlines()[:1])
            raise UnreadableFileError(reason) from error
