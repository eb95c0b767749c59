"""Crashes, empty moves and leaks are reported as such, and never as results."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT, get_metric, get_outcomes, get_player_path, make_corpus, read_events, remove_ai_words

import arena
from arena import ArenaError, Detector, Evader, Humanizer, Move, Spec
from arena.core import progress
from arena.core.players.registry import build
from arena.game.kit.conformance import CheckFailed
from arena.game.scenario import Scenario
from arena.game.scenario_loader import load_scenario_tree
from arena.runs.trust import list_external_resources
from arena.ui.tables import build_scoreboard


def play_with_cli(cli, corpus_file, *options):
    defaults = ["--corpus", corpus_file, "--detector", "supervised", "--rounds", 1, "--set", "resamples=0"]
    status, out, errors = cli("play", *defaults, "--out", "run", *options)
    return status, out + errors


def read_verdicts(run):
    return [row[-1].text for row in build_scoreboard(get_outcomes(run)).rows]


def test_a_humanizer_that_always_crashes_fails_with_its_traceback(cli, corpus_file):
    status, output = play_with_cli(
        cli, corpus_file, "--evader", "fixed", "--set", f"evader.humanizer={get_player_path('Crash')}"
    )
    assert status == 1 and "failed on all 72 texts" in output
    assert "in rewrite" in Path("run/lanes/supervised/crash.txt").read_text()
    assert get_outcomes("run")[-1].status == "evader crashed"
    assert read_verdicts("run")[-1].startswith("evader crashed")


@pytest.mark.parametrize(
    "options",
    [
        ["--evader", "autoresearch", "--set", "budget.trials=0"],
        [
            "--evader",
            "fixed",
            "--set",
            'evader.humanizer={"name": "substitute", "rules": {"zebra": "horse"}}',
        ],
        [
            "--evader",
            "fixed",
            "--set",
            f'evader.humanizer={{"name": "{get_player_path("Tag")}", "word": "{"so " * 99}"}}',
        ],
    ],
    ids=["no trial", "no change", "all fail the gate"],
)
def test_a_move_that_changes_nothing_is_no_contest(cli, corpus_file, options):
    status, output = play_with_cli(cli, corpus_file, *options)
    assert (
        status == 0
        and "no contest" in output
        and read_verdicts("run")[-1].startswith("no contest: the evader")
    )


def test_the_check_fails_an_evader_whose_rewrites_are_empty(corpus):
    with pytest.raises(CheckFailed, match="rewrites nothing"):
        arena.check(Spec("fixed", humanizer=lambda text: ""), kind="evader", corpus=corpus)


class ProbeRejecting(Detector):
    """Fails, or gives no score, on anything but the corpus's own texts."""

    def __init__(self, returns_nan=False):
        self.returns_nan = returns_nan

    def score(self, texts):
        if not self.returns_nan and any("probe" in text for text in texts):
            raise RuntimeError("no probes")
        return [np.nan if "probe" in text else len(text) for text in texts]


def suppress_oracle_errors(turn):
    try:
        turn.oracle([f"probe {index}" for index in range(30)])
    except Exception:
        return Move.of("whitespace")
    return Move.of("whitespace")


@pytest.mark.parametrize("returns_nan", [False, True])
def test_a_detector_that_fails_inside_the_oracle_loses_the_tournament(corpus_file, tmp_path, returns_nan):
    settings = {"sweep.seeds": 1, "sweep.hosts": False, "resamples": 0}
    detectors = ["supervised", Spec(ProbeRejecting, returns_nan=returns_nan)]
    with pytest.warns(UserWarning, match="crashed"):
        arena.play(
            "tournament",
            corpus=corpus_file,
            detectors=detectors,
            evader=suppress_oracle_errors,
            settings=settings,
            out=tmp_path,
        )
    assert get_outcomes(tmp_path / "cells/0000")[-1].status == "detector crashed"
    table = pd.read_csv(tmp_path / "ranking.csv").query("kind == 'detector'")
    assert list(table.detector) == ["supervised", "ProbeRejecting"] and table.value.iloc[1] == 0


def test_a_player_that_reorders_its_input_is_refused(play):
    def sort_and_score(texts):
        texts.sort(key=len)
        return list(map(len, texts))

    class Sorting(Humanizer):
        rewrite = str.lower

        def rewrite_all(self, texts):
            texts.sort()
            return texts

    with pytest.raises(ArenaError, match="reordered its input"):
        play(detectors=[sort_and_score], rounds=0)
    with pytest.raises(ArenaError, match="reordered its input"):
        play(detectors=["supervised"], evader=Spec("fixed", humanizer=Sorting))


def test_resume_takes_no_other_games_object(play):
    def count_marker(texts):
        return [text.count("utilize") for text in texts]

    def play_game(detector, rounds=1):
        return play(detectors=[detector], evader=Spec("fixed", humanizer="whitespace"), rounds=rounds)

    run = play_game(lambda texts: count_marker(texts)).attrs["run"]
    play_game(lambda texts: [-score for score in count_marker(texts)])
    with pytest.raises(ArenaError, match="Pass it again"):
        arena.resume(run, rounds=2)
    assert (
        get_metric(arena.resume(run, rounds=2, players=[lambda texts: count_marker(texts)]), "auc", round=2)
        > 0.6
    )


def test_an_evader_after_new_llm_practises_on_the_new_generator(play, corpus, spy_log):
    play(detectors=["supervised"], evader=Spec("compose", evaders=["new-llm", get_player_path("Tagger")]))
    [(_, turn)] = [call for call in spy_log if call[0] == "turn"]
    assert set(corpus.generator[corpus.text.isin(turn.texts)]) == {"new"}


def test_mirrors_without_a_group_stay_in_their_sources_part(play, spy_log):
    from arena.data.load import load_corpus

    texts = load_corpus("starter").query("label == 'human'")[:500]
    copies = texts.assign(
        label="ai", id=texts.id + "/ai", text=texts.text.str.replace(" the ", " a ", n=2) + " So."
    )
    corpus = pd.concat([texts, copies]).drop(columns="group")
    run = play(corpus=corpus, detectors=[get_player_path("Spy")], rounds=0).attrs["run"]
    [(_, _, human, ai)] = [call for call in spy_log if call[0] == "fit"]
    training_ids = set(corpus.id[corpus.text.isin(human + ai)].str.removesuffix("/ai"))
    test_ids = pd.read_parquet(f"{run}/lanes/Spy/round-0/predictions.parquet").id.str.removesuffix("/ai")
    assert training_ids and not training_ids & set(test_ids)
    assert any("500 for a near copy" in event["text"] for event in read_events(run, "notice"))


def test_a_saved_memoriser_gains_nothing_from_another_seed(play):
    run = play(detectors=[get_player_path("Memoriser")], rounds=0).attrs["run"]
    results = play({"detector.trust": True}, detectors=[Spec("saved", run=run)], rounds=0, seed=1)
    assert get_metric(results, "auc") == 0.5


def test_a_class_takes_settings_through_a_spec(play):
    class Swap(Humanizer):
        def __init__(self, pool: list[str]):
            self.pool = pool

        def rewrite(self, text):
            return remove_ai_words(text).replace("each", self.pool[0])

    class Mine(Evader):
        def move(self, turn):
            return Move.of(Spec(Swap, pool=["every"]))

    for evader in (Spec("fixed", humanizer=Spec(Swap, pool=["every"])), Mine):
        run = play(detectors=["supervised"], evader=evader).attrs["run"]
        assert (
            pd.read_parquet(f"{run}/lanes/supervised/round-1/rewrites.parquet")
            .text.str.contains("every")
            .all()
        )


def test_a_word_in_a_table_of_swaps_is_not_a_setting():
    rules = {"trust": "faith", "run": "manage", "command": "lead", "name": "title"}
    assert list_external_resources({"name": "substitute", "rules": rules}) == []
    assert list_external_resources({"detectors": {"saved": {"run": "elsewhere", "trust": "yes"}}})


def test_a_hung_plug_in_is_named_while_it_hangs(play, monkeypatch):
    monkeypatch.setattr(progress, "_HEARTBEAT_INTERVAL_SECONDS", 0.05)
    run = play(detectors=[get_player_path("Slow")], rounds=0).attrs["run"]
    assert any("score() at players.py" in event["task"] for event in read_events(run, "progress"))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, False),
        ({"evader": Spec("fixed", humanizer=Spec("prompt", llm="local:x/y"))}, True),
        ({"gate.nli": True}, True),
    ],
)
def test_the_settings_alone_say_whether_a_game_needs_a_gpu(settings, expected):
    pytest.importorskip("torch")
    assert Scenario.model_validate(load_scenario_tree("quickstart", settings)).uses_torch() == expected


def test_a_player_that_knows_only_english_warns_before_the_game(cli, tmp_path):
    letters = str.maketrans("abcdefghijklmnopqrstuvwxyzW", "абцдефгхийклмнопярстужвьызВ")
    corpus = make_corpus(150)
    corpus.assign(text=corpus.text.str.translate(letters)).to_csv(tmp_path / "ru.csv", index=False)
    _, output = play_with_cli(cli, tmp_path / "ru.csv", "--evader", "greedy")
    assert output.index("the only language of greedy") < output.index("round 0")


def test_the_whole_api_is_there_after_a_bare_import():
    source = "import arena; arena.data.read, arena.spending.current_meter"
    subprocess.run([sys.executable, "-c", source], cwd=ROOT, check=True)


def test_a_file_imports_its_sibling_module_and_not_a_module_of_the_same_name(tmp_path):
    for weight in (1, 2):
        (directory := tmp_path / str(weight)).mkdir()
        (directory / "weights_of_mine.py").write_text(f"WEIGHT = {weight}")
        (directory / "plugin.py").write_text(
            "import arena\nfrom weights_of_mine import WEIGHT\nclass Mine(arena.Detector):\n"
            "    def score(self, texts):\n        return [WEIGHT]\n"
        )
        assert build("detector", Spec(str(directory / "plugin.py"))).score([""]) == [weight]
