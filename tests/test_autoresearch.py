import json
from pathlib import Path

import numpy as np
import pytest
from support import QUALITY, ROOT, STYLE, get_metric, get_player_path, read_events, remove_ai_words

from arena import ArenaError, Detector, Oracle, Spec
from arena.core.errors import BudgetExhausted
from arena.runs.trials import read_searches

PLAIN = {"name": "substitute", "rules": {fancy: word for word, fancy in STYLE}}
WEAK = {"name": "substitute", "rules": {"assist": "help"}}


@pytest.fixture
def run_script(play):
    """Plays a list of candidates against the Fancy detector."""

    def run_script(script, settings=None, **options):
        researcher = Spec(get_player_path("Scripted"), script=script, **options)
        results = play(
            {"evader.researcher": researcher} | (settings or {}),
            detectors=[get_player_path("Fancy")],
            evader="autoresearch",
        )
        return results, read_events(results.attrs["run"], "evader.stopped")[0]

    return run_script


@pytest.mark.parametrize("oracle", ["scores", "labels"])
def test_the_search_beats_a_detector_that_it_only_queries(play, oracle):
    results = play({"oracle": oracle}, detectors=[get_player_path("Fancy")])
    assert get_metric(results, "ai_recall", round=0) > 0.9
    assert get_metric(results, "ai_recall", round=1) < 0.5
    workspace = Path(results.attrs["run"], "lanes/Fancy/round-1/workspace")
    names = {"brief.md", "validation.json", "candidates", "results", "reflections.md", "conclusion.json"}
    names.add("search.json")
    assert {path.name for path in workspace.iterdir()} == names
    assert len(json.loads((workspace / "validation.json").read_text())) == 15


@pytest.mark.parametrize("queries", [0, 20, 60, 150])
def test_the_search_keeps_within_any_budget(play, queries):
    run = play({"budget.queries": queries, "evader.target": 1}, detectors=[get_player_path("Fancy")]).attrs[
        "run"
    ]
    assert read_events(run, "moved")[0]["queries"] <= queries
    assert read_events(run, "evader.stopped")[0]["stopped"] in (
        "out of queries",
        "out of ideas",
        "out of trials",
    )


def test_a_budget_of_one_trial_is_stated_first_and_recorded(run_script):
    results, stopped = run_script(["sentences", PLAIN], {"budget.trials": 1})
    [plan], trials = (read_events(results.attrs["run"], f"evader.{kind}") for kind in ("plan", "trial"))
    assert plan["trials"] == 1
    assert plan["time"] <= trials[0]["time"]
    assert (stopped["stopped"], stopped["trials"]) == ("out of trials", 1)


def test_a_malformed_candidate_costs_no_trial(run_script):
    results, stopped = run_script(["substitoot", get_player_path("Crash"), PLAIN], {"budget.trials": 2})
    assert "Did you mean 'substitute'" in read_events(results.attrs["run"], "evader.trial")[1]["error"]
    assert (stopped["stopped"], stopped["best"]["trial"]) == ("evaded", 3)


def test_a_candidate_fitted_to_the_validation_texts_is_not_confirmed(run_script, spy_log):
    run_script([])
    [(_, lab)] = spy_log
    rules = {text[:-1]: text[:-1] for text in lab.texts[:15]}
    for word, fancy in STYLE:
        rules = {old: new.replace(fancy, word) for old, new in rules.items()}
    results, stopped = run_script([{"name": "substitute", "rules": rules}])
    trial = read_events(results.attrs["run"], "evader.trial")[1]
    assert stopped["stopped"] == "out of ideas"
    assert trial["p_human"] > 0.5 > trial["confirmed_p_human"]


def test_editing_the_results_files_changes_no_score(run_script):
    (honest, _), (forged, stopped) = (run_script(["sentences"], forge=forge) for forge in (False, True))
    assert honest.equals(forged)
    assert stopped["best"]["p_human"] < 0.5


def test_the_oracle_charges_each_text_once_and_refuses_a_query_over_budget():
    oracle = Oracle(lambda texts: np.zeros(len(texts)), budget=3)
    oracle(["a", "b", "a"])
    with pytest.raises(BudgetExhausted):
        oracle(["c", "d"])
    oracle(["a", "c"])
    assert (len(oracle.asked), oracle.left) == (3, 0)


def test_a_duplicate_costs_no_trial_and_endless_duplicates_end_the_search(run_script):
    _, stopped = run_script([WEAK, WEAK, PLAIN], {"budget.trials": 2})
    assert (stopped["stopped"], stopped["trials"], stopped["best"]["trial"]) == ("evaded", 2, 3)
    _, stopped = run_script([WEAK] * 100)
    assert (stopped["stopped"], stopped["trials"], stopped["best"]["trial"]) == ("out of ideas", 1, 1)


def test_sentence_scores_never_take_the_queries_of_a_trial(run_script):
    script = [{"name": "substitute", "rules": {"We": f"We{' ' * count}"}} for count in range(1, 11)]
    results, stopped = run_script(script, {"budget.queries": 280})
    [search] = read_searches(Path(results.attrs["run"], "lanes/Fancy/round-1/workspace"))
    assert stopped["trials"] == 10
    assert [bool(trial.texts[0].sentences) for trial in search.trials[::10]] == [True, False]


@pytest.mark.parametrize("max_fancy_words", [9, 99])
def test_the_search_continues_while_any_practice_text_is_flagged(play, max_fancy_words):
    class Lenient(Detector):
        probabilities = True

        def score(self, texts):
            counts = [sum(text.count(fancy) for _, fancy in STYLE + QUALITY) for text in texts]
            return [0.6 if count >= max_fancy_words else 0.01 * count for count in counts]

    results = play(detectors=[Lenient], evader="autoresearch")
    [stopped], [baseline, *_] = (
        read_events(results.attrs["run"], f"evader.{k}") for k in ("stopped", "trial")
    )
    assert baseline["confirmed_p_human"] > 0.5
    recalls = [get_metric(results, "ai_recall", round=index) for index in (0, 1)]
    if max_fancy_words == 99:
        assert (stopped["stopped"], recalls) == ("unchanged text already passes", [0, 0])
    else:
        assert stopped["best"]["trial"] > 0 and recalls[1] < recalls[0] / 2


def test_a_search_is_stored_whole(run_script):
    trim = {"name": "substitute", "rules": {"We": "Here is the rewritten text: We"}}
    results, _ = run_script([trim, "substitoot", PLAIN])
    workspace = Path(results.attrs["run"], "lanes/Fancy/round-1/workspace")
    [search] = read_searches(workspace)
    _, rejected, malformed, winner = search.trials
    assert (search.stopped, search.winner, search.sandboxed) == ("evaded", winner, None)
    assert rejected.pass_rate == 0 and rejected.texts[0].rewrite.startswith("Here is")
    assert rejected.texts[0].gate != "passed" and malformed.error
    assert json.loads(winner.candidate) == PLAIN["rules"] and winner.confirmed_pass_rate == 1
    assert winner.texts[0].rewrite == remove_ai_words(winner.texts[0].source)
    (workspace / "results/001.json").write_text("[]")
    with pytest.raises(ArenaError, match="damaged"):
        read_searches(workspace)


def test_a_search_of_format_1_is_read():
    [search] = read_searches(ROOT / "tests/fixtures/run-format-1/lanes/pu/round-1/workspace")
    assert (search.stopped, search.winner_index, len(search.winner.texts)) == ("evaded", 1, 6)
    assert search.winner.reflection.startswith("After 100 probes")
    assert search.winner.texts[0].source == search.trials[0].texts[0].rewrite
