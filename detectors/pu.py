"""Positive-unlabelled (PU) learning by (TED)^n: transform, estimate and discard (Garg et al. 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveInt

from arena import ArenaError, Label
from arena.toolkit import Ints
from arena.toolkit.stats import estimate_bbe

from .folds import FOLDS
from .learner import Learner, LossTerm
from .method import BackboneDetector


@dataclass
class PU(BackboneDetector):
    """Positive-unlabelled learning: trains known text of one class (P) against the batch (U).

    Args:
        backbone: The classifier: `ngram`, `encoder`, a Hugging Face name with a slash, or a plug-in.
        unit: Train on each `sentence` or each `document`. By default, whichever suits the backbone.
        epochs: Rounds of discarding, training and estimating the positive share.
        positive: The class of the known text: `human`, or `ai` where human writing drifts.
        window: Learn from this many of the latest batches together. The paper uses one.
    """

    positive: Label = "human"
    window: PositiveInt = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.negative: Label = "ai" if self.positive == "human" else "human"
        self.labels = (self.positive,)
        self.remembers = self.window > 1
        self.alpha = 0.0  # the positive class's estimated share of U
        self._labelled_texts: dict[str, Sequence[str]] = {}

    def fit(self, human: Sequence[str], ai: Sequence[str]) -> None:
        texts_by_label = {"human": human, "ai": ai}
        self._labelled_texts = {label: texts_by_label[label] for label in self.labels}

    def adapt(self, batch: Sequence[str]) -> None:
        batch = self._pool_recent_batches(batch)
        if min(len(self._labelled_texts.get(self.positive, ())), len(batch)) < FOLDS:
            raise ArenaError(f"Adapting needs {FOLDS} known {self.positive} texts and a batch of {FOLDS}.")
        learner = self.build_learner(**self._labelled_texts, batch=batch)
        unlabelled = learner.get_training_rows("batch")
        calibration_rows = [learner.get_calibration_rows(source) for source in (self.positive, "batch")]
        self.alpha = 0.0
        for _ in range(self.epochs):
            # 1. Separate the alpha share of U that scores as most positive.
            if positive_count := round(self.alpha * len(unlabelled)):
                scores = learner.predict_label(unlabelled, self.positive)
                unlabelled = unlabelled[np.argsort(-scores, kind="stable")]
            likely_positive, likely_negative = np.split(unlabelled, [positive_count])
            # 2. Train one epoch.
            learner.train_epoch(self.build_loss_terms(learner, likely_positive, likely_negative))
            # 3. Estimate alpha again, by best-bin estimation on the calibration rows.
            self.alpha = estimate_bbe(
                *(learner.predict_label(rows, self.positive) for rows in calibration_rows)
            )
        self.set_classifier(learner.build_classifier())

    def build_loss_terms(
        self, learner: Learner, likely_positive: Ints, likely_negative: Ints
    ) -> list[LossTerm]:
        """Train P against `likely_negative`, and discard `likely_positive`."""
        return [
            LossTerm(learner.get_training_rows(self.positive), self.positive, 0.5),
            LossTerm(likely_negative, self.negative, 0.5),
        ]

    def _pool_recent_batches(self, batch: Sequence[str]) -> Sequence[str]:
        """Return the texts of the latest `window` batches, and keep in `memory` those that the next needs."""
        if not self.remembers:
            return batch
        memory = vars(self).setdefault("memory", {})  # unset where `adapt` is called outside a game
        batches = [*memory.get("batches", []), list(batch)]
        memory["batches"] = batches[1 - self.window :]
        return [text for texts in batches for text in texts]
