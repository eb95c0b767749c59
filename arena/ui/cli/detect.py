"""`arena detect`."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from arena.ui.terminal.detection import format_summary
from arena.ui.terminal.printable import sanitize_text

from .options import Assignments, parse_assignments, print_progress_to_stderr

_MAX_NAMED_COUNT = 10


@contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Redirect file descriptor 1 too, so that no plug-in or subprocess corrupts `--json`."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def detect(
    file: Annotated[str, typer.Argument(help="The texts to score: a file, a directory or a corpus's name.")],
    human: Annotated[str | None, typer.Option(help="Known human texts of the same kind.")] = None,
    ai: Annotated[str | None, typer.Option(help="Known AI texts.")] = None,
    adapt_on: Annotated[str | None, typer.Option(help="Adapt on these texts instead of FILE.")] = None,
    detector: Annotated[
        str | None, typer.Option(help="A name, FILE.py:Class, or a run's lane. By default adaptive.")
    ] = None,
    fpr: Annotated[float | None, typer.Option(help="The false-positive rate; by default 0.01.")] = None,
    settings: Assignments = None,
    out: Annotated[Path | None, typer.Option(help="Write each text's score and verdict to this CSV.")] = None,
    passages: Annotated[Path | None, typer.Option(help="Write each passage's score to this CSV.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write the findings to this HTML page.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Run a detector on your own texts.

    \f
    `--set` takes `detector.KEY`, `seed`, `clean`, `read.*`, `budget.usd` and `budget.tokens`. A labelled
    corpus can be given as both `--human` and `--ai`, and each takes its own rows. Repeated known texts count
    once. If they include over 90% of FILE's texts, those are not counted as known, provided that enough
    others remain. A detector that scores the known AI texts below the known human ones is refused, but one
    that learns only from FILE, as `pu` does, gets a caution and no AI share.

    - `--out` has `id, score, flagged, verdict` for each row of FILE. `read.columns.id` picks the ids.
    - `--passages` has `id, start, end, score, flagged`, with character offsets in the text as given. Only a
      flagged text has flagged passages. A notice names the flagged texts in which none stands out.
    - `--report` is one self-contained page, with the summary, the unusual groups, and up to 1,000 flagged
      texts with their passages marked.

    An existing file is replaced only if it is an earlier result. An id that a spreadsheet would run as a
    formula gets a leading `'`. `--json` prints one object, and everything else goes to standard error:

    - `texts`, `scored`, `flagged`, `unusual`, `unscored`: Counts.
    - `flagged_low`, `flagged_high`: The flagged share's 95% interval.
    - `ai_share`, `ai_share_low`, `ai_share_high`: The share of FILE's different texts that are AI. Repeats
      count once, and so do near copies. The low end is above 0 only
      if there are more flags than chance explains. Unusual texts count as human at the low end, and as AI at
      the high end. The high end is 100% if a detector with no labelled AI text finds none. All three are null
      without known humans, for under five texts, or if all scores are equal.
    - `unusual_groups`: For each, its `marks`, the number of `texts`, and the ids to `look_at`.
    - `mislabelled_human`, `mislabelled_ai`: The ids of the known texts that score like the other label.
    - `notices`: The rows and files that were left out, and other warnings.
    - `withheld`, `caution`: Whether all flags are withheld, and the detector's warning, or null.
    - `detector`, `threshold`, `min_words`, `usd`: The detector, its threshold and length limit, and the cost.
    - `fpr`, `calibration`, `calibration_texts`, `calibration_flagged`: Given with `--human`.
    """
    from arena.ui.detect import detect

    with _redirect_stdout_to_stderr(), print_progress_to_stderr():
        result = detect(
            file,
            human=human,
            ai=ai,
            adapt_on=adapt_on,
            detector=detector,
            fpr=fpr,
            settings=parse_assignments(settings),
            out=out,
            passages=passages,
            report=report,
        )
    if as_json:
        return typer.echo(json.dumps(result.attrs))
    out_line = f"Each text's verdict: {out}" if out else "Pass --out FILE.csv for each text's verdict."
    if out and result.id.iloc[0] == "row-1":
        out_line += " (--set read.columns.id=HEADING gives the rows your own names)"
    files = [f"{what}: {path}" for what, path in (("Passages", passages), ("Report", report)) if path]
    first, *rest = format_summary(result.attrs)
    flagged = result.id[result.flagged]
    named = [f"Flagged: {', '.join(map(str, flagged))}."] if 0 < len(flagged) <= _MAX_NAMED_COUNT else []
    return typer.echo("\n".join(map(sanitize_text, [first, *named, *rest, out_line, *files])))
