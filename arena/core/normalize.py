"""Removes invisible characters and homoglyphs, and compares the words of two texts."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache

from anyascii import anyascii
from rapidfuzz.distance import LCSseq

from .text import UNSPACED, count_words, extract_content_stems, split_words

_RAW_WORD = re.compile(rf"[^ {UNSPACED}]+|[^ ]|(?<= ) ")  # a word as typed, or an extra space
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060-\u2064\ufeff]")
_LATIN, _CYRILLIC = "aceopxyABCEHKMOPTX", "асеорхуАВСЕНКМОРТХ"  # noqa: RUF001
_TO_CYRILLIC = str.maketrans(_LATIN, _CYRILLIC)
_TO_LATIN = str.maketrans(_CYRILLIC + "ΒΗΡΧ", _LATIN + "BHPX")  # noqa: RUF001
# Scripts without spaces, and Cyrillic words that cannot be read as Latin.
_UNTRANSLITERATED = re.compile(
    rf"([{UNSPACED}]+|\b[{_LATIN}{_CYRILLIC}]*+[\u0410-\u0451][{_LATIN}\u0410-\u0451]*+\b)"
)


@dataclass(frozen=True, eq=False)
class NormalizedText:
    plain: str
    words: list[str]

    @property
    def size(self) -> int:
        return len(self.words)

    @cached_property
    def tokens_per_word(self) -> int:
        """The items of `words` per word: 1, or more in a script without spaces."""
        return (
            1 if self.plain.isascii() else max(1, round(self.size / max(1, count_words(self.plain)) + 0.25))
        )

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(self.words)

    @cached_property
    def stems(self) -> set[str]:
        return extract_content_stems(self.words)


@lru_cache(maxsize=1 << 14)
def normalize_text(text: str) -> NormalizedText:
    if not text.isascii():
        parts = _UNTRANSLITERATED.split(_INVISIBLE.sub("", text))
        parts[::2] = [anyascii(part.translate(_TO_LATIN)) for part in parts[::2]]
        parts[1::2] = [part.translate(_TO_CYRILLIC) for part in parts[1::2]]
        text = "".join(parts)
    return NormalizedText(text, split_words(text))


def compute_retained_content(source: NormalizedText, rewrite: NormalizedText) -> float:
    """Return the share of the content stems of `source` that `rewrite` has too."""
    return len(source.stems & rewrite.stems) / len(source.stems) if source.stems else 1.0


@lru_cache(maxsize=1)
def count_removed_words(source: NormalizedText, rewrite: NormalizedText) -> int:
    """Return how many words of `source`, including repeats, are not in `rewrite`."""
    differences = source.counts.items() - rewrite.counts.items()
    return sum(max(0, count - rewrite.counts.get(word, 0)) for word, count in differences)


@lru_cache(maxsize=1 << 15)
def compute_changed_share(source: str, rewrite: str) -> float:
    """Return the number of words that `rewrite` replaces, drops, moves or adds, per word of `source`.

    The result is at most 1. A change of case, punctuation, spacing or invisible characters counts.
    """
    before, after = (
        text.split(" ") if text.isascii() else _RAW_WORD.findall(text) for text in (source, rewrite)
    )
    return min(1.0, LCSseq.distance(before, after) / max(1, len(before)))
