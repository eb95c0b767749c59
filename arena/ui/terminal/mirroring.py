"""Progress of `arena data mirror`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from arena.core.context import use_context
from arena.core.events import Event, Notice
from arena.data.mirror import MirrorCounts

from .log_lines import format_event
from .printable import sanitize_text


@contextmanager
def show_mirror_progress() -> Iterator[Callable[[MirrorCounts], None]]:
    """A bar on a terminal, and elsewhere a line for each batch and each half minute."""
    console = Console(stderr=True)
    text_column = TextColumn("{task.description}  {task.fields[batch]}", markup=False)
    columns = SpinnerColumn(), BarColumn(bar_width=20), text_column
    bar = Progress(*columns, console=console, disable=not console.is_terminal)
    task = bar.add_task("reading the source", total=None, batch="")
    started = time.monotonic()
    kept_history: list[int] = []
    printed: set[str | float] = set()

    def show_counts(mirror_counts: MirrorCounts) -> None:
        if mirror_counts.estimate and not kept_history:
            console.print(mirror_counts.estimate, soft_wrap=True, markup=False)
        kept_history.append(mirror_counts.kept)
        line = f"{mirror_counts.kept}/{mirror_counts.target_count} mirrors"
        if new_count := mirror_counts.kept - kept_history[0]:
            seconds_left = (
                (time.monotonic() - started) / new_count * (mirror_counts.target_count - mirror_counts.kept)
            )
            line += f", {timedelta(seconds=round(seconds_left))} left"
        if mirror_counts.rejected:
            line += "; rejected: " + ", ".join(
                f"{n} {reason}" for reason, n in mirror_counts.rejected.most_common()
            )
        bar.update(
            task,
            description=sanitize_text(line),
            completed=mirror_counts.kept,
            total=mirror_counts.target_count,
            batch="",
        )
        if not console.is_terminal:
            console.print(sanitize_text(line), soft_wrap=True, markup=False)

    def report_event(event: Event) -> None:
        line = sanitize_text(format_event(event))
        key = line if isinstance(event, Notice) else time.monotonic() // 30
        if not isinstance(event, Notice) and console.is_terminal:
            bar.update(task, batch=line)
        elif key not in printed:
            printed.add(key)
            console.print(line, soft_wrap=True, markup=False)

    with bar, use_context(emit=report_event):
        yield show_counts
