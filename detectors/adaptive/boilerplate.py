"""Token sequences that several texts share, such as a pasted question. They carry no authorship signal."""

from collections.abc import Iterable

import numpy as np

from arena.toolkit import Bools, Ints

from ..grams import Hashes, Kind, Tokens
from .constants import Constants

# Saved models hold shingle hashes, so these are part of their format.
_SHINGLE_LENGTH, _MARGIN_LENGTH, _MIN_KEPT_LENGTH = 10, 20, 12  # tokens
_HASH_MULTIPLIER = np.uint32(2654435761)


def _mask_margin_numbers(tokens: Tokens) -> tuple[Hashes, Ints]:
    """Return the word hashes, with all numbers near a text's edges alike, and the tokens left from each."""
    positions = np.arange(len(tokens)) - np.repeat(tokens.starts, tokens.sizes)
    remaining = np.repeat(tokens.sizes, tokens.sizes) - positions
    is_margin_number = (tokens["kind"] == Kind.NUMBER) & (np.minimum(positions, remaining) <= _MARGIN_LENGTH)
    return np.where(is_margin_number, 1, tokens["word"]), remaining


def _hash_sequences(tokens: Tokens) -> tuple[Hashes, Ints, Hashes, Ints]:
    """Return the shingles' hashes and start indices, then the affixes' hashes and token indices.

    The affix arrays have the shape (2, texts, length), for the prefixes and the suffixes of each length.
    """
    words, remaining = _mask_margin_numbers(tokens)
    shingles = words.copy()
    for offset in range(1, _SHINGLE_LENGTH):
        shingles *= _HASH_MULTIPLIER
        shingles[:-offset] += words[offset:] + 1
    starts = np.flatnonzero(remaining >= _SHINGLE_LENGTH)
    steps = np.minimum.outer(tokens.sizes - 1, np.arange(1, _SHINGLE_LENGTH))
    indices = np.array(
        [tokens.starts[:, None] + steps, (tokens.starts + tokens.sizes)[:, None] - steps.clip(1)]
    )
    multipliers = _HASH_MULTIPLIER ** np.arange(2 * steps.shape[1], dtype=np.uint32).reshape(2, 1, -1)
    return shingles[starts], starts, (words[indices] * multipliers).cumsum(2, dtype=np.uint32), indices


def find_boilerplate(chunks: Iterable[tuple[slice, Tokens]], groups: Ints, constants: Constants) -> Hashes:
    """Return the hashes of the shingles and the affixes that many of the texts' `groups` share."""
    shingle_keys, affixes = [], []
    for rows, tokens in chunks:
        shingles, starts, affix_hashes, _ = _hash_sequences(tokens)
        shingle_keys.append(
            shingles.astype(np.uint64) << 32 | groups[rows].astype(np.uint64)[tokens.text_indices[starts]]
        )
        affixes.append(affix_hashes[..., 1:].ravel())
    keys, min_count = np.sort(np.concatenate(shingle_keys)), constants.min_shared_count
    shingles = (keys[np.diff(keys, prepend=np.uint64(0)) != 0] >> 32).astype(np.uint32)
    later = shingles[min_count - 1 :]
    values, counts = np.unique_counts(np.concatenate(affixes))
    return np.union1d(
        later[later == shingles[: len(later)]], values[counts >= constants.affix_share * len(groups)]
    )


def mask_boilerplate(tokens: Tokens, boilerplate: Hashes) -> Bools:
    """Return which tokens to keep. A text that is nearly all `boilerplate` is a duplicate, kept whole."""
    shingles, starts, affixes, affix_indices = _hash_sequences(tokens)
    is_candidate = np.isin(shingles >> 12, boilerplate >> 12, kind="table")  # a prefilter, for speed
    starts = starts[is_candidate][np.isin(shingles[is_candidate], boilerplate)]
    is_in_affix = np.isin(affixes, boilerplate)
    is_in_affix[..., 0] = is_in_affix[..., 1]
    is_kept = np.ones(len(tokens), bool)
    is_kept[np.add.outer(starts, np.arange(_SHINGLE_LENGTH))] = False
    is_kept[affix_indices[is_in_affix]] = False
    kept_counts = np.add.reduceat(is_kept, tokens.starts, dtype=np.intp)
    is_duplicate = kept_counts < np.minimum(
        np.maximum(_MIN_KEPT_LENGTH, tokens.sizes // 8), tokens.sizes // 2
    )
    is_kept[tokens.starts] = True
    return is_kept | np.repeat(is_duplicate, tokens.sizes)
