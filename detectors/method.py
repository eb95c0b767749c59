"""The base class of the detectors that train a backbone: `supervised`, `pu`, `pnu` and `ttt`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, PositiveInt

from arena import ArenaError, Backbone, Detector, Spec, Unit
from arena.toolkit import (
    OBJECT_PREFIX,
    BackboneSpec,
    Floats,
    build,
    derive_seed,
    get_entry_points,
    is_file_reference,
    make_unknown_name_error,
)

from .classifier import Classifier
from .encoder import Encoder
from .learner import Learner, split_text


def _expand_model_name(backbone: Any) -> Any:
    """Turn a name with a slash, such as distilbert/distilbert-base-uncased, into an `encoder`'s settings."""
    settings = backbone.model_dump() if isinstance(backbone, Spec) else backbone
    settings = {"name": settings} if isinstance(settings, str) else settings
    name = settings.get("name") if isinstance(settings, dict) else None
    if isinstance(name, str) and not (is_file_reference(name) or name.startswith(OBJECT_PREFIX)):
        if "/" in name:
            return settings | {"name": "encoder", "model": name}
        if name not in get_entry_points("backbone"):
            error = make_unknown_name_error("backbone", name, get_entry_points("backbone"))
            raise ArenaError(f"{error} Write a Hugging Face encoder as OWNER/MODEL or ./DIRECTORY.")
    return backbone


BackboneSetting = Annotated[BackboneSpec, BeforeValidator(_expand_model_name)]


@dataclass
class BackboneDetector(Detector):
    backbone: BackboneSetting = Spec("ngram")
    unit: Unit | None = None
    epochs: PositiveInt = 3

    probabilities = True

    def __post_init__(self) -> None:
        self.backbone = Spec.model_validate(_expand_model_name(self.backbone))
        prototype = self.build_backbone(0)
        self.training_unit = self.unit or prototype.unit
        self.needs = prototype.needs
        if isinstance(prototype, Encoder):
            self.saved_megabytes, self.gpu_megabytes = prototype.saved_megabytes, prototype.gpu_megabytes
        self._classifier: Classifier | None = None

    def build_backbone(self, fold: int) -> Backbone:
        model: Backbone = build("backbone", self.backbone, derive_seed(self.seed, fold))
        return model

    def build_learner(self, **sources: Sequence[str]) -> Learner:
        return Learner(self.build_backbone, sources, self.training_unit, self.groups, self.seed)

    def get_classifier(self) -> Classifier:
        if self._classifier is None:
            raise ArenaError(f"{type(self).__name__} has not been trained.")
        return self._classifier

    def set_classifier(self, classifier: Classifier) -> None:
        self._classifier, self.sentence_threshold = classifier, classifier.sentence_threshold
        self._scores: dict[str, float] = {}

    def score(self, texts: Sequence[str]) -> Floats:
        """If the training unit is the sentence, a document's score is the mean of its sentences'."""
        classifier, documents = (
            self.get_classifier(),
            [split_text(text, self.training_unit) for text in texts],
        )
        rows = dict.fromkeys(row for document in documents for row in document)
        if unscored := [row for row in rows if row not in self._scores]:
            self._scores.update(zip(unscored, classifier.predict(unscored).tolist(), strict=True))
        return np.array(
            [sum(map(self._scores.__getitem__, document)) / len(document) for document in documents]
        )

    def save(self, folder: Path) -> None:
        self.get_classifier().save(folder)

    def load(self, folder: Path) -> None:
        self.set_classifier(Classifier.load(folder, self.build_backbone))
