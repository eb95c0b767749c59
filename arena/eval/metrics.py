"""The detection metrics of `results.csv`, with 95% intervals from resampling groups.

A resample is a column of weights, one a group, so all resamples are computed together.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.core.arrays import Bools, Floats, Ints
from arena.core.outcomes import Z_95, compute_wilson_interval

from .bbe import estimate_bbe_from_counts

Estimate = tuple[float, float, float]  # a value, and its 95% interval
METRICS = (
    "ai_recall",
    "human_recall",
    "balanced_accuracy",
    "auc",
    "tpr_at_1pct_fpr",
    "tpr_at_5pct_fpr",
    "p_human_given_human",
    "p_human_given_ai",
    "cross_entropy",
    "bias_bbe",
    "bias_mean",
)
_BLOCK_WIDTH = 256
_EPSILON = 1e-7


@dataclass(frozen=True)
class Scored:
    """One class's scored texts."""

    score: Floats
    p_ai: Floats
    flagged: Bools
    group: Ints

    def select_rows(self, rows: Ints | Bools) -> Scored:
        return Scored(self.score[rows], self.p_ai[rows], self.flagged[rows], self.group[rows])

    def sort_by_score(self) -> Scored:
        """Return the texts in ascending order of score, without the unscored ones."""
        return self.select_rows(
            np.argsort(self.score, kind="stable")[: np.count_nonzero(~np.isnan(self.score))]
        )


def compute_metrics(
    human: Scored, ai: Scored, known_human: Scored, *, resamples: int = 2500, seed: int = 0
) -> dict[str, Estimate]:
    """Return each metric's estimate, NaN where it is undefined. BBE's positives are `known_human`."""
    sides = [side.sort_by_score() for side in (human, ai, known_human)]
    if not (len(sides[0].score) and len(sides[1].score)):
        return dict.fromkeys(METRICS, (np.nan,) * 3)
    groups = [np.unique(np.concatenate([sides[0].group, sides[1].group]))] * 2 + [np.unique(sides[2].group)]
    tested, known = (
        draw_bootstrap_weights(len(groups[0]), resamples, seed),
        draw_bootstrap_weights(len(groups[2]), resamples, seed + 1),
    )
    group_indices = [np.searchsorted(names, side.group) for names, side in zip(groups, sides, strict=True)]
    comparison = _Comparison(*sides)
    blocks = []
    for block, known_block in zip(tested, known, strict=True):
        with np.errstate(divide="ignore", invalid="ignore"):
            blocks.append(
                comparison.compute_metrics(
                    block[group_indices[0]], block[group_indices[1]], known_block[group_indices[2]]
                )
            )
    trials = {
        "human_recall": len(set(group_indices[0])),
        "balanced_accuracy": len(groups[0]),
        "auc": len(groups[0]),
    }
    trials |= dict.fromkeys(("ai_recall", "tpr_at_1pct_fpr", "tpr_at_5pct_fpr"), len(set(group_indices[1])))
    return {
        name: compute_bootstrap_interval(np.concatenate([b[name] for b in blocks]), trials.get(name))
        for name in METRICS
    }


def compute_auc(low: Floats, high: Floats) -> float:
    """Return P(`high` > `low`), with ties as a half. Importing scikit-learn for this would take longer."""
    ranked = np.sort(low)
    wins = ranked.searchsorted(high, "left") + ranked.searchsorted(high, "right")
    return float(wins.mean() / 2 / len(low))


def compute_rate_interval(count: int, trials: int) -> Estimate:
    return (count / trials, *compute_wilson_interval(count / trials, trials)) if trials else (np.nan,) * 3


def compute_mean_interval(shares: Floats) -> Estimate:
    """Return the mean of `shares`, each from 0 to 1, with the normal approximation's interval."""
    if not len(shares):
        return (np.nan,) * 3
    mean, half_width = shares.mean(), Z_95 * shares.std() / np.sqrt(len(shares))
    return mean, max(0, mean - half_width), min(1, mean + half_width)


def compute_bootstrap_interval(values: Floats, trials: int | None) -> Estimate:
    """Return the percentile interval. `values[0]` is the sample's value, and the rest are resamples'."""
    value, draws = float(values[0]), values[1:][np.isfinite(values[1:])]
    if np.isnan(value) or not len(draws):
        return value, np.nan, np.nan
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    if trials and (low <= 0 or high >= 1):
        # The bootstrap degenerates at 0 and 1, so use Wilson's interval.
        floor, ceiling = compute_wilson_interval(value, trials)
        low, high = min(low, floor), max(high, ceiling)
    return value, float(min(low, value)), float(max(high, value))


@lru_cache(maxsize=4)
def draw_bootstrap_weights(groups: int, resamples: int, seed: int) -> list[NDArray[np.uint8]]:
    """Return how often each group is drawn, in blocks of columns. The first column is the sample itself."""
    random = np.random.default_rng(seed)
    blocks = []
    for start in range(0, resamples + 1, _BLOCK_WIDTH):
        width = min(_BLOCK_WIDTH, resamples + 1 - start)
        cells = random.integers(max(groups, 1), size=(groups, width)) * width + np.arange(width)
        blocks.append(
            np.bincount(cells.ravel(), minlength=cells.size).reshape(groups, width).astype(np.uint8)
        )
    blocks[0][:, 0] = 1
    return blocks


def _accumulate_weights(weights: NDArray[Any]) -> NDArray[np.float32]:
    """Return an array whose row i is the total weight of the i lowest scores."""
    # numpy's cumsum walks down one column at a time. Adding whole rows, in runs, is several times faster.
    run = math.isqrt(len(weights)) + 1
    totals = np.zeros((run, run, weights.shape[1]), np.float32)
    flat = totals.reshape(run * run, -1)[: len(weights) + 1]
    flat[1:] = weights
    for step in range(1, run):
        totals[:, step] += totals[:, step - 1]
    for step in range(1, run):
        totals[step] += totals[step - 1, -1]
    return flat


class _Comparison:
    """What resampling leaves unchanged: the order of the scores, and each text's own outcome."""

    def __init__(self, human: Scored, ai: Scored, known: Scored) -> None:
        self.outcomes = [
            np.stack([side.flagged, side.p_ai, -np.log(np.clip(right, _EPSILON, 1))]).astype(float)
            for side, right in ((human, 1 - human.p_ai), (ai, ai.p_ai))
        ]
        below, up_to = (
            np.searchsorted(human.score, ai.score, "left"),
            np.searchsorted(human.score, ai.score, "right"),
        )
        starts = np.flatnonzero(np.diff(below + up_to, prepend=-1))
        self.run_edges = np.append(starts, len(below))
        self.humans_below, self.humans_up_to = below[starts], up_to[starts]
        self.ai_up_to = np.searchsorted(ai.score, human.score, "right")
        thresholds = np.unique(known.score)
        self.up_to_thresholds = [
            np.searchsorted(side.score, thresholds, "right") for side in (human, ai, known)
        ]
        self.identifiable = (
            len(thresholds) > 0 and np.ptp(np.concatenate([human.score, ai.score, thresholds])) > 0
        )

    def compute_metrics(self, *counts: NDArray[np.uint8]) -> dict[str, Floats]:
        """`counts` are the weights of the human, AI and known human texts."""
        human, ai, known = map(_accumulate_weights, counts)
        n_human, n_ai = human[-1].astype(float), ai[-1].astype(float)
        fpr_values, p_ai_human, loss_human = self.outcomes[0] @ counts[0].astype(float) / n_human
        recall, p_ai_ai, loss_ai = self.outcomes[1] @ counts[1].astype(float) / n_ai
        # AUC: AI scores between adjacent human scores contribute equally, so sum them first.
        in_runs = np.diff(ai[self.run_edges], axis=0)
        wins = np.einsum(
            "ij,ij->j", in_runs, human[self.humans_below] + human[self.humans_up_to], dtype=float
        )
        total = n_human + n_ai

        def compute_tpr(fpr: float) -> Floats:
            # The threshold lies just above the lowest human score with no more than `fpr` of them over it.
            needed = (n_human - np.floor(fpr * n_human + 1e-9)).astype(np.float32)
            passed = len(human) * 4 // 5
            passed *= bool((human[passed] < needed).all())  # skip the lowest 80% if every threshold is above
            threshold = passed + np.count_nonzero(human[passed + 1 :] < needed, axis=0)
            missed = ai[self.ai_up_to[threshold], np.arange(len(threshold))]
            return np.asarray(np.where(n_human > 0, 1 - missed / n_ai, np.nan))

        human_share = np.full(len(total), np.nan)
        if self.identifiable:
            below_human, below_ai, below_known = (
                s[i] for s, i in zip((human, ai, known), self.up_to_thresholds, strict=True)
            )
            human_share = estimate_bbe_from_counts(
                below_known, below_human + below_ai, known[-1].astype(float), total
            )
        return {
            "ai_recall": recall,
            "human_recall": 1 - fpr_values,
            "balanced_accuracy": (recall + 1 - fpr_values) / 2,
            "auc": wins / (2 * n_human * n_ai),
            "tpr_at_1pct_fpr": compute_tpr(0.01),
            "tpr_at_5pct_fpr": compute_tpr(0.05),
            "p_human_given_human": 1 - p_ai_human,
            "p_human_given_ai": 1 - p_ai_ai,
            "cross_entropy": (loss_human + loss_ai) / 2,
            "bias_bbe": n_human / total - human_share,
            "bias_mean": (p_ai_human * n_human + (p_ai_ai - 1) * n_ai) / total,
        }
