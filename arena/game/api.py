"""`arena.play` and `arena.resume`. The CLI is a thin layer over these."""

import shutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from arena.core.context import use_context
from arena.core.errors import DISK_FULL, ArenaError, Halt
from arena.core.events import Event, Notice, serialize_event
from arena.core.files import acquire_write_lock, write_parquet
from arena.core.meter import Caps, Meter, approve_forecasts, parse_caps
from arena.core.players.object_adapters import ObjectRegistrar, scope_object_players
from arena.core.settings import set_dotted_key, validate
from arena.data.load import compute_corpus_hash, fill_attack_column
from arena.data.table import is_document_source
from arena.runs.corpus import load_run_corpus
from arena.runs.result import RunResult
from arena.runs.run import Run

from .engine import Game
from .forecasts import estimate_model_megabytes, forecast_game
from .referee import Referee, set_default_batch_size
from .scenario import Scenario
from .scenario_loader import format_arguments, get_corpus_rules, load_scenario_tree
from .session import play_game
from .sweep.runner import Sweep

Listener = Callable[[dict[str, Any]], None]
_MIN_STATED_MEGABYTES = 1000


@scope_object_players()
def play(
    scenario: str | Path = "quickstart",
    *,
    detectors: Sequence[Any] | None = None,
    evader: Any = None,
    rounds: int | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    fpr: float | None = None,
    corpus: str | Path | pd.DataFrame | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    search_only: bool = False,
    on_event: Listener | None = None,
) -> pd.DataFrame:
    """Play a game, a stream, a sweep or a tournament.

    A player is a name, a Spec, a class, an instance, a function or, for a detector, a scikit-learn pipeline.

    Args:
        scenario: A built-in scenario's name, or a TOML file. The other arguments override it.
        detectors: One player for each lane.
        evader: A player; in a tournament, also a list of them.
        rounds: After the naive round 0.
        seed: The same seed gives the same results.
        seeds: Play this many seeds, counted up from `seed`, as a sweep.
        fpr: Calibrate every threshold to this false-positive rate.
        corpus: A name, a file, a directory or a frame.
        settings: The keys of `--set`, such as `{"batch.ai_share": 0.1}`.
        out: The run directory, new or empty. By default, a new one in runs/.
        search_only: Stop after the evader's turn, before its move rewrites any hidden text. `resume` goes on.
        on_event: Called with each event as it is logged.

    Returns:
        The rows of `results.csv`. `.attrs["run"]` is the run directory, and `.attrs["crashed"]` says which
        lanes crashed, and why.

    Example:
        results = arena.play(detectors=["pu"], evader="greedy", rounds=1)
    """
    run = Run(Path(out) if out else choose_run_directory(Path(scenario).stem))
    run.require_empty()
    frame = corpus if isinstance(corpus, pd.DataFrame) else None
    source = None if corpus is None else str(corpus if frame is None else run.corpus_file)
    options = {"detectors": detectors, "evader": evader, "rounds": rounds, "seed": seed, "fpr": fpr}
    options |= {"corpus": source, "sweep.seeds": seeds}
    overrides = {**(settings or {}), **{key: value for key, value in options.items() if value is not None}}
    tree = load_scenario_tree(scenario, overrides)
    # A game's settings are validated before a large corpus is read. A sweep's cells depend on the corpus.
    rules = None if tree.get("sweep") else validate(Scenario, tree, "the scenario")
    notices: list[Notice] = []

    def forward_setup_event(event: Event) -> None:
        """There is no log yet, so a download's or a long read's events go to the listener directly."""
        if isinstance(event, Notice):
            notices.append(event)
        if on_event:
            on_event(serialize_event(event) | {"setup": True})

    with use_context(emit=forward_setup_event):
        corpus_rules = get_corpus_rules(tree)
        texts = fill_attack_column(corpus_rules.load_texts(frame))
        match: Game | Sweep
        if rules:
            match = Game(Referee(set_default_batch_size(rules, texts), texts), run)
        else:
            match = Sweep.create(tree, texts, run)
    estimate = _approve_estimate(match, search_only)
    run.directory.mkdir(parents=True, exist_ok=True)
    with acquire_write_lock(run.lock_file, of=run.directory):
        run.require_empty()
        if frame is not None or is_document_source(corpus_rules.corpus):
            write_parquet(run.corpus_file, texts)
        data = match.scenario.model_dump(mode="json")
        run.create_manifest(data, compute_corpus_hash(texts), format_arguments(scenario, overrides))
        _attach_listener(run, on_event)
        for notice in notices:
            run.emit(notice)
        return _play_match(match, estimate, search_only)


@scope_object_players()
def resume(
    folder: str | Path,
    *,
    rounds: int | None = None,
    trust: bool = False,
    players: Sequence[Any] = (),
    settings: Mapping[str, Any] | None = None,
    search_only: bool = False,
    on_event: Listener | None = None,
) -> pd.DataFrame:
    """Continue a run from its last finished step, or extend it.

    Args:
        folder: The run directory.
        rounds: Extend it to this many in all.
        trust: Allow the plug-in files, commands, services and budget that it names.
        players: The Python objects that the game was given, in the same order.
        settings: New values of `budget.usd` and `budget.tokens`.
        search_only: Stop after the turns of the first round that is not yet scored.
        on_event: Called with each event, the earlier ones first.

    Returns:
        As `play` does.
    """
    run = Run(Path(folder))
    saved = run.manifest.scenario
    run.require_no_symlinks()
    if not trust and (resources := run.list_untrusted_resources()):
        raise ArenaError(f"Resuming would use {', '.join(resources)}. If you trust this run, pass --trust.")
    for cap, value in parse_caps(settings or {}).model_dump(exclude_unset=True).items():
        set_dotted_key(saved, f"budget.{cap}", value)
    ObjectRegistrar().as_data(list(players))
    texts = load_run_corpus(run)
    if rounds is not None:
        _extend_run(run, int(rounds), texts)
    match: Game | Sweep
    if "cells" in saved:
        match = Sweep.restore(saved, texts, run)
    else:
        match = Game(Referee(validate(Scenario, saved, f"the run {folder}"), texts), run)
    estimate = _approve_estimate(match, search_only) if rounds else None
    with acquire_write_lock(run.lock_file, of=run.directory):
        if settings or rounds:
            run.save_manifest()
        _attach_listener(run, on_event)
        return _play_match(match, estimate, search_only)


def choose_run_directory(name: str) -> Path:
    """Return a path in runs/ that does not exist yet."""
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", stem if index == 1 else f"{stem}-{index}") for index in count(1))
    return next(directory for directory in candidates if not directory.exists())


def _attach_listener(run: Run, on_event: Listener | None) -> None:
    """Pass `on_event` the events logged so far, marked `replayed`, and from now on each new one."""
    if on_event:
        run.listener = lambda event: on_event(serialize_event(event) | {"replayed": True})
        run.deliver_events()
        run.listener = lambda event: on_event(serialize_event(event))


def _extend_run(run: Run, rounds: int, texts: pd.DataFrame) -> None:
    for game in RunResult(run).games:
        saved = game.scenario
        if rounds < saved["rounds"]:
            raise ArenaError(f"The run has {saved['rounds']} rounds already. --rounds can only add more.")
        before, after = (
            Referee(validate(Scenario, saved | {"rounds": round_count}, "the run"), texts)
            for round_count in (saved["rounds"], rounds)
        )
        if before.opening != after.opening:
            raise ArenaError("This run cannot be extended: its evader chose round 0's texts by its length.")
        saved["rounds"] = rounds
    if arguments := run.manifest.arguments:  # they must still repeat the run
        index = arguments.index("--rounds") if "--rounds" in arguments else len(arguments)
        arguments[index : index + 2] = "--rounds", str(rounds)
        if size := saved.get("batch", {}).get("size"):  # its default depended on the number of rounds
            arguments += "--set", f"batch.size={size}"


def _approve_estimate(match: Game | Sweep, search_only: bool) -> str | None:
    """Return the expected use of services and disk in words. Raise if a cap or the disk space is missing."""
    if isinstance(match, Game):
        forecasts, megabytes = forecast_game(match, search_only), sum(estimate_model_megabytes(match))
    elif search_only:
        raise ArenaError("--search-only takes one game, not a sweep.")
    else:
        forecasts, megabytes = match.forecasts, match.model_megabytes
    estimate = approve_forecasts(forecasts, _create_meter(match.scenario.budget))
    if megabytes < _MIN_STATED_MEGABYTES:
        return estimate
    directory = match.run.directory.resolve()
    free_bytes = shutil.disk_usage(next(p for p in (directory, *directory.parents) if p.exists())).free
    sentence = f"Its models will take up to {megabytes / 1000:,.1f} GB"
    if megabytes * 1e6 > free_bytes and not match.run.manifest_file.exists():
        raise ArenaError(f"{sentence}, and {free_bytes / 1e9:,.1f} GB are free. Set save_models=false.")
    return f"{estimate or ''} {sentence}; save_models=false keeps none.".strip()


def _create_meter(caps: Caps, ledger_file: Path | None = None) -> Meter:
    return Meter(caps.usd, caps.tokens, ledger_file)


def _play_match(match: Game | Sweep, estimate: str | None, search_only: bool) -> pd.DataFrame:
    directory = match.run.directory
    try:
        with use_context(meter=_create_meter(match.scenario.budget, match.run.ledger_file)):
            if isinstance(match, Game):
                result = play_game(match, estimate, parallel=True, search_only=search_only)
            else:
                result = match.play(estimate)
    except OSError as error:
        if error.errno in DISK_FULL:
            raise Halt(f"Cannot write to {directory}: {error.strerror}. Free disk space first.") from error
        raise
    results, crashes = result.results, match.crashes if isinstance(match, Game) else result.crashes
    results.attrs |= {"run": str(directory), "crashed": crashes}
    if crashes and not match.run.listener:
        warnings.warn(f"Some lanes crashed: {crashes}", stacklevel=3)
    return results
