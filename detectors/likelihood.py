"""Log-likelihoods of texts under causal language models. Import it only behind the `neural` extra."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

from arena import ArenaError
from arena.toolkit import Floats
from arena.toolkit.neural import (
    count_parameters,
    get_model_identity,
    load_frozen_model,
    load_model,
    load_tokenizer,
    select_device,
    select_fast_dtype,
    sum_over_windows,
)

_MAX_FLOAT32_PARAMETERS = 2e9


class LikelihoodSums(NamedTuple):
    """The scoring model's log-probabilities, summed over each text. A window's first token has none."""

    observed: Floats  # of the text's tokens
    expected: Floats  # of tokens drawn from the reference model
    variance: Floats  # of the latter
    expected_next: Floats  # of a token drawn after each window's last
    token_count: Floats  # the terms in `observed`
    window_count: Floats  # the terms in `expected_next`


@lru_cache
def _get_context_length(name: str, _identity: str) -> int | None:
    return getattr(load_model(name, AutoConfig), "max_position_embeddings", None)


def _sum_window(ids: Tensor, scoring_logits: Tensor, reference_logits: Tensor) -> Tensor:
    """Return the fields of `LikelihoodSums` for the unpadded window `ids`."""
    vocabulary_size = min(scoring_logits.shape[1], reference_logits.shape[1])  # some models pad theirs
    log_p = scoring_logits[: len(ids), :vocabulary_size].float().log_softmax(1)
    weighted_log_p = reference_logits[: len(ids), :vocabulary_size].float().softmax(1) * log_p
    expected = weighted_log_p.sum(1)
    variance = (weighted_log_p * log_p).sum(1) - expected**2
    observed = log_p[:-1].gather(1, ids[1:, None])
    sums = torch.stack([observed.sum(), expected[:-1].sum(), variance[:-1].sum(), expected[-1]])
    return torch.cat([sums, sums.new_tensor([len(observed), 1])])


def sum_likelihoods(
    texts: Sequence[str], scoring: str, reference: str, window: int, device: str, precision: str = "float32"
) -> LikelihoodSums:
    names = scoring, reference
    parameter_counts = [count_parameters(name, AutoModelForCausalLM) for name in names]
    contexts = [_get_context_length(name, get_model_identity(name)) for name in names]
    window = min(window, *(context or window for context in contexts))
    # One may have spare tokens, as GPT-J has beside GPT-Neo. Both models accept the smaller vocabulary.
    tokenizer, larger_tokenizer = sorted(
        (load_tokenizer(name, window, False) for name in names), key=lambda t: len(t.vocabulary)
    )
    if not tokenizer.vocabulary <= larger_tokenizer.vocabulary:
        raise ArenaError(f"'{scoring}' and '{reference}' must share a tokenizer.")
    dtype = torch.float32
    if precision == "half" or (precision == "auto" and max(parameter_counts) > _MAX_FLOAT32_PARAMETERS):
        dtype = torch.float16 if select_fast_dtype(select_device(device)) == torch.float16 else torch.bfloat16
    scoring_model, reference_model = (
        load_frozen_model(n, AutoModelForCausalLM, device, dtype) for n in names
    )

    def sum_batch(ids: Tensor, mask: Tensor) -> Tensor:
        # Padding is on the right, so no real token attends to it.
        scoring_logits = reference_logits = scoring_model(input_ids=ids, use_cache=False).logits
        if reference_model is not scoring_model:
            reference_logits = reference_model(input_ids=ids, use_cache=False).logits
        rows = zip(ids, mask.sum(1).tolist(), scoring_logits, reference_logits, strict=True)
        return torch.stack([_sum_window(row[:length], *logits) for row, length, *logits in rows])

    # Logits are as wide as the vocabulary, so batches are kept small.
    batch_tokens = 512 if scoring_model.device.type == "cpu" else 4096
    if dtype != torch.float32:
        batch_tokens = 1  # one window at a time, or rounding would make a score depend on its batch
    windows = tokenizer.encode(texts)
    sums = sum_over_windows(
        windows, sum_batch, tokenizer.pad_id, scoring_model.device, "scoring", batch_tokens
    )
    return LikelihoodSums(*sums.T)
