"""The hashed n-grams that `general` and `adaptive` score. The shipped weights depend on every value here."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from arena.toolkit.text import clean

from ..grams import Kind, Tokens, fold_text

COLUMN_BITS = 23
Columns = NDArray[np.uint32]
_CHUNK_LENGTH = 1 << 18  # characters
_HASH_MULTIPLIER = np.uint32(2654435761)
_NON_LETTERS = re.compile(r"[\W\d]+")


def hash_ngrams(tokens: Tokens) -> list[Columns]:
    """Return for each text the feature indices of the n-grams that start at each of its tokens.

    The three rows are the word, the word bigram and the trigram of word shapes. An index is odd if and only
    if it stands for a content word.
    """
    words, shapes = tokens["word"], tokens["form"]
    remaining = np.repeat(tokens.starts + tokens.sizes, tokens.sizes) - np.arange(len(words))
    hashes = np.array([words, words + 1, shapes + 2])
    for row, values, offset in ((1, words, 1), (2, shapes, 1), (2, shapes, 2)):
        hashes[row] *= _HASH_MULTIPLIER
        hashes[row, :-offset] += values[offset:] * (remaining[:-offset] > offset)
    columns = hashes * _HASH_MULTIPLIER >> (33 - COLUMN_BITS) << 1
    columns[0] |= tokens["kind"] >= Kind.CONTENT
    return np.split(columns, tokens.starts[1:], axis=1)


def tokenize_in_chunks(texts: Sequence[str]) -> Iterator[tuple[slice, Tokens]]:
    """Yield slices of `texts` of bounded size, with their tokens. Case, accents and homoglyphs are folded."""
    chunk_indices = np.cumsum([len(text) + 100 for text in texts]) // _CHUNK_LENGTH
    starts = np.flatnonzero(np.diff(chunk_indices, prepend=-1)).tolist()
    for start, end in pairwise([*starts, len(texts)]):
        yield slice(start, end), Tokens([fold_text(text) for text in texts[start:end]])


def extract_ngrams(texts: Sequence[str]) -> Iterator[Columns]:
    """Yield the result of `hash_ngrams` for each of `texts`."""
    for _, tokens in tokenize_in_chunks(texts):
        yield from hash_ngrams(tokens)


@lru_cache(maxsize=1 << 14)
def hash_opening(text: str) -> int:
    """Return a hash of the first letters of `text`, which is equal before and after cleaning."""
    return crc32(_NON_LETTERS.sub("", fold_text(clean(text[:600])))[:100].encode())
