"""Scores the models that Arena 0.2.0 and 0.3.0 saved. Every number here is part of those formats."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import sparse
from scipy.special import expit, ndtri
from sklearn.preprocessing import normalize

from arena import Caution, Detector, Unusual
from arena.toolkit import Floats, read_json
from arena.toolkit.stats import Platt

from ..folds import hash_text
from ..general.features import tokenize_in_chunks
from ..grams import BITS, Kind, Tokens, hash_to_column
from .boilerplate import mask_boilerplate
from .stylometry import FEATURE_COUNT, compute_stylometry

NeuralFeatures = Callable[[Sequence[str]], tuple[Floats, Floats]]  # returns the features and their weights
_VIEWS_0_2 = ("word,word word", "form,form form,form form form", "word form,form word", "stem,tail,tail head")
_VIEWS_0_3 = (
    *("word", "stem", "word word", "form form form"),
    *("word form,form word", "word kind word", "kind kind kind kind"),
)


def load_legacy_detector(directory: Path, compute_neural: NeuralFeatures) -> Detector:
    return (_Release02 if (directory / "verdict.json").exists() else _Release03)(directory, compute_neural)


def _build_features(tokens: Tokens, views: Sequence[str], neural: Floats, scaler: Sequence[Any]) -> Any:
    """Return unit TF-IDF vectors of each of `views`, the scaled dense features, and a constant 1."""
    ngrams, idf, means, deviations, weights = scaler
    blocks = []
    for index, view in enumerate(views):
        is_in_view = ngrams >> BITS == index
        present = tokens.build_presence_matrix(
            [tokens.hash_ngrams(*fields.split()) for fields in view.split(",")]
        )
        block = sparse.csr_array(present[:, ngrams[is_in_view] % (1 << BITS)] * idf[is_in_view])
        blocks.append(normalize(block) if block.nnz else block)
    scores = ((np.hstack([compute_stylometry(tokens), neural]) - means) / deviations).clip(-3, 3)
    dense = np.hstack([scores, np.abs(scores) - 0.8]) * np.tile(np.sqrt(weights), 2)
    return sparse.hstack([*blocks, np.column_stack([dense, np.ones(len(dense))])], format="csr")


class _Release02(Detector):
    def __init__(self, directory: Path, compute_neural: NeuralFeatures) -> None:
        self._metadata, self._compute_neural = read_json(directory / "verdict.json"), compute_neural
        self._ngrams = sparse.load_npz(directory / "grams.npz").tocoo()
        with np.load(directory / "weights.npz") as file:
            self._arrays = dict(file)
        self._calibrate = Platt(*map(self._metadata["calibration"].get, ("centre", "slope", "offset")))

    def score(self, texts: Sequence[str]) -> Floats:
        arrays, ngrams, (neural, weights) = self._arrays, self._ngrams, self._compute_neural(texts)
        weights = 0.1 * np.append(np.full(FEATURE_COUNT, 1 / FEATURE_COUNT), weights)
        scaler = ngrams.row << BITS | ngrams.col, ngrams.data, arrays["centre"], arrays["spread"], weights
        fold_scores = _build_features(Tokens(texts), _VIEWS_0_2, neural, scaler) @ arrays["weights"]
        held_out = dict(zip(arrays["texts"].tolist(), arrays["scores"].tolist(), strict=True))
        scores = [
            held_out.get(key, row[key % len(row)] if key in arrays["spare"] else row.mean())
            for key, row in zip(map(hash_text, texts), fold_scores, strict=True)
        ]
        return self._calibrate(np.array(scores, float))

    def caution(self, fpr: float) -> Caution | None:
        reason, humans = self._metadata["doubt"], self._metadata["new_humans"]
        if not humans:
            return Caution(np.inf, f"Flags are withheld, as {reason}.") if reason else None
        floor = max(humans["lowest_ai"], humans["centre"] - 1.25 * humans["spread"] * ndtri(fpr))
        message = f"Only texts like the labelled AI text are flagged, as {reason}."
        return Caution(float(self._calibrate(np.array(floor))), message)


class _Release03(Detector):
    def __init__(self, directory: Path, compute_neural: NeuralFeatures) -> None:
        with np.load(directory / "model.npz") as file:
            self._arrays = {key.removeprefix("."): array for key, array in file.items()}
        self._compute_neural = compute_neural

    def score(self, texts: Sequence[str]) -> Floats:
        return self._calibrate(self._evaluate(texts)[0])

    def unusual(self, texts: Sequence[str], threshold: float) -> list[Unusual | None]:
        reasons, group_marks = [], [*self._arrays["groups.marks"].tolist(), ""]
        for score, allowance, group in self._evaluate(texts).T:
            marks = group_marks[int(group)]
            if self._calibrate(score - allowance) >= threshold:
                marks = ""
            elif self._calibrate(score) >= threshold:
                marks = marks or "topics or habits that the known texts do not cover"
            reasons.append(Unusual(marks) if marks else None)
        return reasons

    def caution(self, fpr: float) -> Caution | None:
        if self._arrays["confounded"]:
            return Caution(
                -np.inf, "Only the known AI texts cover many of the topics, so `fpr` may not hold."
            )
        has_evidence = self._arrays["weights"][:, 0].any()
        return None if has_evidence else Caution(np.inf, "Flags are withheld, as it had no labelled AI text.")

    def _calibrate(self, scores: Any) -> Floats:
        midpoint, slope = self._arrays["logistic"]
        return np.asarray(expit(slope * (scores - midpoint)))

    def _evaluate(self, texts: Sequence[str]) -> Floats:
        """Return the rows score, threshold allowance and group index, with a column for each of `texts`."""
        chunks = (self._evaluate_chunk(texts[rows], tokens) for rows, tokens in tokenize_in_chunks(texts))
        results = np.vstack([np.empty((0, 3)), *chunks])
        held_out = dict(zip(self._arrays["trained_on"].tolist(), self._arrays["held_out"], strict=True))
        return np.reshape(list(map(held_out.get, map(hash_text, texts), results, strict=True)), (-1, 3)).T

    def _evaluate_chunk(self, texts: Sequence[str], tokens: Tokens) -> Floats:
        arrays = self._arrays
        tokens = tokens.select(mask_boilerplate(tokens, arrays["boilerplate.shingles"]))
        head, window = tokens.truncate(600), self._score_windows(tokens)
        scaler = [arrays[f"scaler.{name}"] for name in ("grams", "idf", "centre", "spread", "weights")]
        outputs = (
            _build_features(head, _VIEWS_0_3, self._compute_neural(texts)[0], scaler) @ arrays["weights"]
        )
        frozen = self._standardize("frozen", outputs[:, 0], head)
        adapted = self._standardize("adapted", outputs[:, 1], head)
        distance = self._standardize("distance", self._measure_topic_distance(head), head)
        group = np.column_stack([np.ones(len(texts)), outputs[:, 2:]]).argmax(1) - 1
        finding, allowance, floor, offset = (
            np.append(arrays[f"groups.{name}"], default)[group]
            for name, default in (("finding", ""), ("allowance", 0), ("floor", -np.inf), ("offset", 0))
        )
        score = np.select(
            [finding == "", finding == "unusual"], [np.maximum(adapted, frozen - 0.2), frozen], adapted
        )
        score = np.maximum(score, window)
        ungrouped = np.maximum(3 * np.maximum(0, distance - 1.8), arrays["groups.ungrouped"])
        allowance = np.select(
            [frozen < floor, group < 0], [score - np.maximum(frozen, window), ungrouped], allowance
        )
        edge = ((outputs[:, 2:] > 0.3) * np.minimum(arrays["groups.allowance"], 1)).max(1, initial=0)
        allowance = np.maximum(allowance, (score - np.maximum(adapted, window)).clip(edge, 2 * edge))
        return np.column_stack([score - offset, allowance, group])

    def _standardize(self, name: str, values: Floats, tokens: Tokens) -> Floats:
        mean, variance, limits = (
            self._arrays[f"{name}_null.{part}"] for part in ("mean", "variance", "limits")
        )
        log_lengths = np.log(tokens.sizes).clip(*limits[:2])
        deviations = np.sqrt(np.maximum(polyval(log_lengths, variance), limits[2]))
        return np.asarray((values - polyval(log_lengths, mean)) / deviations)

    def _measure_topic_distance(self, tokens: Tokens) -> Floats:
        stems, idf, bases = (self._arrays[f"topics.{name}"] for name in ("stems", "idf", "bases"))
        is_content = (tokens["kind"] >= Kind.CONTENT) & (tokens["kind"] != Kind.NUMBER)
        rows, columns = tokens.text_indices[is_content], hash_to_column(tokens["stem"][is_content])
        weights = np.full(1 << BITS, idf[-1])
        weights[stems] = idf[:-1]
        vectors = normalize(sparse.csr_array((weights[columns], (rows, columns)), (tokens.count, 1 << BITS)))
        norms = np.linalg.norm((vectors[:, stems] @ bases).reshape(tokens.count, 2, -1), axis=2)
        return np.asarray(-np.log(0.02 + norms.mean(1)))

    def _score_windows(self, tokens: Tokens) -> Floats:
        """Return the score of each text's best 50-token window, or -inf if it has under 11 windows."""
        ngrams, (mean, deviation, top, base) = self._arrays["scaler.grams"], self._arrays["window_null"]
        weights = np.zeros(len(_VIEWS_0_3) << BITS)
        weights[ngrams] = self._arrays["window_weights"][:-1]
        contributions = (
            weights[hash_to_column(tokens.hash_ngrams("word"))]
            + weights[2 << BITS | hash_to_column(tokens.hash_ngrams("word", "word"))]
        )
        totals, best = np.append(0, contributions.cumsum()), np.full(tokens.count, -np.inf)
        for index, (start, size) in enumerate(zip(tokens.starts, tokens.sizes, strict=True)):
            starts = start + np.minimum(np.arange(1, size - 40, 10), size - 50)
            if len(starts) >= 11:
                scores = (totals[starts + 50] - totals[starts] - mean) / deviation
                lead = (
                    scores.max() - 0.4 * min(scores.mean(), 1.5) - 0.5 * np.log(1.5 + 0.4 * len(starts)) - top
                )
                best[index] = base + lead * (2 if lead > 0 else 5)
        return best
