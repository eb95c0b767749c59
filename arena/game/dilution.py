"""Makes a partly AI text, by putting a passage of an AI text into its group's human text."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from random import Random

from arena.core.document import Document
from arena.core.seeds import derive_seed
from arena.core.text import count_words, split_sentences

_MAX_OVERSHOOT = 1.5  # of the passage's target length


def dilute_document(document: Document, share: float, seed: int) -> Document:
    """Replace about `share` of the original's words with the AI sentences at the same position."""
    if not (document.text and document.original and document.ruling):
        return document
    human, ai = split_sentences(document.original), split_sentences(document.text)
    position, size = Random(derive_seed(seed, document.id)).random(), share * count_words(document.original)
    (start, end), (first, last) = _find_span(human, size, position), _find_span(ai, size, position)
    passage = "".join(ai[first:last]).strip()
    if count_words(passage) > _MAX_OVERSHOOT * size:
        # The sentence there is too long, so insert the one of the closest length, and replace nothing.
        passage, end = min(ai, key=lambda sentence: abs(count_words(sentence) - size)).strip(), start
    before, after = "".join(human[:start]), "".join(human[end:])
    text = before + passage + (" " if " " in document.original and after else "") + after
    ruling = replace(document.ruling, text=text, changed=1 - count_words(passage) / count_words(text))
    return replace(document, text=text, ruling=ruling, ai_span=(len(before), len(before) + len(passage)))


def _find_span(sentences: Sequence[str], size: float, position: float) -> tuple[int, int]:
    """Return the range of `sentences` closest to `size` words, about `position` (0 to 1) through the text."""
    edges = [0, *accumulate(map(count_words, sentences))]
    offset = position * max(0, edges[-1] - size)
    start = min(range(len(sentences)), key=lambda index: abs(edges[index] - offset))
    end = min(range(start + 1, len(edges)), key=lambda index: abs(edges[index] - edges[start] - size))
    return start, end
