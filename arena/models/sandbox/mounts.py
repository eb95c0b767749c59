"""The `bwrap` options that decide which of this machine's files a sandbox can read."""

import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path

PYTHON = str(Path(getattr(sys, "_base_executable", sys.executable)).resolve())
RUNNER_DIRECTORY = "/arena-shim"
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_SYSTEM_DIRECTORIES = (
    "/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/libexec",
    "/etc/alternatives",
)  # fmt: skip


def mount_read_only(path: str | Path, target: str | Path | None = None) -> list[str]:
    return ["--ro-bind", str(path), str(target or path)]


@cache
def mount_python() -> tuple[str, ...]:
    """Mount the interpreter, its standard library and the shared libraries that those load."""
    modules = [str(path) for path in _STANDARD_LIBRARY.glob("lib-dynload/*.so")]
    listing = subprocess.run(["ldd", PYTHON, *modules], capture_output=True, text=True, check=False).stdout
    libraries = set(re.findall(r"(/\S+) \(0x", listing))
    # glibc loads libgcc_s when a thread exits, though nothing links to it.
    libraries |= {str(Path(path).with_name("libgcc_s.so.1")) for path in libraries} | {"/etc/ld.so.cache"}
    options = [option for path in sorted(libraries) for option in ("--ro-bind-try", path, path)]
    return (*options, *_mount_interpreter())


def mount_system_tools(extra_paths: Iterable[Path]) -> list[str]:
    """Mount Python, the system's programs and `extra_paths`, and hide every installed Python package."""
    paths = [path for path in map(Path, _SYSTEM_DIRECTORIES) if path.exists()] + list(extra_paths)
    options = [*mount_python(), *(o for path in paths for o in mount_read_only(path)), *_mount_interpreter()]
    packages = {Path(entry).resolve() for entry in sys.path if entry.endswith("-packages")}
    packages.add(Path(__file__).resolve().parents[3])  # Arena's checkout, with its corpus and runs
    for path in paths:
        nested = {path / p.relative_to(path.resolve()) for p in packages if p.is_relative_to(path.resolve())}
        nested |= {*path.glob("python*/*-packages"), *path.glob("lib*/python*/*-packages")}
        options += _hide_directories(p for p in nested if nested.isdisjoint(p.parents))
    return options


def _mount_interpreter() -> list[str]:
    return [
        *mount_read_only(PYTHON),
        *mount_read_only(_STANDARD_LIBRARY),
        *_hide_directories(_STANDARD_LIBRARY.glob("*-packages")),
        *mount_read_only(Path(__file__).with_name("inside"), f"{RUNNER_DIRECTORY}/inside"),
    ]


def _hide_directories(paths: Iterable[Path]) -> list[str]:
    directories = sorted(str(path) for path in paths if path.is_dir())
    return [option for path in directories for option in ("--tmpfs", path, "--remount-ro", path)]
