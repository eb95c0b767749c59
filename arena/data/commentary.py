"""Detects an LLM's chat wrapper and its remarks on a rewrite, in English, German, Russian and Chinese."""

import re
import tomllib
from functools import cache
from pathlib import Path

from arena.core.text import extract_content_stems, split_sentences, split_words

_EDGE_LENGTH = 200  # characters at each end of a text that are searched for a wrapper
_REWRITTEN = r"(?:re-?writ|revis|rephras|paraphras|reword|humaniz|polish|edit|refin)\w*"
_TEXT = r"(?:version|text|paragraph|passage|essay|rewrite|draft|paraphrase)"
_OPENING = re.compile(
    r"\s*(?:```|<\w+>)|\W*(?:"
    r"(?:sure(?: thing)?|certainly|absolutely|of course|okay|ok|got it|no problem|gerne?|конечно)[!.]"
    r"|as an ai|i'd be (?:happy|glad) to|好的|以下是|hier ist (?:der|die|eine?) |вот \w+ (?:текст|вариант)"
    rf"|(?:output|answer|response|result|assistant|here you go|{_REWRITTEN})\W*:|{_REWRITTEN} {_TEXT}\b"
    rf"|[^.:]{{0,40}}(?:here(?:'s| is)|below is|\b{_REWRITTEN})[^.:]{{0,80}}{_TEXT}\b[^.:]{{0,80}}:)"
)
_CLOSING = re.compile(
    r"let me know if you|hope (?:this|that) helps|would you like (?:me|any|a)|feel free to ask|want me to"
    rf"|{_REWRITTEN} {_TEXT}\b|(?:kept|preserved|maintained) the (?:original )?meaning|```\s*\Z|</\w+>\s*\Z"
    r"|润色|改写|希望.{0,8}帮助"
)
# The openings that cleaning removes. Stored corpus hashes depend on this pattern.
PREAMBLE = re.compile(
    r"\A\s*(?:(?:Sure|Certainly|Absolutely|Of course|Okay)[,.!]\s+)?Here(?:'s| is| are) [^\n:.]{0,60}\b(?:"
    r"(?:rewrite|rewritten|revised|refined|polished|paraphras\w+|rephras\w+)\b[^\n:.]{0,120}:|"
    # People open with these words too, so they count only on a line of their own.
    r"(?:version|text|paragraph|abstract|essay|review|sentence|attempt)\b[^\n:.]{0,120}:[ \r]*\n"
    r")\s*(?=\S)"
)


def find_chat_wrapper(source: str, output: str) -> str | None:
    """Return an opening or closing remark to the user that `output` has and `source` lacks, or None."""
    for search, edge in (
        (_OPENING.match, slice(_EDGE_LENGTH)),
        (_CLOSING.search, slice(-_EDGE_LENGTH, None)),
    ):
        if (match := search(output[edge].lower())) and not search(source[edge].lower()):
            return match[0].strip()
    return None


def has_commentary(source: str, output: str) -> bool:
    """Return whether `output` has a chat wrapper, or remarks anywhere on the text or its editing."""
    if find_chat_wrapper(source, output) or _find_new_terms("phrases", source, output):
        return True
    terms = _find_new_terms("editing_terms", source, output)
    source_stems = extract_content_stems(split_words(source))
    for sentence in split_sentences(output) if len(terms) >= 2 else ():
        term_count = sum(bool(term.search(sentence.lower())) for term in terms)
        stems = extract_content_stems(split_words(sentence))
        if term_count >= 2 and len(stems & source_stems) < min(0.1 * term_count, 0.4) * len(stems):
            return True
    return False


def _find_new_terms(section: str, source: str, output: str) -> list[re.Pattern[str]]:
    source, output = source.lower(), output.lower()
    return [term for term in _load_terms(section) if term.search(output) and not term.search(source)]


@cache
def _load_terms(section: str) -> list[re.Pattern[str]]:
    terms = tomllib.loads(Path(__file__).with_name("commentary.toml").read_text(encoding="utf-8"))[section]
    patterns = [rf"\b(?:{term.replace('_', ' ')})" for term in terms["spaced"].split()]
    return [re.compile(pattern) for pattern in [*patterns, *terms["chinese"].split()]]
