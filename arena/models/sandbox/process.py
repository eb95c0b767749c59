"""One sandboxed process tree: no network, a clean environment, and resource limits."""

import json
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

import psutil

from .mounts import PYTHON, RUNNER_DIRECTORY
from .seccomp import compile_syscall_filter

WORKSPACE = "/workspace"
PYTHON_COMMAND = (PYTHON, "-S", "-s", "-B", "-P", "-m")
_MIB = 1 << 20
_MONITOR_INTERVAL = 0.1  # seconds
_MAX_FILE_COUNT = 20_000
_OUTPUT_TAIL_BYTES = 4000


@dataclass(frozen=True)
class Limits:
    """What a sandbox may use.

    Args:
        memory_mb: The memory of all its processes together.
        tasks: The number of processes and threads.
        scratch_mb: The size of each of /workspace and /tmp.
        output_mb: How much it may print.
        single_process: Whether starting another process is forbidden.
    """

    memory_mb: int
    tasks: int
    scratch_mb: int
    output_mb: int
    single_process: bool


class SandboxProcess:
    """Runs a module of `inside/` under bubblewrap. Leaving its context kills it.

    Args:
        module: The module's name.
        arguments: Its command-line arguments, which follow the limits.
        mounts: Options of `bwrap` that make files visible.
        limits: Its resource limits.
        environment: Additional environment variables.
        log: Receives all of its output.

    Attributes:
        violation: The limit for which it was killed, or None.
        output_tail: The end of its output.
    """

    def __init__(
        self,
        module: str,
        arguments: Sequence[str],
        mounts: Sequence[str],
        limits: Limits,
        environment: Mapping[str, str] | None = None,
        log: BinaryIO | None = None,
    ) -> None:
        self.violation: str | None = None
        self.output_tail = b""
        self._limits, self._log = limits, log
        size = ["--size", str(limits.scratch_mb * _MIB)]
        variables = {"HOME": "/tmp", "LANG": "C.UTF-8", "PYTHONHASHSEED": "0", "PYTHONPATH": RUNNER_DIRECTORY}
        with tempfile.TemporaryFile() as filter_file:
            filter_file.write(compile_syscall_filter(limits.single_process))
            filter_file.seek(0)
            command = [
                shutil.which("bwrap") or "bwrap",
                *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
                *("--die-with-parent", "--new-session", "--hostname", "sandbox"),
                *("--seccomp", str(filter_file.fileno())),
                *([] if limits.single_process else ["--proc", "/proc", "--remount-ro", "/proc"]),
                *("--dev", "/dev", "--remount-ro", "/dev"),
                *(*size, "--tmpfs", "/tmp", *size, "--tmpfs", WORKSPACE),
                *mounts,
                *("--remount-ro", "/", "--chdir", WORKSPACE),
                *(*PYTHON_COMMAND, f"inside.{module}", json.dumps(vars(limits)), *arguments),
            ]
            # bwrap itself starts with the clean environment, or /proc/1/environ would show Arena's.
            self._process = subprocess.Popen(
                command,
                env={**variables, **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[filter_file.fileno()],
            )
        self._exited = threading.Event()
        targets = self._read_output, self._enforce_limits
        self._threads = [threading.Thread(target=target, daemon=True) for target in targets]
        for thread in self._threads:
            thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.kill()
        for thread in self._threads:
            thread.join()

    def wait(self, timeout: float) -> bool:
        """Return whether it exited within `timeout` seconds."""
        return self._exited.wait(timeout)

    def kill(self, violation: str | None = None) -> None:
        self.violation = self.violation or violation
        # Killing the namespace's first process ends all the others, even before bwrap has tied it to itself.
        with suppress(psutil.Error):
            for child in psutil.Process(self._process.pid).children() if self._process.poll() is None else []:
                child.kill()
        self._process.kill()

    def open_workspace(self) -> int:
        """Return a file descriptor of the running sandbox's /workspace, which keeps its files after exit."""
        root = _get_sandbox_root(psutil.Process(self._process.pid).children()[0].pid)
        return os.open(f"{root}{WORKSPACE}", os.O_RDONLY | os.O_DIRECTORY)

    def _read_output(self) -> None:
        assert self._process.stdout
        byte_count = 0
        with self._process.stdout as pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                self.output_tail = (self.output_tail + chunk)[-_OUTPUT_TAIL_BYTES:]
                byte_count += len(chunk)
                if byte_count > self._limits.output_mb * _MIB:
                    self.kill(f"printed more than {self._limits.output_mb} MB")
                elif self._log:
                    with suppress(OSError):  # a full disk stops the game at its own next write
                        self._log.write(chunk)
        self._process.wait()
        self._exited.set()

    def _enforce_limits(self) -> None:
        """Resource limits apply to each process separately, so their sums are monitored from outside."""
        while not self._exited.wait(_MONITOR_INTERVAL):
            task_count = memory_bytes = file_count = 0
            with suppress(psutil.Error):
                for process in psutil.Process(self._process.pid).children(recursive=True):
                    with suppress(psutil.Error, OSError):
                        task_count += process.num_threads()
                        memory_bytes += process.memory_info().rss
                        file_count = max(file_count, _count_scratch_files(process.pid))
            if task_count > self._limits.tasks:
                self.kill(f"ran more than {self._limits.tasks} processes and threads")
            elif memory_bytes > self._limits.memory_mb * _MIB:
                self.kill(f"used more than {self._limits.memory_mb} MB of memory")
            elif file_count > _MAX_FILE_COUNT:
                self.kill(f"made more than {_MAX_FILE_COUNT} files")


def _get_sandbox_root(pid: int) -> str:
    """Raises FileNotFoundError while bwrap is setting up, when that process's root is still the host's."""
    root = f"/proc/{pid}/root"
    Path(f"{root}{RUNNER_DIRECTORY}/inside").stat()
    return root


def _count_scratch_files(pid: int) -> int:
    """Empty files use kernel memory that a tmpfs's size limit does not count."""
    root = _get_sandbox_root(pid)
    filesystems = (os.statvfs(root + directory) for directory in (WORKSPACE, "/tmp"))
    return sum(filesystem.f_files - filesystem.f_ffree for filesystem in filesystems)
