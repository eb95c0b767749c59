# ruff: noqa: RUF001
import json

import pandas as pd
import pytest
from servers import Answer, Raw

import arena
from arena import ArenaError, Halt
from arena.data.load import load_corpus
from arena.data.screening import get_rejection_reason
from arena.models.llm import compute_max_tokens

SOURCE = "The farmers of this country have worked hard, and they deserve a fair price for what they grow."
MIRROR = "Our country's farmers labor diligently, so a fair price for their harvest is well deserved indeed."


@pytest.fixture
def llm(server):
    """Answers with the prompt's last line, its words reversed; cut off where that holds 'farma'."""

    def reverse_words(prompt):
        line = prompt.splitlines()[-1]
        return Answer(" ".join(line[:-1].split()[::-1]) + ".", finished="farma" not in line)

    server.answer = reverse_words
    return server


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (MIRROR, None),
        ("", "empty"),
        (MIRROR[:-8], "cut off"),
        (SOURCE.replace("hard", "long"), "near copy"),
        ("Farmers deserve a good price.", "length"),
        (
            "Whales migrate across oceans every winter, singing long songs that carry for many miles.",
            "off topic",
        ),
        ("The speaker says our country's farmers labor so that a fair price is well deserved.", "commentary"),
        (MIRROR.replace("Our", "Sorry, our"), None),
    ],
)
def test_screening(output, reason):
    assert get_rejection_reason(SOURCE, output) == reason


def test_mirroring_resumes_without_repeating_a_call_and_makes_a_playable_corpus(llm, corpus, tmp_path):
    humans, out = corpus[corpus.label == "human"][["text"]], tmp_path / "corpus.jsonl"

    def raise_interrupt(counts):
        if counts.kept > 100:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        arena.mirror(humans, out, llm.name("maker/model"), progress=raise_interrupt)
    with out.open("a") as file:
        file.write('{"id": "tor')
    counts = arena.mirror(humans, out, llm.name("maker/model"))
    assert counts.kept + counts.rejected.total() == len(humans)
    assert counts.rejected == {"cut off": humans.text.str.contains("farma").sum()}
    assert len(llm.prompts) == 3 * counts.kept + counts.rejected.total()
    corpus_rows = load_corpus(out)
    assert corpus_rows.label.value_counts().to_dict() == {"human": len(humans), "ai": counts.kept}
    assert set(corpus_rows.group[corpus_rows.label == "ai"]) <= set(
        corpus_rows.group[corpus_rows.label == "human"]
    )
    assert len(arena.play(corpus=out, rounds=0, detectors=["pu"], out=tmp_path / "run"))


def test_a_second_llm_adds_to_the_file_up_to_its_limit(llm, corpus, tmp_path):
    for name in ("first", "second"):
        arena.mirror(
            corpus, tmp_path / "out.jsonl", llm.name(name), method="paraphrase", limit=7, ai_only=True
        )
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [row["generator"] for row in rows] == ["first"] * 7 + ["second"] * 7


def test_mirroring_touches_no_file_of_another_origin(llm, tmp_path):
    mine = tmp_path / "mine.jsonl"
    mine.write_text(before := json.dumps({"text": SOURCE}))
    with pytest.raises(ArenaError, match="Choose another file"):
        arena.mirror(mine, mine, llm.name())
    assert mine.read_text() == before
    arena.mirror(mine, tmp_path / "out.jsonl", llm.name())
    with pytest.raises(ArenaError, match="another source"):
        arena.mirror(pd.DataFrame({"text": [MIRROR]}), tmp_path / "out.jsonl", llm.name())


def test_two_models_or_methods_never_share_a_generators_name(llm, corpus, tmp_path):
    arena.mirror(corpus, out := tmp_path / "out.jsonl", llm.name("a/final"), method="paraphrase", limit=2)
    for model, method in (("b/final", "paraphrase"), ("a/final", "three-call")):
        with pytest.raises(ArenaError, match="stands for a/final with the method paraphrase"):
            arena.mirror(corpus, out, llm.name(model), method=method, limit=4)


def read_rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.fixture
def humans(corpus):
    """Without ids, and without the texts that the `llm` fixture cuts off."""
    return corpus[(corpus.label == "human") & ~corpus.text.str.contains("farma")][["text"]][:40]


@pytest.mark.parametrize(
    "output", [Answer(None, finished=False), Answer("Okay, so the user", finished=False)]
)
def test_a_reasoning_model_stops_the_mirrors_early_and_the_remedy_works(llm, humans, tmp_path, output):
    working, llm.answer, out = llm.answer, lambda prompt: output, tmp_path / "out.jsonl"
    with pytest.raises(Halt, match="reasoning_tokens"):
        arena.mirror(humans, out, llm.name(options="reasoning_tokens=0"), limit=10)
    assert len(llm.requests) == 8
    llm.answer = working
    counts = arena.mirror(humans, out, llm.name(options="reasoning_tokens=2000"))
    assert (counts.kept, counts.rejected) == (40, {})


@pytest.mark.parametrize(
    "fault", [Raw(400, {"error": {"message": "usage limits"}}), Raw(503, {}), Answer("")]
)
def test_a_failure_of_the_service_is_never_final(llm, humans, tmp_path, fault):
    working, out, name = llm.answer, tmp_path / "out.jsonl", llm.name(options="retries=0")
    llm.answer = lambda prompt: fault if len(llm.requests) > 8 else working(prompt)
    with pytest.raises(Halt):
        arena.mirror(humans, out, name, method="paraphrase")
    llm.answer = working
    assert arena.mirror(humans, out, name, method="paraphrase").kept == 40


def test_a_text_that_was_cut_off_is_tried_again_only_with_other_settings(llm, humans, tmp_path):
    source, out = pd.DataFrame({"text": [*humans.text[:3], f"The farma. {SOURCE}"]}), tmp_path / "out.jsonl"
    for options, calls in (("", 4), ("", 4), ("reasoning_tokens=99", 5)):
        counts = arena.mirror(source, out, llm.name(options=options), method="paraphrase")
        assert (counts.kept, counts.rejected, len(llm.requests)) == (3, {"cut off": 1}, calls)


def test_a_model_whose_outputs_are_all_rejected_is_not_paid_for_the_whole_corpus(server, corpus, tmp_path):
    server.answer = lambda prompt: prompt.splitlines()[-1]
    with pytest.raises(Halt, match=r"64 texts in a row \(mostly: near copy"):
        arena.mirror(corpus, tmp_path / "out.jsonl", server.name(), method="paraphrase", limit=10)
    assert len(server.requests) == 64


def test_mirrors_without_their_sources_are_never_continued_from_other_rows(llm, humans, tmp_path):
    def count_mirrors(*parts):
        return arena.mirror(pd.concat(parts), out, llm.name(), method="paraphrase", ai_only=True).kept

    out = tmp_path / "out.jsonl"
    assert count_mirrors(humans[:10]) == 10
    for changed in ([humans[20:30]], [humans[:5], humans[20:21], humans[5:10]], [humans[1:10]]):
        with pytest.raises(ArenaError, match="another source"):
            count_mirrors(*changed)
    assert count_mirrors(humans[:10], humans[10:15]) == len(read_rows(out)) == 15


def test_a_file_with_its_sources_follows_them_when_rows_are_inserted(llm, humans, tmp_path):
    out, longer = tmp_path / "out.jsonl", pd.concat([humans[:5], humans[20:22], humans[5:10]])
    for source in (humans[:10], longer, longer):
        arena.mirror(source, out, llm.name(), method="paraphrase")
    pairs = pd.DataFrame(read_rows(out)).pivot(index="group", columns="label", values="text")
    assert len(pairs) == len(llm.requests) == 12
    assert all(sorted(row.human[:-1].split()) == sorted(row.ai[:-1].split()) for row in pairs.itertuples())


def test_a_source_with_ids_may_grow_and_change_order(llm, humans, tmp_path):
    source, out = humans.assign(id=range(40)), tmp_path / "out.jsonl"
    for part in (source[:10], source[14::-1]):
        arena.mirror(part, out, llm.name(), method="paraphrase", ai_only=True)
    assert sorted(int(row["group"]) for row in read_rows(out)) == list(range(15))


def test_a_file_from_before_source_hashes_continues_only_from_its_own_source(llm, tmp_path):
    other, out = "Whales migrate across oceans every winter, singing songs.", tmp_path / "out.jsonl"
    out.write_text(json.dumps({"id": "a/model", "text": MIRROR, "label": "ai", "generator": "model"}) + "\n")
    cut_off = {"id": "b/model", "text": "", "label": "ai", "generator": "model", "reason": "cut off"}
    out.with_suffix(".rejected.jsonl").write_text(json.dumps(cut_off) + "\n")
    with pytest.raises(ArenaError, match="another source"):
        arena.mirror(pd.DataFrame({"id": ["a"], "text": [other]}), out, llm.name(), ai_only=True)
    source = pd.DataFrame({"id": ["a", "b"], "text": [SOURCE, other]})
    assert arena.mirror(source, out, llm.name(), ai_only=True).kept == 2


def test_the_three_call_mirror_has_the_papers_caps_and_temperature_and_any_length(server, tmp_path):
    enriched = MIRROR + " Harvests feed every town, and those who bring them in must be able to live." * 4
    server.answer = lambda prompt: "- farmers, prices" if SOURCE in prompt else enriched
    source = pd.DataFrame({"text": [SOURCE]})
    assert arena.mirror(source, tmp_path / "out.jsonl", server.name()).kept == 1
    assert [(r["body"]["max_tokens"], r["body"]["temperature"]) for r in server.requests] == [(1500, 0.5)] * 3
    assert [prompt.splitlines()[-1] for prompt in server.prompts] == [SOURCE, "- farmers, prices", enriched]
    assert get_rejection_reason(SOURCE, enriched) == "length"


@pytest.mark.parametrize(
    ("suffix", "reason"),
    [
        ("I kept the meaning but varied the vocabulary.", "commentary"),
        ("The tone is now more formal, and the wording more concise.", "commentary"),
        ("Note: The figures are unchanged.", "commentary"),
        ("Let me know if you would like more.", "commentary"),
        ("(Word count: 16)", "cut off"),
        ("A revised price would give their work its original meaning for the farmers of the country.", None),
        ("I have kept my promise to them.", None),
        ("On that note: the time has come.", None),
    ],
)
def test_remarks_on_the_rewriting_are_commentary(suffix, reason):
    assert get_rejection_reason(SOURCE, f"{MIRROR} {suffix}", any_length=True) == reason


def test_a_text_about_writing_may_use_the_words_of_commentary():
    source = "A good editor keeps the meaning and tone of the original, but mends each clumsy sentence."
    assert (
        get_rejection_reason(
            source, "Clumsy sentences get mended by good editors; original tone and meaning stay."
        )
        is None
    )


# A source, a mirror, a remark on it, and an unrelated text.
LANGUAGES = {
    "Chinese": (
        "这个国家的农民辛勤劳动了许多年,他们种植的粮食理应得到公平的价格,政府也应当保障他们的收入.",
        "多年以来，农民一直劳动得十分辛勤。因此粮食价格必须公平，其收入也需要由政府来保障。",
        "以上内容保留了原意，措辞更加简洁。",
        "每到冬天，鲸鱼都会穿越广阔的海洋向南迁徙，一路唱着悠长的歌曲，声音能够传到数十公里之外。",
    ),
    "German": (
        "Die Landwirte dieses Landes haben jahrzehntelang hart gearbeitet, und sie verdienen für ihre "
        "Erzeugnisse einen angemessenen Preis, den die Bundesregierung gewährleisten muss.",
        "Nach Jahrzehnten harter Arbeit steht den Landwirten ein Preis zu, der angemessen ist. Dafür hat die "
        "Bundesregierung bei allen Erzeugnissen zu sorgen: „Das ist verdient.“",
        "Ich habe die Bedeutung beibehalten und nur einige Wörter ersetzt.",
        "Jeden Winter ziehen die Wale über die Ozeane nach Süden, und dabei singen sie lange Lieder, die "
        "noch in großer Entfernung zu hören sind.",
    ),
    "Russian": (
        "Фермеры этой страны много лет тяжело работали, и они заслуживают справедливой цены за свой урожай, "
        "которую должно обеспечить правительство.",
        "Правительству следует обеспечить фермерам справедливую цену на урожай: годами тяжёлой работы наша "
        "страна обязана им, и это «заслуженно».",
        "Я сохранил исходный смысл и заменил некоторые слова.",
        "Каждую зиму киты пересекают океаны и поют долгие песни, которые слышны за многие десятки километров "
        "от их огромного стада.",
    ),
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_screen_works_in_other_languages(language):
    source, mirror, remark, unrelated = LANGUAGES[language]
    assert get_rejection_reason(source, mirror) is None
    assert get_rejection_reason(source, mirror[:-6]) == "cut off"
    assert get_rejection_reason(source, source[:8] + source[9:]) == "near copy"
    assert get_rejection_reason(source, f"{mirror} {mirror}") == "length"
    assert get_rejection_reason(source, unrelated) == "off topic"
    assert get_rejection_reason(source, MIRROR, any_length=True) == "another language"
    assert get_rejection_reason(source, f"{mirror} {remark}", any_length=True) == "commentary"


@pytest.mark.parametrize(("language", "tokens"), [("Chinese", 85), ("German", 67), ("Russian", 102)])
def test_other_languages_are_mirrored_in_their_own_with_room_to_finish(server, tmp_path, language, tokens):
    """`tokens` is the source's length for SmolLM2, whose tokenizer is made for English."""
    source, mirror = LANGUAGES[language][:2]
    server.answer = lambda prompt: mirror
    assert arena.mirror(pd.DataFrame({"text": [source]}), tmp_path / "out.jsonl", server.name()).kept == 1
    assert all("in the language of the text" in prompt for prompt in server.prompts)
    assert compute_max_tokens(" ".join([source] * 10)) >= 1.5 * 10 * tokens
