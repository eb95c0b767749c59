"""Mean-pooled sentence embeddings. Import it only behind the `neural` extra."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoModel

from arena.core.arrays import Floats

from .neural import load_frozen_model, sum_over_windows
from .tokens import load_tokenizer

_WINDOW_TOKENS = 256  # the length that sentence encoders are trained on


def embed_texts(model: str, texts: Sequence[str]) -> Floats:
    """Return a vector of unit length for each of `texts`, from the Hugging Face encoder `model`."""
    network, tokenizer = load_frozen_model(model, AutoModel), load_tokenizer(model, _WINDOW_TOKENS, False)

    def sum_states(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states: torch.Tensor = network(input_ids=ids, attention_mask=mask).last_hidden_state
        return (states * mask[..., None]).sum(1)

    vectors = sum_over_windows(
        tokenizer.encode(texts), sum_states, tokenizer.pad_id, network.device, "embedding"
    )
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def compute_similarity(model: str, pairs: Sequence[tuple[str, str]]) -> list[dict[str, float]]:
    vectors = embed_texts(model, [text for pair in pairs for text in pair])
    return [{"similarity": float(cosine)} for cosine in (vectors[::2] * vectors[1::2]).sum(axis=1)]
