"""The request bodies, replies and usage counts of Anthropic's Messages and OpenAI's chat completions."""

from typing import Any

from arena.core.meter import Cost

from .base import Reply, Request
from .name import ModelSpec

MALFORMED_RESPONSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)
# The surcharges for writing to a prompt cache, as multiples of the input price.
CACHE_WRITE_SURCHARGE = 0.25
LONG_CACHE_WRITE_SURCHARGES = {"ephemeral_1h_input_tokens": 1.0, "ttl_12h_tokens": 1.5}
_NO_CREDIT_CODES = ("insufficient_quota", "enforced_spend_limit_reached")  # sent with status 429


def build_body(spec: ModelSpec, request: Request, reasoning_tokens: int, send_seed: bool) -> dict[str, Any]:
    """Return the body for `request`, without unset fields, since an explicit null can be rejected."""
    options, max_tokens = spec.options, request.max_tokens + reasoning_tokens
    # Providers reject a temperature for many models, so they get one only from the `temperature` option.
    uses_option = spec.is_provider or options.temperature is not None
    temperature = options.temperature if uses_option else request.temperature
    body: dict[str, Any] = {"model": spec.model, "messages": request.messages, "temperature": temperature}
    if spec.backend == "anthropic":
        body["system"] = body["messages"].pop(0)["content"] if request.system else None
        body |= {"max_tokens": max_tokens, "output_config": options.effort and {"effort": options.effort}}
    else:
        body |= {spec.chat_cap_field: max_tokens, "reasoning_effort": options.effort}
        body["seed"] = request.seed if send_seed else None
    return {field: value for field, value in body.items() if value is not None}


def parse_reply(body: dict[str, Any]) -> Reply:
    """Return the reply in a `body` of either protocol, or raise one of `MALFORMED_RESPONSE_ERRORS`."""
    if "stop_reason" in body:
        if body["stop_reason"] == "refusal":
            return Reply(failure="refused")
        texts = [block["text"] for block in body["content"] if block["type"] == "text"]
        finished = body["stop_reason"] in ("end_turn", "stop_sequence")
        return Reply.from_output(
            "".join(texts), finished=finished, reasoned=len(texts) < len(body["content"])
        )
    message, finish_reason = body["choices"][0]["message"], body["choices"][0].get("finish_reason", "stop")
    if finish_reason == "error":  # OpenRouter's upstream provider failed
        raise ValueError("finish_reason is 'error'")
    if message.get("refusal") or finish_reason == "content_filter":
        return Reply(failure="refused")
    reasoned = bool(message.get("reasoning") or message.get("reasoning_content"))
    reasoned |= bool(_flatten_counts(body.get("usage")).get("reasoning_tokens"))
    return Reply.from_output(
        message.get("content") or "", finished=finish_reason == "stop", reasoned=reasoned
    )


def price_usage(spec: ModelSpec, usage: Any) -> tuple[Cost, Cost] | None:
    """Return the input cost and the output cost of a response's `usage`, or None if it lacks the counts."""
    counts = _flatten_counts(usage)
    tokens_in = counts.get("input_tokens", counts.get("prompt_tokens"))
    tokens_out = counts.get("output_tokens", counts.get("completion_tokens"))
    if tokens_in is None or tokens_out is None:
        return None
    # OpenAI's input count includes cache reads and writes, and Anthropic's does not.
    if "prompt_tokens" in counts or "cached_tokens" in counts or "cache_write_tokens" in counts:
        read_count, write_count = counts.get("cached_tokens", 0), counts.get("cache_write_tokens", 0)
    else:
        read_count = counts.get("cache_read_input_tokens", 0)
        write_count = counts.get("cache_creation_input_tokens", 0)
        tokens_in += read_count + write_count
    surcharge = CACHE_WRITE_SURCHARGE * write_count
    for field, rate in LONG_CACHE_WRITE_SURCHARGES.items():
        surcharge += (rate - CACHE_WRITE_SURCHARGE) * counts.get(field, 0)
    cached_tokens = min(read_count, tokens_in)
    input_cost = spec.compute_cost(tokens_in, 0, cached_tokens=cached_tokens, surcharge_tokens=surcharge)
    return input_cost, spec.compute_cost(0, tokens_out)


def is_account_error(status: int, body: str) -> bool:
    """Whether an error response concerns the API key or the credit, so that no retry can succeed."""
    return status in (401, 402) or any(code in body for code in _NO_CREDIT_CODES)


def _flatten_counts(usage: Any) -> dict[str, int]:
    """Return the token counts in `usage` and its nested objects, by field name."""
    if not isinstance(usage, dict):
        return {}
    nested = {field: count for value in usage.values() for field, count in _flatten_counts(value).items()}
    return nested | {field: value for field, value in usage.items() if isinstance(value, int) and value >= 0}
