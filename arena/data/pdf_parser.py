"""The visible characters of a PDF, as positioned lines. PDFium parses and renders the pages."""

import math
import re
from ctypes import addressof, c_double, c_uint
from typing import Any, NamedTuple

import pypdfium2
from PIL import ImageChops
from pypdfium2 import raw as pdfium

from .isolation import (
    HIDDEN_TEXT,
    MAX_TEXT_LENGTH,
    MIN_VISIBLE_CONTRAST,
    MIN_VISIBLE_FONT_SIZE,
    TOO_LONG,
    ExtractedText,
    UnreadableFileError,
)
from .pdf_layout import Line, reflow_pages

type Box = tuple[float, float, float, float]  # left, bottom, right, top

_SCANNED = "The invisible text layer of a scan is read, and is not checked against the image"
_LINE_END_HYPHEN = "\x02"  # PDFium's replacement for a hyphen and its line break
_NOTE_ANCHOR = re.compile(r"(?:[^\W\d]{3}|[.,;:?!\"\u201d])$")
_MIN_PIXEL_CHANGE = 8
_FIRST_CJK_CHARACTER = "\u2e80"  # PDFium has no fallback font from here on, so may draw nothing


class _Style(NamedTuple):
    size: float
    colour: tuple[int, int, int] | None  # None for outlined text
    is_tiny: bool
    is_transparent: bool
    is_rotated: bool


class _PageView:
    """What a viewer shows of a page. A page with graphics is rendered with and without its text."""

    def __init__(self, page: Any) -> None:
        self.left, self.bottom, self.right, self.top = page.get_bbox()
        self._scale = min(1.5, 2000 / max(page.get_size()))
        objects = list(page.get_objects())
        texts = [item for item in objects if item.type == pdfium.FPDF_PAGEOBJ_TEXT]
        images = [item.get_bounds() for item in objects if item.type == pdfium.FPDF_PAGEOBJ_IMAGE]
        image_area = sum((right - left) * (top - bottom) for left, bottom, right, top in images)
        self.is_image = image_area > 0.5 * math.prod(page.get_size())
        self._background = None
        if 0 < len(texts) < len(objects):
            shown = page.render(self._scale, draw_annots=False).to_pil().convert("RGB")
            for item in texts:
                pdfium.FPDFPageObj_SetIsActive(item, False)
            self._background = page.render(self._scale, draw_annots=False).to_pil().convert("RGB")
            for item in texts:
                pdfium.FPDFPageObj_SetIsActive(item, True)
            self._ink = ImageChops.difference(shown, self._background).convert("L")

    def is_visible(self, character: str, box: Box, style: _Style) -> bool:
        left, bottom, right, top = box
        x, y = (left + right) / 2, (bottom + top) / 2
        is_on_page = self.left < x < self.right and self.bottom < y < self.top
        if style.is_tiny or style.is_transparent or not is_on_page:
            return False
        background = 255, 255, 255
        if self._background:
            background = self._background.getpixel(self._to_pixel(x, y))
            corners = *self._to_pixel(left - 1, top + 1), *self._to_pixel(right + 1, bottom - 1)
            if character < _FIRST_CJK_CHARACTER and not any(
                self._ink.crop(corners).histogram()[_MIN_PIXEL_CHANGE:]
            ):
                return False  # covered or clipped
        return not style.colour or any(
            abs(a - b) >= MIN_VISIBLE_CONTRAST for a, b in zip(style.colour, background, strict=True)
        )

    def _to_pixel(self, x: float, y: float) -> tuple[int, int]:
        return int((x - self.left) * self._scale), int((self.top - y) * self._scale)


def parse_pdf(content: bytes) -> ExtractedText:
    """Return the body text, then the footnotes, with one paragraph a line and "> " before block quotes."""
    pages, warnings, length = [], set(), 0
    with pypdfium2.PdfDocument(content) as document:
        for page in document:
            page.set_rotation(0)
            text_page, view = page.get_textpage(), _PageView(page)
            if (length := length + text_page.count_chars()) > 2 * MAX_TEXT_LENGTH:
                raise UnreadableFileError(TOO_LONG)
            lines, hidden_count = _read_lines(text_page, view, keep_hidden=False)
            if view.is_image and hidden_count > 5 * sum(len(line.text) for line in lines):
                lines = _read_lines(text_page, view, keep_hidden=True)[0]
                warnings.add(_SCANNED)
            elif hidden_count:
                warnings.add(HIDDEN_TEXT)
            pages.append(lines)
            page.close()
    if not any(pages):
        raise UnreadableFileError("only hidden text" if warnings else "no text layer, as in a scan")
    # PDFium reports a character outside the BMP as two surrogates.
    text = reflow_pages(pages).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    textless_pages = tuple(number for number, lines in enumerate(pages, 1) if not lines)
    return ExtractedText(text, frozenset(warnings), textless_pages)


def _read_lines(text_page: Any, view: _PageView, keep_hidden: bool) -> tuple[list[Line], int]:
    """Return the page's lines in content order, and the count of hidden characters."""
    lines: list[Line] = []
    styles: dict[int, _Style] = {}
    x, y, handle = c_double(), c_double(), text_page.raw
    separator, hidden_count = "\n", 0
    for index in range(text_page.count_chars()):
        character = chr(min(pdfium.FPDFText_GetUnicode(handle, index), 0x10FFFF))
        if character.isspace() or not (text_object := pdfium.FPDFText_GetTextObject(handle, index)):
            separator += character
            continue
        if (address := addressof(text_object.contents)) not in styles:
            styles[address] = _read_style(handle, index, text_object)
        style, box = styles[address], text_page.get_charbox(index)
        if not (keep_hidden or view.is_visible(character, box, style)):
            hidden_count += 1
            separator += "\n" if character == _LINE_END_HYPHEN else "" if style.is_tiny else " "
            continue
        if "\n" in separator:
            pdfium.FPDFText_GetCharOrigin(handle, index, x, y)
            top, bottom = view.top - y.value, y.value - view.bottom
            if (
                not lines
                or style.is_rotated
                or abs(top - lines[-1].top) > max(style.size, lines[-1].size) / 2
            ):
                lines.append(Line("", x.value, x.value, top, bottom, style.size, style.is_rotated))
        line = lines[-1]
        if not (style.size < 0.85 * line.size and character.isdigit() and _NOTE_ANCHOR.search(line.text)):
            line.text += " " * bool(separator and line.text) + character.replace(_LINE_END_HYPHEN, "-")
        line.right, line.size = box[2], max(line.size, style.size)
        separator = "\n" if character == _LINE_END_HYPHEN else ""
    return lines, hidden_count


def _read_style(handle: Any, index: int, text_object: Any) -> _Style:
    matrix, channels = pdfium.FS_MATRIX(), [c_uint() for _ in range(4)]
    pdfium.FPDFText_GetMatrix(handle, index, matrix)
    pdfium.FPDFText_GetFillColor(handle, index, *channels)
    red, green, blue, alpha = (channel.value for channel in channels)
    width_scale, height_scale = math.hypot(matrix.a, matrix.b), math.hypot(matrix.c, matrix.d)
    size = abs(pdfium.FPDFText_GetFontSize(handle, index)) * height_scale
    if size < MIN_VISIBLE_FONT_SIZE:  # a Type 3 font has a scale of its own, so measure the glyph
        pdfium.FPDFText_GetLooseCharBox(handle, index, glyph := pdfium.FS_RECTF())
        size = max(size, (glyph.top - glyph.bottom) / 1.3)
    mode = pdfium.FPDFTextObj_GetTextRenderMode(text_object) % 4  # fill, stroke, both or neither
    return _Style(
        size,
        colour=(red, green, blue) if mode == 0 else None,
        is_tiny=size < MIN_VISIBLE_FONT_SIZE or width_scale < 0.2 * height_scale,
        is_transparent=mode == 3 or (mode == 0 and alpha < MIN_VISIBLE_CONTRAST),
        is_rotated=abs(matrix.b) > 0.1 * width_scale,
    )
