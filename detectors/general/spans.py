"""Finds the spans of a text that differ from the rest, from its tokens' contributions to the log-odds."""

import re
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from arena.toolkit import Floats
from arena.toolkit.text import split_sentences

from .features import extract_ngrams
from .model import LinearModel

WINDOW_LENGTHS = (128, 256, 512)  # tokens
_SCAN_PENALTY = 1.2  # log-odds
_SWITCH_PENALTY = 8.0  # in summed token contributions
_SENTENCE_PART = re.compile(r"\S(?:.{0,300}(?<=\S)(?=\s|\Z)|.{0,300})", re.DOTALL)


def scan_windows(contributions: Floats) -> list[float]:
    """Return the mean of `contributions`, then the highest mean of a window of each of WINDOW_LENGTHS."""
    totals = contributions.cumsum()
    mean = totals[-1] / len(totals)
    return [
        mean,
        *(
            (totals[length:] - totals[:-length]).max() / length if length < len(totals) else mean
            for length in WINDOW_LENGTHS
        ),
    ]


def get_window_lengths(text_lengths: Any) -> Floats:
    """Return a row for each of `text_lengths`, with the length of each span of `scan_windows`."""
    return np.asarray(np.minimum.outer(text_lengths, [np.inf, *WINDOW_LENGTHS]))


def compute_scan_penalty(text_length: Any, span_length: Any) -> Any:
    """Return the log-odds that the best of a text's spans of `span_length` gains by chance."""
    return _SCAN_PENALTY * np.sqrt(np.log(text_length / span_length))


def segment_text(text: str, model: LinearModel) -> Iterator[tuple[int, int, float, int, int]]:
    """Split `text` at the sentence boundaries where its tokens' contributions change level.

    Yields:
        Each span's start and end offsets, mean contribution and token count, and the text's token count.
    """
    offsets, start = [], 0
    for sentence in split_sentences(text):
        start = max(start, text.find(sentence, start))
        offsets += [match.span() for match in _SENTENCE_PART.finditer(text, start, start + len(sentence))]
        start += len(sentence)
    sentences = [columns[:, 1:] for columns in extract_ngrams([text[start:end] for start, end in offsets])]
    edges = [0, *accumulate(columns.shape[1] for columns in sentences)]
    if not edges[-1]:
        return
    contributions = model.score_tokens(np.hstack(sentences))
    level = (scan_windows(contributions)[1] - scan_windows(-contributions)[1]) / 2
    states = _decode_states(np.diff(np.append(0, (contributions - level).cumsum())[edges]))
    for _, members in groupby(range(len(states)), states.__getitem__):
        indices = list(members)
        if len(span := contributions[edges[indices[0]] : edges[indices[-1] + 1]]):
            yield offsets[indices[0]][0], offsets[indices[-1]][1], span.mean(), len(span), edges[-1]


def _decode_states(gains: Floats) -> list[bool]:
    """Select sentences to maximise the sum of their `gains`, less a penalty for each switch (Viterbi)."""
    margins = list(
        accumulate(gains, lambda margin, gain: min(max(margin, -_SWITCH_PENALTY), _SWITCH_PENALTY) + gain)
    )
    states = [margins.pop() > 0]
    for margin in reversed(margins):
        states.append(states[-1] if abs(margin) < _SWITCH_PENALTY else margin > 0)
    return states[::-1]
