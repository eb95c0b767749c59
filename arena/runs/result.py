"""The read model of a game or a sweep, behind `arena.load_run` and every view.

What needs SciPy or the corpus readers is imported on first use, so that a run opens quickly.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from arena.core.errors import ArenaError, make_unknown_name_error
from arena.core.events import (
    CellFinished,
    Event,
    Failed,
    Finished,
    GameStarted,
    Notice,
    RoundFinished,
    SweepStarted,
)
from arena.core.files import is_locked, read_parquet, report_as_damaged
from arena.core.outcomes import STAGES, RoundOutcome
from arena.core.players.detector import Detector
from arena.core.progress import emit_notice

from .run import RESULT_COLUMNS, Run, get_move_name
from .trials import SearchRecord, read_searches

_REWRITE_COLUMNS = ["id", "source", "text", "failure", "reason", "attempt", "changed"]


def load_run(path: str | Path) -> RunResult:
    """Open the game or sweep stored at `path`, finished or not. No code that it names is run.

    Example:
        run = arena.load_run("runs/mine")
        false_positives = run.predictions.query("label == 'human' and flagged and unit == 'document'")
    """
    return RunResult(Run(Path(path)))


def name_runs(directories: list[Path]) -> list[str]:
    """Return each directory's name, with its position in `directories` if another has the same name."""
    names = [directory.resolve().name for directory in directories]
    return [name if names.count(name) == 1 else f"{name} ({index})" for index, name in enumerate(names, 1)]


class RunResult:
    """A stored game or sweep, as data frames that are read on first use.

    Every frame has a `seed` column. In a sweep, each also has a column for each axis, and all but `results`
    have the game's `cell`. An axis named like one of a frame's own columns gets the prefix `axis_`.
    """

    def __init__(self, run: Run, sweep: RunResult | None = None, cell: dict[str, Any] | None = None) -> None:
        self.run, self.directory, self._sweep = run, run.directory, sweep
        self.cell: str = cell["name"] if cell else ""
        self.axes: dict[str, str] = cell["axes"] if cell else {}
        self.scenario: dict[str, Any] = cell["scenario"] if cell else run.manifest.scenario

    @property
    def kind(self) -> Literal["game", "stream", "sweep", "tournament", "audit"]:
        if sweep := self.scenario.get("sweep"):
            return "audit" if sweep.get("audit") else "tournament" if sweep.get("rank") else "sweep"
        return "stream" if self.scenario.get("stream") else "game"

    @cached_property
    def games(self) -> list[RunResult]:
        """A sweep's games, started or not, or else this game alone."""
        with report_as_damaged(self.run.manifest_file):
            cells = self.scenario.get("cells", [])
            return [RunResult(self.run.get_cell(cell["name"]), self, cell) for cell in cells] or [self]

    @cached_property
    def events(self) -> list[Event]:
        return self.run.read_events()

    @property
    def start(self) -> GameStarted | SweepStarted | None:
        """The event of the latest start or resume."""
        return next((e for e in reversed(self.events) if isinstance(e, GameStarted | SweepStarted)), None)

    @property
    def is_finished(self) -> bool:
        return bool(self.events) and isinstance(self.events[-1], Finished)

    @property
    def status(self) -> Literal["finished", "running", "stopped"]:
        return "running" if is_locked(self.run.lock_file) else "finished" if self.is_finished else "stopped"

    @property
    def notices(self) -> list[Notice]:
        return list({event.text: event for event in self.events if isinstance(event, Notice)}.values())

    @cached_property
    def round_outcomes(self) -> list[RoundOutcome]:
        """The latest record of each lane's round, in the order of games, lanes and rounds."""
        if not self.scenario.get("cells"):
            location = {"cell": self.cell, "axes": self.axes}
            finished = (event for event in self.events if isinstance(event, RoundFinished))
            return self._keep_latest(event.outcome.model_copy(update=location) for event in finished)
        # A finished sweep's own log has every game's outcomes, so thousands of logs need not be opened.
        cells = {event.name: event for event in self.events if isinstance(event, CellFinished)}
        return [
            outcome
            for game in self.games
            for outcome in (
                game._keep_latest(cells[game.cell].outcomes)
                if self.is_finished and game.cell in cells
                else game.round_outcomes
            )
        ]

    @property
    def crashes(self) -> dict[str, str]:
        """The error of each crashed lane of a game, or of each incomplete `cells/NUMBER` of a sweep."""
        errors = {
            f"cells/{o.cell}" if o.cell else o.lane: o.reason for o in self.round_outcomes if o.is_crash
        }
        if self._sweep and self.events and isinstance(failure := self.events[-1], Failed):
            return {f"cells/{self.cell}": failure.error} | errors
        cells = {event.name: event.error for event in self.events if isinstance(event, CellFinished)}
        return {f"cells/{name}": error for name, error in cells.items() if error} | errors

    @cached_property
    def results(self) -> pd.DataFrame:
        """The rows of `results.csv`: every metric by round, detector, stage, unit and slice."""
        if self.is_finished and (file := self.directory / "results.parquet").exists():
            return read_parquet(file)
        table = self.collect_round_tables("results")
        return table if len(table) else pd.DataFrame(columns=RESULT_COLUMNS)

    @cached_property
    def outcomes(self) -> pd.DataFrame:
        """The rows of `outcomes.csv`, one for each `detector` and `round`.

        - `attack`, `attack_kind`, `attacker`: The move's name and kind, and the lane that it was made for.
        - `status`, `reason`: `baseline`, `contested`, `no contest`, `detector crashed` or `evader crashed`,
          and why. Only the first two belong in a mean.
        - `verdict`: `holds`, `recovers`, `beaten`, `weak` or `high FPR`.
        - `ai_texts`, `human_texts`: How many were scored.
        - For the stages `released` and `adapted`: `STAGE_ai_flagged`, `STAGE_recall`, `STAGE_humans_flagged`
          and `STAGE_fpr` at the detector's own threshold; `STAGE_matched_recall`, at the threshold that flags
          `matched_fpr` of the test humans; and `STAGE_auc`.
        - `rewrites`, `pass_rate`, `words_changed`: The gate's figures for the test set.
        """
        rows = [_flatten_outcome(outcome) for outcome in self.round_outcomes]
        return pd.DataFrame(rows).round(6)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each scored document or sentence.

        - `detector`, `round`, `stage`, `unit`: Who scored it, and as what.
        - `move`: Its test set: `naive` or `move-N`. Earlier ones are scored again in later rounds.
        - `id`, `group`, `label`, `piece`: The corpus's id, its group's index, the truth, and which sentence.
        - `event`: The move or stream event that submitted it. Empty for an ordinary human text.
        - `score`, `p_ai`, `flagged`, `unusual`, `matched_flagged`: The detector's answer; the last is at the
          matched false-positive rate.
        - `text`: As it was scored. It is missing if the corpus has moved or changed, and for passages.
        - `source`, `failure`, `reason`, `attempt`, `changed`: As in `rewrites`, if it was rewritten.
        """
        return self._concatenate(
            game._label_rows(game.read_predictions(o.lane, o.round), detector=o.lane, round=o.round)
            for game, o in self._iterate_rounds()
            if game.run.is_scored(o.lane, o.round)
        )

    @cached_property
    def rewrites(self) -> pd.DataFrame:
        """A row for each test, batch or training text that a move rewrote.

        - `attacker`, `round`, `id`: The move, and the corpus's id.
        - `source`, `text`: Before, and as played. The gate puts the source back if a rewrite fails.
        - `failure`, `reason`, `attempt`: The check that failed, its explanation, and the rejected rewrite.
        - `changed`: The share of words changed.
        """
        return self._concatenate(
            game._label_rows(game.read_rewrites(lane, index), attacker=lane, round=index)
            for game in self.games
            for lane, index in game.list_turns()
        )

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial of each search, by `attacker` and `round`.

        - `trial`, `idea`, `candidate`: Its index, where 0 is the unchanged text, and what was tried.
        - `p_human`, `pass_rate`: On the validation texts. The `confirmed_` ones are on unseen texts.
        - `error`, `reflection`: Why it could not run, and what the researcher noted after it.
        - `winner`, `sandboxed`: Whether it was played, and whether the researcher ran in the sandbox.
        """
        return self._concatenate(
            game._label_rows(_tabulate_trials(search), attacker=lane, round=index)
            for game in self.games
            for lane, index in game.list_turns()
            for search in game.read_searches(lane, index)
        )

    @cached_property
    def payoff(self) -> pd.DataFrame:
        """The rows of `payoff.csv`: each lane's last model against naive text and every contested move.

        - `detector`: The lane whose model scored.
        - `move`, `attack`, `attacker`, `move_round`: The move's unique name, short name and origin.
        - `ai_texts`, `ai_flagged`, `recall`, `human_texts`, `humans_flagged`, `fpr`, `matched_recall`,
          `matched_fpr`: As in `outcomes`.
        """
        files = ((game, game.directory / "payoff.parquet") for game in self.games)
        return self._concatenate(game._label_rows(read_parquet(f)) for game, f in files if f.exists())

    def load_detector(
        self, lane: str | None = None, *, model: str | None = None, trust: bool = False
    ) -> Detector:
        """Return a lane's trained detector. For a sweep, call this on one of its `games`.

        Args:
            lane: Needed only if the game has several.
            model: A name in `lanes/LANE/models/`, such as `labels-0`. By default, the last model.
            trust: Allow the plug-in files and services that the run names.
        """
        from .stored_lane import StoredLane

        path = self.run.get_lane_directory(lane) if lane else self.directory
        stored_lane = StoredLane.locate(str(path))
        if model:
            stored_lane = StoredLane(stored_lane.run, stored_lane.name, Path("models", model))
        return stored_lane.load_detector(trust, "trust")

    def get_game(self, cell: str) -> RunResult:
        """Return the game that an outcome's `cell` names."""
        if cell not in self._games_by_cell:
            raise make_unknown_name_error("cell", cell, self._games_by_cell)
        return self._games_by_cell[cell]

    def read_test_predictions(self, lane: str, round_index: int, unit: str = "document") -> pd.DataFrame:
        """Return one game's predictions for a round's own test set, without the texts."""
        rows = self.run.read_predictions(lane, round_index)
        return rows if rows.empty else rows[(rows.unit == unit) & (rows.move == get_move_name(round_index))]

    def read_predictions(self, lane: str, round_index: int) -> pd.DataFrame:
        """Return one game's rows of `predictions` for one round."""
        return self.attach_texts(self.run.read_predictions(lane, round_index), lane, round_index)

    def attach_texts(self, rows: pd.DataFrame, lane: str, round_index: int) -> pd.DataFrame:
        """Return some of one round's stored predictions, with their texts and the gate's rulings."""
        if rows.empty:
            return rows
        rows = rows.copy()
        moves = {get_move_name(index): index for index in range(round_index + 1)}
        # An ordinary human text is never rewritten, and a naive one only by the opening.
        rows["origin"] = rows.move.mask(rows.event == "naive", "naive").map(moves).mask(rows.event == "", -1)
        rewrites = pd.concat(
            self.read_rewrites(self.run.find_attacker(lane, index) or lane, index).assign(origin=index)
            for index in {0, *rows.origin[rows.origin >= 0]}
        )
        rows = rows.merge(rewrites, how="left", on=["origin", "id"], indicator=True)
        texts = rows.text.astype(object).where(rows.pop("_merge") == "both", rows.id.map(self._corpus_texts))
        rows["text"] = pd.Series(map(_extract_piece, texts, rows.unit, rows.piece, strict=True), dtype="str")
        return rows.drop(columns="origin")

    def read_rewrites(self, attacker: str, round_index: int) -> pd.DataFrame:
        """Return one game's rows of `rewrites` for one move. Round 0's are the opening's."""
        file = self.run.get_round_directory(attacker, round_index) / "rewrites.parquet"
        if not (file := file if round_index else self.run.opening_rewrites_file).exists():
            return pd.DataFrame(columns=_REWRITE_COLUMNS)
        rows = read_parquet(file)
        if "source" not in rows:  # format 1
            rows["source"] = rows.id.map(self._corpus_texts)
        return rows.reindex(columns=_REWRITE_COLUMNS)

    def read_searches(self, attacker: str, round_index: int) -> list[SearchRecord]:
        """Return the searches of one game's turn, with each trial's texts."""
        return read_searches(self.run.get_round_directory(attacker, round_index) / "workspace")

    def collect_round_tables(self, name: str) -> pd.DataFrame:
        """Concatenate the table `name`, such as "fidelity", of all rounds scored so far."""
        tables = []
        for game in self.games:
            outcomes = sorted(game.round_outcomes, key=lambda outcome: outcome.round)
            files = (game.run.get_round_directory(o.lane, o.round) / f"{name}.parquet" for o in outcomes)
            tables += [read_parquet(file).assign(**game.axes) for file in files if file.exists()]
        return self._concatenate(tables).round(6)

    @cached_property
    def corpus(self) -> pd.DataFrame:
        """The corpus that was played. Raises ArenaError if its file has moved or changed."""
        from .corpus import load_run_corpus

        return self._sweep.corpus if self._sweep else load_run_corpus(self.run)

    @cached_property
    def _corpus_texts(self) -> pd.Series[str]:
        if self._sweep:
            return self._sweep._corpus_texts
        try:
            return self.corpus.set_index("id").text
        except ArenaError as error:
            emit_notice("corpus", f"only rewritten texts can be shown. {error}")
            return pd.Series(dtype="str")

    @cached_property
    def _games_by_cell(self) -> dict[str, RunResult]:
        return {game.cell: game for game in self.games}

    def _keep_latest(self, outcomes: Iterable[RoundOutcome]) -> list[RoundOutcome]:
        lanes = {lane: index for index, lane in enumerate(self.scenario["detectors"])}
        latest: dict[tuple[int, int], RoundOutcome] = {}
        for outcome in outcomes:
            key = lanes.get(outcome.lane, -1), outcome.round
            if not (outcome.is_crash and key in latest and not latest[key].is_crash):
                latest[key] = outcome
        return [latest[key] for key in sorted(latest)]

    def _iterate_rounds(self) -> Iterator[tuple[RunResult, RoundOutcome]]:
        return ((self.get_game(outcome.cell), outcome) for outcome in self.round_outcomes)

    def list_turns(self) -> list[tuple[str, int]]:
        """Return the lane and round of each turn that has begun, in the order played."""
        workspaces = self.directory.glob("lanes/*/round-*/workspace")
        turns = {(int(path.parent.name.removeprefix("round-")), path.parts[-3]) for path in workspaces}
        return [(lane, round_index) for round_index, lane in sorted(turns)]

    def _label_rows(self, rows: pd.DataFrame, **keys: Any) -> pd.DataFrame:
        keys = {"seed": self.scenario["seed"]} | keys
        keys = _get_cell_columns(self.cell, self.axes, {*keys, *rows.columns}) | keys
        return pd.concat([pd.DataFrame(keys, index=rows.index), rows], axis=1)

    @staticmethod
    def _concatenate(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat([table for table in tables if len(table)] or [pd.DataFrame()], ignore_index=True)


def _get_cell_columns(cell: str, axes: dict[str, str], taken: Iterable[str]) -> dict[str, Any]:
    columns = {f"axis_{axis}" if axis in {"cell", *taken} else axis: value for axis, value in axes.items()}
    return {"cell": cell} | columns if cell else {}


def _flatten_outcome(outcome: RoundOutcome) -> dict[str, Any]:
    row: dict[str, Any] = {"seed": outcome.seed, "round": outcome.round, "detector": outcome.lane}
    for name in ("attack", "attack_kind", "attacker", "status", "reason", "verdict"):
        row[name] = getattr(outcome, name) or ""
    row |= {"ai_texts": outcome.adapted.recall.total, "human_texts": outcome.adapted.fpr.total}
    for name in STAGES:
        stage = outcome.get_stage(name)
        row |= {
            f"{name}_ai_flagged": stage.recall.count,
            f"{name}_recall": stage.recall.value,
            f"{name}_humans_flagged": stage.fpr.count,
            f"{name}_fpr": stage.fpr.value,
            f"{name}_matched_recall": stage.matched_recall.value,
            f"{name}_auc": stage.auc,
        }
    rewrites = outcome.rewrites
    row |= {"matched_fpr": outcome.matched_fpr, "rewrites": rewrites.passed.total}
    row |= {"pass_rate": rewrites.passed.value, "words_changed": rewrites.words_changed}
    return _get_cell_columns(outcome.cell, outcome.axes, row) | row


def _tabulate_trials(search: SearchRecord) -> pd.DataFrame:
    return pd.DataFrame(
        trial.model_dump(exclude={"texts", "humanizer"})
        | {"candidate": trial.candidate, "winner": trial is search.winner, "sandboxed": search.sandboxed}
        for trial in search.trials
    )


def _extract_piece(text: Any, unit: str, index: int) -> str | None:
    from arena.eval.release import split_units

    if not isinstance(text, str) or unit == "passage":
        return None
    return split_units(text, "sentence")[index] if unit == "sentence" else text
