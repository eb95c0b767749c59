"""Test-time training (Sun et al. 2020), with masked language modelling as the self-supervised task."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import PositiveFloat, PositiveInt

from arena import ArenaError, Spec

from .encoder import Encoder
from .learner import split_text
from .method import BackboneSetting
from .supervised import Supervised

if TYPE_CHECKING:
    from .finetuning import MaskedLMFineTuner


@dataclass
class TTT(Supervised):
    """Test-time training: a supervised encoder that goes on learning to fill in masked words of the batch.

    Args:
        backbone: A masked language model: `encoder`, or a Hugging Face name with a slash.
        unit: Train on each `sentence`, the default, or each `document`.
        epochs: Passes over the labelled texts, with both the classification and the masked-LM loss.
        batch_epochs: Passes over the batch, with the masked-LM loss alone.
        masked_lm_weight: The masked-LM loss's weight. The classification loss's is 1.
    """

    backbone: BackboneSetting = Spec("encoder")
    batch_epochs: PositiveInt = 1
    masked_lm_weight: PositiveFloat = 1.0

    def build_backbone(self, fold: int) -> Encoder:
        encoder = super().build_backbone(fold)
        if not isinstance(encoder, Encoder):
            raise ArenaError(
                f"ttt needs a masked language model as its backbone, not '{self.backbone.label}'."
            )
        from .finetuning import MaskedLMFineTuner

        self._fine_tuner: MaskedLMFineTuner = MaskedLMFineTuner(copy(encoder), self.masked_lm_weight)
        encoder.fine_tuner = self._fine_tuner
        return encoder

    def adapt(self, batch: Sequence[str]) -> None:
        classifier = self.get_classifier()
        if rows := [row for text in batch for row in split_text(text, self.training_unit)]:
            self._fine_tuner.train_unlabelled(self._fine_tuner.tokenizer.encode(rows), self.batch_epochs)
            self.set_classifier(classifier)  # clears the cached scores
