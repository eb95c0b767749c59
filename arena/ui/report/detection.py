"""`arena detect --report`: one self-contained page."""

from pathlib import Path
from string import punctuation, whitespace

import pandas as pd
from jinja2 import Environment, PackageLoader

from arena.core.files import write_atomically
from arena.eval.detect.run import Detection
from arena.ui.terminal.detection import LABELLING_ADVICE, format_summary
from arena.ui.terminal.printable import sanitize_text

_MAX_TEXT_COUNT, _MAX_ID_COUNT = 1000, 500


def write_detection_page(path: Path, detection: Detection) -> None:
    rows, marked = detection.rows, detection.passages[detection.passages.flagged.astype(bool)]
    flagged = rows[rows.flagged].sort_values("score", ascending=False, kind="stable")[:_MAX_TEXT_COUNT]
    groups = [
        group
        | {
            "samples": members[members.id.isin(group["look_at"])][: len(group["look_at"])].itertuples(),
            "ids": _format_ids(members),
        }
        for group in detection.summary["unusual_groups"]
        for members in [rows[rows.marks == group["marks"]]]
    ]
    templates = Environment(loader=PackageLoader("arena.ui.report"), autoescape=True, trim_blocks=True)
    templates.filters["line"] = sanitize_text
    templates.filters["text"] = lambda text: "\n".join(
        map(sanitize_text, text.replace("\r\n", "\n").split("\n"))
    )
    page = templates.get_template("detection.html").render(
        summary=detection.summary,
        sentences=format_summary(detection.summary, lists_groups=False),
        labelling_advice=LABELLING_ADVICE,
        groups=groups,
        flagged=[
            (row, _split_at_passages(str(row.text), marked[marked.index == row.Index]))
            for row in flagged.itertuples()
        ],
        unscored=_format_ids(rows[rows.verdict == "unscored"]) if detection.summary["scored"] else "",
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def _format_ids(rows: pd.DataFrame) -> str:
    return ", ".join(map(str, rows.id[:_MAX_ID_COUNT])) + (" and more" if len(rows) > _MAX_ID_COUNT else "")


def _split_at_passages(text: str, passages: pd.DataFrame) -> list[str]:
    """Return alternately unmarked and marked parts of `text`. Adjacent `passages` are merged.

    A passage that spans all of `text` is not marked, as it localises nothing.
    """
    edges = [0]
    for start, end in zip(passages.start, passages.end, strict=True):
        if len(edges) > 1 and not text[edges[-1] : start].strip():
            edges[-1] = max(edges[-1], end)
        else:
            edges += [start, end]
    parts = [text[start:end] for start, end in zip(edges, [*edges[1:], len(text)], strict=True)]
    return (
        [text] if len(passages) == 1 and not (parts[0] + parts[2]).strip(punctuation + whitespace) else parts
    )
