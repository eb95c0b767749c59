"""`arena compare`."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score, roc_curve
from support import ROOT, STYLE, get_player_path, make_corpus

import arena
from arena import ArenaError, Spec
from arena.analysis.bootstrap import GroupBootstrap, compute_roc_points
from arena.analysis.paired import compute_differences, compute_interval
from arena.eval.outcomes import flag_at_matched_fpr

SIMULATION = runpy.run_path(ROOT / "benchmarks/comparison.py")
PLAIN_WORDS = Spec("fixed", humanizer=Spec("substitute", rules={fancy: word for word, fancy in STYLE[:6]}))


def draw_predictions(rng, size=30):
    labels = np.repeat(["human", "ai"], size)
    scores = rng.integers(8, size=2 * size) + 2.0 * (labels == "ai")
    ids = [f"{label}-{index % size}" for index, label in enumerate(labels)]
    groups = np.arange(2 * size) % size
    return pd.DataFrame({"id": ids, "group": groups, "label": labels, "score": scores, "unusual": False})


def test_bootstrap_point_estimates_match_the_reference_implementations():
    for rng in map(np.random.default_rng, range(10)):
        rows = draw_predictions(rng)
        bootstrap, is_ai = GroupBootstrap([rows]), rows.label == "ai"
        human, ai = rows[~is_ai], rows[is_ai]
        assert bootstrap.resample_auc(human, ai)[0] == pytest.approx(roc_auc_score(is_ai, rows.score))
        expected = flag_at_matched_fpr(rows, 0.1)[is_ai].mean()
        assert bootstrap.resample_matched_recall(human, ai, 0.1)[0] == pytest.approx(expected)
        fpr, recall, _ = roc_curve(is_ai, rows.score, drop_intermediate=False)
        for x, y in zip(*compute_roc_points(rows), strict=True):
            assert y == pytest.approx(recall[fpr <= x + 1e-9].max())


def test_groups_are_joined_by_text_id_across_seeds():
    first = pd.DataFrame({"id": ["h1", "a1", "h2", "a2"], "group": [0, 0, 1, 1]})
    second = pd.DataFrame({"id": ["h2", "a2-draft", "h3"], "group": [0, 0, 1]})
    bootstrap = GroupBootstrap([first, second])
    assert (bootstrap.get_groups(first), bootstrap.get_groups(second)) == ([0, 0, 1, 1], [1, 1, 2])


@pytest.mark.parametrize("seed_count", [1, 2, 3, 5])
@pytest.mark.parametrize("training_sd", [0, 0.03, 0.15])
def test_interval_keeps_its_error_rate_with_training_noise(seed_count, training_sd):
    """Each seed's error is a part that all seeds share, a part of its own test set, and one of training."""
    rng, run_count, error_count = np.random.default_rng(0), 600, 0
    for _ in range(run_count):
        errors = rng.normal(0, 0.01, 201) + rng.normal(0, 0.02, (seed_count, 201))
        errors[:, 0] += rng.normal(0, training_sd * (seed_count > 1), seed_count)
        interval = compute_interval(errors, 1 / (200 * seed_count), 0.05, is_fixed=False)
        error_count += not interval["low"] <= 0 <= interval["high"]
    assert error_count / run_count <= 0.05 + 2 * (0.05 * 0.95 / run_count) ** 0.5


def test_equal_detectors_rarely_differ_and_a_hidden_difference_is_found():
    simulate, judge = SIMULATION["simulate_samples"], SIMULATION["judge_samples"]
    assert sum(judge(simulate(seed, 2, training_sd=0.3))[0] for seed in range(10)) <= 1
    for seed_count, is_fixed in [(1, False), (2, True), (5, False)]:
        runs = (simulate(seed, seed_count, advantage=0.25, is_fixed=is_fixed) for seed in range(5))
        assert [judge(pairs) for pairs in runs].count((True, True)) >= 3


def test_more_comparisons_widen_each_interval():
    pairs = SIMULATION["simulate_samples"](0, 1)
    alone, among_ten = (compute_differences([pairs] * count, ["auc"])[0]["auc"] for count in (1, 10))
    widths = [figures["high"] - figures["low"] for figures in (alone, among_ten)]
    assert widths[1] / widths[0] == pytest.approx(2.807 / 1.960, abs=0.001)


@pytest.fixture(scope="module")
def two_seed_run(corpus_file, tmp_path_factory):
    detectors = [get_player_path("Fancy"), get_player_path("Constant"), get_player_path("Spy")]
    settings = {"resamples": 0, "sentences": False, "sweep.workers": 1}
    options = {"detectors": detectors, "evader": PLAIN_WORDS, "rounds": 1, "seeds": 2, "settings": settings}
    return Path(arena.play(corpus=corpus_file, out=tmp_path_factory.mktemp("run"), **options).attrs["run"])


def test_differences_are_those_of_the_outcomes(two_seed_run, cli):
    status, output, _ = cli(
        "compare", two_seed_run, "--metric", "recall", "--metric", "matched_recall", "--out", "d.csv"
    )
    rows = pd.read_csv("d.csv")
    means = arena.load_run(two_seed_run).outcomes.groupby(["detector", "round"]).mean(numeric_only=True)
    assert status == 0 and "detector.name" in output and len(rows) == 3 * 2 * 2 and rows.same_move.all()
    for row in rows.itertuples():
        first, second = (
            means.loc[(lane, row.round), f"adapted_{row.metric}"] for lane in (row.first, row.second)
        )
        assert row.low <= row.difference == pytest.approx(first - second, abs=1e-5)
        assert row.first_fpr == pytest.approx(means.loc[(row.first, row.round), "adapted_fpr"], abs=0.002)
    naive = rows.query("round == 0 and metric == 'matched_recall' and first == 'Fancy'").set_index("second")
    assert naive.significant.to_dict() == {"Constant": True, "Spy": False}


def test_only_an_earlier_comparison_is_replaced(two_seed_run, tmp_path):
    for name in ("d.csv", "d.tex") * 2:
        arena.compare(two_seed_run, round=0, metrics=["auc"], out=tmp_path / name)
    assert r"\toprule" in (tmp_path / "d.tex").read_text()
    (tmp_path / "mine.csv").write_text("first,second\n")
    with pytest.raises(ArenaError, match="not an earlier comparison"):
        arena.compare(two_seed_run, out=tmp_path / "mine.csv")
    with pytest.raises(ArenaError, match="Did you mean 'recall'"):
        arena.compare(two_seed_run, metrics=["recal"])


@pytest.fixture
def play_once(play):
    def play_once(settings=None, **options):
        options = {"detectors": [get_player_path("Fancy")], "evader": PLAIN_WORDS} | options
        return play({"resamples": 0, "sentences": False} | (settings or {}), **options).attrs["run"]

    return play_once


def test_two_runs_list_their_settings_and_say_that_the_moves_differ(play_once, two_seed_run):
    rows = arena.compare(two_seed_run, play_once(evader=Spec("fixed", humanizer="whitespace")))
    assert set(rows.seeds) == {1} and list(rows.same_move) == [True, True, False, False]
    assert (rows.difference[:2] == 0).all() and rows["first"].str.endswith("/Fancy").all()
    assert {"seeds", "evader.humanizer.name"} == {row["setting"] for row in rows.attrs["settings"]}
    assert "moves differ" in " ".join(rows.attrs["notes"])


def test_no_contest_is_left_out(play_once, two_seed_run):
    idle = Spec("fixed", humanizer=Spec("substitute", rules={"zebra": "horse"}))
    rows = arena.compare(two_seed_run, play_once(evader=idle))
    assert set(rows["round"]) == {0} and "no contest" in rows.attrs["notes"][0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seed": 7}, "seeds differ"),
        ({"corpus": make_corpus(seed=1)}, "different corpora"),
        ({"settings": {"split.groups": 300}}, "test texts differ"),
        ({"fpr": 0.2}, "values of fpr differ"),
    ],
)
def test_unpaired_runs_are_refused(play_once, two_seed_run, options, cause):
    with pytest.raises(ArenaError, match=cause):
        arena.compare(two_seed_run, play_once(rounds=0, **options))


def test_one_lane_is_refused(play_once):
    with pytest.raises(ArenaError, match="two lanes, or two runs"):
        arena.compare(play_once(rounds=0))
