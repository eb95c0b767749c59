"""The `arena` command. Its modules import the rest of Arena only when a command runs."""

import atexit
import gc
import io
import sys

import typer

from arena.core.errors import ArenaError
from arena.ui.terminal.printable import sanitize_text

from . import analysis, data, detect, game, kit, turn

app = typer.Typer(
    help="Play the arms race between AI-text detectors and those who evade them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(game.play)
app.command()(game.audit)
app.command()(game.resume)
app.command()(game.watch)
app.command()(analysis.report)
app.command()(analysis.compare)
app.command()(detect.detect)
app.command("mcp")(turn.serve_mcp)
app.command("list")(kit.list_catalogue)
app.command("new")(kit.create_plugin)
app.command("check")(kit.check_plugin)
app.add_typer(turn.app, name="turn")
app.add_typer(data.app, name="data")


def main() -> None:
    atexit.register(gc.freeze)  # skips a full garbage collection at exit
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a text may have characters that the locale lacks
    try:
        app()
    except (ArenaError, OSError) as error:
        print(f"Error: {sanitize_text(error)}", file=sys.stderr)
        sys.exit(1)
