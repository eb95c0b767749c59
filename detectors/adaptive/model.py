"""A trained `adaptive`: `general`, a local linear model, and the weights that combine them."""

from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from arena.toolkit import Bools, Floats, Ints

from ..general.model import SEGMENT_LENGTH, load_model
from ..general.spans import compute_scan_penalty
from ..grams import Hashes
from .constants import LOGISTIC_SCALE
from .coverage import Coverage, compute_coverage
from .features import Features, Vocabulary

MODEL_FILE = "adaptive.npz"
_VOTED_SCORE = 6  # above any threshold that a feasible number of known humans gives


def fit_location_scale(values: Floats) -> tuple[float, float]:
    """Return the median and a standard deviation of `values` that outliers do not inflate."""
    low, median, high = np.quantile(values, [0.16, 0.5, 0.84])
    return median, (high - low) / 2 + 1e-9


class GeneralScores(NamedTuple):
    """What `general` gives each text.

    Attributes:
        logits: The log-odds of AI.
        standardized: A z-score among the known humans.
        universal: A z-score that holds for unknown populations too.
        floor: That of its top window, or more if its nearest labelled texts are all AI.
    """

    logits: Floats
    standardized: Floats
    universal: Floats
    floor: Floats

    def blend(self, adapted: Floats, shift: Floats, coverage: Floats) -> Floats:
        """Trust `adapted` in proportion to `coverage`. `shift` lowers it to `universal` at most."""
        adapted = np.maximum(adapted - shift, np.minimum(adapted, self.universal))
        return np.asarray(np.maximum(coverage * adapted + (1 - coverage) * self.universal, self.floor))


@dataclass(frozen=True)
class GeneralScorer:
    """Converts the mean token contribution of a span to a z-score among the known humans, at any length.

    Attributes:
        mean: The known humans' mean contribution.
        text_variance, token_variance: Its variance between texts, and between the tokens of one text.
        uncovered_mean: The log-odds of humans of an unknown population.
    """

    excluded_corpus: str
    mean: float
    text_variance: float
    token_variance: float
    uncovered_mean: float

    def compute_logit(self, means: Any, lengths: Any) -> Any:
        return load_model(str(self.excluded_corpus)).compute_logit(means, lengths)

    def standardize(self, means: Any, lengths: Any) -> Any:
        variances = self.text_variance + self.token_variance / np.minimum(lengths, SEGMENT_LENGTH)
        return (means - self.mean) / np.sqrt(variances)

    def score_spans(self, means: Any, lengths: Any, text_lengths: Any) -> Any:
        """Return a z-score that holds both for the known humans and for an unknown population."""
        universal = (self.compute_logit(means, lengths) - self.uncovered_mean) / LOGISTIC_SCALE
        penalties = compute_scan_penalty(text_lengths, lengths) / LOGISTIC_SCALE
        return np.minimum(universal, self.standardize(means, lengths)) - penalties

    def score_texts(self, features: Features, is_voted_ai: Bools) -> GeneralScores:
        means, lengths = features.means, features.lengths
        spans = self.score_spans(means, lengths, lengths[:, :1])
        windows = spans.max(1, where=lengths < lengths[:, :1], initial=-np.inf)
        return GeneralScores(
            self.compute_logit(means[:, 0], lengths[:, 0]),
            self.standardize(means[:, 0], lengths[:, 0]),
            spans[:, 0],
            np.where(is_voted_ai, np.maximum(windows, _VOTED_SCORE), windows),
        )


@dataclass(frozen=True)
class DenseScaler:
    """Maps dense features to clipped z-scores and their magnitudes, since either extreme can be a signal."""

    means: Floats
    deviations: Floats
    weights: Floats

    def transform(self, dense: Floats) -> NDArray[np.float32]:
        scores = ((dense - self.means) / self.deviations).clip(-3, 3)
        scaled = np.hstack([scores, np.abs(scores) - np.sqrt(2 / np.pi)]) * np.tile(np.sqrt(self.weights), 2)
        return np.column_stack([scaled, np.ones(len(dense))]).astype(np.float32)


@dataclass(frozen=True)
class Model:
    """Scores a new text, and stores the held-out results of the training texts.

    Attributes:
        ngram_weights, dense_weights: A column for the local score, and one for the novelty score.
        shift: How much higher the batch's humans score than the known ones.
        threshold: The score at which P(AI) is 0.5.
        fingerprints, held_out: The training texts, and the row that `evaluate` would give each.
        known, mislabelled: The fingerprints of the known humans, and of those that look like AI text.
        unusual_marks: A description of the batch's unusual texts.
        has_evidence: Whether `general` or labelled AI text applies to the language.
    """

    boilerplate: Hashes
    general: GeneralScorer
    vocabulary: Vocabulary
    scaler: DenseScaler
    coverage: Coverage
    min_support: float
    max_length: float
    general_weight: float
    ngram_weights: Floats
    dense_weights: Floats
    offset: float
    shift: float
    threshold: float
    novelty_cutoff: float
    fingerprints: Ints
    held_out: Floats
    known: Ints
    mislabelled: Ints
    unusual_marks: str
    has_evidence: bool

    def evaluate(self, features: Features, fingerprints: list[int]) -> Floats:
        """Return a row for each new text: its score, and 1 if it is uncovered or novel."""
        support, is_voted_ai = self.coverage.estimate(features.ngrams)
        coverage = compute_coverage(support - self.min_support, features.lengths[:, 0] / self.max_length)
        general = self.general.score_texts(features, is_voted_ai)
        local, novelty = (
            self.vocabulary.transform(features.ngrams) @ self.ngram_weights
            + self.scaler.transform(features.dense) @ self.dense_weights
        ).T
        shift = self.shift * ~np.isin(fingerprints, self.known)
        scores = general.blend(
            self.general_weight * general.standardized + local + self.offset, shift, coverage
        )
        return np.column_stack([scores, (coverage < 0.5) | (novelty >= self.novelty_cutoff)])

    def compute_probability(self, scores: Any) -> Any:
        return expit(LOGISTIC_SCALE * (scores - self.threshold))

    def save(self, directory: Path) -> None:
        np.savez(directory / MODEL_FILE, **_flatten_fields(self, ""))

    @classmethod
    def load(cls, directory: Path) -> Model:
        with np.load(directory / MODEL_FILE) as arrays:
            model: Model = _restore_fields(cls, arrays, "")
        return model


def _flatten_fields(value: Any, key: str) -> dict[str, Any]:
    if isinstance(value, sparse.csr_array):
        return {f"{key}.{name}": getattr(value, name) for name in ("data", "indices", "indptr", "shape")}
    if not is_dataclass(value):
        return {key: value}
    parts = (_flatten_fields(getattr(value, field.name), f"{key}.{field.name}") for field in fields(value))
    return {name: array for part in parts for name, array in part.items()}


def _restore_fields(field_type: Any, arrays: Any, key: str) -> Any:
    if field_type is sparse.csr_array:
        *parts, shape = (arrays[f"{key}.{name}"] for name in ("data", "indices", "indptr", "shape"))
        return sparse.csr_array(tuple(parts), tuple(shape))
    if key in arrays:
        return arrays[key][()]
    return field_type(*(_restore_fields(f.type, arrays, f"{key}.{f.name}") for f in fields(field_type)))
