"""Writes Word, PDF and zip files for the tests of the readers."""

import textwrap
import zipfile
from contextlib import contextmanager

import docx
from reportlab.pdfgen.canvas import Canvas

from arena.core.context import use_context


@contextmanager
def collect_notices():
    texts = []
    with use_context(emit=lambda event: event.kind == "notice" and texts.append(event.text)):
        yield texts


def save_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def save_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def save_docx(path, text="", edit=lambda document: None):
    document = docx.Document()
    for paragraph in text.splitlines():
        document.add_paragraph(paragraph)
    edit(document)
    document.save(save_file(path, ""))
    return path


def save_pdf(path, *pages, edit=lambda canvas: None, **options):
    """Each page is a list of paragraphs, which are wrapped. `edit` draws on each page."""
    canvas = Canvas(str(save_file(path, "")), (612, 792), **options)
    for paragraphs in pages:
        lines = [line for text in paragraphs for line in textwrap.wrap(text, 80, break_on_hyphens=False)]
        for index, line in enumerate(lines):
            canvas.drawString(72, 700 - 16 * index, line)
        edit(canvas)
        canvas.showPage()
    canvas.save()
    return path
