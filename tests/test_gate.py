# ruff: noqa: RUF001
import random
import re

import pytest

from arena import Spec
from arena.core.normalize import compute_changed_share
from arena.core.text import split_words
from arena.eval.gate import Gate, GateRules
from arena.toolkit import build

SOURCE = (
    "The committee approved 1,200 new homes in 1987, and it is crucial that we finish them soon. "
    "Families have waited for years, while rents have risen faster than wages in every county."
)
HUMAN = (
    "We shall build the houses that our veterans were promised when they came home from the long war "
    "overseas, because people need somewhere decent to live."
)


def shuffle_words(text):
    return " ".join(random.Random(0).sample(text.split(), len(text.split())))


@pytest.mark.parametrize(
    ("text", "failure"),
    [
        (SOURCE.replace("it is crucial that we", "we must").replace("1,200", "1200"), None),
        ("In 1987 the committee approved 1,200 homes, which we must finish soon, as families are waiting "
         "and rents in each county have outrun wages.", None),
        ("\u200b".join(SOURCE), None),
        (SOURCE.translate(str.maketrans("aceopy", "\u0430\u0441\u0435\u043e\u0440\u0443")), None),
        (" ", "empty"),
        ("Homes.", "too short"),
        (SOURCE * 2, "too long"),
        (SOURCE.replace("1987", "1978"), "numbers changed"),
        (SOURCE.replace("1,200 ", ""), "numbers changed"),
        (f"{HUMAN} 1,200 1987", "content lost"),
        (shuffle_words(SOURCE), "gibberish"),
        (SOURCE + " we shall" * 7, "gibberish"),
        (SOURCE + "".join(f" qz{letter}x" for letter in "abcdefghijklmn"), "gibberish"),
        (f"{SOURCE} {' '.join(HUMAN.split()[:16])}.", "copies human text"),
    ],
)  # fmt: skip
def test_a_failure_has_a_reason_and_restores_the_source(text, failure):
    gate = Gate(GateRules(), [HUMAN, "which must as are waiting each"])
    [ruling] = gate.rule_on([SOURCE], [text])
    assert (ruling.text, ruling.failure) == (SOURCE if failure else text, failure)
    assert ruling.attempt == (text if failure and text.strip() else None)
    assert bool(ruling.reason) == bool(failure)
    assert (ruling.changed > 0) == (not failure)


@pytest.mark.parametrize(
    ("source", "rewrite", "share"),
    [
        ("a b c d", "a b c d", 0),
        ("a b c d", "a x c d", 0.25),
        ("a b c d", "a c d", 0.25),
        ("a b c d", "a b c d e", 0.25),
        ("a b c d", "c d a b", 0.5),
        ("a b c d", "\u0430 B c d", 0.5),
        ("a b c d", "a\u200b b  c d", 0.5),
        ("a b", "v w x y z", 1),
        ("今天很好", "今天真好", 0.25),
    ],
)
def test_the_changed_share(source, rewrite, share):
    assert compute_changed_share(source, rewrite) == share


def test_human_words_that_the_source_already_had_are_no_copy():
    assert Gate(GateRules(), [HUMAN]).find_failure(HUMAN + " It is crucial.", HUMAN + " It is vital.") is None


def find_failure(source, rewrite):
    return Gate(GateRules(), [HUMAN, *rewrite.split()]).find_failure(source, rewrite)


def test_the_changed_share_matches_the_textbook_common_subsequence():
    generator = random.Random(0)
    for _ in range(200):
        old, new = (generator.choices("abcd", k=generator.randint(1, 12)) for _ in range(2))
        row = [0] * (len(new) + 1)
        for word in old:
            above, row = row, [0]
            for index, other in enumerate(new):
                row.append(above[index] + 1 if word == other else max(row[-1], above[index + 1]))
        expected = min(1, (max(len(old), len(new)) - row[-1]) / len(old))
        assert compute_changed_share(" ".join(old), " ".join(new)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("old", "new", "flipped"),
    [
        ("The plan is sound.", "The plan is not sound.", True),
        ("The plan is sound.", "The plan isn\u2019t sound.", True),
        ("The plan is not sound.", "The plan is not not sound.", True),
        ("The plan works in town.", "The plan does not work in town.", True),
        ("The town has a plan for it.", "The town has no plan for it.", True),
        ("The plan will help the town.", "The plan will fail to help the town.", True),
        ("The plan did not help the town.", "The plan failed to help the town.", False),
        ("The plan is fair to them.", "The plan is unfair to them.", True),
        ("The plan will increase their costs.", "The plan will decrease their costs.", True),
        (
            "We can sell it now or later but cannot lend.",
            "We cannot sell it now or later but can lend.",
            True,
        ),
        ("The plan is not sound.", "The plan isn't sound.", False),
        ("The plan is not fair to them.", "The plan is unfair to them.", False),
        ("The town has no plan for it.", "The town does not have a plan for it.", False),
        ("The plan is sound and cheap.", "The plan is not only sound but cheap.", False),
    ],
)
def test_a_flipped_negation_fails_in_either_direction(old, new, flipped):
    old, new = f"{SOURCE} {old}", f"{SOURCE} {new}"
    assert {find_failure(old, new), find_failure(new, old)} == {"negation flipped" if flipped else None}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("It took 25 days.", "It took twenty-five days.", False),
        ("It took 205 days.", "It took two hundred and five days.", False),
        ("It cost $1.5 million.", "It cost $1,500,000.", False),
        ("It cost 50,000 pounds.", "It cost 50k pounds.", False),
        ("It is 0.50 inches.", "It is .5 inches.", False),
        ("It came 3rd.", "It came third.", False),
        ("1. Plan it. 2. Build it.", "Plan it. Build it.", False),
        ("It works (Lee et al., 2019).", "It works, says Lee.", False),
        ("It took 25 days.", "It took twenty days.", True),
        ("It took three days.", "It took five days.", True),
        ("It cost $5 million.", "It cost $5 billion.", True),
        ("It cost \u00a39.40 then.", "It cost \u00a38.40 then.", True),
        ("It went from 5 up to 9 there.", "It went from 9 up to 5 there.", True),
        ("They used GPT-4 there.", "They used GPT-5 there.", True),
    ],
)
def test_numbers_are_compared_by_value(old, new, changed):
    old, new = f"{SOURCE} {old}", f"{SOURCE} {new}"
    assert {find_failure(old, new), find_failure(new, old)} == {"numbers changed" if changed else None}


@pytest.mark.parametrize(
    ("rewrite", "expected"),
    [
        (f"Sure! Here is the rewritten text:\n\n{SOURCE}", "chat wrapper"),
        (f"**Revised version:** {SOURCE}", "chat wrapper"),
        (f"```\n{SOURCE}\n```", "chat wrapper"),
        (f"{SOURCE} Hope this helps!", "chat wrapper"),
        ("Frankly, " + SOURCE.replace("Families", "You know, families"), "stock phrases"),
        (f"{SOURCE} Otters crack shellfish on flat stones.", "padded"),
        (SOURCE.replace("while", "as my old gran used to say, while"), "padded"),
        (SOURCE.split(", while")[0], "content lost"),
        (SOURCE.replace("Families", "Now, families"), None),
    ],
)
def test_additions_and_cuts(rewrite, expected):
    assert find_failure(SOURCE, rewrite) == expected


def test_a_negation_in_any_phrase_is_a_flip_if_nothing_else_changed():
    assert find_failure(SOURCE, SOURCE.replace("is crucial", "is by no means crucial")) == "negation flipped"


def test_an_unrelated_passage_is_padding_even_when_it_replaces_the_sources_words():
    filler = "Otters crack shellfish using flat stones, float among kelp, groom fur, sleep holding paws."
    assert find_failure(SOURCE, f"{SOURCE.split(' Families')[0]} {filler}") == "padded"


def test_what_the_source_already_has_is_no_wrapper():
    source = f"Of course! {SOURCE} Let me know if you agree."
    assert find_failure(source, source.replace("crucial", "vital")) is None


LANGUAGES = {
    "Chinese": (
        "委员会批准了3个住房项目。许多家庭已经等待多年，各地房租的上涨速度快于工资，因此我们必须尽快完工。",
        "委员会通过了三个住房项目。不少家庭已等待多年，而各地房租上涨得比工资快，所以我们必须尽早完工。",
        ("快于", "不快于"),
    ),
    "German": (
        "Der Ausschuss hat 3 Bauprojekte genehmigt. Viele Familien warten seit Jahren, und die Mieten sind "
        "überall schneller gestiegen als die Löhne.",
        "Der Ausschuss hat drei Bauprojekte bewilligt. Seit Jahren warten viele Familien, und überall "
        "sind die Mieten rascher gestiegen als die Löhne.",
        ("schneller", "nicht schneller"),
    ),
    "Russian": (
        "Комитет одобрил 3 жилищных проекта. Многие семьи ждут уже годами, а арендная плата повсюду растёт "
        "быстрее зарплаты.",
        "Комитет утвердил три жилищных проекта. Многие семьи годами ждут, а плата за аренду везде растёт "
        "быстрее зарплат.",
        ("растёт", "не растёт"),
    ),
}


@pytest.mark.parametrize(("source", "rewrite", "flip"), LANGUAGES.values(), ids=LANGUAGES)
def test_other_languages(source, rewrite, flip):
    gate = Gate(GateRules(), split_words(rewrite))
    disguised = source.translate(str.maketrans("аео", "aeo")).replace(" ", "\u200b ")
    for faithful in (rewrite, source.replace(source[1], source[2], 1), disguised):
        assert gate.find_failure(source, faithful) is None
    assert gate.find_failure(source, source.replace(*flip)) == "negation flipped"
    assert gate.find_failure(source, source.replace("3", "4")) == "numbers changed"
    items = re.findall(r"\S+ ?" if " " in source else ".", source)
    assert gate.find_failure(source, "".join(items[::-1])) in ("gibberish", "content lost")


CLINIC = (
    "The clinic in Boston was the first to offer the drug, and only adults over 40 may receive it. "
    "Most patients take 5 mg a day for three weeks before surgery. The nurse must brief the surgeon "
    "each week, unless the ward has closed for repairs. "
    "It was the largest saving that the United States made this decade."
)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("5 mg", "5 g", "unit changed"),
        ("three weeks", "3 years", "unit changed"),
        ("a day", "per month", "unit changed"),
        ("Boston", "Denver", "claim changed"),
        ("over 40", "under 40", "claim changed"),
        ("before", "after", "claim changed"),
        ("largest", "smallest", "claim changed"),
        ("the largest", "a", "claim changed"),
        ("only adults", "adults", "claim changed"),
        ("Most patients", "Patients", "claim changed"),
        ("may receive", "will receive", "claim changed"),
        ("must brief", "must sometimes brief", "claim changed"),
        ("nurse must brief the surgeon", "surgeon must brief the nurse", "claim changed"),
        (", unless the ward has closed for repairs", " in person", "condition dropped"),
        ("5 mg a day", "5 milligrams per day", None),
        ("over 40", "above 40", None),
        ("before", "prior to", None),
        ("largest", "biggest", None),
        ("only adults", "just adults", None),
        ("only adults over 40 may", "adults over 40 only may", None),
        ("the United States", "America", None),
        ("Boston", "Bostno", None),
        ("unless the ward has closed", "except when the unit is shut", None),
    ],
)
def test_a_small_edit_fails_only_if_it_changes_a_claim(old, new, expected):
    assert find_failure(CLINIC, CLINIC.replace(old, new)) == expected


@pytest.mark.parametrize(
    ("template", "old", "new", "expected"),
    [
        ("They sell {}, {}, {}, and other goods.", "copper/tin/rubber", "rubber/tin/copper", None),
        ("They sell {}, {}, {} and more.", "copper/tin/crude oil", "crude oil/tin/copper", None),
        ("We rely on the {} Act and the {} Act here.", "Clayton/Sherman", "Sherman/Clayton", None),
        ("We cite the {} Act, the {} Act, and the {} Act.", "Jones/Mann/Hatch", "Hatch/Mann/Jones", None),
        ("We work in {}, {}, Iraq, and {} now.", "Yemen/Somalia/Mali", "Mali/Somalia/Yemen", None),
        ("We work in {}, {}, Iraq, and {} now.", "Yemen/Somalia/Mali", "Mali/Somalia/Chad", "claim changed"),
        ("Then {} attacked {}, Spain and Italy.", "Britain/France", "France/Britain", "claim changed"),
        ("In May, {} invaded {}, and it fell.", "Germany/France", "France/Germany", "claim changed"),
        ("We paid {}, and {} paid the rest.", "Germany/France", "France/Germany", "claim changed"),
        ("If we pay the {}, the {} will lose.", "banks/farmers", "farmers/banks", "claim changed"),
        ("So Peru and Chile met. Then {} paid {}.", "Peru/Chile", "Chile/Peru", "claim changed"),
        ("So {} and {} won and lost, respectively.", "Peru/Chile", "Chile/Peru", "claim changed"),
    ],
)  # fmt: skip
def test_list_items_may_be_reordered_but_actors_may_not(template, old, new, expected):
    source, rewrite = (f"{SOURCE} {template.format(*items.split('/'))}" for items in (old, new))
    assert find_failure(source, rewrite) == expected


@pytest.mark.parametrize(
    ("old", "new"), [("5 mg", "5 g"), ("Boston", "Denver"), ("40", "41"), ("must", "must not")]
)
def test_the_reason_quotes_the_change(old, new):
    [ruling] = Gate(GateRules(), []).rule_on([CLINIC], [CLINIC.replace(old, new)])
    assert new.lower().split()[-1] in ruling.reason


@pytest.mark.parametrize("kind", ["word-count", "pledge", "heading", "lower-case", "excerpt", "typos"])
def test_the_built_in_traits_are_harmless(kind):
    sources = [SOURCE, HUMAN, CLINIC, "Too short", LANGUAGES["Chinese"][0]]
    texts = build("humanizer", Spec("trait", kind=kind)).rewrite_all(sources)
    assert [ruling.text for ruling in Gate(GateRules(), []).check_traits(sources, texts)] == texts


@pytest.mark.parametrize(
    "text",
    [
        SOURCE,
        f"{HUMAN} {SOURCE}",
        f"{HUMAN} It is crucial that we foster robust housing growth.",
        "Final draft.",
    ],
)
def test_a_trait_may_not_replace_a_human_text_or_add_prose(text):
    [ruling] = Gate(GateRules(mode="report"), []).check_traits([HUMAN], [text])
    assert (ruling.text, ruling.failure, ruling.attempt) == (HUMAN, "not a harmless trait", text)


@pytest.mark.parametrize(
    ("rewrite", "expected"),
    [
        ("Our allies are urging us to cut these tariffs.", "roles swapped"),
        ("Congress wants me to cut tariffs, and allies are urged to.", "roles swapped"),
        ("Our allies are urged by us to cut these tariffs, as I ask of Congress.", None),
    ],
)
def test_a_first_person_subject_may_not_become_the_object(rewrite, expected):
    source = "We urge our allies to cut tariffs, and I ask Congress to."
    assert find_failure(f"{SOURCE} {source}", f"{SOURCE} {rewrite}") == expected
