"""For plug-ins: running a model's code in the sandbox."""

from arena.models.llm.relay import Relay as Relay, Response as Response
from arena.models.sandbox.agent import (
    RELAY_URL as RELAY_URL,
    AgentSandbox as AgentSandbox,
    locate_program as locate_program,
)
from arena.models.sandbox.broker import (
    create_json_response as create_json_response,
    serve_requests as serve_requests,
)
from arena.models.sandbox.probe import (
    is_sandbox_available as is_sandbox_available,
    require_sandbox as require_sandbox,
)
from arena.models.sandbox.strategy import StrategyLimits as StrategyLimits, run_strategy as run_strategy
