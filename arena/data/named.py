"""Public corpora that Arena downloads by name from their authors, and verifies by checksum."""

import os
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from shutil import rmtree
from typing import Any
from urllib.parse import quote

import pandas as pd
from filelock import FileLock

from arena.core.cache import get_cache_directory
from arena.core.errors import ArenaError
from arena.core.files import write_parquet
from arena.core.progress import Progress, emit_notice, track

from . import converters
from .options import ReadOptions

CHECKSUMS = Path(__file__).with_name("checksums.txt")
_CONVERTER_VERSION = 1  # part of the cache path, so increment it when a converter's output changes


@dataclass(frozen=True)
class NamedCorpus:
    """An entry of `corpora.toml`. `checksums.txt` lists its files."""

    name: str
    summary: str
    repository: str
    commit: str
    size: str
    licence: str
    citation: str
    converter: str = ""  # the function in `converters` from the files to rows
    content_hasher: str = ""  # likewise, for an archive whose bytes are not stable
    file_name: str = ""  # without a converter, the table that is read as it is
    url: str = "https://raw.githubusercontent.com/{repository}/{commit}"
    where: dict[str, list[str]] = field(default_factory=dict)  # these two are defaults of the read settings
    one_ai_per: list[str] | None = None
    unattacked: dict[str, Any] = field(default_factory=dict)  # overrides for the file without attacks

    @property
    def directory(self) -> Path:
        return get_cache_directory() / "corpora" / f"{self.name}-{self.commit[:12]}-{_CONVERTER_VERSION}"

    @property
    def file(self) -> Path:
        return self.directory / (self.file_name or f"{self.name}.parquet")

    @property
    def credit(self) -> str:
        return f"Licence: {self.licence}. Cite: {self.citation}."

    def apply_defaults(self, reading: ReadOptions) -> ReadOptions:
        where = {column: v for column, v in self.where.items() if column not in (reading.one_ai_per or ())}
        one_ai_per = self.one_ai_per if reading.one_ai_per is None else reading.one_ai_per
        return reading.model_copy(update={"where": where | reading.where, "one_ai_per": one_ai_per})

    def select_variant(self, reading: ReadOptions | None = None) -> NamedCorpus:
        """Return the smaller variant if `reading` keeps no attack, unless only the full file is cached."""
        variant, reading = replace(self, **self.unattacked), reading or self.apply_defaults(ReadOptions())
        is_sufficient = reading.where.get("attack") == ["none"] and reading.reader_version > 2
        return variant if is_sufficient and (variant.file.exists() or not self.file.exists()) else self

    def fetch_file(self) -> Path:
        """Return the cached file. The first call downloads, verifies and converts it."""
        if self.file.exists():
            return self.file
        emit_notice("corpus", f"Downloading {self.name} ({self.size}) from {self.repository}. {self.credit}")
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / "lock"):
            if self.file.exists():
                return self.file
            lines = (line.split(maxsplit=2) for line in CHECKSUMS.read_text(encoding="utf-8").splitlines())
            checksums = {path: checksum for name, checksum, path in lines if name == self.name}
            if not self.converter:
                return self._download_file(self.file_name, checksums[self.file_name], self.directory)
            downloads = self.directory / "downloads"
            paths = track(list(checksums), "downloading")
            files = {path: self._download_file(path, checksums[path], downloads) for path in paths}
            rows = pd.DataFrame(getattr(converters, self.converter)(files))
            write_parquet(self.file, _deduplicate_rows(rows, self.name))
            rmtree(downloads)
        return self.file

    def _download_file(self, path: str, checksum: str, directory: Path) -> Path:
        import pooch

        pooch.get_logger().setLevel("ERROR")
        mirror = os.environ.get("ARENA_CORPUS_MIRROR")
        base_url = f"{mirror.rstrip('/')}/{self.name}" if mirror else self.url.format(**vars(self))
        url, target = f"{base_url}/{quote(path)}", directory / path
        downloader = pooch.HTTPDownloader(progressbar=_ProgressBar(self.name), chunk_size=1 << 20, timeout=60)
        try:
            file_checksum = None if self.content_hasher else checksum
            pooch.retrieve(url, file_checksum, target.name, target.parent, downloader=downloader)
            if self.content_hasher and getattr(converters, self.content_hasher)(target) != checksum:
                target.unlink()
                raise ValueError(checksum)
        except OSError as error:
            raise ArenaError(f"Cannot download {url}: {error}") from error
        except ValueError as error:
            raise ArenaError(f"{url} does not match its checksum, so it was not kept.") from error
        return target


class _ProgressBar:
    """Adapts `Progress` to the tqdm interface that pooch expects."""

    def __init__(self, name: str) -> None:
        self.total, self._byte_count, self._progress = 0, 0, Progress(f"MB of {name}", 0)

    def update(self, byte_count: int) -> None:
        self._byte_count += byte_count
        self._progress.total = self.total >> 20
        self._progress.reached(min(self._byte_count, self.total) >> 20)

    def close(self) -> None:
        self._byte_count = 0

    reset = close


def _deduplicate_rows(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """Keep each generator's repeated text once, and merge the groups that share a human text."""
    rows = rows[rows.text.str.strip() != ""]
    humans = rows[rows.label == "human"]
    merged_groups = dict(zip(humans.group, humans.groupby("text").group.transform("first"), strict=True))
    rows = rows.drop_duplicates(["text", "generator", "attack"], ignore_index=True)
    ids = rows.get("id", [f"{name}-{index:06}" for index in rows.index])
    return rows.assign(id=ids, group=[merged_groups.get(group, group) for group in rows.group])


_CATALOGUE = tomllib.loads(Path(__file__).with_name("corpora.toml").read_text(encoding="utf-8"))
CORPORA = {name: NamedCorpus(name, **entry) for name, entry in _CATALOGUE.items()}
