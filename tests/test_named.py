"""Named corpora, from made-up repositories that a loopback server holds."""

import csv
import io
import json
import os
import pickle
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from zipfile import ZipFile

import pandas as pd
import pytest
from support import RAID_COLUMNS, generate_raid_rows, make_corpus

from arena import ArenaError, data
from arena.data import converters, named

TEXTS = make_corpus(60)
HUMAN, AI = (TEXTS.text[TEXTS.label == label].tolist() for label in ("human", "ai"))
L2R = {
    "News/human.json": HUMAN,
    "News/Gemini.json": AI[:9] + AI[12:],
    "News/GPT.json": [f"{t} So." for t in AI],
}


@pytest.fixture
def publish_corpus(tmp_path, monkeypatch):
    """Serves files as a corpus's repository, and pins them. Returns the paths that get requested."""
    requests, root = [], tmp_path / "served"

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    def publish_corpus(name, files):
        pinned = []
        for path, content in files.items():
            (file := root / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
            pinned.append(f"{name} {sha256(file.read_bytes()).hexdigest()} {path}\n")
        named.CHECKSUMS.write_text("".join(pinned))
        return requests

    monkeypatch.setattr(named, "CHECKSUMS", tmp_path / "checksums.txt")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        monkeypatch.setenv("ARENA_CORPUS_MIRROR", f"http://127.0.0.1:{server.server_port}")
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield publish_corpus
        server.shutdown()


def test_every_corpus_is_pinned():
    lines = [line.split(maxsplit=2) for line in named.CHECKSUMS.read_text().splitlines()]
    assert {name for name, _, _ in lines} == set(named.CORPORA)
    assert {len(checksum) for _, checksum, _ in lines} == {64}
    assert {len(corpus.commit) for corpus in named.CORPORA.values()} == {40}


def test_get_lists_downloads_once_and_credits(cli, publish_corpus):
    requests = publish_corpus("l2r", L2R)
    assert "outfox: Student essays" in cli("data", "get")[1]
    assert "Did you mean 'l2r'" in cli("data", "get", "l2")[2]
    assert not requests
    code, out, _ = cli("data", "get", "l2r")
    assert (code, "CC BY 3.0" in out, "Hao et al." in out) == (0, True, True)
    assert "60 groups, of which 60 have both labels" in cli("data", "inspect", "l2r")[1]
    assert len(requests) == len(L2R)


def test_a_shorter_file_is_aligned_with_its_sources(publish_corpus):
    publish_corpus("l2r", L2R)
    corpus = data.read("l2r")
    assert (corpus.text.str.extract(r"(zq\w+)")[0].groupby(corpus.group).nunique() == 1).all()
    assert corpus.generator.value_counts().to_dict() == {"human": 60, "GPT": 60, "Gemini": 57}


def test_a_changed_or_missing_file_is_refused_and_nothing_is_cached(publish_corpus, tmp_path):
    publish_corpus("l2r", L2R)
    (file := tmp_path / "served/l2r/News/GPT.json").write_text("[]")
    with pytest.raises(ArenaError, match=r"GPT\.json does not match its checksum"):
        data.read("l2r")
    file.unlink()
    with pytest.raises(ArenaError, match=r"Cannot download .*404"):
        data.read("l2r")
    assert not named.CORPORA["l2r"].file.exists()


def test_the_users_own_directory_comes_before_a_download(publish_corpus, tmp_path, monkeypatch):
    requests = publish_corpus("raid", {})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "raid").mkdir()
    (tmp_path / "raid/a.txt").write_text("Mine.")
    assert (data.read("raid").text.tolist(), requests) == (["Mine."], [])


def test_pickles_are_parsed_and_never_run(publish_corpus, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    files = {
        "data/common/test/test_humans.pkl": ["a", "b" * 300],
        "data/gpt/test/test_outfox_attacks.pkl": ["c"],
        "data/dipper/gpt/test_attacks.pkl": [Trap()],
    }
    publish_corpus("outfox", {path: pickle.dumps(items, 4) for path, items in files.items()})
    with pytest.raises(ArenaError, match="not a plain list of strings"):
        data.read("outfox")
    assert not (tmp_path / "ran").exists()
    files["data/dipper/gpt/test_attacks.pkl"] = ["d"]
    publish_corpus("outfox", {path: pickle.dumps(items, 4) for path, items in files.items()})
    assert data.read("outfox")[["text", "group", "generator", "attack"]].to_numpy().tolist() == [
        ["a", "outfox:test:0", "human", "none"],
        ["b" * 300, "outfox:test:1", "human", "none"],
        ["c", "outfox:test:0", "gpt", "outfox"],
        ["d", "outfox:test:0", "gpt", "dipper"],
    ]


@pytest.mark.parametrize(
    ("name", "files", "rows"),
    [
        (
            "biscope",
            {
                "Dataset/Arxiv/Arxiv_human.json": [{"abs": "a"}, {"abs": "a"}],
                "Paraphrased_Dataset/Arxiv/Arxiv_gpt-3.5.json": ["b", "c"],
            },
            ["a 0 human none", "b 0 gpt-3.5 paraphrase", "c 0 gpt-3.5 paraphrase"],
        ),
        (
            "m4-arxiv",
            {
                f"data/arxiv_{name}.jsonl": {"human_text": "a", "machine_text": name, "model": name}
                for name in "bc"
            },
            ["a 0 human none", "b 0 b none", "c 0 c none"],
        ),
        (
            "faid",
            {
                "data/FAIDSet/gpt-text/test.jsonl": {"text": "a"},
                "data/FAIDSet/llama-text/test.jsonl": {"text": "b"},
                "data/FAIDSet/human---gpt-text/test.jsonl": {"text": "c"},
                "data/FAIDSet/human-text/test.jsonl": {"text": "Tôi được học"},
            },
            ["a 0 gpt none", "b 0 llama none", "c 1 gpt none"],
        ),
        (
            "humanizerbench",
            {
                "May 2026/samples.json": [
                    {"id": "s", "input_text": "a", "source_model_slug": "m", "category": "x"}
                ],
                "May 2026/tests.json": [
                    {"id": "t", "sample_id": "s", "output_text": "b", "humanizer_slug": "h"}
                ],
            },
            ["a 0 m none", "b 0 m h"],
        ),
    ],
)
def test_converters(publish_corpus, name, files, rows):
    publish_corpus(name, files)
    corpus = data.read(name)
    corpus["group"] = corpus.group.factorize()[0].astype(str)
    assert corpus[["text", "group", "generator", "attack"]].apply(" ".join, axis=1).tolist() == rows


def test_raid_keeps_only_the_rows_that_a_game_plays(publish_corpus):
    def format_csv(rows):
        csv.writer(text := io.StringIO()).writerows([RAID_COLUMNS, *rows])
        return text.getvalue().encode()

    unattacked = [row for row in generate_raid_rows(40) if row[RAID_COLUMNS.index("attack")] == "none"]
    requests = publish_corpus(
        "raid", {"train.csv": format_csv(generate_raid_rows(40)), "train_none.csv": format_csv(unattacked)}
    )
    plain = data.read("raid")
    assert requests == ["/raid/train_none.csv"]
    assert (len(plain), set(plain.attack), plain.generator.nunique()) == (80, {"none"}, 3)
    assert len(data.read("raid", {"read.one_ai_per": "generator"})) == 120
    settings = {"read.one_ai_per": "attack", "read.where_human.attack": "none", "read.sample": 30}
    attacks = data.read("raid", settings)
    assert attacks.groupby(["label", "attack"]).size().tolist() == [30] * 4
    assert (attacks[attacks.label == "ai"].groupby("group").generator.nunique() == 1).all()
    named.CORPORA["raid"].file.write_text("")
    assert data.read("raid", settings).equals(attacks)  # from the saved reading


def test_an_archive_is_pinned_by_its_members(publish_corpus, tmp_path):
    def publish_archive(text):
        with ZipFile(path := tmp_path / "archive.zip", "w") as archive:
            archive.writestr("root/reuter/human/AnAuthor/1.txt", HUMAN[0])
            archive.writestr("root/reuter/gpt_writing/AnAuthor/1.txt", text)
            archive.writestr("root/reuter/gpt/AnAuthor/headlines/1.txt", "A headline")
        publish_corpus("ghostbuster", {"commit.zip": path.read_bytes()})
        return converters.hash_ghostbuster_archive(path)

    checksum = publish_archive(AI[0])
    publish_archive(AI[1])
    named.CHECKSUMS.write_text(f"ghostbuster {checksum} commit.zip\n")
    with pytest.raises(ArenaError, match="checksum"):
        named.CORPORA["ghostbuster"].fetch_file()
    publish_archive(AI[0])
    named.CHECKSUMS.write_text(f"ghostbuster {checksum} commit.zip\n")
    rows = pd.read_parquet(named.CORPORA["ghostbuster"].fetch_file())
    assert sorted(zip(rows.label, rows.attack, strict=True)) == [("ai", "prompt:writing"), ("human", "none")]
    assert rows.group.nunique() == 1


def test_hart_credits_a_humanized_text_to_its_generator_and_hides_simplifications(publish_corpus):
    sources = [
        ("", "human", "human"),
        ("rep/", "human", "rephrase:a"),
        ("hum/gen/", "machine:b", "humanize:tool"),
    ]
    records = [
        {"id": f"{prefix}news-1", "content_source": content, "language_source": language, "generation": text}
        | {"domain": "news", "date": None, "content": AI[5]}
        for (prefix, content, language), text in zip(sources, [HUMAN[0], AI[1], AI[2]], strict=True)
    ]
    publish_corpus("hart", {"benchmark/hart/news.dev.json": records})
    rows = data.read("hart")
    assert set(zip(rows.generator, rows["mode"], rows.attack, strict=True)) == {
        ("human", "human", "none"),
        ("a", "edit", "none"),
        ("b", "generate", "humanize:tool"),
    }
