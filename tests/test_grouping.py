import random

import numpy as np
import pandas as pd
import pytest
from support import make_corpus

from arena.data.grouping import JoinCounts, join_groups
from arena.data.load import load_corpus


@pytest.fixture(scope="module")
def pairs():
    """Real paragraphs, each with one real mirror."""
    starter = load_corpus("starter").drop_duplicates(["group", "label"])
    return starter[starter.group.isin(starter.group[starter.label == "ai"][:600])].reset_index(drop=True)


def edit_text(text, rng):
    """A tenth of the words are changed, and up to a third is cut off."""
    words = [word if rng.random() > 0.1 else f"{rng.randrange(10**5)}" for word in text.split()]
    return " ".join(words[: round(len(words) * rng.uniform(0.67, 1))])


def test_right_groups_are_left_as_they_are(pairs):
    groups, joins = join_groups(pairs)
    assert not joins
    assert groups.tolist() == pd.factorize(pairs.group)[0].tolist()


@pytest.mark.parametrize("make_names", [lambda rows: "", lambda rows: rows.label + rows.group])
def test_mirrors_find_their_sources(pairs, make_names):
    groups, joins = join_groups(pairs.assign(group=make_names(pairs)))
    joined = pairs.assign(joined_group=groups)
    assert (joined.groupby("group").joined_group.nunique() == 1).mean() > 0.9
    assert (joined.groupby("joined_group").group.nunique() == 1).mean() > 0.99
    assert joins.near_copies + joins.mirrors == len(pairs) - len(set(groups))


@pytest.mark.parametrize(("shift", "joined"), [(0, True), (7, False)])
def test_names_join_the_rest_only_where_the_texts_confirm_them(pairs, shift, joined):
    numbers = pd.factorize(pairs.group)[0] + 1
    rows = pairs.assign(group=[f"essay-{number}" for number in numbers])
    is_ai = rows.label == "ai"
    rows.loc[is_ai, "group"] = rows.generator[is_ai] + [f"_{number + shift:04}" for number in numbers[is_ai]]
    rows.loc[is_ai & (numbers == 100), "text"] = "Nothing in common."
    groups = join_groups(rows)[0]
    assert (len(set(groups[numbers == 100])) == 1) == joined
    assert (pd.Series(numbers).groupby(groups).nunique() == 1).mean() > 0.99


def test_an_unpaired_corpus_stays_unpaired(pairs):
    unpaired = pairs[(pd.factorize(pairs.group)[0] % 2 == 0) == (pairs.label == "ai")]
    assert join_groups(unpaired)[1].mirrors <= 5


@pytest.mark.parametrize("seed", range(3))
def test_near_copies_join_their_originals_in_any_order_and_number(pairs, seed):
    rng, humans = random.Random(seed), pairs[pairs.label == "human"]
    copies = pd.concat([humans[:200], *[humans[-1:]] * 60])
    copies = copies.assign(text=[edit_text(text, rng) for text in copies.text])
    rows = pd.concat([humans, copies]).sample(frac=1, random_state=seed)
    joined = rows.assign(joined_group=join_groups(rows[["text"]])[0])
    assert joined.joined_group.nunique() <= len(humans) + 8
    assert (joined.groupby("joined_group").group.nunique() == 1).all()


def test_a_shared_prompt_or_stub_does_not_chain_the_corpus(pairs):
    humans = pairs[pairs.label == "human"]
    essays = humans.assign(text=humans.text.iloc[0] + " " + humans.text, label="ai")[1:]
    stubs = essays[:50].assign(text=[f"Rating: {n} stars" for n in range(50)])
    assert len(set(join_groups(pd.concat([essays, stubs]))[0])) > 0.97 * len(essays)


def test_formulaic_texts_do_not_chain():
    formulaic = make_corpus(3000).replace({"text": {r"zq\w+": ""}}, regex=True)
    assert np.bincount(join_groups(formulaic)[0]).max() <= 2 * 100


def test_equal_texts_alone_can_be_joined_as_in_earlier_runs(pairs):
    rows = pd.DataFrame({"text": ["A b", "c", "a B", "d", *pairs.text[0] + pd.Series(["", " More."])]})
    rows["group"] = list("pqrrst")
    groups, joins = join_groups(rows, similar=False)
    assert (groups.tolist(), joins) == ([0, 1, 0, 0, 2, 3], JoinCounts(copies=1))
    assert str(join_groups(rows)[1]).endswith("1 for a shared text, 1 for a near copy or close rewrite.")


@pytest.mark.parametrize("texts", [[], ["one"], ["", "?", "the", "of", "a"]])
def test_corpora_with_nothing_to_compare(texts):
    rows = pd.DataFrame({"text": texts, "label": ["ai", *["human"] * 4][: len(texts)]}, dtype=str)
    assert np.array_equal(join_groups(rows)[0], range(len(texts)))
