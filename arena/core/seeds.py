"""Seeds derived from names, so that no step's randomness depends on what ran before it."""

from collections.abc import Sequence
from hashlib import blake2b
from random import Random


def derive_seed(*names: str | int) -> int:
    """Return a 31-bit seed that depends only on `names`."""
    return int.from_bytes(blake2b(repr(names).encode(), digest_size=4).digest()) >> 1


def shuffle_texts(texts: Sequence[str]) -> list[str]:
    """Return `texts` in an order that depends only on their contents, and so reveals no label."""
    return Random(len(texts)).sample(sorted(texts), len(texts))
