"""Removes the layout that leaks labels. Human and AI text get the same treatment."""

import re
import unicodedata

from arena.core.text import is_latin

from .commentary import PREAMBLE

# Homoglyphs and zero-width characters are left alone: they are attacks, not layout.
_GLYPHS = str.maketrans(
    dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u2010\u2011", "-")
    | {"\u2026": "..."}
)
_HEADING = re.compile(
    r"^[ \t]*(?:#{1,6} [^\d\n][^\n.!?]{0,100}|\*\*[^*\n.!?]{1,100}\*\*:?|(?:Title|Abstract):?)"
    r"[ \t\r]*\n(?=\s*\S)",
    re.M,
)
_LIST_MARK = re.compile(r"^[ \t]*(?:[*\u2022-]|#{1,6})[ \t]+", re.M)
_EMPHASIS = re.compile(r"\*\*([^*\n]+)\*\*|\\(?:emph|text(?:it|bf|tt|sc))\{([^{}]*)\}")
_INLINE_MATH = re.compile(r"\$(?=[A-Za-z\\{(])([^$\n]{1,80})(?<=\S)\$(?!\d)")
_DASH = re.compile(r"[-\u2013\u2014]{2,}|\u2014|\s\u2013\s")
_CJK = "[\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003ffff]"  # with their punctuation
_HANGUL = re.compile("[\uac00-\ud7a3]")  # Korean mixes in Han characters, but has spaces
_SPACE_IN_CJK = re.compile(f" (?:(?={_CJK})|(?<={_CJK} ))")


def clean(text: str) -> str:
    """Return one line of plain text: no wraps, markup, chat preamble or typographic variants."""
    text = unicodedata.normalize("NFC", clean_layout(text))
    # Chinese and Japanese have no spaces, so one would show where a line or paragraph ended.
    return text if is_latin(text) or _HANGUL.search(text) else _SPACE_IN_CJK.sub("", text)


def clean_layout(text: str) -> str:
    """`clean` as 0.2.0 had it: accents stay as they are encoded, and every line break becomes a space."""
    # The conditions spare most texts a slow scan that could find nothing.
    text = PREAMBLE.sub("", text if text.isascii() else text.translate(_GLYPHS))
    if "\n" in text:
        text = _HEADING.sub("", text)
    if "\n" in text or not text[:1].isalnum():
        text = _LIST_MARK.sub("", text)
    if "**" in text or "\\" in text:
        text = _EMPHASIS.sub(lambda match: match[1] or match[2], text)
    text = _INLINE_MATH.sub(r"\1", text)
    if "--" in text or not text.isascii():
        text = _DASH.sub(" - ", text).replace("\u2013", "-")
    text = " ".join(text.split())
    is_quoted = text.startswith('"') and text.endswith('"') and text.count('"') == 2
    return text[1:-1].strip() if is_quoted else text
