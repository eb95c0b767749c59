"""Finds the run directories in runs/."""

import shlex
import shutil
import sys
from pathlib import Path

import typer

from arena.core.errors import ArenaError
from arena.ui.terminal.printable import sanitize_text


def list_local_runs() -> list[Path]:
    """Return the run directories in runs/, from the oldest to the latest."""
    return [file.parent for file in sorted(Path("runs").glob("*/run.json"), key=lambda f: f.stat().st_mtime)]


def resolve_run_directory(directory: Path | None) -> Path:
    """Return `directory`, or if that is None the latest run in runs/."""
    if directory:
        return directory
    if not (runs := list_local_runs()):
        raise ArenaError("There is no run in runs/. Name a run directory.")
    typer.echo(sanitize_text(f"The latest run is {runs[-1]}."), err=True)
    return runs[-1]


def get_run_status(directory: Path) -> str:
    from arena.runs.result import load_run

    try:
        return load_run(directory).status
    except ArenaError:
        return "damaged"


def format_command(subcommand: str, directory: Path) -> str:
    """Return a command that can be pasted, even after `make play`, when `arena` is not on PATH."""
    is_off_path = Path(sys.argv[0]).name == "arena" and not shutil.which("arena")
    return shlex.join([sys.argv[0] if is_off_path else "arena", subcommand, str(directory)])
