"""Supervised fine-tuning of a LoRA adapter. Import it only behind the `neural` extra."""

from collections.abc import Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from random import Random
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

from arena import ArenaError
from arena.toolkit import track
from arena.toolkit.neural import copy_to_device, load_model, pad_windows, select_device, select_fast_dtype

_BATCH_SIZE = 8
_LORA_RANK = 16
_MAX_TOKENS = 256  # of one example; a longer one is skipped

Example = tuple[list[int], int]  # tokens, and where the reply starts


def train_adapter(
    base_model: str,
    initial_adapter: Path | None,
    chats: Sequence[tuple[str, str]],
    output_directory: Path,
    *,
    learning_rate: float,
    edit_weight: float,
    seed: int,
) -> None:
    """Train on (prompt, reply) `chats` for one epoch, from `initial_adapter` or a new one, and save.

    A reply's token that is not copied from its prompt weighs `edit_weight` in the loss.
    """
    tokenizer, device = load_model(base_model, AutoTokenizer), select_device()
    if not tokenizer.chat_template:
        raise ArenaError(f"'{base_model}' has no chat template. Choose an instruction-tuned model.")
    examples = [e for chat in chats if len((e := _encode_example(tokenizer, *chat))[0]) <= _MAX_TOKENS]
    examples.sort(key=lambda example: len(example[0]))
    batches = [examples[start : start + _BATCH_SIZE] for start in range(0, len(examples), _BATCH_SIZE)]
    Random(seed).shuffle(batches)
    # float16 would need loss scaling.
    dtype = torch.bfloat16 if select_fast_dtype(device) == torch.bfloat16 else torch.float32
    model = load_model(base_model, AutoModelForCausalLM, dtype=dtype, attn_implementation="eager")
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        config = LoraConfig(
            r=_LORA_RANK, lora_alpha=2 * _LORA_RANK, target_modules="all-linear", task_type="CAUSAL_LM"
        )
        tuned = (
            PeftModel.from_pretrained(model, initial_adapter, is_trainable=True)
            if initial_adapter
            else get_peft_model(model, config)
        )
    weights = [weight for weight in tuned.to(device).eval().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, learning_rate, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 20, len(batches))
    for batch in track(batches, "fine-tuning"):
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = _compute_loss(model, batch, edit_weight)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    tuned.save_pretrained(str(output_directory))
    tokenizer.save_pretrained(output_directory)


def _encode_example(tokenizer: Any, prompt: str, reply: str) -> Example:
    prompt_encoding = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True
    )
    reply_tokens = tokenizer.encode(reply, add_special_tokens=False)
    return [*prompt_encoding["input_ids"], *reply_tokens, tokenizer.eos_token_id], len(
        prompt_encoding["input_ids"]
    )


def _compute_loss(model: Any, batch: Sequence[Example], edit_weight: float) -> Any:
    """Return the replies' cross-entropy. The prompts' common prefix is computed once."""
    columns = zip(*(tokens[: reply_start - 1] for tokens, reply_start in batch), strict=False)
    prefix = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
    cache = model.base_model(input_ids=torch.tensor([prefix], device=model.device), use_cache=True).cache
    cache.batch_repeat_interleave(len(batch))
    ids, mask = (
        copy_to_device(part, model.device) for part in pad_windows([t[len(prefix) :] for t, _ in batch], 0)
    )
    states = model.base_model(input_ids=ids[:, :-1], cache=cache).last_hidden_state
    starts = ids.new_tensor([[reply_start - len(prefix)] for _, reply_start in batch])
    scored = (mask & (torch.arange(ids.shape[1], device=model.device) >= starts))[:, 1:]
    logits = model.get_output_embeddings()(states[scored]).float()
    losses = torch.nn.functional.cross_entropy(logits, ids[:, 1:][scored], reduction="none")
    weights = losses.new_tensor(
        [1.0 if copied else edit_weight for e in batch for copied in _mark_copied_tokens(*e)]
    )
    return (losses * weights).sum() / weights.sum()


def _mark_copied_tokens(tokens: list[int], reply_start: int) -> list[bool]:
    """Return for each token of the reply whether it follows the same token in the prompt."""
    bigrams = set(pairwise(tokens[:reply_start]))
    return [bigram in bigrams for bigram in pairwise(tokens[reply_start - 1 :])]
