"""Emits notices and progress from code deep inside a step, to whichever sink the command has set."""

import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .context import get_context, use_context
from .events import Event, Notice, ProgressMade
from .players.plugin_ref import is_plugin_frame

_PROGRESS_INTERVAL_SECONDS = 2.0
_HEARTBEAT_INTERVAL_SECONDS = 15.0


def emit_notice(topic: str, text: str) -> None:
    """Report something that a reader of the results should know. A run records each `text` once."""
    get_context().emit(Notice(topic=topic, text=text))


class Progress:
    """Emits at most every two seconds, so quick work emits nothing. A `total` of 0 is unknown."""

    def __init__(self, task: str, total: int) -> None:
        self.task, self.total = task, total
        self._start_time = self._emit_time = time.monotonic()

    def reached(self, done: int) -> None:
        now = time.monotonic()
        if done and now - self._emit_time >= _PROGRESS_INTERVAL_SECONDS:
            self._emit_time = now
            seconds_left = round((now - self._start_time) / done * max(0, self.total - done))
            event = ProgressMade(task=self.task, done=done, total=self.total, seconds_left=seconds_left)
            get_context().emit(event)


def track[T](items: Sequence[T], task: str) -> Iterator[T]:
    """Yield `items`, and emit the progress of `task`."""
    progress = Progress(task, len(items))
    for done, item in enumerate(items):
        progress.reached(done)
        yield item


@contextmanager
def emit_heartbeats() -> Iterator[None]:
    """Emit the elapsed time after every 15 silent seconds, with the current line of any plug-in."""
    emit, thread_id, stop = get_context().emit, threading.get_ident(), threading.Event()
    start_time = emit_time = time.monotonic()

    def forward_event(event: Event) -> None:
        nonlocal emit_time
        emit_time = time.monotonic()
        emit(event)

    def emit_until_stopped() -> None:
        while not stop.wait(_HEARTBEAT_INTERVAL_SECONDS):
            if time.monotonic() - emit_time >= _HEARTBEAT_INTERVAL_SECONDS:
                task = f"running{_locate_plugin_line(thread_id)}, seconds elapsed"
                emit(ProgressMade(task=task, done=round(time.monotonic() - start_time)))

    threading.Thread(target=emit_until_stopped, daemon=True).start()
    try:
        with use_context(emit=forward_event):
            yield
    finally:
        stop.set()


def _locate_plugin_line(thread_id: int) -> str:
    for frame, line in traceback.walk_stack(sys._current_frames().get(thread_id)):
        if is_plugin_frame(frame):
            return f" {frame.f_code.co_name}() at {Path(frame.f_code.co_filename).name}, line {line}"
    return ""
