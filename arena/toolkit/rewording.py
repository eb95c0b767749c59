"""For plug-ins: checks that a rewritten English sentence changes only the wording."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

from arena.core.text import COMPOUND_TOKEN, extract_content_stems, split_words

_SPACED_TOKEN = re.compile(rf"\s*{COMPOUND_TOKEN.pattern}")
_NAME = re.compile(r"(?<=[^.?!] )[A-Z][A-Za-z]+")
# Each kind must occur as often in a rewrite as in its source.
_LOGIC = re.compile(
    r"(?P<negation>n't|\b(?:no|not|never|nor|cannot|without)\b)|(?P<future>'ll|\b(?:will|shall)\b|\bwo(?=n't))"
    r"|\b(?:(?P<doubt>may|might|could|would|can)|(?P<contrast>but|however|yet|although|though)"
    r"|(?P<condition>if|unless|whether)|only|or|than)\b|\d+|[.?;:\"()\n]"
)


def extract_stems(text: str) -> set[str]:
    """Return the stems of the content words in `text`."""
    return extract_content_stems(split_words(text))


def align_spans(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Split `old` and `new` into pairs of spans, which are alternately equal and different."""
    before, after = ([match[0] for match in _SPACED_TOKEN.finditer(f" {text}")] for text in (old, new))
    old_keys, new_keys = ([token.strip().lower() for token in tokens] for tokens in (before, after))
    matcher = SequenceMatcher(None, old_keys, new_keys, autojunk=False)
    for _, start, end, new_start, new_end in matcher.get_opcodes():
        yield "".join(before[start:end]), "".join(after[new_start:new_end])


def has_same_logic(old: str, new: str) -> bool:
    """Return whether `old` and `new` have the same names, numbers, negations, hedges and punctuation."""
    kinds = [Counter(m.lastgroup or m[0] for m in _LOGIC.finditer(text.lower())) for text in (old, new)]
    names = (name.lower() for text in (old, new) for name in _NAME.findall(text))
    return kinds[0] == kinds[1] and all(name in old.lower() and name in new.lower() for name in names)


def is_local_edit(old: str, new: str, limit: int) -> bool:
    """Return whether the span `new` stands for at most `limit` content words of `old`, and adds none."""
    lost, gained = len(extract_stems(old) - extract_stems(new)), len(extract_stems(new) - extract_stems(old))
    return (
        gained <= lost <= min(limit, gained + (2 if new else 1))
        and len(split_words(new)) <= len(split_words(old)) + 2
    )


def is_rewording(sentence: str, rewrite: str, limit: int | None = None) -> bool:
    """Return whether `rewrite` keeps the logic and at least a third of the content of `sentence`.

    Args:
        sentence: The source.
        rewrite: Its new version, which may not repeat a content word more often.
        limit: The most content words that any one edit may replace. By default, edits are of any size.
    """
    old, new = (
        Counter(stem for word in split_words(text) for stem in extract_stems(word))
        for text in (sentence, rewrite)
    )
    return (
        has_same_logic(sentence, rewrite)
        and all(count <= max(1, old[stem]) for stem, count in new.items())
        and 3 * (old & new).total() >= max(old.total(), new.total())
        and (limit is None or all(is_local_edit(*spans, limit) for spans in align_spans(sentence, rewrite)))
    )
