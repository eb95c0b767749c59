"""Feeds a run's events to the dashboard, live or as a replay."""

import time
from collections import defaultdict, deque
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path

from arena.core.events import (
    EvaderEvent,
    Event,
    LaneEvent,
    Reflection,
    RoundFinished,
    SearchStopped,
    TrialFinished,
)
from arena.core.files import is_locked
from arena.core.meter import Cost, Meter
from arena.runs.result import RunResult
from arena.runs.run import EventReader, Run
from arena.runs.trials import SearchRecord, TrialRecord
from arena.ui.terminal.state import RunState

_MAX_REPLAY_SECONDS, _MAX_REPLAY_PAUSE_SECONDS = 15, 0.6
_LEDGER_INTERVAL_SECONDS = 5


class RunFeed:
    """The state of the run in `directory`, as of the latest `poll`.

    Attributes:
        active_round: The lane and round of the latest result or trial.
    """

    def __init__(self, directory: Path) -> None:
        self.run, self._reader = Run(directory), EventReader(directory)
        self.is_running = False
        self._events: list[Event] = []
        self._replay_queue: deque[tuple[float, Event]] = deque()  # with the monotonic time when each is due
        self._ledger_cost, self._ledger_read_time = Cost(), float("-inf")
        self._reset_state()
        self.poll()

    @cached_property
    def result(self) -> RunResult:
        return RunResult(self.run)

    @property
    def is_replaying(self) -> bool:
        return bool(self._replay_queue)

    def poll(self) -> bool:
        """Apply the events that are new or due, and return whether the state has changed."""
        was_running, events = self.is_running, []
        if self.is_replaying:
            while self._replay_queue and self._replay_queue[0][0] <= time.monotonic():
                events.append(self._replay_queue.popleft()[1])
        else:
            self.is_running = is_locked(self.run.lock_file)
            events = self._reader.read()
            self._events += events
        for event in events:
            self._apply_event(event)
        if not (self.is_running or self.is_replaying):
            self.state.steps.clear()  # a killed run logs no end
        return bool(events) or was_running != self.is_running

    def start_replay(self, speed: float | None = None) -> None:
        """`speed` 1 is real time. By default, the replay takes at most 15 seconds."""
        pauses = [0.0, *(max(0, later.time - earlier.time) for earlier, later in pairwise(self._events))]
        if not speed:
            pauses = [min(pause, _MAX_REPLAY_PAUSE_SECONDS) for pause in pauses]
            speed = max(1, sum(pauses) / _MAX_REPLAY_SECONDS)
        due_times = (time.monotonic() + offset / speed for offset in accumulate(pauses))
        self._replay_queue = deque(zip(due_times, self._events, strict=False))
        self._reset_state()

    def finish_replay(self) -> None:
        while self._replay_queue:
            self._apply_event(self._replay_queue.popleft()[1])

    def get_spending(self) -> Cost:
        """The log states the spending only after each step, so a running game's comes from its ledger."""
        if not self.is_running:
            return Cost(self.state.spent.usd, self.state.spent.tokens) if self.state.spent else Cost()
        if time.monotonic() - self._ledger_read_time > _LEDGER_INTERVAL_SECONDS:
            self._ledger_cost, self._ledger_read_time = (
                Meter(ledger=self.run.ledger_file).spent,
                time.monotonic(),
            )
        return self._ledger_cost

    def get_game(self, cell: str) -> RunResult:
        return self.result.get_game(cell) if cell else self.result

    def read_searches(self, cell: str, attacker: str, round_index: int) -> list[SearchRecord]:
        """Return a turn's stored searches, or else one made of what its evader reported."""
        game = self.get_game(cell)
        if not self.is_replaying and (searches := game.read_searches(attacker, round_index)):
            return searches
        events = game.events if cell else self._evader_events[attacker, round_index]
        search = SearchRecord()
        for event in events:
            if not isinstance(event, LaneEvent) or (event.lane, event.round) != (attacker, round_index):
                continue
            if isinstance(event, TrialFinished):
                fields = event.model_dump(include=set(TrialFinished.model_fields))
                search.trials.append(TrialRecord.model_validate(fields))
            elif isinstance(event, Reflection) and search.trials:
                search.trials[-1].reflection = event.text
            elif isinstance(event, SearchStopped):
                search.stopped = event.stopped
        return [search] if search.trials else []

    def _reset_state(self) -> None:
        self.state = RunState()
        self.log_lines: list[str] = []
        self.active_round: tuple[str, int] | None = None
        self._evader_events: dict[tuple[str, int], list[Event]] = defaultdict(list)

    def _apply_event(self, event: Event) -> None:
        self.state.apply_event(event)
        if line := self.state.format_log_line(event):
            self.log_lines.append(line)
        if isinstance(event, EvaderEvent):
            self._evader_events[event.lane, event.round].append(event)
        if isinstance(event, TrialFinished):
            self.active_round = event.lane, event.round
        elif isinstance(event, RoundFinished):
            self.active_round = event.outcome.lane, event.outcome.round
