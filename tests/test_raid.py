import re

import pytest
from support import get_metric, get_player_path, read_events

from arena import Spec
from arena.core.players.registry import build
from arena.eval.gate import Gate, GateRules

TEXT = (
    "We analyze the color of a river in 1987. The center received 25.5 tons, because the people believe it. "
    "Then an engineer traveled to the site with 40 others. They organized the labor of a whole neighborhood."
)


def apply_attack(name, text=TEXT, **settings):
    return build("humanizer", Spec(name, **settings), seed=42).rewrite(text)


def test_homoglyph():
    assert apply_attack("homoglyph", "a cab, Nz") == "\u0430 \u0441\u0430b, \u039dz"


def test_zero_width_space():
    assert apply_attack("zero_width_space", "a b") == "a\u200b \u200bb\u200b"


def test_whitespace():
    attacked = apply_attack("whitespace")
    assert attacked.split() == TEXT.split()
    assert len(attacked) - len(TEXT) == int(0.2 * len(TEXT.split()))


def test_upper_lower():
    attacked = apply_attack("upper_lower", "word " * 59)
    assert (attacked.count("Word"), attacked.count("word")) == (2, 57)


def test_article_deletion():
    def count_articles(text):
        return len(re.findall(r" (?:a|an|the)(?= )", text))

    attacked = apply_attack("article_deletion")
    assert (count_articles(TEXT), count_articles(attacked)) == (7, 4)
    assert "  " not in attacked


def test_number():
    attacked = apply_attack("number")
    assert re.sub(r"\d", "0", attacked) == re.sub(r"\d", "0", TEXT)
    assert sum(number in attacked for number in ("1987", "25.5", "40")) == 2


def test_insert_paragraphs():
    attacked = apply_attack("insert_paragraphs")
    assert attacked.count(". \n\n") == 1
    assert attacked.replace("\n", "") == TEXT


def test_alternative_spelling():
    american = "Color, centers, traveled, organizing, emphasize, ANALYZE."
    british = "Colour, centres, travelled, organising, emphasise, ANALYSE."
    assert apply_attack("alternative_spelling", american) == british
    shared = "size, prize, seize, resized, humorous, citizen"
    assert apply_attack("alternative_spelling", shared) == shared


def test_perplexity_misspelling_takes_the_likeliest_words_first(tiny_llm):
    humanizer = build("humanizer", Spec("perplexity_misspelling", model=tiny_llm))
    text = " ".join(f"the {word}" for word in ("farma", "porte", "roadi", "millo", "damu"))
    surprisal = humanizer._models.compute_surprisal(tiny_llm, text)
    likeliest = sorted(
        (m.start() for m in re.finditer("the", text)), key=lambda start: surprisal[start : start + 3].sum()
    )
    assert {m.start() for m in re.finditer("teh", humanizer.rewrite(text))} == set(likeliest[:2])


def test_synonym_swaps_content_words_up_to_its_rate(tiny_masked_lm):
    text = "We help the vital farma and use each strong porte"
    attacked = apply_attack("synonym", text, model=tiny_masked_lm, min_cosine=-1, rate=0.3)
    changed = {old for old, new in zip(text.split(), attacked.split(), strict=True) if old != new}
    assert len(changed) == 3
    assert changed.isdisjoint({"We", "the", "and", "each"})
    assert apply_attack("synonym", text, model=tiny_masked_lm, min_cosine=0.999) == text


def test_paraphrase_works_three_sentences_at_a_time(server):
    server.answer = lambda prompt: prompt.splitlines()[-1].upper()
    assert apply_attack("paraphrase", llm=server.name()) == TEXT.upper()
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "name",
    ["homoglyph", "zero_width_space", "whitespace", "upper_lower", "article_deletion", "insert_paragraphs",
     "alternative_spelling"],
)  # fmt: skip
def test_the_gate_passes_attacks_that_keep_the_content(name):
    assert Gate(GateRules(), []).find_failure(TEXT, apply_attack(name)) is None


def test_a_character_attack_reaches_the_detector_and_adapting_catches_it(play):
    results = play(
        {"evader.humanizer": "homoglyph"}, detectors=[get_player_path("Fancy"), "pu"], evader="fixed"
    )
    assert get_metric(results, "ai_recall", round=1, detector="Fancy") == 0
    assert get_metric(results, "ai_recall", round=1, detector="pu") > 0.95


def test_an_approximation_says_so_in_the_run(play):
    run = play({"evader.humanizer": "alternative_spelling"}, detectors=["pu"], evader="fixed").attrs["run"]
    assert [event["topic"] for event in read_events(run, "notice")] == ["approximation"]


def test_the_search_takes_up_a_block_that_helps_and_drops_one_that_the_gate_undoes(play):
    blocks = ["zero_width_space", {"name": get_player_path("Tag"), "word": "so " * 200}]
    run = play({"evader.researcher.blocks": blocks}, detectors=[get_player_path("Fancy")]).attrs["run"]
    assert read_events(run, "evader.stopped")[0]["best"]["idea"].endswith("edits, zero_width_space")
