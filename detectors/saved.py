"""A trained detector from a stored run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from arena import ArenaError, Capabilities, Detector, DetectorWrapper
from arena.toolkit.runs import RunPath, StoredLane

_TRAINING_METHODS = ("fit", "observe", "adapt", "ask", "save", "load")


@dataclass
class Saved(DetectorWrapper):
    """A run's trained detector, frozen as it was.

    Args:
        run: A lane's directory, for its last model, or one of the directories in its models/.
        trust: Allow the plug-in files that the run names.
    """

    run: RunPath
    trust: bool = False

    cross_fitted = False
    remembers = False
    effort = 1

    def __post_init__(self) -> None:
        self._lane = StoredLane.locate(self.run)

    def build_inner(self) -> Detector:
        detector = self._lane.load_detector(self.trust, "detector.trust")
        if detector.capabilities.share:
            raise ArenaError(f"The lane '{self._lane.name}' estimates shares, and scores no text.")
        return detector

    @cached_property
    def capabilities(self) -> Capabilities:
        disabled: dict[str, Any] = dict.fromkeys(_TRAINING_METHODS, False)
        return replace(super().capabilities, **disabled)

    def fit(self, human: Sequence[str], ai: Sequence[str]) -> None:
        """Learn nothing."""

    def trained_on(self, texts: Sequence[str]) -> set[str]:
        capabilities = self.inner.capabilities
        adapts = capabilities.adapt or capabilities.observe or capabilities.ask
        parts = ["train", "batch" if adapts else "train and batch"]
        parts += ["practice"] if capabilities.observe else []
        return self._lane.find_texts_in_splits(parts, texts) | self.inner.trained_on(texts)
