"""`arena new`, `arena check` and `arena list`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from arena.core.errors import make_unknown_name_error
from arena.ui.terminal.printable import sanitize_text

from .options import Assignments, parse_assignments, print_progress_to_stderr
from .runs import get_run_status, list_local_runs

_LISTED_RUN_COUNT = 10


def create_plugin(
    kind: Annotated[str, typer.Argument(help="detector, backbone, evader, humanizer or researcher.")],
    name: Annotated[str, typer.Argument(help="The file to write is NAME.py.")],
) -> None:
    """Write a working player from a template."""
    from arena.game.kit.scaffold import write_template

    player, command = write_template(kind, name)
    typer.echo(
        sanitize_text(f"Wrote {player}. Try:")
        + f"\n  {sanitize_text(command)}\n  arena check {sanitize_text(player)}"
    )


def check_plugin(
    plugin: Annotated[str, typer.Argument(help="A name or FILE.py:Class.")],
    kind: Annotated[str | None, typer.Option(help="Needed only where the name could be several.")] = None,
    corpus: Annotated[str, typer.Option(help="Check on texts of this corpus.")] = "starter",
    settings: Assignments = None,
) -> None:
    """Check that a player keeps its contract.

    \f
    The exit status is 1 if a check fails. `--set` takes the player's settings and `read.*`.

    - `methods`: A detector's `fit` does not expect labels.
    - `shape`: A detector gives a number for each text, odd ones too, and a humanizer a text. An evader or
      researcher gives a move that the referee admits, with some rewrite that is not empty.
    - `direction`: A detector's AUC is not under 0.3.
    - `determinism`: Two copies with one seed agree.
    - `row order`: Scores and rewrites agree when the texts come alone or reversed.
    - `save and load`: Scores agree afterwards, and nothing is a pickle.
    - `passages`: They lie inside their text.
    - `memory`: It is data, and a new instance continues from it.
    - `labels`, `queries`: A detector keeps within 1 label, and a humanizer within 0 and 1 queries a text.
    - `budget`: A paid player stops at a cap of 0, and an evader keeps within 0 and 10 queries.

    A backbone is checked as a detector is.
    """
    from arena.game.kit import conformance

    def print_result(name: str, outcome: str, detail: str) -> None:
        typer.echo(sanitize_text(f"{name:<14} {outcome}{detail and ': '}{detail}"))

    try:
        with print_progress_to_stderr():
            conformance.check(
                plugin, kind=kind, settings=parse_assignments(settings), corpus=corpus, on_result=print_result
            )
    except conformance.CheckFailed:
        raise typer.Exit(1) from None


def list_catalogue(
    only: Annotated[
        str | None, typer.Argument(help="One section, such as detectors, scenarios or runs.")
    ] = None,
) -> None:
    """Show the players with their settings and needs, the scenarios, and the latest runs."""
    from rich.console import Console

    from arena.core.players.plugin_ref import KINDS
    from arena.data.named import CORPORA
    from arena.game.kit.catalogue import Entry, list_players, list_scenarios
    from arena.ui.terminal.catalogue import render_section

    sections: dict[str, Callable[[], list[Entry]]] = {
        f"{kind}s": partial(list_players, kind) for kind in KINDS
    }
    sections["scenarios"] = list_scenarios
    sections["runs"] = lambda: [
        Entry(str(run), get_run_status(run)) for run in list_local_runs()[-_LISTED_RUN_COUNT:]
    ]
    sections["corpora"] = lambda: [Entry(name, f"{c.summary} {c.licence}.") for name, c in CORPORA.items()]
    if only and only not in sections:
        raise make_unknown_name_error("section", only, sections)
    for name in [only] if only else sections:
        Console().print(*render_section(name.capitalize(), sections[name]()))
