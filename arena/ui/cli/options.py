"""Options and helpers that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from arena.core.context import use_context
from arena.ui.terminal.printable import sanitize_text

Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting. Repeat it for more.")
]


def parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    from arena.core.settings import parse_assignment

    return dict(map(parse_assignment, assignments or []))


@contextmanager
def print_progress_to_stderr() -> Iterator[None]:
    from arena.core.events import Event
    from arena.core.progress import emit_heartbeats
    from arena.ui.terminal.log_lines import format_event

    printed_lines = set()

    def print_event(event: Event) -> None:
        if (line := format_event(event)) and line not in printed_lines:
            printed_lines.add(line)
            typer.echo(sanitize_text(line), err=True)

    with use_context(emit=print_event), emit_heartbeats():
        yield
