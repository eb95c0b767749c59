"""Parses the string that selects an LLM: `BACKEND:MODEL[@URL][?OPTION=VALUE&...]`."""

import os
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, NonNegativeInt

from arena.core.errors import NEURAL, ArenaError, make_missing_extra_error
from arena.core.meter import Cost, Forecast
from arena.core.settings import Settings, validate

LLM_STRING = re.compile(
    r"(?P<backend>local|batch|anthropic|openai):(?P<model>[^?\s][^?]*?)"
    r"(?:@(?P<url>https?://[^?]+))?(?:\?(?P<options>.*))?"
)
# A host after @, as opposed to the dates and variants in some model names.
_BARE_HOST = re.compile(r"[^/]@(?:localhost|.*[.:/])")
_PROVIDER_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
_CACHE_READ_RATE, _BATCH_RATE = 0.1, 0.5  # as multiples of the list price
_Prices = Annotated[
    tuple[NonNegativeFloat, ...],
    Field(min_length=2, max_length=3),
    BeforeValidator(lambda text: text.split("/")),
]


class Options(Settings):
    """The options after the `?` in an LLM's name, joined by `&`.

    Args:
        price: List prices in dollars per million tokens, as IN/OUT or IN/OUT/CACHED. `0/0` needs no cap.
            CACHED is for prompt cache reads. It defaults to a tenth of IN for Anthropic and for OpenAI's
            models since GPT-5, and otherwise to IN.
        batch: Use the provider's Batch API, at half of `price`. Each step can take up to 24 hours.
        model: The model that the requests of `batch:DIRECTORY` name.
        concurrency: The most requests in flight. A rate limit lowers it temporarily.
        temperature: Providers get none unless this is set. Other backends get the caller's.
        effort: The reasoning effort, passed to the API or to a local model's chat template.
        reasoning_tokens: Added to every reply's token limit. If it is unset, a provider gets 4,096 and a
            server 0, and a reply cut off while reasoning is repeated with more, up to 16,384. Eight such
            failures in a row stop the game, unless the allowance has been sufficient before. Reasoning
            before a closing `</think>`, `</reasoning>` or gpt-oss's final channel is removed from the answer.
        cap_field: The request field that holds the token limit. By default it is `max_completion_tokens` for
            OpenAI, and otherwise `max_tokens`.
        key_env: The environment variable that holds a server's key.
        timeout: The seconds to wait for a reply, or for a rate limit to end. `batch:` has no timeout unless
            this is set.
        retries: How often to repeat a failed call, not counting rate limits. If every attempt fails, its text
            is missing, and eight such calls in a row stop the game. After a rejected request Arena sends a
            trivial prompt, and attributes the rejection to the text only if that one succeeds.
    """

    price: _Prices | None = None
    batch: bool = False
    model: str | None = None
    concurrency: int = Field(default=16, ge=1, le=512)
    temperature: NonNegativeFloat | None = None
    effort: str | None = None
    reasoning_tokens: NonNegativeInt = 0
    cap_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    key_env: Annotated[str, Field(pattern=r"^[A-Z][A-Z0-9_]*$")] | None = None
    timeout: float = Field(default=600, gt=0)
    retries: int = Field(default=4, ge=0, le=20)


class ModelSpec(Settings):
    """An LLM's name, parsed."""

    backend: str
    model: str
    url: str | None  # of a server other than the provider
    directory: str | None  # of the `batch` backend
    options: Options

    def __str__(self) -> str:
        return f"{self.backend}:{self.model}" + (f"@{self.url}" if self.url else "")

    @property
    def is_provider(self) -> bool:
        """Whether requests go to Anthropic or OpenAI, and not to a server, a directory or a local model."""
        return self.backend in _PROVIDER_URLS and not self.url

    @property
    def is_batch(self) -> bool:
        """Whether each call takes minutes or hours, so that callers should pass all requests at once."""
        return self.backend == "batch" or self.options.batch

    @property
    def base_url(self) -> str:
        provider = os.environ.get(f"{self.backend.upper()}_BASE_URL") or _PROVIDER_URLS.get(self.backend, "")
        return (self.url or provider).rstrip("/")

    @property
    def cap(self) -> str | None:
        """The budget that must be set. A directory, and a model on this machine with no key, are free."""
        if self.backend == "batch":
            return None
        if self.options.price:
            return "usd" if any(self.options.price) else None
        is_loopback = urlsplit(self.url or "").hostname in ("localhost", "127.0.0.1", "::1")
        return None if self.backend == "local" or (is_loopback and not self.options.key_env) else "tokens"

    @property
    def needs(self) -> tuple[str, ...]:
        """What a player that uses this LLM adds to its `needs`, so that sweeps allocate GPUs."""
        return (NEURAL,) if self.backend == "local" else ()

    @property
    def chat_cap_field(self) -> str:
        """OpenAI's reasoning models reject `max_tokens`, and Ollama ignores `max_completion_tokens`."""
        return self.options.cap_field or ("max_completion_tokens" if self.is_provider else "max_tokens")

    def get_api_key(self) -> str | None:
        """Return the provider's key, or for a server only the key that `key_env` names."""
        variable = self.options.key_env or (f"{self.backend.upper()}_API_KEY" if self.is_provider else None)
        if self.backend not in _PROVIDER_URLS or variable is None:
            return None
        if not (key := os.environ.get(variable, "").strip()):
            raise ArenaError(f"{self} needs the environment variable {variable}.")
        provider_keys = [os.environ.get(f"{name.upper()}_API_KEY", "").strip() for name in _PROVIDER_URLS]
        if self.url and key in provider_keys:
            raise ArenaError(f"{variable} holds a provider's key, which is never sent to {self.url}.")
        return key

    def compute_cost(
        self, tokens_in: float, tokens_out: float, *, cached_tokens: float = 0, surcharge_tokens: float = 0
    ) -> Cost:
        """Return the cost of a call.

        Args:
            tokens_in: All input tokens.
            tokens_out: All output tokens.
            cached_tokens: Those of `tokens_in` that were read from the prompt cache.
            surcharge_tokens: The surcharge for writing to the prompt cache, in input tokens.
        """
        input_price, output_price, *cached_prices = self.options.price or (0, 0)
        has_known_discount = self.backend == "anthropic" or (
            self.is_provider and not re.match(r"gpt-4|o\d", self.model)
        )
        [cached_price] = cached_prices or [input_price * (_CACHE_READ_RATE if has_known_discount else 1)]
        usd = (tokens_in - cached_tokens + surcharge_tokens) * input_price
        usd += cached_tokens * cached_price + tokens_out * output_price
        return Cost(usd / 1e6 * (_BATCH_RATE if self.options.batch else 1), round(tokens_in + tokens_out))


@cache
def parse_llm_name(name: str) -> ModelSpec:
    """Split `name` into its backend, model, URL and options, or raise `ArenaError`."""
    parts = LLM_STRING.fullmatch(name)
    if parts and "@" in (parts["url"] or ""):
        raise ArenaError(
            "Keep credentials out of an LLM's URL, which the run records. Use ?key_env=VARIABLE."
        )
    if not parts or (parts["url"] and parts["backend"] not in _PROVIDER_URLS):
        raise ArenaError(
            f"Unknown LLM '{name}'. Write local:MODEL, anthropic:MODEL, openai:MODEL, openai:MODEL@URL "
            "or batch:DIRECTORY?model=NAME."
        )
    backend, model, url, query = parts.groups()
    # Otherwise the texts intended for a server would go to the provider.
    if backend in _PROVIDER_URLS and not url and _BARE_HOST.search(model):
        raise ArenaError("A server's address after @ must start with http:// or https://.")
    options = validate(Options, dict(parse_qsl(query or "", keep_blank_values=True)), f"the LLM '{model}'")
    if (backend == "batch") != bool(options.model):
        raise ArenaError(f"Bad LLM '{name}': batch:DIRECTORY needs ?model=NAME, and no other LLM takes it.")
    if options.batch and backend not in _PROVIDER_URLS:
        raise ArenaError(f"Bad LLM '{name}': only anthropic: and openai: take batch=true.")
    directory = model if backend == "batch" else None
    return ModelSpec(
        backend=backend, model=options.model or model, url=url, directory=directory, options=options
    )


def forecast_calls(name: str, calls: float, tokens_in: float, tokens_out: float) -> Forecast:
    """Forecast an LLM's usage. A missing key or torch raises here, so a game stops before it starts.

    Args:
        name: The LLM's name.
        calls: The expected number of calls.
        tokens_in: The typical size of a prompt.
        tokens_out: The typical size of a reply.
    """
    spec = parse_llm_name(name)
    spec.get_api_key()
    if spec.backend == "local" and (missing := [m for m in ("torch", "transformers") if not find_spec(m)]):
        raise make_missing_extra_error("A local LLM", missing[0])
    cost = spec.compute_cost(calls * tokens_in, calls * (tokens_out + spec.options.reasoning_tokens))
    return Forecast(str(spec), cost, spec.cap, calls)


def _resolve_directory(name: str) -> str:
    """Validate `name`, and make a batch directory absolute, so that a resume finds it from anywhere."""
    directory = parse_llm_name(name).directory
    absolute = directory and Path(directory).expanduser().absolute()
    return name.replace(f"batch:{directory}", f"batch:{absolute}", 1) if directory else name


LLMName = Annotated[str, AfterValidator(_resolve_directory)]
