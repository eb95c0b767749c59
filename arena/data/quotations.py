"""Removes the parts of a text that its writer attributes to others: quotations and references."""

import re
from itertools import groupby

from arena.core.text import FUNCTION_WORDS, count_words, split_words

_MIN_QUOTATION_WORDS = 4  # shorter spans are terms, titles or scare quotes
_MIN_AUTHORED_SHARE = 0.1
_MAX_WRAPPED_LINE_LENGTH = 100
_MAX_CITATION_WORDS = 80
_MAX_CITATION_FUNCTION_WORD_SHARE = 0.35  # English prose has over 0.4
_QUOTATION = re.compile(
    r"""
    (?<![\w.,!?])["“](?=\S) [^"“”]++
      (?:(?<=\n)["“](?=\w)[^"“”]++){0,10} (?<=\S)["”](?!\w)  # each paragraph may reopen it
    | “[^“”]+” | „[^„“”]+[“”] | «[^«»]+» | »[^«»]+« | 「[^「」]+」
    | (?<![^\s(])['\u2018](?=[^\W\d]) (?:[^'\u2018\u2019]|(?<=\w)['\u2019](?=\w)){1,1000}
      (?<=[^\ss])['\u2019](?!\w)
    """,
    re.VERBOSE,
)
_BLOCK_QUOTE_LINE = re.compile(r"^ {0,3}>(?![=\d]).*\n?", re.MULTILINE)
_INDENTED_PROSE = re.compile(r"(?:\t| {4})\s*+(?![-*\u2022]|\w{1,2}[.)] )\S")
_REFERENCE_HEADING = re.compile(
    r"^[\s#*\d.]{0,12}(?:references?|reference list|works? (?:cited|consulted)|literature cited|bibliography"
    r"|sources|citations|literatur(?:verzeichnis)?|quellen(?:verzeichnis)?|список литературы|参考文献)"
    r"[ \t:*]*\r?$",
    re.IGNORECASE | re.MULTILINE,
)
_CITATION_DETAIL = re.compile(r"\b(?:1[5-9]|20)\d\d[a-z]?\b|https?://|www\.|\bdoi\b|\bn\.d\.|\bpp?\. ?\d")
_CITATION_LINE = re.compile(  # APA, Harvard or numbered, in a list without a heading
    r"^(?:[^\W\d][\w'-]+, [A-Z]\.[^\n(]{0,200}\((?:\d{4}|n\.d)|\[\d+\] [A-Z][^\n]{0,300}\b\d{4}\b).{0,400}$",
    re.MULTILINE,
)


def remove_quoted_text(text: str) -> str:
    """Return `text` without quotations, block quotes and the reference list.

    If less than a tenth would remain, return `text` whole, so that quoting everything does not evade scoring.
    """
    authored = text
    if "\n" in text:
        authored = _BLOCK_QUOTE_LINE.sub("", _remove_indented_blocks(_remove_reference_list(text)))
    authored = _QUOTATION.sub(
        lambda match: match[0] if count_words(match[0]) < _MIN_QUOTATION_WORDS else " ", authored
    )
    return authored if len(authored) >= _MIN_AUTHORED_SHARE * len(text) else text


def _remove_reference_list(text: str) -> str:
    """Remove the last reference heading and its citations. Prose that follows them is kept."""
    headings = list(_REFERENCE_HEADING.finditer(text))
    if not headings:
        return _CITATION_LINE.sub("", text)
    lines = text[headings[-1].end() :].splitlines(keepends=True)
    list_end, entry = 0, ""
    for line_count, line in enumerate(lines, 1):
        if line.isspace():
            continue
        entry += line
        if _is_prose(entry):
            break
        if _CITATION_DETAIL.search(line):
            list_end, entry = line_count, ""
    else:
        list_end = len(lines)
    return text[: headings[-1].start()] + "\n" + "".join(lines[list_end:])


def _is_prose(text: str) -> bool:
    tokens, length = split_words(text), count_words(text)
    function_word_count = sum(token in FUNCTION_WORDS for token in tokens)
    return length > _MAX_CITATION_WORDS or (
        length > 30 and function_word_count > _MAX_CITATION_FUNCTION_WORD_SHARE * len(tokens)
    )


def _remove_indented_blocks(text: str) -> str:
    """Remove indented lines that a colon introduces, or that form a wrapped paragraph of their own."""
    lines = text.splitlines(keepends=True)
    if not any(len(line) > 40 and not line[0].isspace() for line in lines):
        return text
    kept = ""
    for is_indented, run in groupby(lines, lambda line: bool(_INDENTED_PROSE.match(line))):
        block = list(run)
        is_wrapped = (
            len(block) > 1
            and max(map(len, block)) <= _MAX_WRAPPED_LINE_LENGTH
            and not block[0].rstrip().endswith((".", "?", "!", '"', "”"))
        )
        if not (is_indented and (is_wrapped or kept[-20:].rstrip().endswith(":"))):
            kept += "".join(block)
    return kept
