"""Charts of a stream's events and batches, pooled over seeds."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from arena.analysis.timeline import WINDOW_SIZE, build_timeline, select_contested_seeds, summarize_events

from .plotting import COLORS, GUIDE_STYLE, Chart, Forest, get_style, make_forest_chart, set_percent_axis
from .view import RunView


def make_charts(view: RunView) -> Iterator[Chart]:
    forest: Forest = {}
    for event in summarize_events(view.outcomes):
        forest.setdefault(event.title, {})[event.lane] = (
            event.performance if event.is_contested else "no contest"
        )
    yield make_forest_chart("overview", forest, view.matched_column, view.rules["fpr"])
    timeline = select_contested_seeds(build_timeline(view.outcomes))
    timeline = timeline[(timeline.event != "all") & (timeline.texts > 0)].sort_values("round", kind="stable")
    yield Chart(
        "stream/recall", view.lanes, partial(_plot_flags, timeline, "ai"), fields={"window": WINDOW_SIZE}
    )
    yield Chart("stream/false-flags", view.lanes, partial(_plot_flags, timeline, "human"))
    yield Chart("stream/share", view.lanes, partial(_plot_shares, timeline))


def _plot_flags(timeline: pd.DataFrame, label: str, axes: Axes, lane: str) -> None:
    rows = timeline[timeline.label == label]
    for style, (event, batches) in enumerate(rows.groupby("event", sort=False)):
        counts = batches[batches.detector == lane].groupby("round")[["flagged", "texts"]].sum()
        counts = counts.rolling(WINDOW_SIZE if label == "ai" else 1, min_periods=1).sum()
        axes.plot(counts.flagged / counts.texts, **get_style(style, str(event)))
    set_percent_axis(axes, "recall" if label == "ai" else "FPR")
    if label == "human":
        axes.set_yscale("function", functions=(lambda rate: np.sqrt(np.abs(rate)), np.square))
        axes.set(ylim=(0, 1.05), yticks=[0, 0.01, 0.05, 0.2, 0.5, 1])
        axes.yaxis.set_major_formatter(lambda rate, _: f"{rate:.0%}")
    _mark_events(timeline, axes)


def _plot_shares(timeline: pd.DataFrame, axes: Axes, lane: str) -> None:
    columns = ["ai_share", "estimated_ai_share"]
    shares = timeline[timeline.detector == lane].groupby("round")[columns].mean()
    axes.plot(shares.ai_share, "--", color="black", label="true")
    axes.plot(shares.estimated_ai_share, ".-", color=COLORS[0], label="estimated")
    set_percent_axis(axes, "AI share", 1.1 * timeline[columns].max().max() or 1)
    _mark_events(timeline, axes)


def _mark_events(timeline: pd.DataFrame, axes: Axes) -> None:
    for start in set(timeline.groupby("event")["round"].min()) - {0}:
        axes.axvline(start, **GUIDE_STYLE)
    axes.set(xlabel="batch", xlim=(-0.3, timeline["round"].max() + 0.3))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
