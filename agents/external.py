"""The evader whose turn is played by an agent outside Arena."""

import time
from contextlib import closing
from dataclasses import dataclass

from arena import Move, Turn, Workload
from arena.spending import Forecast
from arena.toolkit import Progress, emit_notice
from arena.toolkit.llm import parse_llm_name
from arena.toolkit.runs import get_socket_path
from arena.toolkit.sandbox import serve_requests

from .proposals import ProposalSettings
from .turn_server import TurnServer
from .turn_session import SearchingEvader, TurnSession

_NOTICE = (
    "an external agent plays the evader's turns. It is not sandboxed, so it can read this machine's files."
)
_MAX_CONNECTIONS = 512  # a client that disconnects during a trial holds its connection until the trial ends
_PROGRESS_INTERVAL = 10  # seconds


@dataclass(kw_only=True)
class External(ProposalSettings, SearchingEvader):
    """Waits for an agent of yours, which plays through `arena turn`, `arena mcp` or `arena.make_env()`.

    Args:
        rewriter: The LLM that runs the agent's prompts, and that its strategies call.
        max_calls, timeout, memory_mb: As for the `strategy` humanizer.
        target, validation, confirmation, brief: As for `autoresearch`. A win does not end the turn.
    """

    sandboxed = False
    waits_for_client = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.needs += parse_llm_name(self.rewriter).needs if self.rewriter else ()

    def move(self, turn: Turn) -> Move:
        emit_notice("evader", _NOTICE)
        session = TurnSession(self, turn, self, "external")
        if not session.trials:
            return session.submit("out of queries")
        server = TurnServer(session, self, turn.checkpoint / "commands.json", self.sandboxed)
        progress = Progress("waiting for the external agent (`arena turn brief RUN`); seconds", 0)
        start_time = time.monotonic()
        with (
            serve_requests(get_socket_path(turn.workspace), server.respond, _MAX_CONNECTIONS),
            closing(server),
        ):
            while session.move is None:
                if not server.process_command(_PROGRESS_INTERVAL):
                    progress.reached(round(time.monotonic() - start_time))
        return session.move

    def forecast(self, workload: Workload) -> list[Forecast]:
        return self.forecast_rewriting(self.add_search_texts(workload))
