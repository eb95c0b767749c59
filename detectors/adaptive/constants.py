"""Every tuned constant of `adaptive`. `benchmarks/detection.py --ablate` measures each."""

from dataclasses import dataclass

LOGISTIC_SCALE = 1.7  # not tuned: expit(1.7 * z) approximates the normal CDF


@dataclass(frozen=True)
class Constants:
    """Scores are z-scores among the known humans.

    Attributes:
        min_shared_count: An n-gram in so many texts is a feature, and a 10-gram in so many is boilerplate.
        affix_share: An opening or an ending that this share of the texts have is boilerplate too.
        stylometry_weight: The dense features' share of the kernel, relative to the n-grams'.
        ridge_penalty: The L2 penalty of the local model, whose n-gram vectors have unit length.
        duplicate_similarity: Texts this far from the typical cosine towards 1 are held out together.
        iteration_count: Rounds of self-training.
        label_midpoint: The score at which a pseudo-label is 0.5.
        label_slope: The logistic slope of the pseudo-labels.
        min_separation: How far above the batch's humans its AI texts are assumed to lie, at least.
        shift_standard_errors: A shift of so many standard errors is shrunk by half.
        shift_penalty: The weight of a score's squared shift in its variance, when the scores are combined.
        neighbor_count: The topical neighbours from which a text's coverage is estimated.
        min_support: The topical support, 1 for a typical known human, under which a text has no coverage.
        uncovered_logits: The range of the mean log-odds that `general` gives an unknown human population.
        mislabel_rate: The false discovery rate at which known humans are declared mislabelled.
    """

    min_shared_count: int = 4
    affix_share: float = 0.04
    stylometry_weight: float = 0.01
    ridge_penalty: float = 0.1
    duplicate_similarity: float = 0.25
    iteration_count: int = 4
    label_midpoint: float = 2.2
    label_slope: float = 1.5
    min_separation: float = 2.0
    shift_standard_errors: float = 4.0
    shift_penalty: float = 2.0
    neighbor_count: int = 20
    min_support: float = -0.1
    uncovered_logits: tuple[float, float] = (-1.4, 0.3)
    mislabel_rate: float = 0.18
