"""The report of `arena data inspect`, and the list of corpora."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich.console import RenderableType
from rich.text import Text

from arena.core.players.plugin_ref import get_entry_points
from arena.data.inspection import Inspection
from arena.data.named import CORPORA

from .formatters import format_count
from .tables import render_plain_table

_MIN_SHORTCUT_AUC = 0.7  # an AUC from which one kind of feature does much of a detector's work


def render_corpus_list() -> RenderableType:
    lines = [f"{name}: installed" for name in sorted(get_entry_points("corpus"))]
    for corpus in (entry.select_variant() for entry in CORPORA.values()):
        state = "cached" if corpus.file.exists() else f"{corpus.size} to download"
        lines.append(f"{corpus.name}: {corpus.summary} ({corpus.licence}; {state})")
    return Text("\n".join(lines))


def render_inspection(inspection: Inspection) -> Iterator[RenderableType]:
    counts = [
        [f"{column}={value}".removesuffix("="), *row]
        for (column, value), *row in _list_rows(inspection.counts)
    ]
    yield render_plain_table(["texts", "human", "ai"], counts)
    groups = format_count(inspection.groups, "group")
    yield f"\n{groups}, of which {inspection.paired_groups:,} have both labels."
    if not inspection.paired_groups:
        yield "If the AI texts were made from the human ones, give each pair a shared `group`."
    yield f"In more than one group: {format_count(inspection.repeats, 'text')}."
    if inspection.joins:
        yield f"As in a game, {inspection.joins}"
    yield f"With both labels: {format_count(inspection.contradictions, 'text')}.\n"
    headings = [f"{label}\n{state}" for state, label in map(tuple, inspection.marks.columns)]
    yield render_plain_table(
        ["\ntexts with", *headings],
        [[n, *(f"{s:.1%}" for s in row)] for n, *row in _list_rows(inspection.marks)],
    )
    if inspection.shortcuts.empty:
        yield "\nShortcuts are measured only with ten groups of each label."
        return
    yield ""
    aucs = [[name, *(f"{auc:.2f}" for auc in row)] for name, *row in _list_rows(inspection.shortcuts)]
    yield render_plain_table(["AUC from this alone", *inspection.shortcuts.columns], aucs)
    if shortcuts := list(inspection.shortcuts.index[inspection.shortcuts["cleaned"] >= _MIN_SHORTCUT_AUC]):
        yield f"\nEven after cleaning, a detector can exploit: {', '.join(shortcuts)}."


def _list_rows(table: pd.DataFrame) -> list[tuple[Any, ...]]:
    return list(table.itertuples(name=None))
