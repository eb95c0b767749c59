"""Detects additions that are not rewording: a chat wrapper, stock phrases or padding."""

import math
from collections import Counter
from itertools import pairwise

from arena.core.normalize import NormalizedText, count_removed_words
from arena.core.text import STEM_LENGTH
from arena.data.commentary import find_chat_wrapper

from .word_lists import WORD_LISTS

# Each phrase with its longest word, which is looked up first.
_STOCK_PHRASES = [
    (max(words, key=len), " ".join(words)) for words in map(str.split, WORD_LISTS["stock_phrases"].split(","))
]
_INTERJECTIONS = ("Well,", "Now,", "Look,", "Yes,", "Again,", "Remember,", ", like,", ", um,", ", uh,")
# Each limit is a base allowance, plus a rate per word of the source that the rewrite replaces.
_FREE_PHRASE_COUNT, _PHRASES_PER_REMOVED_WORD = 1, 0.03
_FREE_WORD_COUNT, _WORDS_PER_REMOVED_WORD = 3, 3
_FREE_CHARACTER_SHARE = 0.15  # in a script without spaces, polishing adds this share of particles
_CHANCE_OVERLAP = 0.1  # the share of an unrelated passage's content words that the source also has
_MIN_PASSAGE_STEMS = 7
_SOURCE_STEM_WEIGHT = 3  # one stem of the source offsets this many new ones
_MAX_LOG_LIKELIHOOD_RATIO = 12  # 99% of real rewrites by LLMs stay under it


def describe_chat_wrapper(source: NormalizedText, rewrite: NormalizedText) -> str | None:
    remark = find_chat_wrapper(source.plain, rewrite.plain)
    return remark and f'"{remark}" addresses the user. Reply with the text only.'


def find_stock_phrases(source: NormalizedText, rewrite: NormalizedText) -> str | None:
    phrases = _count_stock_phrases(rewrite)
    allowance = _FREE_PHRASE_COUNT + _PHRASES_PER_REMOVED_WORD * count_removed_words(source, rewrite)
    if phrases.total() <= allowance:
        return None
    source_phrases = _count_stock_phrases(source)
    if phrases.total() - allowance <= source_phrases.total():
        return None
    return f"It adds too many fillers: {', '.join(map(repr, phrases - source_phrases))}."


def find_padding(source: NormalizedText, rewrite: NormalizedText) -> str | None:
    removed_count, scale = count_removed_words(source, rewrite), source.tokens_per_word
    added_count = rewrite.size - source.size + removed_count
    free_count = max(scale * _FREE_WORD_COUNT, _FREE_CHARACTER_SHARE * source.size if scale > 1 else 0)
    if added_count > free_count + scale * _WORDS_PER_REMOVED_WORD * removed_count:
        return f"It adds {added_count} words, and replaces only {removed_count}."
    if len(rewrite.stems - source.stems) < _MIN_PASSAGE_STEMS:
        return None
    ratio, words = _find_least_related_passage(source, rewrite)
    if ratio > scale * _MAX_LOG_LIKELIHOOD_RATIO:
        return f'The passage from "{words[0]}" to "{words[-1]}" shares almost no words with the source.'
    return None


def _count_stock_phrases(text: NormalizedText) -> Counter[str]:
    spaced = f" {' '.join(text.words)} "
    counts = {phrase: spaced.count(f" {phrase} ") for word, phrase in _STOCK_PHRASES if word in text.counts}
    return Counter(
        counts | {phrase: text.plain.count(phrase) for phrase in _INTERJECTIONS if phrase in text.plain}
    )


def _find_least_related_passage(source: NormalizedText, rewrite: NormalizedText) -> tuple[float, list[str]]:
    """Return the log likelihood ratio that the passage with most new stems is unrelated, and its words."""
    content_words, is_shared = [], []
    for word, following in pairwise([*rewrite.words, ""]):
        stem = (
            word[:STEM_LENGTH] if len(word) > 1 else word + following
        )  # two characters of an unspaced script
        if stem in rewrite.stems:
            content_words.append(word)
            is_shared.append(stem in source.stems)
    new_count = old_count = 0
    best = (0, 0, 0, 0)
    for end, is_old in enumerate(is_shared, 1):
        new_count, old_count = new_count + (not is_old), old_count + is_old
        if (score := new_count - _SOURCE_STEM_WEIGHT * old_count) < 0:
            new_count = old_count = 0
        best = max(best, (score, new_count, old_count, end))
    _, new_count, old_count, end = best
    # The share of the remaining content words that come from the source.
    overlap = (sum(is_shared) - old_count + 1) / (len(is_shared) - new_count - old_count + 2)
    overlap = min(max(overlap, 0.3), 0.8)
    ratio = new_count * math.log((1 - _CHANCE_OVERLAP) / (1 - overlap))
    ratio += old_count * math.log(_CHANCE_OVERLAP / overlap)
    return ratio, content_words[end - new_count - old_count : end]
