import random
import shutil
import sys

import numpy as np
import pytest
from support import ROOT, generate_text, get_metric

from arena import ArenaError, Backbone, Spec, Term
from arena.core.players.registry import build, resolve_spec
from arena.detectors.batching import draw_training_steps, pack_windows
from arena.detectors.folds import assign_folds
from arena.eval.release import Release
from arena.eval.training import train
from arena.game.devices import estimate_lane_megabytes, list_gpu_slots
from arena.game.scenario import Scenario
from arena.game.scenario_loader import load_scenario_tree
from arena.toolkit import NEURAL
from arena.toolkit.text import split_scorable_sentences


def make_texts(count, ai, seed):
    rng = random.Random(seed)
    return [generate_text(rng, seed * 1000 + index, ai) for index in range(count)]


def make_shifted_texts(count, seed):
    """Return AI texts of a new distribution: human words, with one marker word."""
    return [text.replace(" and ", " plus ") for text in make_texts(count, False, seed)]


def train_detector(spec, batch):
    detector = build("detector", spec, seed=1)
    detector.fit(make_texts(150, False, 1), make_texts(150, True, 2))
    detector.adapt(batch)
    return detector


def compute_recalls(detector, human, ai):
    return (detector.score(human) < 0.5).mean(), (detector.score(ai) >= 0.5).mean()


@pytest.fixture(params=["ngram", "encoder"])
def backbone(request):
    if request.param == "ngram":
        return "ngram"
    return {"name": request.getfixturevalue("tiny_encoder"), "learning_rate": 3e-3, "precision": "float32"}


@pytest.mark.parametrize(
    "method",
    [{"name": "supervised"}] + [{"name": n, "positive": p} for n in ("pu", "pnu") for p in ("human", "ai")],
    ids=lambda method: "-".join(method.values()),
)
def test_each_method_learns_and_scores_the_same_after_loading(method, backbone, tmp_path):
    spec = Spec(**method, backbone=backbone, epochs=6)
    detector = train_detector(spec, make_texts(150, False, 3) + make_texts(150, True, 4))
    human, ai = make_texts(100, False, 5), make_texts(100, True, 6)
    assert np.mean(compute_recalls(detector, human, ai)) > 0.85

    detector.save(tmp_path)
    loaded = build("detector", spec)
    loaded.load(tmp_path)
    individual_scores = [loaded.score([text])[0] for text in reversed(ai[:20])]
    np.testing.assert_allclose(individual_scores[::-1], detector.score(ai[:20]), atol=1e-5)


@pytest.mark.parametrize("fixture_name", ["tiny_encoder", "tiny_modernbert"])
def test_ttt_adapts_the_encoder_to_the_batch_and_keeps_the_classifier_head(request, fixture_name, tmp_path):
    backbone = {"name": request.getfixturevalue(fixture_name), "learning_rate": 3e-3, "precision": "float32"}
    spec = Spec("ttt", backbone=backbone, masked_lm_weight=0.01)
    detector, human, ai = build("detector", spec, seed=1), make_texts(50, False, 5), make_texts(50, True, 6)

    def save_weights(name):
        from safetensors.numpy import load_file

        (tmp_path / name).mkdir()
        detector.save(tmp_path / name)
        return load_file(tmp_path / name / "0" / "model.safetensors")

    detector.fit(make_texts(80, False, 1), make_texts(80, True, 2))
    assert np.mean(compute_recalls(detector, human, ai)) > 0.85
    scores_before, weights_before = detector.score(ai), save_weights("fitted")
    detector.adapt(make_shifted_texts(10, 3))
    changed = {key for key, value in save_weights("adapted").items() if (value != weights_before[key]).any()}
    assert changed == {key for key in weights_before if key.startswith(("distilbert.", "model."))}
    assert (detector.score(ai) != scores_before).any()
    loaded = build("detector", spec)
    loaded.load(tmp_path / "adapted")
    assert loaded.score(ai) == pytest.approx(detector.score(ai), abs=1e-5)


def test_ttt_refuses_a_backbone_that_is_not_a_language_model():
    with pytest.raises(ArenaError, match="ngram"):
        build("detector", Spec("ttt", backbone="ngram"))


@pytest.mark.parametrize("name", ["pu", "pnu"])
def test_adapting_catches_a_shift_that_the_frozen_detector_misses(name):
    batch, human, new = (
        make_texts(200, False, 3) + make_shifted_texts(100, 4),
        make_texts(100, False, 5),
        make_shifted_texts(100, 6),
    )
    assert compute_recalls(train_detector(Spec("supervised"), batch), human, new)[1] < 0.2
    adapted = train_detector(Spec(name), batch)
    assert min(compute_recalls(adapted, human, new)) > 0.9
    assert adapted.alpha == pytest.approx(2 / 3, abs=0.15)  # BBE's own slack at this size is 0.19


def test_a_batch_of_the_known_texts_leaves_nothing_to_train_on_and_does_not_crash():
    detector = build("detector", Spec("pu"))
    detector.fit(["We help the farm."] * 40, [])
    detector.adapt(["We help the farm."] * 40)
    assert detector.alpha == 1
    assert np.isfinite(detector.score(["We help the farm.", "", "\u200b"])).all()


def test_a_memorising_backbone_estimates_an_all_human_batch_as_human():
    assert train_detector(Spec("pu"), make_texts(300, False, 3)).alpha > 0.8


@pytest.mark.parametrize("name", ["supervised", "pu"])
def test_a_document_model_has_a_separate_threshold_for_sentences(name, tmp_path):
    """Short AI documents teach the model that any short text is AI."""
    rng = random.Random(0)

    def make_documents(count, ai):
        words = [f"w{index}" for index in range(300)]
        sentences = (" ".join(["We", *rng.sample(words, 7)]) + "." for _ in range(10**6))
        return [" ".join(next(sentences) for _ in range(3 if ai else 12)) for _ in range(count)]

    detector = build("detector", Spec(name))
    train(detector, make_documents(200, False), make_documents(200, True), make_documents(200, True))
    detector.save(tmp_path)
    (loaded := build("detector", Spec(name))).load(tmp_path)
    human = make_documents(50, False)
    sentences = [sentence for text in human for sentence in split_scorable_sentences(text)]
    release = Release(name, loaded, [], [], fpr=None)
    assert release.flag_texts(human).mean() < 0.1
    assert (release.score_texts(sentences) >= 0.5).mean() > 0.9
    assert (flags := release.flag_texts(sentences, "sentence")).mean() < 0.65
    p_ai = release.get_decision_threshold("sentence").probability(release.score_texts(sentences))
    assert list(p_ai >= 0.5) == list(flags)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["5", "7", "5", "5"]),
        ({"processes_per_gpu": 1}, ["5", "7"]),
        ({"gate.nli": True}, ["5", "7"]),
        ({"detector.backbone.device": "cuda:1"}, [None]),
    ],
)
def test_processes_share_gpus_as_far_as_their_declared_memory_allows(
    tiny_encoder, monkeypatch, settings, expected
):
    import torch

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    monkeypatch.setattr("arena.detectors.finetuning.select_device", lambda _: torch.device("cpu"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: ([80e9, 5e9][index], 80e9))
    settings = {"detectors": ["pu"], "detector.backbone": tiny_encoder, "processes_per_gpu": 3} | settings
    scenario = Scenario.model_validate(load_scenario_tree("quickstart", settings))
    assert list_gpu_slots(scenario, sum(estimate_lane_megabytes(scenario))) == expected


def test_pu_declares_that_it_needs_no_ai_labels():
    assert build("detector", Spec("pu")).labels == ("human",)
    assert build("detector", Spec("pu", positive="ai")).labels == ("ai",)


@pytest.mark.parametrize("seed", range(3))
def test_a_group_and_copies_of_a_text_share_a_fold(seed):
    human, ai, batch = ([f"{kind}{n}" for n in range(40)] for kind in "hab")
    groups = {text: int(text[1:]) for text in human + ai}
    folds = assign_folds({"human": human, "ai": ai[::-1], "batch": batch * 2 + human}, groups, seed)
    assert list(folds["ai"]) == list(folds["human"][::-1])
    assert list(folds["batch"]) == [*folds["batch"][:40]] * 2 + [*folds["human"]]
    assert list(np.bincount(folds["human"])) == list(np.bincount(folds["batch"][:40])) == [10] * 4


@pytest.mark.parametrize("name", ["pu", "pnu"])
def test_a_window_adds_up_small_batches_and_then_forgets_them(name):
    known, memory = (make_texts(150, False, 1), make_texts(150, True, 2)), {}
    batches = [
        make_texts(20, False, 10) + make_shifted_texts(60, 20),
        *(make_texts(30, False, 11 + n) for n in range(3)),
    ]
    recall = []
    for batch in batches:
        detector = train(build("detector", Spec(name, window=3)), *known, batch, memory=memory)
        recall.append(compute_recalls(detector, known[0], make_shifted_texts(100, 6))[1])
    assert min(recall[:3]) > 0.95 > 0.8 > recall[3]
    assert memory == {"batches": batches[2:]}
    assert detector.remembers

    default = train(build("detector", Spec(name)), *known, batches[0], memory=(untouched := {}))
    assert (default.remembers, untouched) == (False, {})


class SortsToEncode(Backbone):
    def encode(self, texts):
        texts.sort()
        return np.array(texts, object)

    def predict(self, features):
        return np.array([len(text) % 7 / 7 for text in features])

    train = save = load = lambda self, _: None


class SortsToPredict(SortsToEncode):
    def encode(self, texts):
        return np.array(texts, object)

    def predict(self, features):
        features.sort()
        return super().predict(features)


@pytest.mark.parametrize("name", ["supervised", "pu"])
@pytest.mark.parametrize("method", ["encode", "predict"])
def test_a_backbone_that_sorts_its_input_is_refused(name, method):
    spec = Spec(name, backbone=f"{__file__}:SortsTo{method.title()}")
    with pytest.raises(ArenaError, match=rf"{method}\(\) reordered its input"):
        train_detector(spec, make_texts(20, True, 3)).score(make_texts(20, True, 4))


def test_a_detector_needs_what_its_backbone_needs(tiny_encoder):
    assert build("detector", Spec("pu")).needs == ()
    assert build("detector", Spec("pu", backbone=tiny_encoder)).needs == (NEURAL,)


@pytest.mark.parametrize("seed", range(2))
def test_the_encoder_scores_as_the_plain_loop_does_after_all_of_ted(
    tiny_encoder, tmp_path, monkeypatch, seed
):
    """Without dropout, and on one split, the two differ only by rounding."""
    from transformers import AutoConfig

    monkeypatch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    from accuracy import Case, train_and_score

    dropout_settings = dict.fromkeys(("dropout", "attention_dropout", "seq_classif_dropout"), 0.0)
    shutil.copytree(tiny_encoder, model := str(tmp_path / "model"))
    AutoConfig.from_pretrained(model, **dropout_settings).save_pretrained(model)
    batch, test = (
        make_texts(30, False, 3) + make_texts(40, True, 4),
        make_texts(10, False, 5) + make_texts(10, True, 6),
    )
    case = Case(make_texts(50, False, 1), [], batch, test, np.arange(20) >= 10)
    plain, scores = (
        train_and_score(v, model, case, seed, 2e-3) for v in ("plain", "precision=float32,device=cpu")
    )
    assert np.ptp(plain) > 0.3
    assert scores == pytest.approx(plain, abs=0.005)


def test_the_encoders_defaults_are_the_papers_recipe():
    pytest.importorskip("torch")
    settings = resolve_spec("detector", Spec("pu", backbone="distilbert/distilbert-base-uncased")).settings
    recipe = {
        "name": "encoder",
        "learning_rate": 1e-5,
        "weight_decay": 0.01,
        "batch_size": 8,
        "transliterate": True,
    }
    assert settings["backbone"].items() >= recipe.items()
    assert settings["epochs"] == 3


def test_an_encoder_reads_all_of_a_long_text(tiny_encoder):
    encoder = build("backbone", Spec("encoder", model=tiny_encoder))
    opening = "We help the farma " * 40
    first, second = encoder.predict(encoder.encode([opening + "assist " * 30, opening + "use " * 30]))
    assert first != second


def test_a_model_fetches_no_kernels_from_the_hub(tiny_encoder):
    from transformers import AutoModel

    from arena.models.neural import load_model

    assert load_model(tiny_encoder, AutoModel).train().use_kernels is False


def test_an_mxfp4_model_is_dequantized_because_its_kernels_come_from_the_hub(tiny_llm, tmp_path, monkeypatch):
    from transformers import AutoConfig, AutoModelForCausalLM

    from arena.models.neural import load_model

    config = AutoConfig.from_pretrained(tiny_llm)
    config.quantization_config = {"quant_method": "mxfp4"}
    config.save_pretrained(shutil.copytree(tiny_llm, tmp_path / "model"))
    quantizer = "transformers.quantizers.quantizer_mxfp4.Mxfp4HfQuantizer"
    dequantize_flags = []
    monkeypatch.setattr(
        f"{quantizer}.validate_environment",
        lambda self, **_: dequantize_flags.append(self.quantization_config.dequantize),
    )
    load_model(str(tmp_path / "model"), AutoModelForCausalLM)
    assert dequantize_flags == [True]


def test_a_missing_model_is_one_clear_error(tiny_encoder, tmp_path):
    with pytest.raises(ArenaError, match="Cannot load the model"):
        build("detector", Spec("pu", backbone=str(tmp_path)))


def test_a_game_plays_with_an_encoder(play, tiny_encoder):
    results = play(
        {"detector.backbone": tiny_encoder, "detector.backbone.learning_rate": 3e-3}, detectors=["pu"]
    )
    assert get_metric(results, "auc", round=0) > 0.9


@pytest.mark.parametrize("seed", range(5))
def test_an_epoch_takes_each_row_once_until_the_shorter_side_runs_out(seed):
    rng = np.random.default_rng(seed)

    def make_term(count, oversampled=False):
        rows = ([np.full(rng.integers(3, 60), row)] for row in range(count))
        return Term(np.fromiter(rows, object, count), "ai", 0.25, oversampled)

    steps = draw_training_steps([make_term(100), make_term(300), make_term(7, oversampled=True)], 8, rng)
    rows = [[window[0] for step in steps for window in step[side]] for side in range(3)]
    assert [len(side) for side in rows] == [100] * 3
    assert [len(set(side)) for side in rows] == [100, 100, 7]


@pytest.mark.parametrize("packing", ["tight", "fixed_width"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", ["DistilBert", "Bert", "Roberta", "XLMRoberta", "Electra"])
def test_packed_texts_get_the_logits_that_they_get_alone(family, attention, packing):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    from arena.models.speedups import compute_packed_logits, optimize_network

    sizes = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        **sizes, max_position_embeddings=22, initializer_range=0.3
    )
    torch.manual_seed(0)
    network = transformers.AutoModelForSequenceClassification.from_config(
        config, attn_implementation=attention
    )
    rng = np.random.default_rng(0)
    windows = [rng.integers(2, 50, size) for size in (20, *rng.integers(1, 20, 15))]
    alone = torch.cat([network.eval()(torch.tensor(window)[None]).logits for window in windows])
    packed = pack_windows(windows, config.pad_token_id, packing)
    assert len(packed.ids) < len(windows)
    joint = compute_packed_logits(optimize_network(network), *map(torch.tensor, packed))
    torch.testing.assert_close(joint, alone, atol=1e-4, rtol=0)


def test_length_batches_hold_every_row_once_within_the_token_limit():
    pytest.importorskip("torch")
    from arena.models.neural import batch_by_length

    windows = [np.zeros(size) for size in np.random.default_rng(0).integers(1, 80, 200)]
    buckets = batch_by_length(windows, 256)
    assert sorted(np.concatenate(buckets)) == list(range(200))
    assert all(len(rows) * max(len(windows[row]) for row in rows) <= 256 for rows in buckets)


@pytest.mark.parametrize("name", ["supervised", "ttt"])
def test_the_loss_never_reads_a_tensors_values_which_a_cuda_graph_forbids(tiny_encoder, name):
    """Tensors on the meta device have no values."""
    import torch

    fine_tuner = build("detector", Spec(name, backbone=tiny_encoder)).build_backbone(0).fine_tuner
    terms = [
        Term(fine_tuner.tokenizer.encode(make_texts(8, False, 1)), label, 0.5) for label in ("human", "ai")
    ]
    [step] = draw_training_steps(terms, 8, np.random.default_rng(0))
    fine_tuner._device = torch.device("meta")
    inputs = [torch.from_numpy(array).to("meta") for array in fine_tuner._build_inputs(terms, step)]
    network = fine_tuner._get_trained_modules().train().bfloat16()
    fine_tuner._compute_loss(*inputs).backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_the_overlapped_optimizer_takes_adamws_steps_in_float32(monkeypatch):
    torch = pytest.importorskip("torch")
    from arena.detectors import optimizer

    monkeypatch.setattr(optimizer, "_SHARD_SIZE", 10)
    torch.manual_seed(0)
    initial, gradients = torch.randn(4, 3, 3), torch.randn(4, 3, 3).bfloat16()
    actual, expected = ([torch.nn.Parameter(matrix.clone()) for matrix in initial] for _ in range(2))
    overlapped = optimizer.OverlappedAdamW(actual, lr=1e-5, weight_decay=0)
    reference = torch.optim.AdamW(expected, lr=1e-5, weight_decay=0)
    for _ in range(5):  # the loss leaves the last parameter out
        with overlapped.use_working_weights():
            overlapped.minimize_loss((torch.stack(actual[:3]) * gradients[:3]).sum())
        (torch.stack(expected[:3]) * gradients[:3]).sum().backward()
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(torch.stack(actual), torch.stack(expected), atol=1e-6, rtol=0)


def test_ngram_learns_chinese_and_a_model_saved_without_characters_keeps_its_tokens(tmp_path):
    rng = random.Random(0)

    def make_chinese_texts(count, marker):
        return ["".join(rng.sample([*"我们今天去学校看书写字", marker], 12)) + "。" for _ in range(count)]

    detector = train(
        build("detector", Spec("supervised")), make_chinese_texts(60, "但是"), make_chinese_texts(60, "然而")
    )
    assert (
        min(compute_recalls(detector, make_chinese_texts(50, "但是"), make_chinese_texts(50, "然而"))) > 0.95
    )

    model, run = build("backbone", Spec("ngram")), "我们今天去学校"
    np.savez(tmp_path / "weights.npz", columns=[0], weights=[0.0], bias=0.0)
    assert model.encode([run]).nnz == 16
    model.load(tmp_path)
    assert model.encode([run]).nnz == model.encode(["word"]).nnz == 4


def test_ngram_finds_scikit_learns_solution():
    from sklearn.linear_model import LogisticRegression

    from arena.detectors.ngram import _fit_logistic

    rows = build("backbone", Spec("ngram")).encode(make_texts(40, False, 1) + make_texts(20, True, 2))
    rows, is_ai = rows[:, np.unique(rows.indices)], np.arange(60) >= 40
    row_weights = np.where(is_ai, 1.5, 0.75)
    expected = LogisticRegression(alpha=0.1, solver="lbfgs", tol=2e-4).fit(rows, is_ai, row_weights)
    parameters = _fit_logistic(rows, is_ai, row_weights, 10)
    assert parameters == pytest.approx([*expected.coef_[0], *expected.intercept_])


def test_ngram_features_do_not_depend_on_the_cache(monkeypatch):
    model, batch = build("backbone", Spec("ngram")), make_texts(20, True, 77)
    expected = model.encode(batch)
    assert (model.encode([batch[3], "unseen", batch[0]])[[0, 2]] != expected[[3, 0]]).nnz == 0
    monkeypatch.setattr("arena.detectors.ngram._MAX_CACHED_HASHES", 10)
    assert (model.encode(batch) != expected).nnz == 0


def test_ngram_learns_the_same_from_terms_encoded_apart():
    human, ai = make_texts(40, False, 1), make_texts(40, True, 2)
    separate_model, joint = (build("backbone", Spec("ngram")) for _ in range(2))
    both = joint.encode(human + ai)
    separate_model.train(
        [Term(separate_model.encode(human), "human", 0.5), Term(separate_model.encode(ai), "ai", 0.5)]
    )
    joint.train([Term(both[np.arange(40)], "human", 0.5), Term(both[np.arange(40, 80)], "ai", 0.5)])
    assert separate_model.predict(both) == pytest.approx(joint.predict(both))
