"""The shipped linear model: one weight vector for all training corpora, and one without each of them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.toolkit import Floats

from .features import COLUMN_BITS, Columns, hash_opening

WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
SEGMENT_LENGTH = 512  # tokens; a longer text is scored as the mean of its segments


@cache
def _load_arrays() -> dict[str, NDArray[Any]]:
    with np.load(WEIGHTS_PATH) as file:
        return {name: file[name] for name in ("column_steps", "corpora", "opening_steps", "opening_corpora")}


def find_training_corpora(texts: Iterable[str]) -> dict[str, str]:
    """Map each of `texts` whose group is in the training data to the name of its corpus."""
    arrays, texts = _load_arrays(), list(texts)
    openings, hashes = arrays["opening_steps"].cumsum(), np.array(list(map(hash_opening, texts)), np.uint64)
    indices = np.searchsorted(openings, hashes).clip(max=len(openings) - 1)
    corpora = arrays["corpora"][arrays["opening_corpora"][indices]]
    return {texts[row]: str(corpora[row]) for row in np.flatnonzero(openings[indices] == hashes)}


def select_excluded_corpus(texts: Iterable[str]) -> str:
    """Return the training corpus that holds the most of `texts`, or "none"."""
    counts = Counter(find_training_corpora(texts).values())
    return max(sorted(counts), key=counts.__getitem__, default="none")


@dataclass(frozen=True)
class LinearModel:
    """Logistic regression with 8-bit `weights`, which `scale` converts to log-odds."""

    weights: NDArray[np.int8]
    scale: float
    intercept: float

    def score_tokens(self, columns: Columns) -> Floats:
        """Return each token's contribution. The repeats of an n-gram in a segment share one weight."""
        length = columns.shape[1]
        if length > SEGMENT_LENGTH:
            segments = np.array_split(columns, -(-length // SEGMENT_LENGTH), axis=1)
            return np.concatenate(list(map(self.score_tokens, segments)))
        _, inverse, counts = np.unique(columns, return_inverse=True, return_counts=True)
        return np.asarray((self.weights.take(columns) / counts[inverse]).sum(0) * self.scale)

    def compute_logit(self, mean: Any, length: Any) -> Any:
        """Return the log-odds of AI for a span of `length` tokens whose mean contribution is `mean`."""
        return mean * np.sqrt(np.minimum(length, SEGMENT_LENGTH)) + self.intercept


@lru_cache(maxsize=2)
def load_model(excluded_corpus: str) -> LinearModel:
    """Load the weights that were trained without `excluded_corpus`, or with all corpora for "none"."""
    weights = np.zeros(1 << COLUMN_BITS, np.int8)
    with np.load(WEIGHTS_PATH) as file:
        weights[_load_arrays()["column_steps"].cumsum()] = file[f"weights_{excluded_corpus}"]
        return LinearModel(weights, *file[f"affine_{excluded_corpus}"].tolist())
