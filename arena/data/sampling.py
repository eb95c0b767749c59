"""Filters and samples a stream of rows, so that only the selected ones have to fit in memory."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from arena.core.errors import ArenaError, make_unknown_name_error
from arena.core.seeds import derive_seed

from .options import ReadOptions

_ROW_OVERHEAD = 300  # characters, for a row's own memory
_MAX_SUGGESTIONS = 40


class Entry(NamedTuple):
    """One text of a source."""

    order: int
    location: int | str  # the line or row number that messages give
    id: str
    cells: dict[str, str]


def filter_entries(entries: Iterable[Entry], reading: ReadOptions) -> Iterator[Entry]:
    """A human text passes a condition on `generator`, or on a column that it leaves blank."""
    seen: dict[str, set[str]] = defaultdict(set)
    conditions = {column: set(values) for column, values in reading.where.items() if values}
    for entry in entries:
        row, passes = entry.cells, True
        is_human = row.get("label") == "human"
        for column, values in conditions.items():
            value = row.get(column, "")
            if value in values or len(seen[column]) < _MAX_SUGGESTIONS:
                seen[column].add(value)
            passes = passes and (value in values or (is_human and (column == "generator" or not value)))
        if passes and is_human:
            passes = all(
                not values or row.get(c, "") in ("", *values) for c, values in reading.where_human.items()
            )
        if passes:
            yield entry
    for column, values in conditions.items():
        if missing := values - seen[column]:
            raise make_unknown_name_error(column, min(missing), seen[column] - {""}, of="the corpus")


def sample_entries(entries: Iterable[Entry], reading: ReadOptions, name: str) -> list[Entry]:
    """Keep the groups, and within them the AI texts, with the lowest hashes, whatever the row order."""
    groups: dict[str, dict[Hashable, tuple[int, Entry]]] = {}
    heap: list[tuple[int, str]] = []
    size, strata = 0, [*(reading.one_ai_per or ()), *reading.where]
    for entry in entries:
        row = entry.cells
        group = row.get("group") or row.get("id") or f"\0{entry.location}"
        if group not in groups and reading.sample:
            heap_item = -derive_seed(reading.seed, group), group
            if len(heap) < reading.sample:
                heapq.heappush(heap, heap_item)
            elif heap_item < heap[0]:
                continue
            else:
                evicted = groups.pop(heapq.heapreplace(heap, heap_item)[1])
                size -= sum(_estimate_size(dropped) for _, dropped in evicted.values())
        members, rank = groups.setdefault(group, {}), 0
        stratum: Hashable = entry.order
        if reading.one_ai_per is not None and row.get("label") == "ai":
            stratum = tuple(row.get(column) for column in strata)
            # The rank ignores those columns, so that the same generation is kept under each attack.
            other_values = (value for column, value in row.items() if column not in ("id", "text", *strata))
            rank = derive_seed(reading.seed, *other_values)
            if stratum in members:
                if members[stratum][0] <= rank:
                    continue
                size -= _estimate_size(members[stratum][1])
        members[stratum] = rank, entry
        if (size := size + _estimate_size(entry)) > reading.max_mb * 10**6:
            raise ArenaError(
                f"{name} has over {reading.max_mb} MB to keep. Take fewer groups with read.sample or "
                "fewer rows with read.where or read.one_ai_per, or raise read.max_mb."
            )
    return sorted(entry for members in groups.values() for _, entry in members.values())


def _estimate_size(entry: Entry) -> int:
    return sum(map(len, entry.cells.values())) + _ROW_OVERHEAD
