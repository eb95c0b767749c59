import json
import random
import re
import shutil

import pandas as pd
import pytest
from servers import Answer, Raw
from support import STYLE, TOPICS, find_group_names, get_metric, read_events, remove_ai_words

import arena
from arena import ArenaError, Spec, Workload
from arena.agents.pairs import extract_sentence_pairs
from arena.core.players.registry import build
from arena.toolkit.rewording import is_rewording

SENTENCE = "We will not utilize the 12 crucial ports of Spain this year."


@pytest.mark.parametrize(
    ("old", "new", "faithful"),
    [
        ("utilize", "use", True),
        ("crucial ", "", True),
        ("will not", "won't", True),
        ("not ", "", False),
        ("will", "may", False),
        ("12", "13", False),
        ("Spain", "France", False),
        ("this year", "and the ports", False),
        ("year.", "year. Thanks.", False),
        ("this year", "despite loud protests overseas", False),
        ("We", "Sure:\nWe", False),
    ],
)
def test_a_rewording_changes_nothing_but_words(old, new, faithful):
    assert is_rewording(SENTENCE, SENTENCE.replace(old, new), 3) == faithful


def test_a_training_pair_never_teaches_to_invent():
    human = "Rain fell. We must use the old harbour well, as my grandfather said."
    ai = "We must utilize the old harbour well. Something else entirely."
    target = human.removeprefix("Rain fell. ")
    assert extract_sentence_pairs([ai, ai], [human, None]) == [(target.replace("use", "utilize"), target)]


def build_sentence_humanizer(server, **settings):
    spec = Spec(
        "prompt", llm=server.name(options="retries=0"), prompts=["{text}"], by_sentence=True, **settings
    )
    return build("humanizer", spec)


def test_an_unfaithful_sentence_is_kept_or_tried_again(server):
    text = f"We utilize the old farm.\n\n{SENTENCE} "
    server.answer = lambda prompt: remove_ai_words(prompt).replace("not ", "")
    assert build_sentence_humanizer(server).rewrite(text) == text.replace("utilize", "use", 1)
    server.answer = remove_ai_words  # the first replies are cached, so only a retry can fix the sentence
    assert build_sentence_humanizer(server, retries=1).rewrite(text) == remove_ai_words(text)
    assert len(server.prompts) == 3


def test_a_sentence_lost_to_an_outage_loses_its_text(server):
    server.answer = lambda prompt: Raw(503, {}) if "Spain" in prompt else remove_ai_words(prompt)
    texts = [f"We utilize the old farm. {SENTENCE}", "We utilize the old mill."]
    assert build_sentence_humanizer(server).rewrite_all(texts) == [None, "We use the old mill."]


def test_a_text_fails_only_if_none_of_its_sentences_is_answered(server):
    server.answer = lambda prompt: Answer(remove_ai_words(prompt), finished="Spain" not in prompt)
    partly, failed = build_sentence_humanizer(server).rewrite_all(
        [f"We utilize the old farm. {SENTENCE}", SENTENCE]
    )
    assert partly == f"We use the old farm. {SENTENCE}"
    assert repr(failed) == "FailedGeneration('cut off')"


def test_sentence_checks_are_refused_for_whole_texts(server):
    with pytest.raises(ArenaError, match="by_sentence"):
        build("humanizer", Spec("prompt", llm=server.name(), max_edit=2))


def test_a_rewrite_and_its_sentence_must_entail_each_other(server, monkeypatch):
    neural = pytest.importorskip("arena.toolkit.neural")

    def predict_nli(model, pairs):
        return {"entailment": [float(set(b.split()) <= set(a.split())) for a, b in pairs]}

    monkeypatch.setattr(neural, "predict_nli", predict_nli)
    swaps = {
        "We sell old farms.": "We sell farms.",
        "We buy mills.": "We buy old mills.",
        "We dig and build here.": "We build and dig here.",
    }
    server.answer = swaps.get
    assert (
        build_sentence_humanizer(server, nli="any").rewrite(" ".join(swaps))
        == "We sell old farms. We buy mills. We build and dig here."
    )


def answer_rewrite_prompt(prompt):
    """It writes plainly only when told to use short words."""
    text = prompt.split("\n\n")[-1].removeprefix("Original: ").removesuffix("\nRewrite:")
    return remove_ai_words(text) if "short, common" in prompt or "magic" in prompt else text


def play_evolve(play, server, settings=None, **overrides):
    server.answer = lambda prompt: (
        "Idea\n```prompt\nUse magic.\n\n{text}\n```"
        if "# Your task" in prompt
        else answer_rewrite_prompt(prompt)
    )
    researcher = {"name": "evolve", "rewriter": server.name(), "population": 4, "texts": 1} | overrides
    evader = {
        "name": "autoresearch",
        "researcher": researcher,
        "validation": 2,
        "confirmation": 6,
        "target": 0.4,
    }
    small = {"split.groups": 200, "split.practice": 0.3, "split.test": 0.06}
    return play(small | (settings or {}), detectors=["supervised"], evader=evader)


def test_evolve_finds_the_part_that_works_and_keeps_scored_texts_out_of_its_examples(play, server, tmp_path):
    results = play_evolve(play, server)
    assert "short, common" in (tmp_path / "run-0/lanes/supervised/round-1/move.json").read_text()
    assert get_metric(results, "ai_recall", round=1, stage="released") < 0.6
    shown = find_group_names(
        example for p in server.prompts for example in re.findall(r"Original: .*\nRewrite: .+", p)
    )
    assert shown
    assert not shown & find_group_names(prompt.split("\n\n")[-1] for prompt in server.prompts)


def test_evolve_starts_from_a_seeder_and_halves_its_population(play, server, tmp_path):
    play_evolve(play, server, {"budget.trials": 1}, seeder={"name": "llm", "llm": server.name()})
    table = json.loads(
        (tmp_path / "run-0/lanes/supervised/round-1/workspace/generations/001.json").read_text()
    )
    assert [row["texts"] for row in table] == [2, 2, 1, 1]
    assert table[0]["pipeline"].startswith("Use magic.")


@pytest.mark.parametrize(("queries", "trials"), [(11, 0), (13, 1)])
def test_evolve_shrinks_to_the_queries_left(play, server, tmp_path, queries, trials):
    play_evolve(play, server, {"budget.queries": queries, "budget.trials": 1})
    assert read_events(tmp_path / "run-0", "evader.stopped")[0]["trials"] == trials


def test_evolve_forecasts_more_for_more_generations(server):
    researcher = build("researcher", Spec("evolve", rewriter=server.name(options="price=1/1")))
    none, some = (sum(f.cost.usd for f in researcher.forecast(Workload(n, 64, 100))) for n in (0, 2))
    assert some == pytest.approx(3 * none) and none > 0  # a generation rewrites 64 texts


def make_sentence(rng, swaps=STYLE[:2]):
    return f"We {rng.choice(swaps)[1]} the {rng.choice(TOPICS[:8])} of {rng.choice(TOPICS[8:12])}."


@pytest.fixture(scope="module")
def copying_model(tmp_path_factory, tokenizer):
    """A tiny Llama that copies a sentence. Only one sample in three has the plain word."""
    pytest.importorskip("peft")
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
    model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(tokenizer), eos_token_id=3, **sizes))
    rng, optimizer = random.Random(0), torch.optim.Adam(model.parameters(), 1e-2)
    for step in range(200):
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 - step / 200)
        sources = [make_sentence(rng) for _ in range(15)]
        chats = [
            f"Say this in plain words: {s} {s if n % 3 else remove_ai_words(s)} [SEP]"
            for n, s in enumerate(sources)
        ]
        ids = torch.tensor(tokenizer(chats, add_special_tokens=False)["input_ids"])
        model(ids, labels=ids).loss.backward()
        optimizer.step(), optimizer.zero_grad()
    directory = tmp_path_factory.mktemp("copying_model")
    model.save_pretrained(directory), tokenizer.save_pretrained(directory)
    return str(directory)


@pytest.fixture
def play_finetune(play, copying_model):
    rng = random.Random(0)
    texts = [" ".join(make_sentence(rng) for _ in range(5)) for _ in range(120)]
    sides = [
        (n, label, t)
        for n, ai in enumerate(texts)
        for label, t in (("ai", ai), ("human", remove_ai_words(ai)))
    ]
    corpus = pd.DataFrame(sides, columns=["group", "label", "text"])

    def play_finetune(settings=None, rounds=1, **overrides):
        evader = {
            "name": "finetune",
            "model": copying_model,
            "nli": "",
            "learning_rate": 6e-3,
            "validation": 3,
        } | overrides
        # With so few words, any plain text copies a human one.
        rules = {
            "split.practice": 0.6,
            "split.calibration": 0.1,
            "split.join_similar": False,
            "gate.mode": "report",
        }
        return play(
            rules | (settings or {}), corpus=corpus, rounds=rounds, detectors=["supervised"], evader=evader
        )

    return play_finetune


def get_recall(results):
    return get_metric(results, "ai_recall", round=1, stage="released")


def test_finetune_learns_from_the_pairs_alone(play_finetune):
    assert get_recall(play_finetune(pairs=0, steps=0)) == 1
    assert get_recall(play_finetune(steps=0)) == 0


@pytest.mark.parametrize("surrogate", [None, "supervised"])
def test_finetune_learns_from_its_own_drafts(play_finetune, surrogate, tmp_path):
    assert get_recall(play_finetune(pairs=0, drafts=6, surrogate=surrogate)) == 0
    assert (read_events(tmp_path / "run-0", "moved")[0]["queries"] == 0) == bool(surrogate)


def test_finetune_continues_from_its_adapter_and_resumes_exactly_in_a_moved_run(play_finetune, tmp_path):
    whole = play_finetune(rounds=2, drafts=1)
    run = (tmp_path / "run-0").rename(tmp_path / "moved")
    [first], [second] = (
        list(run.glob(f"lanes/*/round-{n}/workspace/*/*.safetensors")) or [None] for n in (1, 2)
    )
    assert first and (second is None or second.parent.name != "lora-0")  # the pairs are not learnt again
    move = run / "lanes/supervised/round-2/move.json"
    before = move.read_text()
    assert "local:{run}/" in before
    shutil.rmtree(move.parent)
    pd.testing.assert_frame_equal(arena.resume(run), whole)
    assert move.read_text() == before


@pytest.mark.gpu
def test_finetune_learns_on_a_gpu(request):
    torch = pytest.importorskip("torch")
    if not (torch.cuda.is_available() or torch.backends.mps.is_available()):
        pytest.skip("no GPU")
    assert get_recall(request.getfixturevalue("play_finetune")()) == 0


def test_evolve_passes_the_conformance_kit(server):
    settings = {"rewriter": server.name(), "population": 2, "texts": 1}
    server.answer = answer_rewrite_prompt
    assert "failed" not in set(arena.check("evolve", settings=settings).outcome)
