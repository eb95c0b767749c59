"""The recorded race replays without an LLM or an NLI model."""

import json

import pandas as pd
import pytest

import arena
from arena.eval.gate import meaning
from arena.scenarios.prompt_race import DIRECTORY, ROUND_COUNT, hash_text

FAST_SETTINGS = {"resamples": 0, "sentences": False, "cross_play": False}


def count_of_phrases(texts):
    return [text.count(" of the ") / len(text) for text in texts]


@pytest.fixture(autouse=True)
def forbid_nli_model(monkeypatch, stub_default_nli_model):
    def predict_claims(model, claims):
        assert not claims
        return {}

    monkeypatch.setattr(meaning, "predict_claims", predict_claims)


def test_the_race_replays_at_another_seed_and_ai_share(tmp_path):
    settings = FAST_SETTINGS | {"batch.ai_share": 0.1}
    arena.play("prompt-race", detectors=["supervised", "pu"], seed=7, settings=settings, out=tmp_path / "run")
    run = arena.load_run(tmp_path / "run")
    attacked = run.outcomes.query("round > 0")
    assert list(attacked.attack) == [f"prompt {index + 1}" for index in range(ROUND_COUNT)] * 2
    assert set(attacked.status) == {"contested"} and set(attacked.attacker) == {"supervised"}
    assert attacked.pass_rate.between(0.8, 0.999).all()
    assert list(run.trials.query("winner")["round"]) == [1, 2, 3] and not run.trials.sandboxed.any()
    # The agent saw its practice texts, so no seed may test on them.
    tested = run.predictions.query("round == 0 and label == 'ai'").text.map(hash_text)
    assert len(tested) and set(tested).isdisjoint(json.loads((DIRECTORY / "practice.json").read_text()))


def test_every_prompt_rewrote_every_ai_text(tmp_path):
    corpus = arena.data.read("prompt-race")
    assert corpus.group.nunique() >= 800
    for file in (files := sorted(DIRECTORY.glob("rewrites/*.jsonl"))):
        rows = pd.read_json(file, lines=True, dtype=False)
        assert set(rows.source_hash) == set(corpus.text[corpus.label == "ai"].map(hash_text))
    assert len(files) == ROUND_COUNT


def test_a_users_detector_faces_the_prompts_in_a_game(tmp_path):
    arena.play("prompt-race", detectors=[count_of_phrases], settings=FAST_SETTINGS, out=tmp_path / "run")
    outcomes = arena.load_run(tmp_path / "run").outcomes.set_index("round")
    assert outcomes.adapted_auc[1] > outcomes.adapted_auc[0] + 0.1  # prompt 1 asks for "of the"


def test_an_audit_on_the_races_corpus_has_its_prompts(tmp_path):
    cases = {"prompt 2": {"name": "prompt-race", "prompt": 2}}
    settings = {"sweep.audit": {"baselines": [], "columns": [], "curves": {}, "cases": cases}}
    findings = arena.audit(count_of_phrases, corpus="prompt-race", settings=settings, out=tmp_path / "run")
    [finding] = findings.query("case == 'prompt 2'").itertuples()
    assert finding.kind == "attack" and finding.texts > 100


def test_another_corpus_needs_a_rewriter(play, server):
    with pytest.raises(arena.ArenaError, match="rewriter"):
        play(evader="prompt-race")
    evader = {"name": "prompt-race", "rewriter": server.name()}
    play(detectors=["supervised"], evader=evader, settings={"gate.nli": False, "split.groups": 150})
    assert "government report" in json.dumps(server.requests[0]["body"])
