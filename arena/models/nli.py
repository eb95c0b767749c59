"""Natural language inference with a cross-encoder. Import it only behind the `neural` extra."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from arena.core.arrays import Floats
from arena.core.errors import ArenaError

from .identity import get_model_identity
from .neural import batch_by_length, load_model, select_device, select_fast_dtype

DEFAULT_NLI = "cross-encoder/nli-deberta-v3-xsmall"
_MAX_PAIR_TOKENS = 512
_LABELS = ("entailment", "contradiction")


def predict_nli(model: str, pairs: Sequence[tuple[str, str]], quantize: bool = False) -> dict[str, Floats]:
    """Return the probabilities of "entailment" and of "contradiction", each with a value for every pair.

    Args:
        model: The Hugging Face name or directory of a classifier that has those two labels.
        pairs: Premises and hypotheses. A pair is truncated to 512 tokens.
        quantize: Use int8 on an x86 CPU without bfloat16, which is over twice as fast as float32.
    """
    network, tokenizer = _load_classifier(model, get_model_identity(model), quantize)
    columns = {str(label).lower(): column for column, label in network.config.id2label.items()}
    if not columns.keys() >= set(_LABELS):
        raise ArenaError(f"'{model}' is not an NLI model: its labels are {', '.join(columns)}.")
    max_length = min(_MAX_PAIR_TOKENS, tokenizer.model_max_length)
    encodings = [tokenizer(*pair, truncation=True, max_length=max_length) for pair in pairs]
    batch_tokens = 768 if network.device.type == "cpu" else 32_768
    probabilities = np.empty((len(pairs), len(columns)))
    for rows in batch_by_length([encoding["input_ids"] for encoding in encodings], batch_tokens):
        batch = tokenizer.pad([encodings[row] for row in rows], return_tensors="pt").to(network.device)
        with torch.inference_mode():
            probabilities[rows] = network(**batch).logits.float().softmax(1).cpu().numpy()
    return {label: probabilities[:, columns[label]] for label in _LABELS}


@lru_cache(maxsize=2)
def _load_classifier(model: str, _identity: str, quantize: bool) -> tuple[Any, Any]:
    device = select_device()
    network = (
        load_model(model, AutoModelForSequenceClassification, dtype=select_fast_dtype(device))
        .to(device)
        .eval()
    )
    if network.config.model_type == "deberta-v2":
        _skip_unused_positions(network)
    if quantize and network.dtype == torch.float32 and torch.cpu.get_capabilities().get("avx2"):
        for name, module in list(network.base_model.named_modules()):
            if isinstance(module, torch.nn.Linear) and module.bias is not None:
                network.base_model.set_submodule(name, _Int8Linear(module))
    return network, load_model(model, AutoTokenizer)


def _skip_unused_positions(network: Any) -> None:
    """Make DeBERTa compute only what its classifier reads. The logits do not change."""

    def trim_relative_embeddings(attention: Any, arguments: Any, options: dict[str, Any]) -> None:
        center = attention.position_buckets
        span = attention.pos_ebd_size = min(arguments[0].shape[1], center)
        options["rel_embeddings"] = options["rel_embeddings"][center - span : center + span]

    layers = network.base_model.encoder.layer
    if getattr(layers[0].attention.self, "position_buckets", 0) > 0:
        for layer in layers:
            layer.attention.self.register_forward_pre_hook(trim_relative_embeddings, with_kwargs=True)
    layers[-1].attention.output.register_forward_hook(lambda _module, _inputs, states: states[:, :1])


class _Int8Linear(torch.nn.Module):
    """A linear layer with one scale per token. With one scale per batch, DeBERTa's outliers ruin its scores.

    Inputs have 7 bits, because AVX2 adds pairs of products in 16 bits.
    """

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        weight = layer.weight.detach()
        self.bias = layer.bias
        self.scales = weight.abs().amax(1).clamp(min=1e-12) / 127
        integers = (weight / self.scales[:, None]).round().to(torch.int8)
        self.row_sums = integers.sum(1) * self.scales
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.packed = torch.ops.onednn.qlinear_prepack(integers, None)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        rows = states.flatten(0, -2)
        minimum = rows.amin(1, keepdim=True)
        step = (rows.amax(1, keepdim=True) - minimum).clamp(min=1e-12) / 127
        integers = (rows - (minimum - step / 2)).div_(step).to(torch.uint8)
        products: torch.Tensor = torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, 0,  # the input, with its scale and zero point
            self.packed, self.scales, self.zero_points, None,  # the weights, with no bias
            1.0, 0, torch.float32, "none", [], "",  # a float output, with no fused operation
        )  # fmt: skip
        outputs = products.mul_(step).addr_(minimum[:, 0], self.row_sums).add_(self.bias)
        return outputs.reshape(*states.shape[:-1], -1)
