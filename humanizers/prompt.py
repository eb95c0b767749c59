"""An LLM rewrites the text, by one prompt or several in series."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from arena import ArenaError, Attempt, BatchHumanizer
from arena.spending import Forecast
from arena.toolkit import derive_seed, needs_neural_extra
from arena.toolkit.llm import (
    OUTAGE,
    LLMName,
    Prompt,
    Reply,
    forecast_calls,
    load_llm,
    parse_llm_name,
    run_pipeline,
)
from arena.toolkit.rewording import is_rewording
from arena.toolkit.text import CHARACTERS_PER_TOKEN, split_sentences

Prompts = Annotated[tuple[Prompt, ...], Field(min_length=1)]

_SENTENCE_TOKENS = 25  # typical, for forecasts
_RETRY_TEMPERATURE = 0.4  # at least, or a retry would give the same reply
_MIN_FORWARD_ENTAILMENT, _MIN_REVERSE_ENTAILMENT = 0.9, 0.1


class FailedGeneration(Exception):
    """The model gave no usable answer."""


@dataclass
class PromptPipeline(BatchHumanizer):
    """An LLM rewrites the text, by one prompt or several in series.

    Args:
        llm: The rewriter.
        prompts: Each marks the position of the previous one's output with `{text}`. A table with `system` and
            `user` gives a step a system message.
        temperature: For sampling.
        draw: Another number gives other samples.
        by_sentence: Rewrite one sentence at a time, and keep any whose rewrite changes a name, a number, a
            negation or most of the content. The settings below need this.
        max_edit: Also keep a sentence if one edit replaces more content words than this.
        nli: Also keep it unless this NLI model finds that it and its rewrite entail each other.
        retries: How many more samples a sentence gets before it is kept.
    """

    llm: LLMName
    prompts: Prompts = (
        "Rewrite this in plain words. Keep every fact and number. Reply with the text only.\n\n{text}",
    )
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.7
    draw: NonNegativeInt = 0
    by_sentence: bool = False
    max_edit: PositiveInt | None = None
    nli: str | None = None
    retries: Annotated[int, Field(ge=0, le=20)] = 0

    needs = ("an LLM",)

    def __post_init__(self) -> None:
        self.needs += parse_llm_name(self.llm).needs  # type: ignore[assignment]
        if not self.by_sentence and (self.max_edit or self.nli or self.retries):
            raise ArenaError(
                "The settings 'max_edit', 'nli' and 'retries' of 'prompt' need by_sentence = true."
            )

    def rewrite_all(self, texts: Sequence[str]) -> list[Attempt]:
        if self.by_sentence:
            split = [split_sentences(text) for text in texts]
            reworded = self._rewrite_sentences({s.strip() for parts in split for s in parts} - {""})
            replies = [_join_sentences(parts, reworded) for parts in split]
        else:
            replies = self._generate_replies(texts)
        return [
            None if r.failure == OUTAGE else FailedGeneration(r.failure) if r.failure else r.text
            for r in replies
        ]

    def forecast(self, texts: int, tokens: float) -> list[Forecast]:
        parts = max(1, ceil(tokens / _SENTENCE_TOKENS)) if self.by_sentence else 1
        calls, size = texts * parts * (1 + self.retries), tokens / parts
        return [
            forecast_calls(self.llm, calls, size + len(str(p)) / CHARACTERS_PER_TOKEN, size)
            for p in self.prompts
        ]

    def _generate_replies(self, texts: Sequence[str], retry: int = 0) -> list[Reply]:
        seed = derive_seed(self.seed, self.draw, retry) if self.draw or retry else self.seed
        temperature = max(self.temperature, _RETRY_TEMPERATURE) if retry else self.temperature
        return run_pipeline(load_llm(self.llm), self.prompts, texts, temperature=temperature, seed=seed)

    def _rewrite_sentences(self, sentences: set[str]) -> dict[str, Reply]:
        """Map each sentence to a faithful rewrite, to itself if it has none, or to a failed reply."""
        results: dict[str, Reply] = {}
        pending = sorted(sentences)
        for retry in range(1 + self.retries):
            replies = dict(zip(pending, self._generate_replies(pending, retry), strict=True))
            pairs = [
                (s, r.text) for s, r in replies.items() if r.text and is_rewording(s, r.text, self.max_edit)
            ]
            faithful = dict(self._select_entailed(pairs))
            results |= {s: r if r.failure or s in faithful else Reply(s) for s, r in replies.items()}
            pending = [s for s, r in replies.items() if s not in faithful and r.failure != OUTAGE]
        return results

    def _select_entailed(self, pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
        if not self.nli:
            return pairs
        with needs_neural_extra("The setting 'nli'"):
            from arena.toolkit.neural import predict_nli
        for is_forward, minimum in ((True, _MIN_FORWARD_ENTAILMENT), (False, _MIN_REVERSE_ENTAILMENT)):
            scores = predict_nli(self.nli, [pair if is_forward else pair[::-1] for pair in pairs])
            pairs = [
                pair for pair, score in zip(pairs, scores["entailment"], strict=True) if score >= minimum
            ]
        return pairs


def _join_sentences(parts: Sequence[str], reworded: dict[str, Reply]) -> Reply:
    """Rebuild the text with its whitespace. It fails if every sentence failed, or one had an outage."""
    replies = [reworded.get(part.strip(), Reply()) for part in parts]
    failures = [reply.failure for reply in replies if reply.failure]
    if OUTAGE in failures or (failures and not any(reply.text for reply in replies)):
        return Reply(failure=OUTAGE if OUTAGE in failures else failures[0])
    pieces = zip(parts, replies, strict=True)
    return Reply("".join(part.replace(part.strip(), r.text) if r.text else part for part, r in pieces))
