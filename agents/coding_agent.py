"""A coding agent's CLI as the researcher. It runs in the sandbox, and uses the commands of `arena turn`."""

import re
import shlex
import shutil
import time
from contextlib import closing
from dataclasses import dataclass, fields
from pathlib import Path
from typing import BinaryIO

from pydantic import DirectoryPath, PositiveFloat, PositiveInt

from arena import ArenaError, Halt, Workload
from arena.spending import Forecast, current_meter
from arena.toolkit import compute_digest, emit_notice, get_cache_directory
from arena.toolkit.llm import forecast_calls, parse_llm_name
from arena.toolkit.runs import get_socket_directory
from arena.toolkit.sandbox import RELAY_URL, AgentSandbox, Relay, locate_program, require_sandbox

from .proposals import Proposer
from .turn_server import TurnServer
from .turn_session import SessionResearcher, TurnSession

# Name -> the backend whose protocol it speaks, and its command.
PRESETS = {
    "claude-code": (
        "anthropic",
        "claude -p {prompt} --model {model} --bare --setting-sources= --strict-mcp-config "
        "--tools Read,Edit,Write,Bash --allowedTools Read,Edit,Write,Bash --permission-mode dontAsk "
        "--output-format stream-json --verbose",
    ),
    "codex": (
        "openai",
        "codex exec --json --model {model} --skip-git-repo-check --sandbox danger-full-access "
        "--web-search disabled --no-subagents {prompt}",
    ),
}
_CALLS_PER_TRIAL, _INPUT_TOKENS, _OUTPUT_TOKENS = 4, 30_000, 1000  # estimates, for forecasts
_MAX_RUNS_WITHOUT_TRIAL = 2
_MAX_PROMPT_BYTES = 100_000  # Linux allows 128 KiB in one argument
_POLL_INTERVAL = 0.05  # seconds
_CONTINUE_PROMPT = (
    "You exited with budget left, and no trial has won. Your files are still here. Continue.\n\n"
)


@dataclass
class CodingAgent(Proposer, SessionResearcher):
    """A coding agent's CLI works in the sandbox, and runs trials itself.

    Args:
        command: `claude-code`, `codex`, or a template with {prompt}, and optionally {model} and {base_url}.
            It is split into words, and no shell sees it.
        reads: More directories that the CLI needs, read-only. They cannot hold the run, home or current
            directory, and must not hold the corpus.
        minutes: The agent's own time in a turn, not counting its trials.
        max_tokens: The cap on one reply.
        agent_memory_mb: The memory that the CLI may use.
        llm, rewriter, max_calls, timeout, memory_mb: As for the `llm` researcher.
    """

    command: str = "claude-code"
    reads: tuple[DirectoryPath, ...] = ()
    minutes: PositiveFloat = 30
    max_tokens: PositiveInt = 32_000
    agent_memory_mb: PositiveInt = 4096

    needs = ("bubblewrap", "the agent's CLI", "an LLM behind an API")
    sandboxed = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_sandbox("A coding agent")
        self._model = parse_llm_name(self.llm)
        self._relay = Relay(self._model, current_meter(), self.max_tokens)
        backend, template = PRESETS.get(self.command, (self._model.backend, self.command))
        if backend != self._model.backend:
            raise ArenaError(f"The agent's command '{self.command}' needs `llm` to be {backend}:MODEL.")
        try:
            self._template = shlex.split(template)
        except ValueError as error:
            raise ArenaError(f"The agent's command cannot be split into words: {error}.") from None
        if not any("{prompt}" in word for word in self._template[1:]):
            raise ArenaError(f"The agent's command must be {' or '.join(PRESETS)}, or contain {{prompt}}.")
        self._program = locate_program(self._template[0])
        self._readable_paths = [Path(path).resolve() for path in self.reads]

    def run_trials(self, session: TurnSession) -> str:
        if session.stop_reason:
            return session.stop_reason
        workspace, log_file = session.turn.workspace, session.turn.checkpoint / "agent.log"
        self._check_readable_paths(workspace)
        server = TurnServer(session, self, self._get_journal_file(session), self.sandboxed)
        log_file.parent.mkdir(parents=True, exist_ok=True)
        # The transcript grows in the checkpoint, so that it includes the agent's runs before a resume.
        with log_file.open("ab", buffering=0) as log:
            try:
                with self._open_sandbox(workspace, server, log) as sandbox, closing(server):
                    return self._supervise_agent(session, server, sandbox)
            finally:
                shutil.copyfile(log_file, workspace / "agent.log")

    def forecast(self, workload: Workload) -> list[Forecast]:
        research = forecast_calls(self.llm, _CALLS_PER_TRIAL * workload.trials, _INPUT_TOKENS, _OUTPUT_TOKENS)
        return [research, *self.forecast_rewriting(workload)]

    def _check_readable_paths(self, workspace: Path) -> None:
        for private in (workspace, Path.cwd(), Path.home(), get_cache_directory(), get_socket_directory()):
            if parent := next(filter(private.resolve().is_relative_to, self._readable_paths), None):
                raise Halt(f"`reads` would show the agent {private}, inside {parent}. List only the CLI's.")

    def _get_journal_file(self, session: TurnSession) -> Path:
        """Return the cached log of commands. Its name depends on the task and on every file of the agent."""
        roots = [*self._program.paths, *self._readable_paths]
        files = sorted(path for root in roots for path in [root, *root.rglob("*")] if path.is_file())
        versions = [(str(file), (status := file.stat()).st_size, status.st_ctime_ns) for file in files]
        settings = {field.name: str(getattr(self, field.name)) for field in fields(self)}
        baseline = session.workspace.records[0].model_dump()
        key = [versions, self._template, settings, self._model.base_url, self.seed, session.brief, baseline]
        return get_cache_directory() / "agents" / f"{compute_digest(key).hex()}.json"

    def _open_sandbox(self, workspace: Path, server: TurnServer, log: BinaryIO) -> AgentSandbox:
        return AgentSandbox(
            program=self._program,
            commands=dict.fromkeys(server.COMMANDS, server.respond),
            relay=self._relay,
            notes_directory=workspace,
            readable_paths=self._readable_paths,
            memory_mb=self.agent_memory_mb,
            log=log,
            archive_file=workspace / "agent-files.zip",
        )

    def _supervise_agent(self, session: TurnSession, server: TurnServer, sandbox: AgentSandbox) -> str:
        """Serve the agent's commands, and start it again whenever it exits. Return why the search ended."""
        seconds_left, runs_without_trial = 60 * self.minutes, 0
        while not (session.move or session.stop_reason):
            sandbox.raise_if_halted()
            if seconds_left <= 0:
                sandbox.process.kill("ran out of time")
            if sandbox.process.violation or sandbox.process.wait(0):
                return self._report_exit(session, sandbox)
            if sandbox.is_idle:
                if self._has_failed(session, sandbox) or runs_without_trial == _MAX_RUNS_WITHOUT_TRIAL:
                    return self._report_exit(session, sandbox)
                prefix = "" if sandbox.exit_status is None else _CONTINUE_PROMPT
                sandbox.start_program(self._format_arguments(prefix + server.get_brief()[0]))
                runs_without_trial += 1
            start_time, trials_left = time.monotonic(), session.trials_left
            server.process_command(_POLL_INTERVAL)
            if session.trials_left < trials_left:
                runs_without_trial = 0
            else:
                seconds_left -= time.monotonic() - start_time
        return session.stop_reason or "submitted"

    def _format_arguments(self, prompt: str) -> list[str]:
        """Fill in each word of the template once. The `brief` command prints a prompt that was truncated."""
        prompt_bytes = prompt.replace("\0", "").encode(errors="replace")[:_MAX_PROMPT_BYTES]
        values = {"prompt": prompt_bytes.decode(errors="ignore"), "model": self._model.model}
        values["base_url"] = RELAY_URL
        placeholder = re.compile(r"\{(prompt|model|base_url)\}")
        return [placeholder.sub(lambda match: values[match[1]], word) for word in self._template[1:]]

    def _has_failed(self, session: TurnSession, sandbox: AgentSandbox) -> bool:
        """Whether starting the CLI again is pointless: it cannot start, or its model failed or refused."""
        status = self._relay.last_status
        cannot_start = bool(sandbox.exit_status) and status is None and len(session.trials) == 1
        return cannot_start or self._relay.last_reply_refused or (status or 0) >= 400

    def _report_exit(self, session: TurnSession, sandbox: AgentSandbox) -> str:
        """Return why the agent stopped. Raise `Halt` if it could not work at all."""
        process, status = sandbox.process, self._relay.last_status
        process.kill()
        process.wait(10)
        output = process.output_tail.decode(errors="replace").strip()[-300:]
        if status and status >= 400:
            raise Halt(f"The coding agent's last model call failed (status {status}): {output}")
        if process.violation:
            emit_notice("agent", f"it was stopped, as it {process.violation}.")
            return f"the agent {process.violation}"
        if self._relay.last_reply_refused:
            emit_notice(
                "agent", "its model refused the task, so this search says nothing about the detector."
            )
            return "the agent's model refused"
        if sandbox.exit_status is None or self._has_failed(session, sandbox):
            raise Halt(f"The coding agent failed to start (exit {sandbox.exit_status}): {output}")
        emit_notice(
            "agent",
            f"it ran no trial when prompted again, and exited with status {sandbox.exit_status!s:.10}. "
            "See agent.log in the turn's workspace.",
        )
        return "the agent gave up"
