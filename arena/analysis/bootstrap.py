"""A bootstrap over groups of texts, in which a group has the same weights in every lane, seed and run."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import pdtr

from arena.core.arrays import Floats

RESAMPLE_COUNT = 1000
Weights = NDArray[np.float32]  # a row for each text, and a column for each resample


class GroupBootstrap:
    """Poisson weights for the rows of `test_sets`, which are predictions.

    A group's index is local to its game, so groups that share a text id are joined. A resampled figure is an
    array whose element 0 is the sample's own value. An unscored text counts as not flagged.
    """

    def __init__(self, test_sets: Iterable[pd.DataFrame]) -> None:
        ids, first_ids = [], []
        for rows in test_sets:
            _, first_indices, groups = np.unique(rows.group, return_index=True, return_inverse=True)
            ids += (text_ids := rows.id.tolist())
            first_ids += [text_ids[index] for index in first_indices[groups]]
        names, nodes = np.unique(ids + first_ids, return_inverse=True)
        graph = coo_array((np.ones(len(ids)), tuple(nodes.reshape(2, -1))), shape=(len(names),) * 2)
        group_count, components = connected_components(graph, directed=False)
        self._groups: dict[str, int] = dict(zip(names.tolist(), components.tolist(), strict=True))
        self._weights = _draw_poisson_weights(group_count, mean=1, seed=0)

    def get_groups(self, rows: pd.DataFrame) -> list[int]:
        return [self._groups[text_id] for text_id in rows.id.tolist()]

    def resample_rate(self, rows: pd.DataFrame) -> Floats:
        """Return the share of `rows` that are flagged."""
        weights = self._get_weights(rows)
        return _divide(rows.flagged.to_numpy(np.float32) @ weights, weights.sum(0))

    def resample_matched_recall(self, human: pd.DataFrame, ai: pd.DataFrame, fpr: float) -> Floats:
        """Return the recall at the threshold that flags at most `fpr` of `human`, set in each resample."""
        thresholds = _find_thresholds(_get_flaggable_scores(human), self._get_weights(human), fpr)
        weights = self._get_weights(ai)
        return _divide(((_get_flaggable_scores(ai)[:, None] > thresholds) * weights).sum(0), weights.sum(0))

    def resample_auc(self, human: pd.DataFrame, ai: pd.DataFrame) -> Floats:
        human_scores, ai_scores = (rows.score.fillna(-np.inf).to_numpy() for rows in (human, ai))
        order, weights = np.argsort(human_scores), self._get_weights(ai)
        below = np.cumsum(np.pad(self._get_weights(human)[order], ((1, 0), (0, 0))), 0)
        lower, upper = (human_scores[order].searchsorted(ai_scores, side) for side in ("left", "right"))
        wins = ((below[lower] + below[upper]) * weights).sum(0, dtype=float) / 2
        return _divide(wins, below[-1].astype(float) * weights.sum(0))

    def resample_calibration_error(
        self, human: pd.DataFrame, rows: pd.DataFrame, fpr: float, calibration_size: int
    ) -> Floats:
        """Return the change in the flagged share of `rows`, had other human texts set the threshold.

        The calibration scores are not stored, so sets of `calibration_size` are drawn from `human`.
        """
        groups, indices = np.unique(self.get_groups(human), return_inverse=True)
        weights = _draw_poisson_weights(len(groups), min(calibration_size / len(human), 100), seed=1)
        thresholds = _find_thresholds(_get_flaggable_scores(human), weights[indices].astype(np.float32), fpr)
        rates = (_get_flaggable_scores(rows)[:, None] > thresholds).mean(0)
        return np.asarray(rates - rates[0])

    def _get_weights(self, rows: pd.DataFrame) -> Weights:
        return self._weights[self.get_groups(rows)].astype(np.float32)


def compute_roc_points(rows: pd.DataFrame) -> tuple[Floats, Floats]:
    """Return the FPR of 1, 2, ... false positives, and the highest recall with no more than those."""
    human, ai = (np.sort(_get_flaggable_scores(rows[rows.label == label])) for label in ("human", "ai"))
    thresholds = np.append(human[::-1][1:], -np.inf)
    return np.arange(1, len(human) + 1) / len(human), 1 - ai.searchsorted(thresholds, "right") / len(ai)


def _draw_poisson_weights(group_count: int, mean: float, seed: int) -> NDArray[np.uint8]:
    """A table of 4,096 quantiles is ten times faster than `Generator.poisson`."""
    quantiles = pdtr(np.arange(255), mean).searchsorted((np.arange(4096) + 0.5) / 4096).astype(np.uint8)
    weights = quantiles[
        np.random.default_rng(seed).integers(4096, size=(group_count, RESAMPLE_COUNT + 1), dtype=np.uint16)
    ]
    weights[:, 0] = 1
    return np.asarray(weights)


def _get_flaggable_scores(rows: pd.DataFrame) -> Floats:
    """Unusual and unscored texts lie below every threshold."""
    scores = rows.score.to_numpy(float)
    return np.where(rows.unusual.to_numpy(bool) | np.isnan(scores), -np.inf, scores)


def _find_thresholds(scores: Floats, weights: Weights, fpr: float) -> Floats:
    """Return, for each column of `weights`, the lowest score that at most `fpr` of the weight exceeds."""
    order = np.argsort(-scores)
    above = np.cumsum(weights[order], 0)
    return np.asarray(scores[order][np.argmax(above > fpr * above[-1].astype(float) + 1e-9, 0)])


def _divide(counts: Floats | Weights, totals: Floats | Weights) -> Floats:
    """A resample that drew no text keeps the sample's value."""
    shares = np.divide(counts, totals, out=np.full(len(counts), np.nan), where=totals > 0, dtype=float)
    return np.where(totals > 0, shares, shares[0])
