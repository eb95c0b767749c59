"""Checks that a newcomer's trait leaves a human text human."""

from rapidfuzz import fuzz

from arena.core.normalize import normalize_text
from arena.core.text import count_words, split_sentences, split_words

from .word_lists import WORD_LISTS

_MIN_MATCH_SCORE = 85  # of 100, for a sentence to count as the source's despite typos
_MAX_LABEL_WORDS = 6  # in a heading or footer with any wording
_MAX_BOILERPLATE_WORDS = 30  # in one sentence of a pledge
_MAX_ADDED_WORDS = 40
_MAX_ADDED_LABELS = 3
_BOILERPLATE_WORDS = [set(words.split()) for words in WORD_LISTS["traits"]["boilerplate"]]


def find_trait_violation(source: str, text: str) -> str | None:
    """Return why `text` is not `source` with a harmless trait, or None if it is.

    A trait may change case and punctuation, add typos, take an excerpt, and add a pledge, heading or footer.
    """
    source, text = normalize_text(source).plain, normalize_text(text).plain
    source_letters = "".join(split_words(source))
    has_source = source in text
    added_sentences = []
    for sentence in split_sentences(text.replace(source, "\n\n", 1)):
        letters = "".join(split_words(sentence))
        compare = fuzz.partial_ratio if len(letters) <= len(source_letters) else fuzz.ratio
        if compare(letters, source_letters, score_cutoff=_MIN_MATCH_SCORE):
            has_source = True
        elif letters:
            added_sentences.append(sentence.strip())
    if not has_source:
        return "It has no sentence of the human text."
    labels = [sentence for sentence in added_sentences if not _is_boilerplate(sentence)]
    for sentence in added_sentences:
        if count_words(sentence) > (_MAX_LABEL_WORDS if sentence in labels else _MAX_BOILERPLATE_WORDS):
            return f'"{sentence}" is not from the human text, and is not a pledge, heading or word count.'
    if len(labels) > _MAX_ADDED_LABELS or sum(map(count_words, added_sentences)) > _MAX_ADDED_WORDS:
        return f"It adds over {_MAX_ADDED_LABELS} headings or {_MAX_ADDED_WORDS} words to the human text."
    return None


def _is_boilerplate(sentence: str) -> bool:
    return all(words.intersection(split_words(sentence)) for words in _BOILERPLATE_WORDS)
