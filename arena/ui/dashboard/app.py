"""The Textual application: polling, the status line, and the keys that work on every screen."""

import asyncio
import gc
import os
import signal
import time
from importlib.resources import files
from pathlib import Path
from typing import ClassVar

from rich.console import Group
from rich.text import Text
from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.widgets import Static

from arena.core.errors import ArenaError
from arena.core.events import Finished, GameStarted
from arena.runs.result import RunResult
from arena.ui.terminal.display import INTERRUPTED_STATUS, POLL_INTERVAL_SECONDS, decode_output
from arena.ui.terminal.formatters import format_count, format_duration, format_spending
from arena.ui.terminal.log_lines import format_event
from arena.ui.terminal.state import RunState
from arena.ui.terminal.tables import ResultTables

from .feed import RunFeed
from .renderers import make_text, render_section
from .scoreboard import ScoreboardScreen
from .screens import PageScreen, RunScreen

_BROWSING_TIMEOUT_SECONDS = 20
_MAX_LOG_LINES, _MAX_TABLE_ROW_COUNT, _MAX_OUTPUT_BYTES = 500, 300, 20_000
_PROGRESS_BAR_WIDTH = 10


def browse_run(
    directory: Path, replay_speed: float = 0, output_file: Path | None = None
) -> tuple[RunState, int]:
    """Show the dashboard until it closes, and return the run's state and the exit status."""
    gc.disable()  # a large sweep's log becomes a million objects, and none is garbage
    try:
        feed = RunFeed(directory)
    finally:
        gc.freeze()
        gc.enable()
    if output_file and not feed.is_running:  # the game ended before its dashboard could start
        return feed.state, 0
    if replay_speed and not feed.is_running:
        feed.start_replay(replay_speed)
    dashboard = Dashboard(feed, output_file)
    dashboard.run()
    feed.finish_replay()
    return feed.state, dashboard.return_code or 0


class Dashboard(App[None]):
    """Shows the run of `feed`.

    Args:
        output_file: The captured output of the parent process, if that plays the run. The dashboard then
            exits when the run ends, unless the user is browsing.
    """

    TITLE = "Arena"
    CSS_PATH = "dashboard.tcss"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark,f1", "show_help", "Help", key_display="?"),
        Binding("q", "quit", "Close"),
        Binding("t", "show_tables", show=False),
        Binding("l", "show_log", show=False),
        Binding("r", "toggle_replay", show=False),
        Binding("ctrl+c", "interrupt_run", show=False, priority=True),
        Binding("ctrl+z", "suspend_job", show=False, priority=True),
    ]

    def __init__(self, feed: RunFeed, output_file: Path | None = None) -> None:
        super().__init__()
        self.feed, self._output_file = feed, output_file
        self._scoreboard = ScoreboardScreen(feed)
        self._parent_pid, self._input_time = os.getppid(), float("-inf")
        self._exits_with_run = output_file is not None
        self.animation_level = "none"

    def get_default_screen(self) -> ScoreboardScreen:
        return self._scoreboard

    def on_load(self) -> None:
        """Restore the terminal on SIGTERM. This runs before the terminal is put in raw mode."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)

    def on_mount(self) -> None:
        self.set_interval(POLL_INTERVAL_SECONDS, self.poll_run)
        self.screen_change_signal.subscribe(self, lambda _: self.call_after_refresh(self._refresh_status))
        self.call_after_refresh(self._refresh_status)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown | events.MouseScrollDown | events.MouseScrollUp):
            self._input_time, self._scoreboard.follows_run = time.monotonic(), False
        await super().on_event(event)

    def poll_run(self) -> None:
        try:
            has_changed = self.feed.poll()
        except ArenaError as error:
            self.exit(return_code=1, message=make_text(f"Error: {error}"))
            return
        if self._output_file and os.getppid() != self._parent_pid:
            self.exit()
        if self._exits_with_run and not self.feed.is_running:
            self._exits_with_run = False
            if (
                len(self.screen_stack) == 1
                and time.monotonic() - self._input_time > _BROWSING_TIMEOUT_SECONDS
            ):
                self.exit()
            self.notify("The run has ended. Press q to print its results.")
        if has_changed and isinstance(self.screen, RunScreen):
            self.screen.refresh_data()
        self._refresh_status()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "pop_screen" or len(self.screen_stack) > 1

    def action_interrupt_run(self) -> None:
        self.exit(return_code=INTERRUPTED_STATUS)

    def action_suspend_job(self) -> None:
        """The terminal is in raw mode, so it does not send Ctrl-Z's signal to the process group itself."""
        with self.suspend():  # restores the terminal before the shell takes it
            os.killpg(os.getpgrp(), signal.SIGSTOP)

    def action_toggle_replay(self) -> None:
        if self.feed.is_replaying:
            self.feed.finish_replay()
        elif not self.feed.is_running and self.screen is self._scoreboard:
            self.feed.start_replay()
        self._scoreboard.follows_run = True
        self._scoreboard.refresh_data()

    def action_show_help(self) -> None:
        text = Text(files(__package__).joinpath("help.txt").read_text(encoding="utf-8"))
        text.highlight_regex(r"(?m)^\S.*$", "bold cyan")
        self._open_page(PageScreen(self.feed, "Help", lambda: text))

    def action_show_tables(self) -> None:
        def render_page() -> ResultTables:
            from arena.ui.tables import build_tables

            return ResultTables(build_tables(RunResult(self.feed.run)), _MAX_TABLE_ROW_COUNT)

        self._open_page(PageScreen(self.feed, "Result tables", render_page))

    def action_show_log(self) -> None:
        self._open_page(PageScreen(self.feed, "Log", self._render_log, is_live=True))

    def _open_page(self, page: PageScreen) -> None:
        """Close the page instead if it is already open."""
        if isinstance(self.screen, PageScreen) and self.screen.heading == page.heading:
            self.pop_screen()
        else:
            self.push_screen(page)

    def _render_log(self) -> Group:
        state, output = self.feed.state, b""
        if self._output_file:
            with self._output_file.open("rb") as file:
                file.seek(max(0, self._output_file.stat().st_size - _MAX_OUTPUT_BYTES))
                output = file.read()
        about = state.start.about if isinstance(state.start, GameStarted) else {}
        sections = {
            "Players": "\n".join(f"{name}: {summary}" for name, summary in about.items()),
            "Estimate": state.start.estimate if state.start else None,
            "Events": "\n".join(self.feed.log_lines[-_MAX_LOG_LINES:]),
            "Notices": "\n".join(filter(None, map(format_event, list(state.notices.values())))),
            "Output of plug-ins": decode_output(output),
        }
        return Group(*(render_section(title, body) for title, body in sections.items()))

    def _refresh_status(self) -> None:
        status = self._render_status()
        for widget in self.screen.query("#status").results(Static):
            if widget.content != status:
                widget.update(status, layout=False)

    def _render_status(self) -> Text:
        feed, state = self.feed, self.feed.state
        if not state.start:
            return Text("starting" if feed.is_running else "stopped")
        now = time.time() if feed.is_running else state.time
        is_finished = isinstance(state.end, Finished)
        share = 1 if is_finished else state.compute_completed_share()
        if feed.is_running or feed.is_replaying:
            seconds_left = state.estimate_seconds_left(now)
            phase = "running" if seconds_left is None else f"{format_duration(seconds_left)} left"
        else:
            phase = "finished" if is_finished else "stopped"
        spent = feed.get_spending()
        parts = [
            f"{share:.0%}"
            if isinstance(state.start, GameStarted)
            else f"{len(state.cells)}/{state.start.cells} games",
            format_duration(now - state.start.time),
            "replay (r skips)" if feed.is_replaying else phase,
            format_spending(spent.usd, spent.tokens, state.start.budget) or "$0 spent",
            state.notices and f"{format_count(len(state.notices), 'notice')} (l)",
            state.progress and format_event(state.progress),
            getattr(state.end, "reason", None),
        ]
        filled = round(share * _PROGRESS_BAR_WIDTH)
        bar = ("━" * filled, "cyan"), ("─" * (_PROGRESS_BAR_WIDTH - filled), "dim")
        return Text.assemble(*bar, " ", make_text(" · ".join(str(part) for part in parts if part)))
