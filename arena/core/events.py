"""The typed events of a run's log, `events.jsonl`."""

import json
import time
from typing import Any, Literal, get_args

from pydantic import ConfigDict, Field, ValidationError

from .outcomes import Record, RoundOutcome

FORMAT = 3
Step = Literal["release", "move", "referee", "adapt", "score", "reveal"]


class BaseEvent(Record):
    time: float = Field(default_factory=lambda: round(time.time(), 3))


class LaneEvent(BaseEvent):
    """`lane` is empty outside a round."""

    lane: str = ""
    round: int = 0


class LaneInfo(Record):
    adapts: bool
    until: int | None = None  # its last round, if that is not the game's


class Started(BaseEvent):
    """`estimate` states the expected calls, cost, time and disk space, where there are any."""

    directory: str = ""
    corpus: str
    estimate: str | None = None
    budget: dict[str, float | None] = {}


class GameStarted(Started):
    """Logged at the start and at each resume. `about` has a one-line description of each player."""

    kind: Literal["started"] = "started"
    lanes: dict[str, LaneInfo]
    evader: str
    about: dict[str, str] = {}
    rounds: int
    seed: int
    fpr: float | None = None
    reveal: bool = True
    stream: bool = False
    opening: dict[str, Any] | None = None
    known_humans: int


class SweepStarted(Started):
    kind: Literal["sweep"] = "sweep"
    axes: dict[str, list[str]]
    lanes: list[str]
    cells: int
    seeds: int
    audit: bool = False


class StepStarted(LaneEvent):
    kind: Literal["step"] = "step"
    step: Step


class ProgressMade(LaneEvent):
    """A `total` of 0 is unknown."""

    kind: Literal["progress"] = "progress"
    task: str
    done: int
    total: int = 0
    seconds_left: float | None = None


class Notice(LaneEvent):
    kind: Literal["notice"] = "notice"
    topic: str
    text: str


class Spent(LaneEvent):
    """The run's total so far."""

    kind: Literal["spent"] = "spent"
    usd: float
    tokens: int


class EvaderEvent(LaneEvent):
    """From `turn.report`, which may add any fields."""

    model_config = ConfigDict(extra="allow")


class SearchPlanned(EvaderEvent):
    kind: Literal["evader.plan"] = "evader.plan"
    trials: int
    queries: int


class TrialFinished(EvaderEvent):
    kind: Literal["evader.trial"] = "evader.trial"
    trial: int
    idea: str = ""
    p_human: float | None = None
    pass_rate: float | None = None
    confirmed_p_human: float | None = None
    error: str | None = None
    queries_left: int | None = None


class Reflection(EvaderEvent):
    kind: Literal["evader.reflection"] = "evader.reflection"
    text: str


class SearchStopped(EvaderEvent):
    kind: Literal["evader.stopped"] = "evader.stopped"
    stopped: str
    trials: int


class EvaderReport(EvaderEvent):
    """A `turn.report` of any other kind or shape."""

    kind: str


class MoveSaved(LaneEvent):
    kind: Literal["moved"] = "moved"
    queries: int
    budget: int


class RoundFinished(BaseEvent):
    """A lane's round was scored, or crashed."""

    kind: Literal["outcome"] = "outcome"
    outcome: RoundOutcome


class CellFinished(BaseEvent):
    """A sweep's game ended. `error` is set if it could not be played at all."""

    kind: Literal["cell"] = "cell"
    name: str
    axes: dict[str, str]
    outcomes: list[RoundOutcome]
    error: str | None = None


class Finished(BaseEvent):
    kind: Literal["finished"] = "finished"


class Halted(BaseEvent):
    """The run stopped early, and can be resumed."""

    kind: Literal["halted"] = "halted"
    reason: str


class Failed(BaseEvent):
    """A sweep's game could not be set up, or all its lanes crashed."""

    kind: Literal["failed"] = "failed"
    error: str


Event = (
    GameStarted
    | SweepStarted
    | StepStarted
    | ProgressMade
    | Notice
    | Spent
    | SearchPlanned
    | TrialFinished
    | Reflection
    | SearchStopped
    | EvaderReport
    | MoveSaved
    | RoundFinished
    | CellFinished
    | Finished
    | Halted
    | Failed
)
_EVENT_TYPES: dict[str, type[Event]] = {
    model.model_fields["kind"].default: model for model in get_args(Event)
}


def parse_event(fields: dict[str, Any]) -> Event:
    """Return the typed event for a log line of the current format, or for what `on_event` is given."""
    fields = {name: value for name, value in fields.items() if name != "format"}
    try:
        return _EVENT_TYPES[fields["kind"]].model_validate(fields)
    except KeyError, ValidationError:
        if not fields["kind"].startswith("evader."):
            raise
        return EvaderReport.model_validate(fields)


def serialize_event(event: Event) -> dict[str, Any]:
    """Return `event` as strict JSON data, with null for NaN and plain numbers for numpy's."""
    text = json.dumps(
        {"format": FORMAT} | event.model_dump(),
        default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value),
    )
    return dict(json.loads(text, parse_constant=lambda _: None))
