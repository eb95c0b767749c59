import math

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score, roc_curve

from arena import ArenaError
from arena.eval.bbe import estimate_bbe
from arena.eval.calibration import Platt, compute_threshold
from arena.eval.metrics import Scored, compute_metrics, draw_bootstrap_weights


def make_scored(scores, groups=None):
    scores = np.asarray(scores, float)
    return Scored(scores, scores, scores >= 0.5, np.arange(len(scores)) if groups is None else groups)


def estimate_bbe_directly(positive, unlabelled):
    slack = 1.01 * sum(math.sqrt(math.log(40) / (2 * len(sample))) for sample in (positive, unlabelled))
    shares = [((unlabelled >= c).mean(), (positive >= c).mean()) for c in np.unique([*positive, *unlabelled])]
    qu, qp = min(((qu, qp) for qu, qp in shares if qp), key=lambda pair: (pair[0] + slack) / pair[1])
    return min(1, qu / qp)


def compute_reference_metrics(human, ai, known):
    labels, scores = np.r_[np.zeros(len(human)), np.ones(len(ai))], np.r_[human, ai]
    fpr, tpr, _ = roc_curve(labels, scores, drop_intermediate=False)
    return {
        "ai_recall": (ai >= 0.5).mean(),
        "human_recall": (human < 0.5).mean(),
        "balanced_accuracy": balanced_accuracy_score(labels, scores >= 0.5),
        "auc": roc_auc_score(labels, scores),
        "tpr_at_1pct_fpr": tpr[fpr <= 0.01].max(),
        "tpr_at_5pct_fpr": tpr[fpr <= 0.05].max(),
        "p_human_given_human": 1 - human.mean(),
        "p_human_given_ai": 1 - ai.mean(),
        "cross_entropy": log_loss(
            labels, scores, sample_weight=np.where(labels, 1 / len(ai), 1 / len(human))
        ),
        "bias_bbe": 1 - estimate_bbe_directly(-known, -scores) - labels.mean(),
        "bias_mean": scores.mean() - labels.mean(),
    }


def draw_scores(random, a, b, size):
    """Rounded, so that there are ties."""
    return np.clip(random.beta(a, b, size).round(2), 0.01, 0.99)


def test_bbe_matches_a_bound_computed_by_hand():
    # The slack is 1.01 * 2 * sqrt(ln 40 / 800) = 0.137. The cuts 3, 2 and 1 have the bounds
    # (0.1 + 0.137) / 0.5 = 0.474, (0.2 + 0.137) / 0.75 = 0.450 and (1 + 0.137) / 1, so the cut is 2.
    positive = np.repeat([3.0, 2, 1], [200, 100, 100])
    unlabelled = np.repeat([3.0, 2, 1], [40, 40, 320])
    assert estimate_bbe(positive, unlabelled) == pytest.approx(0.2 / 0.75)


@pytest.mark.parametrize("alpha", [0, 0.3, 1])
@pytest.mark.parametrize("seed", range(5))
def test_bbe_recovers_a_known_mixture(alpha, seed):
    random = np.random.default_rng(seed)
    unlabelled = random.normal(np.where(np.arange(4000) < alpha * 4000, 4, 0))
    assert estimate_bbe(random.normal(4, 1, 4000), unlabelled) == pytest.approx(alpha, abs=0.05)


@pytest.mark.parametrize("seed", range(10))
def test_bbe_agrees_with_trying_every_threshold(seed):
    random = np.random.default_rng(seed)
    positive, unlabelled = (
        draw_scores(random, 3, 2, random.integers(5, 300)),
        draw_scores(random, 2, 2, random.integers(5, 300)),
    )
    assert estimate_bbe(positive, unlabelled) == pytest.approx(estimate_bbe_directly(positive, unlabelled))


@pytest.mark.parametrize("seed", range(10))
def test_every_metric_agrees_with_a_plain_implementation(seed):
    random = np.random.default_rng(seed)
    human, ai, known = (
        draw_scores(random, a, b, random.integers(20, 400)) for a, b in ((2, 4), (4, 2), (2, 4))
    )
    ours = compute_metrics(make_scored([*human, np.nan]), make_scored(ai), make_scored(known), resamples=10)
    assert {name: row[0] for name, row in ours.items()} == pytest.approx(
        compute_reference_metrics(human, ai, known)
    )


def test_intervals_agree_with_resampling_groups_one_at_a_time():
    random = np.random.default_rng(0)
    sides = [draw_scores(random, a, b, 180) for a, b in ((3, 4), (4, 3), (3, 4))]
    groups = np.repeat(np.arange(60), 3)
    ours = compute_metrics(*(make_scored(side, groups) for side in sides), resamples=60, seed=5)
    tested, known = (np.hstack(draw_bootstrap_weights(60, 60, seed))[groups] for seed in (5, 6))
    draws = [
        compute_reference_metrics(
            *(np.repeat(s, w[:, n]) for s, w in zip(sides, (tested, tested, known), strict=True))
        )
        for n in range(1, 61)
    ]
    for name in set(ours) - {"tpr_at_1pct_fpr"}:  # that one reaches 0 here, and is widened
        assert ours[name][1:] == pytest.approx(
            np.quantile([d[name] for d in draws], [0.025, 0.975]), abs=1e-6
        )


def test_copies_within_a_group_do_not_narrow_an_interval():
    random = np.random.default_rng(0)
    sides = [draw_scores(random, a, b, 100) for a, b in ((2, 3), (3, 2), (2, 3))]
    once = compute_metrics(*map(make_scored, sides))
    tenfold = compute_metrics(
        *(make_scored(np.repeat(side, 10), np.repeat(np.arange(100), 10)) for side in sides)
    )
    assert tenfold["auc"] == pytest.approx(once["auc"])


def test_an_interval_covers_the_truth_about_95_times_in_100():
    random = np.random.default_rng(0)
    intervals = [
        compute_metrics(
            *(make_scored(random.random(150) + 0.2 * ai) for ai in (0, 1, 0)), resamples=255, seed=n
        )["ai_recall"]
        for n in range(200)
    ]
    assert 0.9 <= np.mean([low <= 0.7 <= high for _, low, high in intervals]) <= 0.99


def test_none_of_thirty_flagged_is_not_a_bare_zero():
    low_scores = make_scored(np.linspace(0, 0.4, 30))
    assert compute_metrics(low_scores, low_scores, low_scores)["ai_recall"] == pytest.approx(
        (0, 0, 0.1135), abs=1e-3
    )


@pytest.mark.parametrize("decimals", [0, 8])
def test_a_threshold_keeps_its_false_positive_rate_even_with_ties(decimals):
    humans = np.random.default_rng(0).normal(size=(4000, 60)).round(decimals)
    rate = np.mean([row[0] >= compute_threshold(row[1:], 0.05) for row in humans])
    assert (0.04 if decimals else 0) < rate < 0.06


def test_one_percent_needs_99_humans():
    assert compute_threshold(np.arange(99.0), 0.01) > 98
    with pytest.raises(ArenaError, match="needs 99"):
        compute_threshold(np.arange(98.0), 0.01)


def test_platt_finds_the_midpoint_whatever_the_class_sizes_and_never_reverses():
    random = np.random.default_rng(0)
    human, ai = random.normal(100, 10, 5000), random.normal(130, 10, 500)
    assert Platt.fit(human, ai).midpoint == pytest.approx(115, abs=1)
    assert Platt.fit(ai, human).slope > 0
