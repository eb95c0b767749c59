"""Finds the turn that a run is waiting on, and sends it commands."""

import os
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from http import HTTPStatus
from pathlib import Path
from typing import Any

from arena.core.errors import ArenaError
from arena.core.files import is_locked
from arena.models.sandbox.inside.client import post_json

_INTERRUPTED_MESSAGE = "The turn ended before the reply. If the game stopped, resume it and try again."
_POLL_INTERVAL = 0.2  # seconds
_RESUME_TIMEOUT = 15  # seconds that an `arena resume`, just started, may take to lock the run


class NoTurnWaiting(ArenaError):
    """The run has no external turn that accepts commands."""


@dataclass(frozen=True)
class TurnReply:
    """A command's result, as `text` for a reader and as JSON `data`."""

    text: str
    data: dict[str, Any]


def get_socket_directory() -> Path:
    """Return this user's private directory for turn sockets, creating it if necessary.

    The path is short, since a socket's is limited to about 100 bytes. It ignores TMPDIR, which MCP clients
    do not pass on. Each sandbox has its own /tmp.
    """
    if os.name != "posix":
        raise ArenaError("The evader 'external' needs Unix sockets. On Windows, use WSL2.")
    directory = Path(f"/tmp/arena-turns-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise ArenaError(f"{directory} must be a directory that only this user can access. Remove it.")
    return directory


def get_socket_path(workspace_directory: Path) -> Path:
    """Return the socket of the turn whose workspace is `workspace_directory`."""
    return get_socket_directory() / sha256(bytes(workspace_directory.resolve())).hexdigest()[:32]


def send_command(run_directory: Path, command: str, **arguments: Any) -> TurnReply:
    """Send `command` to the turn that has waited longest in `run_directory`, and wait for its reply."""
    for socket_path in _find_sockets(run_directory):
        try:
            status, reply = post_json(str(socket_path), command, arguments)
        except ConnectionRefusedError, FileNotFoundError:  # left by a killed game
            continue
        except (OSError, ValueError) as error:
            raise NoTurnWaiting(_INTERRUPTED_MESSAGE) from error
        if status == HTTPStatus.OK:
            return TurnReply(**reply)
        if status != HTTPStatus.GONE:
            raise ArenaError(reply["error"]["message"])
        if command != "brief":  # it was meant for the turn that ended, and must not reach the next one
            raise NoTurnWaiting(_INTERRUPTED_MESSAGE)
    raise NoTurnWaiting(f"No turn is waiting in {run_directory}. {_describe_run(run_directory)}")


def wait_for_brief(run_directory: Path, timeout: float) -> TurnReply:
    """Return the brief, waiting up to `timeout` seconds for a turn unless the game has stopped."""
    start_time = time.monotonic()
    while True:
        try:
            return send_command(run_directory, "brief")
        except NoTurnWaiting:
            elapsed = time.monotonic() - start_time
            if elapsed >= timeout or (elapsed >= _RESUME_TIMEOUT and _has_stopped(run_directory)):
                raise
        time.sleep(_POLL_INTERVAL)


def _find_sockets(run_directory: Path) -> list[Path]:
    """Oldest first, so that a client keeps its turn when another lane's begins."""
    start_times = {}
    for brief_file in run_directory.glob("**/workspace/**/brief.md"):
        socket_path = get_socket_path(brief_file.parent)
        with suppress(FileNotFoundError):
            start_times[socket_path] = socket_path.stat().st_mtime_ns
    return sorted(start_times, key=start_times.__getitem__)


def _has_stopped(run_directory: Path) -> bool:
    return (run_directory / "run.json").is_file() and not is_locked(run_directory / ".lock")


def _describe_run(run_directory: Path) -> str:
    if not (run_directory / "run.json").is_file():
        return "It has no run.json: start a game there with `arena play --evader external --out`."
    if not _has_stopped(run_directory):
        return "The game is in another step. Request the brief with a wait (`--wait`, or `wait_seconds`)."
    from .result import load_run

    if load_run(run_directory).is_finished:
        return "The game has finished. `arena report` shows its results."
    return "The game stopped before its end. `arena resume` continues it, with the trials so far."
