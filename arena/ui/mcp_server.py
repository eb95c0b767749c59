"""The MCP server of `arena mcp`: the external evader's commands, as tools."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent

from arena.core.errors import ArenaError
from arena.runs.turn_client import TurnReply, send_command, wait_for_brief

_INSTRUCTIONS = (
    "Play the evader's turn in Arena, a simulation that tests an AI-text detector. Read get_brief, try "
    "candidates with run_trial, and end the turn with submit_trial."
)


def create_server(run_directory: Path) -> MCPServer:
    """Return a server for the turns of `run_directory`. It keeps no state, so a client can restart it."""
    server = MCPServer("arena", instructions=_INSTRUCTIONS, log_level="WARNING")
    send = partial(send_command, run_directory)

    @server.tool()
    async def get_brief(wait_seconds: float = 0) -> CallToolResult:
        """Get the task, the validation texts, the trials so far and the budget left.

        If no turn is waiting, wait up to `wait_seconds` for the next one.
        """
        return await _call_in_thread(partial(wait_for_brief, run_directory, wait_seconds))

    @server.tool()
    async def run_trial(
        candidate: str, kind: Literal["prompt", "rules", "python"], note: str = ""
    ) -> CallToolResult:
        """Run `candidate` (source text, not a path) on the validation texts. The brief describes each `kind`.

        `note` says what it tries, and what the last trial showed. A trial can take many minutes. If the call
        times out, repeat it: that costs nothing, and returns the result.
        """
        return await _call_in_thread(partial(send, "trial", kind=kind, body=candidate, note=note))

    @server.tool()
    async def score_texts(texts: list[str]) -> CallToolResult:
        """Get the detector's P(human) for each of `texts`, at one query for each new text."""
        return await _call_in_thread(partial(send, "score", texts=texts))

    @server.tool()
    async def submit_trial(trial: int, note: str = "") -> CallToolResult:
        """Play the candidate of `trial` as this round's move, and end the turn. Later briefs show `note`."""
        return await _call_in_thread(partial(send, "submit", trial=trial, note=note))

    return server


async def _call_in_thread(get_reply: Callable[[], TurnReply]) -> CallToolResult:
    try:
        reply = await anyio.to_thread.run_sync(get_reply, abandon_on_cancel=True)
    except ArenaError as error:
        raise ToolError(str(error)) from error
    return CallToolResult(content=[TextContent(text=reply.text)], structured_content=reply.data)
