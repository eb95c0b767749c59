"""The three attacks that need a language model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from arena import Attempt, BatchHumanizer
from arena.toolkit import NEURAL, Fraction, emit_notice, needs_neural_extra, track
from arena.toolkit.llm import LLMName
from arena.toolkit.text import FUNCTION_WORDS, TOKEN, split_sentences

from ..prompt import PromptPipeline, Prompts
from . import match_capital, read_word_pairs, replace_spans

_MISSPELLINGS = read_word_pairs("misspellings.txt")
_CONTEXT_SIZE = 20  # tokens on each side of a masked word
_BATCH_SIZE = 32
_CHUNK_SENTENCES = 3


@dataclass
class PerplexityMisspelling(BatchHumanizer):
    """Misspells the most predictable words. An approximation of RAID's attack.

    Args:
        rate: The largest share of all tokens to misspell.
        model: The Hugging Face causal language model that finds the predictable ones.
    """

    rate: Fraction = 0.2
    model: str = "openai-community/gpt2"

    english_only = True
    needs = (NEURAL,)

    def __post_init__(self) -> None:
        with needs_neural_extra("perplexity_misspelling"):
            from . import models
        self._models = models

    def rewrite_all(self, texts: Sequence[str]) -> list[Attempt]:
        emit_notice("approximation", "perplexity_misspelling uses Arena's own, shorter list of misspellings.")
        return [self._misspell_words(text) for text in track(texts, "misspelling")]

    def _misspell_words(self, text: str) -> str:
        tokens = list(TOKEN.finditer(text))
        spans = [span for span in tokens if span[0].lower() in _MISSPELLINGS]
        count = int(self.rate * len(tokens))
        if len(spans) > count:  # otherwise all are misspelt, and their order does not matter
            surprisal = self._models.compute_surprisal(self.model, text)
            spans = sorted(spans, key=lambda span: surprisal[span.start() : span.end()].sum())[:count]
        return replace_spans(
            text, [(span, match_capital(span[0], _MISSPELLINGS[span[0].lower()])) for span in spans]
        )


@dataclass
class Synonym(BatchHumanizer):
    """Swaps words for a masked language model's suggestions. An approximation of RAID's attack.

    Args:
        rate: The largest share of all tokens to swap.
        model: A Hugging Face masked language model.
        min_cosine: The least similarity between the old and the new word's embeddings.
    """

    rate: Fraction = 0.5
    model: str = "google-bert/bert-base-cased"
    min_cosine: float = 0.5

    english_only = True
    needs = (NEURAL,)

    def __post_init__(self) -> None:
        with needs_neural_extra("The synonym attack"):
            from . import models
        self._models = models

    def rewrite_all(self, texts: Sequence[str]) -> list[Attempt]:
        emit_notice(
            "approximation",
            "synonym filters by its model's embeddings and by word endings, not fastText and a tagger.",
        )
        return [self._swap_synonyms(text) for text in track(texts, "choosing synonyms")]

    def _swap_synonyms(self, text: str) -> str:
        tokenizer, tokens = self._models.load_tokenizer(self.model), list(TOKEN.finditer(text))
        masked = {}
        for index, span in enumerate(tokens):
            if span[0].isalpha() and span[0].islower() and span[0] not in FUNCTION_WORDS:
                start, end = (
                    tokens[max(0, index - _CONTEXT_SIZE)].start(),
                    tokens[index : index + _CONTEXT_SIZE + 1][-1].end(),
                )
                masked[span] = text[start : span.start()] + tokenizer.mask_token + text[span.end() : end]
        swaps = []
        for spans in batched(masked, _BATCH_SIZE, strict=False):
            contexts = [masked[span] for span in spans]
            swaps += self._models.suggest_synonyms(self.model, spans, contexts, self.min_cosine)
        swaps.sort(key=lambda swap: -swap[0])
        return replace_spans(text, [(span, new) for _, span, new in swaps[: int(self.rate * len(tokens))]])


@dataclass
class Paraphrase(PromptPipeline):
    """Paraphrases three sentences at a time. An approximation of RAID's attack.

    Args:
        llm: The model that paraphrases.
        prompts: Applied in series, with `{text}` marking the sentences' position.
    """

    llm: LLMName = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
    prompts: Prompts = (
        "Paraphrase the text below. Change most of its words, but keep its meaning, its numbers and the "
        "order of its sentences.\n\n{text}",
    )

    def rewrite_all(self, texts: Sequence[str]) -> list[Attempt]:
        emit_notice("approximation", f"paraphrase prompts {self.llm}, where RAID runs DIPPER (11B).")
        chunked = [_split_chunks(text) for text in texts]
        attempts = iter(super().rewrite_all([chunk for chunks in chunked for chunk in chunks]))
        return [_join_chunks([next(attempts) for _ in chunks]) for chunks in chunked]


def _split_chunks(text: str) -> list[str]:
    parts = split_sentences(text)
    return ["".join(chunk).strip() for chunk in batched(parts, _CHUNK_SENTENCES, strict=False)]


def _join_chunks(parts: list[Attempt]) -> Attempt:
    failures = [part for part in parts if not isinstance(part, str)]
    return failures[0] if failures else " ".join(map(str, parts))
