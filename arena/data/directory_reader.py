"""Reads the documents and tables of a directory or zip archive, with the labels that their paths give."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from zipfile import ZipFile

from arena.core.errors import ArenaError, make_unknown_name_error
from arena.core.progress import emit_notice

from .input_file import MAX_UNSTREAMED_MB, InputFile
from .isolation import MAX_TEXT_LENGTH, TOO_LONG, ExtractedText, ParserProcess, UnreadableFileError
from .layouts import MODEL_NAME, has_text_column
from .omissions import join_names, report_omissions
from .options import LABELS, ReadOptions
from .table_readers import TABLE_SUFFIXES, NoTextColumnError, Rows, read_rows

_PLAIN_SUFFIXES = (".txt", ".md")
DOCUMENT_SUFFIXES = (*_PLAIN_SUFFIXES, ".docx", ".pdf")
_PARSERS = {".docx": "arena.data.word_parser:parse_word", ".pdf": "arena.data.pdf_parser:parse_pdf"}
_LEGACY_PARSERS = {
    ".docx": "arena.data.legacy_parsers:parse_word",
    ".pdf": "arena.data.legacy_parsers:parse_pdf",
}
_AUXILIARY_DIRECTORIES = {"logprobs", "prompts", "headlines"}  # Ghostbuster keeps these among its texts
_SYSTEM_FILE_PREFIXES = ".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini"
_MAX_ARCHIVE_DEPTH = 2  # a course site's archive, and a student's archive in it


@dataclass(frozen=True)
class RowSource:
    """Rows that share a layout."""

    name: str
    rows: Rows
    id_prefix: str = ""
    defaults: dict[str, str] = field(default_factory=dict)  # for the columns that the rows lack
    is_native: bool = False  # the rows have Arena's columns, whatever `read.columns` says


class DirectoryReader:
    """Reads `root`, which is a directory, a zip archive or one document.

    `skipped` maps each reason for skipping a file to the ids of those files.
    """

    def __init__(self, root: Path, reading: ReadOptions) -> None:
        self.root, self.reading = root, reading
        self.skipped: dict[str, list[str]] = defaultdict(list)

    def read_sources(self) -> Iterator[RowSource]:
        """Yield each table, then all the documents. Consume each source before requesting the next."""
        with ExitStack() as stack:
            files = sorted(self._list_files(stack), key=lambda item: item[0])
            names = {name for path, file in files for name in _list_path_names(path, file)}
            labels, documents = self._map_names_to_labels(names), []
            is_nested = self.reading.reader_version > 1  # version 1 knew only top-level label directories
            for path, file in files:
                path_names = _list_path_names(path, file)
                columns = {"id": str(path)} | _infer_columns(path_names, path.stem, labels, is_nested)
                if file.suffix not in (*DOCUMENT_SUFFIXES, *TABLE_SUFFIXES):
                    self.skipped["an unsupported format; save as .docx, .pdf or .txt"].append(str(path))
                elif "label" not in columns and labels.keys() & self.reading.labels_by_name:
                    self.skipped["outside the directories that read.columns names"].append(str(path))
                elif (
                    "human" in labels and is_nested and _AUXILIARY_DIRECTORIES & set(path_names) - set(labels)
                ):
                    self.skipped["prompts or token scores"].append(str(path))
                elif file.suffix in DOCUMENT_SUFFIXES:
                    documents.append((file, columns))
                elif reason := self._check_table(file, is_required=len(files) == 1 or "label" in columns):
                    self.skipped[reason].append(str(path))
                else:
                    defaults = {name: value for name, value in columns.items() if name not in ("id", "group")}
                    yield RowSource(str(file.path), read_rows(file, self.reading), f"{path}/", defaults)
            parser = stack.enter_context(closing(ParserProcess()))
            yield RowSource(str(self.root), self._read_documents(documents, parser), is_native=True)
        for reason, ids in self.skipped.items():
            if ids == [self.root.name] and self.root.is_file():
                raise ArenaError(f"Cannot read {self.root}: {reason}.")
            report_omissions("file", ids, self.root.resolve().name, reason)

    def _list_files(self, stack: ExitStack) -> Iterator[tuple[PurePosixPath, InputFile]]:
        """Yield each file with its path below `root`. `stack` keeps the archives open."""
        if self.root.is_file():
            file = InputFile.from_path(self.root)
            yield from self._expand_file(PurePosixPath(self.root.name), file, stack, is_root=True)
            return
        for path in self.root.rglob("*"):
            relative = PurePosixPath(path.relative_to(self.root).as_posix())
            is_known = self.reading.reader_version > 1 or path.suffix.lower() in _PLAIN_SUFFIXES
            if not is_known or _is_system_file(relative):
                continue
            if path.is_file():
                yield from self._expand_file(relative, InputFile.from_path(path), stack)
            elif path.is_symlink() or not path.is_dir():
                self.skipped["not a regular file"].append(str(relative))

    def _expand_file(
        self, path: PurePosixPath, file: InputFile, stack: ExitStack, depth: int = 0, is_root: bool = False
    ) -> Iterator[tuple[PurePosixPath, InputFile]]:
        """Yield `file`, or its members if it is a zip archive. Nothing is extracted to disk."""
        if file.suffix != ".zip" or depth == _MAX_ARCHIVE_DEPTH or self.reading.reader_version < 3:
            yield path, file
            return
        try:
            with file.convert_errors(self.reading.encoding):
                if depth and file.size > MAX_UNSTREAMED_MB << 20:
                    raise ValueError(f"a nested archive of over {MAX_UNSTREAMED_MB} MB")
                archive = ZipFile(stack.enter_context(file.open_stream()))
        except UnreadableFileError as error:
            self.skipped[str(error)].append(str(path))
            return
        for member in archive.infolist():
            parts = [part for part in member.filename.replace("\\", "/").split("/") if part.strip(".")]
            if not (member.filename.endswith(("/", "\\")) or _is_system_file(name := PurePosixPath(*parts))):
                inner = InputFile(file.path / name, member.file_size, partial(archive.open, member))
                yield from self._expand_file(name if is_root else path / name, inner, stack, depth + 1)

    def _map_names_to_labels(self, names: set[str]) -> dict[str, str]:
        """A model's name is a label only beside `human`, since a student may be called Claude."""
        declared = self.reading.labels_by_name if names & self.reading.labels_by_name.keys() else {}
        if missing := declared.keys() - names:
            raise make_unknown_name_error("directory", min(missing), names, of=str(self.root))
        inferred: dict[str, str] = {name: name for name in LABELS if name in names}
        if self.reading.reader_version > 1 and "human" in (inferred | declared).values():
            inferred |= dict.fromkeys(filter(MODEL_NAME.match, names), "ai")
        return {name: label for name, label in inferred.items() if label not in declared.values()} | declared

    def _check_table(self, file: InputFile, is_required: bool) -> str | None:
        """Return the reason to skip `file`, if any. A table that is labelled or alone must be readable."""
        try:
            first_row = next((row for _, row in read_rows(file, self.reading) if row), {})
        except NoTextColumnError:
            first_row = {}
        except ArenaError as error:
            if is_required:
                raise
            return str(error.__cause__ or error)
        return None if has_text_column(first_row, self.reading) else "no column of texts"

    def _read_documents(
        self, documents: list[tuple[InputFile, dict[str, str]]], parser: ParserProcess
    ) -> Rows:
        ids_by_warning = defaultdict(list)
        for number, (file, columns) in enumerate(documents, 1):
            try:
                text, warnings, textless_pages = self._read_document(file, parser)
            except UnreadableFileError as error:
                self.skipped[str(error)].append(columns["id"])
                continue
            report_omissions("page", list(map(str, textless_pages)), columns["id"], "no text layer")
            for warning in warnings:
                ids_by_warning[warning].append(columns["id"])
            yield number, {"id": columns["id"], "text": text} | columns
        for warning, ids in sorted(ids_by_warning.items()):
            emit_notice("corpus", f"{warning}: {join_names(ids)}.")

    def _read_document(self, file: InputFile, parser: ParserProcess) -> ExtractedText:
        with file.convert_errors(self.reading.encoding):
            if file.suffix in _PLAIN_SUFFIXES:
                with file.open_text(self.reading.encoding) as stream:
                    extracted = ExtractedText(stream.read(MAX_TEXT_LENGTH + 1))
                if extracted.text.count("\0") > len(extracted.text) / 4 and self.reading.reader_version > 2:
                    raise UnicodeError  # UTF-16 without a byte order mark is also valid UTF-8
            else:
                parsers = _PARSERS if self.reading.reader_version > 2 else _LEGACY_PARSERS
                extracted = parser.call_parser(parsers[file.suffix], file.read_bytes(), file.size >> 20)
        if len(extracted.text) > MAX_TEXT_LENGTH:
            raise UnreadableFileError(TOO_LONG)
        return extracted


def _is_system_file(path: PurePath) -> bool:
    return not path.parts or any(part.startswith(_SYSTEM_FILE_PREFIXES) for part in path.parts)


def _list_path_names(path: PurePath, file: InputFile) -> list[str]:
    """Return the names in `path` that could give a label: those of its directories, and a table's own."""
    table_name = [path.name.lower().rpartition(file.suffix)[0]] if file.suffix in TABLE_SUFFIXES else []
    return [*(part.lower() for part in path.parts[:-1]), *table_name]


def _infer_columns(names: list[str], stem: str, labels: dict[str, str], is_nested: bool) -> dict[str, str]:
    """essay/human/7.txt, essay/gpt/7.txt and essay/ai/GENERATOR/7.txt are one group of the domain `essay`."""
    depth = next((n for n, name in enumerate(names if is_nested else names[:1]) if name in labels), None)
    if depth is None:
        return {}
    parents, name, children = names[:depth], names[depth], names[depth + 1 :]
    generator = "human" if labels[name] == "human" else "/".join(children) if name == "ai" else name
    group = "/".join([*parents, *(children if is_nested and "ai" not in labels else []), stem])
    domain = {"domain": "/".join(parents)} if parents else {}
    return {"label": labels[name], "group": group, "generator": generator} | domain
