"""A trained detector as the referee uses it: validated, cached and calibrated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from arena.core.arrays import Bools, Floats
from arena.core.errors import ArenaError
from arena.core.outcomes import DEFAULT_MATCHED_FPR
from arena.core.players.detector import Detector, Unit, Unusual
from arena.core.players.player import call_preserving_order
from arena.core.seeds import shuffle_texts
from arena.core.text import split_scorable_sentences

from .calibration import Platt, compute_threshold
from .metrics import Estimate


@dataclass(frozen=True)
class DecisionThreshold:
    """A score at or above `threshold` is flagged. `probability` maps scores to P(AI)."""

    threshold: float
    probability: Callable[[Floats], Floats]


def split_units(text: str, unit: Unit) -> tuple[str, ...]:
    return split_scorable_sentences(text) if unit == "sentence" else (text,)


class Release:
    """Scores each text once, and sets the threshold.

    Args:
        human, ai: Labelled texts that the detector was not trained on.
        fpr: The false-positive rate to calibrate to. Without it, the threshold is a probability of 0.5.
        human_strata: Subsets of `human`, on each of which `fpr` must hold.
    """

    def __init__(
        self,
        name: str,
        detector: Detector,
        human: Sequence[str],
        ai: Sequence[str],
        fpr: float | None,
        human_strata: Sequence[Sequence[str]] = (),
    ) -> None:
        self.name, self.detector, self._capabilities = name, detector, detector.capabilities
        self.fpr = None if self._capabilities.share else fpr
        self.caution = detector.caution(fpr or DEFAULT_MATCHED_FPR)
        self.metric_cache: dict[object, dict[str, Estimate]] = {}
        self._human, self._ai = human, ai
        self._human_strata = [stratum for stratum in human_strata if stratum] or [human]
        self._scores: dict[str, float] = {}
        self._unusual: dict[str | None, Unusual | None] = {}
        self._thresholds: dict[Unit, float] = {}
        self._platt_maps: dict[Unit, Platt] = {}

    def score_texts(self, texts: Sequence[str | None]) -> Floats:
        """Return NaN for a missing text, and for one that the detector could not score."""
        if new := shuffle_texts(
            [text for text in set(texts) if text is not None and text not in self._scores]
        ):
            scores = zip(new, score_and_validate(self.name, self.detector, new).tolist(), strict=True)
            self._scores.update((text, score) for text, score in scores if score == score)
        return np.array([np.nan if text is None else self._scores.get(text, np.nan) for text in texts])

    def flag_texts(self, texts: Sequence[str | None], unit: Unit = "document") -> Bools:
        is_usual = np.array([reason is None for reason in self.find_unusual(texts, unit)], bool)
        return np.asarray((self.score_texts(texts) >= self.get_threshold(unit)) & is_usual)

    def find_unusual(self, texts: Sequence[str | None], unit: Unit = "document") -> list[Unusual | None]:
        """Return for each text why it is unusual, or None. Only a scored document can be unusual."""
        if unit != "document" or not self._capabilities.unusual:
            return [None] * len(texts)
        self.score_texts(texts)
        if new := shuffle_texts(
            [t for t in set(texts) if t and t in self._scores and t not in self._unusual]
        ):
            reasons = list(self.detector.unusual(list(new), self.get_threshold(unit)))
            if len(reasons) != len(new) or not all(isinstance(reason, Unusual | None) for reason in reasons):
                raise ArenaError(f"{self.name}.unusual() must return an Unusual, or None, for each text.")
            self._unusual.update(zip(new, reasons, strict=True))
        return [self._unusual.get(text) for text in texts]

    def get_threshold(self, unit: Unit) -> float:
        if unit not in self._thresholds:
            if self.fpr:
                strata = self._score_calibration_texts(self._human_strata, unit)
                threshold = max(compute_threshold(scores, self.fpr) for scores in strata)
            elif self._capabilities.probabilities:
                threshold = self._get_midpoint(unit)
            else:
                threshold = self._get_platt(unit).midpoint
            self._thresholds[unit] = max(threshold, self.caution.floor) if self.caution else threshold
        return self._thresholds[unit]

    def get_decision_threshold(self, unit: Unit) -> DecisionThreshold:
        if self._capabilities.probabilities:
            return DecisionThreshold(self.get_threshold(unit), partial(_shift_odds, self._get_midpoint(unit)))
        return DecisionThreshold(self.get_threshold(unit), self._get_platt(unit))

    def _get_midpoint(self, unit: Unit) -> float:
        return self.detector.sentence_threshold if unit == "sentence" else 0.5

    def _get_platt(self, unit: Unit) -> Platt:
        if unit not in self._platt_maps:
            self._platt_maps[unit] = Platt.fit(*self._score_calibration_texts([self._human, self._ai], unit))
        return self._platt_maps[unit]

    def _score_calibration_texts(self, samples: Sequence[Sequence[str]], unit: Unit) -> list[Floats]:
        """Return the scores of each of `samples`, from one call, so that no call's texts share a label."""
        pieces = [[piece for text in sample for piece in split_units(text, unit)] for sample in samples]
        all_scores = self.score_texts([piece for sample in pieces for piece in sample])
        scores = np.split(all_scores, np.cumsum([len(sample) for sample in pieces])[:-1])
        if any(np.isnan(sample).all() for sample in scores):
            raise ArenaError(f"The detector '{self.name}' scored none of a label's calibration texts.")
        return [sample[~np.isnan(sample)] for sample in scores]


def _shift_odds(midpoint: float, scores: Floats) -> Floats:
    """Rescale the odds of the probabilities `scores`, so that `midpoint` becomes 0.5."""
    ai_weight = np.asarray(scores) * (1 - midpoint)
    return np.asarray(ai_weight / (ai_weight + (1 - np.asarray(scores)) * midpoint))


def score_and_validate(name: str, detector: Detector, texts: Sequence[str]) -> Floats:
    output = call_preserving_order(detector, "score", texts)
    try:
        scores = np.asarray(output, dtype=float)
    except TypeError, ValueError:
        scores = np.empty(0)
    if scores.shape != (len(texts),) or np.isinf(scores).any():
        actual = f"the shape {scores.shape} for {len(texts)} texts" if scores.size else f"{output!r:.40}"
        problem = "an infinity" if scores.shape == (len(texts),) else actual
        raise ArenaError(
            f"The detector '{name}' must return one finite number, or NaN, for each text. It gave {problem}."
        )
    if detector.capabilities.probabilities and ((scores < 0) | (scores > 1)).any():
        raise ArenaError(f"The detector '{name}' declares probabilities, and scored outside 0 to 1.")
    return scores
