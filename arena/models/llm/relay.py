"""Forwards a sandboxed program's model calls: adds the API key, pins the model and meters the cost."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import requests
from urllib3.exceptions import HTTPError

from arena.core.errors import ArenaError, Halt
from arena.core.meter import Charge, Cost, Meter
from arena.models.web import create_header_auth, is_connect_failure

from .allowlist import filter_request
from .name import ModelSpec
from .protocols import CACHE_WRITE_SURCHARGE, LONG_CACHE_WRITE_SURCHARGES, is_account_error, price_usage

_PATHS = {
    "anthropic": ("/v1/messages", "/v1/messages/count_tokens"),
    "openai": ("/v1/chat/completions", "/v1/responses"),
}
_REQUEST_HEADERS = ("anthropic-version", "anthropic-beta", "x-openai-internal-codex-responses-lite")
_RESPONSE_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_TOOL_PROMPT_TOKENS, _IMAGE_TOKENS = 2000, 5000  # input that the size of the body does not bound
_MIN_THINKING_BUDGET = 1024


@dataclass
class Response:
    status: int
    body: Iterable[bytes]
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def refusal(cls, message: str, status: int = 400) -> Response:
        return cls(status, [_encode_error("invalid_request_error", message)])


class Relay:
    """Forwards a sandboxed program's calls to one model.

    Args:
        spec: The model, from `parse_llm_name`. Its name and `effort` replace those of each call.
        meter: Is charged for every call.
        max_tokens: The highest token limit on one reply.
    """

    def __init__(self, spec: ModelSpec, meter: Meter, max_tokens: int) -> None:
        if spec.backend not in _PATHS or spec.is_batch:
            raise ArenaError("A coding agent needs anthropic:MODEL or openai:MODEL, without batch=true.")
        self.spec, self.meter, self.max_tokens, self._key = spec, meter, max_tokens, spec.get_api_key()
        self.last_status: int | None = None  # the provider's; 502 for no response or an interrupted stream
        self.last_reply_refused = False

    @contextmanager
    def forward(self, path: str, headers: Mapping[str, str], call: dict[str, Any]) -> Iterator[Response]:
        """Yield the provider's response, whose body is streamed. Leaving the block closes the connection."""
        with ExitStack() as stack:
            yield self._send_call(path, headers, call, stack)

    def _send_call(
        self, path: str, headers: Mapping[str, str], call: dict[str, Any], stack: ExitStack
    ) -> Response:
        if path not in (paths := _PATHS[self.spec.backend]):
            return Response.refusal(f"Arena forwards only {', '.join(paths)}.", 404)
        limits = [call[name] for name in _LIMIT_FIELDS if isinstance(call.get(name), int) and call[name] > 0]
        max_tokens = min([*limits, self.max_tokens])
        try:
            body = json.dumps(self._pin_options(path, filter_request(path, call), max_tokens)).encode()
        except ValueError as error:
            return Response.refusal(f"Arena does not forward {error}.")
        max_cost = Cost() if path.endswith("count_tokens") else self._compute_max_cost(body, max_tokens)
        charge = stack.enter_context(self.meter.charge(str(self.spec), max_cost, self.spec.cap))
        try:
            upstream = stack.enter_context(self._post_body(path, headers, body))
            error_body = b"" if upstream.ok else self._redact_key(upstream.content)
        except requests.RequestException as error:
            if is_connect_failure(error):
                charge.cost = Cost()
            self.last_status = 502
            return Response.refusal(f"No response from the provider: {type(error).__name__}", 502)
        status = self.last_status = upstream.status_code
        response_headers = {
            name: upstream.headers[name] for name in _RESPONSE_HEADERS if name in upstream.headers
        }
        if not upstream.ok:
            charge.cost = Cost()
            if is_account_error(status, message := error_body.decode(errors="replace")):
                raise Halt(f"{self.spec} answered {status}: {message[:300]}")
        content = self._stream_body(upstream, charge) if upstream.ok else [error_body]
        content_type = upstream.headers.get("content-type", "application/json")
        return Response(status, content, content_type, response_headers)

    def _pin_options(self, path: str, call: dict[str, Any], max_tokens: int) -> dict[str, Any]:
        """Set the model, the token limit and the effort of `call`, and return it."""
        call["model"], effort = self.spec.model, self.spec.options.effort
        if path == "/v1/chat/completions":
            call[self.spec.chat_cap_field] = max_tokens
            if effort:
                call["reasoning_effort"] = effort
            if call.get("stream"):
                call["stream_options"] = {"include_usage": True}
        elif path == "/v1/responses":
            call |= {"max_output_tokens": max_tokens, "store": False}
            if effort:
                call.setdefault("reasoning", {})["effort"] = effort
        elif path == "/v1/messages":
            call["max_tokens"] = max_tokens
            if effort:
                call.setdefault("output_config", {})["effort"] = effort
            budget = call.get("thinking", {}).get("budget_tokens")
            if isinstance(budget, int) and budget >= max_tokens:  # the API requires a budget below the limit
                call["thinking"]["budget_tokens"] = max(_MIN_THINKING_BUDGET, max_tokens * 3 // 4)
                if max_tokens <= _MIN_THINKING_BUDGET:
                    del call["thinking"]
                    call.pop("context_management", None)  # clearing thinking blocks requires thinking
        return call

    def _compute_max_cost(self, body: bytes, max_tokens: int) -> Cost:
        """Return an upper bound on the cost, which assumes that all input is written to the prompt cache."""
        tokens_in = len(body) + _TOOL_PROMPT_TOKENS + _IMAGE_TOKENS * body.count(b'"type": "image"')
        rate = max(LONG_CACHE_WRITE_SURCHARGES.values()) if b'"ttl"' in body else CACHE_WRITE_SURCHARGE
        return self.spec.compute_cost(tokens_in, max_tokens, surcharge_tokens=rate * tokens_in)

    def _post_body(self, path: str, headers: Mapping[str, str], body: bytes) -> requests.Response:
        forwarded_headers = {name: headers[name] for name in _REQUEST_HEADERS if name in headers}
        return requests.post(
            self.spec.base_url + (path.removeprefix("/v1") if self.spec.backend == "openai" else path),
            body,
            headers=forwarded_headers | {"content-type": "application/json"},
            auth=create_header_auth("authorization", self._key and f"Bearer {self._key}"),
            timeout=self.spec.options.timeout,
            allow_redirects=False,
            stream=True,
        )

    def _stream_body(self, upstream: requests.Response, charge: Charge) -> Iterator[bytes]:
        """Yield each line as it arrives. Unless the final usage arrives, the maximum cost stays charged."""
        content, offset = bytearray(), 0
        try:
            while chunk := upstream.raw.read1(1 << 16, decode_content=True):
                content += chunk
                # Whole lines only, so that the key cannot be split between two chunks.
                end = max(offset, content.rfind(b"\n", offset) + 1)
                yield self._redact_key(bytes(content[offset:end]))
                offset = end
        except HTTPError:
            error = _encode_error("api_error", "The provider closed the connection.")
            content[offset:] = b"\nevent: error\ndata: %s\n\n" % error
        events = list(_parse_events(bytes(content)))
        self.last_reply_refused = _has_refusal(events)
        if b"event: error" in content.splitlines():
            self.last_status = 502
        elif costs := price_usage(self.spec, _parse_usage(events)):
            charge.cost = sum(costs, Cost())
        yield self._redact_key(bytes(content[offset:]))

    def _redact_key(self, content: bytes) -> bytes:
        return content.replace(self._key.encode(), b"[key]") if self._key else content


def _encode_error(error_type: str, message: str) -> bytes:
    return json.dumps({"type": "error", "error": {"type": error_type, "message": message}}).encode()


def _parse_events(content: bytes) -> Iterator[Any]:
    """Yield the JSON events of a streamed response, or the one JSON value of any other."""
    for text in [line[5:] for line in content.splitlines() if line.startswith(b"data:")] or [content]:
        with suppress(ValueError):
            yield json.loads(text)


def _has_refusal(value: Any) -> bool:
    """Whether the JSON `value` holds Anthropic's or OpenAI's marker of a refusal."""
    if isinstance(value, dict):
        markers = [value.get(name) for name in ("stop_reason", "finish_reason", "reason", "type")]
        is_marked = "refusal" in markers or "content_filter" in markers or bool(value.get("refusal"))
        return is_marked or _has_refusal(list(value.values()))
    return isinstance(value, list) and any(map(_has_refusal, value))


def _parse_usage(events: list[Any]) -> dict[str, Any]:
    """Return the usage in a response's `events`, whose later counts replace earlier ones."""
    usage: dict[str, Any] = {}
    for event in events:
        with suppress(AttributeError):
            counts = (event.get("message") or event.get("response") or event).get("usage") or {}
            if event.get("type") == "message_start":
                counts.pop("output_tokens", None)  # a placeholder until the stream ends
            usage |= {name: value for name, value in counts.items() if value is not None}
    return usage
