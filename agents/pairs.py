"""Turns practice pairs into pairs of sentences that differ in wording, and not in content.

A mirror adds and drops facts, so a model that learns to restore the human text learns to invent them. Here
the target is the human sentence, and the source is that sentence with the mirror's short rewordings applied.
"""

from collections.abc import Iterator, Sequence

from arena.toolkit.rewording import align_spans, extract_stems, has_same_logic, is_local_edit
from arena.toolkit.text import split_sentences

Pair = tuple[str, str]  # a sentence in an LLM's words, and in a human's

_MIN_OVERLAP = 0.3  # of content words, between a sentence and its counterpart
_MAX_EDIT_WORDS = 3
_MAX_SENTENCE_LENGTH = 500  # characters
_LENGTH_PRIOR = 8  # words added to each sentence's length, so that very short ones do not all rank first


def extract_sentence_pairs(texts: Sequence[str], originals: Sequence[str | None]) -> list[Pair]:
    """Return the pairs in AI `texts` and their human `originals`, the most densely reworded first."""
    densities: dict[Pair, float] = {}
    for text, original in zip(texts, originals, strict=True):
        for ai, human in _match_sentences(text, original or ""):
            source, edited_count = _apply_rewordings(ai, human)
            if edited_count:
                densities[source, human] = edited_count / (len(human.split()) + _LENGTH_PRIOR)
    return sorted(densities, key=densities.__getitem__, reverse=True)


def _apply_rewordings(ai: str, human: str) -> tuple[str, int]:
    """Return the sentence `human` with the local rewordings of `ai`, and the number of words edited."""
    source, edited_count = "", 0
    ai_stems, human_stems = extract_stems(ai), extract_stems(human)
    for ai_span, human_span in align_spans(ai, human):
        is_rewording = (
            extract_stems(ai_span) & human_stems == extract_stems(human_span) & ai_stems  # no content moved
            and is_local_edit(ai_span, human_span, _MAX_EDIT_WORDS)
            and has_same_logic(ai_span, human_span)
        )
        source += ai_span if is_rewording else human_span
        if is_rewording and ai_span.lower() != human_span.lower():
            edited_count += len((ai_span + human_span).split())
    return source.strip(), edited_count


def _match_sentences(text: str, original: str) -> Iterator[Pair]:
    """Yield each sentence of `original`, after the sentence of `text` that shares most of its content."""
    ai_sentences = _index_stems(text)
    for human, stems in _index_stems(original).items():
        overlaps = (
            (len(stems & ai_stems) / max(len(stems), len(ai_stems), 1), ai)
            for ai, ai_stems in ai_sentences.items()
        )
        overlap, ai = max(overlaps, default=(0, ""))
        if overlap >= _MIN_OVERLAP:
            yield ai, human


def _index_stems(text: str) -> dict[str, set[str]]:
    sentences = (sentence for sentence in split_sentences(text) if len(sentence) <= _MAX_SENTENCE_LENGTH)
    return {sentence.strip(): set(extract_stems(sentence)) for sentence in sentences}
