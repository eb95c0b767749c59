"""Makes a loaded model faster without changing what it computes. Import it only behind the `neural` extra."""

from typing import Any

import torch
from torch import Tensor

# Model types whose classifier reads only the first token -> the module that ends a layer's attention.
_ATTENTION_OUTPUT_PATHS = {"distilbert": "transformer.layer.{}.sa_layer_norm"} | dict.fromkeys(
    ("bert", "roberta", "xlm-roberta", "electra"), "encoder.layer.{}.attention.output"
)


class _OneDNNLinear(torch.nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if input.dtype != torch.float32 or input.device.type != "cpu" or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        return super().forward(input.contiguous().to_mkldnn()).to_dense()


def optimize_network(network: Any) -> Any:
    """Return the Hugging Face model `network`, modified in place to compute the same outputs faster."""
    if supports_packing(network):  # running the last feed-forward layer on one token saves about 10%
        _get_last_attention(network).register_forward_hook(lambda _module, _inputs, states: states[:, :1])
    if _is_mkl_slow():
        for module in network.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = _OneDNNLinear
    return network


def supports_packing(network: Any) -> bool:
    """Return whether `network` is a classifier of the BERT family, which `compute_packed_logits` can run."""
    is_classifier = type(network).__name__.endswith("ForSequenceClassification")
    return is_classifier and network.config.model_type in _ATTENTION_OUTPUT_PATHS


def compute_packed_logits(
    network: Any, ids: Tensor, positions: Tensor, window_indices: Tensor, output_indices: Tensor
) -> Tensor:
    """Run texts that share rows, each attending only to itself, and return logits for `output_indices`.

    Args:
        network: A model for which `supports_packing` holds, or another head on its encoder.
        ids: Rows of token ids.
        positions: Each token's position in its text.
        window_indices: The index of each token's text.
        output_indices: Indices into the flattened rows. A classifier needs each text's first token.
    """

    def select_outputs(_module: Any, _inputs: Any, states: Tensor) -> Tensor:
        return states.flatten(0, 1).index_select(0, output_indices)[:, None]

    offset = getattr(network.base_model.embeddings, "padding_idx", -1) + 1  # RoBERTa's first position
    is_other_text = window_indices[:, None, :, None] != window_indices[:, None, None, :]
    mask = torch.where(is_other_text, -torch.inf, 0.0).to(network.dtype)
    with _get_last_attention(network).register_forward_hook(select_outputs, prepend=True):
        logits: Tensor = network(ids, attention_mask=mask, position_ids=positions + offset).logits
    return logits


def _get_last_attention(network: Any) -> Any:
    config = network.config
    path = _ATTENTION_OUTPUT_PATHS[config.model_type].format(config.num_hidden_layers - 1)
    return network.base_model.get_submodule(path)


def _is_mkl_slow() -> bool:
    """torch multiplies 32-bit matrices with MKL, which leaves AVX-512 unused on AMD's processors.
    There, oneDNN scores DistilBERT 1.9 times as fast."""
    cpu = torch.cpu.get_capabilities()
    return bool(cpu.get("avx512_f")) and "AMD" in cpu.get("cpu_name", "")
