"""Self-training of the local model, and its combination with `general`. Scores are held-out z-scores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import betaincc, expit

from arena.toolkit import Bools, Floats
from arena.toolkit.stats import soft_labels

from ..general import THRESHOLD_LOGIT
from .constants import LOGISTIC_SCALE, Constants
from .model import GeneralScores, fit_location_scale
from .ridge import FOLD_COUNT, Ridge

_EM_STEP_COUNT = 30


class Solution(NamedTuple):
    """`scores` are final. The adapted score is `general_weight` * general + kernel @ `duals` + `offset`."""

    scores: Floats
    duals: Floats
    general_weight: float
    offset: float
    shift: float


class _Component(NamedTuple):
    """`scores` has a row for each fold. For a local model, they are kernel @ `duals` + `offset`."""

    scores: Floats
    duals: Floats
    offset: float
    shift: float


def estimate_human_mean(scores: Floats, weights: Floats, min_separation: float) -> tuple[float, float]:
    """Return the mean and the size of the lower of two Gaussians fitted to `scores`, by EM.

    The lower one has unit variance. The upper one has at least that, and lies `min_separation` or more above.
    """
    low, high = np.quantile(scores, [0.1, 0.9], weights=weights + 1e-9, method="inverted_cdf")
    low, variance, prior_logit = low + 1, 1.0, 0.0
    for _ in range(_EM_STEP_COUNT):
        high = max(high, low + min_separation)
        log_ratios = ((scores - high) ** 2 / variance - (scores - low) ** 2 + np.log(variance)) / 2
        # The wider upper component must not claim the lowest scores.
        lower = weights * np.where(scores < low, 1, expit(prior_logit + log_ratios)) + 1e-9
        upper = weights - lower + 2e-9
        low, high = lower @ scores / lower.sum(), upper @ scores / upper.sum()
        variance = max(1.0, upper @ (scores - high) ** 2 / upper.sum())
        prior_logit = np.log(lower.sum() / upper.sum())
    return low, lower.sum()


def bound_shift(batch: Floats, ai: Floats, max_shift: float) -> float:
    """Return the least shift, up to `max_shift`, at which humans and the labelled `ai` explain `batch`.

    It is the lower end of the profile likelihood interval. At least a tenth of `batch` is taken to be human.
    """
    shifts, shares = np.linspace(0, max_shift, 16), np.linspace(0.1, 1, 10)[:, None, None]
    deviation = max(1.0, float(ai.std()))
    ai_densities = np.exp(-(((batch - ai.mean()) / deviation) ** 2) / 2) / deviation
    densities = shares * np.exp(-((batch - shifts[:, None]) ** 2) / 2) + (1 - shares) * ai_densities
    likelihoods = np.log(densities + 1e-4).sum(2).max(0)
    return float(shifts[np.argmax(likelihoods >= likelihoods.max() - 0.5)])


def find_mislabelled(scores: Floats, is_known: Bools, rate: float) -> Bools:
    """Return the known humans that Benjamini-Hochberg rejects at `rate`, under a logistic null."""
    ranked = np.sort(scores[is_known])[::-1]
    is_rejected = expit(-LOGISTIC_SCALE * ranked) <= rate * np.arange(1, len(ranked) + 1) / len(ranked)
    return np.asarray(is_known & (scores >= ranked[is_rejected].min(initial=np.inf)))


@dataclass(frozen=True)
class SelfTrainer:
    """The labelled texts come first, and `labels` is NaN for the others. `is_known` marks the known humans.

    `labelled_ridge` fits the labelled texts alone. It is None if none of them is AI.
    """

    labels: Floats
    is_known: Bools
    is_batch: Bools
    general: GeneralScores
    coverage: Floats
    ridge: Ridge
    labelled_ridge: Ridge | None
    constants: Constants

    def fit_novelty(self) -> tuple[Floats, Floats, float]:
        """Regress batch membership, and return the duals, the held-out scores and the cutoff for novel texts.

        The cutoff is infinite unless the batch has a significant share of texts unlike the labelled ones.
        """
        is_new = self.is_batch & ~self.is_known
        duals, scores = (array[:, 0] for array in self.ridge.fit(is_new[:, None] * 1.0))
        cutoff = scores[is_new][soft_labels(scores[self.is_known], scores[is_new]) > 0.5].min(initial=np.inf)
        return duals, scores, max(cutoff, np.quantile(scores[self.is_known], 0.97))

    def corroborate_novelty(self, is_novel: Bools, is_sampled: Bools) -> Floats:
        """Return for each novel text the probability that 90% of them are AI, given the sampled labels."""
        votes = self.labels[is_novel & is_sampled]
        return np.asarray(is_novel * self.coverage * betaincc(votes.sum() + 1e-9, (1 - votes).sum() + 1, 0.9))

    def fit(self, min_targets: Floats) -> Solution:
        """Alternate between pseudo-labelling the batch, with at least `min_targets`, and refitting.

        Each fold has its own pseudo-labels, to which none of its texts contributes. Otherwise a batch human
        would raise its own score through its neighbours' labels, which a known human cannot.
        """
        ridge, constants = self.ridge, self.constants
        is_unlabelled, is_ai = np.isnan(self.labels), self.labels == 1
        general = np.tile(self.general.standardized, (FOLD_COUNT, 1))
        frozen = [_Component(general, np.zeros(len(is_ai)), 0.0, self._estimate_shift(general[0]))]
        solution, scores = self._combine_components(frozen, is_ai * 1.0, self.is_known)
        final_frozen = frozen
        if labelled := self.labelled_ridge:
            # The model of the labels alone stays a component, so that wrong pseudo-labels cannot erase it.
            is_positive = is_ai | self._find_mislabelled(solution.scores)
            targets = is_positive[~is_unlabelled, None] * np.ones(FOLD_COUNT)
            final_frozen = [*frozen, self._fit_component(labelled, targets)]
            frozen = [*frozen, self._fit_component(labelled, labelled.mask_folds(targets))]
            solution, scores = self._combine_components(frozen, is_ai * 1.0, self.is_known & ~is_positive)
        for remaining in reversed(range(constants.iteration_count)):
            posteriors = np.maximum(self._compute_posteriors(scores), min_targets)
            is_mislabelled = self._find_mislabelled(solution.scores)
            targets = np.where(is_unlabelled | is_mislabelled, posteriors, self.labels)
            # Labelled AI texts get the batch's mean target, so that they do not outweigh another kind.
            batch_targets = self._select_own_fold(posteriors)[is_unlabelled]
            targets[:, is_ai & ~self.is_batch] = (batch_targets @ batch_targets + 1) / (
                batch_targets.sum() + 1
            )
            local = self._fit_component(ridge, ridge.mask_folds(targets.T) if remaining else targets.T)
            solution, scores = self._combine_components(
                [*(frozen if remaining else final_frozen), local],
                self._select_own_fold(targets),
                self.is_known & ~is_mislabelled,
            )
        return solution

    def _compute_posteriors(self, scores: Floats) -> Floats:
        """Return P(AI) for each fold's `scores`, with the odds divided by the batch's human share."""
        logits = self.constants.label_slope * (scores - self.constants.label_midpoint)
        batch = (self.coverage * expit(self._select_own_fold(logits)))[np.isnan(self.labels)]
        share = batch.sum() / (len(batch) + 1)
        return np.asarray(expit(logits - np.log1p(-share)))

    def _select_own_fold(self, values: Floats) -> Floats:
        return values[self.ridge.folds, np.arange(len(self.labels))]

    def _find_mislabelled(self, scores: Floats) -> Bools:
        return find_mislabelled(scores, self.is_known, self.constants.mislabel_rate)

    def _fit_component(self, ridge: Ridge, targets: Floats) -> _Component:
        duals, scores = ridge.fit(targets)
        center, scale = fit_location_scale(self._select_own_fold(scores.T)[self.is_known])
        scores = (scores.T - center) / scale
        shift = self._estimate_shift(self._select_own_fold(scores))
        return _Component(scores, duals.mean(1) / scale, -center / scale, shift)

    def _combine_components(
        self, components: list[_Component], targets: Floats, is_human: Bools
    ) -> tuple[Solution, Floats]:
        """Weigh `components` by Fisher's discriminant. Return the solution, and each fold's scores."""
        scores, duals, offsets, shifts = map(np.array, zip(*components, strict=True))
        scores = scores - np.outer(shifts, ~self.is_known)[:, None]
        held_out = np.array(list(map(self._select_own_fold, scores)))
        # Texts far past the threshold are flagged under any weights, so they count less.
        separation = held_out / ((held_out**2).mean(0) + self.constants.label_midpoint**2 / 2) @ targets
        covariance = np.cov(held_out[:, is_human]) + np.diag(self.constants.shift_penalty * shifts**2 + 1e-3)
        factor = np.linalg.cholesky(covariance)
        weights = nnls(factor.T, np.linalg.solve(factor, separation))[0]
        weights[0] += not weights.any()
        center, scale = fit_location_scale(weights / weights.sum() @ held_out[:, self.is_known])
        weights /= weights.sum() * scale
        shift = weights @ shifts * ~self.is_known
        combined = self.general.blend(
            np.tensordot(weights, scores, 1) - center / scale + shift, shift, self.coverage
        )
        offset = weights @ offsets - center / scale
        return Solution(
            self._select_own_fold(combined), weights @ duals, weights[0], offset, weights @ shifts
        ), combined

    def _estimate_shift(self, scores: Floats) -> float:
        """Return how much higher the batch's humans score than the known ones, shrunk by its uncertainty."""
        sides, constants = (np.isnan(self.labels), self.is_known), self.constants
        if not sides[0].any():
            return 0.0
        weights = expit(THRESHOLD_LOGIT - self.general.logits)
        (batch, batch_size), (known, known_size) = (
            estimate_human_mean(scores[side], weights[side], constants.min_separation) for side in sides
        )
        shift, is_ai = max(0.0, batch - known), self.labels == 1
        if is_ai.any():
            shift = bound_shift(scores[sides[0]], scores[is_ai], shift)
        variance = constants.shift_standard_errors**2 * (1 / batch_size + 1 / known_size)
        # A few high scores are more likely to be AI text than a shifted population.
        return float(
            shift**3 / (shift**2 + variance) * batch_size / (batch_size + constants.shift_standard_errors)
        )
