"""Tests that need a GPU. Run them with `pytest -m gpu`."""

import random
import shutil

import numpy as np
import pytest
from support import generate_text

from arena import Spec
from arena.core.players.registry import build
from arena.eval.training import train
from arena.runs.executor import execute_jobs

torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not (torch.cuda.is_available() or torch.backends.mps.is_available()), reason="no GPU"),
]


def make_texts(count, ai, seed):
    rng = random.Random(seed)
    return [generate_text(rng, seed * 1000 + index, ai) for index in range(count)]


def train_detector(name="supervised", unit=None, **backbone):
    settings = {"masked_lm_weight": 0.01} if name == "ttt" else {}  # the encoder is not pretrained
    detector = build(
        "detector", Spec(name, backbone=Spec("encoder", **backbone), unit=unit, **settings), seed=1
    )
    return train(
        detector,
        make_texts(150, False, 1),
        make_texts(150, True, 2),
        make_texts(150, False, 3) + make_texts(150, True, 4),
    )


@pytest.mark.parametrize("name", ["supervised", "pnu", "ttt"])
@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("lacks_bfloat16", [False, True])
def test_mixed_precision_learns_and_scores_the_same_on_a_cpu(
    tiny_encoder, name, graphs, lacks_bfloat16, monkeypatch, tmp_path
):
    if lacks_bfloat16:  # float16 and a gradient scaler
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    detector = train_detector(name, model=tiny_encoder, learning_rate=3e-3, cuda_graphs=graphs)
    test = make_texts(100, False, 5) + make_texts(100, True, 6)
    scores = detector.score(test)
    assert min((scores[:100] < 0.5).mean(), (scores[100:] >= 0.5).mean()) > 0.8
    detector.save(tmp_path)
    on_cpu = build("detector", Spec(name, backbone=Spec("encoder", model=tiny_encoder, device="cpu")))
    on_cpu.load(tmp_path)
    assert on_cpu.score(test) == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("unit", ["sentence", "document"])
@pytest.mark.parametrize("size", [8, 48])
def test_a_gpu_takes_the_same_steps_as_a_cpu_with_graphs_or_without(tiny_encoder, unit, size, tmp_path):
    dropout_settings = dict.fromkeys(("dropout", "attention_dropout", "seq_classif_dropout"), 0.0)
    shutil.copytree(tiny_encoder, directory := tmp_path / "model")
    transformers.AutoConfig.from_pretrained(directory, **dropout_settings).save_pretrained(directory)
    settings = {"model": str(directory), "learning_rate": 1e-3, "precision": "float32", "batch_size": size}
    cpu, eager, replayed = (
        train_detector(unit=unit, **settings, **variant).score(
            make_texts(25, False, 5) + make_texts(25, True, 6)
        )
        for variant in ({"device": "cpu"}, {"cuda_graphs": False}, {"cuda_graphs": True})
    )
    for scores in (eager, replayed):
        assert np.abs(scores - cpu).max() < 0.02 * np.ptp(cpu)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
@pytest.mark.parametrize("name", ["pu", "ttt"])
def test_recurring_steps_are_replayed_from_a_few_graphs(tiny_encoder, name, monkeypatch):
    replayed, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replayed.append(graph) or replay(graph))
    train_detector(name, model=tiny_encoder, cuda_graphs=True)
    assert len(replayed) > 100
    assert len(set(replayed)) < 10


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
@pytest.mark.parametrize("sweep_settings", [{}, {"sweep.seeds": 2}], ids=["lanes", "cells"])
def test_processes_that_share_a_gpu_give_the_results_of_one(play, tiny_encoder, sweep_settings, monkeypatch):
    from arena.game import lane_scheduler
    from arena.game.sweep import workers

    worker_counts = []

    def record_workers(jobs, worker_count, *arguments):
        worker_counts.append(worker_count)
        return execute_jobs(jobs, worker_count, *arguments)

    for module in (lane_scheduler, workers):
        monkeypatch.setattr(module, "execute_jobs", record_workers)
    settings = {"detector.backbone": tiny_encoder, "detector.backbone.learning_rate": 3e-3} | sweep_settings
    alone, shared = (
        play(settings | {"processes_per_gpu": count}, detectors=["supervised", "pu"], rounds=0)
        for count in (1, 2)
    )
    assert worker_counts == [2 if sweep_settings else 1]
    assert list(shared.query("metric == 'auc'").value) == pytest.approx(
        list(alone.query("metric == 'auc'").value), abs=0.03
    )


def test_modernbert_learns(tiny_modernbert):
    detector = train_detector(model=tiny_modernbert, learning_rate=3e-3, cuda_graphs=True)
    assert (detector.score(make_texts(50, False, 5)) < 0.5).mean() > 0.8
    assert (detector.score(make_texts(50, True, 6)) >= 0.5).mean() > 0.8


def test_embeddings_match_the_cpus(tiny_encoder, monkeypatch):
    from arena.models import neural
    from arena.models.embedding import embed_texts

    on_gpu = embed_texts(tiny_encoder, batch := make_texts(40, True, 1))
    assert neural.load_frozen_model(tiny_encoder, transformers.AutoModel).device.type != "cpu"
    monkeypatch.setattr(neural, "select_device", lambda _: torch.device("cpu"))
    np.testing.assert_allclose(on_gpu, embed_texts(tiny_encoder, batch), atol=1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("half", 0.05)])
def test_zero_shot_scores_match_the_cpus_alone_or_in_a_batch(tiny_llm, other_llm, precision, tolerance):
    gpu, cpu = (
        build("detector", Spec("binoculars", performer=tiny_llm, observer=other_llm, **settings))
        for settings in ({"precision": precision}, {"device": "cpu"})
    )
    scores = gpu.score(batch := make_texts(20, True, 1))
    assert scores == pytest.approx(cpu.score(batch), abs=tolerance)
    assert scores == pytest.approx([gpu.score([text])[0] for text in batch], abs=1e-4)


def test_local_decoding_matches_transformers(tiny_llm):
    from arena.models.llm import Request
    from arena.models.llm.decoding import Generation, select_decoder
    from arena.models.neural import select_device

    load = transformers.AutoModelForCausalLM.from_pretrained
    model, reference_model = (load(tiny_llm, use_kernels=False).to(select_device()) for _ in range(2))
    torch.manual_seed(0)
    prompts = [[2, 4, 5, *torch.randint(4, 70, (length,)).tolist()] for length in range(1, 90, 6)]
    stop = list(range(3, 9))
    rows = [Generation(prompt, Request("", 20, temperature=0), stop) for prompt in prompts]
    for _ in select_decoder(model)(model, rows):
        pass
    for prompt, row in zip(prompts, rows, strict=True):
        ids = torch.tensor([prompt], device=reference_model.device)
        output = reference_model.generate(ids, max_new_tokens=20, do_sample=False, eos_token_id=stop)
        expected = output[0, len(prompt) :].tolist()
        assert row.output == (expected[:-1] if expected[-1] in stop else expected)


def test_a_local_llm_runs_on_the_gpu_in_16_bits_and_is_seeded(tiny_llm):
    from arena.models.llm import Request, load_llm

    llm = load_llm(f"local:{tiny_llm}")
    requests = [Request("We help the farma " * n, 150, temperature=2, seed=n) for n in range(1, 13)]
    replies = llm.generate(requests)
    assert (llm.model.device.type, llm.model.dtype.itemsize) in {("cuda", 2), ("mps", 2)}
    assert replies == load_llm(f"local:{tiny_llm}").generate(requests)
    assert len({reply.text for reply in replies}) > 3
