"""Natural distribution shifts, played as evaders that ignore the oracle."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from arena import ArenaError, Census, Evader, Move, Turn
from arena.toolkit import Values


@dataclass
class NewLLM(Evader):
    """Releases another generator of the corpus each round.

    Args:
        generators: Their order, from round 0. By default, from the most texts to the fewest.
    """

    generators: Values | None = None

    practises = False

    def opening(self, census: Census) -> Move:
        order = self._order_generators(census)
        if len(order) <= census.rounds:
            raise ArenaError(
                f"{census.rounds} rounds of new-llm need {census.rounds + 1} generators, not {order}."
            )
        return Move(ai={"generator": order[:1]})

    def move(self, turn: Turn) -> Move:
        return Move(ai={"generator": [self._order_generators(turn.census)[turn.round]]})

    def _order_generators(self, census: Census) -> list[str]:
        counts = census.values("ai", "generator", self.generators)
        return self.generators or sorted(counts, key=lambda name: (-counts[name], name))


def _expand_spans(period: Values, known: Collection[str]) -> list[str]:
    """Replace each span, such as 1945-1963, by the corpus's values within it."""
    values = []
    for value in period:
        span = None if value in known else re.fullmatch(r"(\d+)-(\d+)", value)
        inside = [v for v in known if span and v.isdecimal() and int(span[1]) <= int(v) <= int(span[2])]
        values += sorted(inside) or [value]
    return values


@dataclass
class Drift(Evader):
    """Shifts the human texts in each round, by year or by any other column.

    Args:
        column: The corpus column that changes.
        periods: Each round's values, from round 0, such as 2010 or "1945-1963". By default, spans of
            about equal size.
        mirrors: The AI side moves too, and detectors that adapt get the period's mirrors as labelled
            text. Their batch holds that period alone.
    """

    column: str = "year"
    periods: list[Values] | None = None
    mirrors: bool = True

    practises = False

    def opening(self, census: Census) -> Move:
        return self._make_move(census, 0)

    def move(self, turn: Turn) -> Move:
        return self._make_move(turn.census, turn.round)

    def _make_move(self, census: Census, round_index: int) -> Move:
        known = census.values("human", self.column)
        periods = [_expand_spans(period, known) for period in self.periods or self._split_periods(census)]
        census.values("human", self.column, [value for period in periods for value in period])
        if len(periods) <= census.rounds:
            raise ArenaError(
                f"{census.rounds} rounds of drift need {census.rounds + 1} values of '{self.column}'."
            )
        period = {self.column: periods[round_index]}
        if not self.mirrors:
            return Move(human=period)
        # Beside earlier periods' AI texts, the period itself would predict the label.
        return Move(human=period, ai=period, public=True, replaces=round_index > 0)

    def _split_periods(self, census: Census) -> list[list[str]]:
        """Split numbers and ISO dates into ascending spans of similar size. Other values get a round each."""
        counts = census.values("human", self.column)
        if all(value.isdecimal() for value in counts):
            values = sorted(counts, key=int)
        elif all(re.match(r"\d{4}-Q?\d", value) for value in counts):
            values = sorted(counts)
        else:
            return [[value] for value in sorted(counts, key=lambda value: (-counts[value], value))]
        sizes = np.array([counts[value] for value in values])
        spans = ((sizes.cumsum() - sizes / 2) / sizes.sum() * (census.rounds + 1)).astype(int)
        if len(set(spans)) <= census.rounds:  # a few large values: divide by value count, not text count
            spans = np.arange(len(values)) * min(len(values), census.rounds + 1) // len(values)
        return [
            [value for value, index in zip(values, spans, strict=True) if index == span]
            for span in sorted(set(spans))
        ]
