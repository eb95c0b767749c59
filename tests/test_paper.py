"""Every scenario of the paper, to its end, at reduced size and with loopback services."""

import csv
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from support import (
    RAID_COLUMNS,
    ROOT,
    generate_raid_rows,
    get_metric,
    get_outcomes,
    make_corpus,
    read_events,
    remove_ai_words,
)

import arena
from arena import ArenaError
from arena.core.players.plugin_ref import get_entry_points
from arena.data.load import load_corpus
from arena.game.referee import Referee
from arena.game.scenario import Scenario
from arena.game.scenario_loader import load_scenario_tree

SCENARIO_NAMES = sorted(
    name.removeprefix("paper/") for name in get_entry_points("scenario") if name.startswith("paper/")
)
PANGRAM = {"detector.requests_per_second": 1e6, "detector.poll_seconds": 0.001, "budget.usd": 1000}


@pytest.fixture(scope="module")
def abstracts():
    corpus = make_corpus(1500)
    group = corpus.index // 2
    return corpus.assign(
        year=2010 + 2 * (group % 6),
        generator=corpus.generator.mask(corpus.label == "ai", "llm-" + (group // 6 % 3).astype(str)),
    )


@pytest.fixture
def play_paper(abstracts, tmp_path):
    def play_paper(name, settings, corpus=abstracts):
        small_settings = {"resamples": 20} | (
            {} if name == "pangram-by-llm" else {"detector.backbone": "ngram"}
        )
        small_settings |= {"sweep.seeds": 1, "sweep.workers": 1, "split.join_similar": False}
        results = arena.play(
            f"paper/{name}", corpus=corpus, settings=small_settings | settings, out=tmp_path / "run"
        )
        assert not results.attrs["crashed"]
        return results

    return play_paper


@pytest.fixture
def llm(server):
    def answer_prompt(prompt):
        if "propose 3" in prompt:
            return "Plain\n```prompt\nSimplify.\n```"
        return "0.9" if "<rewrite>" in prompt else remove_ai_words(prompt.splitlines()[-1])

    server.answer = answer_prompt
    return server.name()


@pytest.fixture
def raid(tmp_path):
    with (tmp_path / "train.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([RAID_COLUMNS, *generate_raid_rows(600)])
    return tmp_path / "train.csv"


def get_first_cell(results):
    return Path(results.attrs["run"], "cells", "0000")


def read_figure_texts(results, name):
    """Return the texts in one of the report's figures."""
    svg = arena.report(results.attrs["run"]).with_name("report-figures") / f"{name}.svg"
    return {node.text for node in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")}


@pytest.mark.parametrize("name", SCENARIO_NAMES)
def test_a_scenario_names_its_missing_settings_and_has_a_test(name):
    with pytest.raises(ArenaError, match=rf"paper/{name} needs --corpus \("):
        arena.play(f"paper/{name}")
    assert f"test_{name.replace('-', '_')}" in globals()


def test_arms_race(play_paper, pangram, llm):
    pangram.fractions = lambda text: (1, 0, 0) if text.count("ate ") + text.count("ize ") else (0, 0, 1)
    models = {f"evader.researcher.{role}": llm for role in ("llm", "rewriter")}
    results = play_paper("arms-race", PANGRAM | models | {"scale": 0.04, "budget.trials": 1})
    assert results.groupby("detector")["round"].max().to_dict() == {
        "pangram": 1,
        "pnu": 1,
        "pu": 3,
        "supervised": 3,
    }
    assert [(e["round"], e["lane"]) for e in read_events(get_first_cell(results), "moved")][:2] == [
        (1, "pangram"),
        (2, "supervised"),
    ]
    assert get_metric(results, "ai_recall", detector="pangram", round=1) == 0


def test_dose(play_paper, llm):
    results = play_paper(
        "dose", {"evader.humanizer.llm": llm, "scale": 0.08, "sweep.axes.naive.values": {"1x": 0.1428}}
    )
    batches = [outcome.batch for outcome in get_outcomes(results.attrs["run"]) if outcome.round == 1]
    assert [batch.ai_share / (1 - batch.ai_share) for batch in batches] == pytest.approx(
        [1, 1.1, 1.5, 2, 4], abs=0.05
    )


def test_fidelity(play_paper, llm):
    results = play_paper("fidelity", {"evader.humanizer.llm": llm, "gate.judge": llm, "scale": 0.2})
    regression = pd.read_csv(Path(results.attrs["run"], "fidelity.csv"))
    assert regression.groupby(["prompt", "measure"]).n.sum().tolist() == [20] * 6
    assert {"plain", "terse", "notes", "P(human), as released"} <= read_figure_texts(results, "fidelity")


def test_llm_matrix(play_paper):
    results = play_paper("llm-matrix", {"scale": 0.3})
    assert len(results.groupby(["train", "test", "detector"])) == 3 * 4 * 3


def test_the_llm_matrix_has_the_papers_sizes():
    tree = load_scenario_tree(
        "paper/llm-matrix", {"corpus": "starter", "detector.backbone": "ngram", "split.join_similar": False}
    )
    tree = {key: value for key, value in tree.items() if key not in ("sweep", "evader")}
    parts = Referee(
        Scenario(**tree, evader={"name": "fixed", "humanizer": "homoglyph"}), load_corpus(make_corpus(2500))
    ).parts
    assert [len(parts[name].select_documents("human", {})) for name in ("train and batch", "train")] == [
        1875,
        469,
    ]


def test_separability(play_paper, tiny_encoder):
    settings = {
        "sweep.separability": {"embedder": tiny_encoder, "sentences": 300},
    }
    run = Path(play_paper("separability", settings).attrs["run"])
    assert pd.read_csv(run / "lda.csv").groupby("source")[["x", "y"]].count().shape == (4, 2)
    pairs = pd.read_csv(run / "separability.csv")
    assert len(pairs) == 3
    assert 0.35 < pairs.error.mean() < 0.5  # these LLMs write alike, and the error is in-sample
    recall = (
        pd.read_csv(run / "pooled.csv")
        .query("metric == 'ai_recall' and unit == 'sentence' and slice == 'all' and round == 1")
        .query("stage == 'released'")
    )
    across = recall.set_index(["train", "test"]).value
    for pair in pairs.itertuples():
        assert pair.ai_recall == pytest.approx(
            (across[pair.first, pair.second] + across[pair.second, pair.first]) / 2
        )
    assert "r = " in read_events(run, "notice")[-1]["text"]


def test_drift(play_paper):
    results = play_paper("drift", {})
    assert len(results.groupby(["detector", "round"])) == 4 * 6
    assert (
        "smaller than the 58,700 groups asked for" in read_events(results.attrs["run"], "notice")[0]["text"]
    )
    assert {"2010", "2020", "supervised", "pnu"} <= read_figure_texts(results, "periods")
    assert "word-mle" in read_figure_texts(results, "bias")


def test_pangram_by_llm(play_paper, pangram):
    results = play_paper("pangram-by-llm", PANGRAM | {"scale": 3})
    assert [get_metric(results, "ai_recall", llm=f"llm-{n}") for n in range(3)] == [1, 1, 1]
    assert {"human", "llm-2", "AI-assisted", "Segments"} <= read_figure_texts(results, "verdicts-pangram")


def test_raid_attacks(play_paper, raid):
    results = play_paper("raid-attacks", {}, raid)
    assert set(results.attack) == {"none", "homoglyph", "whitespace", "all"}
    assert get_metric(results, "ai_recall", detector="pu", round=1, attack="whitespace") > 0.95


@pytest.mark.parametrize("column", ["generator", "domain", "decoding", "repetition_penalty"])
def test_raid_shifts(play_paper, raid, column):
    assert len(play_paper("raid-shifts", {"sweep.column": column}, raid).groupby(["train", "test"])) == 4


def test_the_arms_race_plays_without_pangram(corpus, tmp_path):
    settings = {"detector.backbone": "ngram", "split.practice": 0.1, "resamples": 0, "sweep.seeds": 1}
    options = {"detectors": ["supervised"], "evader": "autoresearch", "rounds": 1, "out": tmp_path}
    assert set(arena.play("paper/arms-race", corpus=corpus, settings=settings, **options)["round"]) == {0, 1}


def test_the_benchmarks_intervals_are_paired_by_seed(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from paper import format_results

    recalls = {"supervised": [0.1, 0.5, 0.8], "pu": [0.2, 0.6, 0.9]}
    rows = [
        {"seed": seed, "round": 1, "detector": detector, "stage": stage, "unit": "sentence", "slice": "all"}
        | {"metric": "ai_recall", "value": recall, "low": 0, "high": 1}
        for detector, seed_recalls in recalls.items()
        for seed, recall in enumerate(seed_recalls)
        for stage in ("released", "adapted")
    ]
    means, *_, leads = format_results(pd.DataFrame(rows))
    assert "46.7 (-40.6 to 133.9)" in means
    assert "10.0 (10.0 to 10.0)" in leads
