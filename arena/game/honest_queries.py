"""Simulates honest writers' queries, so that how a text was queried says nothing about its label."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from random import Random

from arena.core.document import Document, get_texts
from arena.core.text import split_words


def simulate_queries(
    humans: Sequence[Document], ai_documents: Sequence[Document], random: Random
) -> list[str]:
    """Return queries about `humans`. Each copies the number and edit sizes of a random AI text's queries."""
    if not any(document.queries for document in ai_documents):
        return []
    texts, words_by_length = get_texts(humans), defaultdict(list)
    for word in (word for text in texts for word in split_words(text)):
        words_by_length[len(word)].append(word)
    queries = []
    for text in texts:
        template = random.choice(ai_documents)
        for query in template.queries:
            queries.append(_imitate_draft(text, template.text or "", query.text, words_by_length, random))
    return queries


def _imitate_draft(
    text: str, final: str, draft: str, words_by_length: Mapping[int, list[str]], random: Random
) -> str:
    """Return a draft of `text` that differs from it as `draft` differs from `final`.

    Each word that `draft` lacks has a counterpart of about the same length, and so of about the same rarity,
    which is replaced. The replacements are human words, so that the draft does not read as AI.
    """
    if draft == final:
        return text
    final_words, draft_words = set(split_words(final)), set(split_words(draft))
    lost, gained = sorted(final_words - draft_words), sorted(draft_words - final_words)
    vocabulary = sorted(set(split_words(text)))
    random.shuffle(vocabulary)
    count = max(1, round(len(lost) * len(vocabulary) / len(final_words))) if lost and vocabulary else 0
    for _ in range(count):
        lost_length = len(random.choice(lost))
        vocabulary.remove(old := min(vocabulary, key=lambda word: abs(len(word) - lost_length)))
        candidates = words_by_length.get(len(random.choice(gained))) if gained else None
        boundary = r"\b" if " " in text else ""
        new = random.choice(candidates) if candidates else ""
        text = re.sub(f"{boundary}{re.escape(old)}{boundary}", new, text, flags=re.I)
    if not count:  # the drafts differ only in punctuation, case or order
        index = random.choice([match.start() for match in re.finditer(" |$", text)])
        text = f"{text[:index]},{text[index:]}"
    return text
