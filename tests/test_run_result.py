"""`arena.load_run`, cross-play, wrappers and capabilities."""

from dataclasses import dataclass
from importlib import import_module

import pandas as pd
import pytest
from support import STYLE, get_outcomes, get_player_path, remove_ai_words

import arena
from arena import ArenaError, Detector, DetectorWrapper, Spec
from arena.core.players.plugin_ref import KINDS, PluginRef, get_entry_points
from arena.toolkit import DetectorSpec, build, train


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    settings = {"resamples": 0, "evader.researcher.probes": 300}
    options = {"detectors": ["supervised", "pu"], "evader": "autoresearch", "rounds": 2, "settings": settings}
    return arena.load_run(
        arena.play(corpus=corpus, out=tmp_path_factory.mktemp("run"), **options).attrs["run"]
    )


def test_outcomes_agree_with_the_predictions_and_the_files(run):
    documents = run.predictions.query("unit == 'document' and stage == 'adapted'")
    documents = documents[documents.move == documents["round"].map(lambda n: f"move-{n}" if n else "naive")]
    flagged = documents.groupby(["label", "detector", "round"]).flagged.sum()
    outcomes = run.outcomes.set_index(["detector", "round"]).sort_index()
    assert list(flagged["ai"]) == list(outcomes.adapted_ai_flagged)
    assert list(flagged["human"]) == list(outcomes.adapted_humans_flagged)
    assert list(pd.read_csv(run.directory / "outcomes.csv").adapted_recall) == list(
        run.outcomes.adapted_recall
    )


def test_each_prediction_has_the_text_that_was_scored(run):
    rows = run.predictions.query("detector == 'pu' and round == 2 and stage == 'adapted'")
    assert set(rows.unit) == {"document", "sentence"} and (rows.text != rows.source).any()
    assert list(run.load_detector("pu").score(list(rows.text))) == pytest.approx(list(rows.score))
    with pytest.raises(ArenaError, match="Name one"):
        run.load_detector()


def test_trials_and_rewrites_are_frames(run):
    winners = run.trials[run.trials.winner]
    assert list(zip(winners["round"], winners.attacker, strict=True))[:2] == [(1, "pu"), (1, "supervised")]
    assert set(run.rewrites.columns) >= {"attacker", "round", "id", "source", "text", "failure"}


def test_every_detector_meets_every_contested_move(run):
    contested = run.outcomes.query("status == 'contested'")
    moves = {"naive", *(contested.attacker + "/round-" + contested["round"].astype(str))}
    assert run.payoff.groupby("detector").move.agg(set).to_dict() == {"pu": moves, "supervised": moves}
    own = run.payoff.query("detector == 'pu' and move == 'pu/round-1'").iloc[0]
    expected = "detector == 'pu' and round == 2 and stage == 'adapted' and unit == 'document'"
    rows = run.predictions.query(f"{expected} and move == 'move-1' and label == 'ai'")
    assert (own.ai_flagged, own.ai_texts) == (rows.flagged.sum(), len(rows))


def test_matched_recall_does_not_depend_on_a_detectors_own_threshold(play):
    class Eager(Detector):
        probabilities = True

        def __init__(self, offset: float = 0):
            self.offset = offset

        def score(self, texts):
            return [self.offset + sum(text.count(word) for _, word in STYLE) / 20 for text in texts]

    results = play(detectors=[Eager, Spec(Eager, offset=0.5)], rounds=0)
    strict, eager = (outcome.adapted for outcome in get_outcomes(results.attrs["run"]))
    assert (strict.recall.value, eager.recall.value, eager.fpr.value) == (0, 1, 1)
    assert strict.matched_recall == eager.matched_recall and strict.matched_recall.value > 0.9


def test_search_only_stops_before_any_hidden_text_is_rewritten_and_resumes(play):
    whole, partial = play(detectors=["pu"]), play(detectors=["pu"], search_only=True)
    stopped = arena.load_run(partial.attrs["run"])
    assert len(stopped.trials) > 1 and stopped.rewrites.empty and stopped.status == "stopped"
    pd.testing.assert_frame_equal(arena.resume(stopped.directory), whole)


def test_memory_set_up_in_a_constructor_or_replaced_is_carried_over(play):
    sizes = []

    class Remembers(Detector):
        remembers = True

        def __init__(self):
            self.memory = {"batch_count": 0}

        def adapt(self, batch):
            self.memory = {"batch_count": self.memory["batch_count"] + 1}
            sizes.append(self.memory["batch_count"])

        def score(self, texts):
            return [len(text) for text in texts]

    play(
        detectors=[Spec("retrieval", detector=Remembers)],
        evader=Spec("fixed", humanizer=remove_ai_words),
        rounds=2,
    )
    assert sorted(set(sizes)) == [1, 2, 3]


@dataclass
class Forwarding(DetectorWrapper):
    detector: DetectorSpec = Spec("pu")


@pytest.mark.parametrize("name", ["pu", "supervised", "adaptive", "pangram", get_player_path("Spy")])
def test_a_wrapper_has_the_capabilities_of_its_detector(name, pangram):
    inner = build("detector", Spec(name))
    assert Forwarding(Spec(name)).capabilities == inner.capabilities
    assert build("detector", Spec("retrieval", detector=name)).own_threshold == inner.own_threshold


def test_a_wrapper_trains_and_scores_as_its_detector(corpus):
    human, ai = (list(corpus.text[corpus.label == label][:80]) for label in ("human", "ai"))
    wrapped, inner = (
        train(detector, human[:40], ai[:40], human[40:] + ai[40:])
        for detector in (Forwarding(), build("detector", Spec("pu")))
    )
    assert list(wrapped.score(ai)) == list(inner.score(ai))


@pytest.mark.parametrize(
    ("name", "source", "label"),
    [
        ("pu", "installed", "pu"),
        ("a/b.py:C", "file", "C"),
        ("python:f", "object", "f"),
        ("r/lanes/x", "lane", "r/lanes/x"),
    ],
)
def test_a_reference_is_parsed_without_an_import(name, source, label):
    assert (PluginRef.parse(name).source, PluginRef.parse(name).label) == (source, label)


def test_every_built_in_can_be_imported_from_its_package():
    for entry in (entry for kind in KINDS for entry in get_entry_points(kind).values()):
        package = import_module(".".join(entry.module.split(".")[:2]))
        assert getattr(package, entry.attr) is entry.load()
    with pytest.raises(ModuleNotFoundError):
        import_module("arena.tests")
