"""The contract of the classifier inside `supervised`, `pu` and `pnu`."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arena.core.arrays import Floats

from .detector import Label, Unit
from .player import Player


@dataclass(frozen=True)
class Term:
    """One part of the loss: `weight` times the mean cross-entropy of some rows against `label`.

    Args:
        features: Rows of what the backbone's `encode` returned.
        label: `human` or `ai`.
        weight: The term's weight in the loss.
        oversampled: Its rows may repeat or be left over, and the epoch ends when another term runs out.
    """

    features: Any
    label: Label
    weight: float
    oversampled: bool = False


class Backbone(Player):
    """The classifier that `supervised`, `pu` and `pnu` train. `arena new backbone NAME` writes an example.

    Attributes:
        memorises: One call of `train` fits its rows fully, as a linear model's does. Such a model is
            cross-fitted, so that it never ranks a text that it was trained on.
        unit: Whether it learns best from each `sentence` or each `document`.
    """

    memorises: bool = False
    unit: Unit = "sentence"

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> Any:
        """Return a row of features for each of `texts`, indexable by an array of rows. It must not learn."""

    @abstractmethod
    def train(self, terms: Sequence[Term]) -> None:
        """Train for one epoch on the sum of the `terms`."""

    @abstractmethod
    def predict(self, features: Any) -> Floats:
        """Return P(AI) for each row of `features`, in the order given."""

    def rank(self, features: Any) -> Floats:
        """Return P(AI) for ordering `features` between epochs. It may be a faster, approximate `predict`."""
        return self.predict(features)

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the model into the empty `folder`, without pickle."""

    @abstractmethod
    def load(self, folder: Path) -> None:
        """Restore what `save` wrote into `folder`."""
