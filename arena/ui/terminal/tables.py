"""Renders tables for a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from .printable import sanitize_text

if TYPE_CHECKING:
    from arena.ui import tables

_MAX_WORD_WIDTH = 20
_TONE_STYLES = {"": "", "good": "green", "warning": "yellow", "bad": "red", "muted": "dim"}


def render_plain_table(
    headings: Sequence[object], rows: Iterable[Sequence[object]], label_column_count: int = 1
) -> Table:
    """The first `label_column_count` columns are names, and the others figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for index, heading in enumerate(headings):
        is_figure = index >= label_column_count
        table.add_column(
            Text(sanitize_text(heading)),
            justify="right" if is_figure else "left",
            overflow="fold",
            no_wrap=is_figure,
        )
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(sanitize_text(cell)) for cell in row))
    return table


@dataclass(frozen=True)
class ResultTables:
    """Each of `tables`, with its title and note, and at most `max_row_count` of its rows."""

    tables: Sequence[tables.Table]
    max_row_count: int

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in self.tables:
            rows = table.rows[: self.max_row_count]
            yield Text(table.title, "bold")
            yield from _fit_columns(table.columns, rows, options.max_width)
            if omitted_count := len(table.rows) - len(rows):
                yield Text(f"and {omitted_count:,} more rows, which the run's CSV files have")
            yield Text(table.note + "\n" if table.note else "", "dim")


def _fit_columns(headings: list[str], rows: list[list[tables.Cell]], max_width: int) -> Iterator[Table]:
    """Wrap cells between words. Columns that still do not fit go to another table with the same labels."""
    columns = list(zip(*rows, strict=True))
    min_widths, max_widths = [], []
    for heading, cells in zip(headings, columns, strict=True):
        words = " ".join([heading, *(cell.text for cell in cells)]).split()
        min_widths.append(min(_MAX_WORD_WIDTH, max(map(cell_len, words), default=0)))
        max_widths.append(max(min_widths[-1], *(cell_len(cell.text) for cell in cells)))
    label_count = next((i for i, cells in enumerate(columns) if any(cell.estimate for cell in cells)), 1)
    groups = [list(range(label_count))]
    for index in range(label_count, len(columns)):
        if sum(min_widths[i] + 1 for i in groups[-1]) + min_widths[index] > max_width:
            groups.append(list(range(label_count)))
        groups[-1].append(index)
    for group in groups:
        widths = {index: max_widths[index] for index in group}
        for _ in range(sum(widths.values()) + len(group) - 1 - max_width):
            widths[max(group, key=lambda i: (widths[i] > min_widths[i], widths[i]))] -= 1
        table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
        for index, width in widths.items():
            table.add_column(Text(headings[index]), width=max(1, width), overflow="fold")
        if sum(widths.values()) + 2 * len(group) <= max_width:
            table.padding = 0, 1, 0, 0
        for row in rows:
            table.add_row(*(Text(row[index].text, _TONE_STYLES[row[index].tone]) for index in group))
        yield table
