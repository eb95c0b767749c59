"""Edits that are checked in context, and the greedy attack that chooses among them."""

import random

import numpy as np
import pytest
from scipy.special import expit

from arena import ArenaError, Oracle, Source, Spec
from arena.core.normalize import compute_changed_share
from arena.core.players.registry import build
from arena.eval.gate import Gate, GateRules
from arena.toolkit.editing import Editor, apply_edits, get_rule_name, load_lexicon, select_compatible_edits


def reword_text(text, *rules):
    return build("humanizer", Spec("reword", rules=rules)).rewrite(text)


def get_built_in_rule(name):
    [rule] = [rule for rule in load_lexicon() if get_rule_name(rule) == name]
    return rule


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("crucial > important", "A crucial step. Crucial, too.", "An important step. Important, too."),
        ("significant > great", "A significant threat.", "A great threat."),
        ("significant > great", "The most significant threat.", None),
        ("robust > strong", "A more robust plan.", None),
        (
            "we must > we have to",
            "We must act, but we must not rush.",
            "We have to act, but we must not rush.",
        ),
        ("address > deal with", "I will address the Congress.", None),
        ("address > deal with", "We must address the deficit.", "We must deal with the deficit."),
        ("individuals > people", "It hurts individuals' rights.", None),
        ("it is > it's", "It is hard, and doing it is harder.", "It's hard, and doing it is harder."),
        ("don't > do not", "Why don't we go?", None),
        ("equitable > fair", "A fair, equitable tax.", None),
        ("crucial > vital", 'He said "a crucial step".', None),
        ("crucial > vital", "Crucial Times wrote of the Crucial era.", None),
        ("additionally, we > we also", "We won. Additionally, we left.", "We won. We also left."),
        ("implemented > carried out", "We implemented the plan.", "We carried out the plan."),
        ("split_at_and", "If the whole town has voted for the plan, and we agree, it goes ahead.", None),
        ("split_at_which", "We have long studied the air of Venus, which is mostly acid.", None),
        ("dash_before_examples", "Fruit, such as figs, is dear.", None),
    ],
)
def test_an_edit_is_made_only_where_its_context_matches(name, text, expected):
    assert reword_text(text, get_built_in_rule(name)) == (expected or text)


def test_the_first_rule_that_fits_wins():
    rules = ["big > large / _ house", "big > great", "very big > huge"]
    assert reword_text("A big house, and a very big deal.", *rules) == "A large house, and a very great deal."
    assert reword_text("A very big deal.", *rules[::-1]) == "A huge deal."


def test_two_neighbours_do_not_become_one_word():
    assert reword_text("It is big and large.", "big > great", "large > great") == "It is great and large."


@pytest.mark.parametrize(
    ("rule", "message"),
    [("split_at_or", "neither"), ("a > b / DET", "needs one _"), ("a > b / DETT _", "word class 'DETT'")],
)
def test_a_bad_rule_is_named(rule, message):
    with pytest.raises(ArenaError, match=message):
        reword_text("text", rule)


def test_the_lexicon_inflects():
    names = set(map(get_rule_name, load_lexicon()))
    assert {"establishing > setting up", "nations > countries", "ensures that > sees to it that"} <= names
    assert "demonstrated > showed" not in names  # it might need to be "shown"
    assert all(len(set(name.split(" > "))) == 2 for name in names if " > " in name)


TEXT = (
    "Furthermore, it is crucial that we enhance our schools. We must utilize numerous tools, and we cannot "
    "wait. Despite the cost, approximately 40 towns have a robust plan. "
    "However, individuals need help towards it."
)


def test_any_choice_of_edits_passes_the_gate():
    edits, generator = Editor(load_lexicon()).find_edits(TEXT), random.Random(0)
    gate = Gate(GateRules(), [edit.new for edit in edits])
    for _ in range(200):
        chosen = select_compatible_edits(generator.sample(edits, generator.randrange(len(edits))))
        assert gate.find_failure(TEXT, apply_edits(TEXT, chosen)) is None


WEIGHTS = {"utilize": 3, "numerous": 2, "Despite": 1, "towards": 0.5, "robust": 0.25}


def run_greedy(texts, bias, queries, labels=False, failure=lambda rewrite: None, **settings):
    calls = []

    def score_drafts(drafts):
        calls.append(len(drafts))
        scores = expit([bias + sum(w * draft.count(word) for word, w in WEIGHTS.items()) for draft in drafts])
        return np.round(scores) if labels else scores

    sources = [Source(text, oracle=Oracle(score_drafts, queries), failure=failure) for text in texts]
    return build("humanizer", Spec("greedy", **settings)).attack_all(sources), calls


def find_removed_words(rewrite):
    return {word for word in WEIGHTS if word not in rewrite}


@pytest.mark.parametrize(("bias", "edit_count"), [(-7, 0), (-4, 1), (-2, 2), (-1, 3), (5, 5)])
def test_greedy_makes_the_fewest_edits_that_pass_or_else_all_that_help(bias, edit_count):
    [rewrite], _ = run_greedy([TEXT], bias, 200)
    assert find_removed_words(rewrite) == set(list(WEIGHTS)[:edit_count])
    assert compute_changed_share(TEXT, rewrite) <= (edit_count + 2) / len(TEXT.split())


@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize("queries", [0, 1, 2, 3, 8, 20])
def test_greedy_keeps_within_its_queries_and_uses_what_was_learnt(queries, labels):
    effects = {"utilize > use": -3, "numerous > many": -2}
    [rewrite], calls = run_greedy([TEXT], -2, queries, labels, effects=effects)
    assert sum(calls) <= queries
    assert find_removed_words(rewrite) >= {"utilize", "numerous"}


def test_greedy_keeps_within_max_changed_and_the_gate():
    [rewrite], _ = run_greedy([TEXT], 5, 200, max_changed=0.06)
    assert find_removed_words(rewrite) == {"utilize", "numerous"}
    [rewrite], _ = run_greedy(
        [TEXT], 5, 200, failure=lambda rewrite: "padded" if "spite" in rewrite.split() else None
    )
    assert "Despite" in rewrite
    assert "utilize" not in rewrite


def test_greedy_scores_all_texts_together_and_each_as_if_alone():
    texts = [TEXT.replace("40", str(number)) for number in range(30)] + ["", "Nothing to edit."]
    rewrites, calls = run_greedy(texts, -2, 20)
    assert len(calls) <= 8
    assert rewrites == [run_greedy([text], -2, 20)[0][0] for text in texts]
