"""The Word and PDF parsers of reader version 2. A run of format 2 needs them to reproduce its corpus hash."""

import re
import unicodedata
from io import BytesIO

from docx import Document
from pypdf import PdfReader

from arena.core.text import split_words

from .isolation import ExtractedText, UnreadableFileError


def parse_word(content: bytes) -> ExtractedText:
    paragraphs = Document(BytesIO(content)).element.body.xpath(
        ".//w:p[not(ancestor::*[local-name()='Fallback'])]"
    )
    runs = "(./w:r | ./*/w:r | ./*/*/w:r)[not(ancestor::w:moveFrom)]"
    return ExtractedText("\n".join("".join(run.text for run in node.xpath(runs)) for node in paragraphs))


def parse_pdf(content: bytes) -> ExtractedText:
    text = "\n".join(page.extract_text() for page in PdfReader(BytesIO(content)).pages)
    if not text.strip():
        raise UnreadableFileError("no text layer, as in a scan")
    text = re.sub("[\ufb00-\ufb06]", lambda match: unicodedata.normalize("NFKC", match[0]), text)
    vocabulary = set(split_words(text))

    def resolve_hyphen(match: re.Match[str]) -> str:
        return ("" if (match[1] + match[2]).lower() in vocabulary else "-").join(match.groups())

    return ExtractedText(re.sub(r"\b(\w+)-\n(\w+)", resolve_hyphen, text))
