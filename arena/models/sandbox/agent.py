"""The sandbox of a coding agent: it runs the agent's CLI, and relays its commands and model calls."""

import os
import queue
import shlex
import shutil
import threading
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from stat import S_ISREG
from typing import Any, BinaryIO, NamedTuple, Self

from arena.core.errors import ArenaError, Halt
from arena.models.llm.relay import Relay, Response

from .broker import Responder, create_json_response, open_broker
from .mounts import RUNNER_DIRECTORY, mount_read_only, mount_system_tools
from .process import PYTHON_COMMAND, WORKSPACE, Limits, SandboxProcess

_RELAY_PORT = 8400  # on the sandbox's own loopback interface
RELAY_URL = f"http://127.0.0.1:{_RELAY_PORT}"
_MAX_CONNECTIONS = 32
_SCRATCH_MB = 256
_ENVIRONMENT = {
    "TMPDIR": "/tmp/scratch",  # Codex installs its helpers in HOME only if that is outside TMPDIR
    "ANTHROPIC_BASE_URL": RELAY_URL,
    "OPENAI_BASE_URL": f"{RELAY_URL}/v1",
    # CLIs refuse to start without a key, and the relay ignores this one.
    "ANTHROPIC_API_KEY": "sandboxed",
    "OPENAI_API_KEY": "sandboxed",
    # Claude Code would end a long trial after two minutes, and try to reach its other services.
    "BASH_DEFAULT_TIMEOUT_MS": "3600000",
    "BASH_MAX_TIMEOUT_MS": "3600000",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}
_CONFIGURATION_FILES = {
    # Node and whoami look the user up.
    "/etc/passwd": "agent:x:{uid}:{gid}::/tmp:/bin/sh\n",
    # Codex ignores OPENAI_BASE_URL.
    "/etc/codex/config.toml": f"""\
model_provider = "arena"
approval_policy = "never"
analytics.enabled = false
features.plugins = false

[model_providers.arena]
name = "arena"
base_url = "{RELAY_URL}/v1"
env_key = "OPENAI_API_KEY"
""",
}


class Program(NamedTuple):
    """An `executable`, and the `paths` that it needs: itself, or its `node_modules` and `node`."""

    executable: Path
    paths: list[Path]


def locate_program(name: str) -> Program:
    """Return the program that `name` stands for on the PATH."""
    if not (path := shutil.which(name)):
        raise ArenaError(f"The coding agent '{name}' is not on the PATH.")
    executable = Path(path).resolve()
    # npm can install a package's platform-specific binary beside the package.
    node_modules = [parent for parent in executable.parents if parent.name == "node_modules"][-1:]
    node = shutil.which("node") if node_modules else None
    return Program(executable, [*(node_modules or [executable]), *([Path(node).resolve()] if node else [])])


class AgentSandbox:
    """A sandbox in which a CLI can run several times, with the same files. Use it as a context manager.

    Args:
        program: The CLI.
        commands: The responder for each command that the agent finds on its PATH.
        relay: Forwards its model calls.
        notes_directory: Mounted read-only as /workspace/notes.
        readable_paths: Further paths to mount read-only.
        memory_mb: The memory of all its processes.
        log: Receives all of its output.
        archive_file: Receives the regular files of /workspace on exit, as a zip archive.

    Attributes:
        is_idle: Whether the CLI is not running, and `start_program` can be called.
        exit_status: Of the CLI's last run, or None before the first.
    """

    def __init__(
        self,
        program: Program,
        commands: Mapping[str, Responder],
        relay: Relay,
        notes_directory: Path,
        readable_paths: Sequence[Path],
        memory_mb: int,
        log: BinaryIO,
        archive_file: Path,
    ) -> None:
        self.is_idle = False
        self.exit_status: object = None
        self._program, self._commands, self._relay = program, commands, relay
        self._archive_file, self._workspace_fd = archive_file, -1
        self._next_commands: queue.SimpleQueue[list[str]] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._halt: Halt | None = None
        limits = Limits(memory_mb, tasks=256, scratch_mb=_SCRATCH_MB, output_mb=64, single_process=False)
        search_path = ["/broker", *(str(path.parent) for path in program.paths[1:]), "/usr/bin", "/bin"]
        environment = _ENVIRONMENT | {"PATH": ":".join(search_path)}
        with ExitStack() as stack:
            broker_directory = stack.enter_context(open_broker(self._respond, _MAX_CONNECTIONS))
            stack.callback(self._closed.set)
            _write_commands(broker_directory, list(commands))
            mounts = [
                *mount_system_tools([*program.paths, *readable_paths]),
                *mount_read_only(broker_directory, "/broker"),
                *_mount_configuration(broker_directory),
                *("--dir", _ENVIRONMENT["TMPDIR"]),
                *mount_read_only(notes_directory.resolve(), f"{WORKSPACE}/notes"),
            ]
            self.process = stack.enter_context(
                SandboxProcess("run_agent", [str(_RELAY_PORT)], mounts, limits, environment, log)
            )
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._cleanup.close()
        if self._workspace_fd >= 0:
            try:
                _archive_directory(Path(f"/proc/self/fd/{self._workspace_fd}"), self._archive_file)
            finally:
                os.close(self._workspace_fd)

    def start_program(self, arguments: Sequence[str]) -> None:
        """Start the CLI with `arguments`. The sandbox must be idle."""
        if self._workspace_fd < 0:
            self._workspace_fd = self.process.open_workspace()
        self.is_idle = False
        self._next_commands.put([str(self._program.executable), *arguments])

    def raise_if_halted(self) -> None:
        """Raise the `Halt` of a model call that reached a spending cap or that the account refused."""
        if self._halt:
            raise self._halt

    @contextmanager
    def _respond(self, path: str, headers: dict[str, str], payload: dict[str, Any]) -> Iterator[Response]:
        if path == "/next":
            self.exit_status, self.is_idle = payload.get("exit_status"), True
            yield create_json_response(self._wait_for_command())
            return
        respond = self._commands.get(path.removeprefix("/"), self._relay.forward)
        with ExitStack() as stack:
            try:
                response = stack.enter_context(respond(path, headers, payload))
            except Halt as halt:
                self._halt = halt
                self._closed.wait()
                response = Response.refusal(str(halt), 402)
            yield response

    def _wait_for_command(self) -> list[str]:
        while not self._closed.is_set():
            with suppress(queue.Empty):
                return self._next_commands.get(timeout=0.1)
        return []


def _write_commands(directory: Path, names: Sequence[str]) -> None:
    """Write an executable for each of `names` in `directory`."""
    for name in names:
        command = shlex.join([*PYTHON_COMMAND, "inside.run_command", name])
        (directory / name).write_text(f'#!/bin/sh\nPYTHONPATH={RUNNER_DIRECTORY} exec {command} "$@"\n')
        (directory / name).chmod(0o755)


def _mount_configuration(directory: Path) -> list[str]:
    """Write the configuration files in `directory`, and return the options that mount them."""
    options = []
    for target, template in _CONFIGURATION_FILES.items():
        file = directory / Path(target).name
        file.write_text(template.format(uid=os.getuid(), gid=os.getgid()))
        options += mount_read_only(file, target)
    return options


def _archive_directory(directory: Path, archive_file: Path) -> None:
    """Archive the regular files under `directory`, whose writers have exited. Links are never followed.

    Sparse files and hard links can exceed the filesystem's size, so files beyond that size are skipped.
    """
    bytes_left = _SCRATCH_MB << 20
    with zipfile.ZipFile(archive_file, "w", zipfile.ZIP_DEFLATED) as archive:
        for parent, subdirectories, names in directory.walk():
            if parent == directory and "notes" in subdirectories:
                subdirectories.remove("notes")
            for file in (parent / name for name in sorted(names)):
                with suppress(OSError, ValueError):  # unreadable, or its name is too long or not UTF-8
                    status, name = file.lstat(), str(file.relative_to(directory)).encode().decode()
                    if S_ISREG(status.st_mode) and status.st_size <= bytes_left:
                        archive.writestr(name, file.read_bytes())
                        bytes_left -= status.st_size
