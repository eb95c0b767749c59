"""Which texts one lane adapts to, and is scored on, in each round."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from arena.core.document import Document
from arena.core.errors import ArenaError
from arena.core.players.detector import Label
from arena.core.players.move import Move

from .batch_allocation import allocate_documents, compute_quotas
from .move_state import Assignment, MoveState, drop_replaced_moves
from .referee import Referee


class BatchSchedule(ABC):
    """`moves` is the lane's own list, which grows by one each round.

    Attributes:
        is_fresh: No two batches share a text, so a detector's memory cannot reveal labels.
        scores_batch: The batch is itself the test set.
    """

    is_fresh = False
    scores_batch = False

    def __init__(self, referee: Referee, moves: Sequence[MoveState]) -> None:
        self._referee, self._moves, self._rules = referee, moves, referee.scenario.batch

    @abstractmethod
    def assign_batch(self, round_index: int) -> list[Assignment]: ...

    def get_batch(self, round_index: int) -> list[Document]:
        return self._referee.submit_documents(self.assign_batch(round_index))

    def assign_test_set(self, round_index: int) -> list[Assignment]:
        return self._referee.assign_test_set(self._moves[round_index])

    def get_test_set(self, round_index: int) -> list[Document]:
        return self._referee.get_test_set(self._moves[round_index])

    def list_recent_rounds(self, round_index: int) -> Sequence[int]:
        """Return the earlier rounds whose moves and models are scored again."""
        return range(max(0, round_index - self._referee.scenario.lookback), round_index)

    def list_submissions(self, round_index: int) -> list[str]:
        move = self._moves[round_index].move
        return [text for part in (move, *move.parts.values()) for text in part.submissions]

    def _list_active_moves(self, round_index: int) -> Sequence[MoveState]:
        """Return the moves that share a round's AI texts, oldest first."""
        return drop_replaced_moves(self._moves[: round_index + 1])

    def _get_ai_shares(self, moves: Sequence[MoveState]) -> list[float | None]:
        """Convert each move's share of the batch to a share of the batch's AI texts."""
        return [state.move.share and state.move.share / (self._rules.ai_share or 1) for state in moves]


class RepeatedBatches(BatchSchedule):
    """Every round draws the whole batch part again."""

    def assign_batch(self, round_index: int) -> list[Assignment]:
        referee, moves = self._referee, self._list_active_moves(round_index)
        human_count, ai_count = referee.count_batch_texts([state.move for state in moves])
        candidates = [referee.select_documents("batch", "ai", state.move) for state in moves]
        allocated = allocate_documents(candidates, self._get_ai_shares(moves), ai_count)
        return [*referee.assign_humans("batch", moves[-1], human_count), *zip(moves, allocated, strict=True)]


class FreshBatches(BatchSchedule):
    """Every round draws `batch.size` groups that no earlier batch had."""

    is_fresh = True

    def __init__(self, referee: Referee, moves: Sequence[MoveState]) -> None:
        super().__init__(referee, moves)
        self._batches: list[list[Assignment]] = []
        self._used_groups: set[int] = set()

    def assign_batch(self, round_index: int) -> list[Assignment]:
        while len(self._batches) <= round_index:
            moves, size = self._list_active_moves(len(self._batches)), self._rules.size or 0
            ai_count = round(size * self._rules.ai_share)
            self._batches.append(self._draw_ai(moves, ai_count) + self._draw_humans(moves, size - ai_count))
        return self._batches[round_index]

    def _select_human_moves(self, moves: Sequence[MoveState]) -> Sequence[MoveState]:
        """Return those of the active `moves` that decide which humans write."""
        return moves[-1:]

    def _draw_ai(self, moves: Sequence[MoveState], count: int) -> list[Assignment]:
        writers = [
            state
            for state in moves
            if state is moves[0] or state.move.changes_ai or not (state.move.newcomers or state.move.human)
        ]
        quotas = compute_quotas(self._get_ai_shares(writers), count)
        for index, state in enumerate(writers):
            if state.move.share and not quotas[index] and max(quotas) > 1:  # a small share still gets a text
                quotas[quotas.index(max(quotas))] -= 1
                quotas[index] = 1
        # The newest move draws first, as it may select rarer texts.
        pairs = zip(writers[::-1], quotas[::-1], strict=True)
        return [(state, self._draw_unused("ai", state.move, quota)) for state, quota in pairs]

    def _draw_humans(self, moves: Sequence[MoveState], count: int) -> list[Assignment]:
        assignments: list[Assignment] = []
        selection, remaining = Move(), count
        for state in self._select_human_moves(moves):
            selection = selection.then(Move(human=state.move.human))
            if newcomers := state.move.newcomers:
                size = min(remaining, round(newcomers.share * count))
                documents = self._draw_unused("human", selection.then(Move(human=newcomers.human)), size)
                assignments.append((state, documents))
                remaining -= size
        return [*assignments, (None, self._draw_unused("human", selection, remaining))]

    def _draw_unused(self, label: Label, move: Move, count: int) -> list[Document]:
        drawn: list[Document] = []
        for document in self._referee.select_documents("batch", label, move):
            if len(drawn) < count and document.group not in self._used_groups:
                self._used_groups.add(document.group)
                drawn.append(document)
        if len(drawn) < count:
            raise ArenaError(
                f"Batch {len(self._batches)} needs {count} {label} texts that no batch has had, and "
                f"{len(drawn)} are left. Lower batch.size, or play fewer rounds."
            )
        return drawn


class StreamedBatches(FreshBatches):
    """Fresh batches, each made of its own round's move and naive text, and scored as it arrives."""

    scores_batch = True

    def assign_test_set(self, round_index: int) -> list[Assignment]:
        return self.assign_batch(round_index)

    def get_test_set(self, round_index: int) -> list[Document]:
        return self.get_batch(round_index)

    def list_recent_rounds(self, round_index: int) -> Sequence[int]:
        return []

    def _list_active_moves(self, round_index: int) -> Sequence[MoveState]:
        parts = self._moves[round_index].list_parts() if round_index else []
        replaces_naive = any(part.move.replaces and part.move.share is None for part in parts)
        return parts if replaces_naive else [self._moves[0], *parts]

    def _select_human_moves(self, moves: Sequence[MoveState]) -> Sequence[MoveState]:
        return moves


def create_schedule(referee: Referee, moves: Sequence[MoveState]) -> BatchSchedule:
    if referee.scenario.stream:
        return StreamedBatches(referee, moves)
    return (FreshBatches if referee.scenario.batch.size else RepeatedBatches)(referee, moves)
