"""Assembles one run's part of a page."""

import json
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import pandas as pd

from arena.core.events import Halted, MoveSaved, Started
from arena.core.files import read_jsonl
from arena.ui.tables import build_further_tables, build_summary_tables
from arena.ui.tables.games import build_last_round_table, is_pooled_stream
from arena.ui.tables.model import read_caption

from . import audit_charts, game_charts, stream_charts, sweep_charts, text_charts, texts
from .plotting import Chart
from .view import RunView

_MAX_NOTE_COUNT = 30


def build_page(view: RunView, quotes_texts: bool) -> dict[str, Any]:
    """Return the variables of one run's part of `page.html`."""
    result, manifest = view.result, view.result.run.manifest
    audited = next(iter(view.rules["detectors"]))
    return {
        "title": f"Audit of {audited}" if result.kind == "audit" else view.name,
        "setting": _describe_setting(view),
        "alerts": list(_list_alerts(view))[:_MAX_NOTE_COUNT],
        "notes": list(dict.fromkeys(_list_notes(view)))[:_MAX_NOTE_COUNT],
        "figures": _render_charts(_list_charts(view)),
        "summary_tables": build_summary_tables(result, view.unit),
        "further_tables": build_further_tables(result, view.unit),
        "errors": texts.collect_errors(view) if quotes_texts else None,
        "samples": texts.list_samples(view) if quotes_texts else [],
        "searches": texts.list_searches(view) if quotes_texts else [],
        "players": view.start.about if view.start else {},
        "cost": " ".join(_describe_cost(view)),
        "command": shlex.join(["arena", "play", *manifest.arguments]) if manifest.arguments else "",
        "manifest": manifest,
        "scenario": json.dumps(view.rules, indent=1, ensure_ascii=False),
    }


def build_runs_page(views: Sequence[RunView]) -> dict[str, Any]:
    """Return the variables of the part that opens a page of several runs."""
    is_same_corpus = len({view.result.run.manifest.corpus_hash for view in views}) == 1
    return {
        "title": f"{len(views)} runs compared",
        "alerts": [] if is_same_corpus else ["These runs were played on different corpora."],
        "figures": _render_charts([game_charts.make_overview(views)]),
        "summary_tables": [build_last_round_table({view.name: view.outcomes for view in views})],
    }


def _render_charts(charts: Iterable[Chart]) -> list[tuple[str, str, str, str]]:
    """Return the file name, title, caption and SVG of each chart."""
    return [(*read_caption("charts", c.key, **c.fields), c.render_svg()) for c in charts if c.panels]


def _list_charts(view: RunView) -> Iterator[Chart]:
    """The first chart that has a panel leads the page."""
    if view.result.kind == "audit":
        yield from audit_charts.make_charts(view)
        return
    if view.axes:
        yield from sweep_charts.make_charts(view)
    elif is_pooled_stream(view.result) and view.unit == "document":
        yield from stream_charts.make_charts(view)
    else:
        yield from game_charts.make_charts(view)
    yield from text_charts.make_charts(view)


def _describe_setting(view: RunView) -> str:
    result, rules = view.result, view.rules
    seeds = sorted({game.scenario["seed"] for game in result.games})
    parts = [f"Corpus: {result.start.corpus}"] if result.start else []
    if view.start and rules["rounds"] and not view.axes:
        parts.append(f"Evader: {view.start.evader}")
    specs = rules["detectors"].values()
    backbones = [spec["backbone"] for spec in specs if isinstance(spec.get("backbone"), dict)]
    if names := dict.fromkeys(str(backbone.get("model", backbone.get("name"))) for backbone in backbones):
        parts.append(f"Backbone: {', '.join(names)}")
    parts.append(f"Seeds: {seeds[0]} to {seeds[-1]}, as mean ± SD" if len(seeds) > 1 else f"Seed: {seeds[0]}")
    if not rules["fpr"]:
        parts.append("Threshold: P(AI) = 0.5")
    elif view.start:
        parts.append(
            f"Threshold: {100 * rules['fpr']:g}% FPR on {view.start.known_humans} held-out human texts"
        )
    return ". ".join([*parts, f"Figures are of {view.unit}s."])


def _list_alerts(view: RunView) -> Iterator[str]:
    result = view.result
    if not result.is_finished:
        yield "This run has not finished, so these are its results so far."
        yield from (event.reason for event in result.events[-1:] if isinstance(event, Halted))
        if result.status == "stopped":
            yield "To continue, pass its directory to arena resume."
    causes: dict[str, list[str]] = {}
    for location, error in result.crashes.items():
        causes.setdefault(error, []).append(location)
    for error, locations in causes.items():
        more = f" and {len(locations) - 1} more" if len(locations) > 1 else ""
        yield f"{locations[0]}{more} crashed: {error}"


def _list_notes(view: RunView) -> Iterator[str]:
    yield from (f"{notice.topic.capitalize()}: {notice.text}" for notice in view.result.notices)
    for outcome in view.result.round_outcomes:
        if outcome.adapted.caution:
            yield f"{outcome.lane}: {outcome.adapted.caution}"
        if count := outcome.batch and outcome.batch.missing_count:
            yield f"{outcome.lane}, round {outcome.round}: {count} batch texts are missing."


def _describe_cost(view: RunView) -> Iterator[str]:
    result = view.result
    seconds = sum(b.time - a.time for a, b in pairwise(result.events) if not isinstance(b, Started))
    yield f"It played for {seconds:,.0f} seconds."
    if query_count := sum(event.queries for event in result.events if isinstance(event, MoveSaved)):
        yield f"The evader made {query_count:,} oracle queries."
    files = {game.run.ledger_file for game in (result, *result.games)}
    ledger = pd.DataFrame(chain(*map(read_jsonl, files)), columns=["service", "usd", "tokens"])
    for service, row in ledger.groupby("service").sum().iterrows():
        yield f"{service}: {row.tokens:,.0f} tokens and ${row.usd:,.4f}."
    if ledger.empty:
        yield "It used no LLM and no paid service."
