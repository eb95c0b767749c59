from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import get_metric, get_outcomes, get_player_path, read_events

import arena
from arena import ArenaError, Spec
from arena.core.document import Document
from arena.eval.metrics import METRICS
from arena.game.batch_allocation import allocate_documents, compute_quotas


def count_marks(texts):
    return Counter(text.split()[-1].count("x") if "mark" in text else 0 for text in texts)


def make_evader(**fields):
    return Spec(get_player_path("Plays"), fields=fields)


def test_the_default_game_shows_the_arms_race(tmp_path):
    results = arena.play(out=tmp_path, settings={"resamples": 20})

    def get_recall(detector, stage, number, metric="ai_recall"):
        return get_metric(results, metric, detector=detector, stage=stage, round=number)

    naive = get_recall("pu", "adapted", 0)
    assert get_recall("supervised", "released", 1) < get_recall("supervised", "released", 0) - 0.3
    assert get_recall("pu", "released", 1) < naive - 0.3 and get_recall("pu", "adapted", 1) > naive - 0.07
    before, released, adapted = (
        get_recall("adaptive", *key) for key in (("adapted", 0), ("released", 1), ("adapted", 1))
    )
    assert adapted - released > (before - released) / 2
    for lane in ("pu", "adaptive"):
        assert get_recall(lane, "adapted", 3) < get_recall(lane, "adapted", 0) - 0.25
    assert min(get_recall("adaptive", "adapted", number, "human_recall") for number in range(4)) >= 0.9
    outcomes = [outcome for outcome in get_outcomes(tmp_path) if outcome.lane == "pu"]
    assert [outcome.attack for outcome in outcomes] == [
        "naive",
        "reword",
        "redraft + greedy",
        "dilute to 25%",
    ]
    assert [outcome.verdict for outcome in outcomes[1::2]] == ["recovers", "beaten"]
    assert min(outcome.rewrites.passed.value for outcome in outcomes[1:]) > 0.95


def test_results_have_every_metric_stage_unit_and_slice(play):
    results = play(
        {"slices": ["domain", "generator"]}, detectors=["pnu"], evader=get_player_path("Tagger"), rounds=2
    )
    saved = pd.read_csv(Path(results.attrs["run"], "results.csv"))
    pd.testing.assert_frame_equal(saved, results, check_dtype=False)
    assert " ".join(saved) == "seed round detector evader stage unit slice metric value low high"
    last = saved[saved["round"] == 2]
    slices = {"all", "naive", "move-1", "domain=news", "domain=essay", "generator=old", "generator=new"}
    assert set(last["slice"]) == slices
    assert (
        len(last)
        == len(last.drop_duplicates(["stage", "unit", "slice", "metric"]))
        == 4 * 7 * len(METRICS) + 2 * 3
    )
    assert ((saved.low <= saved.value) & (saved.value <= saved.high)).all()


def test_the_steps_come_in_order(play):
    steps = [e["step"] for e in read_events(play(detectors=["pu"]).attrs["run"], "step") if e["round"] == 1]
    assert steps == ["release", "move", "referee", "adapt", "score", "reveal"]


def test_a_seed_fixes_the_results_whatever_the_other_lanes(play):
    both, alone, other = (
        play(detectors=["supervised", "pu"]),
        play(detectors=["pu"]),
        play(detectors=["pu"], seed=1),
    )
    pd.testing.assert_frame_equal(both[both.detector == "pu"].reset_index(drop=True), alone)
    assert not alone.value.equals(other.value)


def test_earlier_moves_keep_an_even_share_and_are_revealed_a_round_late(play, spy_log):
    run = play(detectors=[get_player_path("Spy")], evader=get_player_path("Tagger"), rounds=3).attrs["run"]
    labelled = [count_marks(call[3]) for call in spy_log if call[0] == "fit"]
    assert [max(counts) for counts in labelled] == [0, 0, 1, 1, 2, 2]
    batch = [call[2] for call in spy_log if call[0] == "adapt"][-1]
    assert get_outcomes(run)[-1].batch.ai_share == pytest.approx(0.75, abs=0.01)
    for number in (1, 2, 3):
        assert count_marks(batch)[number] == pytest.approx(0.75 * len(batch) / 4, abs=1)


def test_reveal_can_be_switched_off(play, spy_log):
    play({"reveal": False}, detectors=[get_player_path("Spy")], evader=get_player_path("Tagger"), rounds=2)
    assert {max(count_marks(call[3])) for call in spy_log if call[0] == "fit"} == {0}


def test_a_move_can_set_its_share_and_submit_texts_to_the_batch_only(play, spy_log):
    tag = Spec(get_player_path("Tag"), word="markx").model_dump()
    play(
        detectors=[get_player_path("Spy")],
        evader=make_evader(humanizers=[tag], share=0.1, submissions=["Poison."]),
    )
    batch = [call[2] for call in spy_log if call[0] == "adapt"][-1]
    assert count_marks(batch)[1] == pytest.approx(0.1 * len(batch), abs=1)
    assert [call[0] for call in spy_log if "Poison." in call[2]] == ["adapt"]
    with pytest.raises(ArenaError, match="max_submissions"):
        play(detectors=[get_player_path("Spy")], evader=make_evader(submissions=["Poison."] * 100))


def test_a_move_can_change_which_texts_are_played(play, corpus):
    evader = make_evader(ai={"generator": "new"}, human={"domain": "essay"})
    run = play({"opening.ai.generator": "old"}, detectors=["pu"], evader=evader).attrs["run"]
    rows = pd.read_parquet(f"{run}/lanes/pu/round-1/predictions.parquet").merge(corpus, on=["id", "label"])
    assert set(rows[rows.move == "naive"].generator) == {"human", "old"}
    assert set(rows[rows.move == "move-1"].generator) == {"human", "new"}
    assert set(rows[(rows.move == "move-1") & (rows.label == "human")].domain) == {"essay"}


def test_every_lane_faces_the_move_aimed_at_the_target(play):
    run = play({"target": {"1": "pu"}}, detectors=["supervised", "pu"], rounds=2).attrs["run"]
    assert [(e["round"], e["lane"]) for e in read_events(run, "moved")] == [
        (1, "pu"),
        (2, "supervised"),
        (2, "pu"),
    ]


def test_an_uncalibrated_detector_is_judged_blind_to_its_scale(play):
    plain, scaled = (
        play(detectors=[Spec(get_player_path("Fancy"), **settings)], rounds=0)
        for settings in ({}, {"scale": 1e4, "shift": -9})
    )
    np.testing.assert_allclose(plain.value, scaled.value, atol=1e-4)
    assert get_metric(plain, "balanced_accuracy") > 0.9


def test_fpr_calibrates_on_held_out_humans_and_refuses_what_they_cannot_show(play):
    results = play({"split.calibration": 0.4}, detectors=["supervised"], rounds=0, fpr=0.3)
    assert get_metric(results, "human_recall") == pytest.approx(0.7, abs=0.15)
    with pytest.raises(ArenaError, match="needs 9,999 held-out human texts, and there are 24"):
        play(fpr=0.0001)


def test_a_constant_detector_earns_nothing(play):
    results = play(detectors=[get_player_path("Constant")], rounds=0, fpr=0.05)
    assert get_metric(results, "auc") == 0.5
    assert get_metric(results, "tpr_at_5pct_fpr") == get_metric(results, "ai_recall") == 0
    assert get_metric(results, "human_recall") == 1
    assert np.isnan(get_metric(results, "bias_bbe"))


def test_unscored_and_lost_texts_are_counted_and_never_trained_on(play, spy_log):
    run = play(detectors=[get_player_path("Patchy")], rounds=0).attrs["run"]
    stage = get_outcomes(run)[0].released
    assert stage.missing_count > 0
    assert stage.missing_count + stage.recall.total + stage.fpr.total == 2 * 72

    run = play(
        {"evader.humanizer": get_player_path("Outage")}, detectors=[get_player_path("Spy")], evader="fixed"
    ).attrs["run"]
    outcome = get_outcomes(run)[-1]
    assert outcome.rewrites.passed.value == 1
    assert outcome.batch.missing_count > 0
    assert outcome.adapted.missing_count == outcome.rewrites.failures["missing"] > 0
    assert all(isinstance(text, str) for call in spy_log for text in call[2])
    assert pd.read_parquet(f"{run}/lanes/Spy/round-1/rewrites.parquet").text.notna().all()


def test_a_failed_rewrite_counts_as_the_source_unless_the_gate_only_reports(play):
    def get_recall(humanizer, mode):
        settings = {"evader.humanizer": humanizer, "gate.mode": mode}
        results = play(settings, detectors=[get_player_path("Fancy")], evader="fixed")
        assert get_outcomes(results.attrs["run"])[-1].rewrites.passed.value == 0
        return get_metric(results, "p_human_given_ai", round=1) - get_metric(
            results, "p_human_given_ai", round=0
        )

    padding = Spec(get_player_path("Tag"), word="so " * 200)
    assert get_recall(padding, "enforce") == 0
    assert get_recall(padding, "report") > 0.5


def test_a_slice_with_one_label_is_named_before_any_training(play, corpus, spy_log):
    lopsided = corpus.assign(
        domain=corpus.domain.mask((corpus.label == "ai") & (corpus.domain == "news"), "essay")
    )
    with pytest.raises(ArenaError, match="'domain=news' has no ai text"):
        play({"slices": ["domain"]}, corpus=lopsided, detectors=[get_player_path("Spy")])
    assert not spy_log


def test_attacked_rows_are_not_naive_text(play, corpus):
    attacked = corpus[corpus.label == "ai"].assign(id=lambda rows: rows.id + "-attacked", attack="dipper")
    run = play(corpus=pd.concat([corpus, attacked]), detectors=["pu"], rounds=0).attrs["run"]
    assert (
        not pd.read_parquet(f"{run}/lanes/pu/round-0/predictions.parquet").id.str.contains("attacked").any()
    )


def test_a_detector_that_breaks_its_contract_is_named(play):
    with pytest.raises(ArenaError, match="'Short' must return one finite number"):
        play(detectors=[get_player_path("Short")])


@pytest.mark.parametrize("seed", range(10))
def test_allocation_meets_quotas_repeats_no_slot_and_keeps_earlier_rewrites(seed):
    random = np.random.default_rng(seed)
    rows = [Document("", 0, "ai", "", slot) for slot in random.permutation(300).tolist()]
    total, before = int(random.integers(100, 301)), []
    for count in range(1, 5):
        hands = [{d.slot for d in hand} for hand in allocate_documents([rows] * count, [None] * count, total)]
        assert [len(hand) for hand in hands] == compute_quotas([None] * count, total)
        assert len(set().union(*hands)) == total
        assert all(new <= old for old, new in zip(before, hands, strict=False))
        before = hands
