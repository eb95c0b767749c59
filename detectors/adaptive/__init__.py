"""The default detector: `general`, with a local correction from the user's labels and the batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from random import Random

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from arena import Annotator, ArenaError, Caution, Detector, Passage, Unusual
from arena.toolkit import NEURAL, Floats, Progress, configure_numeric_runtime, needs_neural_extra

from ..folds import hash_text
from ..general import find_leaked_texts
from ..general.features import tokenize_in_chunks
from ..general.model import load_model
from ..general.spans import segment_text
from .constants import Constants
from .features import extract_features
from .model import MODEL_FILE, Model
from .training import TrainingSet, train_model

_MIN_HUMAN_COUNT = 20
_SCORING_BATCH_SIZE = 2000
_EMBEDDING_WEIGHT, _LIKELIHOOD_WEIGHT = 3, 1  # relative to the stylometric features
_NO_EVIDENCE = (
    "Flags are withheld, as there is no labelled AI text and the built-in model is for English. "
    "Give some known AI texts in this language."
)


@dataclass
class Adaptive(Detector):
    """`general`, corrected by the labelled texts and the batch where the known humans cover the topic.

    Args:
        penalty: A factor on the local ridge regression's L2 penalty.
        max_texts: How many texts of each kind it learns from. Time grows with the cube of this.
        embedder: A Hugging Face encoder whose embeddings join the features.
        language_model: A causal model whose likelihoods join the features.
        remember: How many of the latest texts of earlier batches it keeps, in a stream.
        ask_at_random: Spend labels on random texts instead of unusual ones, for comparison.
    """

    penalty: PositiveFloat = 1.0
    max_texts: PositiveInt = 1000
    embedder: str | None = None
    language_model: str | None = None
    remember: NonNegativeInt = 1800
    ask_at_random: bool = False

    probabilities = True
    cross_fitted = True
    effort = 1.5
    units = ("document",)
    min_words = 8
    constants = Constants()

    def __post_init__(self) -> None:
        self._human: Sequence[str] = ()
        self._ai: Sequence[str] = ()
        self._batch: Sequence[str] = ()
        self._history: dict[str, list[str]] = {"texts": [], "human": [], "ai": []}
        self._model: Model | None = None
        self._legacy: Detector | None = None
        self._results: dict[int, list[float]] = {}  # rows of `Model.evaluate`, by fingerprint
        if self.embedder or self.language_model:
            self.needs = (NEURAL,)

    def fit(self, human: Sequence[str], ai: Sequence[str]) -> None:
        if len(set(human)) < _MIN_HUMAN_COUNT:
            raise ArenaError(f"adaptive needs {_MIN_HUMAN_COUNT} known human texts, not {len(set(human))}.")
        self._human, self._ai, self._batch, self._model, self._legacy = human, ai, (), None, None
        self._history = {key: list(getattr(self, "memory", {}).get(key, [])) for key in self._history}

    def adapt(self, batch: Sequence[str]) -> None:
        self._batch, self._model = batch, None
        self._store_in_memory("texts", batch)

    def ask(self, annotator: Annotator) -> None:
        """Spend labels on random unusual texts first, then on those nearest to the threshold."""
        batch = sorted(set(self._batch).difference(self._human, self._ai))
        Random(self.seed).shuffle(batch)
        if not self.ask_at_random:
            (scores, is_outside), threshold = self._evaluate(batch), self._get_model().threshold
            distances = np.where((is_outside > 0) & (scores < threshold), 0, np.abs(scores - threshold))
            batch = [batch[row] for row in np.argsort(distances, kind="stable")]
        labels = dict(zip(batch, annotator(batch[: annotator.left]), strict=False))
        for label in ("human", "ai"):
            texts = [text for text in labels if labels[text] == label]
            self._store_in_memory(label, texts)
            self._history[label] += texts
        self._model = None

    def score(self, texts: Sequence[str]) -> Floats:
        if self._legacy:
            return np.asarray(self._legacy.score(texts))
        return np.asarray(self._get_model().compute_probability(self._evaluate(texts)[0]))

    def unusual(self, texts: Sequence[str], threshold: float) -> Sequence[Unusual | None]:
        if self._legacy:
            return self._legacy.unusual(texts, threshold)
        is_unusual = (self._evaluate(texts)[1] > 0) & (self.score(texts) < threshold)
        return [Unusual(str(self._get_model().unusual_marks)) if flag else None for flag in is_unusual]

    def passages(self, texts: Sequence[str]) -> list[list[Passage]]:
        if self._legacy:
            return [[] for _ in texts]
        model = self._get_model()
        linear_model = load_model(str(model.general.excluded_corpus))
        return [
            [
                Passage(start, end, float(model.compute_probability(model.general.score_spans(*span))))
                for start, end, *span in segment_text(text, linear_model)
            ]
            for text in texts
        ]

    def find_mislabelled(self, human: Sequence[str]) -> set[str]:
        mislabelled = set() if self._legacy else set(self._get_model().mislabelled.tolist())
        return {text for text in human if hash_text(text) in mislabelled}

    def trained_on(self, texts: Sequence[str]) -> set[str]:
        if self._legacy:
            return set()
        return find_leaked_texts(texts, str(self._model.general.excluded_corpus) if self._model else None)

    def caution(self, fpr: float) -> Caution | None:
        if self._legacy:
            return self._legacy.caution(fpr)
        return None if self._get_model().has_evidence else Caution(np.inf, _NO_EVIDENCE)

    def save(self, folder: Path) -> None:
        self._get_model().save(folder)

    def load(self, folder: Path) -> None:
        if (folder / MODEL_FILE).exists():
            self._set_model(Model.load(folder))
        else:
            from .legacy import load_legacy_detector

            self._legacy = load_legacy_detector(folder, self._compute_neural_features)

    def _get_model(self) -> Model:
        """Train on first use, so that `adapt` and `ask` cost at most one training each."""
        if self._model:
            return self._model
        if not self._human:
            raise ArenaError("adaptive has not been trained.")
        with configure_numeric_runtime():
            data = self._sample_training_set()
            return self._set_model(train_model(data, sorted(self._human), self.penalty, self.constants))

    def _set_model(self, model: Model) -> Model:
        self._model = model
        self._results = dict(zip(model.fingerprints.tolist(), model.held_out.tolist(), strict=True))
        return model

    def _sample_training_set(self) -> TrainingSet:
        history, used = self._history, set[str]()

        def sample_unused(source: Sequence[str], max_count: int = self.max_texts) -> list[str]:
            texts = sorted(set(source) - used)
            used.update(texts)
            return sorted(Random(self.seed).sample(texts, min(len(texts), max_count)))

        known, checked = sample_unused(self._human), sample_unused(history["human"])
        ai, batch = sample_unused(history["ai"]) + sample_unused(self._ai), sample_unused(self._batch)
        batch += sample_unused(history["texts"], self.max_texts - len(batch))
        texts, batch_texts = known + checked + ai + batch, set(self._batch).union(*history.values())
        group_indices: dict[object, int] = {}
        return TrainingSet(
            texts,
            np.repeat([0, 1, np.nan], [len(known) + len(checked), len(ai), len(batch)]),
            np.arange(len(texts)) < len(known),
            np.array([text in batch_texts for text in texts]),
            np.array([group_indices.setdefault(self.groups.get(t, t), len(group_indices)) for t in texts]),
            *self._compute_neural_features(texts),
        )

    def _store_in_memory(self, key: str, texts: Sequence[str]) -> None:
        """Keep only the latest texts, so that poisoning expires. Labels get a tenth of the capacity."""
        capacity = self.remember if key == "texts" else self.remember // 10
        if hasattr(self, "memory") and capacity:
            self.memory[key] = [*self._history[key], *texts][-capacity:]

    def _evaluate(self, texts: Sequence[str]) -> Floats:
        """Return the scores of `texts` as one row, and whether each is uncovered or novel as another."""
        model, keys = self._get_model(), list(map(hash_text, texts))
        pending = {key: text for key, text in zip(keys, texts, strict=True) if key not in self._results}
        progress = Progress("scoring", len(pending))
        with configure_numeric_runtime():
            for index, items in enumerate(batched(pending.items(), _SCORING_BATCH_SIZE, strict=False)):
                progress.reached(index * _SCORING_BATCH_SIZE)
                new_keys, new_texts = map(list, zip(*items, strict=True))
                chunks, corpus = tokenize_in_chunks(new_texts), str(model.general.excluded_corpus)
                features = extract_features(new_texts, chunks, model.boilerplate, corpus)
                dense = np.hstack([features.dense, self._compute_neural_features(new_texts)[0]])
                results = model.evaluate(features._replace(dense=dense), new_keys)
                self._results.update(zip(new_keys, results.tolist(), strict=True))
        return np.reshape([self._results[key] for key in keys], (-1, 2)).T

    def _compute_neural_features(self, texts: Sequence[str]) -> tuple[Floats, Floats]:
        """Return the features that `embedder` and `language_model` add, and the kernel weight of each."""
        blocks, weights = [np.empty((len(texts), 0))], []
        for model, is_causal, weight in (
            (self.embedder, False, _EMBEDDING_WEIGHT),
            (self.language_model, True, _LIKELIHOOD_WEIGHT),
        ):
            if model:
                with needs_neural_extra("adaptive with a model's features"):
                    from .neural import compute_neural_features
                blocks.append(compute_neural_features(model, is_causal, texts))
                weights += [weight / blocks[-1].shape[1]] * blocks[-1].shape[1]
        return np.hstack(blocks), np.array(weights)
