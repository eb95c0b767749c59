"""`arena.audit()`: plays the audit, and writes its page."""

import re
import sys
import warnings
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import pandas as pd

from arena.core.players.plugin_ref import get_entry_points, is_file_reference, resolve_path
from arena.game.api import Listener, play

from .report import report
from .terminal.printable import sanitize_text

_HUB_NAME = re.compile(r"[\w.-]+(/[\w.-]+)?")


def audit(
    detector: Any,
    *,
    corpus: str | Path | pd.DataFrame | None = None,
    evader: Any = None,
    fpr: float | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    on_event: Listener | None = None,
) -> pd.DataFrame:
    """Find out how a detector fails, and write that as `report.html` in the run directory.

    Args:
        detector: A name, `FILE.py:Class`, a Hugging Face classifier, a saved lane, a Spec, a class, an
            instance, a function from texts to scores, or a scikit-learn pipeline.
        corpus: A file, a directory, a corpus's name or a table. By default, the starter corpus.
        evader: One more evader to meet.
        fpr: The false-positive rate that every detector is calibrated to. By default, 5%.
        seed: The same seed gives the same results.
        seeds: Play this many seeds, counted up from `seed`.
        settings: The keys of `--set`, such as `budget.usd` or `detector.ai_label`.
        out: The run directory. By default, a new one in runs/.
        on_event: Called with each event. Without it, the estimate of time and cost is printed first.

    Returns:
        The rows of `audit.csv`. Its `attrs` has the `run` directory, the `report`, and the games
        that `crashed`.

    Example:
        arena.audit(make_pipeline(TfidfVectorizer(), LogisticRegression())).attrs["report"]
    """
    options: dict[str, Any] = {
        "corpus": corpus,
        "evader": evader,
        "fpr": fpr,
        "seed": seed,
        "seeds": seeds,
        "out": out,
    }
    listener = on_event or _print_estimate
    results = play(
        "audit", detectors=build_detector_lane(detector), settings=settings, on_event=listener, **options
    )
    if results.attrs["crashed"] and not on_event:
        warnings.warn(f"Some games crashed: {results.attrs['crashed']}", stacklevel=2)
    directory = Path(results.attrs["run"])
    findings = pd.read_csv(directory / "audit.csv", dtype=dict.fromkeys(["detector", "cell"], str))
    findings.attrs |= {**results.attrs, "report": report(directory)}
    return findings


def _print_estimate(event: dict[str, Any]) -> None:
    if event.get("estimate"):
        print(sanitize_text(event["estimate"]), file=sys.stderr)


def build_detector_lane(detector: Any) -> Any:
    """Return `detector` as the scenario's `detectors`. A Hugging Face model gets a lane named after it."""
    name = str(detector) if isinstance(detector, str | Path) else None
    if name is None or not _is_model_name(name):
        return [name or detector]
    model = str(resolve_path(name)) if resolve_path(name).is_dir() else name
    lane = re.sub(r"[^A-Za-z0-9_-]+", "-", Path(model).name).strip("-")[:40] or "model"
    return {lane: {"name": "pretrained", "model": model}}


def _is_model_name(name: str) -> bool:
    """Return False for a mistyped built-in, so that its error suggests the right name."""
    if name in get_entry_points("detector") or is_file_reference(name):
        return False
    if (path := resolve_path(name)).exists():
        return (path / "config.json").is_file()
    return bool(_HUB_NAME.fullmatch(name)) and not get_close_matches(
        name, get_entry_points("detector"), cutoff=0.75
    )
