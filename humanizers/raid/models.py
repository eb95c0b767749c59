"""The language models behind two of the attacks. Import it only behind the `neural` extra."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

from arena.toolkit.neural import load_frozen_model, load_model
from arena.toolkit.text import get_inflection_suffix

from . import Span

_CANDIDATE_COUNT = 20
_MIN_PROBABILITY = 0.0025


@cache
def load_tokenizer(model: str) -> Any:
    return load_model(model, AutoTokenizer)


@torch.inference_mode()
def compute_surprisal(model: str, text: str) -> Any:
    """Return each token's negative log-probability, at the index of its last character."""
    tokenizer, network = load_tokenizer(model), load_frozen_model(model, AutoModelForCausalLM)
    encoded = tokenizer(text, return_offsets_mapping=True, add_special_tokens=False)
    ids = torch.tensor([tokenizer.eos_token_id, *encoded["input_ids"]], device=network.device)
    width = network.config.max_position_embeddings
    losses = [
        torch.nn.functional.cross_entropy(network(inputs[None]).logits[0], targets, reduction="none")
        for inputs, targets in zip(torch.split(ids[:-1], width), torch.split(ids[1:], width), strict=True)
    ]
    ends = [end - 1 for _, end in encoded["offset_mapping"]]
    return np.bincount(ends, torch.cat(losses).cpu().numpy(), len(text))


@torch.inference_mode()
def suggest_synonyms(
    model: str, spans: Sequence[Span], contexts: list[str], min_cosine: float
) -> list[tuple[float, Span, str]]:
    """Return each word's likeliest acceptable replacement, with its probability."""
    tokenizer, network = load_tokenizer(model), load_frozen_model(model, AutoModelForMaskedLM)
    inputs = tokenizer(contexts, padding=True, truncation=True, return_tensors="pt").to(network.device)
    mask_indexes = (inputs["input_ids"] == tokenizer.mask_token_id).int().argmax(1)
    top = network(**inputs).logits[torch.arange(len(spans)), mask_indexes].softmax(1).topk(_CANDIDATE_COUNT)
    embeddings: Any = network.get_input_embeddings().weight
    suggestions = []
    for span, probabilities, ids in zip(spans, top.values.tolist(), top.indices, strict=True):
        embedding = embeddings[tokenizer(" " + span[0], add_special_tokens=False)["input_ids"]].mean(
            0, keepdim=True
        )
        cosines = torch.cosine_similarity(embeddings[ids], embedding).tolist()
        for probability, token, cosine in zip(probabilities, ids.tolist(), cosines, strict=True):
            new = tokenizer.decode([token]).strip()
            is_acceptable = (
                new.isalpha()
                and new.islower()
                and new != span[0]
                and get_inflection_suffix(new) == get_inflection_suffix(span[0])
            )
            if is_acceptable and probability >= _MIN_PROBABILITY and cosine >= min_cosine:
                suggestions.append((probability, span, new))
                break
    return suggestions
