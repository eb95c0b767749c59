"""A frozen linear detector that ships with its weights. README.md is its model card."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from arena import Detector, Passage
from arena.toolkit import Floats, read_json, write_json

from .features import extract_ngrams
from .model import find_training_corpora, load_model, select_excluded_corpus
from .spans import compute_scan_penalty, get_window_lengths, scan_windows, segment_text

THRESHOLD_LOGIT = 2.75  # about 1% of an unseen human population scores higher
_AI_ONLY_CORPORA = {"slop-score", "humanizerbench"}  # known humans cannot identify these
_MIN_CORPUS_SHARE = 0.05  # of the texts; the labelled texts are then sure to include that corpus too


def find_leaked_texts(texts: Sequence[str], excluded_corpus: str | None) -> set[str]:
    """Return the training texts among `texts`, except those of `excluded_corpus`.

    Before `fit`, `excluded_corpus` is None, and it is taken to be the corpus that dominates `texts`.
    """
    corpora = find_training_corpora(texts)
    if excluded_corpus:
        return {text for text, corpus in corpora.items() if corpus != excluded_corpus}
    counts = Counter(corpora.values())
    min_count = max(2 / 3 * len(corpora), _MIN_CORPUS_SHARE * len(texts))
    excluded = {name for name, count in counts.items() if count > min_count} - _AI_ONLY_CORPORA
    return {text for text, corpus in corpora.items() if corpus not in excluded}


@dataclass
class General(Detector):
    """A frozen n-gram model of English text, trained on ten public corpora. It needs no labelled text.

    If the known human texts are from one of those corpora, it uses weights that were trained without it.
    """

    probabilities = True
    own_threshold = True
    labels = ("human",)
    cross_fitted = True
    english_only = True
    effort = 0.3
    min_words = 8

    def __post_init__(self) -> None:
        self._excluded_corpus: str | None = None

    def fit(self, human: Sequence[str], ai: Sequence[str]) -> None:
        self._excluded_corpus = select_excluded_corpus(human)

    def trained_on(self, texts: Sequence[str]) -> set[str]:
        return find_leaked_texts(texts, self._excluded_corpus)

    def score(self, texts: Sequence[str]) -> Floats:
        model = load_model(self._excluded_corpus or "none")
        means, lengths = [], []
        for columns in extract_ngrams(texts):
            means.append(scan_windows(model.score_tokens(columns)))
            lengths.append(columns.shape[1])
        windows = get_window_lengths(lengths)
        return np.asarray(self._score_spans(np.reshape(means, windows.shape), windows, windows[:, :1]).max(1))

    def passages(self, texts: Sequence[str]) -> list[list[Passage]]:
        model = load_model(self._excluded_corpus or "none")
        return [
            [Passage(start, end, float(self._score_spans(*span))) for start, end, *span in spans]
            for spans in (segment_text(text, model) for text in texts)
        ]

    def save(self, folder: Path) -> None:
        write_json(folder / "general.json", {"excluded_corpus": self._excluded_corpus})

    def load(self, folder: Path) -> None:
        self._excluded_corpus = read_json(folder / "general.json")["excluded_corpus"]

    def _score_spans(self, mean: Any, length: Any, text_length: Any) -> Any:
        logit = load_model(self._excluded_corpus or "none").compute_logit(mean, length)
        return expit(logit - compute_scan_penalty(text_length, length) - THRESHOLD_LOGIT)
