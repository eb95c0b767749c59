"""The moves of a stored run."""

from collections.abc import Sequence
from dataclasses import dataclass

from arena import ArenaError, Census, Evader, Move, Turn, Workload
from arena.spending import Forecast, sum_forecasts
from arena.toolkit.runs import RunPath, StoredLane


@dataclass
class Replay(Evader):
    """Plays a run's moves again, round by round, against any detector.

    Args:
        run: A lane's directory; or one of its rounds, to play that move every round.
        trust: Allow the plug-in files and services that the moves name.
    """

    run: RunPath
    trust: bool = False

    practises = False
    queries_each_text = True  # a replayed move may be a per-text attack

    def __post_init__(self) -> None:
        self._lane = StoredLane.locate(self.run)
        self._moves = list(self._lane.load_moves(self.trust, "evader.trust").values())
        self._repeats_one_move = bool(self._lane.subdirectory.parts)

    def opening(self, census: Census) -> Move:
        if census.rounds > len(self._moves) and not self._repeats_one_move:
            raise ArenaError(f"{self.run} has moves for {len(self._moves)} rounds, not {census.rounds}.")
        return self._lane.load_opening()

    def trained_on(self, texts: Sequence[str]) -> set[str]:
        return self._lane.find_texts_in_splits(["practice"], texts)

    def move(self, turn: Turn) -> Move:
        return self._moves[0 if self._repeats_one_move else turn.round - 1]

    def forecast(self, workload: Workload) -> list[Forecast]:
        """Return for each service the most that any one move uses."""
        largest: dict[tuple[str, str | None], Forecast] = {}
        for move in self._moves:
            for key, total in sum_forecasts(move.forecast(workload.texts, workload.tokens)).items():
                largest[key] = max(total, largest.get(key, total), key=lambda forecast: forecast.cost)
        return list(largest.values())
