"""Loads Hugging Face models and feeds them batches. Import it only behind the `neural` extra."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import transformers

from arena.core.arrays import Bools, Floats, Ints
from arena.core.errors import ArenaError
from arena.core.progress import track

from .identity import get_model_identity
from .speedups import optimize_network

Window = Any  # an array of token ids


def load_model(name: str, auto_class: Any, **options: Any) -> Any:
    """Load a model, tokenizer or config. Code that comes with it is never run.

    Args:
        name: A Hugging Face name, or a directory.
        auto_class: The transformers class that loads it, such as `AutoModel`.
        options: Passed on to `from_pretrained`.
    """
    # Their progress bars and warnings would corrupt the dashboard.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        if hasattr(auto_class, "from_config"):
            options = _disable_hub_kernels(name) | options
        return auto_class.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        raise ArenaError(f"Cannot load the model '{name}': {str(error).splitlines()[0]}") from error


def _disable_hub_kernels(name: str) -> dict[str, Any]:
    """Return the options that stop the model `name` from downloading kernels and running them."""
    options: dict[str, Any] = {"use_kernels": False}
    config, _ = transformers.PreTrainedConfig.get_config_dict(name)
    if (config.get("quantization_config") or {}).get("quant_method") == "mxfp4":  # it ignores use_kernels
        options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    return options


@lru_cache
def _count_parameters(name: str, _identity: str, auto_class: Any) -> int:
    config = load_model(name, transformers.AutoConfig)
    try:
        with torch.device("meta"):
            return int(auto_class.from_config(config, trust_remote_code=False).num_parameters())
    except ValueError as error:
        raise ArenaError(f"'{name}' cannot be loaded as {auto_class.__name__}.") from error


def count_parameters(name: str, auto_class: Any) -> int:
    """Return the size of the model `name` as `auto_class` would build it, without loading its weights."""
    return _count_parameters(name, get_model_identity(name), auto_class)


def select_device(choice: str = "auto") -> torch.device:
    """Return the device named by `choice`. `auto` is CUDA, MPS or the CPU, in that order."""
    if choice != "auto":
        device = torch.device(choice)
        if not getattr(torch, device.type).is_available():
            raise ArenaError(f"This machine has no device '{choice}'.")
        return device
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def select_fast_dtype(device: torch.device) -> torch.dtype:
    """Return the 16-bit type that `device` computes natively, or else float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "mps":
        return torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def load_frozen_model(
    name: str, auto_class: Any, device: str = "auto", dtype: torch.dtype = torch.float32
) -> Any:
    """Return a model for scoring, which is loaded again only if its directory has changed.

    Args:
        name: A Hugging Face name, or a directory.
        auto_class: The transformers class that loads it.
        device: As for `select_device`.
        dtype: The weights' type. In 16 bits, a text's score depends on the others in its batch.
    """
    return _load_frozen_model(name, get_model_identity(name), auto_class, select_device(device), dtype)


@lru_cache(maxsize=4)
def _load_frozen_model(
    name: str, _identity: str, auto_class: Any, device: torch.device, dtype: torch.dtype
) -> Any:
    return optimize_network(load_model(name, auto_class, dtype=dtype)).to(device).eval()


def sum_over_windows(
    texts: Sequence[Sequence[Window]],
    compute_batch: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    pad_id: int,
    device: torch.device,
    task: str,
    batch_tokens: int | None = None,
) -> Floats:
    """Run a model over texts, in batches of similar length.

    Args:
        texts: Each text's windows, as `load_tokenizer(...).encode` gives them.
        compute_batch: Maps token ids and their attention mask to a value, or a row, for each window.
        pad_id: The padding token's id.
        device: Where the model is.
        task: The progress bar's label.
        batch_tokens: The most tokens in a batch. By default, what suits the device.

    Returns:
        For each text, the sum over its windows.
    """
    windows = [window for text in texts for window in text]
    index_batches = batch_by_length(windows, batch_tokens or (1024 if device.type == "cpu" else 32_768))
    batches = (pad_windows([windows[row] for row in rows], pad_id) for rows in track(index_batches, task))
    with torch.inference_mode():
        parts = [
            compute_batch(copy_to_device(ids, device), copy_to_device(mask, device)) for ids, mask in batches
        ]
    values = torch.cat(parts).cpu().double().numpy()[np.argsort(np.concatenate(index_batches))]
    counts = np.array([len(text) for text in texts])
    return np.asarray(np.add.reduceat(values, counts.cumsum() - counts))


def batch_by_length(windows: Sequence[Window], batch_tokens: int) -> list[Ints]:
    """Return the indices of `windows`, in batches of at most `batch_tokens`, padding included."""
    order = np.argsort([-len(window) for window in windows], kind="stable")
    index_batches, start = [], 0
    while start < len(order):
        end = start + max(1, batch_tokens // len(windows[int(order[start])]))
        index_batches.append(order[start:end])
        start = end
    return index_batches


def pad_windows(windows: Sequence[Window], pad_id: int) -> tuple[Ints, Bools]:
    """Return `windows` as rows padded with the token `pad_id`, and their attention mask."""
    lengths = np.array([len(window) for window in windows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(mask.shape, pad_id, np.int64)
    ids[mask] = np.concatenate(windows)
    return ids, mask


def copy_to_device(array: Any, device: torch.device) -> torch.Tensor:
    """Return the numpy `array` as a tensor on `device`, without waiting for a GPU's earlier work."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
