"""Logistic regression on hashed word 1- and 2-grams, with case and punctuation kept."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

import numpy as np
from anyascii import anyascii
from pydantic import PositiveFloat
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from arena import Backbone, Term
from arena.toolkit import Bools, Floats, Ints
from arena.toolkit.text import UNSPACED

from .grams import BITS, Tokens

_MIN_TEXT_COUNT = 3  # an n-gram in fewer texts can only be memorised
_MIN_FEATURE_SCALE = 0.5
_MAX_CACHED_HASHES = 1 << 24
_UNSPACED_BOUNDARY = re.compile(f"(?<=[{UNSPACED}])(?=[^ ])|(?<=[^ ])(?=[{UNSPACED}])")
# A larger gtol costs pnu recall.
_LBFGS_OPTIONS = {"gtol": 2e-4, "ftol": 64 * np.finfo(float).eps, "maxiter": 100, "maxls": 50}


class _HashCache:
    """Each text's n-gram hashes. A game's lanes, rounds and folds all encode the same texts."""

    def __init__(self) -> None:
        self._hashes: dict[str, Ints] = {}
        self._hash_count = 0
        self._lock = Lock()

    def get_hashes(self, texts: Sequence[str]) -> list[Ints]:
        with self._lock:
            if self._hash_count > _MAX_CACHED_HASHES:
                self._hashes, self._hash_count = {}, 0
            if uncached := [text for text in dict.fromkeys(texts) if text not in self._hashes]:
                tokens = Tokens(uncached)
                rows = tokens.build_presence_matrix(
                    [tokens.hash_ngrams("word"), tokens.hash_ngrams("word", "word")]
                )
                for text, start, end in zip(uncached, rows.indptr[:-1], rows.indptr[1:], strict=True):
                    self._hashes[text] = rows.indices[start:end]
                self._hash_count += rows.nnz
            return [self._hashes[text] for text in texts]


_hash_cache = _HashCache()


def _compute_log_count_ratios(rows: sparse.csr_array, is_ai: Bools, row_weights: Floats) -> Floats:
    """Return each n-gram's naive Bayes log-count ratio, by which Wang and Manning (2012) scale features."""
    presence = sparse.csr_array((np.ones(rows.nnz), rows.indices, rows.indptr), rows.shape)
    ai, human = ((row_weights * has_label) @ presence + 1 for has_label in (is_ai, ~is_ai))
    return np.asarray(np.log(ai / ai.sum()) - np.log(human / human.sum()))


def _fit_logistic(rows: sparse.csr_array, is_ai: Bools, row_weights: Floats, c: float) -> Floats:
    """Return the coefficients, and then the bias, that scikit-learn's LogisticRegression finds with L-BFGS.

    Importing scikit-learn would cost each worker process as much as 15 fits do.
    """
    weights, penalty, transposed = row_weights / row_weights.sum(), 1 / (c * row_weights.sum()), rows.T
    signs = np.where(is_ai, 1.0, -1.0)

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        coefficients, bias = parameters[:-1], parameters[-1]
        logits = rows @ coefficients + bias
        loss = penalty / 2 * (coefficients @ coefficients) - weights @ log_expit(signs * logits)
        residuals = weights * (expit(logits) - is_ai)
        return loss, np.append(transposed @ residuals + penalty * coefficients, residuals.sum())

    start = np.zeros(rows.shape[1] + 1)
    result = minimize(compute_loss_and_gradient, start, method="L-BFGS-B", jac=True, options=_LBFGS_OPTIONS)
    return np.asarray(result.x)


@dataclass
class Ngram(Backbone):
    """Logistic regression on word 1- and 2-grams.

    Args:
        c: The inverse of the L2 penalty.
        transliterate: Replace non-ASCII characters first.
    """

    c: PositiveFloat = 10.0
    transliterate: bool = False

    memorises = True
    unit = "document"

    def __post_init__(self) -> None:
        self._hashes, self._weights, self._bias = np.empty(0, np.int32), np.empty(0, np.float32), 0.0
        self._splits_characters = True  # in a script without spaces, each character is a word

    def encode(self, texts: Sequence[str]) -> sparse.csr_array:
        """Return a row of unit length for each text, with a column for each of the 2 ** BITS hashes."""
        if self._splits_characters:
            texts = [text if text.isascii() else _UNSPACED_BOUNDARY.sub(" ", text) for text in texts]
        hashes = _hash_cache.get_hashes([anyascii(text) for text in texts] if self.transliterate else texts)
        counts = np.array([len(row) for row in hashes], np.int32)
        columns = np.concatenate([np.empty(0, np.int32), *hashes])
        row_starts = np.cumulative_sum(counts, dtype=np.int32, include_initial=True)
        return sparse.csr_array(
            (np.repeat(counts**-0.5, counts), columns, row_starts), (len(texts), 1 << BITS)
        )

    def train(self, terms: Sequence[Term]) -> None:
        row_counts = np.array([term.features.shape[0] for term in terms])
        is_ai = np.repeat([term.label == "ai" for term in terms], row_counts)
        row_weights = np.repeat([term.weight for term in terms] / row_counts, row_counts)
        row_weights *= len(row_weights) / row_weights.sum()
        rows = sparse.vstack([term.features for term in terms], format="csr")
        hashes = np.flatnonzero(np.bincount(rows.indices) >= min(_MIN_TEXT_COUNT, len(row_weights)))
        rows = rows[:, hashes]
        scales = _MIN_FEATURE_SCALE + np.abs(_compute_log_count_ratios(rows, is_ai, row_weights))
        rows.data *= scales[rows.indices]
        parameters = _fit_logistic(rows, is_ai, row_weights, self.c)
        self._hashes, self._bias = hashes.astype(np.int32), float(parameters[-1])
        self._weights = (parameters[:-1] * scales).astype(np.float32)

    def predict(self, features: sparse.csr_array) -> Floats:
        weights = np.zeros(1 << BITS)
        weights[self._hashes] = self._weights
        return np.asarray(expit(features @ weights + self._bias))

    def save(self, folder: Path) -> None:
        np.savez(
            folder / "weights.npz",
            columns=self._hashes,
            weights=self._weights,
            bias=self._bias,
            characters=self._splits_characters,
        )

    def load(self, folder: Path) -> None:
        with np.load(folder / "weights.npz", allow_pickle=False) as stored:
            self._hashes, self._weights, self._bias = (
                stored["columns"],
                stored["weights"],
                float(stored["bias"]),
            )
            self._splits_characters = bool(stored.get("characters", False))  # absent in format 1
