"""Finds the swaps and sentence edits that fit a text, and applies them."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import accumulate, compress, count
from typing import NamedTuple

from rapidfuzz.distance import Postfix, Prefix

from arena.core.errors import ArenaError
from arena.core.text import COMPOUND_TOKEN, FUNCTION_WORDS

from .context import Context, matches_context, parse_context
from .lexicon import load_lexicon
from .sentences import EDITS

VOWEL_SOUND = re.compile(r"(?!uni[^nm]|us[eu]|uti|eu|one\b|once\b)[aeiou]|hon[eo]|hour|heir", re.I)
_SWAP = re.compile(r"(\w(?:[^>/]*\w)?) > (\w(?:[^>/]*[^>/ ])?)(?: / (.+))?")
_QUOTATION = re.compile(r'"[^"]{1,500}"|\u201c[^\u201d]{1,500}\u201d')
# A sentence cannot be split inside a subordinate clause, brackets or a "not only ... but".
_INCOMPLETE_CLAUSE = re.compile(
    r"^(?:For|In) \w+$"
    r"|^(?:If|When|While|Whether|Although|Though|As|Because|Since|Unless|Once|After|Before|Despite|By)\b"
    r"|\b(?:if|when|whether|because|not only|not just|that (?:we|they|I|it))\b|\([^)]*$",
)
_MAIN_CLAUSE_CONTINUATION = re.compile(
    r", (?!and |or )[^,]*$|\b(?:is|are|was|were|has|have|will|can|could|would)\b"
)
_CLAUSE_BREAKS = ("split", "dash", "drop_clause")  # prefixes of edit names
_CLAUSE_COMMENT_VERBS = ("is why", "means", "will include", "will help", "will allow", "will enable")
_REPEAT_DISTANCE = 40  # characters within which a new word may not repeat another
_MAX_SENTENCE_LENGTH = 500  # characters that are searched for a sentence boundary
_MAX_CACHED_LENGTH = 3000  # characters


class Edit(NamedTuple):
    """A replacement of `text[start:end]` by `new`.

    Args:
        name: The sentence edit's name, or the swap as "old > new".
    """

    start: int
    end: int
    new: str
    name: str


class _Swap(NamedTuple):
    tokens: list[str]
    new: str
    context: Context
    name: str
    added_stems: list[str]


class Editor:
    """Finds edits.

    Args:
        rules: Names of sentence edits, and swaps written "old > new" or "old > new / context".
    """

    def __init__(self, rules: Sequence[str]) -> None:
        self._sentence_edit_names = [rule for rule in rules if rule in EDITS]
        self._is_built_in = set(load_lexicon()).issuperset(rules)
        self._ranks = {get_rule_name(rule): rank for rank, rule in enumerate(rules)}
        self._swaps = [_parse_swap(rule) for rule in rules if rule not in EDITS]

    @cached_property
    def _swap_index(self) -> dict[str, dict[str, list[_Swap]]]:
        """The swaps by their first token, and then by their second token or ""."""
        index: dict[str, dict[str, list[_Swap]]] = {}
        for swap in self._swaps:
            index.setdefault(swap.tokens[0], {}).setdefault("".join(swap.tokens[1:2]), []).append(swap)
        return index

    def find_edits(self, text: str) -> list[Edit]:
        """Return every edit that fits `text` outside quotations, in the order of the rules."""
        is_cacheable = self._is_built_in and len(text) < _MAX_CACHED_LENGTH
        edits = _find_built_in_edits(text) if is_cacheable else self._find_unranked_edits(text)
        return sorted((edit for edit in edits if edit.name in self._ranks), key=lambda e: self._ranks[e.name])

    def _find_unranked_edits(self, text: str) -> list[Edit]:
        edits = [*self._find_sentence_edits(text), *self._find_swaps(text)]
        quote_offsets = [offset for quotation in _QUOTATION.finditer(text) for offset in quotation.span()]
        return [edit for edit in edits if not bisect(quote_offsets, edit.start) % 2]

    def _find_sentence_edits(self, text: str) -> Iterator[Edit]:
        for name in self._sentence_edit_names:
            pattern, replacement = EDITS[name]
            for match in pattern.finditer(text):
                start, end = match.span()
                if name.startswith(_CLAUSE_BREAKS) and not _can_break_clause(text, start, end, name):
                    continue
                new = match.expand(replacement) if isinstance(replacement, str) else replacement(match)
                # Words that the pattern matches but does not change remain available to other edits.
                suffix_length = Postfix.similarity(match[0], new)
                suffix_length = new[len(new) - suffix_length :][::-1].rfind(" ") + 1
                end, new = end - suffix_length, new[: len(new) - suffix_length]
                prefix_length = Prefix.similarity(text[start:end], new)
                yield Edit(start + prefix_length, end, new[prefix_length:], name)

    def _find_swaps(self, text: str) -> Iterator[Edit]:
        parts = COMPOUND_TOKEN.split(text)  # gaps at even indexes, and tokens at odd ones
        offsets = list(accumulate(map(len, parts)))
        # The padding makes both ends of the text sentence boundaries.
        tokens = [*map(str.lower, parts[1::2]), ".", "."]
        for first in compress(count(), map(self._swap_index.__contains__, tokens)):
            swaps = self._swap_index[tokens[first]]
            previous = "." if tokens[first - 1] in "?!" else tokens[first - 1]
            for swap in (*swaps.get("", ()), *swaps.get(tokens[first + 1], ())):
                stop = first + len(swap.tokens)
                if tokens[first:stop] != swap.tokens or tokens[stop] in ("'", "\u2019", "-", "/"):
                    continue
                if not matches_context(swap.context, previous, tokens[stop], tokens[stop + 1]):
                    continue
                start, end, new = offsets[2 * first], offsets[2 * stop - 1], swap.new
                if _is_name(text, start, end, previous == ".") or _repeats_word(swap, text, start, end):
                    continue
                if previous == "." and text[start].isupper():
                    new = new[0].upper() + new[1:]
                if previous in ("a", "an") and (previous == "an") != bool(VOWEL_SOUND.match(new)):
                    start = offsets[2 * first - 2]
                    new = f"{text[start]}{'n' * (previous == 'a')} {new}"
                yield Edit(start, end, new, swap.name)


@lru_cache(maxsize=1 << 13)
def _parse_swap(rule: str) -> _Swap:
    if not (match := _SWAP.fullmatch(rule)):
        raise ArenaError(f"{rule!r} is neither a sentence edit nor a swap, such as 'old > new'.")
    old, new, context = match.groups("_")
    tokens = COMPOUND_TOKEN.findall(old.lower())
    added = [
        word for word in new.lower().split() if not (word in FUNCTION_WORDS or word in tokens or "'" in word)
    ]
    return _Swap(tokens, new, parse_context(context), f"{old} > {new}", [word[:6] for word in added])


@cache
def _build_full_editor() -> Editor:
    return Editor(load_lexicon())


@lru_cache(maxsize=1 << 14)
def _find_built_in_edits(text: str) -> list[Edit]:
    """Cached, because every lane and round edits the same texts with a subset of the same rules."""
    return _build_full_editor()._find_unranked_edits(text)


def get_rule_name(rule: str) -> str:
    """Return `rule` without its context, which is the name of its edits."""
    return rule.partition(" / ")[0]


def _can_break_clause(text: str, start: int, end: int, name: str) -> bool:
    before = text[max(0, start - _MAX_SENTENCE_LENGTH) : start].rpartition(". ")[2]
    after = text[end : end + _MAX_SENTENCE_LENGTH].partition(". ")[0]
    # "That" can stand for a "which" that refers to the whole clause, but not for one that refers to a noun.
    if " - " in before + after or (name == "split_at_which" and not after.startswith(_CLAUSE_COMMENT_VERBS)):
        return False
    if name in ("dash_before_which", "drop_clause_comma"):
        return "," not in before[-_REPEAT_DISTANCE:]  # that comma may be one of a pair
    # A dash starts a parenthesis that extends to the sentence's end, so the main clause must not resume.
    return not (
        _MAIN_CLAUSE_CONTINUATION.search(after)
        if name == "dash_before_examples"
        else _INCOMPLETE_CLAUSE.search(before)
    )


def _is_name(text: str, start: int, end: int, opens_sentence: bool) -> bool:
    """Return whether the phrase has a capital that neither "I" nor the start of a sentence explains."""
    if text[start:end].islower() or (phrase := re.sub(r"\bI\b", "i", text[start:end])).islower():
        return False
    opens_name = " " not in phrase and text[end + 1 : end + 2].isupper() and text[end] == " "
    return not opens_sentence or opens_name or phrase[1:] != phrase[1:].lower()


def _repeats_word(swap: _Swap, text: str, start: int, end: int) -> bool:
    """Return whether `swap` would repeat a nearby word, as in "fair and fair"."""
    around = f"{text[max(0, start - _REPEAT_DISTANCE) : start]} {text[end : end + _REPEAT_DISTANCE]}".lower()
    return any(map(around.__contains__, swap.added_stems))


def select_compatible_edits(edits: Iterable[Edit]) -> list[Edit]:
    """Return `edits` from left to right, without any that overlaps or repeats an earlier one."""
    selected: list[Edit] = []
    for edit in edits:
        index = bisect(selected, edit)
        if not (
            (index and _are_conflicting(selected[index - 1], edit))
            or (index < len(selected) and _are_conflicting(edit, selected[index]))
        ):
            selected.insert(index, edit)
    return selected


def _are_conflicting(first: Edit, second: Edit) -> bool:
    return second.start - first.end <= (_REPEAT_DISTANCE if first.new == second.new else 0)


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Return `text` with `edits` applied. They must be sorted and must not overlap."""
    parts: list[str] = []
    offset = 0
    for start, end, new, _ in edits:
        parts += text[offset:start], new
        offset = end
    return "".join([*parts, text[offset:]])
