"""Builds a `Model` from labelled texts and a batch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from arena.toolkit import Bools, Floats, Ints
from arena.toolkit.text import count_words, is_english, split_words

from ..folds import hash_text
from ..general import THRESHOLD_LOGIT
from ..general.features import tokenize_in_chunks
from ..general.model import load_model, select_excluded_corpus
from .boilerplate import find_boilerplate
from .constants import LOGISTIC_SCALE, Constants
from .coverage import Coverage, compute_coverage
from .features import Features, Vocabulary, extract_features
from .model import DenseScaler, GeneralScorer, Model, fit_location_scale
from .ridge import Matrix, PartialRidge, Ridge, multiply_rows
from .self_training import SelfTrainer, estimate_human_mean, find_mislabelled

DEFAULT_FPR = 0.025  # of the known humans, at P(AI) = 0.5


@dataclass(frozen=True)
class TrainingSet:
    """Each array has an entry for each of `texts`.

    Attributes:
        labels: 0 for human, 1 for AI, NaN for unlabelled.
        is_known: Whether it is one of the known humans, who define the scale of the scores.
        is_batch: Whether it is from a batch, labelled or not.
        neural, neural_weights: Further dense features, and their weights relative to the stylometric ones.
    """

    texts: list[str]
    labels: Floats
    is_known: Bools
    is_batch: Bools
    groups: Ints
    neural: Floats
    neural_weights: Floats


def train_model(data: TrainingSet, known: Sequence[str], penalty: float, constants: Constants) -> Model:
    """Train on `data`. `known` are all the known humans, of whom `data` may hold a sample."""
    chunks, excluded_corpus = list(tokenize_in_chunks(data.texts)), select_excluded_corpus(data.texts)
    boilerplate = find_boilerplate(chunks, data.groups, constants)
    features = extract_features(data.texts, chunks, boilerplate, excluded_corpus)
    english = is_english(known)
    linear_model = load_model(excluded_corpus)
    logits = linear_model.compute_logit(features.means[:, 0], features.lengths[:, 0])

    columns, counts = np.unique_counts(features.ngrams.indices)
    idf = np.log((len(data.texts) + 1) / counts, dtype=np.float32)
    is_frequent = counts >= constants.min_shared_count
    vocabulary = Vocabulary(columns[is_frequent], np.sqrt(1 + idf[is_frequent]))
    ngrams = vocabulary.transform(features.ngrams)
    kernel = multiply_rows(ngrams, ngrams)
    groups = _group_near_duplicates(kernel, data, constants.duplicate_similarity)

    stylometry_count, dense = features.dense.shape[1], np.hstack([features.dense, data.neural])
    weights = constants.stylometry_weight * np.append(
        np.full(stylometry_count, 1 / stylometry_count), data.neural_weights
    )
    scaler = DenseScaler(dense.mean(0), dense.std(0) + 1e-3, weights)
    scaled = scaler.transform(dense)
    kernel += scaled @ scaled.T

    # Content words that `general` weighs heavily mark a style, so they count less as a topic.
    is_topical = (columns % 2 == 1) & (counts > 1)
    style = 2 * linear_model.weights[columns[is_topical]].astype(np.float32) * linear_model.scale
    # An AI label that `general` predicts says nothing about the neighbours that it takes for human.
    is_covering = data.is_known | (data.is_batch & ((data.labels == 0) | (logits < THRESHOLD_LOGIT)))
    estimator, support, is_voted_ai = Coverage.fit(
        Vocabulary(columns[is_topical], idf[is_topical] / (1 + style**2)),
        features.ngrams,
        np.where(is_covering, data.labels, np.nan),
        logits < 0,
        np.flatnonzero(data.is_known | data.is_batch),
        data.groups,
        constants.neighbor_count,
    )
    max_length = np.quantile(features.lengths[data.is_known, 0], 0.99)
    coverage = compute_coverage(support - constants.min_support, features.lengths[:, 0] / max_length)
    uncovered_mean = _estimate_uncovered_mean(logits, np.isnan(data.labels) * (1 - coverage), constants)
    general = _fit_general_scorer(features, data.is_known, excluded_corpus, uncovered_mean)

    penalty, labelled_count = penalty * constants.ridge_penalty, int(np.isfinite(data.labels).sum())
    has_ai, has_unlabelled = bool((data.labels == 1).any()), labelled_count < len(data.texts)
    partial_ridge = (
        PartialRidge(kernel, penalty, groups, labelled_count) if has_ai and has_unlabelled else None
    )
    ridge = Ridge(kernel, penalty, groups)
    trainer = SelfTrainer(
        data.labels,
        data.is_known,
        data.is_batch,
        general.score_texts(features, is_voted_ai),
        coverage,
        ridge,
        (partial_ridge or ridge) if has_ai else None,
        constants,
    )
    novelty_duals, novelty, novelty_cutoff = trainer.fit_novelty()
    is_novel, is_sampled = novelty >= novelty_cutoff, is_covering & data.is_batch & ~np.isnan(data.labels)
    solution = trainer.fit(trainer.corroborate_novelty(is_novel, is_sampled))

    fingerprints, scores = np.array(list(map(hash_text, data.texts))), solution.scores
    is_mislabelled = find_mislabelled(scores, data.is_known, constants.mislabel_rate)
    threshold = np.quantile(scores[data.is_known & ~is_mislabelled], 1 - DEFAULT_FPR, method="higher") + 1e-6
    is_outside, duals = (coverage < 0.5) | is_novel, np.column_stack([solution.duals, novelty_duals])
    unusual = [data.texts[row] for row in np.flatnonzero(data.is_batch & is_outside & (scores < threshold))]
    return Model(
        boilerplate=boilerplate,
        general=general,
        vocabulary=vocabulary,
        scaler=scaler,
        coverage=estimator,
        min_support=constants.min_support,
        max_length=max_length,
        general_weight=solution.general_weight,
        ngram_weights=ngrams.T @ duals,
        dense_weights=scaled.T @ duals,
        offset=solution.offset,
        shift=solution.shift,
        threshold=threshold,
        novelty_cutoff=novelty_cutoff,
        fingerprints=fingerprints,
        held_out=np.column_stack([scores, is_outside]),
        known=np.array(list(map(hash_text, known))),
        mislabelled=fingerprints[is_mislabelled],
        unusual_marks=_describe_texts(unusual, known),
        has_evidence=english or has_ai,
    )


def _group_near_duplicates(cosines: Matrix, data: TrainingSet, min_excess: float) -> Ints:
    """Merge the groups of texts whose cosine exceeds that of a known human's typical nearest neighbour."""
    typical = np.median(np.partition(cosines[data.is_known][:, data.is_known], -2, axis=1)[:, -2])
    is_linked = (cosines > typical + min_excess * (1 - typical)) | (data.groups[:, None] == data.groups)
    return np.asarray(connected_components(sparse.csr_array(is_linked), directed=False)[1])


def _fit_general_scorer(
    features: Features, is_known: Bools, excluded_corpus: str, uncovered_mean: float
) -> GeneralScorer:
    mean, deviation = fit_location_scale(features.means[is_known, 0])
    token_variance = float(np.median(features.variances[is_known])) + 1e-9
    text_variance = max(0.0, deviation**2 - token_variance / float(np.median(features.lengths[is_known, 0])))
    return GeneralScorer(excluded_corpus, mean, text_variance, token_variance, uncovered_mean)


def _estimate_uncovered_mean(logits: Floats, weights: Floats, constants: Constants) -> float:
    """Return the mean of `logits` among the uncovered humans, within `constants.uncovered_logits`."""
    weights, (low, high) = weights * expit(THRESHOLD_LOGIT - logits), constants.uncovered_logits
    mean, size = estimate_human_mean(logits / LOGISTIC_SCALE, weights, constants.min_separation)
    excess = np.clip(LOGISTIC_SCALE * mean, low, high) - low
    return float(low + excess * size / (size + constants.shift_standard_errors**2))


def _describe_texts(texts: Sequence[str], known: Sequence[str]) -> str:
    """Return the words that most distinguish `texts` from `known`, and the median lengths of both."""
    if not texts:
        return "a topic or a style that the known texts lack"
    samples = texts[:100], known[:100]
    counts, known_counts = (
        Counter(word for text in sample for word in sorted(set(split_words(text[:2000]))))
        for sample in samples
    )
    words = sorted(counts, key=lambda word: counts[word] / (1 + known_counts[word]), reverse=True)[:6]
    length, known_length = (np.median(list(map(count_words, sample))) for sample in samples)
    quoted = ", ".join(f'"{word}"' for word in words)
    return f"{quoted}; about {length:,.0f} words, where the known texts have {known_length:,.0f}"
