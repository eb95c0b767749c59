"""Registers Python objects as players, under names that can be stored in settings."""

import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from arena.core.context import get_context, use_context

from .callable_detectors import adapt_to_detector
from .detector import Detector
from .evader import Evader
from .humanizer import Humanizer
from .player import Player
from .plugin_ref import OBJECT_PREFIX
from .registry import Spec


class ObjectRegistrar:
    """Names each object `python:Label`, which the registry resolves inside `scope_object_players`."""

    def __init__(self) -> None:
        self._label_counts: Counter[str] = Counter()

    def as_data(self, value: Any) -> Any:
        """Return the setting `value` with each player object in it replaced by its name."""
        if isinstance(value, Spec) and value._class:
            value = value.settings | {"name": value._class}
        if isinstance(value, Spec | dict):
            return {name: self.as_data(entry) for name, entry in dict(value).items()}
        if isinstance(value, list | tuple):
            return [self.as_data(entry) for entry in value]
        if not inspect.isclass(player := _adapt_to_class(value)):
            return value
        label = getattr(value, "__name__", type(value).__name__).strip("<>")
        self._label_counts[label] += 1
        suffix = f"-{self._label_counts[label]}" if self._label_counts[label] > 1 else ""
        get_context().objects[name := OBJECT_PREFIX + label + suffix] = player
        return name


@contextmanager
def scope_object_players() -> Iterator[None]:
    """Decorate a command, so that the objects it registers can be loaded until it ends, and only by it."""
    with use_context(objects={}):
        yield


def _adapt_to_class(value: Any) -> Any:
    if callable(value) and not (inspect.isclass(value) or isinstance(value, Player) or hasattr(value, "fit")):
        # The setting that a function is passed as decides which of these methods is called.
        methods: dict[str, Any] = dict.fromkeys(("score", "move", "rewrite"), staticmethod(value))
        return type("Function", (Detector, Evader, Humanizer), methods | {"forecast": lambda *_: []})
    return adapt_to_detector(value)
