"""The encoder backbone's settings, which can be listed and validated without importing torch."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from arena import Backbone, Term
from arena.toolkit import NEURAL, Device, Floats, needs_neural_extra

if TYPE_CHECKING:
    from .finetuning import FineTuner


@dataclass
class Encoder(Backbone):
    """A fine-tuned Hugging Face encoder. The defaults are the paper's DistilBERT recipe.

    Args:
        model: A Hugging Face name, or a directory.
        learning_rate: AdamW's learning rate.
        weight_decay: AdamW's weight decay.
        batch_size: The rows that a step takes from each term of the loss.
        max_tokens: A longer text is split into windows of this many tokens.
        transliterate: Replace non-ASCII characters first.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        precision: `mixed` trains in 16 bits where the hardware computes them natively. Final scores
            are always computed in 32 bits.
        cuda_graphs: On CUDA, replay each training step as one graph. It applies to the BERT family, in
            bfloat16 or float32.
    """

    model: str = "distilbert/distilbert-base-uncased"
    learning_rate: PositiveFloat = 1e-5
    weight_decay: NonNegativeFloat = 0.01
    batch_size: PositiveInt = 8
    max_tokens: Annotated[int, Field(ge=8)] = 512
    transliterate: bool = True
    device: Device = "auto"
    precision: Literal["mixed", "float32"] = "mixed"
    cuda_graphs: bool = False

    needs = (NEURAL,)

    def __post_init__(self) -> None:
        with needs_neural_extra("The encoder backbone", "Or do without: --set detector.backbone=ngram"):
            from .finetuning import FineTuner
        self.saved_megabytes = FineTuner(self).megabytes  # also raises for a missing model or device
        # Gradients and AdamW's state, a lane's recent models, and then activations and CUDA's context.
        self.gpu_megabytes = (4 + 6) * self.saved_megabytes + 4000

    @cached_property
    def fine_tuner(self) -> FineTuner:
        """Created once `seed` is set, from a copy: a reference cycle would delay freeing the model."""
        from .finetuning import FineTuner

        return FineTuner(copy(self))

    def encode(self, texts: Sequence[str]) -> Any:
        return self.fine_tuner.tokenizer.encode(texts)

    def train(self, terms: Sequence[Term]) -> None:
        self.fine_tuner.train(terms)

    def predict(self, features: Any) -> Floats:
        return self.fine_tuner.predict(features)

    def rank(self, features: Any) -> Floats:
        return self.fine_tuner.predict(features, mixed_precision=True)

    def save(self, folder: Path) -> None:
        self.fine_tuner.save(folder)

    def load(self, folder: Path) -> None:
        self.fine_tuner.load(folder)
