"""The features of `adaptive`, which are computed once for each text in a process."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from arena.toolkit import Floats

from ..general.features import COLUMN_BITS, Columns, hash_ngrams
from ..general.model import SEGMENT_LENGTH, load_model
from ..general.spans import get_window_lengths, scan_windows
from ..grams import Hashes, Tokens, fold_text
from .boilerplate import mask_boilerplate
from .stylometry import LAYOUT_COLUMNS, compute_stylometry

_MAX_CACHE_SIZE = 30_000  # texts
_MAX_LOCAL_LENGTH = 2 * SEGMENT_LENGTH  # tokens that the local model reads; `general` scans the whole text
_cache: dict[tuple[str, str, bytes], tuple[Any, ...]] = {}


class Features(NamedTuple):
    """Each field has a row for each text.

    Attributes:
        ngrams: Binary n-gram features.
        dense: Stylometric features.
        means, lengths: The mean token contribution and the length of the text and of its top windows.
        variances: The variance of its tokens' contributions.
    """

    ngrams: sparse.csr_array
    dense: Floats
    means: Floats
    lengths: Floats
    variances: Floats


def extract_features(
    texts: Sequence[str], chunks: Iterable[tuple[slice, Tokens]], boilerplate: Hashes, excluded_corpus: str
) -> Features:
    """Return the features of `texts` without `boilerplate`. `chunks` holds their tokens."""
    records = []
    for rows, tokens in chunks:
        if len(_cache) > _MAX_CACHE_SIZE:
            _cache.clear()
        is_kept = mask_boilerplate(tokens, boilerplate)
        mask = is_kept.tobytes()
        keys = [
            (text, excluded_corpus, mask[start : start + size].rstrip(b"\1"))
            for text, start, size in zip(texts[rows], tokens.starts, tokens.sizes, strict=True)
        ]
        if new_keys := [key for key in keys if key not in _cache]:
            new_tokens = Tokens([fold_text(key[0]) for key in new_keys])
            is_new = np.repeat([key not in _cache for key in keys], tokens.sizes)
            new_records = _compute_records(new_tokens.select(is_kept[is_new]), excluded_corpus)
            _cache.update(zip(new_keys, new_records, strict=True))
        records += [_cache[key] for key in keys]
    columns, dense, means, lengths, variances = zip(*records, strict=True)
    indices, offsets = np.concatenate(columns), np.cumsum([0, *map(len, columns)], dtype=np.int32)
    shape = len(texts), 1 << COLUMN_BITS
    ngrams = sparse.csr_array((np.ones(len(indices), np.float32), indices.view(np.int32), offsets), shape)
    return Features(
        ngrams, np.array(dense), np.array(means), get_window_lengths(lengths), np.array(variances)
    )


def _compute_records(tokens: Tokens, excluded_corpus: str) -> Iterable[tuple[Any, ...]]:
    model = load_model(excluded_corpus)
    stylometry = np.delete(compute_stylometry(tokens.truncate(_MAX_LOCAL_LENGTH)), LAYOUT_COLUMNS, axis=1)
    for columns, dense in zip(hash_ngrams(tokens), stylometry, strict=True):
        contributions = model.score_tokens(columns)
        # The n-grams at a text's edges are skipped, as a header or a footer changes them.
        distinct = np.unique_counts(columns[:, 1:-2][:, :_MAX_LOCAL_LENGTH]).values
        yield distinct, dense, scan_windows(contributions), len(contributions), contributions.var()


@dataclass(frozen=True)
class Vocabulary:
    """Maps binary n-gram features to weighted vectors of unit length."""

    columns: Columns
    weights: NDArray[np.float32]

    def transform(self, ngrams: sparse.csr_array) -> sparse.csr_array:
        lookup = np.zeros(1 << COLUMN_BITS, np.int32)
        lookup[self.columns] = np.arange(1, len(self.columns) + 1)
        indices = lookup.take(ngrams.indices)
        positions = np.flatnonzero(indices)
        indices, offsets = indices[positions] - 1, np.searchsorted(positions, ngrams.indptr).astype(np.int32)
        values = self.weights.take(indices)
        norms = np.sqrt(np.diff(np.append(0, np.cumsum(values**2, dtype=float))[offsets]))
        values /= np.repeat(norms, np.diff(offsets))
        return sparse.csr_array((values, indices, offsets), (ngrams.shape[0], len(self.columns)))
