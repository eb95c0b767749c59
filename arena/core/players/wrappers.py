"""Base classes of players that forward everything to an inner player."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from arena.core.meter import Forecast

from .detector import DECLARED_ATTRIBUTES, Annotator, Caution, Detector, Passage, Query, Unusual
from .evader import Census, Evader, Turn, Workload
from .move import Move
from .player import call_preserving_order
from .registry import Spec, build


class _ForwardedAttribute:
    """Reads the inner player's attribute, unless a subclass or an instance sets its own value."""

    def __init__(self, name: str, class_default: Any) -> None:
        self._name, self._class_default = name, class_default

    def __get__(self, wrapper: Any, owner: type) -> Any:
        return self._class_default if wrapper is None else getattr(wrapper.inner, self._name)


class DetectorWrapper(Detector):
    """A detector that forwards every method and attribute to `self.inner`. Override only what differs.

    A subclass declares the setting `detector`, or overrides `build_inner`.

    Example:
        @dataclass
        class LowerCase(DetectorWrapper):
            detector: DetectorSpec = Spec("pu")

            def score(self, texts):
                return self.inner.score([text.lower() for text in texts])
    """

    detector: Spec

    def build_inner(self) -> Detector:
        """Return a new instance of the wrapped detector."""
        inner: Detector = build("detector", self.detector, self.seed)
        return inner

    @cached_property
    def inner(self) -> Detector:
        return self.build_inner()

    def _defines_method(self, name: str) -> bool:
        overrides = getattr(type(self), name) is not getattr(DetectorWrapper, name)
        inner_defines: bool = getattr(self.inner.capabilities, name)
        return inner_defines if name in ("save", "load") else inner_defines or overrides

    def fit(self, human: Sequence[str], ai: Sequence[str]) -> None:
        self.inner.groups = self.groups
        self.inner.memory = getattr(self.inner, "memory", {}) | getattr(self, "memory", {})
        self.inner.fit(human, ai)
        self.memory = self.inner.memory

    def observe(self, queries: Sequence[Query]) -> None:
        self.inner.observe(queries)
        self.memory = self.inner.memory

    def adapt(self, batch: Sequence[str]) -> None:
        self.inner.adapt(batch)
        self.memory = self.inner.memory

    def ask(self, annotator: Annotator) -> None:
        self.inner.ask(annotator)
        self.memory = self.inner.memory

    def score(self, texts: Sequence[str]) -> ArrayLike:
        scores: ArrayLike = call_preserving_order(self.inner, "score", texts)
        return scores

    def passages(self, texts: Sequence[str]) -> Sequence[Sequence[Passage]]:
        return self.inner.passages(texts)

    def unusual(self, texts: Sequence[str], threshold: float) -> Sequence[Unusual | None]:
        return self.inner.unusual(texts, threshold)

    def find_mislabelled(self, human: Sequence[str]) -> set[str]:
        return self.inner.find_mislabelled(human)

    def caution(self, fpr: float) -> Caution | None:
        return self.inner.caution(fpr)

    def trained_on(self, texts: Sequence[str]) -> set[str]:
        return self.inner.trained_on(texts)

    def forecast(self, texts: int, tokens: float) -> list[Forecast]:
        return self.inner.forecast(texts, tokens)

    def save(self, folder: Path) -> None:
        self.inner.save(folder)

    def load(self, folder: Path) -> None:
        self.inner.load(folder)


class EvaderWrapper(Evader):
    """An evader that forwards every method and attribute to `self.inner`. Override only what differs.

    A subclass declares the setting `evader`, or overrides `build_inner`.
    """

    evader: Spec

    def build_inner(self) -> Evader:
        """Return a new instance of the wrapped evader."""
        inner: Evader = build("evader", self.evader, self.seed)
        return inner

    @cached_property
    def inner(self) -> Evader:
        return self.build_inner()

    def move(self, turn: Turn) -> Move:
        return self.inner.move(turn)

    def opening(self, census: Census) -> Move:
        return self.inner.opening(census)

    def trained_on(self, texts: Sequence[str]) -> set[str]:
        return self.inner.trained_on(texts)

    def forecast(self, workload: Workload) -> list[Forecast]:
        return self.inner.forecast(workload)


def _forward_attributes(wrapper: type, names: Sequence[str]) -> None:
    for name in (*names, "needs", "english_only"):
        setattr(wrapper, name, _ForwardedAttribute(name, getattr(wrapper, name)))


_forward_attributes(DetectorWrapper, (*DECLARED_ATTRIBUTES, "sentence_threshold"))
_forward_attributes(EvaderWrapper, ("practises", "queries_each_text"))
