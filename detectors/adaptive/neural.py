"""Dense features from frozen neural models. Import it only behind the `neural` extra."""

from collections.abc import Sequence

import numpy as np

from arena.toolkit import Floats
from arena.toolkit.neural import embed_texts

from ..likelihood import sum_likelihoods

_MAX_CACHE_SIZE = 50_000  # texts
_cache: dict[tuple[str, bool], dict[str, Floats]] = {}


def _compute_likelihood_features(model: str, texts: Sequence[str]) -> Floats:
    """Return the log-likelihood and entropy per word, and measures of their difference."""
    observed, expected, variance = sum_likelihoods(texts, model, model, 512, "auto")[:3]
    word_counts = np.array([max(1, len(text.split())) for text in texts])
    deviation = np.sqrt(variance.clip(1e-9))
    gaps = observed / np.minimum(expected, -1e-9), (observed - expected) / deviation
    return np.column_stack(
        [observed / word_counts, expected / word_counts, deviation / np.sqrt(word_counts), *gaps]
    )


def compute_neural_features(model: str, is_causal: bool, texts: Sequence[str]) -> Floats:
    """Return likelihood features if `is_causal`, and else embeddings. The rows are cached."""
    rows = _cache.setdefault((model, is_causal), {})
    if len(rows) > _MAX_CACHE_SIZE:
        rows.clear()
    if new_texts := sorted(set(texts) - rows.keys()):
        compute = _compute_likelihood_features if is_causal else embed_texts
        rows.update(zip(new_texts, compute(model, new_texts).astype(np.float32), strict=True))
    return np.array([rows[text] for text in texts])
