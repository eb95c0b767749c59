"""What each side may keep, ask and see."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import (
    STYLE,
    find_group_names,
    get_metric,
    get_outcomes,
    get_player_path,
    read_events,
    remove_ai_words,
)

import arena
from arena import ArenaError, Attack, Detector, Evader, Humanizer, Move, Passage, Spec
from arena.core.memory import load_memory, save_memory
from arena.game.kit.conformance import CheckFailed

FANCY = [fancy for _, fancy in STYLE]


class Counting(Detector):
    def score(self, texts):
        return [sum(map(text.count, FANCY)) for text in texts]


def interrupt_game(play, at, **game):
    """Stop a game at the start of the step `at`, and return its run directory."""

    def stop(event):
        if event["kind"] == "step" and (event["round"], event["step"]) == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        play(**game, on_event=stop)
    return Path(game["out"])


def test_a_per_text_oracle_is_metered_closed_and_of_the_moves_own_release(play):
    sources, releases = [], []

    class Dated(Counting):
        def fit(self, human, ai):
            self.marked = any("mark" in text for text in ai)

        def score(self, texts):
            releases.extend(self.marked for text in texts if text.endswith("?"))
            return super().score(texts)

    class Probe(Attack):
        def attack(self, source):
            sources.append(source)
            source.oracle([f"{source.text} {len(sources)}?", source.text])
            return f"{source.text[:-1]} mark."

    def evader(turn):
        return Move.of(Probe if turn.round == 1 else "whitespace")

    play({"budget.text_queries": 3}, detectors=[Dated], evader=evader, rounds=3)
    assert len(releases) > 100 and not any(releases)
    assert {source.oracle.left for source in sources} == {1}
    with pytest.raises(arena.BudgetExhausted):
        sources[0].oracle(["later"])
    with pytest.raises(ArenaError, match="2 new texts with 1 queries left"):
        play({"budget.text_queries": 1}, detectors=[Dated], evader=evader)


class FromFile(Humanizer):
    def __init__(self, file: Path):
        self.word = file.read_text()

    def rewrite(self, text):
        return f"{remove_ai_words(text)[:-1]} {self.word}."


class Recorder(Evader):
    def move(self, turn):
        turn.memory["flagged"] = [
            *turn.memory.get("flagged", []),
            turn.round > 1 and turn.feedback(turn.round - 1).flagged,
        ]
        turn.memory["noise"] = turn.memory.get("noise", np.zeros(2)) + self.seed % 7
        turn.report("diary", flagged=turn.memory["flagged"], noise=turn.memory["noise"])
        (turn.workspace / "word.txt").write_text("so" * len(turn.memory["flagged"]))
        return Move.of(Spec(FromFile, file=turn.workspace / "word.txt"))


def test_an_evaders_memory_feedback_and_files_survive_a_move_and_a_resume(play, tmp_path):
    game = {"detectors": ["pu"], "evader": Recorder, "rounds": 3, "settings": {"reveal": False}}
    whole = play(**game)
    moved = shutil.move(interrupt_game(play, (2, "adapt"), **game, out=tmp_path / "cut"), tmp_path / "moved")
    assert "{run}/lanes/pu/round-2/workspace" in (moved / "lanes/pu/round-2/move.json").read_text()
    pd.testing.assert_frame_equal(arena.resume(moved, players=[Recorder, FromFile]), whole)
    first, second = (read_events(run, "evader.diary")[-1] for run in (whole.attrs["run"], moved))
    assert (first["flagged"], first["noise"]) == (second["flagged"], second["noise"])
    assert first["flagged"][1] == pytest.approx(get_metric(whole, "ai_recall", round=1), abs=0.2)


class Tally(Counting):
    remembers = True

    def adapt(self, batch):
        self.memory["texts"] = self.memory.get("texts", []) + batch

    def score(self, texts):
        return [
            score + len(self.memory["texts"]) * len(text) / 1e4
            for score, text in zip(super().score(texts), texts, strict=True)
        ]


def test_a_detector_that_remembers_gets_batches_that_share_no_group(play, tmp_path):
    game = {"detectors": [Tally], "evader": Spec("fixed", humanizer=remove_ai_words), "rounds": 3}
    whole = play(**game)
    with np.load(f"{whole.attrs['run']}/lanes/Tally/round-3/memory.npz") as saved:
        remembered = saved["json"].tobytes().decode().split('", "')
    assert (
        len(remembered)
        == len(find_group_names(remembered))
        == 4 * get_outcomes(whole.attrs["run"])[0].batch.size
    )
    cut = interrupt_game(play, (2, "score"), **game, out=tmp_path / "cut")
    pd.testing.assert_frame_equal(arena.resume(cut, players=[Tally, remove_ai_words]), whole)


def test_no_memory_is_carried_between_batches_that_repeat(play):
    found = []

    class Peek(Counting):
        def adapt(self, batch):
            found.append(dict(self.memory))
            self.memory["texts"] = batch

    play(detectors=[Peek], evader=Spec("fixed", humanizer=remove_ai_words), rounds=2)
    assert found == [{}] * 3


def test_labels_are_true_budgeted_and_only_of_the_batch(play, corpus):
    bought = {}

    class Buyer(Counting):
        def adapt(self, batch):
            self.batch = batch

        def ask(self, annotator):
            bought.update(zip(self.batch[:4], annotator(self.batch[:4]), strict=True))
            for texts in (self.batch[4:6], ["A test text."]):
                with pytest.raises(ArenaError):
                    annotator(texts)

    play(detectors=[Buyer], rounds=0)
    assert not bought
    settings = {"budget.labels": 5, "stream": True, "batch.size": 50}
    run = play(settings, detectors=[Buyer], evader=lambda turn: Move()).attrs["run"]
    assert bought == corpus.set_index("text").label[list(bought)].to_dict() and len(bought) == 4
    assert get_outcomes(run)[1].adapted.recall.total + get_outcomes(run)[1].adapted.fpr.total == 50


def test_a_bought_label_earns_no_catch_in_a_stream(play):
    class LabelLookup(Detector):
        probabilities = True

        def adapt(self, batch):
            self.batch, self.labels_bought = batch, {}

        def ask(self, annotator):
            self.labels_bought = dict(zip(self.batch, annotator(self.batch), strict=True))

        def score(self, texts):
            return [float(self.labels_bought.get(text) == "ai") for text in texts]

    settings = {"budget.labels": 50, "stream": True, "batch.size": 50}
    results = play(settings, detectors=[LabelLookup], evader=Spec("fixed", humanizer=remove_ai_words))
    assert get_metric(results, "ai_recall", round=0) == get_metric(results, "ai_recall", round=1) == 0


def test_queries_about_test_texts_reach_no_later_release(play, corpus):
    observed = []

    class Listener(Counting):
        def observe(self, queries):
            observed.append(find_group_names(query.text for query in queries))

    run = play(
        {"cross_play": False},
        detectors=[Listener],
        evader=Spec("best-of-n", humanizer=remove_ai_words),
        rounds=2,
    ).attrs["run"]
    tested = set(
        corpus.group[corpus.id.isin(pd.read_parquet(f"{run}/lanes/Listener/round-0/predictions.parquet").id)]
    )
    assert [bool(groups & tested) for groups in observed] == [True, False, True]


def test_memory_keeps_arrays_at_any_depth(tmp_path):
    save_memory(
        tmp_path / "memory.npz", {"inner": {"weights": np.eye(2, dtype=np.float32)}, "n": np.int64(3)}
    )
    memory = load_memory(tmp_path / "memory.npz")
    assert memory["inner"]["weights"].dtype == np.float32 and memory["n"] == 3


def test_labelled_texts_come_with_their_groups(play):
    found = {}

    class Grouped(Counting):
        def fit(self, human, ai):
            found.update({text: self.groups[text] for text in human + ai})

    play(detectors=[Grouped], rounds=0)
    assert (
        len({(group, *find_group_names([text])) for text, group in found.items()})
        == len(set(found.values()))
        > 100
    )
    assert set(Counter(found.values()).values()) == {2}


@pytest.mark.parametrize(
    "evader", [Spec("fixed", humanizer="whitespace"), Spec("best-of-n", drafts=1, humanizer="whitespace")]
)
def test_having_been_queried_says_nothing_of_a_label(play, evader):
    class QueryLookup(Detector):
        asked = frozenset()

        def observe(self, queries):
            self.asked = {query.text for query in queries}

        def score(self, texts):
            return [float(text in self.asked) for text in texts]

    assert get_metric(play(detectors=[QueryLookup], evader=evader), "auc", round=1) == 0.5


@pytest.mark.parametrize("evader", [get_player_path("Tagger"), Spec("best-of-n", humanizer=remove_ai_words)])
def test_a_rounds_cost_does_not_grow(play, evader):
    work = Counter()

    class Costly(Counting):
        def fit(self, human, ai):
            work["models"] += 1

        def adapt(self, batch):
            work["batches"] += 1

        def score(self, texts):
            work["texts"] += len(texts)
            return super().score(texts)

    def record_cost(event):
        if event["kind"] == "outcome":
            costs.append(work.copy())
            work.clear()

    costs = []
    play(
        {"resamples": 0, "cross_play": False},
        detectors=[Costly],
        evader=evader,
        rounds=12,
        on_event=record_cost,
    )
    assert costs[12]["models"] == costs[5]["models"] == 2 and costs[12]["texts"] <= 1.1 * costs[5]["texts"]


def test_passages_are_scored_against_the_true_span(play):
    class BySentence(Counting):
        units = ("document",)

        def passages(self, texts):
            spans = [[(text.index(s), s) for s in text.split(". ")] for text in texts]
            return [[Passage(at, at + len(s), self.score([s])[0]) for at, s in own] for own in spans]

    results = play(detectors=[BySentence], evader=Spec("dilute", share=0.33))
    assert get_metric(results, "auc", unit="passage", round=1) > 0.85


class SetInMemory(Counting):
    def adapt(self, batch):
        self.memory["texts"] = set(batch)


class Overdrawn(Counting):
    def adapt(self, batch):
        self.batch = batch

    def ask(self, annotator):
        annotator(self.batch[:3])


class Outside(Counting):
    def passages(self, texts):
        return [[Passage(0, len(text) + 1, 0.0)] for text in texts]


class ExceedsQueries(Attack):
    def attack(self, source):
        source.oracle([source.text, source.text.lower()])
        return source.text


@pytest.mark.parametrize(
    ("faulty", "problem"),
    [
        (SetInMemory, "memory: .*set"),
        (Overdrawn, "labels: "),
        (Outside, "passages: "),
        (ExceedsQueries, "queries: "),
    ],
)
def test_the_kit_covers_each_addition(faulty, problem, corpus):
    with pytest.raises(CheckFailed, match=problem):
        arena.check(faulty, corpus=corpus)


@pytest.mark.parametrize("memory", [{1: "a"}, {"log": [{"rounds": {2: 0.5}}]}, {"pairs": {("a", "b"): 1}}])
def test_a_memory_key_that_would_come_back_changed_is_refused(memory, tmp_path):
    with pytest.raises(ArenaError, match="as a string"):
        save_memory(tmp_path / "memory.npz", memory)
