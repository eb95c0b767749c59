"""The Python side of `arena data get`, `inspect` and `import`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from arena.core.errors import ArenaError, make_unknown_name_error
from arena.core.files import write_atomically, write_parquet
from arena.core.settings import Settings, validate_dotted_settings

from .inspection import Inspection, inspect_corpus
from .load import drop_unusable_rows, load_texts, validate_labels
from .named import CORPORA
from .table import ReadOptions, Source, get_source_name


class _Options(Settings):
    read: ReadOptions = ReadOptions()
    clean: bool = False


def read(source: Source, settings: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Read a corpus into Arena's columns.

    Args:
        source: A file, a directory, a zip archive, a corpus's name or a frame.
        settings: The `read.*` settings and `clean` (off by default), by their dotted keys.

    Returns:
        One row a text. It has no `label` column if the source has none.
    """
    options = validate_dotted_settings(_Options, settings, "this command")
    table = load_texts(source, clean=options.clean, reading=options.read)
    corpus = (
        validate_labels(table, get_source_name(source))
        if "label" in table
        else drop_unusable_rows(table, get_source_name(source))
    )
    if corpus.empty:
        raise ArenaError(f"There is no text in {get_source_name(source)}.")
    return corpus


def inspect(source: Source, settings: Mapping[str, Any] | None = None) -> Inspection:
    """Count a corpus's slices and duplicates, and measure the shortcuts that would leak its labels.

    Args:
        source: As for `read`. Without labels, its texts count as human.
        settings: As for `read`.
    """
    return inspect_corpus(validate_labels(read(source, settings), get_source_name(source), "human"))


def get(name: str) -> Path:
    """Download, check and convert a named corpus, unless it is cached already.

    Args:
        name: One that `arena data get` lists, such as `l2r`.

    Returns:
        The cached file.
    """
    if name not in CORPORA:
        raise make_unknown_name_error("corpus to download", name, CORPORA)
    return CORPORA[name].select_variant().fetch_file()


def check_destination(out: Path) -> None:
    """No CSV: a spreadsheet would run a text that starts with `=`, and escaping it would change the text."""
    if out.suffix not in (".parquet", ".jsonl"):
        raise ArenaError(f"A corpus is written as .parquet or .jsonl, not as '{out.name}'.")
    if out.exists():
        raise ArenaError(f"{out} exists. Choose another --out.")


def write(corpus: pd.DataFrame, out: str | Path) -> None:
    """Save a corpus.

    Args:
        corpus: The rows to save.
        out: A new file that ends in `.parquet` or `.jsonl`.
    """
    check_destination(out := Path(out))
    if out.suffix == ".parquet":
        return write_parquet(out, corpus)
    with write_atomically(out) as temporary_path:
        return corpus.to_json(temporary_path, orient="records", lines=True, compression=None)
