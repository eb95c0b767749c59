"""For plug-ins: a detector that an evader trains itself, and queries in place of the oracle."""

import sys
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import AfterValidator
from scipy.special import expit, logit

from arena.core.arrays import Floats
from arena.core.errors import ArenaError
from arena.core.oracle import Oracle
from arena.core.players.detector import Detector
from arena.core.players.registry import DetectorSpec, Spec, build
from arena.eval.training import train

_MIN_HUMAN_COUNT = 8


def _validate_surrogate(spec: Spec) -> Spec:
    detector = build("detector", spec)
    if not detector.probabilities or detector.forecast(1, 1):
        raise ArenaError(
            f"A surrogate must be a free detector that gives probabilities, unlike '{spec.label}'."
        )
    return spec


SurrogateSpec = Annotated[DetectorSpec, AfterValidator(_validate_surrogate)]


def train_surrogate(
    spec: Spec,
    seed: int,
    texts: Sequence[str],
    originals: Sequence[str | None],
    batch: Sequence[str] | None = None,
) -> Detector:
    """Fit the detector `spec` to AI `texts` and their human `originals`, and adapt it to any `batch`."""
    humans = [text for text in originals if text]
    if len(humans) < _MIN_HUMAN_COUNT:
        raise ArenaError(
            f"A surrogate needs {_MIN_HUMAN_COUNT} practice texts that share a group with a human text, and "
            f"has {len(humans)}. Raise split.practice, or use a paired corpus."
        )
    groups = {
        text: index for index, pair in enumerate(zip(texts, originals, strict=True)) for text in pair if text
    }
    return train(build("detector", spec, seed), humans, texts, batch, groups=groups)


def make_surrogate_oracle(detector: Detector, budget: int = sys.maxsize, margin: float = 0) -> Oracle:
    """Return an oracle for `budget` texts that adds `margin` logits to the probabilities of `detector`."""

    def score_texts(texts: Sequence[str]) -> Floats:
        scores = np.asarray(detector.score(list(texts)), float)
        return np.asarray(expit(logit(scores) + margin)) if margin else scores

    return Oracle(score_texts, budget)
