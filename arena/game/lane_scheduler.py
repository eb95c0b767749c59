"""Distributes a game's lanes over processes. Lanes share no state, so the results are the same."""

import math
from functools import partial
from pathlib import Path

import pandas as pd

from arena.runs.executor import execute_jobs, get_core_count
from arena.runs.run import Run
from arena.runs.trust import has_objects, list_external_resources

from .devices import call_on_gpu, estimate_lane_megabytes, list_gpu_slots
from .engine import Game
from .forecasts import forecast_game
from .referee import Referee
from .scenario import Scenario

_MIN_PARALLEL_WORK = 3e6  # characters of corpus, times rounds


def play_lanes_in_parallel(game: Game) -> None:
    gpus = _list_process_gpus(game)
    local_lanes, *lane_groups = _partition_lanes(game, min(len(gpus), len(game.lanes)))
    if not lane_groups:
        game.play_lanes(local_lanes)
        return
    play_in_worker = partial(_play_in_worker, game.scenario, game.referee.corpus, game.run.directory)
    jobs = [
        partial(call_on_gpu, gpu, partial(play_in_worker, lanes))
        for lanes, gpu in zip(lane_groups, gpus[1:], strict=False)
    ]
    local_job = partial(game.play_lanes, local_lanes)
    for crashes in execute_jobs(jobs, len(jobs), game.run.deliver_events, local_job):
        game.crashes |= crashes


def _list_process_gpus(game: Game) -> list[str | None]:
    """Return the GPU, or None, of each process to use. This process is first.

    Lanes stay in one process if they share a move, a meter, torch's CPU threads or the user's own code.
    """
    rules, data = game.scenario, game.scenario.model_dump(mode="json")
    shares_state = rules.target or rules.opening.humanizers or forecast_game(game)
    if shares_state or list_external_resources(data) or has_objects(data):
        return [None]
    if rules.uses_torch():
        megabytes = max(estimate_lane_megabytes(rules))
        can_share = rules.processes_per_gpu > 1 and math.isfinite(megabytes)
        return (list_gpu_slots(rules, megabytes)[: get_core_count()] if can_share else []) or [None]
    work = game.referee.corpus.text.str.len().sum() * (rules.rounds + 1)
    return [None] * (get_core_count() if rules.rounds and work >= _MIN_PARALLEL_WORK else 1)


def _partition_lanes(game: Game, count: int) -> list[list[str]]:
    """Return `count` groups of about equal effort. The first, for this process, is the heaviest."""
    efforts = {name: lane.capabilities.effort for name, lane in game.lanes.items()}

    def sum_effort(group: list[str]) -> float:
        return sum(efforts[name] for name in group)

    groups: list[list[str]] = [[] for _ in range(count)]
    for name in sorted(efforts, key=lambda name: -efforts[name]):
        min(groups, key=sum_effort).append(name)
    groups.sort(key=lambda group: (sum_effort(group), len(group)), reverse=True)
    return [[name for name in game.lanes if name in group] for group in groups]


def _play_in_worker(
    scenario: Scenario, corpus: pd.DataFrame, directory: Path, lanes: list[str]
) -> dict[str, str]:
    game = Game(Referee(scenario, corpus), Run(directory))
    game.play_lanes(lanes)
    return game.crashes
