"""A backbone and its training texts, split so that no model scores a text that it trained on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from arena import Backbone, Label, Term, Unit
from arena.toolkit import Floats, Ints, call_preserving_order
from arena.toolkit.stats import Platt
from arena.toolkit.text import split_scorable_sentences

from .classifier import Classifier, call_backbone, compute_logits
from .folds import FOLDS, assign_folds, hash_text

_SENTENCE_CALIBRATION_DOCUMENTS = 100  # of each label


@dataclass(frozen=True)
class LossTerm:
    """A term of the loss, as row indices of the learner."""

    rows: Ints
    label: Label
    weight: float
    oversampled: bool = False


def split_text(text: str, unit: Unit) -> tuple[str, ...]:
    return split_scorable_sentences(text) if unit == "sentence" else (text,)


class Learner:
    """Splits documents into four folds, with all of a document's sentences in one.

    A backbone that memorises is cross-fitted: each fold has a model, trained on the other three. Every row
    then both trains and calibrates, and is scored only by the model that never saw it. Any other backbone
    has one model: fold 0 calibrates, and the rest train.
    """

    def __init__(
        self,
        build_backbone: Callable[[int], Backbone],
        sources: Mapping[str, Sequence[str]],
        unit: Unit,
        groups: Mapping[str, int],
        seed: int,
    ) -> None:
        """`sources` names lists of documents. Each `unit` of a document becomes a row."""
        self._models = [build_backbone(0)]
        self.is_cross_fitted = self._models[0].memorises
        if self.is_cross_fitted:
            self._models += map(build_backbone, range(1, FOLDS))
        document_folds = assign_folds(sources, groups, seed)
        document_rows = [split_text(text, unit) for texts in sources.values() for text in texts]
        row_counts = [len(rows) for rows in document_rows]
        document_sources = np.repeat(list(sources), [len(texts) for texts in sources.values()])
        self._folds = np.repeat(np.concatenate(list(document_folds.values())), row_counts)
        self._sources = np.repeat(document_sources, row_counts)
        self._texts = [row for rows in document_rows for row in rows]
        self._features = call_preserving_order(self._models[0], "encode", self._texts)
        self._unit = unit
        self._last_terms: Sequence[LossTerm] = []

    def get_rows(self, source: str) -> Ints:
        return np.flatnonzero(self._sources == source)

    def get_training_rows(self, source: str) -> Ints:
        rows = self.get_rows(source)
        return rows if self.is_cross_fitted else rows[self._folds[rows] != 0]

    def get_calibration_rows(self, source: str) -> Ints:
        rows = self.get_rows(source)
        return rows if self.is_cross_fitted else rows[self._folds[rows] == 0]

    def train_epoch(self, terms: Sequence[LossTerm]) -> None:
        """Train each model on `terms`, unless it would see only one label."""
        for fold, model in enumerate(self._models):
            model_terms = []
            for term in terms:
                rows = term.rows[self._folds[term.rows] != fold] if self.is_cross_fitted else term.rows
                if len(rows) and term.weight:
                    model_terms.append(Term(self._features[rows], term.label, term.weight, term.oversampled))
            if len({term.label for term in model_terms}) == 2:
                model.train(model_terms)
                self._last_terms = terms

    def predict_label(self, rows: Ints, label: Label) -> Floats:
        """Return the probability of `label` for each of `rows`, for ranking them."""
        p_ai = self._predict_out_of_fold("rank", self._features, rows, self._folds[rows])
        return p_ai if label == "ai" else 1 - p_ai

    def build_classifier(self) -> Classifier:
        """Calibrate the models on the last epoch's terms.

        A model that memorises is biased toward the larger class on new texts, so it is Platt-scaled.
        """
        if not self._last_terms:
            return Classifier(self._models)
        label_rows = [
            np.concatenate([term.rows for term in self._last_terms if term.label == label and term.weight])
            for label in ("human", "ai")
        ]
        calibration, fold_by_hash, sentence_threshold = None, {}, 0.5
        if self.is_cross_fitted:
            calibration = Platt.fit(*(compute_logits(self.predict_label(rows, "ai")) for rows in label_rows))
            fold_by_hash = dict(zip(map(hash_text, self._texts), self._folds.tolist(), strict=True))
        if self._unit == "document":
            sentence_threshold = self._fit_sentence_threshold(label_rows, calibration or Platt(0, 1, 0))
        return Classifier(self._models, calibration, fold_by_hash, sentence_threshold)

    def _fit_sentence_threshold(self, label_rows: list[Ints], calibration: Platt) -> float:
        """Return the score at which a sentence is as likely AI as human.

        A model that was trained on documents shifts the scores of much shorter texts.
        """
        label_logits = []
        for rows in label_rows:
            sample = np.random.default_rng(0).permutation(rows)[:_SENTENCE_CALIBRATION_DOCUMENTS]
            documents = [split_scorable_sentences(self._texts[row]) for row in sample]
            sentences = [sentence for document in documents for sentence in document]
            features = call_preserving_order(self._models[0], "encode", sentences)
            folds = np.repeat(self._folds[sample], [len(document) for document in documents])
            p_ai = self._predict_out_of_fold("predict", features, np.arange(len(sentences)), folds)
            label_logits.append(compute_logits(p_ai))
        midpoint = Platt.fit(*label_logits).midpoint
        return float(np.clip(calibration(np.array(midpoint)), 1e-9, 1 - 1e-9))

    def _predict_out_of_fold(
        self, method: Literal["predict", "rank"], features: Any, rows: Ints, folds: Ints
    ) -> Floats:
        p_ai = np.empty(len(rows))
        for fold, model in enumerate(self._models):
            if len(indices := np.flatnonzero((folds == fold) | (not self.is_cross_fitted))):
                p_ai[indices] = call_backbone(model, method, features[rows[indices]])
        return p_ai
