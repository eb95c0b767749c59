"""The evaders aimed at adaptation, and the tournament that ranks them."""

import json
from pathlib import Path

import pandas as pd
import pytest
from support import QUICK, STYLE, get_metric, get_outcomes, get_player_path, read_events

import arena
from arena import ArenaError, Spec
from arena.game.scenario_loader import load_scenario_tree
from arena.ui.tables import build_summary_tables

PLAIN = Spec("fixed", humanizer=Spec("substitute", rules={fancy: plain for plain, fancy in STYLE}))


def read_move(results, lane):
    return json.loads(Path(results.attrs["run"], "lanes", lane, "round-1/move.json").read_text())


def test_diverse_plays_many_different_humanizers_that_beat_the_release(play):
    results = play(detectors=["supervised"], evader=Spec("diverse", humanizers=6))
    assert len({json.dumps(entry) for entry in read_move(results, "supervised")["humanizers"]}) == 6
    assert get_metric(results, "ai_recall", round=1) < 0.6 < get_metric(results, "ai_recall", round=0)


def test_trickle_keeps_its_move_out_of_nearly_all_the_batch(play):
    full_share, trickle = (play(detectors=["pu"], evader=e) for e in (PLAIN, Spec("trickle", evader=PLAIN)))
    assert read_move(trickle, "pu")["share"] == 0.01
    assert get_metric(trickle, "ai_recall", round=1) < get_metric(full_share, "ai_recall", round=1) - 0.2


@pytest.mark.parametrize("goal", ["hide", "frame"])
@pytest.mark.parametrize(("share", "allowed"), [(0.05, 0.1), (0.5, 0.1)])
def test_poison_submits_up_to_its_share_and_the_rules(play, goal, share, allowed):
    results = play(detectors=["pu"], evader=Spec("poison", evader=PLAIN, goal=goal, share=share))
    clean, poisoned = (outcome.batch.size for outcome in get_outcomes(results.attrs["run"]))
    assert (
        poisoned - clean == len(read_move(results, "pu")["submissions"]) == int(min(share, allowed) * clean)
    )


def test_anticipate_simulates_without_spending_more_than_its_budget(play):
    results = play(
        {"split.practice": 0.3, "budget.queries": 900},
        detectors=["pu"],
        evader=Spec("anticipate", detector="pu"),
    )
    run = results.attrs["run"]
    assert sum("after adapting" in event["text"] for event in read_events(run, "evader.reflection")) == 3
    assert read_events(run, "moved")[0]["queries"] <= 900
    with pytest.raises(ArenaError, match="detector that adapts"):
        play(evader=Spec("anticipate", detector="supervised"))


def test_named_players_join_the_tournament():
    overrides = {
        "detectors": ["pu", get_player_path("Fancy")],
        "evader": "fixed",
        "evader.humanizer": "whitespace",
    }
    tree = load_scenario_tree("tournament", overrides)
    assert list(tree["detectors"]) == ["supervised", "pu", "pnu", "adaptive", "Fancy"]
    assert {"fixed", "diverse"} < set(tree["sweep"]["axes"]["opponent"]["values"])
    with pytest.raises(ArenaError, match="one evader"):
        load_scenario_tree("quickstart", {"evader": ["fixed", "drift"]})


def test_named_players_can_replace_the_hosts():
    tree = load_scenario_tree("tournament", {"detectors": [get_player_path("Fancy")], "sweep.hosts": False})
    assert len(tree["detectors"]) == 1 and len(tree["sweep"]["axes"]["opponent"]["values"]) == 14
    tree = load_scenario_tree("tournament", {"evader": "trickle", "sweep.hosts": False})
    assert len(tree["detectors"]) == 4 and list(tree["sweep"]["axes"]["opponent"]["values"]) == ["trickle"]


def test_anticipate_says_when_it_cannot_simulate(play, corpus):
    results = play(
        corpus=corpus.drop(columns="group"),
        detectors=["supervised"],
        evader="anticipate",
        settings={"budget.queries": 300},
    )
    assert any("plain autoresearch" in event["text"] for event in read_events(results.attrs["run"], "notice"))


def test_a_tournament_ranks_by_the_worst_case_and_skips_what_the_corpus_lacks(cli, corpus_file, tmp_path):
    values = {"plain": PLAIN.model_dump(), "new-llm": "new-llm", "drift": "drift"}
    settings = {"sweep.axes.opponent.values": values, "sweep.seeds": 2, "sweep.workers": 1, "resamples": 20}
    options = [
        part for key, setting in settings.items() for part in ("--set", f"{key}={json.dumps(setting)}")
    ]
    status, out, _ = cli(
        "play",
        "tournament",
        "--corpus",
        corpus_file,
        "--detector",
        get_player_path("Constant"),
        *options,
        "--out",
        "run",
    )
    assert status == 0 and "drift is left out" in out and "damage" in out
    table = pd.read_csv(tmp_path / "run/ranking.csv")
    detectors, evaders, matches = (table[table.kind == kind] for kind in ("detector", "evader", "match"))
    assert len(matches) == 5 * 2 and list(evaders.evader) == ["plain", "new-llm"]
    assert (
        dict(zip(detectors.detector, detectors.value, strict=True))
        == matches.groupby("detector").value.min().to_dict()
    )
    assert detectors.value.is_monotonic_decreasing and detectors.value.iloc[-1] == 0
    assert ((table.low <= table.value) & (table.value <= table.high)).all()
    arena.report("run")
    ranking = pd.read_csv("run/report-tables/ranking.csv")
    assert list(ranking.detector) == list(detectors.detector)
    recalls = ranking["recall at 5% FPR count"] / ranking["recall at 5% FPR total"]
    assert list(recalls) == pytest.approx(list(ranking["recall at 5% FPR"]), abs=0.01)


def test_recall_counts_only_within_the_false_positive_rate(corpus, tmp_path):
    """The later humans write like the AI, so flagging that style is worth nothing."""
    later = corpus.domain == "essay"
    texts = corpus.assign(year=later.map({True: "2020", False: "2010"}))
    texts.loc[later & (texts.label == "human"), "text"] = (
        texts.text[later & (texts.label == "ai")] + " So."
    ).to_numpy()
    settings = {"sweep.axes.opponent.values": {"drift": "drift"}, "sweep.seeds": 1, "split.calibration": 0.2}
    arena.play(
        "tournament",
        corpus=texts,
        detectors=[get_player_path("Fancy")],
        settings=settings | {"resamples": QUICK["resamples"]},
        out=tmp_path,
    )
    [row] = (
        pd.read_csv(tmp_path / "ranking.csv").query("kind == 'detector' and detector == 'Fancy'").itertuples()
    )
    assert row.false_flags > 0.5 and row.value < row.false_flags / 2


@pytest.mark.parametrize("rounds", [1, 2])
def test_an_evader_that_crashes_wins_nothing_and_certainty_is_not_claimed(corpus_file, tmp_path, rounds):
    opponents = {"0.10": {"name": "fixed", "ai": {"generator": "new"}}}
    settings = {"sweep.axes.opponent.values": opponents, "sweep.seeds": 1, "resamples": 0, "rounds": rounds}
    with pytest.warns(UserWarning, match="crashed"):
        arena.play(
            "tournament", corpus=corpus_file, evader=lambda turn: 1 / 0, settings=settings, out=tmp_path
        )
    table = pd.read_csv(tmp_path / "ranking.csv", dtype={"evader": str})
    assert set(table.evader) == {"0.10"} and (table.low < table.high)[table.kind != "evader"].all()
    ranking, _, evaders = build_summary_tables(arena.load_run(tmp_path))
    assert {row[1].text for row in ranking.rows} == {"0.10"} and evaders.rows[-1][
        1
    ].text == "0 of 4; evader crashed"


def test_tournament_tables_state_the_measured_ai_share_and_agree_on_intervals(corpus_file, tmp_path):
    settings = {"sweep.axes.opponent.values": {"dilute": "dilute"}, "sweep.seeds": 1, "sweep.hosts": False}
    settings |= {"resamples": 0}
    arena.play(
        "tournament",
        corpus=corpus_file,
        detectors=[get_player_path("Fancy")],
        settings=settings,
        out=tmp_path,
    )
    [worst], [highest_fpr], [evader] = (
        table.rows for table in build_summary_tables(arena.load_run(tmp_path))
    )
    assert worst[1] == highest_fpr[1] == evader[0] and "dilute (measured: " in worst[1].text
    assert worst[-1].interval == highest_fpr[-1].interval
