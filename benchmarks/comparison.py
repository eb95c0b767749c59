"""How often `arena compare` reports a difference between simulated detectors.

Usage: python benchmarks/comparison.py [RUN_COUNT]
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from arena.analysis.paired import DEFAULT_METRICS, METRICS, Sample, compute_differences
from arena.analysis.summary import estimate_rate

GROUP_COUNT, TEST_SIZE, CALIBRATION_SIZE, FPR, SKILL, NOISE = 1500, 200, 150, 0.05, 2.2, 0.3
Pairs = list[tuple[Sample, Sample]]


def simulate_samples(
    seed: int, seed_count: int, training_sd: float = 0, advantage: float = 0, is_fixed: bool = False
) -> Pairs:
    """Return two detectors' samples for each seed, on splits of one corpus.

    A text's score is a difficulty that both detectors share, plus each detector's error of SD `NOISE`, half
    of which is drawn anew with each seed unless `is_fixed`. AI texts are shifted by the detector's skill,
    which varies with the seed by `training_sd`. The first detector's skill is higher by `advantage`.
    """
    random = np.random.default_rng(seed)
    shared = random.normal(size=(GROUP_COUNT, 1)) * 0.5 + random.normal(size=(GROUP_COUNT, 2)) * 0.85
    errors, pairs = random.normal(size=(2, GROUP_COUNT, 2)), []
    for _ in range(seed_count):
        calibration, test = np.split(
            random.permutation(GROUP_COUNT)[: CALIBRATION_SIZE + TEST_SIZE], [CALIBRATION_SIZE]
        )
        rows = pd.DataFrame(
            {"id": [f"{g}-{label}" for g in test for label in "ha"], "label": ["human", "ai"] * len(test)}
        )
        rows = rows.assign(group=np.arange(len(rows)) // 2, unusual=False)
        pair = []
        for error, skill in zip(errors, (SKILL + advantage, SKILL), strict=True):
            error = error if is_fixed else (error + random.normal(size=error.shape)) / 2**0.5
            scores = shared + NOISE * error + [0, skill + training_sd * random.normal()]
            flagged = scores[test].ravel() > np.quantile(scores[calibration, 0], 1 - FPR)
            pair.append(
                Sample([rows.assign(score=scores[test].ravel(), flagged=flagged)], FPR, CALIBRATION_SIZE)
            )
        pairs.append((pair[0], pair[1]))
    return pairs


def judge_samples(pairs: Pairs, metrics: Sequence[str] = DEFAULT_METRICS) -> tuple[bool, bool]:
    """Return whether any interval excludes 0, and whether the two recalls' own intervals overlap."""
    [figures] = compute_differences([pairs], metrics)
    recall = figures["matched_recall"]
    first, second = (
        estimate_rate(round(recall[key] * TEST_SIZE), TEST_SIZE, TEST_SIZE)
        for key in ("first_value", "second_value")
    )
    return any(row["low"] > 0 or row["high"] < 0 for row in figures.values()), first.low < second.high


def main(run_count: int) -> None:
    cases: list[tuple[str, tuple[int, ...], dict[str, Any]]] = [
        ("equal", (1, 3, 5), {}),
        ("equal, all four metrics", (1,), {"metrics": METRICS}),
        ("equal, fixed scores", (3,), {"is_fixed": True}),
        ("equal, with training noise", (2, 3, 5), {"training_sd": 0.5}),
        ("planted", (1, 3, 5), {"advantage": 0.25}),
        ("planted, fixed scores", (3,), {"advantage": 0.25, "is_fixed": True}),
    ]
    for name, seed_counts, options in cases:
        metrics = options.pop("metrics", DEFAULT_METRICS)
        for seed_count in seed_counts:
            runs = (simulate_samples(seed, seed_count, **options) for seed in range(run_count))
            reported, overlapping = np.array([judge_samples(pairs, metrics) for pairs in runs]).mean(0)
            print(
                f"{name}, {seed_count} seeds: reported {reported:.1%}, overlap {overlapping:.0%}", flush=True
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
