from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT, find_group_names, get_metric, get_player_path, make_corpus

import arena
from arena import ArenaError, Move, Source, Spec


@pytest.fixture(scope="module")
def dated_corpus():
    corpus = make_corpus(1200)
    return corpus.assign(year=2000 + corpus.index // 2 // 100)


def read_predictions(results, corpus, round_index, lane="Spy"):
    rows = pd.read_parquet(f"{results.attrs['run']}/lanes/{lane}/round-{round_index}/predictions.parquet")
    rows = rows.drop(columns="group")  # the corpus has its own
    return rows[rows.move == (f"move-{round_index}" if round_index else "naive")].merge(
        corpus, on=["id", "label"]
    )


def test_new_llm_releases_a_generator_a_round_and_refuses_too_many_rounds(play, corpus, spy_log):
    results = play(detectors=[get_player_path("Spy")], evader="new-llm")
    assert [set(read_predictions(results, corpus, n).generator) for n in (0, 1)] == [
        {"human", "old"},
        {"human", "new"},
    ]
    trained = {text for call in spy_log if call[0] == "fit" for text in call[3]}
    assert set(corpus.generator[corpus.text.isin(trained)]) == {"old"}
    with pytest.raises(ArenaError, match="need 3 generators"):
        play(evader="new-llm", rounds=2)
    with pytest.raises(ArenaError, match="Did you mean 'new'"):
        play(evader=Spec("new-llm", generators=["old", "nwe"]))


def test_drift_moves_the_batch_and_the_mirrors_on_while_known_humans_stay(play, dated_corpus, spy_log):
    results = play(
        {"reveal": False}, corpus=dated_corpus, detectors=[get_player_path("Spy")], evader="drift", rounds=2
    )
    spans = [set(range(start, start + 4)) for start in (2000, 2004, 2008)]
    assert [set(read_predictions(results, dated_corpus, n).year) for n in range(3)] == spans
    _, _, human, ai = [call for call in spy_log if call[0] == "fit"][-1]
    assert set(dated_corpus.year[dated_corpus.text.isin(human)]) == spans[0]
    assert set(dated_corpus.year[dated_corpus.text.isin(ai)]) == spans[2]
    batch = dated_corpus[dated_corpus.text.isin([call for call in spy_log if call[0] == "adapt"][-1][-1])]
    assert batch.groupby("label").year.agg(set).tolist() == [spans[2], spans[2]]
    assert find_group_names(ai).isdisjoint(read_predictions(results, dated_corpus, 2).group)


def test_drift_by_another_column_and_of_the_humans_alone(play, corpus):
    results = play(detectors=[get_player_path("Spy")], evader=Spec("drift", column="domain", mirrors=False))
    domains = read_predictions(results, corpus, 1).groupby("label").domain.agg(set)
    assert domains.to_dict() == {"ai": {"essay", "news"}, "human": {"news"}}
    with pytest.raises(ArenaError, match="Unknown corpus column 'year'"):
        play(evader="drift")


def test_drift_a_new_llm_and_a_humanizer_compose(play, dated_corpus):
    evaders = ["drift", "new-llm", {"name": "autoresearch", "researcher": {"probes": 300}}]
    results = play(
        corpus=dated_corpus, detectors=[get_player_path("Fancy")], evader=Spec("compose", evaders=evaders)
    )
    rows = read_predictions(results, dated_corpus, 1, "Fancy")
    assert (rows.year.min(), set(rows.generator)) == (2006, {"human", "new"})
    assert get_metric(results, "ai_recall", round=1) < 0.5 < get_metric(results, "ai_recall", round=0)


def test_composed_humanizers_apply_in_order_and_are_never_public():
    first, second = (Move.of(Spec(get_player_path("Tag"), word=word)) for word in ("one", "two"))
    assert first.then(second).attempt([Source("Text.")], 0) == ["Text one two."]
    fresh = Move(ai={"year": 2020}, public=True)
    assert (Move().then(fresh).public, fresh.then(first).public, Move().then(Move()).public) == (
        True,
        False,
        False,
    )


def test_the_engine_knows_no_evader_by_name():
    source = "".join(path.read_text() for path in (ROOT / "arena/game").glob("*.py"))
    assert "drift" not in source and "new-llm" not in source


@pytest.mark.parametrize(("scenario", "lanes"), [("new-llm", 4), ("drift", 5)])
def test_the_built_in_shifts_play_on_the_starter_corpus(tmp_path, scenario, lanes):
    results = arena.play(scenario, out=tmp_path, settings={"resamples": 0, "sentences": False})
    assert results.detector.nunique() == lanes
    assert not results.attrs["crashed"]
    sizes = [outcome.batch.size for outcome in arena.load_run(tmp_path).round_outcomes if outcome.batch]
    assert min(sizes) > 100


def test_drift_plays_dates_in_order(play, corpus):
    months = np.array(["2021-01", "2022-01", "2022-01", "2023-01"])[corpus.index // 2 % 4]
    dated_corpus = corpus.assign(month=months)
    evader = Spec("drift", column="month")
    results = play(
        {"split.calibration": 0.2}, corpus=dated_corpus, detectors=[get_player_path("Spy")], evader=evader
    )
    assert max(read_predictions(results, dated_corpus, 0).month) < min(
        read_predictions(results, dated_corpus, 1).month
    )


def test_a_period_can_be_a_span_and_a_resume_must_open_alike(play, dated_corpus):
    evader = Spec("drift", periods=["1990-2002", "2009-2020"])
    results = play(corpus=dated_corpus, detectors=["supervised"], evader=evader)
    assert set(read_predictions(results, dated_corpus, 1, "supervised").year) == {2009, 2010, 2011}
    manifest = Path(results.attrs["run"], "run.json")
    manifest.write_text(manifest.read_text().replace("1990-2002", "1990-2003"))
    with pytest.raises(ArenaError, match="other texts for round 0"):
        arena.resume(manifest.parent)
