"""Sampling from a causal LM with continuous batching.

Every forward pass takes one flat row of tokens: the latest of each active reply, then the newly admitted
prompts. So nothing is padded, and a finished reply's slot is reused at once. The model's own layers run,
except for attention, which also keeps the key-value cache.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil
import torch
from transformers import DynamicCache, DynamicLayer

from .attention import ATTENTION_NAME, KeyValueCache, Prefill
from .base import Request

TOP_K = 40
MAX_ROWS = 128
_PREFILL_TOKENS = 1024  # in one forward pass


@dataclass(eq=False)
class Generation:
    """One prompt being continued, with its own random stream."""

    prompt: list[int]
    request: Request
    eos_ids: Collection[int]
    output: list[int] = field(default_factory=list)
    finished: bool = False  # by an end token, not by max_tokens

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(self.request.seed)

    def __len__(self) -> int:
        return len(self.prompt) + len(self.output)

    @property
    def capacity(self) -> int:
        return len(self.prompt) + self.request.max_tokens

    @property
    def done(self) -> bool:
        return self.finished or len(self.output) >= self.request.max_tokens

    def sample_token(self, scores: Any, tokens: list[int]) -> None:
        """Draw the next token from the candidates, by the Gumbel-max trick."""
        token = tokens[np.argmax(scores + self.request.temperature * self._rng.gumbel(size=len(scores)))]
        self.finished = token in self.eos_ids
        if not self.finished:
            self.output.append(token)


def sample_next_tokens(rows: Sequence[Generation], logits: torch.Tensor) -> None:
    """Extend each row by one of its `TOP_K` likeliest tokens."""
    top = logits.float().topk(min(TOP_K, logits.shape[1]))
    for row, scores, tokens in zip(rows, top.values.cpu().numpy(), top.indices.tolist(), strict=True):
        row.sample_token(scores, tokens)


def _measure_common_prefix(first: list[int], second: list[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def select_decoder(model: Any) -> Callable[[Any, Sequence[Generation]], Iterator[Sequence[Generation]]]:
    """Return the fastest decoder that supports `model`, and configure `model` for it."""
    # Sliding windows, recurrent state and attention sinks need the model's own attention.
    has_plain_cache = all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)
    if not (
        has_plain_cache and model.is_backend_compatible() and model.config._attn_implementation == "sdpa"
    ):
        return decode_padded
    model.set_attn_implementation(ATTENTION_NAME)
    return decode_packed


def compute_batch_size(model: Any, rows: Sequence[Generation]) -> int:
    """Return how many `rows` fit in a fifth of the device's memory, if each reaches its `max_tokens`."""
    config, device = model.config.get_text_config(), model.device
    head_count = getattr(config, "num_attention_heads", 1)
    head_width = getattr(config, "head_dim", None) or config.hidden_size // head_count
    values_per_token = (
        2
        * config.num_hidden_layers
        * (getattr(config, "num_key_value_heads", None) or head_count)
        * head_width
    )
    memory_bytes = (
        torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    )
    max_capacity = max(row.capacity for row in rows)
    return max(
        1,
        min(
            MAX_ROWS,
            len(rows),
            int(memory_bytes / 5 / (values_per_token * model.dtype.itemsize * max_capacity)),
        ),
    )


@torch.inference_mode()
def decode_packed(model: Any, rows: Sequence[Generation]) -> Iterator[Sequence[Generation]]:
    """Decode `rows` with a model whose attention is `ATTENTION_NAME`, and yield each step's active rows."""
    # The longest go first, so that the batch is full until near the end. Equal prompts stay together.
    queue = deque(sorted(rows, key=lambda row: (-len(row.prompt), row.prompt)))
    batch_size = compute_batch_size(model, rows)
    cache = KeyValueCache(batch_size, max(row.capacity for row in rows), model.device)
    active: dict[int, Generation] = {}  # by slot
    while queue or active:
        slots, tokens = list(active), [row.output[-1] for row in active.values()]
        positions, logit_indices = [len(row) - 1 for row in active.values()], list(range(len(active)))
        prefills, free_slots = [], [slot for slot in reversed(range(batch_size)) if slot not in active]
        while queue and free_slots and len(tokens) < _PREFILL_TOKENS:
            slot, prompt = free_slots.pop(), queue[0].prompt
            overlaps = [
                (_measure_common_prefix(prompt[:-1], row.prompt), other) for other, row in active.items()
            ]
            prefix_length, prefix_slot = max(overlaps, default=(0, slot))
            prefills.append(Prefill(slot, prefix_slot, prefix_length, len(prompt)))
            active[slot] = queue.popleft()
            tokens += prompt[prefix_length:]
            positions += range(prefix_length, len(prompt))
            logit_indices.append(len(tokens) - 1)
        cache.plan_step(slots, positions[: len(slots)], prefills)
        output = model(
            input_ids=torch.tensor([tokens], device=model.device),
            position_ids=torch.tensor([positions], device=model.device),
            logits_to_keep=torch.tensor(logit_indices, device=model.device),
            use_cache=False,
            packed_cache=cache,
        )
        sample_next_tokens(list(active.values()), output.logits[0])
        yield list(active.values())
        active = {slot: row for slot, row in active.items() if not row.done}


@torch.inference_mode()
def decode_padded(model: Any, rows: Sequence[Generation]) -> Iterator[Sequence[Generation]]:
    """Decode `rows` in padded batches, with the model's own attention and cache, as gpt-oss needs."""
    rows, batch_size = sorted(rows, key=len, reverse=True), compute_batch_size(model, rows)
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        padded_prompts = [[-1] * (len(batch[0]) - len(row)) + row.prompt for row in batch]
        tokens = torch.tensor(padded_prompts, device=model.device)
        mask, cache = (tokens >= 0).long(), None
        while batch:
            inputs = model.prepare_inputs_for_generation(
                tokens.clamp(min=0),
                attention_mask=mask,
                position_ids=(mask.cumsum(1)[:, -tokens.shape[1] :] - 1).clamp(min=0),
                cache=cache,
                use_cache=True,
                is_first_iteration=cache is None,
            )
            output = model(**inputs | {"logits_to_keep": 1})
            sample_next_tokens(batch, output.logits[:, -1])
            yield batch
            unfinished, cache = [slot for slot, row in enumerate(batch) if not row.done], output.cache
            if len(unfinished) < len(batch):
                cache.reorder_cache(mask.new_tensor(unfinished))
                batch, mask = [batch[slot] for slot in unfinished], mask[unfinished]
            tokens = mask.new_tensor([row.output[-1] for row in batch])[:, None]
            mask = torch.cat([mask, torch.ones_like(tokens)], dim=1)
