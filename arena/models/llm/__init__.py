"""One interface to language models, selected by one string."""

from functools import lru_cache

from arena.core.errors import needs_neural_extra
from arena.models.identity import get_model_identity

from .base import LLM, OUT_OF_REASONING, OUTAGE, REASONING_ADVICE, Reply, Request
from .batch_api import AnthropicBatchLLM, OpenAIBatchLLM
from .batch_files import BatchDirectoryLLM
from .name import LLMName, forecast_calls, parse_llm_name
from .pipeline import PLACEHOLDER, Prompt, PromptStep, compute_max_tokens, run_pipeline
from .remote import RemoteLLM

__all__ = [
    "LLM",
    "OUTAGE",
    "OUT_OF_REASONING",
    "PLACEHOLDER",
    "REASONING_ADVICE",
    "LLMName",
    "Prompt",
    "PromptStep",
    "Reply",
    "Request",
    "compute_max_tokens",
    "forecast_calls",
    "load_llm",
    "run_pipeline",
]


def load_llm(name: str) -> LLM:
    """Return the LLM that `name` selects. Recently used ones stay loaded.

    Args:
        name: `BACKEND:MODEL[@URL][?OPTION=VALUE&...]`, such as `local:HuggingFaceTB/SmolLM2-360M-Instruct`.
    """
    spec = parse_llm_name(name)
    weights = get_model_identity(spec.model) if spec.backend == "local" else None
    return _create_llm(name, spec.base_url, spec.get_api_key(), weights)


@lru_cache(maxsize=4)
def _create_llm(name: str, *cache_key: str | None) -> LLM:
    spec = parse_llm_name(name)
    if spec.backend == "batch":
        return BatchDirectoryLLM(spec)
    if spec.options.batch:
        return AnthropicBatchLLM(spec) if spec.backend == "anthropic" else OpenAIBatchLLM(spec)
    if spec.backend != "local":
        return RemoteLLM(spec)
    with needs_neural_extra("A local LLM"):
        from .local import LocalLLM
    return LocalLLM(spec)
