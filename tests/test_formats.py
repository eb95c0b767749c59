import csv
import json
import tracemalloc

import pandas as pd
import pytest
from support import RAID_COLUMNS, generate_raid_rows, get_player_path

import arena
from arena import ArenaError, data


def write_raid(path, groups):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([RAID_COLUMNS, *generate_raid_rows(groups)])
    return path


def test_columns_and_labels_can_be_mapped(tmp_path):
    (tmp_path / "a.csv").write_text("Export\nEssay;Generated;Prompt\nOne.;0;p1\nTwo.;1;p1\n")
    settings = {"read.columns": {"text": "Essay", "label": "generated", "group": "prompt"}}
    with pytest.raises(ArenaError, match=r"read\.columns\.text"):
        data.read(tmp_path / "a.csv")
    with pytest.raises(ArenaError, match=r"label '0'.*read\.labels"):
        data.read(tmp_path / "a.csv", settings)
    with pytest.raises(ArenaError, match="Did you mean 'prompt'"):
        data.read(tmp_path / "a.csv", settings | {"read.columns.group": "promt"})
    corpus = data.read(tmp_path / "a.csv", settings | {"read.labels.0": "human", "read.labels.1": "ai"})
    assert corpus[["text", "label", "group"]].to_numpy().tolist() == [
        ["One.", "human", "p1"],
        ["Two.", "ai", "p1"],
    ]


def test_a_directory_gives_labels_generators_and_groups(tmp_path):
    for name in ("Human/7.txt", "ai/gpt/7.TXT", "ai/8.md", "ai/.hidden/9.txt", "ai/notes.pdf"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"Text {name}")
    assert data.read(tmp_path)[["id", "label", "generator", "group"]].to_numpy().tolist() == [
        ["Human/7.txt", "human", "human", "7"],
        ["ai/8.md", "ai", "", "8"],
        ["ai/gpt/7.TXT", "ai", "gpt", "7"],
    ]


def test_raid_is_grouped_by_source_and_filtered_without_losing_its_humans(tmp_path):
    file = write_raid(tmp_path / "train.csv", 30)
    where = {"generator": "gpt4", "decoding": "greedy", "attack": ["none", "homoglyph"], "domain": "news"}
    corpus = data.read(file, {"read.where": where})
    assert corpus.groupby(["label", "generator", "attack"]).group.nunique().to_dict() == {
        (label, generator, attack): 15
        for label, generator in (("human", "human"), ("ai", "gpt4"))
        for attack in ("none", "homoglyph")
    }
    assert corpus.text.str.contains("\n").all()
    with pytest.raises(ArenaError, match="Did you mean 'news'"):
        data.read(file, {"read.where.domain": "new"})


@pytest.mark.parametrize("seed", range(3))
def test_a_sample_is_of_whole_groups_whatever_the_order_of_the_rows(corpus, seed):
    settings = {"read.sample": 50, "read.seed": seed}
    first, second = (data.read(corpus.sample(frac=1, random_state=order), settings) for order in (0, 1))
    assert set(first.id) == set(second.id) != set(data.read(corpus, settings | {"read.seed": 9}).id)
    assert first.groupby("group").size().tolist() == [2] * 50


def test_a_large_file_is_sampled_in_little_memory_and_refused_whole(tmp_path):
    file = write_raid(tmp_path / "train.csv", 1000)
    tracemalloc.start()
    assert data.read(file, {"read.sample": 10}).group.nunique() == 10
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < file.stat().st_size / 4
    with pytest.raises(ArenaError, match=r"over 1 MB.*read\.sample"):
        data.read(file, {"read.max_mb": 1})


def test_arxiv_takes_the_first_versions_year_and_leaves_out_what_an_llm_could_have_written(tmp_path):
    def format_paper(name, categories, *dates):
        versions = [
            {"version": f"v{n}", "created": f"Mon, 2 {date} 19:18:42 GMT"} for n, date in enumerate(dates, 1)
        ]
        record = {"id": name, "abstract": "  We\nprove it.\n", "categories": categories, "versions": versions}
        return json.dumps(record | {"update_date": "2024-01-01", "doi": None}) + "\n"

    file = tmp_path / "arxiv-metadata-oai-snapshot.json"
    file.write_text(
        format_paper("0704.0010", "cs.CL math.CO", "Apr 2007", "Jul 2009")
        + format_paper("0704.0020", "physics.optics", "Apr 2007")
        + format_paper("1001.0001", "cs.AI", "Jan 2010", "Dec 2022")
    )
    corpus = data.read(file, {"read.where.domain": "cs", "clean": True})
    assert corpus[["id", "text", "year", "category"]].to_numpy().tolist() == [
        ["0704.0010", "We prove it.", "2007", "cs.CL"]
    ]


def test_inspect_finds_shortcuts_and_duplicates(cli, corpus, tmp_path):
    is_ai = corpus.label == "ai"
    leaky = corpus.assign(
        text=corpus.text.mask(is_ai, "Here is a rewritten version:\n" + corpus.text + " So so.")
    )
    leaky = pd.concat([leaky, leaky[:1].assign(id="copy", group="other", label="ai", domain="[bold]\x1b")])
    inspection = data.inspect(leaky)
    assert (inspection.groups, inspection.paired_groups, inspection.repeats, inspection.contradictions) == (
        401,
        400,
        1,
        1,
    )
    assert inspection.counts.loc[("domain", "news")].tolist() == [200, 200]
    assert inspection.marks.loc["chat preamble"].round(2).tolist() == [1, 0, 0, 0]
    assert inspection.shortcuts.loc[["layout", "length"]].round(1).to_numpy().tolist() == [[1, 0.5], [1, 1]]

    leaky.to_parquet(tmp_path / "leaky.parquet")
    code, out, _ = cli("data", "inspect", "leaky.parquet")
    assert (code, "\x1b" in out) == (0, False)
    assert "domain=[bold]" in out
    assert "can exploit: length" in out


@pytest.mark.parametrize("name", ["small.parquet", "small.jsonl"])
def test_import_writes_what_it_read_and_overwrites_nothing(cli, tmp_path, name):
    file = write_raid(tmp_path / "train.csv", 30)
    assert cli("data", "import", file, "--set", "read.sample=5", "--out", name)[0] == 0
    pd.testing.assert_frame_equal(data.read(tmp_path / name), data.read(file, {"read.sample": 5}))
    assert "exists" in cli("data", "import", file, "--out", name)[2]


def test_export_turns_attacks_into_a_corpus_that_plays(cli, play, corpus, tmp_path):
    run = play(detectors=["pu", "supervised"], evader=get_player_path("Tagger"), rounds=2, seed=3).attrs[
        "run"
    ]
    assert cli("data", "export", run, "--out", "attacks.parquet")[0] == 0
    exported = data.read(tmp_path / "attacks.parquet")
    attacked = exported[exported.attack != "none"]
    assert {"pu/move-1", "pu/move-2", "supervised/move-1"} == set(attacked.attack)
    assert attacked.text.str.contains("mark").all()
    assert set(attacked.group) == set(exported.group[exported.label == "human"])
    results = arena.play(
        corpus=exported,
        rounds=0,
        settings={"opening.ai.attack": []},
        detectors=["supervised"],
        out=tmp_path / "next",
    )
    assert len(results)


def test_import_makes_up_no_label(cli, tmp_path):
    (tmp_path / "in.csv").write_text("text,grade\nOne.,0\nTwo.,1\n")
    assert "2 unlabelled texts" in cli("data", "import", "in.csv", "--out", "out.parquet")[1]
    assert "label" not in pd.read_parquet(tmp_path / "out.parquet")


def test_a_text_may_equal_the_header_but_not_be_a_list(tmp_path):
    (tmp_path / "words.csv").write_text("text\none\ntext\nthree\n")
    assert list(data.read(tmp_path / "words.csv").text) == ["one", "text", "three"]
    (tmp_path / "answers.jsonl").write_text('{"text": ["a", "b"]}')
    with pytest.raises(ArenaError, match="has list data for its text"):
        data.read(tmp_path / "answers.jsonl")


def test_a_json_row_with_no_attack_key_is_unattacked(play, corpus, tmp_path):
    rows = [*corpus.to_dict("records"), {"text": "Attacked.", "label": "ai", "attack": "typos"}]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert len(play(corpus=file, detectors=["supervised"], rounds=0))


def test_a_run_that_left_attacks_blank_resumes_on_the_same_texts(play, corpus, tmp_path, monkeypatch):
    rows = [
        row | ({"attack": "none"} if n % 4 == 1 else {}) for n, row in enumerate(corpus.to_dict("records"))
    ]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with monkeypatch.context() as old:
        old.setattr("arena.game.api.fill_attack_column", lambda corpus: corpus)
        run = play(corpus=file, detectors=["supervised"], rounds=0).attrs["run"]
    arena.resume(run, rounds=1)
    predictions = arena.load_run(run).predictions
    first, second = (rows.id[rows.label == "ai"].nunique() for _, rows in predictions.groupby("round"))
    assert first == second < 50
