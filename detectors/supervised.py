"""The supervised baseline."""

from collections.abc import Sequence

from arena import ArenaError

from .learner import LossTerm
from .method import BackboneDetector


class Supervised(BackboneDetector):
    """Learns from labelled human and AI text, and is then frozen.

    Args:
        backbone: The classifier: `ngram`, `encoder`, a Hugging Face name with a slash, or a plug-in.
        unit: Train on each `sentence` or each `document`. By default, whichever suits the backbone.
        epochs: Passes over the texts. A backbone that fits fully in one takes only one.
    """

    def fit(self, human: Sequence[str], ai: Sequence[str]) -> None:
        if not (human and ai):
            raise ArenaError("Supervised training needs both human and AI text.")
        learner = self.build_learner(human=human, ai=ai)
        for _ in range(1 if learner.is_cross_fitted else self.epochs):
            learner.train_epoch([LossTerm(learner.get_rows(label), label, 0.5) for label in ("human", "ai")])
        self.set_classifier(learner.build_classifier())
