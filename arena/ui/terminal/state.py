"""The progress of a game or a sweep, accumulated from its events."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from arena.core import events
from arena.core.outcomes import RoundOutcome

from .formatters import format_duration
from .log_lines import format_event, format_outcome, list_caveats

_BASELINE_ROUND_WEIGHT = 0.35  # the duration of round 0, as a share of a later round's


@dataclass
class RunState:
    """`outcomes` is keyed by cell, lane and round, `steps` by lane, and `cells` by name."""

    start: events.GameStarted | events.SweepStarted | None = None
    end: events.Finished | events.Halted | events.Failed | None = None
    outcomes: dict[tuple[str, str, int], RoundOutcome] = field(default_factory=dict)
    steps: dict[str, events.StepStarted] = field(default_factory=dict)
    cells: dict[str, events.CellFinished] = field(default_factory=dict)
    notices: dict[str, events.Notice] = field(default_factory=dict)
    progress: events.ProgressMade | None = None
    spent: events.Spent | None = None
    time: float = 0
    _completed_share_at_start: float = 0

    def apply_event(self, event: events.Event) -> None:
        self.time = event.time
        match event:
            case events.GameStarted() | events.SweepStarted():
                self.start, self.end, self.steps = event, None, {}
                # A resumed run plays crashed lanes and failed games again.
                self.outcomes = {
                    key: outcome for key, outcome in self.outcomes.items() if not outcome.is_crash
                }
                self.cells = {name: cell for name, cell in self.cells.items() if not list_cell_errors(cell)}
                self._completed_share_at_start = self.compute_completed_share()
            case events.Finished() | events.Halted() | events.Failed():
                self.end, self.steps, self.progress = event, {}, None
            case events.StepStarted(step="reveal"):
                self.steps.pop(event.lane, None)
            case events.StepStarted():
                self.steps[event.lane], self.progress = event, None
            case events.RoundFinished(outcome=outcome):
                self.outcomes.setdefault(("", outcome.lane, outcome.round), outcome)
                self.steps.pop(outcome.lane, None)
            case events.CellFinished():
                self.cells[event.name] = event
                self.outcomes |= {(event.name, o.lane, o.round): o for o in event.outcomes}
            case events.Notice():
                self.notices[event.text] = event
            case events.ProgressMade():
                self.progress = event
            case events.Spent():
                self.spent = event

    @property
    def round_noun(self) -> str:
        return "batch" if isinstance(self.start, events.GameStarted) and self.start.stream else "round"

    def compute_completed_share(self) -> float:
        if not isinstance(self.start, events.GameStarted):
            return min(1, len(self.cells) / self.start.cells) if self.start else 0
        crashed_lanes = {outcome.lane for outcome in self.outcomes.values() if outcome.is_crash}
        completed = total = 0.0
        for lane, info in self.start.lanes.items():
            for round_index in range(1 + (self.start.rounds if info.until is None else info.until)):
                weight = 1 if round_index else _BASELINE_ROUND_WEIGHT
                total += weight
                completed += weight * (lane in crashed_lanes or ("", lane, round_index) in self.outcomes)
        return completed / total

    def estimate_seconds_left(self, now: float) -> float | None:
        """Extrapolate from the work done since the latest start or resume. None if there is none yet."""
        share = self.compute_completed_share()
        gain = share - self._completed_share_at_start
        return (now - self.start.time) * (1 - share) / gain if self.start and gain > 0 else None

    def format_log_line(self, event: events.Event) -> str | None:
        """Return the line of the plain log for `event`, the latest one applied."""
        match event:
            case events.RoundFinished(outcome=outcome):
                return f"{self.round_noun} {outcome.round} {outcome.lane}: {format_outcome(outcome)}"
            case events.CellFinished() if isinstance(self.start, events.SweepStarted):
                remaining = format_duration(self.estimate_seconds_left(event.time) or 0)
                details = "; ".join(filter(None, [" ".join(event.axes.values()), *list_cell_errors(event)]))
                return (
                    f"game {len(self.cells)}/{self.start.cells}, {remaining} left{details and ': '}{details}"
                )
            case events.LaneEvent() if event.lane and (line := format_event(event)):
                return f"{self.round_noun} {event.round} {event.lane}: {line}"
        return format_event(event)

    def list_warnings(self) -> list[str]:
        """Return the errors and caveats of all rounds. Those that differ only in numbers are merged."""
        warnings = [
            (f"cells/{name}", error) for name, cell in self.cells.items() for error in list_cell_errors(cell)
        ]
        for (cell, lane, round_index), outcome in self.outcomes.items():
            location = f"{cell and f'cells/{cell}, '}{lane}, {self.round_noun} {round_index}"
            warnings += [(location, caveat) for caveat in list_caveats(outcome)]
            if outcome.is_crash and not cell:
                warnings.append((location, format_outcome(outcome)))
        groups = defaultdict(list)
        for location, text in warnings:
            groups[re.sub(r"\d+", "", text)].append(f"{location}: {text}")
        return [
            first + (f" ({len(others)} more like it)" if others else "") for first, *others in groups.values()
        ]


def list_cell_errors(cell: events.CellFinished) -> list[str]:
    crashes = [f"{o.lane}: {format_outcome(o)}" for o in cell.outcomes if o.is_crash]
    return crashes or ([f"failed: {cell.error}"] if cell.error else [])
