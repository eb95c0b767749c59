"""Plans a sweep, plays its unfinished cells, and writes its tables."""

from collections import defaultdict, deque
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

from arena.core.context import use_context
from arena.core.errors import ArenaError, Halt, MissingExtra
from arena.core.events import CellFinished, Failed, Finished, GameStarted, Halted, Spent, SweepStarted
from arena.core.meter import Caps, Cost, Forecast, current_meter
from arena.core.players.plugin_ref import is_file_reference
from arena.core.settings import validate
from arena.game.audit.design import AuditDesign
from arena.game.engine import Game
from arena.game.forecasts import estimate_model_megabytes, forecast_game
from arena.game.referee import Referee
from arena.game.scenario_loader import get_corpus_rules, get_sweep_rules
from arena.game.session import emit_caveats, write_result_tables
from arena.runs.corpus import CorpusRules
from arena.runs.executor import get_core_count
from arena.runs.result import RunResult
from arena.runs.run import EventReader, Run
from arena.runs.trust import has_objects, list_strings

from . import workers
from .grid import Cell, GridDesign, TournamentDesign
from .rules import SweepRules

_MAX_INITIAL_FAILURES = 5  # games


class SweepPlan(CorpusRules):
    """The `scenario` of a sweep's run.json."""

    budget: Caps
    sweep: SweepRules
    cells: list[Cell]


class Sweep:
    def __init__(self, plan: SweepPlan, design: GridDesign, run: Run) -> None:
        """Sets up one seed's games, so that whatever they lack is found before any starts."""
        self.scenario, self.run, self._design = plan, run, design
        self.forecasts: list[Forecast] = []
        seeds, cells = plan.sweep.seeds, plan.cells[: len(plan.cells) // plan.sweep.seeds]
        shared_megabytes, self.model_megabytes = {}, 0.0
        for cell in cells:
            self._last_game = game = self._set_up_game(cell)
            design.inspect_game(game.referee)
            self.forecasts += forecast_game(game) * seeds
            shared_megabytes[cell.job_key], later_megabytes = estimate_model_megabytes(game)
            self.model_megabytes += seeds * later_megabytes
        self.model_megabytes += seeds * sum(shared_megabytes.values())
        data = [cell.model_dump(mode="json") for cell in cells]
        # One meter must see every call that counts against a cap.
        is_capped = any(forecast.cap or plan.budget != Caps() for forecast in self.forecasts)
        self._needs_one_process = is_capped or has_objects(data)
        if plan.sweep.cluster and (
            self._needs_one_process or any(map(is_file_reference, list_strings(data)))
        ):
            raise ArenaError(
                "A cluster can play only installed players, and nothing that counts against a cap."
            )
        if plan.sweep.cluster and not find_spec("ray"):
            raise ArenaError("sweep.cluster needs Ray. In Arena's checkout, run: pip install '.[cluster]'")
        design.check_requirements()

    @classmethod
    def create(cls, tree: dict[str, Any], corpus: pd.DataFrame, run: Run) -> Sweep:
        design = _create_design(rules := get_sweep_rules(tree), corpus)
        shared = {key: value for key, value in tree.items() if key != "sweep"}
        cells = design.create_cells(shared | {"read": get_corpus_rules(tree).read})
        first = cells[0].scenario
        caps = Caps(usd=first.budget.usd, tokens=first.budget.tokens)
        plan = SweepPlan(
            corpus=first.corpus, clean=first.clean, read=first.read, budget=caps, sweep=rules, cells=cells
        )
        return cls(plan, design, run)

    @classmethod
    def restore(cls, saved: dict[str, Any], corpus: pd.DataFrame, run: Run) -> Sweep:
        plan = validate(SweepPlan, saved, f"the run {run.directory}")
        return cls(plan, _create_design(plan.sweep, corpus), run)

    def play(self, estimate: str | None) -> RunResult:
        run, games = self.run, RunResult(self.run).games
        pending = [
            cell for cell, game in zip(self.scenario.cells, games, strict=True) if not _is_complete(game)
        ]
        self._emit_start(len(pending), estimate)
        emit_caveats(run, self._last_game)
        with use_context(emit=run.emit):
            try:
                self._play_cells(pending)
            except Halt as halt:
                run.emit(Halted(reason=str(halt)))
                raise
            finally:
                write_result_tables(result := RunResult(run))
                self._design.write_partial_tables(result)
            if result.results.empty:
                raise ArenaError(f"Every cell failed. The first: {next(iter(result.crashes.values()))}")
            self._design.write_tables(result)
        run.emit(Finished())
        return result

    def _set_up_game(self, cell: Cell) -> Game:
        try:
            return Game(Referee(cell.scenario, self._design.corpus), self.run)
        except ArenaError as error:
            if isinstance(error, MissingExtra) or not cell.axes:
                raise
            location = ", ".join(f"{axis} = {value}" for axis, value in cell.axes.items())
            raise ArenaError(f"In the game with {location}: {error}") from error

    def _emit_start(self, pending_count: int, estimate: str | None) -> None:
        plan, cells = self.scenario, self.scenario.cells
        core_count = 1 if self._needs_one_process else plan.sweep.workers or get_core_count()
        seed_count = plan.sweep.seeds * pending_count / len(cells)
        if pending_count and (duration := self._design.describe_duration(seed_count, core_count)):
            is_free = not any(forecast.cap for forecast in self.forecasts)
            estimate = " ".join(filter(None, [duration, estimate, "It costs nothing." if is_free else ""]))
        event = SweepStarted(
            directory=str(self.run.directory),
            corpus=Path(plan.corpus).name,
            estimate=estimate,
            budget=plan.budget.model_dump(),
            axes={name: list(dict.fromkeys(cell.axes[name] for cell in cells)) for name in cells[0].axes},
            lanes=list(dict.fromkeys(lane for cell in cells for lane in cell.scenario.detectors)),
            cells=len(cells),
            seeds=plan.sweep.seeds,
            audit=bool(plan.sweep.audit),
        )
        self.run.emit(event)

    def _play_cells(self, cells: list[Cell]) -> None:
        cells_by_key = defaultdict(list)
        for cell in cells:
            cells_by_key[cell.job_key].append(cell)
        jobs, rules = list(cells_by_key.values()), self.scenario.sweep
        arguments = jobs, self._design.corpus, self.run.directory, _CellMonitor(jobs, self.run).poll
        if self._needs_one_process or not cells:
            workers.play_in_this_process(*arguments)
        elif rules.cluster:
            workers.play_on_ray(*arguments, rules.cluster)
        else:
            workers.play_in_local_processes(*arguments, rules.workers)


class _CellMonitor:
    """Follows the cells' logs, wherever they are played, and reports each one's end in the sweep's log."""

    def __init__(self, jobs: list[list[Cell]], run: Run) -> None:
        self._run, self._queues = run, [deque(job) for job in jobs]
        self._readers = {
            cell.name: EventReader(run.get_cell(cell.name).directory) for job in jobs for cell in job
        }
        for reader in self._readers.values():
            reader.read()  # skips an earlier attempt's events
        self._is_first_attempt = not (run.directory / "cells").exists()  # a resume continues past failures
        self._errors: list[str | None] = []

    def poll(self) -> None:
        """A job's cells start in order, so only the first unreported one of each is checked."""
        for queue in self._queues:
            while queue and (events := self._readers[queue[0].name].read()):
                if not isinstance(last := events[-1], Finished | Failed):
                    break
                self._report_cell(queue.popleft(), last.error if isinstance(last, Failed) else None)

    def _report_cell(self, cell: Cell, error: str | None) -> None:
        location = {"name": cell.name, "axes": cell.axes, "scenario": cell.scenario.model_dump(mode="json")}
        game = RunResult(self._run.get_cell(cell.name), cell=location)
        for notice in game.notices:
            self._run.emit(notice.model_copy(update={"lane": "", "round": 0}))
        self._run.emit(
            CellFinished(name=cell.name, axes=cell.axes, outcomes=game.round_outcomes, error=error)
        )
        if (spent := current_meter().spent) != Cost():
            self._run.emit(Spent(usd=spent.usd, tokens=spent.tokens))
        self._errors.append(error)
        if self._is_first_attempt and len(self._errors) == _MAX_INITIAL_FAILURES and all(self._errors):
            raise Halt(f"The first {_MAX_INITIAL_FAILURES} games all failed. {self._errors[0]}")


def _create_design(rules: SweepRules, corpus: pd.DataFrame) -> GridDesign:
    return (AuditDesign if rules.audit else TournamentDesign if rules.rank else GridDesign)(rules, corpus)


def _is_complete(game: RunResult) -> bool:
    """Return whether `game` was played to its present number of rounds without a crash."""
    start = game.start
    has_all_rounds = isinstance(start, GameStarted) and start.rounds == game.scenario["rounds"]
    return game.is_finished and has_all_rounds and not game.crashes
