"""The makers' own CLIs, inside the sandbox, against a loopback model server.

Set ARENA_TEST_AGENTS to DIR after `npm install --prefix DIR @anthropic-ai/claude-code @openai/codex`.
An installation that is merely on the PATH is never used.
"""

import json
import os
import shlex
import zipfile
from pathlib import Path

import pytest
from servers import Raw, Server
from support import STYLE, get_metric, get_player_path

from arena.runs.trials import read_searches

RULES = json.dumps({fancy: word for word, fancy in STYLE})
SHELL_COMMANDS = [
    'echo \'{"assist": "help"}\' > first.json && trial first.json --note First',
    None,  # the model ends its turn, so the CLI exits and is prompted again
    f"echo {shlex.quote(RULES)} > second.json && ls first.json && trial second.json --note Second",
]
USAGE = {"input_tokens": 10, "output_tokens": 5}


def stream_events(events):
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Raw(200, text, {"content-type": "text/event-stream"})


def stream_message(call_id, command, refused):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    if command:
        block = {"type": "tool_use", "id": call_id, "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
    message = {"id": f"msg_{call_id}", "type": "message", "role": "assistant", "content": [], "usage": USAGE}
    stop_reason = "refusal" if refused else "tool_use" if command else "end_turn"
    return stream_events(
        [
            {"type": "message_start", "message": message | {"model": "model"}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": USAGE},
            {"type": "message_stop"},
        ]
    )


def stream_response(call_id, command, refused, code_mode):
    content = {"type": "refusal", "refusal": "No."} if refused else {"type": "output_text", "text": "Done."}
    item = {"type": "message", "role": "assistant", "content": [content]}
    if command:
        arguments = json.dumps({"cmd": command})
        item = {"type": "function_call", "call_id": call_id, "name": "exec_command", "arguments": arguments}
    if command and code_mode:
        script = f"text(await tools.exec_command({arguments}))"
        item = {"type": "custom_tool_call", "call_id": call_id, "name": "exec", "input": script}
    response = {"id": f"resp_{call_id}", "usage": USAGE | {"total_tokens": 15}}
    return stream_events(
        [
            {"type": "response.created", "response": {"id": response["id"]}},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": response},
        ]
    )


class ToolCallingServer(Server):
    """Anthropic's Messages API and OpenAI's Responses API. Each reply runs the next shell command."""

    def __init__(self, commands, refused):
        super().__init__()
        self.commands, self.refused = list(commands), refused

    def build_response(self, method, path, headers, body):
        command = self.commands.pop(0) if self.commands else None
        reply = f"call_{len(self.requests)}", command, self.refused
        if path == "/v1/messages":
            return stream_message(*reply)
        return stream_response(*reply, code_mode="x-openai-internal-codex-responses-lite" in headers)


@pytest.fixture
def play_preset(play, sandbox, monkeypatch, assert_no_process_leak):
    if not (directory := os.environ.get("ARENA_TEST_AGENTS")):
        pytest.skip("ARENA_TEST_AGENTS is not set")
    bin_directory = Path(directory, "node_modules/.bin").resolve()
    assert (bin_directory / "claude").exists() and (bin_directory / "codex").exists()
    monkeypatch.setenv("PATH", f"{bin_directory}{os.pathsep}{os.environ['PATH']}")

    def play_preset(preset, model, commands, refused=False):
        with ToolCallingServer(commands, refused) as server:
            llm = (
                f"anthropic:{model}@{server.url}"
                if preset == "claude-code"
                else f"openai:{model}@{server.url}/v1"
            )
            researcher = {"name": "agent", "command": preset, "llm": llm, "minutes": 1}
            settings = {"evader.researcher": researcher}
            results = play(settings, detectors=[get_player_path("Fancy")], evader="autoresearch")
        return results, Path(results.attrs["run"], "lanes/Fancy/round-1/workspace"), server

    return play_preset


# Codex declares its tools in one of two ways, depending on the model.
@pytest.mark.parametrize(
    ("preset", "model"), [("claude-code", "claude-sonnet-5-6"), ("codex", "gpt-5.5"), ("codex", "gpt-6-luna")]
)
def test_a_preset_runs_trials_is_prompted_again_and_wins(play_preset, preset, model):
    results, workspace, server = play_preset(preset, model, SHELL_COMMANDS)
    [search] = read_searches(workspace)
    assert [trial.idea for trial in search.trials[1:]] == ["First", "Second"], (
        workspace / "agent.log"
    ).read_text()
    assert (search.stopped, search.sandboxed) == ("evaded", True)
    assert get_metric(results, "ai_recall", round=1) < 0.2
    assert any("Trial 1 (First)" in json.dumps(request["body"]) for request in server.requests[:3])
    assert "Trial 1 (First)" in (workspace / "agent.log").read_text()
    assert {"first.json", "second.json"} <= set(zipfile.ZipFile(workspace / "agent-files.zip").namelist())


@pytest.mark.parametrize(("preset", "model"), [("claude-code", "claude-sonnet-5-6"), ("codex", "gpt-5.5")])
def test_a_presets_refusal_is_reported(play_preset, preset, model):
    _, workspace, _ = play_preset(preset, model, [], refused=True)
    assert read_searches(workspace)[0].stopped == "the agent's model refused"
