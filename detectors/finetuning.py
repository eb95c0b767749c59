"""Trains and runs an encoder. Import it only behind the `neural` extra."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy
from transformers import AutoModelForMaskedLM, AutoModelForSequenceClassification

from arena import ArenaError, Term
from arena.toolkit import Floats, track
from arena.toolkit.neural import (
    compute_packed_logits,
    copy_to_device,
    count_parameters,
    load_model,
    load_tokenizer,
    optimize_network,
    select_device,
    select_fast_dtype,
    sum_over_windows,
    supports_packing,
)

from .batching import Packing, Step, draw_training_steps, pack_windows
from .cuda_graphs import StepGraphs
from .optimizer import OverlappedAdamW

if TYPE_CHECKING:
    from .encoder import Encoder

_CLASS_INDICES = {"human": 0, "ai": 1}
_MASKED_SHARE = 0.15  # BERT's
# cuDNN's attention is excluded, because it compiles a kernel for each input shape.
_ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class FineTuner:
    """A sequence classifier, loaded at its first use, and its optimiser."""

    def __init__(self, settings: Encoder) -> None:
        self.settings = settings
        self.tokenizer = load_tokenizer(settings.model, settings.max_tokens, settings.transliterate)
        self._device = select_device(settings.device)
        self._dtype = select_fast_dtype(self._device) if settings.precision == "mixed" else torch.float32
        self._scaler = torch.GradScaler(self._device.type, enabled=self._dtype == torch.float16)
        self.megabytes = 4e-6 * count_parameters(settings.model, AutoModelForSequenceClassification)
        self._checkpoint = settings.model
        self._epoch_count = 0

    @cached_property
    def _network(self) -> Any:
        torch.manual_seed(self.settings.seed)
        options = {
            "id2label": dict(enumerate(_CLASS_INDICES)),
            "label2id": _CLASS_INDICES,
            "ignore_mismatched_sizes": True,
            "dtype": torch.float32,
        }
        if self._checkpoint != self.settings.model:
            options["use_safetensors"] = True  # never unpickle a run directory's files
        network = load_model(self._checkpoint, AutoModelForSequenceClassification, **options)
        return optimize_network(network).to(self._device)

    @cached_property
    def _graphs(self) -> StepGraphs | None:
        is_capturable = self._device.type == "cuda" and not self._scaler.is_enabled()
        if self.settings.cuda_graphs and is_capturable and supports_packing(self._network):
            return StepGraphs(self._device)
        return None

    @cached_property
    def _optimizer(self) -> torch.optim.AdamW | OverlappedAdamW:
        parameters = list(self._get_trained_modules().parameters())
        options: dict[str, Any] = {
            "lr": self.settings.learning_rate,
            "weight_decay": self.settings.weight_decay,
            "capturable": self._graphs is not None,
        }
        if self._graphs and self._dtype == torch.bfloat16:
            return OverlappedAdamW(parameters, **options)
        return torch.optim.AdamW(parameters, fused=True, **options)

    def train(self, terms: Sequence[Term]) -> None:
        """Train for one epoch."""
        self._get_trained_modules().train()
        self._epoch_count += 1
        torch.manual_seed(self.settings.seed + self._epoch_count)
        rng = np.random.default_rng([self.settings.seed, self._epoch_count])
        steps = draw_training_steps(terms, self.settings.batch_size, rng)
        optimizer = self._optimizer
        with optimizer.use_working_weights() if isinstance(optimizer, OverlappedAdamW) else nullcontext():
            for step in track(steps, f"epoch {self._epoch_count}"):
                arrays = self._build_inputs(terms, step)
                if self._graphs:
                    self._graphs.run_step(self._update_weights, arrays)
                else:
                    self._update_weights(*(copy_to_device(array, self._device) for array in arrays))

    def reset_optimizer(self) -> None:
        """Free the optimiser's state, which is twice the model's size, and the graphs that refer to it."""
        for name in ("_graphs", "_optimizer"):
            vars(self).pop(name, None)

    def predict(self, features: Any, mixed_precision: bool = False) -> Floats:
        """Return P(AI) for each text of `features`, as the mean over its windows."""
        self._network.eval()

        def predict_batch(ids: Tensor, mask: Tensor) -> Tensor:
            with self._use_precision(mixed_precision):
                logits: Tensor = self._network(input_ids=ids, attention_mask=mask).logits
            return logits.float().softmax(1)[:, _CLASS_INDICES["ai"]]

        totals = sum_over_windows(features, predict_batch, self.tokenizer.pad_id, self._device, "scoring")
        return np.asarray(totals / np.array([len(windows) for windows in features]))

    def save(self, directory: Path) -> None:
        self._network.save_pretrained(directory)
        self.tokenizer.backend.save_pretrained(directory)
        self.reset_optimizer()

    def load(self, directory: Path) -> None:
        self._checkpoint = str(directory)
        vars(self).pop("_network", None)
        self.reset_optimizer()

    def _get_trained_modules(self) -> Any:
        return self._network

    def _build_inputs(self, terms: Sequence[Term], step: Step) -> tuple[Any, ...]:
        """Return the arguments of `_compute_loss`, as numpy arrays."""
        row_counts = [len(windows) for windows in step]
        targets = np.repeat([_CLASS_INDICES[term.label] for term in terms], row_counts)
        weights = np.repeat(np.divide([term.weight for term in terms], row_counts), row_counts)
        packing: Packing = (
            "fixed_width" if self._graphs else "tight" if supports_packing(self._network) else "none"
        )
        batch = pack_windows(
            [window for windows in step for window in windows], self.tokenizer.pad_id, packing
        )
        return targets, weights.astype(np.float32), *batch

    def _update_weights(self, *inputs: Tensor) -> None:
        if isinstance(self._optimizer, OverlappedAdamW):
            with sdpa_kernel(_ATTENTION_BACKENDS):
                self._optimizer.minimize_loss(self._compute_loss(*inputs))
            return
        with self._use_precision(mixed_precision=True):
            loss = self._compute_loss(*inputs)
        self._scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()

    def _compute_loss(self, targets: Tensor, weights: Tensor, *batch: Tensor) -> Tensor:
        ids, _, window_indices, _ = batch
        if supports_packing(self._network):
            logits = compute_packed_logits(self._network, *batch)
        else:
            logits = self._network(input_ids=ids, attention_mask=window_indices >= 0).logits
        return (weights * cross_entropy(logits.float(), targets, reduction="none")).sum()

    @contextmanager
    def _use_precision(self, mixed_precision: bool) -> Iterator[None]:
        enabled = mixed_precision and self._dtype != torch.float32
        autocast = torch.autocast(self._device.type, self._dtype, enabled=enabled, cache_enabled=False)
        with autocast, sdpa_kernel(_ATTENTION_BACKENDS):
            yield


class MaskedLMFineTuner(FineTuner):
    """Adds a masked language model's loss, through a second head on the classifier's encoder."""

    def __init__(self, settings: Encoder, masked_lm_weight: float) -> None:
        super().__init__(settings)
        if self.tokenizer.backend.mask_token_id is None:
            raise ArenaError(f"'{settings.model}' has no mask token, so it is not a masked language model.")
        self._masked_lm_weight = masked_lm_weight
        self._has_labels = True

    @cached_property
    def _masked_lm(self) -> Any:
        encoder = self._network.base_model
        masked_lm = load_model(self.settings.model, AutoModelForMaskedLM, dtype=torch.float32)
        setattr(masked_lm, masked_lm.base_model_prefix, encoder)
        masked_lm.tie_weights()
        return masked_lm.to(self._device)

    @cached_property
    def _special_ids(self) -> Tensor:
        return torch.tensor(self.tokenizer.backend.all_special_ids, device=self._device)

    def train_unlabelled(self, features: Any, epoch_count: int) -> None:
        """Train on `features` with the masked-LM loss alone, which leaves the classifier's head as it is."""
        self.reset_optimizer()
        self._has_labels = False
        # A labelled step has two terms, so two halves keep the step's size. Their labels are unused.
        halves = [Term(half, "human", 0) for half in np.array_split(features, 2) if len(half)]
        for _ in range(epoch_count):
            self.train(halves)

    def _get_trained_modules(self) -> Any:
        return torch.nn.ModuleList([self._network, self._masked_lm]) if self._has_labels else self._masked_lm

    def _compute_loss(self, targets: Tensor, weights: Tensor, *batch: Tensor) -> Tensor:
        loss = self._masked_lm_weight * self._compute_masked_lm_loss(*batch[:3])
        return loss + super()._compute_loss(targets, weights, *batch) if self._has_labels else loss

    def _compute_masked_lm_loss(self, ids: Tensor, positions: Tensor, window_indices: Tensor) -> Tensor:
        """Every shape here follows from that of `ids`, as a CUDA graph requires."""
        is_maskable = ((window_indices >= 0) & (ids[..., None] != self._special_ids).all(-1)).flatten()
        priorities = torch.rand(ids.numel(), device=ids.device) + is_maskable
        indices = priorities.topk(max(1, round(_MASKED_SHARE * ids.numel()))).indices
        is_masked = torch.arange(len(indices), device=ids.device) < _MASKED_SHARE * is_maskable.sum()
        targets = ids.flatten()[indices]
        replacements = targets.masked_fill(is_masked, self.tokenizer.backend.mask_token_id)
        masked_ids = ids.flatten().scatter(0, indices, replacements).view_as(ids)
        if supports_packing(self._network):
            logits = compute_packed_logits(self._masked_lm, masked_ids, positions, window_indices, indices)[
                :, 0
            ]
        else:
            logits = self._masked_lm(input_ids=masked_ids, attention_mask=window_indices >= 0).logits
            logits = logits.flatten(0, 1)[indices]
        losses = cross_entropy(logits.float(), targets, reduction="none")
        return (losses * is_masked).sum() / is_masked.sum().clamp(min=1)
