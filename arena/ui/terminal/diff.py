"""A word-level diff of a text and its rewrite."""

from typing import Literal

from rapidfuzz.distance import LCSseq

DiffSegment = tuple[Literal["kept", "cut", "added"], str]


def compute_word_diff(source: str, rewrite: str) -> list[DiffSegment]:
    old_words, new_words = source.split(), rewrite.split()
    segments: list[DiffSegment] = []
    old_index = new_index = 0
    for old_start, new_start, size in LCSseq.editops(old_words, new_words).as_matching_blocks():
        segments.append(("cut", " ".join(old_words[old_index:old_start])))
        segments.append(("added", " ".join(new_words[new_index:new_start])))
        old_index, new_index = old_start + size, new_start + size
        segments.append(("kept", " ".join(old_words[old_start:old_index])))
    return [segment for segment in segments if segment[1]]
