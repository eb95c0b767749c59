"""Python source with `def rewrite(text, llm) -> str`. It only ever runs in the sandbox."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat

from arena import Attempt, BatchHumanizer
from arena.spending import Forecast
from arena.toolkit.llm import LLMName, forecast_calls, load_llm, parse_llm_name
from arena.toolkit.sandbox import StrategyLimits, require_sandbox, run_strategy


@dataclass
class Strategy(BatchHumanizer):
    """Python source that defines rewrite(text, llm), run in the sandbox.

    Args:
        code: The source.
        llm: The rewriter behind `llm(prompt)`.
        max_calls: How many calls to the rewriter it may make for each text.
        timeout: The seconds that it may take without finishing a text, not counting the rewriter's.
        memory_mb: The memory that it may use.
    """

    code: Annotated[str, Field(max_length=200_000)]
    llm: LLMName | None = None
    max_calls: NonNegativeInt = 3
    timeout: PositiveFloat = 10
    memory_mb: Annotated[int, Field(ge=64)] = 512

    needs = (*BatchHumanizer.needs, "bubblewrap")

    def __post_init__(self) -> None:
        require_sandbox("A Python strategy")
        if self.llm:
            self.needs = (*parse_llm_name(self.llm).needs, "bubblewrap")

    def rewrite_all(self, texts: Sequence[str]) -> list[Attempt]:
        limits = StrategyLimits(self.max_calls, self.timeout, self.memory_mb)
        return run_strategy(self.code, texts, load_llm(self.llm) if self.llm else None, limits, self.seed)

    def forecast(self, texts: int, tokens: float) -> list[Forecast]:
        return [forecast_calls(self.llm, texts * self.max_calls, tokens + 100, tokens)] if self.llm else []
