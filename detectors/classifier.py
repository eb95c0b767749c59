"""A trained classifier: one backbone, or one for each fold and the calibration of their mean."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy.special import logit

from arena import ArenaError, Backbone
from arena.toolkit import Floats, call_preserving_order, read_json, write_json
from arena.toolkit.stats import Platt

from .folds import hash_text


def compute_logits(p_ai: Floats) -> Floats:
    return np.asarray(logit(np.clip(p_ai, 1e-12, 1 - 1e-12)))


def call_backbone(model: Backbone, method: Literal["predict", "rank"], features: Any) -> Floats:
    """Return the P(AI) that `model` gives each row of `features`. Raise if it reorders an array in place."""
    is_array = isinstance(features, np.ndarray)
    argument = features.copy() if is_array else features
    p_ai: Floats = getattr(model, method)(argument)
    if is_array and argument.tobytes() != features.tobytes():
        before, after = (sorted(row.tobytes() for row in rows[:, None]) for rows in (features, argument))
        if before == after:
            raise ArenaError(
                f"{type(model).__name__}.predict() reordered its input in place. Work on a copy."
            )
    return p_ai


@dataclass(frozen=True)
class Classifier:
    models: Sequence[Backbone]
    calibration: Platt | None = None
    # A training text's hash -> its fold, whose model did not train on it and so scores it.
    fold_by_hash: Mapping[int, int] = field(default_factory=dict)
    sentence_threshold: float = 0.5

    def predict(self, texts: Sequence[str]) -> Floats:
        """Return P(AI) for each of `texts`."""
        features = call_preserving_order(self.models[0], "encode", texts)
        fold_scores = np.array([call_backbone(model, "predict", features) for model in self.models])
        if self.calibration is None:
            return np.asarray(fold_scores.mean(0))
        fold_logits = compute_logits(fold_scores)
        folds = np.array([self.fold_by_hash.get(hash_text(text), -1) for text in texts])
        out_of_fold_logits = fold_logits[folds, np.arange(len(texts))]
        return self.calibration(np.where(folds < 0, fold_logits.mean(0), out_of_fold_logits))

    def save(self, directory: Path) -> None:
        for fold, model in enumerate(self.models):
            (directory / str(fold)).mkdir()
            model.save(directory / str(fold))
        write_json(directory / "calibration.json", self.calibration and asdict(self.calibration))
        np.savez(
            directory / "folds.npz",
            texts=np.array([*self.fold_by_hash], np.int64),
            folds=[*self.fold_by_hash.values()],
            sentence_threshold=self.sentence_threshold,
        )

    @classmethod
    def load(cls, directory: Path, build_backbone: Callable[[int], Backbone]) -> Classifier:
        models = [build_backbone(fold) for fold, _ in enumerate(directory.glob("[0-9]"))]
        for fold, model in enumerate(models):
            model.load(directory / str(fold))
        calibration = read_json(directory / "calibration.json")
        with np.load(directory / "folds.npz", allow_pickle=False) as stored:
            fold_by_hash = dict(zip(stored["texts"].tolist(), stored["folds"].tolist(), strict=True))
            sentence_threshold = float(stored.get("sentence_threshold", 0.5))  # absent before format 3
        return cls(models, calibration and Platt(**calibration), fold_by_hash, sentence_threshold)
