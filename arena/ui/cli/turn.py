"""`arena turn` and `arena mcp`: an external agent's commands."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from arena.core.errors import ArenaError
from arena.models.sandbox.inside.client import read_candidate, read_texts
from arena.runs.turn_client import TurnReply, send_command, wait_for_brief
from arena.ui.terminal.printable import sanitize_text

app = typer.Typer(help="Play the turn of `--evader external`.", no_args_is_help=True)

RunArgument = Annotated[Path, typer.Argument(help="The directory of a run whose evader is `external`.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@app.command("brief")
def print_brief(
    run: RunArgument,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Wait this long for the next turn.")
    ] = 0,
    as_json: JsonOption = False,
) -> None:
    """Print the task, the validation texts, the trials so far and the budget left."""
    _print_reply(wait_for_brief(run, wait), as_json)


@app.command("trial")
def run_trial(
    run: RunArgument,
    file: Annotated[Path, typer.Argument(help="A prompt (.txt, .md), rules (.json) or a strategy (.py).")],
    note: Annotated[str, typer.Option(help="What this tries, and what the last trial showed.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Run a candidate. Repeating it costs nothing, and prints its result again after a disconnect."""
    _print_reply(send_command(run, "trial", **_read_file(read_candidate, file), note=note), as_json)


@app.command("score")
def score_texts(
    run: RunArgument,
    file: Annotated[Path, typer.Argument(help="One text a line, or a .json list of texts.")],
    as_json: JsonOption = False,
) -> None:
    """Print P(human) for each text, at one query a text."""
    _print_reply(send_command(run, "score", texts=_read_file(read_texts, file)), as_json)


@app.command("submit")
def submit_trial(
    run: RunArgument,
    trial: Annotated[int, typer.Argument(help="The index of the trial to play.")],
    note: Annotated[str, typer.Option(help="Your conclusions. Later rounds' briefs show them.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Play a trial's candidate as this round's move, and end the turn."""
    _print_reply(send_command(run, "submit", trial=trial, note=note), as_json)


def serve_mcp(run: RunArgument) -> None:
    """Serve the turns of `--evader external` to an MCP client, over stdio."""
    from arena.ui.mcp_server import create_server

    create_server(run.resolve()).run("stdio")


def _read_file[T](read: Callable[[Path], T], file: Path) -> T:
    try:
        return read(file)
    except (OSError, ValueError) as error:
        raise ArenaError(f"Cannot read {file}: {getattr(error, 'strerror', error)}") from error


def _print_reply(reply: TurnReply, as_json: bool) -> None:
    typer.echo(json.dumps(reply.data) if as_json else "\n".join(map(sanitize_text, reply.text.split("\n"))))
