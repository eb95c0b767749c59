"""Humanizers that edit words and sentences by rule."""

import re
from dataclasses import dataclass
from itertools import compress, count

from arena import ArenaError, Humanizer
from arena.toolkit import Fraction
from arena.toolkit.editing import (
    EDITS,
    VOWEL_SOUND,
    EditName,
    Editor,
    apply_edits,
    load_lexicon,
    select_compatible_edits,
)
from arena.toolkit.text import COMPOUND_WORD, split_sentences

_SEPARATORS = (" ", ", ", " and ", " or ")
_SENTENCE_END = (".", "?", "!", '"', ":")
# An opener goes only before a word that is safe to put in lower case, and not before another opener.
_ACCEPTS_OPENER = re.compile(
    r"(?:We|I(?! (?:\w+ly )?(?:think|believe|know|feel))|"
    r"It|They|This|These|That|There|Our|The|An?|My|Its|Their|If|When|By|To|With|Many)\b"
)


@dataclass
class Reword(Humanizer):
    """Swaps words and edits sentences, each only where its context allows.

    Args:
        rules: Names of sentence edits, and swaps such as "robust > strong / !DEGREE _". Where two
            overlap, the one listed first wins. By default, all the built-in ones.
    """

    rules: tuple[str, ...] | None = None

    english_only = True

    def __post_init__(self) -> None:
        self._editor = Editor(load_lexicon() if self.rules is None else self.rules)

    def rewrite(self, text: str) -> str:
        return apply_edits(text, select_compatible_edits(self._editor.find_edits(text)))


@dataclass
class SentenceEdits(Humanizer):
    """Splits, joins and repunctuates sentences wherever an edit's pattern matches.

    Args:
        edits: The names of sentence edits, applied in order.
        openers: Phrases such as "Now," to put before sentences, each at most once.
        opener_rate: The largest share of sentences that get an opener.
    """

    edits: tuple[EditName, ...] = ("drop_transitions", "split_at_and")
    openers: tuple[str, ...] = ()
    opener_rate: Fraction = 0.5

    english_only = True

    def rewrite(self, text: str) -> str:
        for name in self.edits:
            text = EDITS[name].pattern.sub(EDITS[name].replacement, text)
        if not self.openers:
            return text
        parts = split_sentences(text)
        candidates = [index for index, part in enumerate(parts) if _ACCEPTS_OPENER.match(part)]
        opener_count = min(len(candidates), len(self.openers), int(self.opener_rate * len(parts) + 0.5))
        indexes = self.random(text).sample(candidates, opener_count)
        for index, opener in zip(indexes, self.openers, strict=False):
            first = parts[index][0] if parts[index].startswith(("I ", "I'")) else parts[index][0].lower()
            parts[index] = f"{opener} {first}{parts[index][1:]}"
        return "".join(parts)


@dataclass
class Substitute(Humanizer):
    """Replaces words and phrases wherever they occur.

    Matching is by whole words, in lower case or with the capital that opens a sentence, so names are
    left alone. That capital is kept, and "a" or "an" follows the new word.

    Args:
        rules: Each phrase's replacement. The longest phrase wins, and nothing is replaced twice.
    """

    rules: dict[str, str]

    def __post_init__(self) -> None:
        # First word -> (the words and gaps after it, the replacement), longest first.
        self._rules_by_first_word: dict[str, list[tuple[list[str], str]]] = {}
        for phrase in sorted(self.rules, key=len, reverse=True):
            parts = COMPOUND_WORD.split(phrase)
            if len(parts) < 3 or parts[0] or parts[-1]:
                raise ArenaError(f"A rule must start and end with a word, not {phrase!r}.")
            rule = parts[2:-1], self.rules[phrase]
            self._rules_by_first_word.setdefault(parts[1].lower(), []).append(rule)

    def rewrite(self, text: str) -> str:
        parts = COMPOUND_WORD.split(text)  # gaps at even indexes, and words at odd ones
        words = list(map(str.lower, parts[1::2]))
        for index in compress(count(1, 2), map(self._rules_by_first_word.__contains__, words)):
            word = parts[index]  # empty if a longer phrase replaced it
            starts_sentence = index == 1 or parts[index - 1].rstrip().endswith(_SENTENCE_END)
            is_capitalized = starts_sentence and word == word.capitalize()
            if not (is_capitalized or word.islower() or word[:2] in ("I", "I'")):
                continue
            for rest, new in self._rules_by_first_word.get(word.lower(), ()):
                end = index + 1 + len(rest)
                if parts[index + 1 : end] == rest and not _repeats_word(new, parts, index, end):
                    replacement = new[:1].upper() + new[1:] if is_capitalized else new
                    parts[index:end] = [replacement] + [""] * len(rest)
                    if not new:
                        _close_gap(parts, end, is_capitalized)
                    _fix_article(parts, index, new or "".join(parts[end : end + 2]))
                    break
        return "".join(parts)


def _repeats_word(new: str, parts: list[str], index: int, end: int) -> bool:
    """Return whether `new` would repeat an adjacent word, as in "fair and fair"."""
    before, after = "".join(parts[max(0, index - 4) : index]), "".join(parts[end : end + 4])
    if not new or new not in before + after:
        return False
    return any(
        f" {before}".endswith(f" {new}{j}") or re.match(rf"{j}{re.escape(new)}\b", after) for j in _SEPARATORS
    )


def _close_gap(parts: list[str], gap: int, is_capitalized: bool) -> None:
    """Remove the gap after a deleted word, and pass its capital on to the next word."""
    if gap + 1 < len(parts) and parts[gap] in (" ", ", "):
        parts[gap] = ""
        if is_capitalized:
            parts[gap + 1] = parts[gap + 1][:1].upper() + parts[gap + 1][1:]


def _fix_article(parts: list[str], index: int, following: str) -> None:
    if index >= 3 and parts[index - 1] == " " and parts[index - 2].lower() in ("a", "an"):
        parts[index - 2] = parts[index - 2][0] + ("n" if VOWEL_SOUND.match(following) else "")
