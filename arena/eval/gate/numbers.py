"""Compares the quantities of a rewrite with those of its source, in digits or in words, and their units."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from arena.core.normalize import NormalizedText
from arena.core.text import iterate_ngrams

from .word_lists import WORD_LISTS

_MAX_DROPPED_SHARE = 0.25  # of the source's numbers, if the rewrite adds none
_LISTS = WORD_LISTS["numbers"]
_CARDINALS = {word: value for value, word in enumerate(_LISTS["from_zero"].split())}
_CARDINALS |= {word: 10 * value for value, word in enumerate(_LISTS["tens"].split(), 2)}
_SCALES: dict[str, float] = _LISTS["scales"]
_WORD_VALUES = _CARDINALS | _LISTS["other"]
_WORD_VALUES |= {word: value for words in _LISTS["from_one"] for value, word in enumerate(words.split(), 1)}
_NUMBER_WORDS = {*_WORD_VALUES, *_SCALES}
_UNITS = {spelling: index for index, entry in enumerate(_LISTS["units"]) for spelling in entry.split()}
_UNIT_WORDS = {spelling + suffix for spelling in _UNITS for suffix in ("", "s")}
_DIGITS = re.compile(r"[0-9](?:[.,]?\w)*", re.ASCII)
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}([, .])\d{3}(?:\1\d{3})*(?!\d)")
_NUMBER = re.compile(rf"(\d+(?:\.\d+)?|(?<![\w.)])\.\d+)(?: ?({'|'.join(_SCALES)})(?![a-z]))?", re.I)
# The currency sign, the number, its unit, and the unit after "per" or "a".
_MEASUREMENT = re.compile(
    rf"(\$)?(\d[\d,]*(?:\.\d+)?|\b(?:{'|'.join(_CARDINALS)})\b)(?: (?:hundred|thousand|[mb]illion|trillion))?"
    r"(?:[ -]?(?!(?:per|an?|each|every) )(%|[a-z]+))?(?:(?: (?:per|an?|each|every) |/)([a-z]+))?"
)
_LABELS = (  # digits that are not quantities, and may be added or removed
    r"(?:^|(?<=[.?!:;)\"] )|(?<=\n))\W{0,3}\d{1,3}(?: ?[.)](?!\d)|\W*$)|\(\d\)",  # list item
    r"(?:^|(?<=[A-Za-z\"][.?!:] ))\d{1,2}(?= [A-Z][a-z])|\b\d[a-dB]\b",  # list item without a period
    r"(?<=[a-z][.;!:])\d{1,3}\b|\.: \d+|\[[\d, -]+\]",  # footnote, reference
    r"\b\d+:\d+(?= \(?(?![AP]M)[A-Z])",  # verse
    r"\b(?i:step|tip|question|section|chapter|page|pp?|para|id\. at)\.? \d+(?:-\d+)?",
    r"\([^()]{0,60}(?:19|20)\d\d(?:, [^()]{0,12})?\)|Cir\. ?\d{4}",  # citation
    r"\b\d+ [A-Z][A-Za-z]*\.[\w.]* (?:at )?\d+(?:, [\d-]+\b(?! [A-Z]))*",  # law report
    r"\b(?!A?GBP|EUR|USD)(?:[A-Z]+-?|[A-Z][a-z]+)\d\w*|https?://\S+",  # name, such as B2B; address
    r"\b24/7|\b9(?:-|[- ]to[- ])5\b|\b2(?:0th|1st)[- ][Cc]entury",  # figure of speech
)
_LABEL = re.compile("|".join(_LABELS))


class _Numbers(NamedTuple):
    stated: set[frozenset[float]]  # the quantities in digits, each with its possible values
    mentioned: set[float]  # every value, including those in words and labels
    by_context: dict[tuple[str, ...], set[float]]  # by the surrounding words, to detect a replacement


def find_changed_number(source: NormalizedText, rewrite: NormalizedText) -> str | None:
    """Describe a number that was added, altered or dropped. A text with many numbers may drop a few."""
    if _list_number_tokens(source) == _list_number_tokens(rewrite):
        return None
    old, new = _parse_numbers(source), _parse_numbers(rewrite)
    if added := [max(values) for values in new.stated if values.isdisjoint(old.mentioned)]:
        return f"The source does not have {_format_numbers(added)}."
    dropped = [max(values) for values in old.stated if values.isdisjoint(new.mentioned)]
    if len(dropped) > _MAX_DROPPED_SHARE * len(old.stated):
        return f"It drops {_format_numbers(dropped)}."
    for context, values in old.by_context.items():
        if values.isdisjoint(new_values := new.by_context.get(context, values)):
            change = f"{_format_numbers(values)} became {_format_numbers(new_values)}"
            return f'After "{" ".join(context[:2])}", {change}.'
    return None


def find_changed_unit(source: NormalizedText, rewrite: NormalizedText) -> str | None:
    """Describe a number that has a known unit in both texts, but not the same one."""
    if _list_unit_tokens(source) == _list_unit_tokens(rewrite):
        return None
    old, new = _parse_units(source), _parse_units(rewrite)
    for key, old_phrases in old.items():
        new_phrases = new.get(key, {})
        if new_phrases and old_phrases.keys().isdisjoint(new_phrases):
            return f'"{min(old_phrases.values())}" became "{min(new_phrases.values())}".'
    return None


def _list_unit_tokens(text: NormalizedText) -> list[object]:
    """Return what must differ between two texts if a unit does, which is cheaper than parsing them."""
    words = [word for word in text.words if word in _UNIT_WORDS or word[0].isdigit()]
    return [*words, text.plain.count("$"), text.plain.count("%")]


def _parse_units(text: NormalizedText) -> dict[tuple[float, bool], dict[int, str]]:
    """Map each number, and whether the unit is a denominator, to the phrases that hold it, by unit."""
    phrases: dict[tuple[float, bool], dict[int, str]] = defaultdict(dict)
    for match in _MEASUREMENT.finditer(text.plain.lower().replace("per cent", "percent")):
        sign, number, unit, denominator = match.groups("")
        value = _CARDINALS[number] if number in _CARDINALS else float(number.replace(",", ""))
        for is_denominator, spelling in enumerate((sign or unit, denominator)):
            if (index := _UNITS.get(spelling, _UNITS.get(spelling.removesuffix("s")))) is not None:
                phrases[value, bool(is_denominator)][index] = match[0]
    return phrases


def _format_numbers(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.12g}" for value in sorted(values))


def _list_number_tokens(text: NormalizedText) -> list[str]:
    return [*_DIGITS.findall(text.plain), *filter(_NUMBER_WORDS.__contains__, text.words)]


def _parse_numbers(text: NormalizedText) -> _Numbers:
    stated = {_list_values(*quantity) for quantity in _parse_quantities(_LABEL.sub(" ", text.plain))}
    numbers = _Numbers(stated, _parse_number_words(text), {})
    for (value, scale), (_, next_scale) in pairwise([*_parse_quantities(text.plain), (0, "")]):
        # In "2 to 3 million", the scale also applies to the first number.
        numbers.mentioned.update(
            {value}, _list_values(value, scale), _list_values(value, scale or next_scale)
        )
    for *left, word, right in iterate_ngrams(text.words, 4):
        if word in _CARDINALS or word.isdecimal():
            value = _CARDINALS[word] if word in _CARDINALS else float(word)
            numbers.by_context.setdefault((*left, right), set()).add(value)
    return numbers


def _parse_quantities(text: str) -> list[tuple[float, str]]:
    matches = _NUMBER.findall(_THOUSANDS.sub(_remove_separators, text))
    return [(float(digits), scale.lower()) for digits, scale in matches]


def _list_values(value: float, scale: str) -> frozenset[float]:
    """Return the possible values of a quantity: 1984 may be written '84, and "5m" may be 5 meters."""
    if not scale:
        return frozenset({value, value % 100 if 1920 <= value < 2000 else value})
    scaled = round(value * _SCALES[scale], 6)
    return frozenset({scaled, value if scale in ("k", "m") else scaled})


def _remove_separators(match: re.Match[str]) -> str:
    return match[0] if match[1] == "." and len(match[0]) < 8 else match[0].replace(match[1], "")


def _parse_number_words(text: NormalizedText) -> set[float]:
    """Return the value of each number word, and of each sequence such as "two hundred and five"."""
    values: set[float] = set()
    total = group = 0.0
    for word in text.words:
        if word in _WORD_VALUES:
            values.add(_WORD_VALUES[word])
            group += _WORD_VALUES[word]
        elif word in _SCALES:
            scale = _SCALES[word]
            total, group = (total, (group or 1) * scale) if scale < 1e3 else (total + (group or 1) * scale, 0)
        elif word != "and":
            total = group = 0
            continue
        if total + group:
            values.add(total + group)
    return values
