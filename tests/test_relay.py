import json

import pytest
from servers import Raw

from arena import ArenaError
from arena.core.meter import Meter
from arena.models.llm.name import parse_llm_name
from arena.models.llm.relay import Relay

MESSAGES, CHAT, RESPONSES = "/v1/messages", "/v1/chat/completions", "/v1/responses"
USER = {"role": "user", "content": "Hi"}
WEB_SEARCH = {"type": "web_search", "name": "web_search"}
SEARCH_DEFINITION = {"type": "tool_definition", "definition": WEB_SEARCH}
SCHEMA = {"type": "object", "properties": {"type": {"type": "string"}}}


def forward_call(path, fields, options="", headers=None, max_tokens=2000):
    """Return the relay's response, and the meter."""
    spec = parse_llm_name(f"{'anthropic' if path == MESSAGES else 'openai'}:pinned?price=1/5&{options}")
    call = {"model": "other", "input" if path == RESPONSES else "messages": [USER]} | fields
    with Relay(spec, meter := Meter(usd=1), max_tokens).forward(path, headers or {}, call) as response:
        response.body = b"".join(response.body)
    return response, meter


def wrap_block(block):
    return {"messages": [{"role": "user", "content": [block]}]}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (MESSAGES, {"tools": [WEB_SEARCH]}),
        (MESSAGES, {"thread": {"type": "create"}}),
        (MESSAGES, {"context_management": {"edits": [{"type": "compact_20260112"}]}}),
        (MESSAGES, {"thinking": "on"}),
        (MESSAGES, wrap_block({"type": "tool_addition", "tool": SEARCH_DEFINITION})),
        (MESSAGES, wrap_block({"type": "image", "source": {"type": "file", "file_id": "a"}})),
        (MESSAGES, wrap_block({"type": "tool_result", "content": [{"type": "future_block"}]})),
        (CHAT, {"web_search_options": {"search_context_size": "low"}}),
        (CHAT, {"messages": [USER | {"audio": {"id": "a"}}]}),
        (RESPONSES, {"input": [{"type": "additional_tools", "role": "developer", "tools": [WEB_SEARCH]}]}),
        (RESPONSES, {"input": [{"id": "msg_stored"}, USER]}),
        (RESPONSES, {"tools": [{"type": "tool_search"}]}),
        (RESPONSES, {"tools": [{"type": "namespace", "tools": [WEB_SEARCH]}]}),
        (RESPONSES, {"previous_response_id": "a"}),
    ],
)  # fmt: skip
def test_server_tools_and_stored_state_are_refused(provider, path, fields):
    assert forward_call(path, fields)[0].status == 400
    assert not provider.requests


def test_unknown_fields_and_other_models_are_not_forwarded(provider):
    forward_call(MESSAGES, {"fallbacks": [{"model": "other"}], "speed": "fast", "future_field": 1})
    assert provider.requests[0]["body"] == {"model": "pinned", "max_tokens": 2000, "messages": [USER]}


def test_a_codex_request_keeps_its_client_tools_and_its_header(provider):
    usage = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 900}, "output_tokens": 10}
    event = {"type": "response.completed", "response": {"usage": usage}}
    provider.answer = lambda prompt: Raw(200, f"data: {json.dumps(event)}\n\n")
    tools = [
        {"type": "tool_search", "execution": "client", "parameters": SCHEMA},
        {
            "type": "namespace",
            "name": "a",
            "tools": [{"type": "function", "name": "b", "parameters": SCHEMA}],
        },
        {"type": "custom", "name": "apply_patch", "format": {"type": "grammar"}},
    ]
    items = [{"type": "additional_tools", "role": "developer", "tools": tools}, USER]
    fields = {"input": items, "store": True, "reasoning": {"effort": "max", "mode": "pro", "summary": "auto"}}
    headers = {"x-openai-internal-codex-responses-lite": "true"}
    _, meter = forward_call(RESPONSES, fields, "effort=low", headers)
    [request] = provider.requests
    assert headers.items() <= request["headers"].items()
    assert (request["body"]["input"], request["body"]["store"]) == (items, False)
    assert request["body"]["reasoning"] == {"effort": "low", "summary": "auto"}
    assert meter.spent.usd == pytest.approx((100 + 90 + 50) / 1e6)


@pytest.mark.parametrize(("max_tokens", "expected_budget"), [(50_000, 31_999), (4000, 3000), (1000, None)])
def test_the_thinking_budget_stays_below_the_token_limit(provider, max_tokens, expected_budget):
    fields = {"max_tokens": 32_000, "thinking": {"type": "enabled", "budget_tokens": 31_999}}
    forward_call(MESSAGES, fields, "effort=low", max_tokens=max_tokens)
    body = provider.requests[0]["body"]
    assert body.get("thinking", {}).get("budget_tokens") == expected_budget
    assert body["output_config"] == {"effort": "low"}


def test_a_streamed_call_is_metered_with_its_cache_discount(provider):
    fields = {"system": "Instructions. " * 1000, "stream": True}
    usd = sum(forward_call(MESSAGES, fields)[1].spent.usd for _ in range(3))
    assert usd == pytest.approx(provider.compute_bill(1, 5))


@pytest.mark.parametrize("status", [403, 429])
def test_an_error_reaches_the_agent_with_retry_after_and_is_free(provider, status):
    provider.answer = lambda prompt: Raw(status, {}, {"retry-after": "30"})
    response, meter = forward_call(CHAT, {})
    assert (response.status, response.headers, meter.spent.usd) == (status, {"retry-after": "30"}, 0)


def test_an_agent_cannot_use_the_batch_price(provider):
    with pytest.raises(ArenaError, match="batch=true"):
        forward_call(CHAT, {}, "batch=true")
