"""Displays a run: the dashboard on an interactive terminal, plain lines elsewhere, and the final tables."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from threading import Thread
from typing import IO, Any

from rich.console import Console
from rich.text import Text

from arena.core.errors import redact_secrets
from arena.core.events import Event, Started, parse_event
from arena.core.files import is_locked
from arena.runs.result import RunResult
from arena.runs.run import EventReader, Run

from .log_lines import format_event
from .printable import sanitize_multiline_text, sanitize_text
from .state import RunState
from .tables import ResultTables

INTERRUPTED_STATUS = 128 + signal.SIGINT
POLL_INTERVAL_SECONDS = 0.5
_TERMINATE_TIMEOUT_SECONDS = 5
_PIPE_WIDTH = 200
_MAX_PRINTED_ROW_COUNT, _MAX_PRINTED_WARNING_COUNT = 100, 10


def supports_dashboard() -> bool:
    """Return whether this process is in the foreground of a UTF-8 terminal that it can read keys from."""
    console = Console()
    if (
        not (console.is_interactive and sys.stdout.isatty() and sys.stdin.isatty())
        or console.options.ascii_only
    ):
        return False
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # not the controlling terminal, so there is no job control
        return True


def decode_output(output: bytes) -> str:
    """Return a plug-in's captured `output` as plain text, with only the last state of each progress bar."""
    return sanitize_multiline_text(redact_secrets(Text.from_ansi(output.decode(errors="replace")).plain))


class DashboardProcess(AbstractContextManager["DashboardProcess"]):
    """The dashboard of the run that this process plays.

    It runs in a child process, so the game keeps its main thread and the GIL. Until it exits, this process's
    standard output and error go to a file, so that a plug-in, native code or a worker cannot overwrite it.
    """

    def __init__(self, run_directory: str, output: IO[bytes]) -> None:
        self._output = output
        self._printed_size, self._lock_file = 0, Run(Path(run_directory)).lock_file
        command = [sys.executable, "-P", "-m", "arena.ui.dashboard", run_directory, self._output.name]
        sys.stdout.flush()
        self._process = subprocess.Popen(command, stderr=subprocess.STDOUT)
        self._terminal_descriptors = [os.dup(descriptor) for descriptor in range(3)]
        with Path(os.devnull).open() as null:
            for descriptor, source in enumerate([null.fileno(), output.fileno(), output.fileno()]):
                os.dup2(source, descriptor)
        self._is_game_running = True
        self._monitor = Thread(target=self._restore_terminal_on_exit, daemon=True)
        self._monitor.start()

    @property
    def is_open(self) -> bool:
        return self._monitor.is_alive()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Wait until the user has stopped browsing, except after Ctrl-C."""
        self._is_game_running = False
        try:
            if error_type is not KeyboardInterrupt:
                self._monitor.join()
        finally:
            self._process.terminate()
            self._monitor.join(_TERMINATE_TIMEOUT_SECONDS)
            self._process.kill()
            self._monitor.join()
            self._print_captured_output()  # workers keep the file open after the user leaves the dashboard

    def _restore_terminal_on_exit(self) -> None:
        status = self._process.wait()
        sys.stdout.flush()
        for descriptor, terminal_descriptor in enumerate(self._terminal_descriptors):
            os.dup2(terminal_descriptor, descriptor)
            os.close(terminal_descriptor)
        self._print_captured_output()
        if status == INTERRUPTED_STATUS and self._is_game_running:
            os.kill(os.getpid(), signal.SIGINT)
        elif self._is_game_running and is_locked(self._lock_file):
            print("The dashboard is closed, and the run continues. Ctrl-C stops it.", flush=True)

    def _print_captured_output(self) -> None:
        with Path(self._output.name).open("rb") as file:
            file.seek(self._printed_size)
            if output := file.read():
                print(decode_output(output), flush=True)
        self._printed_size += len(output)


class RunDisplay:
    """Prints a run's events and results. `open_listener` also shows the dashboard where it can.

    Attributes:
        directory: The directory of the run, once this process has started to play it.
    """

    def __init__(self) -> None:
        self.state = RunState()
        self.directory: Path | None = None
        self._console = Console() if sys.stdout.isatty() else Console(width=_PIPE_WIDTH)
        self._dashboard: DashboardProcess | None = None
        self._printed_lines: set[str] = set()

    @contextmanager
    def open_listener(self) -> Iterator[Callable[[dict[str, Any]], None]]:
        """Yield the `on_event` of `arena.play` or `arena.resume`, then wait for the dashboard to close."""

        def handle_event(fields: dict[str, Any]) -> None:
            event = parse_event(fields)
            if fields.get("replayed"):
                self.state.apply_event(event)
                return
            self.print_event(event)
            if isinstance(event, Started) and not self.directory:
                self.directory = Path(event.directory)
                if supports_dashboard():
                    output = stack.enter_context(tempfile.NamedTemporaryFile("ab", buffering=0))  # noqa: SIM115
                    self._dashboard = stack.enter_context(DashboardProcess(event.directory, output))

        with ExitStack() as stack:
            yield handle_event

    def follow_log(self, directory: Path) -> None:
        """Print the log of the run in `directory`, until no process is writing to it."""
        reader, is_running = EventReader(directory), True
        while is_running:
            is_running = is_locked(Run(directory).lock_file)
            for event in reader.read():
                self.print_event(event)
            time.sleep(POLL_INTERVAL_SECONDS * is_running)

    def print_event(self, event: Event) -> None:
        self.state.apply_event(event)
        if self._dashboard and self._dashboard.is_open:
            return
        if event.kind != "notice":
            self._print_line(self.state.format_log_line(event))
        elif (line := format_event(event)) not in self._printed_lines:
            self._print_line(line)
        if isinstance(event, Started):
            self._print_line(event.estimate)

    def print_results(self, result: RunResult) -> None:
        from arena.ui.tables import build_summary_tables  # the dashboard starts without it

        self._console.print()
        self._console.print(ResultTables(build_summary_tables(result), _MAX_PRINTED_ROW_COUNT))
        for warning in self.state.list_warnings()[:_MAX_PRINTED_WARNING_COUNT]:
            self._print_line(warning)
        for line in map(format_event, self.state.notices.values()):
            if line not in self._printed_lines:
                self._print_line(line)
        if spent := self.state.spent:
            self._print_line(f"Used {spent.tokens:,} tokens{f' and ${spent.usd:,.4f}' if spent.usd else ''}.")
        if names := sorted(file.name for file in result.directory.glob("*.csv")):
            self._print_line(f"Results in {result.directory}: {', '.join(names)}")

    def _print_line(self, line: str | None) -> None:
        """Lines are wrapped on a terminal, and left whole in a file or a pipe."""
        if line:
            self._printed_lines.add(line)
            self._console.print(Text(sanitize_text(line)), soft_wrap=not self._console.is_interactive)
