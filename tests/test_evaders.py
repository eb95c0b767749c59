"""Per-text attacks, dilution, newcomers, and retrieval as the answer to the oracle."""

import json
import random
from pathlib import Path

import pandas as pd
import pytest
from support import (
    encode_as_letters,
    find_group_names,
    generate_text,
    get_metric,
    get_player_path,
    make_corpus,
    read_events,
    remove_ai_words,
)

import arena
from arena import ArenaError, Spec
from arena.toolkit import build
from arena.toolkit.surrogate import train_surrogate


def read_rewrites(results, lane):
    return pd.read_parquet(Path(results.attrs["run"], "lanes", lane, "round-1/rewrites.parquet"))


def get_last_outcome(run):
    return arena.load_run(run).round_outcomes[-1]


@pytest.fixture(scope="module")
def corpus_with_drafts():
    """Each group has three AI texts, and one of them is written as people write."""
    rng, corpus = random.Random(1), make_corpus(500)
    ais = corpus[corpus.label == "ai"]
    drafts = [
        ais.assign(id=ais.id + f"-{ai}", text=[generate_text(rng, n, ai) for n in range(500)])
        for ai in (True, False)
    ]
    return pd.concat([corpus, *drafts], ignore_index=True)


def test_best_of_n_submits_the_groups_own_best_draft_without_the_gate(play, corpus_with_drafts):
    results = play(corpus=corpus_with_drafts, detectors=[get_player_path("Fancy")], evader="best-of-n")
    rows = read_rewrites(results, "Fancy")
    assert get_metric(results, "ai_recall", round=1) < 0.15 < 0.5 < get_metric(results, "ai_recall", round=0)
    assert (
        rows.text.isin(corpus_with_drafts.text[corpus_with_drafts.label == "ai"]).all()
        and rows.failure.isna().all()
    )
    assert all(find_group_names([row.text]) == find_group_names([row.source]) for row in rows.itertuples())
    assert {len(json.loads(queries)) for queries in rows.queries} == {1, 2, 3}


def test_best_of_n_takes_drafts_from_a_humanizer_and_needs_some(play):
    results = play(detectors=[get_player_path("Fancy")], evader=Spec("best-of-n", humanizer=remove_ai_words))
    assert get_metric(results, "ai_recall", round=1) < 0.1
    with pytest.raises(ArenaError, match="needs drafts"):
        play(evader="best-of-n")
    with pytest.raises(ArenaError, match="boom"):
        play(
            detectors=[get_player_path("Fancy")],
            evader=Spec("best-of-n", humanizer=get_player_path("Crash"), target=0),
        )


def test_greedy_changes_less_than_the_reusable_move_and_reports_it(play):
    greedy, reusable = (play(detectors=["supervised"], evader=name) for name in ("greedy", "autoresearch"))
    assert get_metric(greedy, "ai_recall_passing", round=1) < 0.5
    assert 0 < get_metric(greedy, "words_changed", round=1) < get_metric(reusable, "words_changed", round=1)


def test_a_surrogate_attack_sends_no_oracle_query(play):
    results = play(
        {"split.practice": 0.3}, detectors=[get_player_path("Fancy")], evader=Spec("greedy", surrogate=True)
    )
    assert read_events(results.attrs["run"], "moved")[0]["queries"] == 0
    assert set(read_rewrites(results, "Fancy").queries) == {"[]"}
    assert get_metric(results, "ai_recall", round=1) < get_metric(results, "ai_recall", round=0) - 0.3


def test_a_rejected_attempt_is_kept_beside_its_source(play):
    results = play(detectors=["supervised"], evader=Spec("fixed", humanizer=lambda text: text[:20]))
    rows = read_rewrites(results, "supervised")
    assert rows.text.equals(rows.source) and rows.attempt.equals(rows.source.str[:20])
    assert get_metric(results, "pass_rate", round=1) == 0


@pytest.mark.parametrize("share", [0.33, 0.67])
def test_dilute_puts_a_passage_of_the_ai_text_into_its_own_human_text(play, corpus, share):
    results = play(detectors=[get_player_path("Fancy")], evader=Spec("dilute", share=share))
    texts = corpus.set_index("id").text
    for row in read_rewrites(results, "Fancy").itertuples():
        start, end = json.loads(row.ai_span)
        human = texts[row.id.replace("ai", "human")]
        assert row.text[start:end] in texts[row.id] and human.startswith(row.text[:start])
        assert human.endswith(row.text[end:].strip()) and (end - start) / len(row.text) == pytest.approx(
            share, abs=0.1
        )
    assert get_metric(results, "auc", unit="sentence", round=1) > 0.85


def test_newcomers_are_judged_by_their_own_false_flags(cli, corpus_file, tmp_path):
    (tmp_path / "digits.py").write_text(
        "import arena\nclass Digits(arena.Detector):\n    def score(self, texts):\n"
        "        return [9 * t[-1].isdigit() + t.count('utilize') + t.count('assist') for t in texts]\n"
    )
    options = ["--detector", "digits.py", "--evader", "newcomers", "--rounds", 1, "--set", "evader.share=0.1"]
    code, _, _ = cli("play", "--corpus", corpus_file, *options, "--out", "run")
    results = pd.read_csv(tmp_path / "run/results.csv")
    assert code == 0 and get_last_outcome(tmp_path / "run").adapted.newcomer_fpr.value == 1
    assert get_metric(results, "human_recall", slice="newcomers", round=1) == 0


def test_newcomers_of_a_column_are_in_no_known_text(play, corpus, spy_log):
    play(detectors=[get_player_path("Spy")], evader=Spec("newcomers", human={"domain": "essay"}, share=0.25))
    domains = corpus.set_index("text").query("label == 'human'").domain
    assert {
        corpus.set_index("text").domain[t] for call in spy_log if call[0] == "fit" for t in call[2] + call[3]
    } == {"news"}
    before, after = (domains.reindex(call[2]).dropna() for call in spy_log if call[0] == "adapt")
    assert (before == "essay").mean() == 0 and (after == "essay").mean() == pytest.approx(
        0.25, abs=0.5 / len(after)
    )


def test_the_default_evader_changes_its_attack_only_when_caught(play):
    run = play(detectors=["pu", get_player_path("Fancy")], evader="escalate", rounds=2).attrs["run"]
    strategies = {(e["lane"], e["round"]): e["text"] for e in read_events(run, "evader.strategy")}
    assert (
        strategies["pu", 2] == "greedy"
        and strategies["Fancy", 2] == strategies["pu", 1] == "a reusable trick"
    )


def test_retrieval_undoes_what_the_oracle_gave_and_not_what_a_surrogate_did(play):
    corpus = make_corpus(800)
    corpus["text"] += [
        f" See {' '.join(encode_as_letters(group + 1000 * k) + 'q' for k in range(1, 7))}."
        for group in corpus.index // 2
    ]
    wrapped = Spec("retrieval", detector="supervised")
    for surrogate in (False, True):
        evader = Spec("best-of-n", humanizer=remove_ai_words, surrogate=surrogate)
        results = play({"resamples": 0}, corpus=corpus, detectors=["supervised", wrapped], evader=evader)
        alone, with_retrieval = (
            [get_metric(results, metric, detector=lane, round=1) for metric in ("ai_recall", "human_recall")]
            for lane in ("supervised", "retrieval")
        )
        assert with_retrieval[0] < alone[0] + 0.2 if surrogate else with_retrieval[0] > 0.9 > 0.6 > alone[0]
        assert with_retrieval[1] >= alone[1] - 0.03


def test_a_draft_lost_to_an_outage_is_counted_as_missing(play):
    results = play(
        detectors=[get_player_path("Fancy")], evader=Spec("best-of-n", humanizer=get_player_path("Outage"))
    )
    assert get_last_outcome(results.attrs["run"]).adapted.missing_count > 0


def test_an_attack_that_tried_and_failed_is_a_contest(play):
    evader = Spec("best-of-n", humanizer=get_player_path("Tag"))
    run = play({"oracle": "labels"}, detectors=[get_player_path("Fancy")], evader=evader).attrs["run"]
    assert get_last_outcome(run).status == "contested"


def test_a_surrogate_must_be_free_and_have_enough_human_texts(pangram):
    with pytest.raises(ArenaError, match="gives probabilities"):
        build("evader", Spec("finetune", surrogate="pangram"))
    with pytest.raises(ArenaError, match=r"split\.practice"):
        train_surrogate(Spec("supervised"), 0, ["An AI text."] * 20, [None] * 20)
