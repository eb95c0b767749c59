"""Plays one game in its run directory, from the first event to the tables."""

from pathlib import Path

import pandas as pd

from arena.analysis.timeline import build_recovery_table, build_timeline
from arena.core.context import use_context
from arena.core.errors import ArenaError, Halt
from arena.core.events import Finished, GameStarted, Halted, LaneInfo, Notice
from arena.core.failures import FailureLog
from arena.core.files import write_csv, write_parquet
from arena.runs.corpus import save_splits
from arena.runs.result import RunResult
from arena.runs.run import Run

from .engine import Game
from .kit.catalogue import get_summary
from .lane_scheduler import play_lanes_in_parallel


def play_game(
    game: Game, estimate: str | None = None, *, parallel: bool = False, search_only: bool = False
) -> RunResult:
    run = game.run
    _emit_start(game, estimate)
    emit_caveats(run, game)
    save_splits(run, game.referee.parts)
    try:
        with use_context(failures=FailureLog(run.failures_file)):
            if search_only:
                game.play_next_turns()
            else:
                play_lanes_in_parallel(game) if parallel else game.play_lanes(list(game.lanes))
                _save_payoff(game)
    except Halt as halt:
        run.emit(Halted(reason=str(halt)))
        raise
    finally:
        write_result_tables(result := RunResult(run))
    if len(game.crashes) == len(game.lanes):
        lane, error = game.crashes.popitem()
        crash_file = run.get_lane_directory(lane) / "crash.txt"
        raise ArenaError(f"The lane '{lane}' crashed: {error} (the traceback is in {crash_file})")
    if result.kind == "stream" and len(timeline := build_timeline(result.round_outcomes)):
        write_csv(run.directory / "timeline.csv", timeline)
        write_csv(run.directory / "recovery.csv", build_recovery_table(result.round_outcomes))
    run.emit(Halted(reason="The search is over, and its moves are saved.") if search_only else Finished())
    return result


def write_result_tables(result: RunResult) -> None:
    """Write the CSV files that games and sweeps have in common, as far as they have rows."""
    tables = {
        "results": result.results,
        "outcomes": result.outcomes,
        "payoff": result.payoff,
        "fidelity": result.collect_round_tables("fidelity"),
    }
    for name, table in tables.items():
        if len(table):
            write_csv(result.directory / f"{name}.csv", table)
    if len(result.results):
        write_parquet(result.directory / "results.parquet", result.results)


def emit_caveats(run: Run, game: Game) -> None:
    if changed := run.list_changed_versions():
        run.emit(Notice(topic="versions", text=f"{', '.join(changed)} changed during this run."))
    for caveat in game.referee.caveats:
        run.emit(Notice(topic="corpus", text=caveat))


def _emit_start(game: Game, estimate: str | None) -> None:
    run, rules, referee = game.run, game.scenario, game.referee
    opening = referee.opening.model_dump(mode="json", include={"human", "ai"})
    if any(isinstance(e, GameStarted) and e.opening not in (None, opening) for e in run.read_events()):
        raise ArenaError(f"The evader now selects other texts for round 0 than when {run.directory} began.")
    players = {**referee.detectors, rules.evader.label: referee.evader}
    event = GameStarted(
        directory=str(run.directory),
        corpus=Path(rules.corpus).name,
        lanes={
            name: LaneInfo(adapts=lane.adapts, until=rules.until.get(name))
            for name, lane in game.lanes.items()
        },
        evader=rules.evader.label,
        about={name: get_summary(type(player)) for name, player in players.items()},
        opening=opening,
        estimate=estimate,
        known_humans=len(referee.get_known_humans()),
        **rules.model_dump(include={"rounds", "seed", "fpr", "reveal", "stream", "budget"}),
    )
    run.emit(event)


def _save_payoff(game: Game) -> None:
    """Scoring a round deletes the file, so one that exists is up to date."""
    rules, file = game.scenario, game.run.directory / "payoff.parquet"
    if not rules.cross_play or rules.stream or not rules.rounds or file.exists():
        return
    if rows := game.cross_play(RunResult(game.run).round_outcomes):
        write_parquet(file, pd.DataFrame(rows).round(6))
