"""Converts scores to thresholds and probabilities."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from arena.core.arrays import Floats
from arena.core.errors import ArenaError


def get_min_human_count(fpr: float) -> int:
    return math.ceil(1 / fpr - 1e-9) - 1


def require_human_count(count: int, fpr: float) -> None:
    if count < (needed := get_min_human_count(fpr)):
        raise ArenaError(
            f"A false-positive rate of {fpr * 100:g}% needs {needed:,} held-out human texts, "
            f"and there are {count:,}."
        )


def compute_threshold(human: Floats, fpr: float) -> float:
    """Return the lowest threshold that flags a new text like `human` with probability at most `fpr`."""
    require_human_count(len(human), fpr)
    rank = math.floor(fpr * (len(human) + 1) + 1e-9)
    return float(np.nextafter(np.sort(human)[-rank], np.inf))


@dataclass(frozen=True)
class Platt:
    """An increasing logistic map from scores to P(AI), for equally likely classes."""

    centre: float
    slope: float
    offset: float

    @classmethod
    def fit(cls, human: Floats, ai: Floats) -> Platt:
        both = np.concatenate([human, ai])
        centre, spread = float(np.median(both)), float(both.std()) or 1.0
        # Platt's soft targets keep the slope finite where the classes do not overlap.
        sides = [
            ((human - centre) / spread, 1 / (len(human) + 2)),
            ((ai - centre) / spread, 1 - 1 / (len(ai) + 2)),
        ]

        def compute_loss(line: Floats) -> float:
            logits = [(line[0] * scores + line[1], target) for scores, target in sides]
            return -float(sum((log_expit(z) - (1 - target) * z).mean() for z, target in logits))

        slope, offset = minimize(compute_loss, [1.0, 0.0], bounds=[(1e-3, None), (None, None)]).x
        return cls(centre, float(slope) / spread, float(offset))

    @property
    def midpoint(self) -> float:
        return self.centre - self.offset / self.slope

    def __call__(self, scores: Floats) -> Floats:
        return np.asarray(expit(self.slope * (scores - self.centre) + self.offset))
