"""Allocates AI texts among the moves played so far."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from arena.core.document import Document


def compute_quotas(shares: Sequence[float | None], total: int) -> list[int]:
    """Split `total` by `shares`, scaled down if they exceed 1. Those that are None split the rest evenly."""
    named_share = sum(share for share in shares if share is not None)
    even_share = max(0.0, 1 - named_share) / max(1, shares.count(None))
    weights = np.array([even_share if share is None else share for share in shares])
    edges = np.round(np.cumsum(weights) / max(1.0, weights.sum()) * total).astype(int)
    return [int(count) for count in np.diff(edges, prepend=0)]


def allocate_documents(
    candidates: Sequence[Sequence[Document]], shares: Sequence[float | None], total: int
) -> list[list[Document]]:
    """Return which of its `candidates` each move gets, with no slot given to two moves."""
    slots = tuple(tuple(document.slot for document in documents) for documents in candidates)
    owners = _assign_slots(slots, tuple(shares), total)
    return [
        [document for document in documents if owners.get(document.slot) == move_index]
        for move_index, documents in enumerate(candidates)
    ]


def count_slots(candidates: Sequence[Sequence[Document]]) -> int:
    return len({document.slot for documents in candidates for document in documents})


@lru_cache(maxsize=64)
def _assign_slots(
    slots: tuple[tuple[int, ...], ...], shares: tuple[float | None, ...], total: int
) -> dict[int, int]:
    """Return slot -> move index. Earlier moves keep their slots, so no old release is queried again."""
    newest, quotas = len(slots) - 1, compute_quotas(shares, total)
    previous_owners = _assign_slots(slots[:-1], shares[:-1], total) if newest else {}
    owners: dict[int, int] = {}
    for index in range(newest):
        kept_slots = [slot for slot in slots[index] if previous_owners.get(slot) == index]
        owners |= dict.fromkeys(kept_slots[: quotas[index]], index)
    shortfall = sum(quotas) - quotas[newest] - len(owners)
    is_rounding_error = shortfall <= newest and shares[newest] is None
    newest_count = quotas[newest] + (shortfall if is_rounding_error else 0)
    shuffled_slots = list(slots[newest])
    np.random.default_rng(newest).shuffle(shuffled_slots)
    owners |= dict.fromkeys(sorted(shuffled_slots, key=owners.__contains__)[:newest_count], newest)
    # The newest move may have taken earlier moves' slots, as when it selects a rare generator.
    for index in range(newest):
        refill_count = min(quotas[index] - list(owners.values()).count(index), sum(quotas) - len(owners))
        free_slots = [slot for slot in slots[index] if slot not in owners]
        owners |= dict.fromkeys(free_slots[: max(0, refill_count)], index)
    return owners
