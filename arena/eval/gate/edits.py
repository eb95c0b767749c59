"""Detects small edits that change a claim: a name, a comparative, a limiting word, or two exchanged phrases.

Only edits between unchanged words are examined, so a free paraphrase is left to the NLI stage. The exception
is a dropped condition, which NLI models accept.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import OSA, Levenshtein

from arena.core.normalize import NormalizedText
from arena.core.text import FUNCTION_WORDS, extract_content_stems, split_words

from .word_lists import WORD_LISTS

_MAX_EDIT_WORDS = 3
_MAX_EXCHANGE_DISTANCE = 8  # words between two exchanged phrases
_MIN_CONTEXT_WORDS = 5  # unchanged words beside an edit, on both sides together
_MIN_LIMITER_CONTEXT_WORDS = 10  # a paraphrase may express a limiter elsewhere in the sentence
_LISTS = WORD_LISTS["edits"]
_ALTERNATIVES = [[set(part.split()) for part in entry.split("|")] for entry in _LISTS["alternatives"]]
_CONTRASTED_WORDS = {word for alternatives in _ALTERNATIVES for words in alternatives for word in words}
_LIMITERS, _STRICT_LIMITERS = set(_LISTS["limiters"].split()), set(_LISTS["strict_limiters"].split())
_NOT_SUPERLATIVES = set(_LISTS["not_superlatives"].split())
_ALIASES = [set(entry.split()) for entry in _LISTS["aliases"]]
_IDIOM_WORDS = {"not", "while", "same"}  # "not only", "while simultaneously", "at the same time"
_CONDITION_WORDS = _LISTS["condition_words"].split()
_CONDITION = re.compile(r"\b(?<!as )(?<!even )(?:if|unless|except|provided that|[as][so] long as) [^,.;:?!]+")
_MAX_RETAINED_CONDITION_SHARE = 0.25  # of a dropped condition's content words, which may also occur elsewhere
_CONJUNCTIONS = {"and", "or", "nor", "with"}
_INNER_CAPITALIZED_WORD = re.compile(r" (?<=[\w,;] )([A-Z]\w+)")
_NAME = r"[A-Z][\w'-]*+(?: (?:of |for )?[A-Z0-9][\w'-]*+){0,7}"
_LIST_ITEM = rf"(?:(?:the|an?) )?(?:{_NAME}|[\w'-]++)"
_INNER_LIST_ITEMS = rf"(?:, (?:{_LIST_ITEM}|[a-z-]++ [a-z-]++)){{1,20}}"
# "A, B and C", "A, B, C" or "A and B"
_LIST = re.compile(
    rf"\b{_LIST_ITEM}(?:(?:{_INNER_LIST_ITEMS},?)? (?:and|or)|{_INNER_LIST_ITEMS},) {_LIST_ITEM}"
)


class WordEdit(NamedTuple):
    """Words of the source, their replacement, and the unchanged words on each side."""

    old: list[str]
    new: list[str]
    left: list[str]
    right: list[str]

    @property
    def context_size(self) -> int:
        return len(self.left) + len(self.right)

    def describe(self) -> str:
        old, new = (" ".join([*self.left[-2:], *words, *self.right[:2]]) for words in (self.old, self.new))
        return f'"{old}" became "{new}"'


def find_claim_change(source: NormalizedText, rewrite: NormalizedText) -> str | None:
    """Return a description of the first small edit that changes a claim, or None."""
    edits = list(_find_small_edits(source.words, rewrite.words))
    for edit in edits:
        if edit.context_size < _MIN_CONTEXT_WORDS:
            continue
        if _has_contrast(edit) and not _reorders_list(edit, source, rewrite):
            return f"{edit.describe()}, which is not equivalent."
        if limiter := _find_changed_limiter(edit, source, rewrite):
            return f'{edit.describe()}: "{limiter}" limits the claim.'
        if _replaces_name(edit, source, rewrite) and not _reorders_list(edit, source, rewrite):
            return f"{edit.describe()}, which is another name."
    for first, second in pairwise(edits):
        if _are_exchanged(first, second) and not _reorders_list(first, source, rewrite):
            return f'"{" ".join(first.old)}" and "{" ".join(second.old)}" were exchanged.'
    return None


def find_dropped_condition(source: NormalizedText, rewrite: NormalizedText) -> str | None:
    """Describe a conditional clause whose conjunction and content words are both gone from `rewrite`."""
    if sum(source.counts[word] - rewrite.counts[word] for word in _CONDITION_WORDS) <= 0:
        return None
    for clause in _CONDITION.findall(source.plain.lower()):
        stems = extract_content_stems(split_words(clause))
        if len(stems) >= 2 and len(stems & rewrite.stems) <= _MAX_RETAINED_CONDITION_SHARE * len(stems):
            return f'It drops the condition "{clause}".'
    return None


def _find_small_edits(old: list[str], new: list[str]) -> Iterator[WordEdit]:
    """Yield the short differences between the unchanged blocks of `old` and `new`."""
    matches = Levenshtein.editops(old, new).as_matching_blocks()
    blocks = [(0, 0, 0), *((match.a, match.b, match.size) for match in matches)]
    for (old_left, new_left, left_size), (old_end, new_end, right_size) in pairwise(blocks):
        old_start = old_left + left_size
        old_words, new_words = old[old_start:old_end], new[new_left + left_size : new_end]
        if 0 < max(len(old_words), len(new_words)) <= _MAX_EDIT_WORDS:
            yield WordEdit(old_words, new_words, old[old_left:old_start], old[old_end : old_end + right_size])


def _reorders_list(edit: WordEdit, source: NormalizedText, rewrite: NormalizedText) -> bool:
    """Return whether both texts list the old and the new words of `edit` together, in different orders."""
    sides = [set(words) - FUNCTION_WORDS for words in (edit.old, edit.new)]
    old_lists, new_lists = (
        [words for words in _collect_lists(text) if all(side.intersection(words) for side in sides)]
        for text in (source, rewrite)
    )
    return bool(old_lists and new_lists) and old_lists != new_lists and not source.counts["respectively"]


@lru_cache(maxsize=2)
def _collect_lists(text: NormalizedText) -> list[list[str]]:
    return [split_words(match) for match in _LIST.findall(text.plain)]


def _has_contrast(edit: WordEdit) -> bool:
    if _CONTRASTED_WORDS.isdisjoint(edit.old) or _CONTRASTED_WORDS.isdisjoint(edit.new):
        return False
    for alternatives in _ALTERNATIVES:
        old, new = (
            {index for index, words in enumerate(alternatives) if words.intersection(side)}
            for side in (edit.old, edit.new)
        )
        if old and new and old.isdisjoint(new):
            return True
    return False


def _find_changed_limiter(edit: WordEdit, source: NormalizedText, rewrite: NormalizedText) -> str | None:
    """Return a limiting word that `edit` removes or adds, with no equivalent on the other side."""
    if edit.context_size < _MIN_LIMITER_CONTEXT_WORDS or not any(
        map(_is_strict_limiter, edit.old + edit.new)
    ):
        return None
    if _IDIOM_WORDS.intersection([*edit.left[-1:], *edit.old, *edit.new, *edit.right[:2]]):
        return None
    for words, replacement, text, other_text in (
        (edit.old, edit.new, source, rewrite),
        (edit.new, edit.old, rewrite, source),
    ):
        if any(word in _LIMITERS or word not in FUNCTION_WORDS for word in replacement):
            continue
        for word in words:
            was_moved = other_text.counts[word] >= text.counts[word]
            if _is_strict_limiter(word) and not was_moved:
                return word
    return None


@lru_cache(maxsize=1 << 14)
def _is_strict_limiter(word: str) -> bool:
    return word in _STRICT_LIMITERS or (
        len(word) > 5 and word.endswith("est") and word not in _NOT_SUPERLATIVES
    )


def _replaces_name(edit: WordEdit, source: NormalizedText, rewrite: NormalizedText) -> bool:
    old_names, new_names = (
        [word for word in words if word not in FUNCTION_WORDS] for words in (edit.old, edit.new)
    )
    if not (_are_names(new_names, rewrite) and _are_names(old_names, source)):
        return False
    if _are_aliases(old_names + new_names):
        return False
    old_initials, new_initials = ("".join(name[0] for name in names) for names in (old_names, new_names))
    if old_initials in new_names or new_initials in old_names:
        return False
    return not any(_are_variants(old, new) for old in old_names for new in new_names)


def _are_names(words: list[str], text: NormalizedText) -> bool:
    """Return whether all `words` are capitalized in `text`, other than at the start of a sentence."""
    return bool(words) and _collect_names(text).issuperset(word.removesuffix("'s") for word in words)


@lru_cache(maxsize=2)
def _collect_names(text: NormalizedText) -> set[str]:
    return {name.lower() for name in _INNER_CAPITALIZED_WORD.findall(text.plain)}


def _are_aliases(words: list[str]) -> bool:
    return any(aliases.issuperset(words) for aliases in _ALIASES)


def _are_variants(first: str, second: str) -> bool:
    """Return whether two names differ only by a suffix or, if they are long, by a typo."""
    first, second = first.removesuffix("'s"), second.removesuffix("'s")
    if first.startswith(second) or second.startswith(first):
        return True
    return min(len(first), len(second)) > 4 and OSA.distance(first, second) <= 1


def _are_exchanged(first: WordEdit, second: WordEdit) -> bool:
    """Return whether two phrases changed positions, with no conjunction between them."""
    return (
        (first.old, first.new) == (second.new, second.old)
        and not (FUNCTION_WORDS.issuperset(first.old) or FUNCTION_WORDS.issuperset(first.new))
        and first.right == second.left
        and len(first.right) <= _MAX_EXCHANGE_DISTANCE
        and not _are_aliases(first.old + first.new)
        and _CONJUNCTIONS.isdisjoint(first.right)
    )
