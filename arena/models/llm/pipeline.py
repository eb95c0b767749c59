"""Prompt chains, in which each step receives only the output of the previous one."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from arena.core.seeds import derive_seed
from arena.core.settings import Settings
from arena.core.text import is_english

from .base import LLM, Reply, Request

PLACEHOLDER = "{text}"


class PromptStep(Settings):
    """A prompt with a system message.

    Args:
        user: The user message, with `{text}` where the input goes.
        system: The system message.
    """

    user: str
    system: str | None = None

    def __str__(self) -> str:
        return f"{self.system}\n\n{self.user}" if self.system else self.user


def _parse_step(prompt: Any) -> PromptStep:
    return PromptStep(user=prompt) if isinstance(prompt, str) else PromptStep.model_validate(prompt)


def _check_prompt(prompt: Any) -> Any:
    if PLACEHOLDER not in _parse_step(prompt).user:
        raise ValueError(f"a prompt must say where the text goes, with {PLACEHOLDER}")
    return prompt


Prompt = Annotated[str | PromptStep, BeforeValidator(_check_prompt)]


def compute_max_tokens(text: str) -> int:
    """Return a token limit that allows a rewrite 1.5 times as long as `text`."""
    extra_bytes = len(text.encode(errors="replace")) - len(text)
    if is_english([text]):
        return 2 * len(text.split()) + extra_bytes + 32
    # A tokenizer made for English takes 0.4 tokens for a German letter, and over 2 for a Chinese character.
    return round(0.65 * len(text) + 1.4 * extra_bytes) + 32


def run_pipeline(
    llm: LLM,
    prompts: Sequence[Prompt],
    texts: Sequence[str],
    *,
    temperature: float,
    seed: int,
    min_cap: int = 0,
) -> list[Reply]:
    """Pass every text through the prompts, each of which receives only the previous step's output.

    Args:
        llm: From `load_llm`.
        prompts: Each is a string or a `PromptStep`, with `{text}` where its input goes.
        texts: The first prompt's inputs.
        temperature: For sampling.
        seed: Each call's seed is derived from this, the step and the text.
        min_cap: The lowest cap on a reply, in tokens. Otherwise the cap follows the text's length.

    Returns:
        For each text, the last prompt's reply, or the first failure.
    """
    replies = [Reply(text) for text in texts]
    for step, prompt in enumerate(map(_parse_step, prompts)):
        active_rows = [row for row, reply in enumerate(replies) if reply.failure is None]
        requests = [
            Request(
                prompt.user.replace(PLACEHOLDER, replies[row].text),
                max_tokens=max(min_cap, compute_max_tokens(texts[row])),
                temperature=temperature,
                seed=derive_seed(seed, step, texts[row]),
                system=prompt.system,
            )
            for row in active_rows
        ]
        for row, reply in zip(active_rows, llm.generate(requests), strict=True):
            replies[row] = reply
    return replies
