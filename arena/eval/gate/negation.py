"""Detects a rewrite that negates what its source asserts, or asserts what it negates.

A negation is flipped when the other text has the same words on both sides of it, and no negation there.
"""

import re
from bisect import bisect_left, bisect_right
from itertools import pairwise
from typing import NamedTuple

from arena.core.normalize import NormalizedText, compute_retained_content, count_removed_words
from arena.core.text import TOKEN, iterate_ngrams

from .word_lists import WORD_LISTS

_CONTEXT_SIZE = 4  # words around a negation that the other text must share
_CLOSE_CONTENT_SHARE = 0.8  # above this retained content, one shared word on a side suffices; below it, two
_MAX_SHIFT = 4  # words by which a negation may move in a faithful rewrite
_FREE_NEGATION_COUNT, _WORDS_PER_NEGATION = 1, 60
_MAX_PHRASE_WORDS = 5  # in a negation such as "it is not true that"
_IDIOMS = re.compile(
    r"not (?:only|just|merely|simply)|n't (?:only|just|merely|simply)|nicht nur|не только|不仅|不但|非常"
)
_NEGATIVE_PREFIX = re.compile(r"(?:un|in|im|ir|il|dis|non)(?=\w{4})")
_LISTS = WORD_LISTS["negation"]
# Maps a negative word to the word that it negates, or to "" if it is a particle.
_NEGATIVES: dict[str, str] = dict.fromkeys(_LISTS["particles"].split(), "")
_NEGATIVES |= dict(pair.split(":") for pair in _LISTS["antonyms"].split())
_NEGATIONS = {word for word, positive in _NEGATIVES.items() if not positive or "'" in word} | {"cannot"}
_IGNORED_WORDS = {"", *_LISTS["ignored"].split()}


class _Affirmed(NamedTuple):
    """The stems of a text without its negations, and the phrase of each negation with its index in them."""

    stems: list[str]
    negation_indexes: list[int]
    negation_phrases: list[str]


def find_flipped_negation(source: NormalizedText, rewrite: NormalizedText) -> str | None:
    # "Unfair" negates "fair" if the other text has that word.
    negatives = _NEGATIVES | {
        word: word[prefix.end() :]
        for counts, other_counts in ((source.counts, rewrite.counts), (rewrite.counts, source.counts))
        for word in counts.keys() - other_counts.keys()
        if (prefix := _NEGATIVE_PREFIX.match(word)) and word[prefix.end() :] in other_counts
    }
    if _list_negated_bigrams(source, negatives) == _list_negated_bigrams(rewrite, negatives):
        return None
    added_count = sum(rewrite.counts[word] - source.counts[word] for word in _NEGATIONS)
    removed_count = count_removed_words(source, rewrite)
    is_padding = rewrite.size - source.size > removed_count + _MAX_PHRASE_WORDS * added_count
    # Many added negations are flips in any context, and so is one that replaces no word.
    allowance = min(removed_count, _FREE_NEGATION_COUNT + source.size / _WORDS_PER_NEGATION)
    if added_count > allowance and not is_padding:
        return f'It has {added_count} more negations, such as "not" or "no", than the source.'
    old, new = _remove_negations(source.plain, negatives), _remove_negations(rewrite.plain, negatives)
    is_close = compute_retained_content(source, rewrite) >= _CLOSE_CONTENT_SHARE
    if phrase := _find_unmatched_negation(old, new, is_close):
        return f'It reverses the source\'s "{phrase}".'
    if phrase := _find_unmatched_negation(new, old, is_close):
        return f'"{phrase}" reverses the source.'
    return None


def _list_negated_bigrams(text: NormalizedText, negatives: dict[str, str]) -> list[tuple[str, str]]:
    return [bigram for bigram in pairwise([*text.words, ""]) if bigram[0] in negatives]


def _remove_negations(text: str, negatives: dict[str, str]) -> _Affirmed:
    tokens = [
        token
        for token in TOKEN.findall(_IDIOMS.sub("", text.lower()))
        if token[0].isalnum() or token in ".?!"
    ]
    affirmed = _Affirmed(["."], [], [])
    for index, token in enumerate(tokens):
        if token in negatives:
            affirmed.negation_indexes.append(len(affirmed.stems))
            affirmed.negation_phrases.append(" ".join(tokens[max(0, index - 2) : index + 3]))
        if (word := negatives.get(token, token)) not in _IGNORED_WORDS:
            affirmed.stems.append(word.removesuffix("s").removesuffix("ed").removesuffix("e"))
    return affirmed


def _find_unmatched_negation(text: _Affirmed, other: _Affirmed, is_close: bool) -> str | None:
    """Return the phrase of a negation whose context has fewer negations wherever it occurs in `other`."""
    starts_by_context: dict[tuple[str, ...], list[int]] = {}
    for start, context in enumerate(
        iterate_ngrams(other.stems, _CONTEXT_SIZE) if text.negation_indexes else ()
    ):
        starts_by_context.setdefault(context, []).append(start)
    for index, phrase in zip(text.negation_indexes, text.negation_phrases, strict=True):
        matches = []
        for offset in (1, 2, 3) if is_close else (2,):
            context = tuple(text.stems[index - offset : index - offset + _CONTEXT_SIZE])
            if "." not in context[1:-1]:
                matches += [start + offset for start in starts_by_context.get(context, ())]
        count = _count_negations(text, index, _MAX_SHIFT - 2 if is_close else 0)
        if matches and all(_count_negations(other, match, _MAX_SHIFT) < count for match in matches):
            return phrase
    return None


def _count_negations(text: _Affirmed, index: int, radius: int) -> int:
    return bisect_right(text.negation_indexes, index + radius) - bisect_left(
        text.negation_indexes, index - radius
    )
