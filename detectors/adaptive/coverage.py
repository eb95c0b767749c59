"""Estimates how well the labelled texts cover a text's topic, from its neighbours by content words."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from arena.toolkit import Bools, Floats, Ints

from .features import Vocabulary
from .ridge import Matrix, multiply_rows


def compute_coverage(excess_support: Floats, relative_lengths: Floats) -> Floats:
    """Return a weight from 0 to 1. It is 0 with no `excess_support`, or at twice the longest known length."""
    return np.asarray(np.minimum(2 * excess_support, 1 - np.log2(relative_lengths)).clip(0, 1))


def _find_neighbors(similarities: Matrix, count: int) -> Any:
    count = min(max(1, count), similarities.shape[1])
    return np.argpartition(similarities, -count, axis=1)[:, -count:]


@dataclass(frozen=True)
class Coverage:
    """The reference texts are the known humans and the batch.

    Attributes:
        vectors: The reference texts' topic vectors.
        labels: The label of each, if it holds for the batch, and else NaN.
        is_anchor: Whether each has such a label, or is clearly human to `general`.
        support: Each reference text's own support: about 1 among the known humans, and under 0 far from them.
        typical_similarity: The labelled texts' median cosine to their nearest labelled text.
    """

    vocabulary: Vocabulary
    vectors: sparse.csr_array
    labels: Floats
    is_anchor: Bools
    support: Floats
    typical_similarity: float
    neighbor_count: int

    @classmethod
    def fit(
        cls,
        vocabulary: Vocabulary,
        ngrams: sparse.csr_array,
        labels: Floats,
        is_clearly_human: Bools,
        references: Ints,
        groups: Ints,
        neighbor_count: int,
    ) -> tuple[Coverage, Floats, Bools]:
        """Return the estimator, and the results of `estimate` for each row of `ngrams` without its group."""
        vectors, is_labelled = vocabulary.transform(ngrams), ~np.isnan(labels[references])
        similarities = multiply_rows(vectors, vectors[references])
        similarities[groups[:, None] == groups[references]] = 0
        typical = np.median(similarities[references[is_labelled]].max(1, where=is_labelled, initial=1e-3))
        is_anchor = is_labelled | is_clearly_human[references]
        coverage = cls(
            vocabulary,
            vectors[references],
            labels[references],
            is_anchor,
            np.empty(0),
            float(typical),
            neighbor_count,
        )
        support, is_voted_ai = coverage._compare_with_labelled(similarities)
        coverage = replace(coverage, support=support[references])
        return coverage, coverage._smooth_support(similarities, support), is_voted_ai

    def estimate(self, ngrams: sparse.csr_array) -> tuple[Floats, Bools]:
        """Return each new text's smoothed support, and whether its nearest labelled texts are all AI."""
        similarities = multiply_rows(self.vocabulary.transform(ngrams), self.vectors)
        support, is_voted_ai = self._compare_with_labelled(similarities)
        return self._smooth_support(similarities, support), is_voted_ai

    def _compare_with_labelled(self, similarities: Matrix) -> tuple[Floats, Bools]:
        """Support is the log similarity to the nearest labelled text, plus their share of near anchors."""
        is_labelled, is_voted_ai = ~np.isnan(self.labels), np.zeros(len(similarities), bool)
        labelled = similarities.compress(is_labelled, axis=1)
        nearest = labelled.max(1).clip(1e-3) / self.typical_similarity
        if (self.labels == 1).any():
            voters = _find_neighbors(labelled, self.neighbor_count // 4)
            is_voted_ai = (self.labels[is_labelled][voters] * np.take_along_axis(labelled, voters, 1)).all(1)
        anchors = _find_neighbors(similarities.compress(self.is_anchor, axis=1), self.neighbor_count)
        is_labelled = is_labelled[self.is_anchor]
        return np.log(nearest) + is_labelled[anchors].mean(1) / is_labelled.mean(), is_voted_ai

    def _smooth_support(self, similarities: Matrix, support: Floats) -> Floats:
        """Average `support` with the neighbours', by squared cosine. An isolated text keeps its own."""
        neighbors = _find_neighbors(similarities, self.neighbor_count)
        weights = (np.take_along_axis(similarities, neighbors, 1) / self.typical_similarity) ** 2
        return np.asarray((support + (weights * self.support[neighbors]).sum(1)) / (1 + weights.sum(1)))
