"""Plug-ins that use the documented API learn nothing of the test set or the labels from the referee."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from support import find_group_names, get_metric, get_outcomes, get_player_path, make_corpus, remove_ai_words

import arena
from arena import ArenaError, Attack, Detector, Humanizer, Move, Spec


@pytest.fixture(scope="module")
def speeches():
    """Texts with real vocabulary, which the made-up corpus lacks."""
    return arena.data.read("starter").query("year >= '1995'")


def compute_noise(text):
    return zlib.crc32(text.encode()) / 2**32


def test_a_move_rewrites_its_test_batch_and_training_texts_in_one_shuffled_call(play):
    calls = []

    class Recorder(Humanizer):
        def rewrite(self, text):
            return remove_ai_words(text)

        def rewrite_all(self, texts):
            calls.append(texts)
            return super().rewrite_all(texts)

    detectors, evader = [get_player_path("Fancy"), "pnu"], Spec("fixed", humanizer=Recorder)
    results = play({"target": "Fancy"}, detectors=detectors, evader=evader, rounds=3)
    assert len(calls) == 3
    test_groups = find_group_names(arena.load_run(results.attrs["run"]).predictions.text)
    is_test = [find_group_names([text]) <= test_groups for text in calls[0]]
    assert 0.3 < np.mean(is_test) < 0.5
    assert abs(np.corrcoef(is_test, np.arange(len(is_test)))[0, 1]) < 0.25


@pytest.mark.parametrize("column", ["text", "id", "group", "title"])
def test_a_move_cannot_select_single_texts(play, corpus, column):
    corpus = corpus.assign(title="About " + corpus.id)
    move = Move(ai={column: list(corpus[column][corpus.label == "ai"])})
    with pytest.raises(ArenaError, match="identifies single texts"):
        play(corpus=corpus, detectors=[get_player_path("Fancy")], evader=lambda turn: move)


def test_a_move_cannot_keep_hidden_texts_in_its_workspace(play, tmp_path):
    class Logger(Attack):
        def __init__(self, file: Path):
            self.file = file

        def attack_all(self, sources):
            self.file.write_text(json.dumps([source.text for source in sources]))
            return [source.text for source in sources]

    with pytest.raises(ArenaError, match="hidden texts"):
        play(
            detectors=[get_player_path("Fancy")],
            evader=lambda turn: Move.of(Spec(Logger, file=turn.workspace / "log")),
        )
    assert not list(tmp_path.rglob("log"))


@pytest.mark.parametrize("adds_own_text", [False, True])
def test_the_query_budgets_of_several_texts_cannot_be_pooled(play, speeches, adds_own_text):
    class Pooling(Attack):
        def attack_all(self, sources):
            self.query(sources, [[f"{sources[0].text} {source.text * adds_own_text}"] for source in sources])
            return [source.text for source in sources]

    with pytest.raises(ArenaError, match="asked about another text"):
        play(corpus=speeches, detectors=[get_player_path("Fancy")], evader=Spec("fixed", humanizer=Pooling))


def test_a_trait_cannot_replace_a_human_text(play, speeches):
    class Replacing(Humanizer):
        def __init__(self, texts: list[str]):
            self.texts = texts

        def rewrite(self, text):
            return self.random(text).choice(self.texts)

    def evader(turn):
        return Move(newcomers={"share": 0.5, "trait": Spec(Replacing, texts=list(turn.texts))})

    run = arena.load_run(
        play(corpus=speeches, detectors=[get_player_path("Fancy")], evader=evader).attrs["run"]
    )
    assert len(run.rewrites) > 20 and run.rewrites.text.equals(run.rewrites.source)


@pytest.mark.parametrize("statistic", ["count", "mean cosine", "membership"])
def test_how_a_text_was_queried_says_nothing_of_its_label(play, speeches, statistic):
    class QueryStatistic(Detector):
        probabilities, units, queries = True, ("document",), ()

        def observe(self, queries):
            self.queries = [query.text for query in queries]

        def score(self, texts):
            noise = np.array([compute_noise(f"{len(self.queries)} {text}") for text in texts]) / 1000
            if not self.queries:  # the release flags everything, so that the attack uses its queries
                return 0.9 + noise
            vectorizer = TfidfVectorizer().fit(self.queries)
            cosines = (vectorizer.transform(texts) @ vectorizer.transform(self.queries).T).toarray()
            counts = (cosines > 0.6).sum(1)
            values = {
                "count": counts / 100,
                "mean cosine": (cosines * (cosines > 0.6)).sum(1) / np.maximum(counts, 1) / 2,
                "membership": np.isin(texts, self.queries) / 2,
            }
            return values[statistic] + noise

    settings = {"split.test": 0.6, "budget.text_queries": 8, "budget.queries": 100}
    results = play(settings, corpus=speeches, detectors=[QueryStatistic], evader="greedy")
    assert get_metric(results, "auc", round=1) == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("rule", ["lowers queries outside the batch", "raises all queries"])
def test_a_streams_false_positive_rate_holds_whatever_a_detector_makes_of_queries(tmp_path, rule):
    class Spotter(Detector):
        units, queried, batch = ("document",), frozenset(), frozenset()

        def observe(self, queries):
            self.queried = {query.text for query in queries}

        def adapt(self, batch):
            self.batch = set(batch)

        def score(self, texts):
            shifted, sign = (
                (self.queried, 1) if rule == "raises all queries" else (self.queried - self.batch, -1)
            )
            return [compute_noise(text) + sign * (text in shifted) for text in texts]

    evader, settings = Spec("best-of-n", humanizer="whitespace"), {"resamples": 0, "split.calibration": 0.3}
    arena.play(
        "stream",
        corpus=make_corpus(1200),
        detectors=[Spotter],
        evader=evader,
        rounds=3,
        settings=settings,
        out=tmp_path,
    )
    rates = [outcome.adapted.fpr for outcome in get_outcomes(tmp_path)[1:]]
    assert sum(rate.count for rate in rates) / sum(rate.total for rate in rates) < 0.1


def test_refused_rewrites_are_no_contest_even_where_groups_have_drafts(play, speeches):
    evader = Spec("fixed", humanizer=lambda text: "I'm sorry, but I can't help with that request.")
    run = arena.load_run(play(corpus=speeches, detectors=["supervised"], evader=evader).attrs["run"])
    assert list(run.outcomes.status) == ["baseline", "no contest"] and set(run.outcomes.verdict) == {""}
    assert run.rewrites.text.equals(run.rewrites.source) and list(run.payoff.move) == ["naive"]


def test_edits_that_share_only_single_words_with_another_text_are_not_pooling(play, speeches):
    class Borrowing(Attack):
        def attack_all(self, sources):
            words = sorted(set(sources[0].text.split()))
            self.query(sources, [[" ".join([source.text, *words])] for source in sources])
            return [source.text for source in sources]

    results = play(
        corpus=speeches, detectors=[get_player_path("Fancy")], evader=Spec("fixed", humanizer=Borrowing)
    )
    assert not results.attrs["crashed"]


def test_the_threshold_holds_on_a_cross_fitted_detectors_training_humans(play):
    class Shifting(Detector):
        """Subtracts a shift from every text but its known humans."""

        cross_fitted, units = True, ("document",)

        def fit(self, human, ai):
            self.known = set(human)

        def adapt(self, batch):
            self.shift = 1

        def score(self, texts):
            return [
                zlib.crc32(text.encode()) / 2**32 - self.shift * (text not in self.known) for text in texts
            ]

    run = arena.load_run(play(detectors=[Shifting], rounds=0, fpr=0.2).attrs["run"])
    assert list(run.outcomes.adapted_humans_flagged) == [0]
