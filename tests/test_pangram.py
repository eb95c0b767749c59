import math
import string
import time
from pathlib import Path

import numpy as np
import pytest
from servers import Raw
from support import get_metric, read_events

import arena
from arena import ArenaError, Spec
from arena.core.context import use_context
from arena.core.errors import Halt
from arena.core.meter import Meter
from arena.core.players.registry import build

FAST = {"requests_per_second": 1e6, "poll_seconds": 0.001}
RETRY_NOW = {"retry-after": "0"}
for_bulk_and_tasks = pytest.mark.parametrize("bulk_from", [1, 1000], ids=["bulk", "tasks"])


def build_detector(**settings):
    return build("detector", Spec("pangram", **FAST | settings))


def score_texts(texts, usd=1000, **settings):
    with use_context(meter=(meter := Meter(usd=usd))):
        return build_detector(**settings).score(texts), meter.spent.usd


def classify_by_style(text):
    marker_count = sum(
        map(text.count, ("assist", "utilize", "enhance", "demonstrate", "safeguard", "foster", "mitigate"))
    )
    return (1.0, 0.0, 0.0) if marker_count >= 3 else (0.0, 0.0, 1.0)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("dominant_category", [0.5, 1, 0.5, 0]),
        ("fraction_ai", [0.2, 0.5, 0, 0.1]),
        ("fraction_ai_half_assisted", [0.45, 0.5, 0.25, 0.15]),
        ("window_mean", [0.35, 0.25, 0.25, 0.1]),
    ],
)
def test_each_rule_maps_fractions_to_a_score(pangram, rule, expected):
    table = {"a": (0.2, 0.5, 0.3), "b": (0.5, 0.0, 0.5), "c": (0.0, 0.5, 0.5), "d": (0.1, 0.1, 0.8)}
    pangram.fractions = table.get
    assert score_texts(list(table), rule=rule)[0] == pytest.approx(expected)


@for_bulk_and_tasks
def test_a_failed_text_is_missing_never_human_and_is_not_cached(pangram, bulk_from):
    pangram.fractions = lambda text: None if text == "bad" else (0.0, 0.0, 1.0)
    texts = ["I am sorry.", "bad", "ok", " "]
    np.testing.assert_equal(score_texts(texts, bulk_from=bulk_from)[0], [0, math.nan, 0, math.nan])
    pangram.fractions = lambda text: (1.0, 0.0, 0.0)
    assert score_texts(texts[:3], bulk_from=bulk_from) == ([0, 1, 0], 0.05)


@for_bulk_and_tasks
def test_the_model_is_pinned_and_nothing_is_published(pangram, bulk_from):
    score_texts(["a", "a"], bulk_from=bulk_from)
    score_texts(["a"], bulk_from=bulk_from, model="default")
    bodies = [request["body"] for request in pangram.requests if request["body"]]
    assert [body["model"] for body in bodies] == ["pangram-4", "default"]
    assert not any(body.get("public_dashboard_link") for body in bodies)


def test_large_jobs_are_split_and_joined_by_index(pangram):
    texts = [f"{index} " + "word " * 120 for index in range(700)]
    pangram.fractions = lambda text: (int(text.split()[0]) % 2, 0, 1 - int(text.split()[0]) % 2)
    assert score_texts(texts) == ([0, 1] * 350, pytest.approx(700 * 2 * 0.05))
    assert len(pangram.jobs) == 2


@for_bulk_and_tasks
def test_faults_on_a_poll_cause_no_second_submission(pangram, bulk_from):
    pangram.faults = [
        ("GET", Raw(429, {}, RETRY_NOW)),
        ("GET", Raw(0)),
        ("GET", Raw(500, {}, RETRY_NOW)),
        ("POST", Raw(429, {}, RETRY_NOW)),
    ]
    assert score_texts(["a"], bulk_from=bulk_from) == ([1], 0.05)
    assert (pangram.billed, pangram.faults) == (["a"], [])


@for_bulk_and_tasks
def test_a_job_that_was_submitted_before_a_stop_is_collected_not_paid_again(pangram, bulk_from):
    pangram.faults = [("GET", Raw(402, {}))]
    with pytest.raises(Halt, match="402"):
        score_texts(["a", "b"], bulk_from=bulk_from)
    assert score_texts(["b", "a"], usd=0, bulk_from=bulk_from) == ([1, 1], 0)
    assert pangram.billed == ["a", "b"]


def test_an_expired_job_is_submitted_again(pangram):
    pangram.faults = [("GET", Raw(402, {}))]
    with pytest.raises(Halt):
        score_texts(["a"])
    pangram.jobs.clear()
    assert score_texts(["a"]) == ([1], 0.05)


def test_a_task_whose_response_was_lost_is_not_repeated(pangram):
    pangram.faults = [("POST", Raw(0))]
    with pytest.raises(Halt, match="lost"):
        score_texts(["a"])
    assert len(pangram.requests) == 1


@pytest.mark.parametrize("status", [500, 503])
def test_a_task_that_met_a_server_error_counts_as_paid(pangram, status):
    pangram.accepted_faults = [Raw(status, {})]
    assert score_texts(["a"]) == ([1], 0.1)
    assert pangram.billed == ["a", "a"]


@pytest.mark.parametrize("fault", [Raw(0), Raw(503, {}, RETRY_NOW)], ids=str)
def test_an_accepted_bulk_job_is_retried_with_its_idempotency_key(pangram, fault):
    pangram.accepted_faults = [fault]
    assert score_texts(["a", "b"], bulk_from=1) == ([1, 1], 0.1)
    assert pangram.billed == ["a", "b"]


def test_a_resume_reuses_the_idempotency_key_and_the_charge(pangram, tmp_path):
    pangram.accepted_faults = [Raw(503, {}, RETRY_NOW)] * 6
    detector = build_detector(bulk_from=1)
    with use_context(meter=Meter(usd=0.05, ledger=tmp_path / "ledger")), pytest.raises(Halt, match="503"):
        detector.score(["a"])
    with use_context(meter=(meter := Meter(usd=0.05, ledger=tmp_path / "ledger"))):
        assert meter.spent.usd == 0.05
        assert detector.score(["a"]) == [1]
    assert (pangram.billed, meter.spent.usd) == (["a"], 0.05)


@for_bulk_and_tasks
def test_an_unknown_model_halts_and_lists_the_models(pangram, bulk_from):
    with pytest.raises(Halt, match=r"'pangram4'.*default, pangram-4"):
        score_texts(["a"], model="pangram4", bulk_from=bulk_from)


def test_a_rate_limit_does_not_use_up_the_retries(pangram):
    pangram.faults = [("POST", Raw(429, {}, RETRY_NOW)) for _ in range(8)]
    assert score_texts(["a"]) == ([1], 0.05)


def test_a_new_job_that_is_not_found_keeps_its_id(pangram):
    pangram.faults = [("GET", Raw(404, {}))]
    with pytest.raises(Halt, match="404"):
        score_texts(["a"])
    assert score_texts(["a"], usd=0) == ([1], 0)


def test_failing_every_text_is_an_outage(pangram):
    pangram.fractions = lambda text: None
    with pytest.raises(Halt, match="every one of 26"):
        score_texts(list(string.ascii_lowercase))


def test_an_unusable_text_is_missing_and_free(pangram):
    pangram.faults = [("POST", Raw(422, {}))]
    np.testing.assert_equal(score_texts(["a", "b"]), ([math.nan, 1], 0.05))


def test_a_bad_key_stops_at_once_and_is_not_shown(pangram, monkeypatch):
    monkeypatch.setenv("PANGRAM_API_KEY", "wrong-secret")
    with pytest.raises(Halt, match="401") as halt:
        score_texts(["a"])
    assert "wrong-secret" not in str(halt.value)
    assert len(pangram.requests) == 1


def test_requests_respect_the_rate_limit(pangram, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    score_texts(["a"], requests_per_second=0.1)
    assert sum(wait > 9 for wait in waits) == len(pangram.requests) - 1


def test_the_cap_holds_and_there_must_be_one(pangram, play):
    with pytest.raises(Halt, match=r"budget\.usd"):
        score_texts(list("abcdef"), usd=0.2)
    assert len(pangram.billed) == 4
    with pytest.raises(ArenaError, match=r"set budget\.usd.* about \$\d+\.\d\d on Pangram"):
        play(detectors=["pangram"])


def test_the_papers_first_round_survives_running_out_of_credit_and_a_new_version(pangram, play, tmp_path):
    pangram.fractions = classify_by_style
    pangram.faults = [(1, Raw(402, {"detail": "No credit"}))]
    settings = {"target": "pangram", "budget.usd": 500}
    with pytest.raises(Halt, match="No credit"):
        play(settings, detectors=["pu", Spec("pangram", **FAST, bulk_from=1)], out=tmp_path / "run")
    with pytest.raises(ArenaError, match=r"budget\.usd = 500.*--trust"):
        arena.resume(tmp_path / "run")
    pangram.version = "4.1"
    results = arena.resume(tmp_path / "run", trust=True)

    assert len(pangram.billed) == len(set(pangram.billed))
    assert read_events(tmp_path / "run", "spent")[-1]["usd"] == pytest.approx(0.05 * len(pangram.billed))
    assert set(results.unit[results.detector == "pangram"]) == {"document"}
    before, after = (get_metric(results, "ai_recall", detector="pangram", round=n) for n in (0, 1))
    assert after < before / 2
    assert get_metric(results, "ai_recall", detector="pu", round=1) > 0.85
    notices = " ".join(event["text"] for event in read_events(tmp_path / "run", "notice"))
    assert "version 4.0" in notices and "version 4.1" in notices
    files = Path(tmp_path, "run").rglob("*.*")
    assert not any(b"pangram-secret" in path.read_bytes() for path in files if path.is_file())


def test_detect_can_use_pangrams_own_threshold(pangram):
    pangram.fractions = lambda text: None if text == "bad" else classify_by_style(text)
    texts = ["We assist, utilize and enhance.", "We help.", "bad"]
    result = arena.detect(texts, detector=Spec("pangram", **FAST), settings={"budget.usd": 1})
    assert result.flagged.tolist() == [True, False, False]
    assert (result.attrs["scored"], result.attrs["ai_share"]) == (2, None)


def test_passages_are_pangrams_windows_in_the_text_as_given_and_cost_nothing_more(pangram):
    pangram.fractions = lambda text: (0.75, 0.25, 0.0)
    text = "  One   two,\n\nthree.  Four five six"
    with use_context(meter=Meter(usd=1)):
        detector = build("detector", Spec("pangram", poll_seconds=0.01, requests_per_second=1000))
        detector.score([text])
        [passages] = detector.passages([text])
    assert [(text[start:end], score) for start, end, score in passages] == [
        ("One   two,\n\nthree", 0.75),
        ("Four five six", 0.25),
    ]
    assert pangram.billed == [text]


def test_a_text_without_spaces_is_not_billed_as_one_word(pangram):
    with use_context(meter=Meter(usd=0.2)), pytest.raises(Halt, match=r"budget\.usd"):
        build("detector", Spec("pangram")).score(["\u519c\u6c11" * 500])
    assert not pangram.billed
