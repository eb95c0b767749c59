"""`arena data`: commands for corpora."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import Assignments, parse_assignments, print_progress_to_stderr

if TYPE_CHECKING:
    import pandas as pd

CorpusArgument = Annotated[str, typer.Argument(help="A file, a directory, or a name such as starter or l2r.")]
Destination = Annotated[Path, typer.Option(help="The corpus to write: .parquet or .jsonl.")]

app = typer.Typer(help="Get, inspect, import, mirror and export corpora.", no_args_is_help=True)


@app.command("get")
def get_corpus(
    name: Annotated[str | None, typer.Argument(help="Such as l2r. Leave it out for a list.")] = None,
) -> None:
    """Download a public corpus from its authors, and show its licence and citation."""
    from arena import data
    from arena.data.named import CORPORA

    if name is None:
        from rich.console import Console

        from arena.ui.terminal.inspection import render_corpus_list

        return Console(highlight=False).print(render_corpus_list())
    with print_progress_to_stderr():
        file = data.get(name)
    return typer.echo(f"{name} is in {file}. Use it as --corpus {name}.\n{CORPORA[name].credit}")


@app.command("mirror")
def mirror_corpus(
    source: Annotated[str, typer.Argument(help="Human texts: a file, a directory or a corpus's name.")],
    llm: Annotated[str, typer.Option(help="Such as local:HuggingFaceTB/SmolLM2-360M-Instruct.")],
    out: Annotated[Path, typer.Option(help="The corpus to write or continue (.jsonl).")],
    method: Annotated[str, typer.Option(help="three-call (the paper's) or paraphrase.")] = "three-call",
    limit: Annotated[int | None, typer.Option(min=1, help="Stop at this many mirrors by this LLM.")] = None,
    seed: int = 0,
    batch: Annotated[int, typer.Option(min=1, help="Texts generated and saved together.")] = 64,
    ai_only: Annotated[bool, typer.Option("--ai-only", help="Leave the human texts out.")] = False,
    settings: Assignments = None,
) -> None:
    """Have an LLM write its own version of each human text. Run it again to continue."""
    from arena.data.mirror import mirror
    from arena.ui.terminal.mirroring import show_mirror_progress

    with show_mirror_progress() as progress:
        counts = mirror(
            source,
            out,
            llm,
            method=method,
            limit=limit,
            seed=seed,
            batch=batch,
            ai_only=ai_only,
            settings=parse_assignments(settings),
            progress=progress,
        )
    typer.echo(
        f"{out} has {counts.kept} mirrors by this LLM; {counts.rejected.total()} outputs were rejected."
    )


@app.command("inspect")
def inspect_corpus(source: CorpusArgument, settings: Assignments = None) -> None:
    """Show a corpus's slices, its duplicates, and the shortcuts that would leak its labels."""
    from rich.console import Console

    from arena import data
    from arena.ui.terminal.inspection import render_inspection

    with print_progress_to_stderr():
        inspection = data.inspect(source, parse_assignments(settings))
    Console(highlight=False).print(*render_inspection(inspection), sep="\n")


@app.command("import")
def import_corpus(source: CorpusArgument, out: Destination, settings: Assignments = None) -> None:
    """Save a corpus, or a sample of a large one, in Arena's columns. See the read.* settings."""
    from arena import data

    _save_corpus(lambda: data.read(source, parse_assignments(settings)), out)


@app.command("export")
def export_attacks(run: Annotated[Path, typer.Argument(help="A run directory.")], out: Destination) -> None:
    """Turn a run's attacks into a corpus to train on."""
    from arena import data

    _save_corpus(lambda: data.export(run), out)


def _save_corpus(load_corpus: Callable[[], pd.DataFrame], out: Path) -> None:
    from arena.data import api as data

    data.check_destination(out)
    with print_progress_to_stderr():
        corpus = load_corpus()
    data.write(corpus, out)
    if "label" in corpus:
        ai = int((corpus.label == "ai").sum())
        typer.echo(f"{out} has {len(corpus) - ai:,} human and {ai:,} AI texts.")
    else:
        typer.echo(f"{out} has {len(corpus):,} unlabelled texts. read.columns.label can name the labels.")
