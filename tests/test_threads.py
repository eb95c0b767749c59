"""A plug-in's threads are subject to the caps of the game that started them."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from arena import ArenaError, BatchHumanizer, Halt, Spec
from arena.core.context import use_context
from arena.spending import Cost, Meter, current_meter
from arena.toolkit.llm import Request, load_llm


def charge_tokens(tokens=1):
    with current_meter().charge("service", Cost(tokens=tokens), None):
        pass


def call_in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_a_humanizers_thread_pool_stops_at_the_cap(play, server):
    class Pooled(BatchHumanizer):
        def rewrite_all(self, texts):
            llm = load_llm(server.name())
            with ThreadPoolExecutor(4) as pool:
                return list(pool.map(lambda text: llm.generate([Request(text, 200)])[0].text, texts))

    with pytest.raises(Halt, match=r"budget\.tokens"):
        play({"budget.tokens": 2000}, detectors=["supervised"], evader=Spec("fixed", humanizer=Pooled))
    assert 0 < server.tokens <= 2000


def test_a_pool_that_outlives_a_step_or_a_game_is_charged_to_the_running_game():
    first, second = Meter(), Meter()
    with ThreadPoolExecutor(1) as pool:
        with use_context(meter=first):
            with use_context(emit=print):
                pool.submit(charge_tokens, 1).result()
            pool.submit(charge_tokens, 2).result()
        with use_context(meter=second):
            pool.submit(charge_tokens, 4).result()
        with pytest.raises(Halt, match="needs a cap"):
            pool.submit(lambda: current_meter().require_cap("service", "usd")).result()
    assert (first.spent.tokens, second.spent.tokens) == (3, 4)


def test_two_games_at_once_never_share_a_meter():
    barrier = threading.Barrier(2, timeout=10)

    def play_game(tokens):
        with use_context(meter=(meter := Meter())):
            barrier.wait()
            charge_tokens(tokens)
            with pytest.raises(ArenaError, match="copy_context"):
                call_in_thread(charge_tokens)
            barrier.wait()
        return meter.spent.tokens

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(play_game, [1, 2])) == [1, 2]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_cannot_spend_its_own_copy_of_the_budget():
    with (
        use_context(meter=Meter(tokens=10)),
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(Halt, match="threads instead"),
    ):
        pool.apply(charge_tokens)
