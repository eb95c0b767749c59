"""`arena play`, `audit`, `resume` and `watch`."""

import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from arena.core.errors import ArenaError, Halt, redact_secrets
from arena.ui.terminal.printable import sanitize_multiline_text, sanitize_text

from .options import Assignments, parse_assignments
from .runs import format_command, resolve_run_directory

if TYPE_CHECKING:
    import pandas as pd

    from arena.core.outcomes import RoundOutcome
    from arena.game.api import Listener

_MAX_TRACEBACK_COUNT = 3
RunArgument = Annotated[Path | None, typer.Argument(help="A run directory. By default, the latest in runs/.")]
CorpusOption = Annotated[str | None, typer.Option(help="A file, a directory, or a name such as l2r.")]
SeedOption = Annotated[int | None, typer.Option(help="The same seed gives the same results.")]
SeedsOption = Annotated[int | None, typer.Option(help="Play this many seeds, counted up from --seed.")]
SearchOnlyOption = Annotated[
    bool, typer.Option("--search-only", help="Stop after the evader's turn. `arena resume` continues.")
]
OutOption = Annotated[Path | None, typer.Option(help="The run directory. By default, a new one in runs/.")]


def play(
    scenario: Annotated[str, typer.Argument(help="A built-in scenario, or a TOML file.")] = "quickstart",
    detector: Annotated[
        list[str] | None,
        typer.Option(metavar="PLAYER", help="A name or FILE.py:Class. Repeat it for more lanes."),
    ] = None,
    evader: Annotated[
        list[str] | None,
        typer.Option(metavar="PLAYER", help="A name, FILE.py:Class or a run. A tournament takes several."),
    ] = None,
    rounds: Annotated[int | None, typer.Option(help="Rounds after the naive round 0.")] = None,
    seed: SeedOption = None,
    seeds: SeedsOption = None,
    fpr: Annotated[
        float | None, typer.Option(help="Calibrate thresholds to this false-positive rate.")
    ] = None,
    corpus: CorpusOption = None,
    settings: Assignments = None,
    out: OutOption = None,
    search_only: SearchOnlyOption = False,
) -> None:
    """Play a game.

    \f
    The [run directory](runs.md) must be new or empty. The exit status is 0 if every lane finished, 1 after a
    crash, an error or a spent budget, and 130 after Ctrl-C.
    """
    from arena.game import api

    _display_run(
        lambda on_event: api.play(
            scenario,
            detectors=detector,
            evader=evader[0] if evader and len(evader) == 1 else evader,
            rounds=rounds,
            seed=seed,
            seeds=seeds,
            fpr=fpr,
            corpus=corpus,
            settings=parse_assignments(settings),
            out=out,
            search_only=search_only,
            on_event=on_event,
        )
    )


def audit(
    detector: Annotated[
        str, typer.Argument(help="A name, FILE.py:Class, a Hugging Face classifier, or a run's lane.")
    ],
    corpus: CorpusOption = None,
    evader: Annotated[
        str | None, typer.Option(metavar="PLAYER", help="An additional evader to test against.")
    ] = None,
    fpr: Annotated[
        float | None, typer.Option(help="Calibrate thresholds to this FPR. By default, 0.05.")
    ] = None,
    seed: SeedOption = None,
    seeds: SeedsOption = None,
    settings: Assignments = None,
    out: OutOption = None,
) -> None:
    """Find out how a detector fails, and write that as one page.

    \f
    It writes:

    - `report.html`: The page. `arena report RUN` writes it again.
    - `report-figures/`, `report-tables/`: Its figures as SVG, and its tables as CSV and as LaTeX for
      `booktabs`.
    - `audit.csv`: A row for each case and detector, with the share flagged (`value`, `low`, `high`), its
      counts, and any `status`.
    - `cells/NUMBER/`: Each case's game, as a run of its own.

    A case that the corpus cannot play is left out and named. If the detector fails in the first trial on a
    few texts, there is no page. If it crashes in a case, the page says so first, and the exit status is 1.
    After Ctrl-C or a spent budget, the page has the cases played so far.
    """
    from arena.game import api
    from arena.ui.audit import build_detector_lane

    _display_run(
        lambda on_event: api.play(
            "audit",
            detectors=build_detector_lane(detector),
            evader=evader,
            seed=seed,
            seeds=seeds,
            fpr=fpr,
            corpus=corpus,
            settings=parse_assignments(settings),
            out=out,
            on_event=on_event,
        )
    )


def resume(
    run: RunArgument = None,
    rounds: Annotated[int | None, typer.Option(help="Extend it to this total of rounds.")] = None,
    trust: Annotated[
        bool, typer.Option("--trust", help="Use the plug-in files, commands and services that it names.")
    ] = False,
    settings: Assignments = None,
    search_only: SearchOnlyOption = False,
) -> None:
    """Continue a game from its last finished step.

    \f
    A lane that crashed is tried again. The command refuses a changed corpus, a second writer, and a directory
    with links in it, and says if a plug-in file or a package has changed. `--set` can change only
    `budget.usd` and `budget.tokens`. `--rounds` is refused if it would change round 0, as for `drift` without
    `periods`, or if the corpus has too few groups left for more fresh batches.
    """
    from arena.game import api
    from arena.runs.run import Run

    run = resolve_run_directory(run)
    if not trust and sys.stdin.isatty() and (resources := Run(run).list_untrusted_resources()):
        trust = typer.confirm(
            f"Resuming uses {sanitize_text(', '.join(resources))}. Do you trust this run?", abort=True
        )
    _display_run(
        lambda on_event: api.resume(
            run,
            rounds=rounds,
            trust=trust,
            settings=parse_assignments(settings),
            search_only=search_only,
            on_event=on_event,
        )
    )


def watch(
    run: RunArgument = None,
    speed: Annotated[
        float,
        typer.Option(min=0, help="Replay a run that has ended: 1 is real time, and 0 opens at the end."),
    ] = 0,
) -> None:
    """Browse a run in the dashboard, while it is played or afterwards.

    \f
    [The dashboard](cli.md#the-dashboard) stays open until `q`, and the result tables are then printed. A pipe
    gets the run's plain lines, until the run ends.
    """
    from arena.core.events import Finished, Halted
    from arena.core.files import is_locked, report_as_damaged
    from arena.runs.result import load_run
    from arena.ui.terminal.display import RunDisplay, supports_dashboard

    directory, display = resolve_run_directory(run), RunDisplay()
    if not (directory / "run.json").is_file():
        raise ArenaError(f"{directory} is not a run directory: it has no run.json.")
    with report_as_damaged(directory):
        if supports_dashboard():
            from arena.ui.dashboard.app import browse_run

            display.state, status = browse_run(directory, speed)
            if status:
                raise typer.Exit(status)
        else:
            display.follow_log(directory)
        display.print_results(result := load_run(directory))
    if isinstance(end := display.state.end, Finished):
        _suggest_report(directory)
    elif not is_locked(result.run.lock_file):
        reason = f" {end.reason}" if isinstance(end, Halted) else ""
        _print_error(f"The run has stopped.{reason} To continue: {format_command('resume', directory)}")


def _display_run(play_run: Callable[[Listener], pd.DataFrame]) -> None:
    """Call `play_run` with the display's listener, then print the results, or why the run stopped."""
    from arena.core.events import Halted, SweepStarted
    from arena.runs.result import load_run
    from arena.ui.terminal.display import INTERRUPTED_STATUS, RunDisplay

    display, stop = RunDisplay(), None
    try:
        with display.open_listener() as on_event:
            crashes = play_run(on_event).attrs["crashed"]
    except (KeyboardInterrupt, Halt) as error:
        stop = error
    except ArenaError as error:
        _print_tracebacks(display.state.outcomes.values(), None if display.directory else error.__cause__)
        raise
    directory, start = display.directory, display.state.start
    is_audit = isinstance(start, SweepStarted) and start.audit
    if stop:
        message = f"Stopped: {stop}" if isinstance(stop, Halt) else "Stopped."
        _print_error(
            f"{message} To continue: {format_command('resume', directory)}" if directory else message
        )
        if directory and is_audit:
            _write_page(directory)
        raise typer.Exit(1 if isinstance(stop, Halt) else INTERRUPTED_STATUS)
    assert directory
    display.print_results(load_run(directory))
    _print_tracebacks(display.state.outcomes.values())
    if isinstance(end := display.state.end, Halted):
        _print_error(f"{end.reason} To continue: {format_command('resume', directory)}")
    elif is_audit:
        _write_page(directory)
    else:
        _suggest_report(directory)
    if crashes:
        raise typer.Exit(1)


def _write_page(directory: Path) -> None:
    from arena.ui.report import report

    typer.echo(sanitize_text(f"Wrote {report(directory)}"))


def _suggest_report(directory: Path) -> None:
    typer.echo(sanitize_text(f"For the figures: {format_command('report', directory)}"))


def _print_error(message: str) -> None:
    typer.echo(sanitize_text(message), err=True)


def _print_tracebacks(outcomes: Iterable[RoundOutcome], setup_error: BaseException | None = None) -> None:
    """Print those of the first few distinct crashes, and of `setup_error` if a plug-in's method raised it."""
    from arena.core.players.plugin_ref import is_plugin_frame

    tracebacks = {o.traceback.strip().rpartition("\n")[2]: o.traceback for o in outcomes if o.traceback}
    frames = traceback.walk_tb(setup_error.__traceback__ if setup_error else None)
    if any(is_plugin_frame(frame) and "self" in frame.f_locals for frame, _ in frames):
        tracebacks[""] = "".join(traceback.format_exception(setup_error))
    for text in list(tracebacks.values())[:_MAX_TRACEBACK_COUNT]:
        typer.echo(sanitize_multiline_text(redact_secrets(text)))
