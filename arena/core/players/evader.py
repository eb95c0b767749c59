"""The evader's contract, and all that it sees of the game."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from arena.core.errors import make_unknown_name_error
from arena.core.meter import Forecast
from arena.core.oracle import Oracle
from arena.core.rewrite import Rewrite

from .move import Move
from .player import Player

Practice = tuple[tuple[str, ...], tuple[str | None, ...]]


@dataclass(frozen=True)
class Census:
    """What the whole corpus has to select from, as counts. It says nothing of any one text."""

    rounds: int
    counts: Mapping[tuple[str, str], Mapping[str, int]]  # label, column -> value -> texts
    drafts: float = 0  # the share of groups with AI text that have a draft
    paired: int = 0  # groups with both human and AI text

    def values(self, label: str, column: str, wanted: Iterable[str] | None = None) -> Mapping[str, int]:
        """Count the `label` texts for each value of `column`. Raise if one in `wanted` has none."""
        if (label, column) not in self.counts:
            raise make_unknown_name_error("corpus column", column, {name for _, name in self.counts})
        for value in wanted or ():
            if value not in self.counts[label, column]:
                raise make_unknown_name_error(f"{label} {column}", value, self.counts[label, column])
        return self.counts[label, column]


class Feedback(NamedTuple):
    """How a move fared in its round's batch.

    Attributes:
        texts: How many of the move's own AI texts this is about, up to 100.
        flagged: The share of them flagged, or NaN if there were none. The verdicts are those of the
            *adapted* model, whereas the oracle was the release before it adapted.
    """

    texts: int
    flagged: float


@dataclass(frozen=True)
class Turn:
    """An evader's view of one round.

    Attributes:
        round: Counted from 1.
        texts: AI texts to practise on.
        originals: The human text that each was made from, or None.
        oracle: The release, within `budget.queries`.
        trials: How many candidates the budget allows.
        apply: `apply(move, texts)` rewrites as the referee will, fidelity gate included.
        history: This lane's earlier moves.
        census: What the corpus has to select from.
        workspace: An empty directory, kept with the run. A move's settings may name files in it, but its
            humanizers may not write there.
        report: `report(kind, **fields)` adds a line to the event log. `report("reflection", text=...)` is
            also shown to whoever watches.
        checkpoint: A directory that, unlike `workspace`, keeps its files when an interrupted turn restarts.
            It may not exist yet.
        gate: `gate(uses_llm)` lists the fidelity gate's rules in Markdown, for a move with or without an LLM.
        batch_size: Roughly, before any submissions.
        max_submissions: How many texts a move may add to the batch.
        memory: What the evader left here in its last turn, as JSON data (with string keys) or numpy arrays.
        feedback: `feedback(round)` says how an earlier move fared; `feedback(round, part)`, one part of it.
        practice: `practice(move)` gives the `texts` and `originals` that a move selects.
    """

    round: int
    texts: tuple[str, ...]
    originals: tuple[str | None, ...]
    oracle: Oracle
    trials: int
    apply: Callable[[Move, Sequence[str]], list[Rewrite]]
    history: tuple[Move, ...]
    census: Census
    workspace: Path
    report: Callable[..., None]
    checkpoint: Path
    gate: Callable[[bool], str]
    batch_size: int
    max_submissions: int
    memory: dict[str, Any]
    feedback: Callable[..., Feedback]
    practice: Callable[[Move], Practice]

    def inner(self, name: str, after: Move | None = None) -> Turn:
        """Return the turn of an evader inside this one, with a workspace and a memory of its own.

        Args:
            name: Tells it from other inner evaders.
            after: A move that comes before its own. It practises on the texts that this selects.
        """
        first = after or Move()
        texts, originals = self.practice(first)
        (workspace := self.workspace / name).mkdir()
        return replace(
            self,
            texts=texts,
            originals=originals,
            workspace=workspace,
            checkpoint=self.checkpoint / name,
            memory=self.memory.setdefault(f"inner {name}", {}),
            apply=lambda move, texts: self.apply(first.then(move), texts),
            practice=lambda move: self.practice(first.then(move)),
        )


@dataclass(frozen=True)
class Workload:
    """The size of one turn, for forecasts."""

    trials: int
    texts: int  # that the referee rewrites with the finished move
    tokens: float  # in a text


class Evader(Player):
    """Chooses a move each round. A new instance plays each turn; `turn.memory` outlives it.

    Attributes:
        practises: Set it to False if `turn.texts` is never read, so a small corpus need not spare any.
        queries_each_text: Set it to True if the moves play an `Attack`, so that a paid detector's forecast
            counts those queries.

    Example:
        class Homoglyphs(Evader):
            def move(self, turn):
                return Move.of("homoglyph")
    """

    practises: bool = True
    queries_each_text: bool = False

    @abstractmethod
    def move(self, turn: Turn) -> Move:
        """Return this `turn`'s move."""

    def opening(self, census: Census) -> Move:
        """Return the move that selects round 0's texts. It may refuse the corpus, going by its `census`."""
        return Move()

    def forecast(self, workload: Workload) -> list[Forecast]:
        """Return what a turn of that `workload` would use of paid services, if it spent its whole budget."""
        return []
