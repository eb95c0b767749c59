"""Evaders that combine several others: in one move, or over a stream."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveInt

from arena import ArenaError, Census, Evader, Move, Turn, Workload
from arena.spending import Forecast
from arena.toolkit import EvaderSpec, Fraction, Settings, build, derive_seed, emit_notice


class _Composite(Evader):
    """Combines the declarations and forecasts of its evaders."""

    @abstractmethod
    def _build_evaders(self) -> list[Evader]: ...

    def __post_init__(self) -> None:
        evaders = self._build_evaders()
        self.practises = any(evader.practises for evader in evaders)
        self.queries_each_text = any(evader.queries_each_text for evader in evaders)

    def trained_on(self, texts: Sequence[str]) -> set[str]:
        return set().union(*(evader.trained_on(texts) for evader in self._build_evaders()))

    def forecast(self, workload: Workload) -> list[Forecast]:
        return [forecast for evader in self._build_evaders() for forecast in evader.forecast(workload)]


@dataclass
class Compose(_Composite):
    """Plays several evaders' moves as one, in order. They share the turn's queries.

    Args:
        evaders: Each practises on the texts that the earlier ones select, after their humanizers.
    """

    evaders: Annotated[list[EvaderSpec], Field(min_length=1)]

    def opening(self, census: Census) -> Move:
        return reduce(Move.then, (evader.opening(census) for evader in self._build_evaders()))

    def move(self, turn: Turn) -> Move:
        move = Move()
        for index, evader in enumerate(self._build_evaders()):
            move = move.then(evader.move(turn.inner(str(index), after=move)))
        return move

    def _build_evaders(self) -> list[Evader]:
        return [
            build("evader", spec, derive_seed(self.seed, index)) for index, spec in enumerate(self.evaders)
        ]


class Event(Settings):
    round: PositiveInt  # the batch in which it begins
    evader: EvaderSpec
    # Its share of the batch in successive rounds; the last value persists. By default, the move's.
    share: Annotated[list[Fraction], BeforeValidator(lambda v: v if isinstance(v, list) else [v])] = []
    every: PositiveInt | None = None  # the interval between new moves, in rounds
    until: PositiveInt | None = None  # its last round
    optional: bool = False  # skip it if the corpus cannot play it

    def list_rounds(self, rounds: int) -> range:
        """Return the rounds in which its evader moves."""
        return range(self.round, min(rounds, self.until or rounds) + 1, self.every or rounds + 1)


@dataclass
class Schedule(_Composite):
    """Plays several evaders side by side in a stream, each from its own round on.

    Args:
        events: By name: the `round` in which each begins, its `evader`, and optionally its `share` of the
            batch (or a list, by round), `every` (rounds between new moves), `until` and `optional`.
    """

    events: Annotated[dict[str, Event], Field(min_length=1)]

    def __post_init__(self) -> None:
        if reserved := self.events.keys() & {"all", "naive", ""}:
            raise ArenaError(f"An event cannot be named '{min(reserved)}'.")
        super().__post_init__()

    def opening(self, census: Census) -> Move:
        """Round 0 has the texts that every event's opening allows."""
        selections: dict[str, dict[str, list[str]]] = {"human": {}, "ai": {}}
        for move in self._collect_openings(census).values():
            for label, selection in selections.items():
                for column, values in getattr(move, label).items():
                    selection[column] = [value for value in values if value in selection.get(column, values)]
                    if values and not selection[column]:
                        raise ArenaError(f"The events leave round 0 no {label} text of any {column}.")
        return Move(human=selections["human"], ai=selections["ai"])

    def move(self, turn: Turn) -> Move:
        parts = {}
        for name in self._collect_openings(turn.census):
            event = self.events[name]
            if not event.round <= turn.round <= (event.until or turn.round):
                continue
            move = (
                self._play_event(name, turn)
                if turn.round in event.list_rounds(turn.round)
                else turn.history[-1].parts[name]
            )
            shares = event.share[: turn.round - event.round + 1]
            parts[name] = move.model_copy(update={"share": shares[-1]}) if shares else move
        return Move(parts=parts)

    def _build_evaders(self) -> list[Evader]:
        return list(map(self._build_evader, self.events))

    def _build_evader(self, name: str) -> Evader:
        evader: Evader = build("evader", self.events[name].evader, derive_seed(self.seed, name))
        return evader

    def _collect_openings(self, census: Census) -> dict[str, Move]:
        """Return the opening of each event that the corpus can play."""
        openings = {}
        for name, event in self.events.items():
            try:
                event_census = replace(census, rounds=max(1, len(event.list_rounds(census.rounds))))
                openings[name] = self._build_evader(name).opening(event_census)
            except ArenaError as error:
                if not event.optional:
                    raise
                emit_notice("schedule", f"'{name}' is left out, as this corpus cannot play it. {error}")
        return openings

    def _play_event(self, name: str, turn: Turn) -> Move:
        """Return the move of the event `name`, whose evader sees only its own turns."""
        rounds = self.events[name].list_rounds(turn.census.rounds)
        earlier_rounds = rounds[: rounds.index(turn.round)]
        event_turn = replace(
            turn.inner(str(list(self.events).index(name))),
            round=len(earlier_rounds) + 1,
            census=replace(turn.census, rounds=len(rounds)),
            history=tuple(turn.history[index - 1].parts[name] for index in earlier_rounds),
            feedback=lambda index: turn.feedback(rounds[index] - 1, name),
        )
        return self._build_evader(name).move(event_turn)
