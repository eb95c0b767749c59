"""Attention for one flat row of tokens from many sequences, with its key-value cache.

One new token's attention is two weighted sums of rows: of the transposed keys, and of the values.
`embedding_bag` does such sums over any rows of a table, so the cache is neither copied nor read past a
sequence's last block. On a CPU that takes under half the time of the fused kernel, which was half of a step.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, scaled_dot_product_attention
from transformers import AttentionInterface

from arena.core.errors import ArenaError

ATTENTION_NAME = "arena_packed"
_BLOCK = 64  # tokens


@dataclass(frozen=True)
class Prefill:
    """A new prompt of `length` tokens. Its first `prefix_length` are copied from `prefix_slot`."""

    slot: int
    prefix_slot: int
    prefix_length: int
    length: int


class KeyValueCache:
    """Has a slot of `capacity` tokens for each of `slots` sequences, in every layer."""

    def __init__(self, slots: int, capacity: int, device: torch.device) -> None:
        self._slots, self._blocks, self._device = slots, -(-capacity // _BLOCK), device
        self._layers: list[tuple[Tensor, Tensor]] = []  # one for each call of `attend` in a forward pass
        self._blocks_in_use = 0

    def plan_step(self, slots: Sequence[int], positions: Sequence[int], prefills: Sequence[Prefill]) -> None:
        """Describe the next row: one token for each of `slots`, at `positions`, and then the new prompts."""
        self._rows, self._positions = torch.tensor([slots, positions], dtype=torch.long, device=self._device)
        self._prefills, self._step_block_count = prefills, max(positions, default=0) // _BLOCK + 1
        columns = torch.arange(self._step_block_count * _BLOCK, device=self._device)
        self._mask = torch.where(columns <= self._positions[:, None, None], 0, -torch.inf)
        self._block_offsets = self._positions // _BLOCK, self._positions % _BLOCK
        self._calls = count()
        self._lookups: dict[tuple[int, ...], tuple[Tensor, ...]] = {}
        # Memory is cleared only as sequences reach it, so a high cap costs a CPU nothing until it is used.
        block_count = max(
            [
                self._blocks_in_use,
                self._step_block_count,
                *(-(-prefill.length // _BLOCK) for prefill in prefills),
            ]
        )
        self._uncleared, self._blocks_in_use = slice(self._blocks_in_use, block_count), block_count

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Store the row's keys and values, and attend. All tensors are (token, head, width)."""
        if (layer := next(self._calls)) == len(self._layers):
            shape = self._slots, key.shape[1], self._blocks
            self._layers.append(
                (key.new_empty(*shape, key.shape[2], _BLOCK), value.new_empty(*shape, _BLOCK, value.shape[2]))
            )
        keys, values = self._layers[layer]
        keys[:, :, self._uncleared] = values[:, :, self._uncleared] = 0
        outputs, start = [], len(self._rows)
        if start:
            block, offset = self._block_offsets
            keys[self._rows, :, block, :, offset] = key[:start]
            values[self._rows, :, block, offset] = value[:start]
            outputs.append(self._attend_to_cache(query[:start] * scale, keys, values))
        for prefill in self._prefills:
            span = slice(start, start := start + prefill.length - prefill.prefix_length)
            prompt_states = (
                _store_prompt(keys.mT, prefill, key[span]),
                _store_prompt(values, prefill, value[span]),
            )
            causal = query.new_ones(
                prefill.length - prefill.prefix_length, prefill.length, dtype=torch.bool
            ).tril(prefill.prefix_length)
            attended = scaled_dot_product_attention(
                query[None, span].transpose(1, 2),
                prompt_states[0],
                prompt_states[1],
                causal,
                scale=scale,
                enable_gqa=True,
            )
            outputs.append(attended[0].transpose(0, 1))
        return torch.cat(outputs)

    def _attend_to_cache(self, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        tokens, heads, width = query.shape
        if (shape := (heads, keys.shape[1], width)) not in self._lookups:
            self._lookups[shape] = self._build_lookup(*shape)
        grid_indices, queries, key_rows, value_rows, offsets = self._lookups[shape]
        weights = query.flatten(0, 1).index_select(0, queries)
        scores = embedding_bag(key_rows, keys.flatten(0, 3), mode="sum", per_sample_weights=weights)
        padded = scores.new_zeros(tokens * heads * self._step_block_count, _BLOCK).index_copy_(
            0, grid_indices, scores
        )
        probabilities = padded.view(tokens, heads, -1).add_(self._mask.to(scores.dtype)).softmax(-1)
        weights = probabilities.view(-1, _BLOCK).index_select(0, grid_indices).flatten()
        attended = embedding_bag(
            value_rows, values.flatten(0, 3), offsets, mode="sum", per_sample_weights=weights
        )
        return attended.view(tokens, heads, -1)

    def _build_lookup(self, heads: int, key_heads: int, width: int) -> tuple[Tensor, ...]:
        """For each (token, head, block) in use: its index in that grid, its query, and its rows of the
        cache. Last, where each query's rows of values start."""
        grid = (self._mask[:, :, ::_BLOCK] == 0).expand(-1, heads, -1)
        token, head, block = grid.nonzero(as_tuple=True)
        stored = (self._rows[token] * key_heads + head // (heads // key_heads)) * self._blocks + block
        key_rows, value_rows = (
            (stored[:, None] * size + torch.arange(size, device=self._device)).int()
            for size in (width, _BLOCK)
        )
        queries, offsets = token * heads + head, (block == 0).nonzero()[:, 0] * _BLOCK
        return (
            queries * self._step_block_count + block,
            queries,
            key_rows,
            value_rows.flatten(),
            offsets.int(),
        )


def _store_prompt(cache: Tensor, prefill: Prefill, states: Tensor) -> Tensor:
    """Store a prompt in `cache`, (slot, head, block, token, width). Return it as (1, head, token, width)."""
    blocks = -(-prefill.length // _BLOCK)
    prompt_blocks = cache[prefill.prefix_slot, :, :blocks].clone(memory_format=torch.contiguous_format)
    prompt_blocks.flatten(1, 2)[:, prefill.prefix_length : prefill.length] = states.transpose(0, 1)
    cache[prefill.slot, :, :blocks] = prompt_blocks
    return prompt_blocks.flatten(1, 2)[None, :, : prefill.length]


def _run_attention(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> Any:
    if attention_mask is not None:
        raise ArenaError(f"local: cannot run {type(layer).__name__}. Serve the model, and name it with @URL.")
    states = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return options["packed_cache"].attend(*states, scale)[None], None


AttentionInterface.register(ATTENTION_NAME, _run_attention)
