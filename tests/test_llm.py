import shutil

import pytest
from servers import Answer

from arena import ArenaError, Spec
from arena.core import progress
from arena.core.context import use_context
from arena.core.meter import Meter
from arena.core.players.registry import build
from arena.models.llm import Reply, Request, load_llm, run_pipeline
from arena.toolkit import NEURAL


@pytest.fixture(scope="module")
def tiny_gpt_oss(tmp_path_factory, tokenizer):
    """It has attention sinks, a sliding window and experts, and no SDPA."""
    import torch
    from transformers import AutoModelForCausalLM, GptOssConfig

    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 8, "sliding_window": 16}
    counts = {
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "num_local_experts": 4,
    }
    config = GptOssConfig(vocab_size=len(tokenizer), initializer_range=0.5, eos_token_id=3, **sizes, **counts)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(directory := tmp_path_factory.mktemp("gpt-oss"))
    tokenizer.save_pretrained(directory)
    return str(directory)


@pytest.mark.parametrize(("directory", "packed"), [("tiny_llm", True), ("tiny_gpt_oss", False)])
def test_the_decoders_match_transformers(request, monkeypatch, directory, packed):
    directory = request.getfixturevalue(directory)
    import torch
    from transformers import AutoModelForCausalLM

    from arena.models.llm import decoding

    monkeypatch.setattr(decoding, "MAX_ROWS", 5)  # so that slots are freed, moved and refilled
    model, reference_model = (AutoModelForCausalLM.from_pretrained(directory) for _ in range(2))
    assert decoding.select_decoder(model) == (decoding.decode_packed if packed else decoding.decode_padded)
    torch.manual_seed(0)
    prompts = [[2, 4, 5, *torch.randint(4, 70, (length,)).tolist()] for length in range(0, 90, 6)]
    prompts += [prompts[5], prompts[5], prompts[5][:9], [7]]
    endings = list(range(3, 9))
    rows = [decoding.Generation(prompt, Request("", 20, temperature=0), endings) for prompt in prompts]
    decode = decoding.decode_packed if packed else decoding.decode_padded
    assert sum(row.done for step in decode(model, rows) for row in step) == len(rows)
    for row in rows:
        output = reference_model.generate(
            torch.tensor([row.prompt]), max_new_tokens=20, do_sample=False, eos_token_id=endings
        )
        expected = output[0, len(row.prompt) :].tolist()
        assert (row.output, row.finished) == (
            (expected[:-1], True) if expected[-1] in endings else (expected, False)
        )
    assert len({len(row.output) for row in rows}) > 3


def test_samples_of_one_prompt_share_its_prefill(tiny_llm):
    llm, token_counts = load_llm(f"local:{tiny_llm}"), []
    hook = llm.model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: token_counts.append(ids[0].numel())
    )
    llm.generate([Request("We help " * 25, 1, seed=seed) for seed in range(8)])
    hook.remove()
    assert sum(token_counts) == 50 + 7


def test_gpt_oss_runs_locally(tiny_gpt_oss):
    with use_context(meter=(meter := Meter(tokens=10_000))):
        replies = load_llm(f"local:{tiny_gpt_oss}?effort=low").generate(
            [Request("We help the farma", 100, temperature=3, seed=seed) for seed in range(8)]
        )
    assert len({reply.text for reply in replies}) > 3
    assert 8 * 4 < meter.spent.tokens < 8 * 104


def test_an_overwritten_directory_is_another_model(tiny_llm, other_llm, tmp_path):
    requests = [Request("We help the farma", 200, temperature=2, seed=seed) for seed in range(6)]
    replies = []
    for directory in (tiny_llm, other_llm):
        shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
        replies.append(load_llm(f"local:{tmp_path}").generate(requests))
        assert replies[-1] == load_llm(f"local:{directory}").generate(requests)
    assert replies[0] != replies[1]


def test_a_local_model_reports_a_count_and_the_time_left_before_any_reply_ends(tiny_llm, monkeypatch):
    monkeypatch.setattr(progress, "_PROGRESS_INTERVAL_SECONDS", 0)
    reports = []
    with use_context(emit=lambda event: reports.append(event.model_dump())):
        load_llm(f"local:{tiny_llm}").generate([Request(f"We help {n}", 30, seed=n) for n in range(20)])
    counts = [fields["done"] for fields in reports if "seconds_left" in fields and fields["total"] == 20]
    assert len(counts) > 10
    assert counts == sorted(counts)
    assert counts[0] < counts[-1] == 20


def test_a_local_model_is_seeded_and_reports_its_failures(tiny_llm):
    model = load_llm(f"local:{tiny_llm}")
    requests = [Request("We help the farma", 200, temperature=2, seed=seed) for seed in range(12)]
    replies = model.generate(requests)
    assert replies == model.generate(requests[::-1])[::-1]
    assert len({reply.text for reply in replies}) > 3
    assert model.generate([Request("We help", 1, temperature=0)]) == [Reply(failure="cut off")]
    assert model.generate([Request("We " * 300, 10)]) == [Reply(failure="too long for the model")]


def test_the_prompt_humanizer_gives_text_or_the_reason_for_none(tiny_llm):
    humanizer = build("humanizer", Spec("prompt", llm=f"local:{tiny_llm}", prompts=["{text}"], temperature=2))
    attempts = humanizer.rewrite_all([f"We help the farma {index}" for index in range(40)])
    assert {type(attempt).__name__ for attempt in attempts} == {"str", "FailedGeneration"}
    with pytest.raises(ArenaError, match="where the text goes"):
        build("humanizer", Spec("prompt", llm="local:x", prompts=["Rewrite it."]))


def test_each_prompt_sees_only_the_last_output(server):
    server.answer = lambda prompt: Answer("two one.", finished="farma" not in prompt)
    replies = run_pipeline(
        load_llm(server.name()),
        ["A {x}\n{text}", "B\n{text}"],
        ["one two.", "a farma."],
        temperature=0,
        seed=0,
    )
    assert sorted(server.prompts) == ["A {x}\na farma.", "A {x}\none two.", "B\ntwo one."]
    assert replies == [Reply("two one."), Reply(failure="cut off")]


def test_a_researcher_with_a_local_rewriter_declares_that_it_needs_a_device():
    needs = [
        build("researcher", Spec("llm", llm="openai:a@http://127.0.0.1:1", rewriter=rewriter)).needs
        for rewriter in (None, "local:b")
    ]
    assert needs == [("an LLM",), ("an LLM", NEURAL)]


def test_a_lora_adapter_matches_its_merged_model(tiny_llm, tokenizer, tmp_path, monkeypatch):
    peft = pytest.importorskip("peft")
    import torch
    from transformers import AutoModelForCausalLM

    monkeypatch.setattr("arena.models.llm.local.select_fast_dtype", lambda device: torch.float32)
    config = peft.LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False, lora_alpha=64)
    tuned = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_llm), config)
    tuned.save_pretrained(tmp_path / "adapter")
    tuned.merge_and_unload().save_pretrained(tmp_path / "merged")
    for directory in ("adapter", "merged"):
        tokenizer.save_pretrained(tmp_path / directory)
    requests = [Request("We help the farma", 200, temperature=3, seed=seed) for seed in range(4)]
    directories = tmp_path / "adapter", tmp_path / "merged", shutil.copytree(tiny_llm, tmp_path / "base")
    adapter, merged, base = (load_llm(f"local:{directory}").generate(requests) for directory in directories)
    assert adapter == merged != base


def test_a_local_model_gets_the_system_message(tiny_llm):
    llm, token_counts = load_llm(f"local:{tiny_llm}"), []
    for system in (None, "We help " * 10):
        with use_context(meter=(meter := Meter())):
            llm.generate([Request("We help", 1, system=system)])
        token_counts.append(meter.spent.tokens)
    assert token_counts[1] - token_counts[0] > 10
