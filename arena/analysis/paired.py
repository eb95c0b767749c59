"""Paired differences between two detectors' predictions, with simultaneous intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from arena.core.arrays import Floats

from .bootstrap import GroupBootstrap

DEFAULT_METRICS = ("matched_recall", "auc")  # those that do not depend on a detector's own threshold
METRICS = (*DEFAULT_METRICS, "recall", "fpr")
FAMILY_ERROR_RATE = 0.05
_MAX_UNSEEN_SD = 0.25  # of the difference between seeds, unless they show over a third of that
_MIN_REPEATED_TEXTS = 20  # of each label


@dataclass(frozen=True)
class Sample:
    """One detector's predictions with one seed.

    Attributes:
        test_sets: A round's, or each batch's of a stream. Each has both labels.
        calibration_size: The human texts that its threshold was set on, or 0 for a fixed threshold.
    """

    test_sets: Sequence[pd.DataFrame]
    matched_fpr: float
    calibration_size: int = 0

    def count_texts(self, label: str) -> int:
        return sum(int((rows.label == label).sum()) for rows in self.test_sets)

    def resample(self, bootstrap: GroupBootstrap, metric: str, varies_threshold: bool) -> Floats:
        """Return `metric` in each resample. `varies_threshold` adds the sampling error of calibration."""
        figures, weights, errors = [], [], []
        for rows in self.test_sets:
            human, ai = rows[rows.label == "human"], rows[rows.label == "ai"]
            weights.append(len(counted := human if metric == "fpr" else ai))
            if metric == "matched_recall":
                figures.append(bootstrap.resample_matched_recall(human, ai, self.matched_fpr))
            elif metric == "auc":
                figures.append(bootstrap.resample_auc(human, ai))
            else:
                figures.append(bootstrap.resample_rate(counted))
                if varies_threshold and self.calibration_size:
                    errors.append(
                        bootstrap.resample_calibration_error(
                            human, counted, self.matched_fpr, self.calibration_size
                        )
                    )
        # A stream's batches share their calibration texts, so that error does not average out.
        error = np.sum(errors, 0) / math.sqrt(len(errors)) if errors else 0
        return np.asarray(np.average(figures, 0, weights) + error)


def compute_differences(
    comparisons: Sequence[Sequence[tuple[Sample, Sample]]], metrics: Sequence[str]
) -> list[dict[str, dict[str, float]]]:
    """Return each comparison's figures by metric. A comparison has a pair of samples for each seed.

    The intervals hold together with 95% confidence, by Bonferroni's correction.
    """
    samples = {id(sample): sample for pairs in comparisons for pair in pairs for sample in pair}
    bootstrap = GroupBootstrap(rows for sample in samples.values() for rows in sample.test_sets)
    error_rate = FAMILY_ERROR_RATE / (len(comparisons) * len(metrics))
    cache: dict[tuple[int, str, bool], Floats] = {}

    def resample(sample: Sample, metric: str, varies_threshold: bool) -> Floats:
        if (key := (id(sample), metric, varies_threshold)) not in cache:
            cache[key] = sample.resample(bootstrap, metric, varies_threshold)
        return cache[key]

    def compare(pairs: Sequence[tuple[Sample, Sample]], metric: str) -> dict[str, float]:
        sides = list(zip(*pairs, strict=True))
        # With several seeds, the error of calibration is part of their spread.
        first, second = (np.array([resample(s, metric, len(pairs) == 1) for s in side]) for side in sides)
        text_count = sum(sample.count_texts("human" if metric == "fpr" else "ai") for sample in sides[0])
        is_fixed = metric in DEFAULT_METRICS and all(map(_has_fixed_scores, sides))
        interval = compute_interval(
            first - second, 0 if metric == "auc" else 1 / text_count, error_rate, is_fixed
        )
        return interval | {
            "first_value": first[:, 0].mean(),
            "second_value": second[:, 0].mean(),
            "texts": text_count,
        }

    return [{metric: compare(pairs, metric) for metric in metrics} for pairs in comparisons]


def compute_interval(differences: Floats, step: float, error_rate: float, is_fixed: bool) -> dict[str, float]:
    """Return the mean of `differences`, which has a row of resamples for each seed, and its intervals.

    The conditional interval is for the models as they were trained, from the bootstrap's variance. The main
    one also covers training. Resampling a few seeds gives far too narrow an interval, so their spread enters
    by Student's t, beside the part of the bootstrap's variance that all seeds share.

    Args:
        step: The effect of one text. It keeps the interval valid where few texts are judged differently.
        is_fixed: Neither detector's scores depend on the seed.
    """
    observed, resampled, seed_count = differences[:, 0], differences[:, 1:], len(differences)
    deviations = resampled - resampled.mean(1, keepdims=True)
    group_variance, z = deviations.mean(0).var(), ndtri(1 - error_rate / 2)
    mean, sd = observed.mean(), observed.std(ddof=1) if seed_count > 1 else math.nan
    conditional_width = width = z * math.sqrt(group_variance + step**2) + step / 2
    if seed_count > 1 and not is_fixed:
        test_variance = deviations.var(0, ddof=1).mean()  # of one seed's own test set
        shared_variance = max(0, group_variance - test_variance / seed_count)
        # A few seeds can agree by chance, more closely than their test sets allow.
        spread = max(sd, math.sqrt(test_variance) / 2)
        # With 2 or 3 seeds, t alone would allow a spread that no rate can have.
        t = stdtrit(seed_count - 1, 1 - error_rate / 2)
        seed_width = min(t * spread, z * max(_MAX_UNSEEN_SD, 3 * spread))
        width = max(width, math.sqrt(z**2 * shared_variance + seed_width**2 / seed_count))
    return {
        "difference": mean,
        "low": max(-1, mean - width),
        "high": min(1, mean + width),
        "sd": sd,
        "conditional_low": max(-1, mean - conditional_width),
        "conditional_high": min(1, mean + conditional_width),
    }


def _has_fixed_scores(samples: Sequence[Sample]) -> bool:
    """Return whether enough texts recur in the seeds' test sets, each with the same score every time."""
    rows = pd.concat(rows for sample in samples for rows in sample.test_sets)
    repeats = rows.label[rows.duplicated("id")]
    is_testable = min((repeats == "human").sum(), (repeats == "ai").sum()) >= _MIN_REPEATED_TEXTS
    return bool(is_testable and rows.duplicated(["id", "score"]).sum() == len(repeats))
