"""Positive-negative-unlabelled (PNU) learning: (TED)^n with labelled negatives, and nothing discarded."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat, PositiveFloat

from arena.toolkit import Ints

from .learner import Learner, LossTerm
from .pu import PU


@dataclass
class PNU(PU):
    """Positive-negative-unlabelled learning: learns from both labelled classes and from the batch.

    Args:
        backbone: The classifier: `ngram`, `encoder`, a Hugging Face name with a slash, or a plug-in.
        unit: Train on each `sentence` or each `document`. By default, whichever suits the backbone.
        epochs: Rounds of pseudo-labelling, training and estimating the positive share.
        positive: The class of the known text: `human`, or `ai` where human writing drifts.
        window: Learn from this many of the latest batches together. The paper uses one.
        positive_weight: The loss's weight on labelled text of the positive class (P).
        negative_weight: Its weight on labelled text of the other class (N).
        pseudo_positive_weight: Its weight on the part of the batch that looks most positive.
        pseudo_negative_weight: Its weight on the rest of the batch.
    """

    positive_weight: PositiveFloat = 0.25
    negative_weight: NonNegativeFloat = 0.25
    pseudo_positive_weight: NonNegativeFloat = 0.25
    pseudo_negative_weight: PositiveFloat = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        self.labels = ("human", "ai")

    def build_loss_terms(
        self, learner: Learner, likely_positive: Ints, likely_negative: Ints
    ) -> list[LossTerm]:
        return [
            LossTerm(learner.get_training_rows(self.positive), self.positive, self.positive_weight),
            LossTerm(
                learner.get_training_rows(self.negative),
                self.negative,
                self.negative_weight,
                oversampled=True,
            ),
            # A short pseudo-positive term must not end the epoch, so it is oversampled too.
            LossTerm(likely_positive, self.positive, self.pseudo_positive_weight, oversampled=True),
            LossTerm(likely_negative, self.negative, self.pseudo_negative_weight),
        ]
