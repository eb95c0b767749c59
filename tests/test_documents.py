"""Word and PDF files read as a viewer shows them, and `detect` scores only the writer's own words."""

import random
import zipfile

import pandas as pd
import pytest
from documents import collect_notices, save_docx, save_file, save_pdf, save_zip
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Inches
from PIL import Image
from reportlab.lib.pdfencrypt import StandardEncryption
from reportlab.lib.styles import ParagraphStyle
from reportlab.platypus import Paragraph, SimpleDocTemplate

import arena
from arena import ArenaError, data
from arena.data.load import compute_corpus_hash, reload_corpus
from arena.data.options import ReadOptions
from arena.data.quotations import remove_quoted_text
from arena.eval.detect.inputs import DetectReadOptions, read_submissions

PROSE = (
    "Working in a group gives each student a better view of the subject, and it makes the lessons far more "
    "lively than they would be at home, where there is nobody to ask when a problem will not come out."
)
QUOTE = (
    "Collaborative learning fosters critical thinking and empowers learners to navigate the multifaceted "
    "landscape of modern education, which underscores its pivotal role in every classroom."
)
REFERENCE = "Lee, A. (2020). Learning in groups. Journal of Schools, 12(3), 45-67."


def read_documents(directory):
    with collect_notices() as notices:
        corpus = data.read(directory, {"clean": True})
    return {name.partition(".")[0]: text for name, text in zip(corpus.id, corpus.text, strict=True)}, notices


def make_run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def save_runs(path, xml):
    def add_runs(document):
        document.styles["Strong"].font.hidden = True
        document.styles["Emphasis"].base_style = document.styles["Strong"]
        paragraph = f"<w:p {nsdecls('w', 'm')}>{make_run('a')}{xml}{make_run('z')}</w:p>"
        document.element.body.insert(0, parse_xml(paragraph))

    return save_docx(path, edit=add_runs)


def test_word_files_give_the_visible_text_and_a_notice_names_those_with_hidden_text(tmp_path):
    control, white = "<w:sdt><w:sdtContent>{}</w:sdtContent></w:sdt>", '<w:color w:val="FEFEFE"/>'
    cases = {
        "break": ('<w:r><w:br w:type="page"/></w:r>', "a z"),
        "deleted": ("<w:del><w:r><w:delText>X</w:delText></w:r></w:del>", "az"),
        "equation": ("<m:oMath><m:r><m:t>X</m:t></m:r></m:oMath>", "aXz"),
        "field": (f"<w:fldSimple>{make_run('X')}</w:fldSimple>", "aXz"),
        "in_box": (
            f"<w:r><w:drawing><w:txbxContent><w:p>{make_run('X')}</w:p></w:txbxContent></w:drawing></w:r>",
            "az X",
        ),
        "nested": (control.format(control.format(f"<w:ins>{make_run('X')}</w:ins>")), "aXz"),
        "overridden": (make_run("X", '<w:rStyle w:val="Strong"/><w:vanish w:val="0"/>'), "aXz"),
        "shaded": (make_run("X", white + '<w:shd w:fill="000080"/>'), "aXz"),
        "hidden_by_highlight": (
            make_run("X", '<w:highlight w:val="black"/>'),
            "a z",
        ),
        "hidden_by_style": (make_run("X", '<w:rStyle w:val="Emphasis"/>'), "az"),
        "hidden_tiny": (make_run("X", '<w:sz w:val="2"/>'), "az"),
        "hidden_white": (make_run("X", white), "a z"),
    }
    for name, (xml, _) in cases.items():
        save_runs(tmp_path / f"{name}.docx", xml)
    with zipfile.ZipFile(tmp_path / "nested.docx") as archive:
        namespaces = (
            b"schemas.openxmlformats.org/wordprocessingml/2006",
            b"purl.oclc.org/ooxml/wordprocessingml",
        )
        save_zip(
            tmp_path / "strict.docx", {n: archive.read(n).replace(*namespaces) for n in archive.namelist()}
        )
    texts, notices = read_documents(tmp_path)
    assert texts == {name: expected for name, (_, expected) in cases.items()} | {"strict": "aXz"}
    hidden = ", ".join(f"{name}.docx" for name in cases if name.startswith("hidden"))
    assert notices == [f"Hidden text is left out: {hidden}."]


def test_pdfs_give_the_visible_text_and_a_notice_names_those_with_hidden_text(tmp_path):
    def draw_word(canvas, fill="black", size=12, x=72, mode=0, below=None, above=None):
        for layer in (below, "text", above):
            canvas.setFillColor(fill if layer in ("text", None) else layer)
            if layer == "text":
                canvas.setFontSize(size)
                canvas.drawString(x, 500, "Extra.", mode=mode)
            elif layer:
                canvas.rect(60, 490, 200, 30, stroke=0, fill=1)

    cases = {
        "hidden_covered": {"above": "white"},
        "hidden_invisible": {"mode": 3},
        "hidden_off_page": {"x": 900},
        "hidden_on_black": {"below": "black"},
        "hidden_tiny": {"size": 1},
        "hidden_white": {"fill": "white"},
        "white_on_navy": {"fill": "white", "below": "navy"},
    }
    for name, options in cases.items():
        save_pdf(tmp_path / f"{name}.pdf", [PROSE], edit=lambda canvas, o=options: draw_word(canvas, **o))
    texts, notices = read_documents(tmp_path)
    assert texts == dict.fromkeys(cases, PROSE) | {"white_on_navy": f"{PROSE} Extra."}
    assert notices == [f"Hidden text is left out: {', '.join(f'{name}.pdf' for name in list(cases)[:-1])}."]


def test_pdfs_lose_their_headers_and_hyphenation(tmp_path):
    def draw_headers(canvas):
        canvas.drawString(72, 750, "Ann Lee, English 101")
        canvas.drawString(300, 40, f"- {canvas.getPageNumber()} -")

    def draw_scan(canvas):
        canvas.drawInlineImage(Image.new("L", (8, 8), 250), 0, 0, 612, 792)
        canvas.drawString(72, 700, "Recognised words.", mode=3)

    save_pdf(tmp_path / "one.pdf", [PROSE], edit=draw_headers)
    pages = ["It gives a better under-", "standing of a well-", "known and inter-"], ["esting e-", "mail."]
    save_pdf(tmp_path / "two.pdf", *pages, edit=draw_headers)
    save_pdf(
        tmp_path / "owner.pdf", [PROSE], encrypt=StandardEncryption("", "owner", canCopy=0, strength=128)
    )
    save_pdf(tmp_path / "locked.pdf", [PROSE], encrypt="password")
    save_pdf(tmp_path / "scan.pdf", [], edit=draw_scan)
    texts, notices = read_documents(tmp_path)
    assert texts == {
        "one": PROSE,
        "owner": PROSE,
        "scan": "Recognised words.",
        "two": "It gives a better understanding of a well-known and interesting e-mail.",
    }
    assert [notice.rpartition(" ")[2] for notice in notices] == ["scan.pdf.", "locked.pdf."]


def test_an_essay_gives_the_same_scored_text_in_every_format_and_its_copies_are_named(tmp_path):
    paragraphs = [f'{PROSE} Lee calls this "the whole point of a school" and writes:', QUOTE, PROSE]
    paragraphs += ["References", REFERENCE]

    def indent_quote(document):
        document.paragraphs[1].paragraph_format.left_indent = Inches(0.5)

    save_file(tmp_path / "a.txt", "\n\n".join(paragraphs).replace(QUOTE, f"    {QUOTE}"))
    save_file(tmp_path / "b.md", "\n\n".join(paragraphs).replace(QUOTE, f"> {QUOTE}"))
    save_docx(tmp_path / "c.docx", "\n".join(paragraphs), indent_quote)
    body = ParagraphStyle("body", firstLineIndent=36)
    styles = {
        QUOTE: ParagraphStyle("quote", leftIndent=36),
        "References": ParagraphStyle("title", alignment=1),
    }
    SimpleDocTemplate(str(tmp_path / "d.pdf")).build([Paragraph(p, styles.get(p, body)) for p in paragraphs])
    with collect_notices() as notices:
        texts = read_submissions(tmp_path, True, DetectReadOptions())[1]
    assert texts == [f"{PROSE} Lee calls this and writes: {PROSE}"] * 4
    assert notices[-1].endswith("a.txt = b.md = c.docx = d.pdf.")
    assert QUOTE in read_submissions(tmp_path / "a.txt", True, DetectReadOptions(keep_quotations=True))[1][0]


@pytest.mark.parametrize("marks", ['""', "“”", "„“", "«»", "\u2018\u2019", "''"])
def test_a_quotation_is_removed_in_any_style(marks):
    quoted = f"{marks[0]}It's {QUOTE}{marks[1]}"
    assert remove_quoted_text(f"{PROSE} {quoted} {PROSE}").split() == f"{PROSE} {PROSE}".split()


@pytest.mark.parametrize(
    "text",
    [
        f'"{PROSE}"\n"{QUOTE}"',
        f'A 12" board, a "so-called" plan and a 3" nail. {PROSE}',
        f"In the '90s the students' parents didn't mind. {PROSE}",
        f'He said "never. {PROSE} She said "yes.',
        f"A title for this essay that is long enough to wrap\n\t{PROSE}\n\t{PROSE}",
    ],
)
def test_the_writers_own_words_are_kept(text):
    assert remove_quoted_text(text) == text


def test_prose_after_a_reference_heading_is_still_scored():
    text = f"{PROSE}\nWorks Cited\n{REFERENCE}\n{PROSE} It was 2020."
    assert remove_quoted_text(text).split() == f"{PROSE} {PROSE} It was 2020.".split()


@pytest.mark.parametrize("seed", range(5))
def test_removing_quotations_adds_no_word(seed):
    pieces = ['"', "'", "“", "”", "\n", "\n> ", "\n\t", ":", " ", " ", " word ", " 2020 ", "\nSources\n"]
    text = "".join(random.Random(seed).choices(pieces, k=400))
    remaining = iter("".join(text.split()))
    assert all(character in remaining for character in "".join(remove_quoted_text(text).split()))


def test_every_file_of_a_submissions_archive_has_a_row(tmp_path, corpus):
    humans, ais = (corpus.text[corpus.label == label].tolist() for label in ("human", "ai"))
    files = {
        "Ann_1/essay.txt": ais[0],
        "Bo_2/work.zip": save_zip(tmp_path / "inner.zip", {"essay.txt": humans[0]}).read_bytes(),
        "Cy_3/essay.pages": "",
        "Di_4/essay.pdf": "%PDF",
        "Ed_5/essay.txt": "caf\xe9".encode("cp1252"),
        "Fay_6/essay.txt": "word " * 50_000,
        "Gus_7/work.zip": "",
        "__MACOSX/Ann_1/._essay.txt": "",
    }
    archive = save_zip(tmp_path / "class.zip", files)
    rows = arena.detect(archive, human=humans[1:], ai=ais[1:], detector="supervised")
    unreadable = list(files)[2:-1]
    assert rows.id.tolist() == ["Ann_1/essay.txt", "Bo_2/work.zip/essay.txt", *unreadable]
    assert rows.verdict.tolist() == ["flagged", "not flagged", *["unscored"] * 5]
    assert all(name in " ".join(rows.attrs["notices"]) for name in unreadable)


def test_a_file_that_exhausts_the_parsers_limits_affects_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr("arena.data.isolation._BASE_CPU_SECONDS", 1)
    save_runs(tmp_path / "a.docx", make_run("") * 100_000)
    save_runs(tmp_path / "b.docx", make_run("x" * 500_000))
    save_docx(tmp_path / "c.docx", PROSE)
    texts, notices = read_documents(tmp_path)
    assert texts == {"c": PROSE}
    assert "too large or complex" in notices[0] and "over 200,000 characters" in notices[1]
    with pytest.raises(ArenaError, match="over 200,000 characters"):
        data.read(tmp_path / "b.docx")


def test_a_run_of_format_2_reloads_the_texts_that_its_parsers_gave(tmp_path):
    save_runs(tmp_path / "ai/1.docx", make_run("HIDDEN", "<w:vanish/>"))
    save_pdf(tmp_path / "human/1.pdf", ["An under-", "standing."])
    save_zip(tmp_path / "human/more.zip", {"2.txt": "Not read then."})
    rows = [
        ["ai/1.docx", "aHIDDENz", "ai", "1", ""],
        ["human/1.pdf", "An under-standing.", "human", "1", "human"],
    ]
    stored = pd.DataFrame(rows, columns=["id", "text", "label", "group", "generator"])
    reloaded = reload_corpus(tmp_path, compute_corpus_hash(stored), clean=True, reading=ReadOptions())
    assert reloaded.text.tolist() == stored.text.tolist()


def test_a_run_on_documents_resumes_without_its_source(play, corpus, tmp_path):
    files = {f"{row.label}/{row.group}.txt": row.text for row in corpus[:200].itertuples()}
    archive = save_zip(tmp_path / "essays.zip", files)
    run = play(corpus=archive, detectors=["supervised"], rounds=0).attrs["run"]
    archive.unlink()
    assert arena.resume(run, rounds=1)["round"].max() == 1
