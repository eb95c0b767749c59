"""Parses and evaluates the context of a swap: conditions on the words to its left and right."""

import tomllib
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from arena.core.errors import ArenaError, make_unknown_name_error
from arena.core.text import FUNCTION_WORDS

GRAMMAR = tomllib.loads(Path(__file__).with_name("grammar.toml").read_text(encoding="utf-8"))
_WORDS_BY_CLASS = {name: frozenset(words.split()) for name, words in GRAMMAR["classes"].items()}
_SUFFIXES_BY_CLASS = {"ADV": "ly", "ING": "ing", "PAST": "ed"}
_CLASSES = [*_WORDS_BY_CLASS, *_SUFFIXES_BY_CLASS, "WORD", "NUMBER"]


class Condition(NamedTuple):
    """A token needs one of the `required` features, if there are any, and none of the `excluded` ones."""

    required: frozenset[str]
    excluded: frozenset[str]


Context = list[tuple[Condition, Condition]]  # alternatives, each with a left and a right condition


@cache
def parse_context(context: str) -> Context:
    """Parse a context such as "MODAL _ | !DET _ DET"."""
    alternatives = [alternative.split("_") for alternative in context.split("|")]
    if any(len(sides) != 2 for sides in alternatives):
        raise ArenaError(f"The context {context!r} needs one _ in each alternative, to mark the phrase.")
    return [(_parse_condition(left), _parse_condition(right)) for left, right in alternatives]


def _parse_condition(terms: str) -> Condition:
    required, excluded = set[str](), set[str]()
    for term in terms.split():
        name = term.removeprefix("!")
        if name.isupper() and name not in (*_CLASSES, "I"):
            raise make_unknown_name_error("word class", name, _CLASSES)
        (required if name == term else excluded).add(name if name in _CLASSES else name.lower())
    return Condition(frozenset(required), frozenset(excluded))


def matches_context(context: Context, previous_token: str, next_token: str, second_token: str) -> bool:
    """Return whether the token before a phrase and the two after it satisfy an alternative of `context`."""
    left, right = _extract_features(previous_token), _extract_features(next_token)
    if "DET" in right:  # a determiner also stands for the word after it
        right |= {second_token}
    for (left_required, left_excluded), (right_required, right_excluded) in context:
        if left & left_excluded or right & right_excluded:
            continue
        if (not left_required or left & left_required) and (not right_required or right & right_required):
            return True
    return False


@lru_cache(maxsize=1 << 15)
def _extract_features(token: str) -> frozenset[str]:
    """Return a lower-case `token` and its classes."""
    features = {token, *(name for name, words in _WORDS_BY_CLASS.items() if token in words)}
    if token[0].isdigit() or token == "$":
        features.add("NUMBER")
    elif token[0].isalpha() and token not in FUNCTION_WORDS:
        features.add("WORD")
        features |= {
            name for name, suffix in _SUFFIXES_BY_CLASS.items() if len(token) > 4 and token.endswith(suffix)
        }
    return frozenset(features)
