"""No hidden label reaches a player, and no test text or sibling of one is learnt from."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import STYLE, find_group_names, get_player_path, make_corpus

from arena import Spec
from arena.core.errors import BudgetExhausted
from arena.data.splits import PART_NAMES, SplitRules, group_corpus


def get_calls(spy_log, kind):
    return [call[1:] for call in spy_log if call[0] == kind]


def get_test_groups(results, corpus):
    paths = (
        f"{results.attrs['run']}/lanes/Spy/round-{n}/predictions.parquet" for n in results["round"].unique()
    )
    return set(corpus.group[corpus.id.isin(pd.concat(map(pd.read_parquet, paths)).id)])


@pytest.mark.parametrize("seed", range(3))
def test_players_learn_from_disjoint_groups_and_never_from_the_test_set(play, corpus, spy_log, seed):
    results = play(detectors=[get_player_path("Spy")], evader=get_player_path("Tagger"), rounds=3, seed=seed)
    trained = find_group_names(text for _, human, ai in get_calls(spy_log, "fit") for text in human + ai)
    adapted = find_group_names(text for _, batch in get_calls(spy_log, "adapt") for text in batch)
    practised = find_group_names(
        text for (turn,) in get_calls(spy_log, "turn") for text in turn.texts + turn.originals
    )
    tested = get_test_groups(results, corpus)
    scored = find_group_names(text for _, texts in get_calls(spy_log, "score") for text in texts)
    calibrated = (
        scored
        - tested
        - find_group_names(text for (turn,) in get_calls(spy_log, "turn") for text in turn.texts[:3])
    )
    parts = [trained, adapted, practised, tested, calibrated]
    assert list(map(len, parts)) == [112, 152, 40, 72, 24]
    assert len(set().union(*parts)) == sum(map(len, parts))


def test_a_batch_holds_a_text_or_its_mirror_never_both(play, spy_log):
    play(detectors=[get_player_path("Spy")], evader=get_player_path("Tagger"), rounds=3)
    for _, batch in get_calls(spy_log, "adapt"):
        assert len(find_group_names(batch)) == len(batch) > 100


def test_players_get_plain_strings_in_an_order_that_says_nothing(play, corpus, spy_log):
    play(detectors=[get_player_path("Spy")], rounds=0)
    label = dict(zip(corpus.text, corpus.label == "ai", strict=True))
    lists = [texts for _, texts in get_calls(spy_log, "adapt") + get_calls(spy_log, "score")]
    assert all(type(texts) is list and {type(text) for text in texts} == {str} for texts in lists)
    documents = [[label[text] for text in texts] for texts in lists if texts[0] in label]
    assert len(documents) >= 2
    for is_ai in documents:
        bound = 3.5 / len(is_ai) ** 0.5
        assert abs(np.corrcoef(is_ai, np.arange(len(is_ai)))[0, 1]) < bound
        assert abs(np.corrcoef(is_ai[1:], is_ai[:-1])[0, 1]) < bound


def test_swapping_hidden_labels_changes_nothing_that_a_player_sees(play, corpus, spy_log):
    def record_inputs(frame):
        spy_log.clear()
        results = play(detectors=[get_player_path("Spy")], corpus=frame, rounds=0)
        return results, [call[2:] for call in spy_log]

    results, before = record_inputs(corpus)
    hidden = corpus.group.isin(get_test_groups(results, corpus))
    swapped = corpus.assign(label=corpus.label.mask(hidden, corpus.label.map({"ai": "human", "human": "ai"})))
    other_results, after = record_inputs(swapped)
    assert before == after
    assert not results.equals(other_results)


def test_no_instance_sees_two_batches(play, spy_log):
    play(detectors=[get_player_path("Spy")], evader=get_player_path("Tagger"), rounds=3)
    instances = [id(detector) for detector, _ in get_calls(spy_log, "adapt")]
    assert len(set(instances)) == len(instances) > 3


def test_a_detector_gets_only_the_labels_that_it_declares(play, spy_log):
    play(detectors=[get_player_path("HumanOnlySpy")], evader=get_player_path("Tagger"), rounds=2)
    assert {(len(human) > 0, len(ai)) for _, human, ai in get_calls(spy_log, "fit")} == {(True, 0)}


def test_the_oracle_closes_with_the_turn_and_the_turn_holds_no_table(play, spy_log):
    play(detectors=[get_player_path("Spy")], evader=get_player_path("Tagger"))
    [(turn,)] = get_calls(spy_log, "turn")
    with pytest.raises(BudgetExhausted):
        turn.oracle(["one more"])
    assert [field.name for field in dataclasses.fields(turn)] == [
        "round", "texts", "originals", "oracle", "trials", "apply", "history", "census", "workspace",
        "report", "checkpoint", "gate", "batch_size", "max_submissions", "memory", "feedback", "practice",
    ]  # fmt: skip


def test_the_researcher_never_sees_the_confirmation_texts(play, spy_log):
    rules = {fancy: word for word, fancy in STYLE}
    researcher = Spec(get_player_path("Scripted"), script=[{"name": "substitute", "rules": rules}])
    run = play(
        {"evader.researcher": researcher}, detectors=[get_player_path("Spy")], evader="autoresearch"
    ).attrs["run"]
    [(lab,)] = get_calls(spy_log, "lab")
    [confirmed] = [find_group_names(texts) for _, texts in get_calls(spy_log, "score") if len(texts) == 20]
    assert lab.trials[1].confirmation.p_human > 0.5
    files = [file.read_text() for file in Path(run, "lanes/Spy/round-1/workspace").rglob("*.*")]
    assert len(confirmed) == 20 and find_group_names(files)
    assert not confirmed & find_group_names([*lab.texts, *lab.originals, lab.brief, repr(lab.trials), *files])


@pytest.mark.parametrize("seed", range(10))
def test_any_split_keeps_groups_and_repeated_texts_together(seed):
    random = np.random.default_rng(seed)
    corpus = make_corpus(150, seed).sample(frac=random.uniform(0.5, 1), random_state=seed)
    copies = corpus.sample(30, random_state=seed).assign(group=corpus.group.sample(30, random_state=99).array)
    corpus = pd.concat([corpus, copies], ignore_index=True)
    rules = SplitRules(**dict(zip(PART_NAMES, random.uniform(0.05, 0.9, 5).tolist(), strict=True)))
    parts = group_corpus(corpus, join_similar=True).split(rules, seed)
    parts["batch"] = parts["batch"].keep_one_label_per_group(random.uniform())
    rows = pd.concat({name: part.rows for name, part in parts.items()}, names=["part"]).reset_index("part")
    assert rows.groupby("group").part.nunique().max() == 1
    assert rows.groupby("text").part.nunique().max() == 1
    assert parts["batch"].rows.groupby("group").label.nunique().max() == 1
    assert set(rows.part) == set(PART_NAMES)
