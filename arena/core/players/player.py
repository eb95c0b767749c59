"""The base class of every kind of player."""

from abc import ABC
from collections.abc import Sequence
from typing import Any

from arena.core.errors import ArenaError


class Player(ABC):  # noqa: B024
    """The constructor's parameters are the player's settings."""

    seed: int = 0  # set by the game, after construction
    needs: tuple[str, ...] = ()  # for `arena list`: keys, extras and programs
    english_only: bool = False  # a game on a corpus in another language says so before it starts

    def trained_on(self, texts: Sequence[str]) -> set[str]:
        """Return those of `texts` that it learnt from before this game. It is not tested on their groups."""
        return set()

    def check_declarations(self) -> None:  # noqa: B027
        """Raise if the attributes that the player declares are invalid."""


def call_preserving_order(player: Player, method: str, texts: Sequence[Any]) -> Any:
    """Call a `method` that answers for each of `texts` by position, and refuse one that reorders them."""
    copied_texts = list(texts)
    output = getattr(player, method)(copied_texts)
    if (
        copied_texts != list(texts)
        and len(copied_texts) == len(texts)
        and set(map(id, copied_texts)) == set(map(id, texts))
    ):
        raise ArenaError(
            f"{type(player).__name__}.{method}() reordered its input in place, so its answers cannot be "
            "matched to the texts. Work on a copy, and answer in the order given."
        )
    return output
