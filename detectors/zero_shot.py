"""Detectors that need no training, only causal language models."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from arena import Detector
from arena.toolkit import NEURAL, Device, Floats, needs_neural_extra

if TYPE_CHECKING:
    from .likelihood import LikelihoodSums

_BASE_MODEL, _INSTRUCT_MODEL = "HuggingFaceTB/SmolLM2-360M", "HuggingFaceTB/SmolLM2-360M-Instruct"


@dataclass
class _LikelihoodDetector(Detector):
    window: Annotated[int, Field(ge=8)] = 512
    device: Device = "auto"
    precision: Literal["auto", "float32", "half"] = "auto"

    needs = (NEURAL,)

    def __post_init__(self) -> None:
        with needs_neural_extra(type(self).__name__):
            from .likelihood import sum_likelihoods
        self._sum_likelihoods = sum_likelihoods

    def compute_sums(self, texts: Sequence[str], scoring: str, reference: str) -> LikelihoodSums:
        return self._sum_likelihoods(texts, scoring, reference, self.window, self.device, self.precision)


def _divide(numerator: Floats, denominator: Floats) -> Floats:
    """Return NaN where `denominator` is 0, as it is for a text with no predicted token."""
    return np.asarray(
        np.divide(numerator, denominator, out=np.full(len(numerator), np.nan), where=denominator != 0)
    )


@dataclass
class FastDetectGPT(_LikelihoodDetector):
    """Conditional probability curvature (Bao et al. 2024), in its analytic form.

    Args:
        scoring: The causal language model whose log-probabilities are measured.
        sampling: The model that draws the alternative tokens. `auto` is the default scoring model's
            base model, and for any other, the scoring model itself.
        window: A longer text is split into windows of this many tokens.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        precision: `float32`, `half`, or `auto`: 16 bits if a model has over 2 billion parameters.
    """

    scoring: str = _INSTRUCT_MODEL
    sampling: str | None = "auto"

    def score(self, texts: Sequence[str]) -> Floats:
        default_sampling = _BASE_MODEL if self.scoring == _INSTRUCT_MODEL else None
        sampling = default_sampling if self.sampling == "auto" else self.sampling
        sums = self.compute_sums(texts, self.scoring, sampling or self.scoring)
        return _divide(sums.observed - sums.expected, np.sqrt(sums.variance.clip(0)))


@dataclass
class Binoculars(_LikelihoodDetector):
    """Log-perplexity over cross-perplexity (Hans et al. 2024), negated so that higher means AI.

    Args:
        observer: The causal language model whose predictions the cross-perplexity averages over.
        performer: The model whose perplexity is measured. It must share the observer's tokenizer.
        window: A longer text is split into windows of this many tokens.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        precision: `float32`, `half`, or `auto`: 16 bits if a model has over 2 billion parameters.
    """

    observer: str = _BASE_MODEL
    performer: str = _INSTRUCT_MODEL

    def score(self, texts: Sequence[str]) -> Floats:
        sums = self.compute_sums(texts, self.performer, self.observer)
        # As in its authors' code, the cross-perplexity includes the prediction after the last token.
        cross_entropy = (sums.expected + sums.expected_next) / (sums.token_count + sums.window_count)
        return -_divide(_divide(sums.observed, sums.token_count), cross_entropy)
