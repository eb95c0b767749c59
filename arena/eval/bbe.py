"""Best-bin estimation (Garg et al. 2021): the positive class's share of an unlabelled sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.core.arrays import Floats

DELTA = 0.1
GAMMA = 0.01


def estimate_bbe(positive: Floats, unlabelled: Floats) -> float:
    """Estimate the share from held-out scores, where higher means more like the `positive` class."""
    # Lowering a threshold to just above the next positive score only adds unlabelled texts, so the best
    # threshold is always one of the positive scores.
    thresholds = np.unique(positive)
    above_p, above_u = (len(s) - np.searchsorted(np.sort(s), thresholds) for s in (positive, unlabelled))
    return float(
        estimate_bbe_from_counts(above_p[:, None], above_u[:, None], len(positive), len(unlabelled))[0]
    )


def estimate_bbe_from_counts(
    above_p: NDArray[Any], above_u: NDArray[Any], total_p: Any, total_u: Any
) -> Floats:
    """Return the estimate for each column (a resample), from the counts at or above each row's threshold."""
    slack = (1 + GAMMA) * np.sqrt(np.log(4 / DELTA) / 2) * (total_u**-0.5 + total_p**-0.5)
    with np.errstate(divide="ignore", invalid="ignore"):
        bounds = (above_u + np.asarray(slack * total_u, np.float32)) / above_p
        best = np.argmax(bounds == bounds.min(axis=0), axis=0)  # quicker than argmin, down the columns
        column = np.arange(len(best))
        share = (above_u[best, column] / total_u) / (above_p[best, column] / total_p)
    return np.asarray(np.clip(share, 0, 1), dtype=float)
