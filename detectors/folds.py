"""Assigns documents to cross-validation folds, keeping each group in one."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b

import numpy as np

from arena.toolkit import Ints

FOLDS = 4


def hash_text(text: str) -> int:
    """Return the hash by which a saved model recognises a text that it trained on."""
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=7).digest())


def assign_folds(
    sources: Mapping[str, Sequence[str]], groups: Mapping[str, int], seed: int
) -> dict[str, Ints]:
    """Return a fold for each document of each of `sources`.

    A model that trained on a text's mirror misjudges that text, which would bias calibration. So the texts
    of one of `groups` share a fold, as do copies of one text. A source's new groups are spread evenly.
    """
    rng = np.random.default_rng(seed)
    fold_by_key: dict[int | str, int] = {}
    folds = {}
    for name, texts in sources.items():
        keys = [groups.get(text, text) for text in texts]
        new_keys = [key for key in dict.fromkeys(keys) if key not in fold_by_key]
        fold_by_key.update(zip(new_keys, (rng.permutation(len(new_keys)) % FOLDS).tolist(), strict=True))
        folds[name] = np.array([fold_by_key[key] for key in keys], int)
    return folds
