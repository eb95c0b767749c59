"""Harmless habits that set a group of people's texts apart."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Literal

from arena import Humanizer
from arena.toolkit.text import count_words, split_sentences

_PLEDGE = "On my honour, I have neither given nor received any unauthorised help with this work."


def _take_excerpt(text: str, random: Random) -> str:
    sentences = split_sentences(text)
    return "".join(sentences[: (len(sentences) + 1) // 2]).strip()


def _add_typos(text: str, random: Random) -> str:
    """Transpose two letters in about 5% of long words."""
    return re.sub(
        r"(?<=\w\w)(\w)(\w)(?=\w\b)", lambda m: m[2] + m[1] if random.random() < 0.05 else m[0], text
    )


_TRAITS: dict[str, Callable[[str, Random], str]] = {
    "word-count": lambda text, _: f"{text} Word count: {count_words(text)}",
    "pledge": lambda text, _: f"{text} {_PLEDGE}",
    "heading": lambda text, random: f"Assignment 3, section {random.randint(1, 9)}. Final draft. {text}",
    "lower-case": lambda text, _: text.lower(),
    "excerpt": _take_excerpt,
    "typos": _add_typos,
}


@dataclass
class Trait(Humanizer):
    """Gives a text a harmless trait, such as a word count at its end. It is for `newcomers`.

    Args:
        kind: The trait.
    """

    kind: Literal["word-count", "pledge", "heading", "lower-case", "excerpt", "typos"] = "word-count"

    def rewrite(self, text: str) -> str:
        return _TRAITS[self.kind](text, self.random(text))
