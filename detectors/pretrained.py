"""Any Hugging Face text classifier."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from arena import ArenaError, Detector
from arena.toolkit import NEURAL, Device, Floats, make_unknown_name_error, needs_neural_extra

_AI_WORDS = {"ai", "fake", "machine", "generated", "chatgpt", "gpt", "llm", "synthetic"}
_HUMAN_WORDS = {"human", "real"}


def find_ai_class(labels: Mapping[int, str], ai_label: str | None) -> int:
    """Return the index of the AI class. A wrong guess would invert every score, so names must be clear."""
    index_by_name = {name: index for index, name in labels.items()}
    if ai_label is not None:
        if ai_label not in index_by_name:
            raise make_unknown_name_error("ai_label", ai_label, index_by_name)
        return index_by_name[ai_label]
    label_words = {index: set(re.findall("[a-z]+", name.lower())) for index, name in labels.items()}
    has_negation = any(words & {"not", "non", "no"} for words in label_words.values())
    human = [index for index, words in label_words.items() if words & _HUMAN_WORDS]
    ai = [index for index, words in label_words.items() if words & _AI_WORDS and index not in human]
    if not has_negation and len(labels) == 2 and len(human) == len(ai) == 1:
        return ai[0]
    raise ArenaError(f"Cannot tell which label means AI. Set ai_label to one of: {', '.join(index_by_name)}.")


@dataclass
class Pretrained(Detector):
    """A Hugging Face text classifier, by name or directory.

    Args:
        model: A Hugging Face name, or a directory.
        ai_label: The class that means AI. Optional for two unambiguous names, such as Real and Fake.
        window: A longer text is split into windows of this many tokens, and gets their weighted_sums mean.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
    """

    model: str
    ai_label: str | None = None
    window: Annotated[int, Field(ge=8)] = 512
    device: Device = "auto"

    probabilities = True
    needs = (NEURAL,)

    def __post_init__(self) -> None:
        with needs_neural_extra("A pretrained detector"):
            from transformers import AutoConfig

            from arena.toolkit.neural import load_model
        config = load_model(self.model, AutoConfig)
        if not any(name.endswith("ForSequenceClassification") for name in config.architectures or []):
            raise ArenaError(f"'{self.model}' is not a trained text classifier.")
        self._ai_class = find_ai_class(config.id2label, self.ai_label)
        self._is_multi_label = config.num_labels == 1 or config.problem_type == "multi_label_classification"

    def score(self, texts: Sequence[str]) -> Floats:
        import torch
        from transformers import AutoModelForSequenceClassification

        from arena.toolkit.neural import load_frozen_model, load_tokenizer, sum_over_windows

        network = load_frozen_model(self.model, AutoModelForSequenceClassification, self.device)
        tokenizer = load_tokenizer(self.model, self.window, False)

        def score_batch(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            logits = network(input_ids=ids, attention_mask=mask).logits
            p_ai = (logits.sigmoid() if self._is_multi_label else logits.softmax(1))[:, self._ai_class]
            return torch.stack([p_ai * mask.sum(1), mask.sum(1)], dim=1)

        weighted_sums, token_counts = sum_over_windows(
            tokenizer.encode(texts), score_batch, tokenizer.pad_id, network.device, "scoring"
        ).T
        return np.asarray(np.clip(weighted_sums / token_counts, 0, 1))
