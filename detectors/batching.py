"""Draws an epoch's training steps, and packs each step's texts so that an encoder computes little padding."""

import math
from collections.abc import Sequence
from itertools import count
from typing import Any, Literal, NamedTuple

import numpy as np

from arena import Term
from arena.toolkit import Ints

Window = Any  # an array of token ids
Step = list[list[Window]]  # the windows of each loss term
Packing = Literal["none", "tight", "fixed_width"]
_MIN_FIXED_WIDTH = 128
_ATTENTION_WIDTH = 1024  # about the row width at which attention costs as much as all other layers


def draw_training_steps(terms: Sequence[Term], batch_size: int, rng: np.random.Generator) -> list[Step]:
    """Return one epoch's steps. Each takes `batch_size` random rows of every term.

    The epoch ends with the shortest term that is not oversampled. A text of several windows contributes
    a random one.
    """
    row_count = min(len(term.features) for term in [t for t in terms if not t.oversampled] or terms)
    term_texts = [term.features[np.resize(rng.permutation(len(term.features)), row_count)] for term in terms]
    term_windows = [[text[rng.integers(len(text))] for text in texts] for texts in term_texts]
    return [
        [windows[start : start + batch_size] for windows in term_windows]
        for start in range(0, row_count, batch_size)
    ]


class PackedBatch(NamedTuple):
    ids: Ints
    positions: Ints  # of each token within its window
    window_indices: Ints  # of each token; -1 for padding
    starts: Ints  # each window's first token, as an index into the flattened rows


class _Layout(NamedTuple):
    row_count: int
    width: int
    offsets: Ints  # each window's row and column


def pack_windows(windows: Sequence[Window], pad_id: int, packing: Packing) -> PackedBatch:
    """Lay `windows` out in rows.

    Args:
        packing: `none` gives each window a row. `tight` minimises the computation, and trains on sentences
            1.6 times as fast on a CPU. `fixed_width` yields few distinct shapes, for CUDA graphs.
    """
    lengths = np.array([len(window) for window in windows])
    row_count, width, offsets = _choose_layout(lengths.tolist(), packing)
    starts = offsets[:, 0] * width + offsets[:, 1]
    window_indices = np.repeat(np.arange(len(windows)), lengths)
    positions = np.arange(len(window_indices)) - (lengths.cumsum() - lengths)[window_indices]

    def scatter_tokens(values: Ints, fill_value: int) -> Ints:
        rows = np.full((row_count, width), fill_value, np.int64)
        rows.flat[starts[window_indices] + positions] = values
        return rows

    ids = scatter_tokens(np.concatenate(windows), pad_id)
    return PackedBatch(ids, scatter_tokens(positions, 0), scatter_tokens(window_indices, -1), starts)


def _choose_layout(lengths: list[int], packing: Packing) -> _Layout:
    if packing == "none":
        return _Layout(len(lengths), max(lengths), np.array([(row, 0) for row in range(len(lengths))]))
    if packing == "tight":
        layouts = (_fill_rows(lengths, math.ceil(len(lengths) / per_row)) for per_row in (1, 2, 4))
        return min(
            layouts, key=lambda layout: layout.row_count * layout.width * (_ATTENTION_WIDTH + layout.width)
        )
    width = max(_MIN_FIXED_WIDTH, 2 ** math.ceil(math.log2(max(lengths))))
    layouts = (_fill_rows(lengths, row_count) for row_count in count(math.ceil(sum(lengths) / width)))
    return next(layout for layout in layouts if layout.width <= width)._replace(width=width)


def _fill_rows(lengths: list[int], row_count: int) -> _Layout:
    """Append each window, longest first, to the shortest of `row_count` rows."""
    row_lengths, offsets = [0] * row_count, [(0, 0)] * len(lengths)
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        row = row_lengths.index(min(row_lengths))
        offsets[index] = row, row_lengths[row]
        row_lengths[row] += lengths[index]
    return _Layout(row_count, max(row_lengths), np.array(offsets))
