"""The eight attacks that need no model."""

import re
from collections import Counter
from dataclasses import dataclass

from arena import Humanizer
from arena.toolkit import Fraction, emit_notice
from arena.toolkit.text import split_sentences

from . import match_capital, read_word_pairs, replace_sample

# Latin letter -> the Cyrillic and Greek code points that look like it.
_HOMOGLYPHS = {
    "a": [0x430], "c": [0x441], "e": [0x435], "i": [0x456], "o": [0x43E], "p": [0x440], "x": [0x445],
    "y": [0x443], "A": [0x410, 0x391], "B": [0x412, 0x392], "C": [0x421], "E": [0x415, 0x395],
    "H": [0x41D, 0x397], "I": [0x406, 0x399], "K": [0x41A, 0x39A], "M": [0x41C, 0x39C], "N": [0x39D],
    "O": [0x41E, 0x39F], "P": [0x420, 0x3A1], "T": [0x422, 0x3A4], "X": [0x425, 0x3A7], "Z": [0x396],
}  # fmt: skip
# A pattern for a whole American word in lower case -> the template of its British form.
_SPELLINGS = read_word_pairs("spellings.txt")
_AMERICAN = rf"(?i)\b(?:{'|'.join(_SPELLINGS)})\b"


class Homoglyph(Humanizer):
    """Replaces every letter that has a homoglyph."""

    def rewrite(self, text: str) -> str:
        choose = self.random(text).choice
        return "".join(chr(choose(_HOMOGLYPHS[c])) if c in _HOMOGLYPHS else c for c in text)


@dataclass
class ZeroWidthSpace(Humanizer):
    """Puts U+200B after characters.

    Args:
        rate: The share of characters that get one.
    """

    rate: Fraction = 1.0

    def rewrite(self, text: str) -> str:
        return replace_sample(
            text, r"(?s).", self.rate, self.random(text), lambda character: character + "\u200b"
        )


@dataclass
class Whitespace(Humanizer):
    """Adds a space after words, drawn with replacement.

    Args:
        rate: The share of words drawn.
    """

    rate: Fraction = 0.2

    def rewrite(self, text: str) -> str:
        words = text.split(" ")
        draws = Counter(self.random(text).choices(range(len(words)), k=int(self.rate * len(words))))
        return " ".join(word + " " * draws[index] for index, word in enumerate(words))


@dataclass
class UpperLower(Humanizer):
    """Flips the case of words' first letters.

    Args:
        rate: The share of words to change.
    """

    rate: Fraction = 0.05

    def rewrite(self, text: str) -> str:
        return replace_sample(text, r"(?<![\w'-])[^\W\d_]", self.rate, self.random(text), str.swapcase)


@dataclass
class ArticleDeletion(Humanizer):
    """Drops lower-case articles.

    Args:
        rate: The share of articles to drop.
    """

    rate: Fraction = 0.5

    english_only = True

    def rewrite(self, text: str) -> str:
        return replace_sample(text, r"(?<= )(?:a|an|the) ", self.rate, self.random(text), lambda _: "")


@dataclass
class Number(Humanizer):
    """Replaces the digits of numbers index random. The gate fails this, so play it with gate.mode = "report".

    Args:
        rate: The share of numbers to change.
    """

    rate: Fraction = 0.5

    def rewrite(self, text: str) -> str:
        random = self.random(text)

        def randomize_digits(number: str) -> str:
            return re.sub(r"\d", lambda _: str(random.randrange(10)), number)

        return replace_sample(text, r"\d+(?:\.\d+)?", self.rate, random, randomize_digits)


@dataclass
class InsertParagraphs(Humanizer):
    """Starts a new paragraph before sentences.

    Args:
        rate: The share of sentences that start one.
    """

    rate: Fraction = 0.5

    def rewrite(self, text: str) -> str:
        parts = [part.strip() for part in split_sentences(text) if part.strip()]
        candidates = range(1, len(parts))
        chosen = set(self.random(text).sample(candidates, int(self.rate * len(candidates))))
        return " ".join("\n\n" * (index in chosen) + part for index, part in enumerate(parts))


@dataclass
class AlternativeSpelling(Humanizer):
    """American to British spelling. An approximation of RAID's attack.

    Args:
        rate: The share of American spellings to change.
    """

    rate: Fraction = 1.0

    english_only = True

    def rewrite(self, text: str) -> str:
        emit_notice(
            "approximation", "alternative_spelling applies Arena's own rules to whole words, not RAID's list."
        )
        return replace_sample(text, _AMERICAN, self.rate, self.random(text), _convert_spelling)


def _convert_spelling(word: str) -> str:
    for pattern, template in _SPELLINGS.items():
        if match := re.fullmatch(pattern, word.lower()):
            return (
                match.expand(template).upper()
                if word.isupper()
                else match_capital(word, match.expand(template))
            )
    return word
