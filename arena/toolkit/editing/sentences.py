"""Edits to how sentences open, divide and join. Stored moves name them, so an edit never changes."""

import re
from collections.abc import Callable
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from arena.core.errors import make_unknown_name_error

_SUBJECT = r"(?:we|I|it|they|this|there|he|she|you)"
_AUXILIARY = r"(?:is|was|will|would|has|can|could|should|must|means)"
_TRANSITION = (
    "Additionally|Furthermore|Moreover|In addition|Consequently|Ultimately|Overall|Notably|Importantly|"
    "Specifically|In essence|In conclusion|In summary|As such|Therefore|Thus|Indeed|As a result|"
    "In this regard"
)
_PHRASE_STARTS = "In|At|Over|During|Last|This|For|Since"
_CLAUSE_END = r", (?<=[\w,' -]{30}, )"  # the preceding clause is long enough for a sentence
_Replacement = str | Callable[[re.Match[str]], str]


class SentenceEdit(NamedTuple):
    pattern: re.Pattern[str]
    replacement: _Replacement


def _compile_edit(pattern: str, replacement: _Replacement) -> SentenceEdit:
    return SentenceEdit(re.compile(pattern), replacement)


def _make_opening_pattern(phrases: str) -> str:
    """Match any of `phrases` at a sentence start. The lookbehind comes last, for a faster scan."""
    return f"(?:{'|'.join(f'{p}(?:(?<=^{p})|(?<=[.?!] {p}))' for p in phrases.split('|'))})"


def _lowercase_word(word: str) -> str:
    return word if word == "I" else word.lower()


def _compile_join(separator: str) -> SentenceEdit:
    """Join two sentences with `separator`. A match includes all of the second, so a third is not joined."""
    pattern = r"\. (?<=[a-z]{3}\. )(We|It|They|This|These|That|There|Our|I)( [^.?!]*[.?!])"
    return _compile_edit(pattern, lambda match: separator + _lowercase_word(match[1]) + match[2])


EDITS = {
    "drop_transitions": _compile_edit(
        rf"{_make_opening_pattern(_TRANSITION)}, (\w)", lambda match: match[1].upper()
    ),
    "however_to_but": _compile_edit(
        rf"{_make_opening_pattern('However|Nevertheless|Nonetheless|Conversely')}, ", "But "
    ),
    "moreover_to_and": _compile_edit(
        rf"{_make_opening_pattern('Additionally|Furthermore|Moreover|In addition')}, ", "And "
    ),
    "therefore_to_so": _compile_edit(
        rf"{_make_opening_pattern('Consequently|Therefore|Thus|Hence|As a result')}, ", "So "
    ),
    "split_at_and": _compile_edit(rf"{_CLAUSE_END}and (?={_SUBJECT}\b)", ". And "),
    "split_at_but": _compile_edit(rf"{_CLAUSE_END}but (?={_SUBJECT}\b)", ". But "),
    "split_at_which": _compile_edit(rf"{_CLAUSE_END}which (?={_AUXILIARY} [^,.]*\.)", ". That "),
    "split_at_semicolon": _compile_edit(rf"; ({_SUBJECT})\b", lambda match: ". " + match[1].capitalize()),
    "join_with_semicolon": _compile_join("; "),
    "join_with_dash": _compile_join(" - "),
    "join_with_and": _compile_join(", and "),
    "dash_before_which": _compile_edit(r", (?=(?:which|while|because|rather than|not) [^,.]*\.)", " - "),
    "drop_clause_comma": _compile_edit(r", (?=(?:while|so that|rather than|but also) [^,.]*\.)", " "),
    "dash_before_examples": _compile_edit(
        r", (?=(?:including|such as|especially|particularly) [^.]*\.)", " - "
    ),
    "dash_before_participle": _compile_edit(
        r", (?=(?:thereby |thus )?[a-z]{3,}ing (?:a|an|the|that|our|its|their|us) [^,.]*\.)", " - "
    ),
    "dash_before_and": _compile_edit(rf", (?=(?:and|but) {_SUBJECT}\b)", " - "),
    "drop_serial_comma": _compile_edit(r"(, [\w-]++(?: [\w-]++){0,2}+), (and|or) ", r"\1 \2 "),
    "drop_opening_comma": _compile_edit(
        rf"({_make_opening_pattern(_PHRASE_STARTS)}(?: [\w-]+){{1,4}}), (?=(?:we|I|the|it)\b)",
        r"\1 ",
    ),
}


def _validate_edit_name(name: str) -> str:
    if name not in EDITS:
        raise make_unknown_name_error("sentence edit", name, EDITS)
    return name


EditName = Annotated[str, AfterValidator(_validate_edit_name)]
