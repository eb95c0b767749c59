"""Whether an essay gets the same verdict as text, Word and PDF, and how fast each format is read.

python benchmarks/documents.py outfox [DETECTOR]
"""

import os
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import docx
from reportlab.pdfbase.pdfmetrics import stringWidth
from reportlab.pdfgen.canvas import Canvas

import arena
from arena.data.clean import clean

_FONT = "Times-Roman", 12
_LINE_WIDTH, _LINES_PER_PAGE = 468, 27


def write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")


def write_word(path: Path, text: str) -> None:
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = f"Student {path.stem}"
    for paragraph in text.splitlines():
        document.add_paragraph(paragraph)
    document.save(str(path))


def wrap_paragraph(paragraph: str, rng: random.Random) -> list[str]:
    """Wrap `paragraph`, splitting an overflowing word at its hyphen or, if it is long, at random."""
    lines = [""]
    for word in paragraph.split():
        if stringWidth(f"{lines[-1]} {word}", *_FONT) <= _LINE_WIDTH:
            lines[-1] += f" {word}"
        elif "-" in word.strip("-") and "--" not in word:
            head, _, tail = word.partition("-")
            lines[-1:] = f"{lines[-1]} {head}-", tail
        elif len(word) > 6 and word.isalpha():
            index = rng.randrange(2, len(word) - 2)
            lines[-1:] = f"{lines[-1]} {word[:index]}-", word[index:]
        else:
            lines.append(word)
    return [line.strip() for line in lines if line]


def write_pdf(path: Path, text: str) -> None:
    """Write a double-spaced essay with a running header, page numbers and hyphenation."""
    rng, canvas = random.Random(path.stem), Canvas(str(path), (612, 792))
    lines = [line for paragraph in text.splitlines() for line in wrap_paragraph(paragraph, rng)]
    for page_number, start in enumerate(range(0, len(lines), _LINES_PER_PAGE), 1):
        canvas.setFont(*_FONT)
        canvas.drawString(72, 745, f"Student {path.stem}, English 101")
        for index, line in enumerate(lines[start : start + _LINES_PER_PAGE]):
            canvas.drawString(72, 708 - 24 * index, line)
        canvas.drawCentredString(306, 40, f"Page {page_number}")
        canvas.showPage()
    canvas.save()


def compare_formats(source: str, detector: str | None, directory: Path) -> None:
    corpus = arena.data.read(source).sample(frac=1, random_state=0).drop_duplicates(["group", "label"])
    groups = corpus.group.drop_duplicates().tolist()
    known, unseen = corpus[corpus.group.isin(groups[:300])], corpus[corpus.group.isin(groups[300:])]
    essays = (
        unseen.text[unseen.label == "human"][:100].tolist() + unseen.text[unseen.label == "ai"][:40].tolist()
    )
    writers: dict[str, Callable[[Path, str], None]] = {
        "txt": write_text,
        "docx": write_word,
        "pdf": write_pdf,
    }
    verdicts: dict[str, Any] = {}
    for suffix, write_file in writers.items():
        (directory / suffix).mkdir()
        for index, essay in enumerate(essays):
            write_file(directory / suffix / f"{index:03}.{suffix}", essay)
        started = sum(os.times()[:4])
        texts = arena.data.read(directory / suffix, {"clean": True}).text
        cpu_seconds = sum(os.times()[:4]) - started
        rows = arena.detect(directory / suffix, human=known, ai=known, detector=detector)
        verdicts[suffix] = rows.verdict
        print(
            f"{suffix}: {(rows.verdict == verdicts['txt']).sum()} of {len(essays)} verdicts as for text, "
            f"{rows.flagged.sum()} flagged, {(texts == list(map(clean, essays))).sum()} texts identical, "
            f"read in {cpu_seconds:.1f} CPU s"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        compare_formats(sys.argv[1], next(iter(sys.argv[2:]), None), Path(temporary_directory))
