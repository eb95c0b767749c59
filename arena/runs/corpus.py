"""A stored run's corpus, and the hashes of each part's texts, which keep players off their training data."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import AfterValidator

from arena.core.errors import ArenaError
from arena.core.memory import load_memory, save_memory
from arena.core.players.plugin_ref import resolve_path
from arena.core.progress import emit_notice
from arena.core.settings import Settings, validate
from arena.data.load import load_corpus, load_corpus_copy, reload_corpus
from arena.data.splits import Part, SplitRules, group_corpus
from arena.data.table import ReadOptions, is_corpus_name

from .run import Run


def resolve_corpus_source(source: str, directory: Path = Path()) -> str:
    return source if is_corpus_name(source, directory) else str(resolve_path(source, directory))


class CorpusRules(Settings):
    """Which texts to play on.

    Args:
        corpus: A corpus's name, a file or a directory.
        clean: Remove layout marks from human and AI texts alike, before the game.
    """

    corpus: Annotated[str, AfterValidator(resolve_corpus_source)] = "starter"
    clean: bool = True
    read: ReadOptions = ReadOptions()

    @staticmethod
    def select_settings(scenario: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in scenario.items() if key in CorpusRules.model_fields}

    def load_texts(self, frame: pd.DataFrame | None = None) -> pd.DataFrame:
        return load_corpus(self.corpus if frame is None else frame, clean=self.clean, reading=self.read)


def load_run_corpus(run: Run) -> pd.DataFrame:
    """Return the corpus that `run` began with. No player that the run names is imported."""
    manifest = run.manifest
    rules = validate(CorpusRules, CorpusRules.select_settings(manifest.scenario), f"the run {run.directory}")
    if run.corpus_file.exists():
        return load_corpus_copy(run.corpus_file, manifest.corpus_hash)
    return reload_corpus(rules.corpus, manifest.corpus_hash, clean=rules.clean, reading=rules.read)


def save_splits(run: Run, parts: Mapping[str, Part]) -> None:
    if not (file := run.directory / "splits.npz").exists():
        save_memory(file, _hash_parts(parts))


def find_texts_in_splits(run: Run, part_names: Collection[str], texts: Sequence[str]) -> set[str]:
    hashes = load_memory(run.directory / "splits.npz") or _rebuild_splits(run)
    known = np.concatenate([np.empty(0, np.int64), *(hashes[name] for name in part_names if name in hashes)])
    return {
        text for text, is_known in zip(texts, np.isin(_hash_texts(texts), known), strict=True) if is_known
    }


def _rebuild_splits(run: Run) -> dict[str, Any]:
    """Format 1 did not store the hashes."""
    try:
        corpus, scenario = group_corpus(load_run_corpus(run), join_similar=False), run.manifest.scenario
    except ArenaError as error:
        emit_notice("saved", f"test texts cannot be checked against the splits of {run.directory}. {error}")
        return {}
    count = max(1, round((scenario["split"].get("groups") or corpus.group_count) * scenario.get("scale", 1)))
    rules = validate(SplitRules, scenario["split"] | {"groups": count}, f"the run {run.directory}")
    return _hash_parts(corpus.split(rules, scenario["seed"]))


def _hash_parts(parts: Mapping[str, Part]) -> dict[str, Any]:
    return {name: _hash_texts(part.rows.text.tolist()) for name, part in parts.items()}


def _hash_texts(texts: Iterable[str]) -> np.typing.NDArray[np.int64]:
    """Hash each of `texts`, ignoring case and white space."""
    encoded = ("".join(text.lower().split()).encode(errors="replace") for text in texts)
    return np.frombuffer(b"".join(blake2b(text, digest_size=8).digest() for text in encoded), np.int64)
