"""The fields that the relay forwards: none that names a model, a URL, a server tool or stored state."""

from typing import Any

_COMMON_FIELDS = {"stream", "temperature", "top_p", "tools", "tool_choice"}
_ANTHROPIC_FIELDS = _COMMON_FIELDS | {
    "messages", "system", "thinking", "output_config", "context_management", "cache_control",
    "stop_sequences", "top_k",
}  # fmt: skip
_OPENAI_FIELDS = _COMMON_FIELDS | {"parallel_tool_calls", "prompt_cache_key", "prompt_cache_options"}
FIELDS_BY_PATH = {
    "/v1/messages": _ANTHROPIC_FIELDS,
    "/v1/messages/count_tokens": _ANTHROPIC_FIELDS,
    "/v1/chat/completions": _OPENAI_FIELDS | {
        "messages", "reasoning_effort", "response_format", "verbosity", "seed", "stop", "frequency_penalty",
        "presence_penalty",
    },
    "/v1/responses": _OPENAI_FIELDS | {"input", "instructions", "reasoning", "text", "include", "truncation"},
}  # fmt: skip
_NESTED_FIELDS = {
    "reasoning": {"effort", "summary", "context"},
    "output_config": {"effort", "format", "task_budget"},
    "thinking": {"type", "budget_tokens", "display", "block_binding"},
    "prompt_cache_options": {"mode", "ttl"},
}
# Other unknown fields are dropped. Dropping these would change the meaning of the request.
_REFUSED_FIELDS = (
    "previous_response_id", "conversation", "thread", "prompt", "background", "container", "mcp_servers",
    "web_search_options",
)  # fmt: skip
# The `type` of each message, content block and tool that the client supplies in full, or runs itself.
_ALLOWED_TYPES = {
    "message", "text", "input_text", "output_text", "refusal", "image", "base64", "ephemeral", "direct",
    "thinking", "redacted_thinking", "reasoning", "summary_text", "reasoning_text",
    "clear_thinking_20251015", "clear_tool_uses_20250919",
    "custom", "function", "namespace", "local_shell", "apply_patch", "tool_search",
    "tool_use", "tool_result", "tool_reference", "tool_addition", "tool_removal", "tool_definition",
    "function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output",
    "local_shell_call", "local_shell_call_output", "apply_patch_call", "apply_patch_call_output",
    "tool_search_call", "tool_search_output", "additional_tools",
}  # fmt: skip
# These hold schemas, tool arguments or plain options, in which a `type` selects no server feature.
_OPAQUE_FIELDS = {
    "input", "arguments", "action", "operation", "input_schema", "input_examples", "parameters",
    "output_schema", "format", "output_config", "keep", "trigger", "clear_at_least",
    "prompt_cache_breakpoint", "internal_chat_message_metadata_passthrough",
}  # fmt: skip


def filter_request(path: str, body: dict[str, Any]) -> dict[str, Any]:
    """Return the allowed fields of `body`, or raise `ValueError` that names what cannot be forwarded."""
    if field := next((field for field in _REFUSED_FIELDS if body.get(field)), None):
        raise ValueError(f"the field '{field}'")
    allowed = {
        field: body[field] for field in body if field in FIELDS_BY_PATH[path] and body[field] is not None
    }
    for field in allowed.keys() & {*_NESTED_FIELDS, "context_management"}:
        if not isinstance(allowed[field], dict):
            raise ValueError(f"a '{field}' that is not an object")
        names = _NESTED_FIELDS.get(field, {"edits"})
        allowed[field] = {name: value for name, value in allowed[field].items() if name in names}
    nodes = [allowed.get(field) for field in ("messages", "input", "instructions", "system", "tools")]
    nodes.append(allowed.get("context_management", {}).get("edits"))
    while nodes:
        if isinstance(node := nodes.pop(), list):
            nodes += node
        elif isinstance(node, dict):
            _check_node(node)
            nodes += [value for field, value in node.items() if field not in _OPAQUE_FIELDS]
    return allowed


def _check_node(node: dict[str, Any]) -> None:
    """Raise `ValueError` unless `node` is an allowed message, content block or tool."""
    node_type = node.get("type")
    if node_type is None:
        if "id" in node or not node.keys() & {"role", "name", "content"}:
            raise ValueError("a reference to a stored item, or an object of unknown type")
    elif str(node_type) not in _ALLOWED_TYPES:
        raise ValueError(f"the type {node_type!r:.60}")
    elif node_type == "tool_search" and node.get("execution") != "client":
        raise ValueError("a tool_search that the server executes")
