"""Makes a player class of an instance, a scoring function or a scikit-learn pipeline."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

from arena.core.errors import ArenaError

from .detector import Detector
from .player import Player


def adapt_to_detector(value: Any) -> Any:
    """Return a class for a player instance, a pipeline or a function, and any other `value` unchanged."""
    if inspect.isclass(value):
        return value
    if isinstance(value, Player):
        return _make_copying_class(value)
    if hasattr(value, "get_params") and hasattr(value, "fit"):
        return _make_pipeline_class(value)
    return type("Function", (Detector,), {"score": staticmethod(value)}) if callable(value) else value


def _make_copying_class(player: Any) -> type[Any]:
    """Return a class whose instances are deep copies of `player`, since each release starts untrained."""

    def copy_player(cls: type[Any]) -> Any:
        try:
            return copy.deepcopy(player)
        except TypeError as error:
            raise ArenaError(
                f"{type(player).__name__} cannot be copied ({error}). Pass its class instead."
            ) from None

    # The copy is no instance of the subclass, so it is not initialised again.
    attributes = {"__new__": copy_player, "__signature__": inspect.Signature()}
    return type(type(player).__name__, (type(player),), attributes)


def _make_pipeline_class(pipeline: Any) -> type[Detector]:
    """An unfitted `pipeline` is cloned and fitted for each release. A fitted one stays frozen."""
    from sklearn.base import clone

    class FrozenPipeline(Detector):
        model = pipeline
        probabilities = hasattr(pipeline, "predict_proba")

        def score(self, texts: Sequence[str]) -> Any:
            classes = [str(label).lower() for label in self.model.classes_]
            if set(classes) not in ({"0", "1"}, {"false", "true"}, {"ai", "human"}):
                raise ArenaError(
                    f"A pipeline's classes must be 0 and 1 (AI), or human and ai, not {classes}."
                )
            ai_index = 0 if classes[0] == "ai" else 1
            if self.probabilities:
                return self.model.predict_proba(texts)[:, ai_index]
            return self.model.decision_function(texts) * (1 if ai_index else -1)

    class TrainablePipeline(FrozenPipeline):
        def fit(self, human: Sequence[str], ai: Sequence[str]) -> None:
            parameters = pipeline.get_params()
            unseeded = [key for key in parameters if key.endswith("random_state") and parameters[key] is None]
            self.model = clone(pipeline).set_params(**dict.fromkeys(unseeded, self.seed))
            self.model.fit([*human, *ai], [0] * len(human) + [1] * len(ai))

    return FrozenPipeline if hasattr(pipeline, "classes_") else TrainablePipeline
