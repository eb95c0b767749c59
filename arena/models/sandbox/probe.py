"""Tests whether the sandbox isolates a process on this machine."""

import shutil
import socket
import sys
import tempfile
from functools import cache

from arena.core.errors import ArenaError
from arena.core.progress import emit_notice

from .mounts import mount_python
from .process import Limits, SandboxProcess

_ADVICE = (
    "Install bubblewrap 0.8 or later. Ubuntu 24.04 also needs the bwrap-userns-restrict profile of "
    "apparmor-profiles, and a container must allow user namespaces."
)


def is_sandbox_available() -> bool:
    """Return whether the sandbox works here, and record the answer in the run."""
    problem = _run_probe()
    description = "bubblewrap, probed: no files, network, environment or new processes"
    emit_notice("isolation", f"none, so model-written code is refused. {problem}" if problem else description)
    return problem is None


def require_sandbox(feature: str) -> None:
    """Raise an `ArenaError` that names `feature` and the remedy, unless the sandbox works here."""
    if not is_sandbox_available():
        raise ArenaError(f"{feature} runs only in the sandbox. {_run_probe()}")


@cache
def _run_probe() -> str | None:
    """Return why the sandbox does not work, or None if it does."""
    if sys.platform != "linux":
        return "The sandbox needs Linux: use WSL2 on Windows, or a Linux virtual machine on macOS."
    if not shutil.which("bwrap"):
        return f"bwrap is not on the PATH. {_ADVICE}"
    limits = Limits(memory_mb=512, tasks=16, scratch_mb=1, output_mb=1, single_process=True)
    try:
        with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.NamedTemporaryFile() as host_file:
            targets = [host_file.name, str(listener.getsockname()[1])]
            with SandboxProcess("run_probe", targets, mount_python(), limits) as process:
                process.wait(30)
    except (OSError, KeyError) as error:
        return f"It cannot start here ({error!r}). {_ADVICE}"
    output = process.output_tail.decode(errors="replace").strip()
    return None if output == "contained" else f"Its probe failed ({output[-200:] or 'no answer'}). {_ADVICE}"
