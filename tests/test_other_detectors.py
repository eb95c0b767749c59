import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import get_metric, make_corpus

from arena import ArenaError, Spec
from arena.core.players.registry import build
from arena.detectors.pretrained import find_ai_class

TEXT = "We help the vital farma and use each porte"


def build_detector(name, **settings):
    return build("detector", Spec(name, **settings))


def predict_next_tokens(model, text):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained(model)(text)["input_ids"]
    with torch.no_grad():
        rows = AutoModelForCausalLM.from_pretrained(model)(torch.tensor([ids])).logits[0].double().softmax(1)
    return ids[1:], rows.tolist()


def compute_reference_scores(scoring, reference):
    """Fast-DetectGPT's and Binoculars' formulas, term by term."""
    (tokens, p), (_, q) = (predict_next_tokens(model, TEXT) for model in (scoring, reference))
    observed = sum(math.log(row[token]) for row, token in zip(p[:-1], tokens, strict=True))
    means, variances = [], []
    for p_row, q_row in zip(p, q, strict=True):
        mu = sum(w * math.log(x) for x, w in zip(p_row, q_row, strict=True))
        means.append(mu)
        variances.append(sum(w * (math.log(x) - mu) ** 2 for x, w in zip(p_row, q_row, strict=True)))
    curvature = (observed - sum(means[:-1])) / math.sqrt(sum(variances[:-1]))
    return curvature, -observed / len(tokens) / np.mean(means)


def test_zero_shot_scores_match_their_formulas_and_the_models_cannot_be_swapped(tiny_llm, other_llm):
    expected, swapped = (
        compute_reference_scores(tiny_llm, other_llm),
        compute_reference_scores(other_llm, tiny_llm),
    )
    batch = [TEXT, "We help", TEXT * 3]
    scores = (
        build_detector("fast-detectgpt", scoring=tiny_llm, sampling=other_llm).score(batch)[0],
        build_detector("binoculars", performer=tiny_llm, observer=other_llm).score(batch)[0],
    )
    assert scores == pytest.approx(expected, abs=1e-4)
    assert all(abs(a - b) > 0.01 for a, b in zip(scores, swapped, strict=True))


def test_a_pair_may_differ_by_spare_tokens_but_not_by_ids(tiny_llm, other_llm, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = (
        AutoTokenizer.from_pretrained(other_llm),
        AutoModelForCausalLM.from_pretrained(other_llm),
    )
    tokenizer.add_tokens([f"<|extratoken_{n}|>" for n in range(143)])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for part in (tokenizer, model):
        part.save_pretrained(spare := str(tmp_path / "spare"))
    batch = [TEXT, f"{TEXT} <|extratoken_7|>"]
    for pair in ((tiny_llm, other_llm), (other_llm, tiny_llm)):
        without, with_spare = (
            build_detector("fast-detectgpt", scoring=first, sampling=second).score(batch)
            for first, second in (pair, [spare if name == other_llm else name for name in pair])
        )
        assert with_spare == pytest.approx(without, abs=1e-4)

    file = Path(spare, "tokenizer.json")
    file.write_text(file.read_text().replace('"each"', '"every"'))
    with pytest.raises(ArenaError, match="must share a tokenizer"):
        build_detector("fast-detectgpt", scoring=tiny_llm, sampling=spare).score(batch)


def test_a_large_model_runs_in_16_bits_and_no_score_depends_on_its_batch(tiny_llm, monkeypatch):
    batch = [TEXT, "We help the farma", TEXT * 3]
    full, half = (
        build_detector("fast-detectgpt", scoring=tiny_llm, precision=p) for p in ("float32", "half")
    )
    auto = build_detector("fast-detectgpt", scoring=tiny_llm)
    assert list(auto.score(batch)) == list(full.score(batch))
    monkeypatch.setattr("arena.detectors.likelihood._MAX_FLOAT32_PARAMETERS", 1000)
    assert list(auto.score(batch)) == [half.score([text])[0] for text in batch] != list(full.score(batch))
    assert half.score(batch) == pytest.approx(full.score(batch), rel=0.1)


def test_text_sampled_from_the_model_has_no_curvature_and_its_likeliest_text_has_much(tiny_llm):
    """Fast-DetectGPT's statistic is a z-score under the sampling model, and Binoculars' ratio is near 1."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_llm), AutoTokenizer.from_pretrained(tiny_llm)
    torch.manual_seed(0)

    def sample_texts(temperature):
        options = {"do_sample": True, "top_k": 0, "temperature": temperature, "eos_token_id": None}
        rows = model.generate(torch.full((300, 1), 2), max_new_tokens=40, **options)[:, 1:]
        return tokenizer.batch_decode(rows[rows.min(1).values > 3])  # special tokens do not survive as text

    plain, cold = sample_texts(1.0), sample_texts(0.5)
    curvature = build_detector("fast-detectgpt", scoring=tiny_llm)
    # The end token that the tokenizer appends was not sampled, which costs up to one deviation.
    assert -1 < curvature.score(plain).mean() < 0.3
    assert 0.7 < curvature.score(plain).std() < 1.3
    assert curvature.score(cold).mean() > 2
    binoculars = build_detector("binoculars", observer=tiny_llm, performer=tiny_llm)
    assert binoculars.score(plain).mean() == pytest.approx(-1, abs=0.15)
    assert binoculars.score(cold).mean() > -0.75


def test_a_directory_that_is_overwritten_is_loaded_again(tiny_llm, other_llm, tmp_path):
    player, scores = build_detector("fast-detectgpt", scoring=str(tmp_path)), []
    for source in (tiny_llm, other_llm):
        shutil.copytree(source, tmp_path, dirs_exist_ok=True)
        scores.append(player.score([TEXT])[0])
        assert scores[-1] == build_detector("fast-detectgpt", scoring=source).score([TEXT])[0]
    assert scores[0] != scores[1]


def test_the_default_scoring_model_alone_is_sampled_by_its_base_model(tiny_llm, other_llm, monkeypatch):
    def score_text(**settings):
        return build_detector("fast-detectgpt", scoring=tiny_llm, **settings).score([TEXT])[0]

    alone = pytest.approx(compute_reference_scores(tiny_llm, tiny_llm)[0], abs=1e-4)
    assert score_text() == alone
    monkeypatch.setattr("arena.detectors.zero_shot._INSTRUCT_MODEL", tiny_llm)
    monkeypatch.setattr("arena.detectors.zero_shot._BASE_MODEL", other_llm)
    assert score_text() == pytest.approx(compute_reference_scores(tiny_llm, other_llm)[0], abs=1e-4)
    assert score_text(sampling=None) == alone  # as runs of 0.2.0 stored it


def test_a_long_text_is_read_to_its_end(tiny_llm, tiny_classifier):
    texts = [f"{TEXT} " * 30 + ending * 40 for ending in ("assist ", "help ")]
    for player in (
        build_detector("fast-detectgpt", scoring=tiny_llm),
        build_detector("pretrained", model=tiny_classifier),
    ):
        first, second = player.score(texts)
        assert abs(first - second) > 1e-3


def test_a_pretrained_classifier_follows_its_labels_names(tiny_classifier, corpus, tmp_path):
    rows = corpus[-100:]
    scores = build_detector("pretrained", model=tiny_classifier).score(list(rows.text))
    assert ((scores >= 0.5) == (rows.label == "ai")).mean() > 0.85

    config = Path(shutil.copytree(tiny_classifier, tmp_path / "model"), "config.json")
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"id2label": {0: "A", 1: "B"}, "label2id": None})
    )
    with pytest.raises(ArenaError, match="Set ai_label to one of: A, B"):
        build_detector("pretrained", model=str(config.parent))
    flipped = build_detector("pretrained", model=str(config.parent), ai_label="A").score(list(rows.text))
    np.testing.assert_allclose(flipped, 1 - scores, atol=1e-5)


def test_a_model_without_a_trained_head_is_refused(tiny_encoder):
    with pytest.raises(ArenaError, match="not a trained text classifier"):
        build_detector("pretrained", model=tiny_encoder, ai_label="LABEL_1")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Fake", "Real"], 0),
        (["Human", "ChatGPT"], 1),
        (["human-generated", "machine-generated"], 1),
        (["LABEL_0", "LABEL_1"], None),
        (["not_ai", "not_human"], None),
        (["human", "ai", "mixed"], None),
    ],
)
def test_an_ai_label_is_inferred_only_where_it_is_unambiguous(names, expected):
    if expected is None:
        with pytest.raises(ArenaError):
            find_ai_class(dict(enumerate(names)), None)
    else:
        assert find_ai_class(dict(enumerate(names)), None) == expected


def test_word_mle_matches_a_likelihood_maximised_by_hand():
    # p(a) = 3/4, p(b) = 1/4; q is the reverse. So Q/P is 1/9 for "a" and 9 for "b". With two of "b" and one
    # of "a", 2 log(1 + 8x) + log(1 - 8x/9) peaks at x = 17/24.
    estimator = build_detector("word-mle", min_human=1, min_ai=1)
    estimator.fit(["a the"] * 3 + ["b the"], ["a the"] + ["b the"] * 3)
    assert estimator.share(["B b the 7", "b the", "a unseen", "b"], 0).value == pytest.approx(
        17 / 24, abs=1e-3
    )


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_word_mle_recovers_a_mixture(corpus, share):
    estimator, fresh = build_detector("word-mle"), make_corpus(600, seed=1)
    estimator.fit(*(list(corpus.text[corpus.label == label]) for label in ("human", "ai")))
    chosen = (np.arange(len(fresh)) // 2 < 600 * share) == (fresh.label == "ai")
    value, low, high = estimator.share(list(fresh.text[chosen]), 500)
    assert value == pytest.approx(share, abs=0.03)
    assert low <= value <= high < low + 0.1


def test_word_mle_does_not_overflow_on_a_long_sentence():
    vocabulary = [f"w{index}" for index in range(2000)]
    estimator = build_detector("word-mle", min_human=1, min_ai=1)
    estimator.fit([" ".join(vocabulary)] + ["x y"] * 20, [" ".join(vocabulary)] * 20 + ["x y"])
    with np.errstate(over="raise", invalid="raise"):
        assert estimator.share([" ".join(vocabulary), "x y"], 10).value == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("fpr", [None, 0.05])
def test_word_mle_plays_with_shares_and_no_recall(play, fpr):
    results = play(detectors=["word-mle"], fpr=fpr)
    assert set(results.metric) == {"p_human_given_human", "p_human_given_ai", "bias_mean"}
    before, after = (get_metric(results, "p_human_given_ai", unit="sentence", round=n) for n in (0, 1))
    assert before < 0.1 < 0.4 < after
    assert abs(get_metric(results, "bias_mean", unit="sentence", round=0)) < 0.05
