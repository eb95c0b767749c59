"""The share of AI sentences in a corpus, by maximum likelihood over word occurrences (Liang et al. 2024)."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import PositiveInt
from scipy.optimize import minimize_scalar

from arena import ArenaError, Share, ShareEstimator
from arena.toolkit import Floats
from arena.toolkit.stats import draw_bootstrap_weights
from arena.toolkit.text import split_scorable_sentences

_ALPHA_GRID = np.linspace(0, 1, 401)  # resamples are maximised over this


def _extract_word_sets(text: str) -> list[list[str]]:
    sentence_words = (
        [word for word in re.findall(r"\w+", sentence.lower()) if not word.isdigit()]
        for sentence in split_scorable_sentences(text)
    )
    return [list(dict.fromkeys(words)) for words in sentence_words if len(words) >= 2]


def _compute_log_likelihood(alpha: Floats | float, log_ratios: Floats) -> Floats:
    """Return log(1 - alpha + alpha * Q/P) for each sentence, computed in log space."""
    alpha = np.clip(alpha, 1e-12, 1 - 1e-12)
    return np.asarray(np.logaddexp(np.log1p(-alpha), np.log(alpha) + log_ratios))


@dataclass
class WordMLE(ShareEstimator):
    """Estimates a corpus's share of AI sentences from word frequencies. It flags no single text.

    Args:
        min_human: A word counts only if it is in at least this many human reference sentences.
        min_ai: It must also be in this many AI ones.
    """

    min_human: PositiveInt = 5
    min_ai: PositiveInt = 3

    def fit(self, human: Sequence[str], ai: Sequence[str]) -> None:
        label_sentences = [
            [words for text in texts for words in _extract_word_sets(text)] for texts in (human, ai)
        ]
        human_counts, ai_counts = (
            Counter(word for words in sentences for word in words) for sentences in label_sentences
        )
        vocabulary = [
            word
            for word, count in human_counts.items()
            if self.min_human <= count < len(label_sentences[0])
            and self.min_ai <= ai_counts[word] < len(label_sentences[1])
        ]
        if not vocabulary:
            raise ArenaError("word-mle needs human and AI reference texts with words in common.")
        p = np.array([human_counts[word] for word in vocabulary]) / len(label_sentences[0])
        q = np.array([ai_counts[word] for word in vocabulary]) / len(label_sentences[1])
        absent = np.log1p(-q) - np.log1p(-p)
        # A sentence's log Q/P is that of having no word, plus a term for each word that it has.
        self._empty_log_ratio = float(absent.sum())
        self._word_log_ratios = dict(zip(vocabulary, (np.log(q / p) - absent).tolist(), strict=True))

    def share(self, texts: Sequence[str], resamples: int) -> Share:
        documents = [
            np.array(
                [
                    self._empty_log_ratio + sum(self._word_log_ratios.get(word, 0) for word in words)
                    for words in sets
                ]
            )
            for sets in map(_extract_word_sets, texts)
            if sets
        ]
        if not documents or not (log_ratios := np.concatenate(documents)).any():
            return Share(np.nan, np.nan, np.nan)
        optimum = minimize_scalar(
            lambda alpha: -_compute_log_likelihood(alpha, log_ratios).sum(), bounds=(0, 1)
        )
        value = round(float(optimum.x), 4)
        if not resamples:
            return Share(value, np.nan, np.nan)
        curves = np.stack(
            [_compute_log_likelihood(_ALPHA_GRID, ratios[:, None]).sum(0) for ratios in documents]
        )
        draws = [
            (curves.T @ weights).argmax(0)
            for weights in draw_bootstrap_weights(len(documents), resamples, self.seed)
        ]
        low, high = np.quantile(_ALPHA_GRID[np.concatenate(draws)[1:]], [0.025, 0.975])
        return Share(value, min(float(low), value), max(float(high), value))

    def save(self, folder: Path) -> None:
        (folder / "words.json").write_text(
            json.dumps([self._empty_log_ratio, self._word_log_ratios]), encoding="utf-8"
        )

    def load(self, folder: Path) -> None:
        self._empty_log_ratio, self._word_log_ratios = json.loads((folder / "words.json").read_bytes())
