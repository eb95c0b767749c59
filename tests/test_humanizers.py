import pytest
from support import get_player_path

from arena import ArenaError, Move, Source, Spec
from arena.core.players.registry import build
from arena.toolkit.editing import EDITS


def rewrite_text(name, text, **settings):
    return build("humanizer", Spec(name, **settings)).rewrite(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A crucial step. Crucial, he said.", "An urgent step. Urgent, he said."),
        ("It is crucial that we go.", "We must go."),
        ("An ongoing, crucially slow task.", "A steady, crucially slow task."),
        ("The Crucial Times and non-crucial news.", "The Crucial Times and non-crucial news."),
        ("Truly, a truly odd day.", "An odd day."),
        ("urgent", "pressing"),
        ("steady and ongoing", "steady and ongoing"),
        ("", ""),
    ],
)
def test_substitution(text, expected):
    rules = {
        "crucial": "urgent",
        "urgent": "pressing",
        "it is crucial that we": "we must",
        "ongoing": "steady",
    }
    assert rewrite_text("substitute", text, rules=rules | {"truly": ""}) == expected


def test_a_rule_is_text_not_a_pattern():
    assert rewrite_text("substitute", "a.b axb", rules={"a.b": r"\1"}) == r"\1 axb"
    with pytest.raises(ArenaError, match="start and end with a word"):
        rewrite_text("substitute", "text", rules={"(": "x"})


LONG = "We have worked on the budget for many months"
EXAMPLES = {
    "drop_transitions": ("Moreover, we won.", "We won."),
    "however_to_but": ("We lost. However, we tried.", "We lost. But we tried."),
    "moreover_to_and": ("We won. Moreover, we tried.", "We won. And we tried."),
    "therefore_to_so": ("We won. As a result, we left.", "We won. So we left."),
    "join_with_and": ("We won. They left.", "We won, and they left."),
    "dash_before_which": ("We won, which was odd.", "We won - which was odd."),
    "drop_clause_comma": ("We won, while they slept.", "We won while they slept."),
    "split_at_and": (f"{LONG}, and we won.", f"{LONG}. And we won."),
    "split_at_but": (f"{LONG}, but it failed.", f"{LONG}. But it failed."),
    "split_at_which": (f"{LONG}, which means delay.", f"{LONG}. That means delay."),
    "split_at_semicolon": ("We won; they lost.", "We won. They lost."),
    "join_with_semicolon": ("We won. They lost. I left.", "We won; they lost. I left."),
    "join_with_dash": ("We won. I left.", "We won - I left."),
    "dash_before_examples": ("We grow fruit, such as figs.", "We grow fruit - such as figs."),
    "dash_before_participle": ("We won, ending the war.", "We won - ending the war."),
    "dash_before_and": ("We won, and they lost.", "We won - and they lost."),
    "drop_serial_comma": ("Figs, dates, and limes.", "Figs, dates and limes."),
    "drop_opening_comma": ("In 1990, we won.", "In 1990 we won."),
}


@pytest.mark.parametrize("edit", EDITS)
def test_sentence_edit(edit):
    assert rewrite_text("sentences", EXAMPLES[edit][0], edits=[edit]) == EXAMPLES[edit][1]
    assert rewrite_text("reword", EXAMPLES[edit][0], rules=[edit]) == EXAMPLES[edit][1]


def test_openers_are_used_once_and_skip_names():
    text = rewrite_text(
        "sentences", "Paris is far. We left. I stayed.", edits=[], openers=["Now,", "And"], opener_rate=1
    )
    assert text in ("Paris is far. Now, we left. And I stayed.", "Paris is far. And we left. Now, I stayed.")


def test_a_chain_applies_in_order_and_a_failure_stops_that_text_only():
    steps = [{"name": "substitute", "rules": rules} for rules in ({"old": "new"}, {"new": "newer"})]
    chain = build("humanizer", Spec("chain", steps=[get_player_path("Outage"), *steps]))
    assert chain.rewrite_all(["An old mill.", "An old farma."]) == ["A newer mill indeed.", None]


def test_weights_distribute_texts_regardless_of_their_order():
    entries = [
        {"humanizer": Spec(get_player_path("Tag"), word=w), "weight": n}
        for w, n in (("often", 3), ("seldom", 1))
    ]
    move, texts = Move(humanizers=entries), [Source(f"Text {number}.") for number in range(400)]
    rewrites = move.attempt(texts, seed=1)
    assert sum("often" in text for text in rewrites) == pytest.approx(300, abs=30)
    assert Move.model_validate_json(move.model_dump_json()).attempt(texts[::-1], seed=1) == rewrites[::-1]
