"""Estimates the AI share of a sample, from any detector's scores of it and of known human texts."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from arena.core.arrays import Floats
from arena.core.players.detector import Share

from .metrics import compute_auc

_QUANTILES = np.array([0.3, 0.6, 0.8, 0.9, 0.97])  # of the known humans, at which the thresholds lie
_FIRST_PRECISE_INDEX = 3  # of _QUANTILES
_Z_SIMULTANEOUS = 2.5  # about 97.5% one-sided for all five thresholds at once
_Z_UPPER = 2.2  # a little over 1.96, as the threshold is selected on the same data
_Z_OVERLAP = 2.05
_UNDETECTED_SHARE = 0.03  # of the AI text, which is assumed to lie below the thresholds at most
_MAX_KNOWN_MISS_RATE = 0.05  # of labelled AI text, below the first precise threshold
_MIN_SEPARATED_SHARE = 0.7  # of the surplus above that threshold, which must exceed 99% of the humans too


class _Mixture:
    """Best-bin estimation over fixed thresholds.

    Below a threshold lie the sample's humans, in the same proportion as the known ones, and perhaps AI text.
    """

    def __init__(self, known: Floats, sample: Floats) -> None:
        self._known_size, self._sample_size = len(known), len(sample)
        thresholds = np.quantile(known, _QUANTILES, method="higher")
        self.counts = [(int((sample <= value).sum()), int((known <= value).sum())) for value in thresholds]

    def bound_human_count(self, counts: tuple[int, int], z: float) -> tuple[int, int]:
        """Return the range of human counts that a two-proportion test at `z` accepts, given `counts`."""
        sample_count, known_count = counts
        candidates = np.arange(max(sample_count, 1), 4 * self._sample_size + 1)
        pooled = (sample_count + known_count) / (candidates + self._known_size)
        inverse_size = 1 / candidates + 1 / self._known_size
        gaps = np.abs(sample_count / candidates - known_count / self._known_size) - inverse_size / 4
        accepted = candidates[gaps <= z * np.sqrt(pooled * (1 - pooled) * inverse_size)]
        if not len(accepted):
            return sample_count, sample_count
        return int(accepted[0]) if sample_count else 0, int(accepted[-1])

    def compute_lower_bound(self, z: float = _Z_SIMULTANEOUS) -> float:
        human_count = min(self.bound_human_count(counts, z)[1] for counts in self.counts)
        return max(0.0, 1 - human_count / self._sample_size)

    def estimate_share(self, first_index: int = 0) -> float:
        sample_count, known_count = min(
            self.counts[first_index:][::-1],
            key=lambda counts: self.bound_human_count(counts, _Z_SIMULTANEOUS)[1],
        )
        return max(0.0, 1 - sample_count / known_count * self._known_size / self._sample_size)


def estimate_ai_share(known_human: Floats, sample: Floats, known_ai: Floats | None = None) -> Share:
    """Return the AI share of `sample`. All scores are held out.

    The low end always holds. The value and the high end assume that almost no AI text scores like human
    text. Where the scores show that some does, the high end is 1.
    """
    if not (len(known_human) and len(sample)) or np.ptp(np.concatenate([known_human, sample])) == 0:
        return Share(np.nan, np.nan, np.nan)
    mixture = _Mixture(known_human, sample)
    # A high threshold is the most precise, but the likeliest to have AI text below it.
    low, value = mixture.compute_lower_bound(), mixture.estimate_share(_FIRST_PRECISE_INDEX)
    human_count = min(
        mixture.bound_human_count(counts, _Z_UPPER)[0] for counts in mixture.counts[_FIRST_PRECISE_INDEX:]
    )
    high = (1 - human_count / len(sample)) / (1 - _UNDETECTED_SHARE)
    if not low <= value <= high or _detect_overlap(known_human, sample, known_ai, Share(value, low, high)):
        return Share(max(low, mixture.estimate_share()) if low else value, low, 1.0)
    return Share(value, low, min(1.0, high))


def soft_labels(known: Floats, sample: Floats) -> Floats:
    """Return each score's probability of not being of the known class, where that class scores lower.

    Args:
        known: Held-out scores of the known class.
        sample: Held-out scores of a mixture.

    Returns:
        A logistic curve of `sample` whose mean is the estimated share, or zeros if that is not significant.
    """
    if not (len(known) and len(sample) and (mixture := _Mixture(known, sample)).compute_lower_bound(1.8)):
        return np.zeros(len(sample))
    share = min(max(mixture.estimate_share(), 1e-3), 0.995)
    z = (sample - known.mean()) / (known.std() or 1)
    slope = np.clip(z.mean() / share, 1.5, 6)
    midpoint = brentq(lambda value: expit(slope * (z - value)).mean() - share, z.min() - 20, z.max() + 20)
    return np.asarray(expit(slope * (z - midpoint)))


def _detect_overlap(human: Floats, sample: Floats, ai: Floats | None, share: Share) -> bool:
    """Return whether some AI text scores within the range of the known `human` scores."""
    lower, upper, top = np.quantile(human, [*_QUANTILES[_FIRST_PRECISE_INDEX:], 0.99], method="higher")
    if ai is not None and len(ai) and (ai <= lower).mean() > _MAX_KNOWN_MISS_RATE:
        return True
    surplus, separated_surplus = (
        (sample > threshold).mean() - (1 - share.value) * (human > threshold).mean()
        for threshold in (lower, top)
    )
    if share.low and separated_surplus < _MIN_SEPARATED_SHARE * surplus:
        return True
    human, sample = human[human <= upper], sample[sample <= upper]
    if not len(sample):
        return False
    return bool(
        compute_auc(human, sample) - 0.5 > _Z_OVERLAP * np.sqrt((1 / len(human) + 1 / len(sample)) / 12)
    )
