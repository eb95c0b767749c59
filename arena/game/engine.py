"""The game loop. It reports only through events, and skips every step that the run already holds."""

import errno
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from arena.core.context import use_context
from arena.core.document import Document
from arena.core.errors import DISK_FULL, ArenaError, Halt, redact_secrets
from arena.core.events import Event, LaneEvent, RoundFinished, Spent, Step, StepStarted
from arena.core.files import write_atomically
from arena.core.meter import current_meter
from arena.core.outcomes import RoundOutcome, add_verdict
from arena.core.progress import emit_heartbeats, emit_notice
from arena.core.seeds import derive_seed
from arena.eval.release import Release
from arena.runs.executor import configure_numeric_runtime
from arena.runs.model_store import ModelStore
from arena.runs.run import Run

from .cross_play import list_contested_moves, score_moves
from .evader_turn import play_turn
from .lane import Lane
from .move_state import MoveState
from .referee import Referee
from .round_results import RoundResults, describe_round

_MAX_ERROR_LENGTH, _MAX_TRACEBACK_LENGTH = 500, 8000


class Game:
    def __init__(self, referee: Referee, run: Run, store: ModelStore | None = None) -> None:
        """A sweep's games share a `store`."""
        self.referee, self.run, self.scenario = referee, run, referee.scenario
        store = store or ModelStore(run.directory)
        opening = MoveState(
            referee.opening, derive_seed(self.scenario.seed, "opening"), run.opening_rewrites_file
        )
        self.lanes = {name: Lane(name, referee, run, opening, store) for name in self.scenario.detectors}
        self.crashes: dict[str, str] = {}  # lane -> error
        self._step: Step = "release"

    def play_round(self, lane: Lane, round_index: int) -> None:
        """Round 0 has no move: it scores the first release on naive text."""
        with self._run_step(lane, round_index, "release"):
            released = lane.get_release(round_index)
        with self._run_step(lane, round_index, "move"):
            self.obtain_move(lane, round_index)
        with self._run_step(lane, round_index, "referee"):
            self._rewrite_hidden_texts(lane, round_index)
        with self._run_step(lane, round_index, "adapt"):
            adapted = lane.get_adapted(round_index, for_scoring=True)
        with self._run_step(lane, round_index, "score"):
            self._score_round(lane, round_index, released, adapted)
        with self._run_step(lane, round_index, "reveal"):
            self._reveal_move(lane, round_index)

    @configure_numeric_runtime()
    def play_lanes(self, names: Sequence[str]) -> None:
        for round_index in range(self.scenario.rounds + 1):
            for lane in self._list_active_lanes(names, round_index):
                with self._contain_crash(lane, round_index):
                    if self.run.is_scored(lane.name, round_index):
                        self._restore_round(lane, round_index)
                    else:
                        self.play_round(lane, round_index)

    @configure_numeric_runtime()
    def play_next_turns(self) -> None:
        """Play the evaders' turns of the first unscored round, and apply no move to hidden texts."""
        for round_index in range(self.scenario.rounds + 1):
            lanes = self._list_active_lanes(list(self.lanes), round_index)
            pending = [lane for lane in lanes if not self.run.is_scored(lane.name, round_index)]
            for lane in lanes:
                with self._contain_crash(lane, round_index), self._run_step(lane, round_index, "move"):
                    self.obtain_move(lane, round_index)
                    if lane not in pending:
                        self._reveal_move(lane, round_index)
            if pending and round_index:
                return

    @configure_numeric_runtime()
    def cross_play(self, outcomes: Sequence[RoundOutcome]) -> list[dict[str, Any]]:
        """Return the rows of `payoff.csv`. A lane that crashed, or that only estimates shares, has none."""
        moves = list_contested_moves(outcomes)
        rows: list[dict[str, Any]] = []
        for outcome in outcomes:  # another process may have played the lane
            if not outcome.is_crash:
                self._restore_round(self.lanes[outcome.lane], outcome.round)
        for lane in self.lanes.values():
            if lane.name not in self.crashes and not lane.capabilities.share:
                last_round = self.scenario.get_last_round(lane.name)
                with self._contain_crash(lane, last_round), self._run_step(lane, last_round, "score", False):
                    rows += score_moves(lane, self.lanes, moves)
        return rows

    def obtain_move(self, lane: Lane, round_index: int) -> None:
        """Give `lane` that round's move: the target's, its own saved one, or that of a new turn."""
        if len(lane.moves) > round_index:
            return
        target = self.scenario.get_target(round_index)
        attacker = self.lanes[self.run.find_attacker(lane.name, round_index) or lane.name]
        if target and attacker.name != target:
            emit_notice(
                "target", f"{target} had left the game by round {round_index}, so each lane got a move."
            )
        if len(attacker.moves) > round_index:
            lane.moves.append(attacker.moves[round_index])
            return
        seed = derive_seed(self.scenario.seed, attacker.name, round_index, "rewrite")
        if not self.run.get_move_file(attacker.name, round_index).exists():
            play_turn(lane, round_index, seed)
        move, file = (
            self.run.load_move(attacker.name, round_index),
            attacker.get_file(round_index, "rewrites.parquet"),
        )
        lane.moves.append(
            MoveState(move, seed, file, round_index, attacker.name, attacker.create_scorer(round_index))
        )

    def _list_active_lanes(self, names: Sequence[str], round_index: int) -> list[Lane]:
        """Return those of the lanes `names` that play the round, with its target first."""
        return [
            self.lanes[name]
            for name in sorted(names, key=lambda name: name != self.scenario.get_target(round_index))
            if name not in self.crashes and round_index <= self.scenario.get_last_round(name)
        ]

    def _restore_round(self, lane: Lane, round_index: int) -> None:
        self.obtain_move(lane, round_index)
        self._reveal_move(lane, round_index)

    def _rewrite_hidden_texts(self, lane: Lane, round_index: int) -> None:
        """Rewrite test, batch and training texts in one call, so that the move cannot tell them apart."""
        is_target = round_index > 0 and lane.name == self.scenario.get_target(round_index)
        states: dict[tuple[str, str], MoveState] = {}
        documents: dict[tuple[str, str], list[Document]] = defaultdict(list)
        for defender in self._list_active_lanes(list(self.lanes), round_index) if is_target else [lane]:
            self.obtain_move(defender, round_index)
            for state, assigned in defender.assign_hidden_texts(round_index):
                if state and assigned and state.rewrites_file == lane.moves[round_index].rewrites_file:
                    states[key := (state.name, assigned[0].label)] = state
                    documents[key] += assigned
        self.referee.submit_documents([(state, documents[key]) for key, state in states.items()])

    def _score_round(self, lane: Lane, round_index: int, released: Release, adapted: Release) -> None:
        results = RoundResults(lane, round_index, released, adapted)
        outcome = results.build_outcome()
        if round_index and not lane.schedule.scores_batch:
            outcome = add_verdict(outcome, self._find_baseline(lane))
        self.run.emit(RoundFinished(outcome=outcome))
        for suffix in ("parquet", "csv"):  # an extended game's cross-play is out of date
            (self.run.directory / f"payoff.{suffix}").unlink(missing_ok=True)
        results.save_tables()

    def _find_baseline(self, lane: Lane) -> RoundOutcome | None:
        outcomes = (event.outcome for event in self.run.read_events() if isinstance(event, RoundFinished))
        return next((o for o in outcomes if o.lane == lane.name and o.status == "baseline"), None)

    def _reveal_move(self, lane: Lane, round_index: int) -> None:
        """From the next release on, the lane's labelled text includes this round's move."""
        if self.scenario.reveal:
            lane.revealed_round = max(lane.revealed_round, round_index)

    @contextmanager
    def _run_step(self, lane: Lane, round_index: int, step: Step, announce: bool = True) -> Iterator[None]:
        def emit_in_lane(event: Event) -> None:
            location = {"lane": lane.name, "round": round_index} if isinstance(event, LaneEvent) else {}
            self.run.emit(event.model_copy(update=location))

        meter, self._step = current_meter(), step
        spent_before = meter.spent
        if announce and (round_index or step != "move"):
            emit_in_lane(StepStarted(step=step))
        try:
            with use_context(emit=emit_in_lane), emit_heartbeats():
                yield
        finally:
            if meter.spent != spent_before:
                emit_in_lane(Spent(usd=meter.spent.usd, tokens=meter.spent.tokens))
            if lane.oracle_errors:  # even if the evader caught the error
                raise lane.oracle_errors[0]

    @contextmanager
    def _contain_crash(self, lane: Lane, round_index: int) -> Iterator[None]:
        """A crash ends only its own lane. A halt, a full disk or a closed pipe ends the game."""
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = (
                error.__context__ if isinstance(error, SystemExit) else error
            )  # rich exits on a closed pipe
            if isinstance(error, Halt) or getattr(cause, "errno", None) in (*DISK_FULL, errno.EPIPE):
                raise
            self._record_crash(lane, round_index, error)

    def _record_crash(self, lane: Lane, round_index: int, error: BaseException) -> None:
        message = str(error) if isinstance(error, ArenaError) else f"{type(error).__name__}: {error}"
        self.crashes[lane.name] = reason = redact_secrets(message)[:_MAX_ERROR_LENGTH]
        with write_atomically(self.run.get_lane_directory(lane.name) / "crash.txt") as path:
            text = redact_secrets("".join(traceback.format_exception(error)))
            path.write_text(text, encoding="utf-8", errors="replace")
        root = error
        while root.__cause__:
            root = root.__cause__
        lines = [] if isinstance(root, ArenaError) else traceback.format_exception(root, chain=False)
        by_evader = self._step in ("move", "referee") and round_index > 0 and not lane.oracle_errors
        outcome = RoundOutcome(
            **describe_round(lane, round_index),
            status="evader crashed" if by_evader else "detector crashed",
            reason=reason,
            traceback=redact_secrets("".join(lines))[-_MAX_TRACEBACK_LENGTH:],
        )
        self.run.emit(RoundFinished(outcome=outcome))
