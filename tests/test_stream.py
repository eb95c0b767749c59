"""Small, fresh batches, scored as they arrive."""

from pathlib import Path

import pandas as pd
import pytest
from support import STYLE, find_group_names, get_outcomes, get_player_path, make_corpus, read_events

import arena
from arena import ArenaError
from arena.analysis.timeline import build_recovery_table
from arena.core.outcomes import EventOutcome, Rate, RoundOutcome, StageOutcome

SWAPS = {
    "name": "fixed",
    "humanizer": {"name": "substitute", "rules": {fancy: word for word, fancy in STYLE}},
}
EVENTS = {
    "new-llm": {"round": 1, "evader": "new-llm", "share": 0.02},
    "swaps": {"round": 2, "evader": SWAPS, "share": [0.02, 0.04], "until": 4},
    "tags": {"round": 3, "evader": get_player_path("Tagger"), "share": 0.02, "every": 2},
    "people": {"round": 4, "evader": {"name": "newcomers", "share": 0.1}},
    "drift": {"round": 5, "evader": "drift", "optional": True},
}


@pytest.fixture(scope="module")
def game():
    settings = {"evader.events": EVENTS, "batch.size": 100, "resamples": 0}
    return {
        "corpus": make_corpus(1200),
        "rounds": 5,
        "detectors": [get_player_path("Spy"), "pu"],
        "settings": settings,
    }


def test_each_batch_is_fresh_and_holds_what_the_schedule_says(game, spy_log, tmp_path):
    arena.play("stream", **game, out=tmp_path)
    batches = [call[2] for call in spy_log if call[0] == "adapt"]
    assert (
        list(map(len, batches)) == [100] * 6
        and len(find_group_names(t for batch in batches for t in batch)) == 600
    )
    table = pd.read_csv(tmp_path / "timeline.csv").query("detector == 'Spy'")
    counts = (
        table.pivot_table("texts", ["label", "event"], "round", fill_value=0).astype(int).T.to_dict("list")
    )
    assert counts == {
        ("ai", "all"): [10] * 6,
        ("ai", "naive"): [10, 8, 6, 2, 2, 6],
        ("ai", "new-llm"): [0, 2, 2, 2, 2, 2],
        ("ai", "swaps"): [0, 0, 2, 4, 4, 0],
        ("ai", "tags"): [0, 0, 0, 2, 2, 2],
        ("human", "all"): [90] * 6,
        ("human", "usual"): [90, 90, 90, 90, 81, 81],
        ("human", "people"): [0, 0, 0, 0, 9, 9],
    }
    assert [call[1].round for call in spy_log if call[0] == "turn"] == [1, 1, 2, 2]
    assert any("'drift' is left out" in event["text"] for event in read_events(tmp_path, "notice"))
    [swaps] = (
        pd.read_csv(tmp_path / "recovery.csv").query("detector == 'Spy' and event == 'swaps'").itertuples()
    )
    assert (swaps.texts, swaps.errors) == (10, 10) and pd.isna(swaps.batches)


def test_a_stream_extends_to_the_longer_streams_results(game, tmp_path):
    arena.play("stream", **game, out=tmp_path / "whole")
    arena.play("stream", **game | {"rounds": 3}, out=tmp_path / "short")
    arena.resume(tmp_path / "short", rounds=5, trust=True)
    for table in ("results.csv", "timeline.csv"):
        assert Path(tmp_path, "short", table).read_bytes() == Path(tmp_path, "whole", table).read_bytes()


def test_the_batch_fits_a_small_corpus_or_the_error_says_what_would(corpus, tmp_path):
    options = {"corpus": corpus, "detectors": [get_player_path("Fancy")], "evader": SWAPS}
    arena.play("stream", **options, out=tmp_path / "fits", settings={"resamples": 0})
    assert {(o.adapted.recall + o.adapted.fpr).total for o in get_outcomes(tmp_path / "fits")} == {16}
    with pytest.raises(ArenaError, match=r"with batch\.size=17"):
        arena.play("stream", **options, out=tmp_path / "large", settings={"batch.size": 100})


@pytest.mark.parametrize(
    ("flagged", "batches"), [([9] * 7, 0), ([0, 0, 9, 9, 9, 9, 9], 2), ([9, 9, 9, 9, 0, 0, 0], None)]
)
def test_recovery_counts_the_batches_until_recall_stays_up(flagged, batches):
    outcomes = []
    for round_index, name, count in [(0, "naive", 9), *((n + 3, "trick", c) for n, c in enumerate(flagged))]:
        rate = Rate(count=count, total=10)
        stage = StageOutcome(recall=rate, events=[EventOutcome(name=name, label="ai", flagged=rate)])
        outcomes.append(
            RoundOutcome(lane="lane", round=round_index, seed=0, status="contested", adapted=stage)
        )
    [row] = build_recovery_table(outcomes).itertuples()
    assert (row.round, row.errors) == (3, 70 - sum(flagged))
    assert pd.isna(row.batches) if batches is None else row.batches == batches


def play_small_stream(tmp_path, schedule, corpus):
    settings = {"evader.events": schedule, "batch.size": 20, "batch.ai_share": 0.5, "resamples": 0}
    arena.play(
        "stream",
        corpus=corpus,
        rounds=3,
        detectors=[get_player_path("Fancy")],
        settings=settings,
        out=tmp_path,
    )
    return pd.read_csv(tmp_path / "timeline.csv"), pd.read_csv(tmp_path / "recovery.csv").set_index("event")


def test_a_broken_humanizer_crashes_however_few_texts_it_gets(corpus, tmp_path):
    broken = {"round": 1, "evader": {"name": "fixed", "humanizer": get_player_path("Crash")}, "share": 0.1}
    with pytest.raises(ArenaError, match="failed on all 6 texts"):
        play_small_stream(tmp_path, {"broken": broken}, corpus)


def test_an_idle_event_is_no_contest_a_tiny_one_plays_and_drift_keeps_the_others(corpus, tmp_path):
    idle = {"name": "fixed", "humanizer": {"name": "substitute", "rules": {"zebra": "horse"}}}
    schedule = {
        "idle": {"round": 1, "evader": idle, "share": 0.1},
        "tiny": {"round": 1, "evader": SWAPS, "share": 0.001},
        "drift": {"round": 2, "evader": {"name": "drift", "column": "domain"}},
    }
    timeline, recovered = play_small_stream(tmp_path, schedule, corpus)
    assert recovered.no_contest.to_dict() == {"idle": True, "tiny": False, "drift": False}
    last = timeline.query("round == 3 and label == 'ai'").set_index("event").texts.to_dict()
    assert last == {"all": 10, "idle": 2, "tiny": 1, "drift": 7}
