"""The eleven attacks of RAID (Dugan et al. 2024), with its names and rates."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random

Span = re.Match[str]


def replace_spans(text: str, changes: Sequence[tuple[Span, str]]) -> str:
    parts, offset = [], 0
    for span, new in sorted(changes, key=lambda change: change[0].start()):
        parts += [text[offset : span.start()], new]
        offset = span.end()
    return "".join([*parts, text[offset:]])


def replace_sample(text: str, pattern: str, rate: float, random: Random, change: Callable[[str], str]) -> str:
    """Apply `change` to floor(rate * n) of the n matches of `pattern`, which in a short text can be none."""
    spans = list(re.finditer(pattern, text))
    return replace_spans(
        text, [(span, change(span[0])) for span in random.sample(spans, int(rate * len(spans)))]
    )


def match_capital(old: str, new: str) -> str:
    """Return `new`, capitalized if `old` is."""
    return new[:1].upper() + new[1:] if old[:1].isupper() else new


def read_word_pairs(file_name: str) -> dict[str, str]:
    """Read a data file of this package, in which whitespace separates keys and values."""
    words = Path(__file__).with_name(file_name).read_text(encoding="utf-8").split()
    return dict(zip(words[::2], words[1::2], strict=True))
