"""Rebuilds a PDF's paragraphs from its lines, without headers, page numbers and hyphenation."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise
from statistics import median

from spellchecker import SpellChecker

_TOP_MARGIN, _BOTTOM_MARGIN = 62, 54  # points; word processors put headers and footers within them
_EDGE_SHARE = 0.17  # of the page's height, within which a line may be a running header or footer
_MIN_QUOTE_INDENT = 17  # points
_MAX_HEADER_WORDS = 16
_PAGE_NUMBER = re.compile(
    r"\W*(?:page |seite |p\. ?)?(?:\d{1,3}|[ivx]{1,4})(?: ?(?:of|von|/) ?\d+)?\W*", re.I
)
_SENTENCE_END = re.compile(r"[.?!:\u3002][\"'\u201d\u2019)\]]*$")
_LIST_MARKER = re.compile(r"[-*\u2022\u25aa\u25cf\uf0b7]|\(?\w{1,2}[.)]\d* |[IVX]+\. ")
_BREAK = "\x02"  # marks a line-end hyphen until `_resolve_hyphens` keeps or drops it
_BROKEN_WORD = re.compile(rf"\b(\w+){_BREAK}(\w*)")

_load_dictionary = cache(SpellChecker)


@dataclass
class Line:
    """One line of a page. `top` and `bottom` are its baseline's distances from those edges, in points."""

    text: str
    left: float
    right: float
    top: float
    bottom: float
    size: float
    is_rotated: bool

    @property
    def is_in_margin(self) -> bool:
        return self.top < _TOP_MARGIN or self.bottom < _BOTTOM_MARGIN

    @property
    def repeat_key(self) -> tuple[str, int]:
        return re.sub(r"\d+", "0", self.text), round(self.top)


def reflow_pages(pages: list[list[Line]]) -> str:
    """Return the body text, then the footnotes, with one paragraph a line and "> " before block quotes."""
    lines = list(chain(*pages))
    sizes = Counter[tuple[float, bool]]()
    for line in lines:
        sizes[round(line.size, 1), line.is_rotated] += len(line.text)
    body_size, is_rotated = sizes.most_common(1)[0][0]
    if is_rotated:  # the geometry below assumes horizontal lines
        return _resolve_hyphens(_join_lines(lines))
    gaps = [below.top - above.top for above, below in pairwise(lines) if below.top > above.top]
    line_pitch = median(gaps or [body_size])
    body, footnotes = [], []
    upright_pages = [[line for line in page if not line.is_rotated] for page in pages]  # without watermarks
    for page in _remove_headers(upright_pages, line_pitch):
        body_end = max((line.top for line in page if line.size > 0.92 * body_size), default=float("inf"))
        body += [line for line in page if line.top <= body_end]
        footnotes += [line for line in page if line.top > body_end]
    return _resolve_hyphens("\n".join(_build_paragraphs(body + footnotes or lines, line_pitch)))


def _remove_headers(pages: list[list[Line]], line_pitch: float) -> list[list[Line]]:
    """Remove page numbers, and edge lines that recur on another page or stand apart in the margin."""
    page_counts = Counter(key for page in pages for key in {line.repeat_key for line in page})
    bodies = []
    for page_number, page in enumerate(pages, 1):
        tops = sorted(line.top for line in page)
        numbered = re.compile(
            rf"(?:.{{0,45}}\s)?{page_number}(?: of \d+)?|(?i:page) {page_number}\b.{{0,45}}"
        )
        body = []
        for line in page:
            is_near_edge = min(line.top, line.bottom) < _EDGE_SHARE * (line.top + line.bottom)
            is_numbered = _PAGE_NUMBER.fullmatch(line.text) or (
                is_near_edge and numbered.fullmatch(line.text)
            )
            is_page_number = is_numbered and line.top in (tops[0], tops[-1]) and len(page) > 1
            is_repeated = (
                is_near_edge and line.top in tops[:3] + tops[-3:] and page_counts[line.repeat_key] > 1
            )
            if not (is_page_number or is_repeated or _is_margin_label(line, page, line_pitch)):
                body.append(line)
        bodies.append(body)
    return bodies


def _is_margin_label(line: Line, page: list[Line], line_pitch: float) -> bool:
    """Whether `line` is a short phrase in the margin that adjoins no body text."""
    if not line.is_in_margin or len(line.text.split()) > _MAX_HEADER_WORDS or _SENTENCE_END.search(line.text):
        return False
    # In a document with narrow margins, long lines in the margin are body text.
    body = [other for other in page if other is not line and (not other.is_in_margin or len(other.text) > 60)]
    return bool(body) and all(abs(other.top - line.top) > 1.25 * line_pitch for other in body)


def _build_paragraphs(lines: list[Line], line_pitch: float) -> list[str]:
    long_lines = [line for line in lines if len(line.text) > 30] or lines
    left = sorted(line.left for line in long_lines)[len(long_lines) // 5]
    column_width = sorted(line.right - line.left for line in long_lines)[len(long_lines) * 9 // 10]
    blocks = [[lines[0]]]
    for above, line in pairwise(lines):
        is_separated = line.top - above.top > 1.3 * line_pitch
        if not re.search(r"\w-$", above.text) and (
            is_separated or _is_block_end(blocks[-1], line, left, column_width)
        ):
            blocks.append([])
        blocks[-1].append(line)
    paragraphs = [""]
    for block in blocks:
        indent = block[-1].left - left
        is_quote = (
            _MIN_QUOTE_INDENT <= indent < column_width / 4
            and (len(block) > 1 or (paragraphs[-1].endswith(":") and _SENTENCE_END.search(block[0].text)))
            and all(abs(line.left - block[-1].left) < 2 for line in block[1:])
            and block[0].left > block[-1].left - 2  # no hanging indent
            and not _LIST_MARKER.match(block[0].text)
        )
        paragraphs.append(("> " if is_quote else "") + _join_lines(block))
    return paragraphs[1:]


def _is_block_end(block: list[Line], next_line: Line, left: float, column_width: float) -> bool:
    """Whether `next_line` starts a paragraph after `block`, in a column that starts at `left`."""
    last = block[-1]
    indent = last.left - left if last.left - left < column_width / 2 else 0  # 0 in a second column
    free_width = column_width - indent - (last.right - last.left)
    character_width = (next_line.right - next_line.left) / max(1, len(next_line.text))
    next_word_width = 1.3 * character_width * (len(next_line.text.partition(" ")[0]) + 2)
    # A block quote may be indented on the right too.
    if free_width - indent > next_word_width or last.right - last.left < column_width / 3:
        return True
    return bool(_SENTENCE_END.search(last.text)) and (
        next_line.left - last.left > 8
        or (len(block) > 1 and (last.left - next_line.left > 8 or block[-2].right - last.right > 30))
        or (next_line.right - next_line.left < column_width / 2 and not _SENTENCE_END.search(next_line.text))
        or bool(_LIST_MARKER.match(next_line.text))
    )


def _join_lines(lines: list[Line]) -> str:
    text = re.sub(r"\xad\n?", "", "\n".join(line.text for line in lines))
    text = re.sub(r"(?<=\w)[-\u2010]\n", _BREAK, text)
    return re.sub(r"(?<=\w[/\u2013\u2014])\n", "", text).replace("\n", " ")


def _resolve_hyphens(text: str) -> str:
    """Drop each line-end hyphen, unless the document's spelling or the dictionary shows a compound."""
    tokens = re.findall(rf"[\w{_BREAK}-]+", text.lower())
    spellings = set(tokens)

    def resolve_hyphen(match: re.Match[str]) -> str:
        head, tail = match.groups()
        joined, compound = head + tail, f"{head}-{tail}"
        if tail and (joined.lower() in spellings) != (compound.lower() in spellings):
            return joined if joined.lower() in spellings else compound
        if not joined.isalpha() or len(head) == 1 or not tail or (tail[0].isupper() and not head.isupper()):
            return compound
        dictionary = _load_dictionary()
        is_compound = joined not in dictionary and head in dictionary and tail in dictionary and len(tail) > 1
        return compound if is_compound else joined

    return _BROKEN_WORD.sub(resolve_hyphen, text).replace(_BREAK, "")
