"""Evaders that ignore the oracle, and play the same move in every round."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator

from arena import ArenaError, Census, Evader, Move, NewHumans, Turn, Workload
from arena.spending import Forecast
from arena.toolkit import (
    Fraction,
    HumanizerSpec,
    ProperFraction,
    Selection,
    get_entry_points,
    is_file_reference,
)

_MIN_PAIR_COUNT = 80


class _ConstantEvader(Evader):
    _move: Move

    practises = False

    def move(self, turn: Turn) -> Move:
        return self._move

    def forecast(self, workload: Workload) -> list[Forecast]:
        return self._move.forecast(workload.texts, workload.tokens)


@dataclass
class Fixed(_ConstantEvader):
    """Plays one humanizer, or one selection of the corpus's texts, every round.

    Args:
        humanizer: Rewrites the AI texts.
        ai, human: Which texts, as column -> values.
        share: The move's share of the batch.
    """

    humanizer: HumanizerSpec | None = None
    ai: Selection | None = None
    human: Selection | None = None
    share: Fraction | None = None

    def __post_init__(self) -> None:
        if not (self.humanizer or self.ai or self.human):
            raise ArenaError(
                "The setting 'humanizer' of the evader 'fixed' is required, or else 'ai' or 'human'."
            )
        selection = Move(ai=self.ai or {}, human=self.human or {}, share=self.share)
        self._move = selection.then(Move.of(self.humanizer)) if self.humanizer else selection

    def opening(self, census: Census) -> Move:
        for column, values in self._move.ai.items():
            census.values("ai", column, values)
        return Move()


@dataclass
class Dilute(_ConstantEvader):
    """Submits each group's human text with a passage replaced by AI sentences.

    Args:
        share: The share of a text's words that are AI, as closely as whole sentences allow.
    """

    share: ProperFraction = 0.25

    def __post_init__(self) -> None:
        self._move = Move(dilution=self.share)

    def opening(self, census: Census) -> Move:
        if census.paired < _MIN_PAIR_COUNT:
            raise ArenaError(f"dilute needs {_MIN_PAIR_COUNT} groups with both a human and an AI text.")
        return Move()


def _parse_trait(trait: Any) -> Any:
    is_kind = isinstance(trait, str) and not (
        trait in get_entry_points("humanizer") or is_file_reference(trait)
    )
    return {"name": "trait", "kind": trait} if is_kind and ":" not in trait else trait


@dataclass
class Newcomers(_ConstantEvader):
    """Adds new human writers, with no attack, to measure how many of them are flagged.

    Args:
        share: Their share of the human texts.
        human: Selects them by column, as in `{domain = "news"}`. The known texts then hold none of them.
        trait: A kind of the `trait` humanizer, or any humanizer. Without `human`, it is "word-count".
    """

    share: ProperFraction = 0.2
    human: Selection | None = None
    trait: Annotated[HumanizerSpec | None, BeforeValidator(_parse_trait)] = None

    def __post_init__(self) -> None:
        trait: Any = self.trait or (None if self.human else "trait")
        self._move = Move(newcomers=NewHumans(share=self.share, human=self.human or {}, trait=trait))

    def opening(self, census: Census) -> Move:
        """Keep the newcomers' column values out of both classes, so topic cannot predict the label."""
        human: dict[str, list[str]] = {}
        ai: dict[str, list[str]] = {}
        for column, values in (self.human or {}).items():
            human[column] = [value for value in census.values("human", column, values) if value not in values]
            if not (values and human[column]):
                raise ArenaError(f"The newcomers must have some values of '{column}', and not all.")
            other_values = [value for value in census.counts.get(("ai", column), ()) if value not in values]
            ai |= {column: other_values} if other_values else {}
        return Move(human=human, ai=ai)
