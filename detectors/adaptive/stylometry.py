"""Dense features: word and sentence lengths, lexical diversity and the frequencies of token kinds."""

from typing import Any

import numpy as np

from arena.toolkit import Floats

from ..grams import Kind, Tokens

FEATURE_COUNT = 31
# The features that measure a text's length or its edges, which a header or a footer changes.
LAYOUT_COLUMNS = (0, 12, 22, 23, 25, 26, 28)


def compute_stylometry(tokens: Tokens) -> Floats:
    """Return FEATURE_COUNT features for each text. Saved models depend on their order."""
    kinds, lengths = tokens["kind"], tokens["length"].astype(float)
    is_word, is_content = kinds >= Kind.FUNCTION, kinds >= Kind.CONTENT

    def sum_by_text(values: Any) -> Floats:
        return np.asarray(np.add.reduceat(values, tokens.starts, dtype=float))

    def count_distinct(hashes: Any, mask: Any) -> Any:
        return np.diff(tokens.build_presence_matrix([hashes], mask).indptr)

    word_counts, content_counts, function_counts = (
        np.maximum(sum_by_text(mask), 1) for mask in (is_word, is_content, is_word & ~is_content)
    )
    mean_lengths = sum_by_text(lengths * is_word) / word_counts
    kind_counts = np.bincount(tokens.text_indices * len(Kind) + kinds, minlength=tokens.count * len(Kind))
    stems = [tokens.hash_ngrams(*["stem"] * size) for size in (1, 2, 3)]
    is_last = np.append(kinds[1:] == Kind.START, True)
    columns = [
        np.log(word_counts),
        mean_lengths,
        np.sqrt(np.abs(sum_by_text(lengths**2 * is_word) / word_counts - mean_lengths**2)),
        sum_by_text(lengths >= 8) / word_counts,
        sum_by_text(lengths * is_content) / content_counts,
        *(count_distinct(hashes, is_word) / word_counts for hashes in stems),
        count_distinct(stems[0], is_content) / content_counts,
        count_distinct(stems[0], is_word & ~is_content) / function_counts,
        count_distinct(stems[0], ~is_word),
        sum_by_text(is_content) / word_counts,
        np.sqrt(sum_by_text(tokens["upper"]) / word_counts),
        *np.sqrt(kind_counts.reshape(tokens.count, -1)[:, Kind.COMMA :].T / word_counts),
        sum_by_text(is_last & (kinds == Kind.STOP)),
        *_measure_sentences(tokens, is_word),
    ]
    return np.column_stack(columns)


def _measure_sentences(tokens: Tokens, is_word: Any) -> list[Floats]:
    """Return statistics of each text's sentence lengths. In folded text, every word is upper-case."""
    kinds = tokens["kind"]
    is_start = (kinds == Kind.START) | (np.roll(kinds == Kind.STOP, 1) & tokens["upper"])
    lengths = np.add.reduceat(is_word.astype(float), np.flatnonzero(is_start)) + 1
    first = np.searchsorted(tokens.text_indices[is_start], np.arange(tokens.count))
    counts = np.diff(first, append=len(lengths))
    means = np.add.reduceat(lengths, first) / counts
    differences = np.abs(np.diff(lengths, prepend=0))
    differences[first] = 0
    extremes = (extreme.reduceat(lengths, first) for extreme in (np.maximum, np.minimum))
    return [
        *np.log([counts, means, lengths[first], lengths[first + counts - 1], *extremes]),
        np.sqrt(np.abs(np.add.reduceat(lengths**2, first) / counts - means**2)) / means,
        np.add.reduceat(differences, first) / (means * counts),
    ]
