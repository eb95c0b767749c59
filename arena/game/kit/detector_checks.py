"""The conformance checks of detectors, and what all checks share. Each returns the problem, or None."""

import inspect
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from arena.core.arrays import Floats
from arena.core.context import use_context
from arena.core.errors import BudgetExhausted, Halt
from arena.core.memory import load_memory, save_memory
from arena.core.meter import Meter
from arena.core.players.detector import Detector, Label, Query
from arena.core.players.player import call_preserving_order
from arena.core.players.registry import Spec, build
from arena.core.progress import emit_notice
from arena.core.seeds import shuffle_texts
from arena.eval.metrics import compute_auc
from arena.eval.release import score_and_validate
from arena.eval.training import train
from arena.game.oracle import BatchAnnotator

Check = Callable[[], str | None]
_EDGE_CASE_TEXTS = [
    "Hi",
    "W\u0435 w\u200bon \U0001f389",
    "I am sorry.\n\n=1+1 [bold] {text}",
    "A long text goes on. " * 200,
]
_TEST_TEXT_COUNT = 20  # of each label


class NotApplicable(Exception):
    """The player does not have what this check is about."""


@dataclass(frozen=True)
class Sample:
    human: list[str]
    ai: list[str]
    corpus: pd.DataFrame

    def train_detector(self, spec: Spec, labels: int = 3, memory: dict[str, Any] | None = None) -> Detector:
        """Return the detector, trained with every input that a game can give it."""
        human, ai = self.human[_TEST_TEXT_COUNT:80], self.ai[_TEST_TEXT_COUNT:80]
        truth: dict[str, Label] = {text: "ai" if text in ai else "human" for text in human + ai}
        return train(
            build("detector", spec, seed=1),
            self.human[80:],
            self.ai[80:],
            shuffle_texts(human + ai),
            groups={text: index for index, text in enumerate(self.human + self.ai)},
            memory=memory,
            queries=[Query(human[0], False), Query(ai[0], True)],
            annotator=BatchAnnotator(truth, labels),
        )


def _compare_scores(first: Floats, second: Floats, problem: str) -> str | None:
    return None if np.allclose(first, second, rtol=1e-3, atol=1e-4, equal_nan=True) else problem


def check_zero_budget(paid: bool, work: Callable[[], object]) -> str | None:
    if not paid:
        raise NotApplicable("it forecasts no paid call")
    with use_context(meter=Meter(usd=0, tokens=0)):
        try:
            work()
        except Halt:
            return None
    return "It continued with a budget of 0. Make paid calls inside current_meter().charge()."


@dataclass
class DetectorChecks:
    spec: Spec
    sample: Sample

    def list_checks(self) -> dict[str, Check]:
        return {
            "methods": self.check_methods,
            "shape": self.check_shape,
            "direction": self.check_direction,
            "determinism": self.check_determinism,
            "row order": self.check_row_order,
            "save and load": self.check_save_and_load,
            "passages": self.check_passages,
            "memory": self.check_memory,
            "labels": self.check_labels,
            "budget": self.check_budget,
        }

    @cached_property
    def detector(self) -> Detector:
        return self.sample.train_detector(self.spec)

    @cached_property
    def texts(self) -> list[str]:
        return self.sample.human[:_TEST_TEXT_COUNT] + self.sample.ai[:_TEST_TEXT_COUNT]

    @cached_property
    def scores(self) -> Floats:
        return self._score_texts(self.detector, self.texts)

    def _score_texts(self, detector: Detector, texts: Sequence[str]) -> Floats:
        return score_and_validate(self.spec.label, detector, texts)

    def check_methods(self) -> str | None:
        """Detect scikit-learn signatures, which would train nothing or the wrong thing."""
        detector = build("detector", self.spec)
        if list(inspect.signature(detector.fit).parameters)[1:2] in (["y"], ["labels"]):
            return "fit(human, ai) gets two lists of texts, not texts and their labels."
        learns = detector.capabilities.fit or detector.capabilities.adapt
        if not learns and hasattr(detector, "train"):
            emit_notice("note", "Arena never calls train(). To learn, define fit(human, ai).")
        return None

    def check_shape(self) -> str | None:
        if np.isnan(self.scores).all():
            return "It scored none of the ordinary texts."
        self._score_texts(self.detector, _EDGE_CASE_TEXTS)
        return None

    def check_direction(self) -> str | None:
        """A weak detector passes. One that is reliably backwards does not."""
        human, ai = (side[~np.isnan(side)] for side in np.split(self.scores, 2))
        auc = compute_auc(human, ai) if len(human) and len(ai) else 0.5
        return f"Higher must mean AI, but its AUC is {auc:.2f}." if auc < 0.3 else None

    def check_determinism(self) -> str | None:
        again = self._score_texts(self.sample.train_detector(self.spec), self.texts)
        return _compare_scores(
            self.scores, again, "Two copies with one seed score differently. Use self.seed."
        )

    def check_row_order(self) -> str | None:
        """Use a new instance, so that neither a cache nor earlier texts can hide a dependence."""
        fresh = self.sample.train_detector(self.spec)
        alone = self._score_texts(fresh, self.texts[:1])
        rest = self._score_texts(fresh, self.texts[:0:-1])[::-1]
        return _compare_scores(
            self.scores, np.concatenate([alone, rest]), "A text's score depends on the other texts."
        )

    def check_save_and_load(self) -> str | None:
        saves, loads = self.detector.capabilities.save, self.detector.capabilities.load
        if not (saves or loads):
            raise NotApplicable("it has neither, so a resume trains it again")
        if saves != loads:
            return "It has only one of save and load."
        with tempfile.TemporaryDirectory() as directory:
            self.detector.save(Path(directory))
            if any(
                file.suffix in (".pkl", ".pickle", ".joblib", ".pt") for file in Path(directory).rglob("*")
            ):
                return "It saves a pickle, which would make a shared run unsafe to open."
            loaded = build("detector", self.spec, seed=1)
            loaded.load(Path(directory))
            return _compare_scores(
                self.scores, self._score_texts(loaded, self.texts), "It scores differently after loading."
            )

    def check_passages(self) -> str | None:
        if not self.detector.capabilities.passages:
            raise NotApplicable("it scores none")
        texts = [self.texts[0], *_EDGE_CASE_TEXTS]
        passages = call_preserving_order(self.detector, "passages", texts)
        inside = len(passages) == len(texts) and all(
            0 <= start < end <= len(text) and not np.isinf(value)
            for text, spans in zip(texts, passages, strict=True)
            for start, end, value in spans
        )
        return None if inside else "Each text needs a list of Passage(start, end, score) that lie inside it."

    def check_memory(self) -> str | None:
        """It must be data, and a new instance must be able to continue from it."""
        self.sample.train_detector(self.spec, memory=(memory := dict[str, Any]()))
        if not memory:
            raise NotApplicable("it keeps none")
        with tempfile.TemporaryDirectory() as directory:
            save_memory(file := Path(directory, "memory.npz"), memory)
            self._score_texts(self.sample.train_detector(self.spec, memory=load_memory(file)), self.texts)
        return None

    def check_labels(self) -> str | None:
        if not build("detector", self.spec).capabilities.ask:
            raise NotApplicable("it asks for none")
        try:
            self.sample.train_detector(self.spec, labels=1)
        except BudgetExhausted:
            return "It exceeded a budget of 1 label. Look at annotator.left first."
        return None

    def check_budget(self) -> str | None:
        paid = any(forecast.cap for forecast in self.detector.forecast(1, 100))
        return check_zero_budget(paid, lambda: self.detector.score(self.sample.human[-1:]))
