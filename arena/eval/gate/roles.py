"""Detects a first-person subject that became the object, or the reverse, which NLI models often accept."""

import re
from itertools import combinations

from arena.core.normalize import NormalizedText
from arena.core.text import FUNCTION_WORDS, WORD

_PRONOUNS = {"we": "we", "us": "we", "i": "I", "me": "I"}
# Punctuation, conjunctions and passive constructions, across which word order does not show roles.
_CLAUSE_BOUNDARY = re.compile(
    r'[,.;:?!()"]| - |\b(?:and|or|but|by|with|that|which|who|as|while|when|if|because)\b'
    r"|\b(?:is|are|was|were|be|been)\b(?! \w+ing\b)"
)
_SUFFIX = re.compile(r"(?:ing|ed|es|e|s)$")
_MAX_NAME_DISTANCE, _MAX_VERB_DISTANCE = 5, 2  # in content words


def find_swapped_roles(source: NormalizedText, rewrite: NormalizedText) -> str | None:
    if all(source.counts[pronoun] == rewrite.counts[pronoun] for pronoun in ("us", "me")):
        return None
    old, new = _extract_relations(source.plain), _extract_relations(rewrite.plain)
    for relation, clause in old.items():
        if relation not in new and relation[::-1] not in old and (new_clause := new.get(relation[::-1])):
            return f'"{clause}" became "{new_clause}".'
    return None


def _extract_relations(text: str) -> dict[tuple[str, ...], str]:
    """Map to its clause each ordered pair of a pronoun and a name, and each pronoun, verb and noun."""
    relations: dict[tuple[str, ...], str] = {}
    for clause in map(str.strip, _CLAUSE_BOUNDARY.split(text)):
        words = [_PRONOUNS.get(word.lower().partition("'")[0], word) for word in WORD.findall(clause)]
        words = [word for word in words if word in ("we", "I") or word.lower() not in FUNCTION_WORDS]
        stems = [word if word in ("we", "I") else _SUFFIX.sub("", word.lower())[:6] for word in words]
        for first, last in combinations(range(len(words)), 2):
            ends = {words[first], words[last]}
            if len(others := ends - {"we", "I"}) != 1 or len(ends) == 1:
                continue
            if 1 < last - first <= _MAX_NAME_DISTANCE and others.pop()[0].isupper():
                relations[stems[first], stems[last]] = clause
            for verb in range(
                max(first + 1, last - _MAX_VERB_DISTANCE), min(last, first + _MAX_VERB_DISTANCE + 1)
            ):
                relations[stems[first], stems[verb], stems[last]] = clause
    return relations
