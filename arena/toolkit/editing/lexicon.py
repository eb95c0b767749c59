"""Reads lexicon.txt, and inflects its verbs and nouns."""

import re
from collections.abc import Callable
from functools import cache
from itertools import product
from pathlib import Path

from .context import GRAMMAR
from .sentences import EDITS

_IRREGULAR_PAST: dict[str, str] = dict(entry.split(":") for entry in GRAMMAR["verbs"]["irregular"].split())
_DOUBLING_VERBS = GRAMMAR["verbs"]["double_final_consonant"].split()


def _add_s(word: str) -> str:
    if word == "have":
        return "has"
    if re.search(r"[^aeiou]y$", word):
        return word[:-1] + "ies"
    return word + ("es" if re.search(r"(?:s|x|z|ch|sh|[dg]o)$", word) else "s")


def _add_ing(verb: str) -> str:
    return (verb + verb[-1] if verb in _DOUBLING_VERBS else re.sub(r"(?<!e)e$", "", verb)) + "ing"


def _make_past_tense(verb: str) -> str:
    stem = (
        verb + verb[-1] if verb in _DOUBLING_VERBS else re.sub(r"(?<![aeiou])y$", "i", verb).removesuffix("e")
    )
    return _IRREGULAR_PAST.get(verb, stem + "ed")


def _inflect_phrase(phrase: str, form: Callable[[str], str], is_noun: bool) -> str:
    """Apply `form` to the head of `phrase`: a verb comes first, and a noun last or before "of"."""
    words = phrase.split()
    index = [*words, "of"].index("of") - 1 if is_noun else 0
    head = form(words[index])
    return head and " ".join([*words[:index], head, *words[index + 1 :]])


@cache
def load_lexicon() -> tuple[str, ...]:
    """Return every built-in rule: the swaps, as "old > new / context", then the sentence edits' names."""
    forms: dict[str, list[Callable[[str], str]]] = {
        "[v": [str, _add_s, _add_ing, _make_past_tense],
        "[n": [str, _add_s],
        "[": [str],
    }
    contexts: dict[str, list[str]] = {}
    for line in Path(__file__).with_name("lexicon.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            kind, default_context = line.split("] ")
        elif line and not line.startswith("#"):
            swap, _, context = line.partition(" / ")
            source, targets = swap.split(" > ")
            for form, target in product(forms[kind], targets.split(", ")):
                old, new = (_inflect_phrase(phrase, form, kind == "[n") for phrase in (source, target))
                if old and new:
                    contexts.setdefault(f"{old} > {new}", []).append(context or default_context)
    return (*(f"{swap} / {' | '.join(alternatives)}" for swap, alternatives in contexts.items()), *EDITS)
