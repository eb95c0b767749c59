import csv
import random

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from arena import ArenaError
from arena.core.text import iterate_ngrams, split_words
from arena.data.clean import clean
from arena.data.load import compute_corpus_hash, load_corpus
from arena.data.screening import get_rejection_reason

CLEAN = 'id,text,label\n007,"One, two; three.",human\n008,NA,ai\n'


def load_content(tmp_path, content, name="corpus.csv", **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_corpus(path, **options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.csv", 'ID;Text ;LABEL\n007;"One, two; three.";Human \n008;NA;AI\n'),
        ("a.tsv", "id\ttext\tlabel\n007\tOne, two; three.\thuman\n008\tNA\tai"),
        ("a.csv", "My corpus,,\n\n" + CLEAN.replace("\n008", "\n,,\n\n008") + ",,\n"),
        ("a.csv", CLEAN.replace("\n", ",,\n")),
        ("a.jsonl", '{"id": "007", "Text": "One, two; three.", "label": "human"}\n\n'
                    '{"id": "008", "text": "NA", "label": "ai"}'),
        ("a.json", '[{"id": "007", "text": "One, two; three.", "label": "human"},'
                   '{"id": "008", "text": "NA", "label": "ai"}]'),
    ],
)  # fmt: skip
def test_files_as_people_save_them_give_the_same_corpus(tmp_path, name, content):
    assert load_content(tmp_path, content, name).to_dict("list") == {
        "id": ["007", "008"],
        "text": ["One, two; three.", "NA"],
        "label": ["human", "ai"],
        "group": ["007", "008"],
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "body,label\nHi,ai\n", "no header with a 'text' column"),
        ("a.csv", "", "it is empty"),
        ("a.csv", "Essay,Grade", "no header"),
        ("a.csv", "text\nHi\n", "no 'label' column"),
        ("a.csv", "text,label\nHi,ai\nHo,1\n", "Row 3 .* the label '1'"),
        ("a.csv", "text,label\nHi, there,ai\n", "line 2 has more cells"),
        ("a.csv", 'text,label\n"Hi,ai\nHo,ai\n', "line 2 has a stray or unclosed quote"),
        ("a.csv", "text,Text,label\na,b,ai\n", "two columns named 'text'"),
        ("a.csv", "id,text,label\n1,a,ai\n1,b,ai\n", "Row 3 .* repeats"),
        ("a.csv", "text,label\ncaf\xe9,ai\n".encode("latin-1"), "not UTF-8"),
        ("a.csv", "text,label\n" + "x" * 200_001 + ",ai\n", "over 200,000 characters"),
        ("a.jsonl", '{"text": "a", "label": "ai"}\n{"text"\n', "line 2 is not JSON"),
        ("a.parquet", "not parquet", "Cannot read"),
        ("a.txt", "Hi there".encode("utf-16-le"), "not UTF-8"),
        ("a.rtf", "", "or end in"),
        ("a.xlsx", "", "damaged"),
        ("a.docx", "", "damaged"),
        ("a.pdf", "%PDF", "damaged"),
        ("a.csv.gz", "text,label", "Not a gzipped file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(ArenaError, match=message):
        load_content(tmp_path, content, name)


@pytest.mark.parametrize("seed", range(20))
def test_any_text_survives_a_round_trip_through_csv(tmp_path, seed):
    rng = random.Random(seed)
    pieces = [",", ";", "\t", "|", '"', "\n", "\r\n", " ", "text", "\xe9", "=1", "\u2028"]
    texts = ["x" + "".join(rng.choices(pieces, k=12)) for _ in range(10)]
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [("label", "text"), *(("ai", text) for text in texts)]
        csv.writer(file, delimiter=rng.choice(",;\t|")).writerows(rows)
    assert list(load_corpus(tmp_path / "a.csv", clean=False).text) == texts


def test_a_missing_group_or_attack_may_be_spelt_out(tmp_path):
    corpus = load_content(tmp_path, "text,label,group,attack\nNA,human,NA,NA\nb,ai,NA,#N/A\n")
    assert corpus[["text", "group", "attack"]].sum().tolist() == ["NAb", "row-1row-2", "nonenone"]


def test_whole_numbers_stay_whole_beside_blanks():
    frame = pd.DataFrame({"text": ["a", "b"], "label": "ai", "year": [2010, None], "group": [1, None]})
    assert load_corpus(frame)[["year", "group"]].to_dict("list") == {
        "year": ["2010", ""],
        "group": ["1", "row-2"],
    }


@pytest.mark.parametrize(
    ("raw", "cleaned"),
    [
        ("  Hard\nwrapped\u2002text. ", "Hard wrapped text."),
        ("Sure! Here's a rewritten version:\n\nWe won.", "We won."),
        ("Here is my review of it: it broke.", "Here is my review of it: it broke."),
        ("Here is the problem: we lost.", "Here is the problem: we lost."),
        ("## Abstract\n\n**We** \\emph{won}.\n- Twice.", "We won. Twice."),
        ("\u201cIt\u2019s over\u201d\u2014so--go.", '"It\'s over" - so - go.'),
        ('"We won."', "We won."),
        ("你好。\n\n我用 GPT\n写了 two words。", "你好。我用GPT写了two words。"),
        ("A cafe\u0301.", "A caf\xe9."),
        ("With $k$ parts, $5 or $6.", "With k parts, $5 or $6."),
        ("W\u0435 w\u200bon, sorry.", "W\u0435 w\u200bon, sorry."),
    ],
)
def test_cleaning(raw, cleaned):
    assert clean(raw) == clean(cleaned) == cleaned


@pytest.fixture(scope="module")
def starter():
    return load_corpus("starter")


def test_the_starter_corpus_has_what_its_card_says(starter):
    counts = starter.generator.value_counts()
    assert counts["human"] == 4971
    assert counts["SmolLM2-360M-Instruct"] >= 1500
    assert min(counts["SmolLM2-1.7B-Instruct"], counts["granite-4.0-350m"]) >= 500
    assert (starter.groupby(["generator", starter.year.str[:3]]).size().unstack().loc[:, :"201"] >= 25).all(
        axis=None
    )
    assert starter.text.str.split().str.len().between(50, 140).all()
    assert not starter.text.str.contains(r"\[(?:[Ll]aughter|[Aa]pplause)\]|^[-(\u2022]|\n|--|\u2014").any()


def test_the_starter_corpus_keeps_its_hash_and_repeats_no_passage(starter):
    assert compute_corpus_hash(starter).startswith("3f563ad3d24dcbad")  # stored runs check it
    humans = starter.text[starter.label == "human"]
    ngrams = [ngram for text in humans for ngram in set(map(hash, iterate_ngrams(split_words(text), 12)))]
    assert len(ngrams) == len(set(ngrams))


def test_starter_mirrors_pass_the_screening(starter):
    source = starter.set_index("id").text
    mirrors = starter[starter.label == "ai"][::10]
    assert set(map(get_rejection_reason, source[mirrors.group], mirrors.text, strict=True)) == {None}


def test_length_does_not_give_the_starter_labels_away(starter):
    assert roc_auc_score(starter.label == "ai", starter.text.str.split().str.len()) == pytest.approx(
        0.5, abs=0.06
    )
