"""Tokenises each text once, however many models and epochs read it."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from anyascii import anyascii
from transformers import AutoTokenizer

from .identity import get_model_identity
from .neural import load_model

_MAX_CACHED_TEXTS = 500_000


class WindowTokenizer:
    """A Hugging Face tokenizer, `backend`, that splits long texts into windows and caches them."""

    def __init__(self, model: str, max_tokens: int, transliterate: bool) -> None:
        self.backend = load_model(model, AutoTokenizer)
        self.pad_id = self.backend.pad_token_id or 0
        self.max_tokens = min(max_tokens, self.backend.model_max_length)
        self._transliterate = transliterate
        self._windows: dict[str, list[Any]] = {}

    @cached_property
    def vocabulary(self) -> frozenset[tuple[str, int]]:
        """Each token with its id."""
        return frozenset(self.backend.get_vocab().items())

    def clear_cache(self) -> None:
        self._windows.clear()

    def encode(self, texts: Sequence[str]) -> Any:
        """Return the token ids of each of `texts`, as a list of windows of at most `max_tokens`."""
        if len(self._windows) > _MAX_CACHED_TEXTS:
            self.clear_cache()
        if uncached := [text for text in dict.fromkeys(texts) if text not in self._windows]:
            encoded = self.backend(
                [anyascii(text) for text in uncached] if self._transliterate else uncached,
                truncation=True,
                max_length=self.max_tokens,
                return_overflowing_tokens=True,
                return_attention_mask=False,
            )
            for row, ids in zip(encoded["overflow_to_sample_mapping"], encoded["input_ids"], strict=True):
                self._windows.setdefault(uncached[row], []).append(np.array(ids or [self.pad_id], np.int32))
        return np.fromiter(map(self._windows.__getitem__, texts), object, len(texts))


def load_tokenizer(model: str, max_tokens: int, transliterate: bool) -> WindowTokenizer:
    """Return the tokenizer of `model`, which is cached until the model's directory changes.

    Args:
        model: A Hugging Face name, or a directory.
        max_tokens: The length of a window, unless the model's limit is lower.
        transliterate: Replace non-ASCII characters first.
    """
    return _load_tokenizer(model, get_model_identity(model), max_tokens, transliterate)


@lru_cache(maxsize=4)
def _load_tokenizer(model: str, _identity: str, max_tokens: int, transliterate: bool) -> WindowTokenizer:
    return WindowTokenizer(model, max_tokens, transliterate)
