"""Retrieval as a defence (after Krishna et al. 2023): a text close to earlier, flagged drafts is suspect."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.preprocessing import normalize

from arena import DetectorWrapper, Query, Spec, Unusual
from arena.toolkit import DetectorSpec, Floats, Ints, read_json, write_json
from arena.toolkit.text import extract_content_stems, split_words

_HASHER = FeatureHasher(1 << 20, input_type="string", alternate_sign=False, dtype=np.float32)
_MAX_DOCUMENT_FREQUENCY = 0.03  # a stem in more of the known texts says little of which text a draft is of
_MIN_SIMILARITY = 0.15
_CHUNK_SIZE = 500


@dataclass
class Retrieval(DetectorWrapper):
    """Wraps any detector, and scores a text at least as high as any close draft that its oracle flagged.

    Having been queried is no evidence, and nor is a text's own earlier flag. Close means closer than any
    known human text comes to a flagged query.

    Args:
        detector: The one to wrap.
    """

    detector: DetectorSpec = Spec("adaptive")

    units = ("document",)

    def __post_init__(self) -> None:
        self._known: list[str] = []
        self._index_drafts([])

    def fit(self, human: Sequence[str], ai: Sequence[str]) -> None:
        super().fit(human, ai)
        self._known = list(human)

    def observe(self, queries: Sequence[Query]) -> None:
        super().observe(queries)
        self._index_drafts([query.text for query in queries if query.flagged])

    def score(self, texts: Sequence[str]) -> Floats:
        scores = np.array(super().score(texts), float)
        rows, drafts = self._find_matches(texts)
        if unscored := sorted(set(drafts.tolist()) - self._draft_scores.keys()):
            draft_scores = np.array(super().score([self._drafts[draft] for draft in unscored]), float)
            self._draft_scores |= zip(unscored, draft_scores.tolist(), strict=True)
        np.fmax.at(scores, rows, [self._draft_scores[draft] for draft in drafts.tolist()])
        return scores

    def unusual(self, texts: Sequence[str], threshold: float) -> Sequence[Unusual | None]:
        matched_rows, reasons = set(self._find_matches(texts)[0].tolist()), super().unusual(texts, threshold)
        return [None if row in matched_rows else reason for row, reason in enumerate(reasons)]

    def save(self, folder: Path) -> None:
        (folder / "wrapped").mkdir()
        super().save(folder / "wrapped")
        write_json(folder / "texts.json", {"known": self._known, "drafts": self._drafts})

    def load(self, folder: Path) -> None:
        super().load(folder / "wrapped")
        saved = read_json(folder / "texts.json")
        self._known = saved["known"]
        self._index_drafts(saved["drafts"])

    def _index_drafts(self, drafts: list[str]) -> None:
        self._drafts, self._rows = drafts, {text: row for row, text in enumerate(drafts)}
        self._draft_scores: dict[int, float] = {}
        self._cutoff = _MIN_SIMILARITY
        if drafts and self._known:
            counts = np.bincount(_hash_stems(self._known).indices, minlength=_HASHER.n_features)
            self._weights = np.log(len(self._known) / (counts + 0.5)) * (
                counts <= max(2, _MAX_DOCUMENT_FREQUENCY * len(self._known))
            )
            self._columns = self._vectorize_texts(drafts).T.tocsr()
            self._cutoff = self._find_close_pairs(self._known)[2].max(initial=_MIN_SIMILARITY)

    def _find_matches(self, texts: Sequence[str]) -> tuple[Ints, Ints]:
        """Return the row of a text and that of a close draft, for each such pair."""
        if not (self._drafts and self._known and texts):
            return np.empty(0, int), np.empty(0, int)
        return self._find_close_pairs(texts)[:2]

    def _vectorize_texts(self, texts: Sequence[str]) -> Any:
        vectors = _hash_stems(texts)
        vectors.data = self._weights[vectors.indices].astype(np.float32)
        vectors.eliminate_zeros()
        return normalize(vectors)

    def _find_close_pairs(self, texts: Sequence[str]) -> tuple[Ints, Ints, Floats]:
        """Return the rows, drafts and TF-IDF cosines of the pairs of different texts above the cutoff."""
        pairs = []
        for start in range(0, len(texts), _CHUNK_SIZE):
            chunk = texts[start : start + _CHUNK_SIZE]
            cosines = (self._vectorize_texts(chunk) @ self._columns).tocoo()
            is_same_text = np.array([self._rows.get(text, -1) for text in chunk])[cosines.row] == cosines.col
            close = (cosines.data > self._cutoff) & ~is_same_text
            pairs.append((cosines.row[close] + start, cosines.col[close], cosines.data[close]))
        rows, drafts, similarities = map(np.concatenate, zip(*pairs, strict=True))
        return rows, drafts, similarities


def _hash_stems(texts: Sequence[str]) -> sparse.csr_matrix:
    return _HASHER.transform(extract_content_stems(split_words(text)) for text in texts)
