"""Charts of single texts' scores and single trials."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from arena.core.events import TrialFinished
from arena.core.files import read_parquet

from .plotting import COLORS, Chart, format_percent_ticks, get_style, plot_scatter, set_category_ticks
from .view import RunView

_BINS = np.linspace(0, 1, 21)
_CATEGORY_COLORS = {"human": COLORS[7], "AI-assisted": COLORS[4], "AI": COLORS[1]}
_LABEL_STYLES: dict[Any, Any] = {
    x.lower(): {"color": _CATEGORY_COLORS[x], "label": x} for x in ("human", "AI")
}


def make_charts(view: RunView) -> Iterator[Chart]:
    if view.result.kind == "game":
        yield Chart("scores", list(view.models), partial(_plot_scores, view), 2)
    if not view.axes:
        yield Chart("periods", view.lanes if view.has_drift else [], partial(_plot_periods, view))
        events = view.result.games[0].events
        trials = [event for event in events if isinstance(event, TrialFinished) and event.p_human is not None]
        yield Chart("search", sorted({trial.lane for trial in trials}), partial(_plot_trials, trials), 2.4)
    if len(view.read_table("fidelity")) and len(points := pd.DataFrame(_list_fidelity_points(view)).dropna()):
        yield Chart("fidelity", list(points.panel.unique()), partial(_plot_fidelity, points))
    for lane in view.lanes if view.rules.get("passages") else ():
        rows = _read_categories(view, lane)
        if (rows.unit == "passage").any() and rows.score.between(0, 1).all():
            panels = ["Texts", "Segments", "Segments per text"]
            yield Chart("verdicts-{lane}", panels, partial(_plot_categories, rows), 3.4, {"lane": lane})


def _plot_scores(view: RunView, axes: Axes, model: str) -> None:
    lane, stage = view.models[model]
    rows = view.read_scores(outcome := view.list_scored(lane)[-1], stage)
    for label, scores in rows.groupby("label").p_ai:
        axes.hist(scores.dropna(), _BINS.tolist(), alpha=0.6, **_LABEL_STYLES[label])
    axes.set(xlabel=f"P(AI), {view.name_condition(outcome)[:32]}", ylabel=f"{view.unit}s")


def _plot_periods(view: RunView, axes: Axes, lane: str) -> None:
    rows = pd.concat(
        view.read_scores(outcome).assign(period=outcome.round) for outcome in view.list_scored(lane)
    )
    for (period, label), scores in rows.groupby(["period", "label"]).p_ai:
        counts = np.histogram(scores.dropna(), _BINS)[0]
        widths = (0.45 if label == "ai" else -0.45) * counts / max(1, int(counts.max()))
        axes.barh(_BINS[:-1], widths, _BINS[1], align="edge", **_LABEL_STYLES[label] | {"left": period})
    axes.set(ylabel="P(AI)", ylim=(0, 1))
    set_category_ticks(axes, view.round_names)


def _plot_trials(trials: list[TrialFinished], axes: Axes, lane: str) -> None:
    for index in sorted({trial.round for trial in trials if trial.lane == lane}):
        scores = {
            trial.trial: trial.p_human for trial in trials if (trial.lane, trial.round) == (lane, index)
        }
        axes.plot(pd.Series(scores), **get_style(index - 1, f"round {index}"))
    axes.set(xlabel="trial", ylabel="mean P(human)", ylim=(-0.02, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _list_fidelity_points(view: RunView) -> Iterator[dict[str, Any]]:
    for outcome in view.outcomes:
        run = view.result.get_game(outcome.cell).run
        file = run.get_round_directory(outcome.attacker, outcome.round) / "rewrites.parquet"
        if outcome.adapted.recall.total and file.exists():
            rows = read_parquet(file)[["id", "fidelity"]].merge(
                view.read_scores(outcome, "released", "document")
            )
            series = ", ".join(outcome.axes.values()) or f"round {outcome.round}"
            for p_ai, measures in zip(rows.p_ai, rows.fidelity, strict=True):
                for measure, value in json.loads(measures).items():
                    yield {"panel": f"{outcome.lane}, {measure}", "series": series, "x": 1 - p_ai, "y": value}


def _plot_fidelity(points: pd.DataFrame, axes: Axes, panel: str) -> None:
    plot_scatter(axes, points[points.panel == panel], list(points.series.unique()), has_fit=True)
    axes.set(xlabel="P(human), as released", ylabel="fidelity", xlim=(-0.02, 1.02))


def _read_categories(view: RunView, lane: str) -> pd.DataFrame:
    """Return the scores of texts and passages, such as Pangram's segments, with a `source` and `category`."""
    tables = []
    for outcome in view.list_scored(lane):
        source = ", ".join(outcome.axes.values()) or view.round_names[outcome.round]
        for unit in ("document", "passage"):
            tables.append(view.read_scores(outcome, "released", unit).assign(source=source))
    rows = pd.concat(tables, ignore_index=True).dropna(subset="score")
    rows["source"] = rows.source.mask(rows.label == "human", "human")
    rows["category"] = pd.cut(rows.score, [-1, 1 / 3, 2 / 3, 1], labels=list(_CATEGORY_COLORS))
    return rows.drop_duplicates(["source", "id", "unit", "piece"])


def _plot_categories(rows: pd.DataFrame, axes: Axes, panel: str) -> None:
    sources = sorted(rows.source.unique(), key=lambda source: source != "human")
    rows = rows[rows.unit == ("document" if panel == "Texts" else "passage")]
    if panel == "Segments per text":
        counts = rows.groupby("source").id.agg(lambda ids: len(ids) / ids.nunique())
        axes.bar(range(len(sources)), counts.reindex(sources), 0.7, color=COLORS[0])
    else:
        shares = pd.crosstab(rows.source, rows.category, normalize="index")
        shares = shares.reindex(index=sources, columns=list(_CATEGORY_COLORS), fill_value=0)
        for name, color in _CATEGORY_COLORS.items():
            bottom = shares.cumsum(axis=1)[name] - shares[name]
            axes.bar(range(len(sources)), shares[name], 0.7, bottom, color=color, label=name)
        format_percent_ticks(axes.yaxis)
    set_category_ticks(axes, sources)
