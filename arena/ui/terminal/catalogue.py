"""Renders a section of `arena list`."""

from collections.abc import Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from arena.game.kit.catalogue import Entry

from .printable import sanitize_text


def render_section(title: str, entries: Sequence[Entry]) -> list[RenderableType]:
    table = Table(box=None, show_header=False)
    table.add_column(style="cyan", no_wrap=True, min_width=22)
    table.add_column(overflow="fold")
    for entry in entries:
        lines = [
            (entry.summary, "red" if entry.broken else ""),
            (f"needs {', '.join(entry.needs)}" if entry.needs else "", "yellow"),
            ("  ".join(entry.settings), "dim"),
        ]
        details = Text("\n").join(Text(sanitize_text(text), style) for text, style in lines if text)
        table.add_row(Text(sanitize_text(entry.name)), details)
    return [Text(title, "bold"), table if entries else Text("\n none"), ""]
