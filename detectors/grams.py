"""Texts as arrays of tokens and sets of hashed n-grams, for the linear detectors."""

import re
import struct
from collections.abc import Sequence
from copy import copy
from enum import IntEnum
from functools import lru_cache
from typing import Any
from zlib import crc32

import numpy as np
from anyascii import anyascii
from numpy.typing import NDArray
from scipy import sparse

from arena.toolkit import Bools, Ints
from arena.toolkit.text import FUNCTION_WORDS, split_words

BITS = 20
Hashes = NDArray[np.uint32]
_TOKEN = re.compile(r"\w+(?:'\w+)?|\W")
_MAX_CHUNKS = 1 << 19
_MAX_CACHED_LENGTH = 1500  # characters
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
# Cyrillic and Greek letters that look like Latin ones, but are transliterated as others.
_HOMOGLYPHS = str.maketrans("срхуВСНРХΒΗΡΧ", "cpxyBCHPXBHPX")  # noqa: RUF001
_SUFFIX = re.compile(r"(?:ing|ed|ly|s|tion|al|ive|er|'\w+)?$")
_HASH_MULTIPLIER = np.uint32(2654435761)
_RECORD = struct.Struct("<IIIHHBB?x")
_FIELDS = np.dtype(
    {
        "names": ["word", "form", "stem", "head", "tail", "length", "kind", "upper"],
        "formats": ["<u4", "<u4", "<u4", "<u2", "<u2", "u1", "u1", "?"],
    },
    align=True,
)


class Kind(IntEnum):
    """Punctuation, then function words, then content words."""

    START, STOP, COMMA, MARK, FUNCTION, AUXILIARY, PRONOUN, CONTENT, NUMBER, ING, ED = range(11)


_KINDS = (
    dict.fromkeys(FUNCTION_WORDS, Kind.FUNCTION)
    | dict.fromkeys("is are was were be been being has have had do does did not".split(), Kind.AUXILIARY)  # noqa: SIM905
    | dict.fromkeys("i we you my our your me us he she they it".split(), Kind.PRONOUN)  # noqa: SIM905
    | dict.fromkeys(".!?", Kind.STOP)
    | {",": Kind.COMMA, "": Kind.START}
)


@lru_cache(maxsize=1 << 16)
def _encode_token(token: str) -> bytes:
    """A token's `form` keeps function words and punctuation, and otherwise only the case and suffix."""
    lower, upper = token.lower(), token[:1].isupper()
    form, kind = token, _KINDS.get(lower, Kind.MARK)
    if token[:1].isdigit():
        form, kind = "0", Kind.NUMBER
    elif kind == Kind.MARK and token[0].isalnum():
        suffix = _SUFFIX.findall(lower[-8:])[0]
        form, kind = "xX"[upper] + suffix, {"ing": Kind.ING, "ed": Kind.ED}.get(suffix, Kind.CONTENT)
    parts = token, form, lower[:5], token[:2], token[-3:]
    *long_hashes, head, tail = (crc32(part.encode(errors="replace")) for part in parts)
    return _RECORD.pack(*long_hashes, head >> 16, tail >> 16, min(len(token), 30), kind, upper)


class _ChunkCache(dict[str, bytes]):
    """The token records of each space-delimited chunk. Most chunks recur."""

    def __missing__(self, chunk: str) -> bytes:
        if len(self) > _MAX_CHUNKS:
            self.clear()
        self[chunk] = records = b"".join(map(_encode_token, _TOKEN.findall(chunk) if chunk else [" "]))
        return records


_chunks, _START = _ChunkCache(), _encode_token("")


def _encode_text(text: str) -> bytes:
    """Of several spaces in a row, all but one are tokens."""
    first, *rest = text.split(" ")
    chunks = [first] * bool(first) + (rest if rest and rest[-1] else rest[:-1])
    return _START + b"".join(map(_chunks.__getitem__, chunks))


_encode_text_cached = lru_cache(maxsize=1 << 14)(_encode_text)  # a game repeats its texts


class _CharacterMap(dict[int, str]):
    """A character of a script without spaces gets a Latin initial, so that it can open a sentence."""

    def __missing__(self, code: int) -> str:
        letter = chr(code).translate(_HOMOGLYPHS)
        self[code] = (
            f" Z{letter} " if len(split_words(letter * 2)) == 2 and letter.isalpha() else anyascii(letter)
        )
        return self[code]


# Chinese function words map to English ones, so that they too count as function words.
_CHINESE = """
的of 和and 与with 及while 或or 是is 在in 也also 都all 就just 而yet 并both 但but 把upon 被by 这this 那that
其its 之off 我i 你you 他he 她she 它it 有have 不not 了did 对to 为for 以as 从from 可may 会will 要must 能can 于at
、、 ；； ：： 《《 》》 （（ ））
"""  # noqa: RUF001
_character_map = _CharacterMap({ord(pair[0]): f" {pair[1:]} " for pair in _CHINESE.split()})


def fold_text(text: str) -> str:
    """Return `text` without case, layout, accents, invisible characters or homoglyphs.

    Each character of a script without spaces becomes a word, and other scripts are transliterated.
    """
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda match: match[0].translate(_character_map), text)
    return (text if text.isprintable() and "  " not in text else " ".join(text.split())).upper().strip()


class Tokens:
    """The tokens of several texts in one array, punctuation included. Each starts with an empty token."""

    def __init__(self, texts: Sequence[str]) -> None:
        records = [
            (_encode_text_cached if len(text) < _MAX_CACHED_LENGTH else _encode_text)(text) for text in texts
        ]
        self._set_table(
            np.frombuffer(b"".join(records), _FIELDS), [len(row) // _RECORD.size for row in records]
        )

    def _set_table(self, table: NDArray[Any], sizes: Any) -> None:
        self._table, self._fields = table, dict[str, NDArray[Any]]()
        self.sizes: Ints = np.asarray(sizes, np.intp)
        self.count, self.starts = len(sizes), np.cumsum(self.sizes) - self.sizes

    @property
    def text_indices(self) -> Ints:
        """The index of each token's text."""
        return np.repeat(np.arange(self.count), self.sizes)

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, field: str) -> NDArray[Any]:
        if field not in self._fields:
            self._fields[field] = np.ascontiguousarray(self._table[field])
        return self._fields[field]

    def select(self, is_kept: Bools) -> Tokens:
        """Return the tokens for which `is_kept` holds. Each text must keep its start token."""
        if is_kept.all():
            return self
        subset = copy(self)
        table = self._table.view(f"V{self._table.itemsize}").compress(is_kept).view(self._table.dtype)
        subset._set_table(table, np.add.reduceat(is_kept, self.starts, dtype=np.intp))
        return subset

    def truncate(self, sizes: Ints | int) -> Tokens:
        """Return the first `sizes` tokens of each text."""
        return self.select(np.arange(len(self)) < np.repeat(self.starts + sizes, self.sizes))

    def hash_ngrams(self, *fields: str) -> Hashes:
        """Hash each token's first field with the next token's second, and so on, within its text."""
        hashes = self[fields[0]].astype(np.uint32)
        for step, field in enumerate(fields[1:], 1):
            next_values = np.roll(self[field], -step)
            for distance in range(1, step + 1):
                next_values[(self.starts + self.sizes - distance)[self.sizes >= distance]] = 0
            hashes *= _HASH_MULTIPLIER
            hashes += next_values
            hashes += 1
        return hashes

    def build_presence_matrix(
        self, hash_arrays: Sequence[Hashes], token_mask: Any = slice(None)
    ) -> sparse.csr_array:
        """Return a row for each text, with a 1 in the column of each of its hashes."""
        dtype: Any = np.uint32 if self.count < 1 << (32 - BITS) else np.uint64
        rows = np.repeat(np.arange(self.count, dtype=dtype) << BITS, self.sizes)[token_mask]
        cells = np.concatenate([rows | hash_to_column(hashes[token_mask]) for hashes in hash_arrays])
        cells.sort()
        cells = np.append(cells[:1], cells[1:].compress(cells[1:] != cells[:-1]))
        starts = np.searchsorted(cells, np.arange(self.count + 1, dtype=dtype) << BITS).astype(np.int32)
        columns = (cells & ((1 << BITS) - 1)).astype(np.int32)
        return sparse.csr_array((np.ones(len(cells), np.float32), columns, starts), (self.count, 1 << BITS))


def hash_to_column(hashes: Hashes) -> Hashes:
    """Return the column of each of `hashes`, among 2 ** BITS."""
    return np.asarray(hashes * _HASH_MULTIPLIER >> (32 - BITS))
