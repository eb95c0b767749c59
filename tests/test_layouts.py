"""Files as people have them: each gives its Parquet twin's corpus, and says what it leaves out."""

import bz2
import gzip
import json
import lzma
import sys
import zipfile
from xml.sax.saxutils import escape

import pandas as pd
import pytest
from documents import collect_notices, save_docx, save_file, save_pdf, save_zip
from support import make_corpus

from arena import ArenaError, data
from arena.data import table_readers
from arena.data.load import compute_corpus_hash, load_corpus, reload_corpus
from arena.data.options import ReadOptions, Version2ReadOptions

TWIN = make_corpus(80)[["group", "label", "text"]]
HUMAN, AI = (TWIN.text[TWIN.label == label].tolist() for label in ("human", "ai"))


@pytest.fixture
def notices():
    with collect_notices() as texts:
        yield texts


def save_xlsx(path, **sheets):
    def format_cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    links = "".join(
        f'<Relationship Id="{name}" Type="x/worksheet" Target="worksheets/{name}.xml"/>' for name in sheets
    )
    listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    files = {
        "_rels/.rels": f'<Relationships><Relationship Id="a" Type="{office}/officeDocument" '
        'Target="xl/workbook.xml"/></Relationships>',
        "xl/_rels/workbook.xml.rels": f"<Relationships>{links.replace('x/', office + '/')}</Relationships>",
        "xl/workbook.xml": f'<workbook xmlns:r="{office}"><sheets>{listed}</sheets></workbook>',
    }
    for name, rows in sheets.items():
        body = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
        files[f"xl/worksheets/{name}.xml"] = f"<worksheet><sheetData>{body}</sheetData></worksheet>"
    return save_zip(path, files)


def make_paired_frame(human, ai, wrap=str):
    return pd.DataFrame({human: map(wrap, HUMAN), ai: map(wrap, AI)})


def format_jsonl(frame):
    return frame.to_json(orient="records", lines=True)


def save_tree(directory, human, ai, suffix, write=save_file):
    for row in TWIN.itertuples():
        write(directory / (human if row.label == "human" else ai) / f"{row.group}{suffix}", row.text)
    return directory


def save_ghostbuster_tree(directory):
    save_file(directory / "essay/prompts/zqa.txt", "Write an essay.")
    save_file(directory / "essay/gpt/logprobs/zqa-ada.txt", "We -1.2")
    return save_tree(directory, "essay/human", "essay/gpt", ".txt")


def save_shards(directory):
    save_file(directory / "1.csv.gz", gzip.compress(TWIN[:51].to_csv(index=False).encode()))
    return save_file(directory / "2.jsonl", format_jsonl(TWIN[51:])).parent


def save_document(path, text):
    """Write a few Word files, which are slow to make, and otherwise PDFs."""
    if path.stem in ("zqa", "zqb", "zqc"):
        return save_docx(path.with_suffix(".docx"), text)
    return save_pdf(path, [text])


def save_submissions_zip(directory):
    return save_zip(
        directory / "a.zip", {f"{row.label}\\{row.group}.txt": row.text for row in TWIN.itertuples()}
    )


CSV, JSONL = TWIN.to_csv(index=False), format_jsonl(TWIN)
DAIGT = TWIN.assign(generated=(TWIN.label == "ai").astype(int)).drop(columns="label")
LABEL_COLUMNS = {"read.columns.human": "Pupil", "read.columns.ai": "bot"}
FORMS = {
    "M4": (
        lambda directory: save_file(
            directory / "a.jsonl",
            format_jsonl(make_paired_frame("human_text", "machine_text").assign(model="m")),
        ),
        {},
    ),
    "HC3": (
        lambda directory: save_file(
            directory / "a.jsonl",
            format_jsonl(make_paired_frame("human_answers", "chatgpt_answers", lambda t: [t])),
        ),
        {},
    ),
    "lists": (
        lambda directory: save_file(
            directory / "a.json", json.dumps({"original": HUMAN, "sampled": AI}, indent=1)
        ),
        {},
    ),
    "lists on a line": (
        lambda directory: save_file(directory / "a.json", json.dumps({"original": HUMAN, "rewritten": AI})),
        {},
    ),
    "pandas": (lambda directory: save_file(directory / "a.json", TWIN.to_json()), {}),
    "DAIGT": (lambda directory: save_file(directory / "a.csv", DAIGT.to_csv(index=False)), {}),
    "own columns": (
        lambda directory: save_file(
            directory / "a.csv", make_paired_frame("pupil", "Bot").to_csv(index=False)
        ),
        LABEL_COLUMNS,
    ),
    "Ghostbuster": (save_ghostbuster_tree, {}),
    "own directories": (lambda directory: save_tree(directory, "Pupil", "bot", ".md"), LABEL_COLUMNS),
    "Word and PDF": (lambda directory: save_tree(directory, "human", "ai", ".pdf", save_document), {}),
    "xlsx": (
        lambda directory: save_xlsx(directory / "a.xlsx", Data=[["Title"], [], list(TWIN), *TWIN.to_numpy()]),
        {},
    ),
    "gz": (lambda directory: save_file(directory / "a.CSV.gz", gzip.compress(CSV.encode())), {}),
    "bz2": (lambda directory: save_file(directory / "a.jsonl.bz2", bz2.compress(JSONL.encode())), {}),
    "xz": (lambda directory: save_file(directory / "a.jsonl.xz", lzma.compress(JSONL.encode())), {}),
    "zip": (lambda directory: save_zip(directory / "a.csv.zip", {"a.csv": CSV}), {}),
    "submissions": (save_submissions_zip, {}),
    "shards": (save_shards, {}),
    "utf-16": (
        lambda directory: save_file(directory / "a.csv", CSV.encode("utf-16")),
        {"read.encoding": "utf-16"},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_corpus_of_its_parquet_twin(form, tmp_path):
    write, settings = FORMS[form]
    (tmp_path / "in").mkdir()
    source = write(tmp_path / "in")
    corpus = data.read(source, settings | {"clean": True})
    assert set(
        corpus.groupby("group").apply(lambda rows: frozenset(zip(rows.label, rows.text, strict=True)))
    ) == {frozenset([("human", human), ("ai", ai)]) for human, ai in zip(HUMAN, AI, strict=True)}
    assert len(corpus) == len(TWIN)


def test_lists_of_answers_and_several_ai_columns(tmp_path):
    rows = [
        {"q": "x", "human_answers": ["a", "b"], "chatgpt_answers": ["c"]},
        {"q": "y", "human_answers": ["d"]},
    ]
    corpus = data.read(save_file(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows))))
    assert corpus[["id", "group", "label", "q"]].to_numpy().tolist() == [
        ["row-1/human_answers-1", "row-1", "human", "x"],
        ["row-1/human_answers-2", "row-1", "human", "x"],
        ["row-1/chatgpt_answers-1", "row-1", "ai", "x"],
        ["row-2/human_answers-1", "row-2", "human", "y"],
    ]
    wide = save_file(tmp_path / "a.csv", "id,essay,GPT,Claude\n7,a,b,c\n")
    with pytest.raises(ArenaError, match=r"read\.columns\.human=NAME --set read\.columns\.ai=NAME"):
        data.read(wide)
    corpus = data.read(wide, {"read.columns": {"human": "essay", "ai": ["GPT", "claude"]}})
    assert corpus[["group", "generator", "text"]].sum().tolist() == ["777", "humangptclaude", "abc"]
    with pytest.raises(ArenaError, match="Did you mean 'claude'"):
        data.read(wide, {"read.columns": {"human": "essay", "ai": "claud"}})
    with pytest.raises(ArenaError, match="list written as text"):
        data.read(save_file(tmp_path / "b.csv", pd.DataFrame(rows).to_csv()))


def test_lists_of_unequal_length_are_not_paired(tmp_path):
    corpus = data.read(save_file(tmp_path / "a.json", '{"human": ["a", "b"], "ai": ["c"]}'))
    assert (corpus.label.tolist(), corpus.group.nunique()) == (["human", "human", "ai"], 3)


def test_only_a_column_of_flags_is_a_label_and_read_labels_overrides_it(tmp_path):
    assert "label" not in data.read(save_file(tmp_path / "a.csv", "text,generated\na,2024-01-05\n"))
    flags = save_file(tmp_path / "b.csv", "text,generated\na,TRUE\nb,false\n")
    assert data.read(flags).label.tolist() == ["ai", "human"]
    assert data.read(flags, {"read.labels": {"true": "human", "false": "ai"}}).label.tolist() == [
        "human",
        "ai",
    ]
    with pytest.raises(ArenaError, match=r"read\.columns\.label=generated"):
        data.inspect(save_file(tmp_path / "c.csv", "text,generated\na,?\nb,0\nc,1\n"))
    with pytest.raises(ArenaError, match=r"'author'.*read\.columns\.label=author"):
        data.inspect(save_file(tmp_path / "c.csv", "text,author\na,Human\nb,GPT-4\n"))


@pytest.mark.parametrize(
    "content",
    [
        "id,type,body\n1,text,One.\n2,image,Two.\n",
        "type,body\ntext,One.\ntext,Two.\n",
        'id,body\n1,"An essay on the word\ntext\nand its uses."\n',
        "id,body\n1,We sent them a photo; text; and a sound.\n",
    ],
)
def test_a_cell_that_says_text_is_no_header(tmp_path, content):
    with pytest.raises(ArenaError, match="no header with a 'text' column"):
        data.read(save_file(tmp_path / "a.csv", content))


@pytest.mark.parametrize("suffix", ['12"', '"so" on', "no quote"])
def test_quote_marks_in_an_unquoted_tsv_absorb_no_rows(tmp_path, suffix):
    texts = ["One", '"Open late', "Three", suffix, "Five"]
    content = "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts))
    assert data.read(save_file(tmp_path / "a.tsv", content)).text.tolist() == texts


def test_a_tsv_that_can_be_read_in_two_ways_is_refused(tmp_path):
    with pytest.raises(ArenaError, match="quote mark on line 2"):
        data.read(save_file(tmp_path / "a.tsv", 'name\ttext\nAnn Lee\t"Open late\nBo\tIt is 12"\n'))


def test_a_quoted_tsv_keeps_its_indented_paragraphs(tmp_path):
    assert data.read(save_file(tmp_path / "a.tsv", 'id\ttext\n1\t"One.\n\tTwo."\n')).text.tolist() == [
        "One.\n\tTwo."
    ]


def test_ids_count_the_sheets_rows_and_those_left_out_are_named(tmp_path, notices):
    file = save_file(tmp_path / "a.csv", 'Title\ntext,class\n"a\nb",x\n\n,\nd,y\n,x\nf,x\n\n\n')
    assert data.read(file).id.tolist() == ["row-1", "row-4", "row-6"]
    assert notices == [
        "1 line of a.csv is left out (above the header): 1.",
        "2 rows of a.csv are left out (blank, or a repeat of the header): row-2, row-3.",
        "1 row of a.csv is left out (no text): row-5.",
    ]
    assert data.read(file, {"read.where.class": "y"}).id.tolist() == ["row-4"]
    assert "The read settings keep 1 of the 4 texts of a.csv." in notices


def test_a_missing_text_column_shows_the_header_below_a_title(tmp_path):
    with pytest.raises(ArenaError, match="Student;Essay"):
        data.read(save_file(tmp_path / "a.csv", "Class of 2019;\n\nStudent;Essay\nAnn;One.\n"))


def test_a_truncated_archive_is_reported_as_incomplete(tmp_path):
    with pytest.raises(ArenaError, match="incomplete"):
        data.read(save_file(tmp_path / "a.zip", b"PK\x03\x04"))


def test_a_directorys_unread_files_are_named_by_cause(tmp_path, notices):
    directory = save_file(tmp_path / "class" / "a.txt", "One.").parent
    save_docx(directory / "Claude" / "b.docx", "Two.")
    save_pdf(directory / "c.pdf", ["Three."], [])
    save_pdf(directory / "scan.pdf", [])
    for name in ("d.pages", "e.doc", "torn.docx", "empty.txt", ".DS_Store", "~$b.docx"):
        save_file(directory / name, "")
    save_file(directory / "grades.csv", "name,grade\nAnn,1\n")
    corpus = data.read(directory, {"clean": True})
    assert corpus[["id", "text"]].to_numpy().tolist() == [
        ["Claude/b.docx", "Two."],
        ["a.txt", "One."],
        ["c.pdf", "Three."],
    ]
    assert "label" not in corpus
    assert set(notices) == {
        "1 page of c.pdf is left out (no text layer): 2.",
        "2 files of class are left out (an unsupported format; save as .docx, .pdf or .txt): d.pages, e.doc.",
        "1 file of class is left out (no column of texts): grades.csv.",
        "1 file of class is left out (no text layer, as in a scan): scan.pdf.",
        "1 file of class is left out (damaged, or has a password): torn.docx.",
        "1 row of class is left out (no text): empty.txt.",
    }
    with pytest.raises(ArenaError, match=r"scan\.pdf: no text layer"):
        data.read(directory / "scan.pdf")


def test_a_directory_of_unknown_authorship_is_not_guessed(tmp_path):
    for name in ("human/1.txt", "gpt/1.txt", "tutors/1.txt"):
        save_file(tmp_path / name, name)
    with pytest.raises(ArenaError, match=r"tutors/1\.txt .*read\.columns\.human=NAME"):
        data.read(tmp_path)
    assert data.read(tmp_path, {"read.columns.ai": "gpt"}).generator.tolist() == ["gpt", "human"]


def test_a_workbooks_sheet_is_chosen_only_where_there_is_one_with_texts(tmp_path, notices):
    workbook = save_xlsx(tmp_path / "a.xlsx", Notes=[["Read me"]], Spring=[["id", "text"], [7, "One."]])
    assert data.read(workbook)[["id", "text"]].to_numpy().tolist() == [["7", "One."]]
    assert notices == ["1 sheet of a.xlsx is left out (no column of texts): Notes."]
    workbook = save_xlsx(workbook, Spring=[["text"], ["One."]], Autumn=[["text"], ["Two."]])
    with pytest.raises(ArenaError, match=r"Spring, Autumn.*read\.sheet"):
        data.read(workbook)
    assert data.read(workbook, {"read.sheet": "Autumn"}).text.tolist() == ["Two."]


def test_another_encoding_is_named_and_never_guessed(tmp_path):
    file = save_file(tmp_path / "a.csv", "text\ncaf\xe9\n".encode("cp1252"))
    with pytest.raises(ArenaError, match=r"read\.encoding=cp1252"):
        data.read(file)
    assert data.read(file, {"read.encoding": "cp1252"}).text.tolist() == ["caf\xe9"]
    with pytest.raises(ArenaError, match="must be an encoding"):
        data.read(file, {"read.encoding": "zip"})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", b"text\n" + b"x" * (2 << 20), "line 2 has over 1 MB"),
        ("a.csv.gz", b'text\n"' + (b"x" * 999 + b"\n") * 2000 + b'"', "line 2 has a cell of over 1 MB"),
        ("a.json.gz", b"[\n" + b'"x",\n' * (1 << 19), "can have 1 MB"),
        ("a.json.gz", b"[" + b"[]," * 2000, "1,000 opening brackets"),
        ("a.xlsx", b" " * (2 << 20), "over 1 MB when unpacked"),
    ],
    ids=range(5),
)
def test_limits_hold_after_decompression(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(table_readers, "_MAX_LINE_MB", 1)
    monkeypatch.setattr(table_readers, "MAX_UNSTREAMED_MB", 1)
    monkeypatch.setattr(table_readers, "_MAX_JSON_CONTAINERS", 1000)
    path = tmp_path / name
    with pytest.raises(ArenaError, match=message):
        data.read(
            save_file(path, gzip.compress(content))
            if path.suffix == ".gz"
            else save_zip(path, {"a": content})
        )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
def test_a_workbook_whose_used_range_needs_gigabytes_is_refused(tmp_path):
    with zipfile.ZipFile(save_xlsx(tmp_path / "a.xlsx", Data=[["text"], ["One."], [7]])) as archive:
        files = {
            name: archive.read(name).replace(b"<c><v>", b'<c r="BZ1048576"><v>')
            for name in archive.namelist()
        }
    with pytest.raises(ArenaError, match="stray cell"):
        data.read(save_zip(tmp_path / "b.xlsx", files))


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table"])
def test_every_json_orientation_gives_the_same_texts(tmp_path, orient):
    frame = pd.DataFrame({"text": ["One.", "Two."], "label": ["human", "ai"]}, ["a", "b"])
    corpus = data.read(save_file(tmp_path / "a.json", frame.to_json(orient=orient)))
    assert corpus[["text", "label"]].to_dict("list") == frame.to_dict("list")


def test_json_records_by_id_keep_their_ids_and_are_never_transposed(tmp_path):
    file = save_file(tmp_path / "a.json", json.dumps({str(n): {"body": f"Essay {n}."} for n in (1, 2)}))
    assert data.read(file, {"read.columns.text": "body"}).set_index("id").text.to_dict() == {
        "1": "Essay 1.",
        "2": "Essay 2.",
    }
    with pytest.raises(ArenaError, match="one of body"):
        data.read(file)


def test_original_and_rewritten_columns_need_their_labels(tmp_path):
    file = save_file(tmp_path / "a.csv", "original,rewritten\na,b\n")
    with pytest.raises(ArenaError, match=r"read\.columns\.human=original"):
        data.read(file)
    assert data.read(file, {"read.columns.ai": ["original", "rewritten"]}).label.tolist() == ["ai", "ai"]
    stored = load_corpus(file, reading=Version2ReadOptions())
    corpus = reload_corpus(file, compute_corpus_hash(stored), clean=True, reading=ReadOptions())
    assert corpus.label.tolist() == ["human", "ai"]


def test_a_run_of_0_2_0_finds_the_table_that_it_began_with(tmp_path):
    def reload_texts(source, rows, **reading):
        old = pd.DataFrame(rows, columns=["id", "group", "text", "label", "generator"], dtype=str)
        assert compute_corpus_hash(
            load_corpus(source, reading=ReadOptions(**reading))
        ) != compute_corpus_hash(old)
        corpus = reload_corpus(source, compute_corpus_hash(old), clean=True, reading=ReadOptions(**reading))
        return corpus.text.tolist()

    file = save_file(tmp_path / "a.csv", 'text,label,generator\na,ai,x\n\nb,ai,y\n"你好。\n再见。",human,\n')
    rows = [["row-1", "row-1", "b", "ai", "y"], ["row-2", "row-2", "你好。 再见。", "human", ""]]
    assert reload_texts(file, rows, where={"generator": "y"}) == ["b", "你好。 再见。"]
    save_docx(tmp_path / "texts/ai/m/8.docx", "New.")
    directory = save_file(tmp_path / "texts/human/Ann/7.txt", "Old.").parents[2]
    assert reload_texts(directory, [["human/Ann/7.txt", "7", "Old.", "human", "human"]]) == ["Old."]
    with pytest.raises(ArenaError, match="has changed since"):
        reload_corpus(file, "0", clean=True, reading=ReadOptions())
