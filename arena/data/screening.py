"""Which LLM outputs count as mirrors."""

import re

from arena.core.text import collect_ngrams, count_words, extract_content_stems, is_english, split_words

from .commentary import has_commentary

LENGTH_RATIO = (0.7, 1.4)
MAX_COPIED_TRIGRAMS = 0.35
MIN_CONTENT_KEPT = 0.2
# A sentence's last mark in Latin, Chinese, Indic or Arabic script, then any closing quotes or brackets.
_SENTENCE_END = re.compile(r"[.?!\u3002\uff0e\uff01\uff1f\u0964\u061f\u06d4][^\w,:;]{0,4}\Z")


def get_rejection_reason(source: str, mirror: str, *, any_length: bool = False) -> str | None:
    """Return the reason why an LLM's output is not a mirror of its source.

    Args:
        source: The human text, cleaned.
        mirror: The output, cleaned.
        any_length: Accept an output that is much shorter or longer than the source.

    Returns:
        "empty", "cut off", "near copy", "length", "another language", "off topic" or "commentary".
        None if it is a mirror.
    """
    source_words, mirror_words = split_words(source), split_words(mirror)
    # In a script without spaces the items are characters, so three words take more of them.
    is_unspaced = count_words(source) != len(source.split())
    size = max(3, round(3 * len(source_words) / count_words(source))) if is_unspaced else 3
    trigrams, content = collect_ngrams(mirror_words, size), extract_content_stems(source_words)
    if not trigrams:
        return "empty"
    if _SENTENCE_END.search(source) and not _SENTENCE_END.search(mirror):
        return "cut off"
    if len(trigrams & collect_ngrams(source_words, size)) > MAX_COPIED_TRIGRAMS * len(trigrams):
        return "near copy"
    min_length, max_length = (ratio * len(source_words) for ratio in LENGTH_RATIO)
    if not (any_length or min_length <= len(mirror_words) <= max_length):
        return "length"
    if not source.isascii() and not is_english([source]) and is_english([mirror]):
        return "another language"
    if len(content & extract_content_stems(mirror_words)) < MIN_CONTENT_KEPT * len(content):
        return "off topic"
    return "commentary" if has_commentary(source, mirror) else None
