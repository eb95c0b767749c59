"""Renders charts as SVG, in one style that suits a paper."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from arena.analysis.summary import Estimate, Performance
from arena.ui.terminal.printable import sanitize_text

# Okabe and Ito's palette, for readers with any common colour blindness.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
GUIDE_STYLE: Any = {"color": "gray", "linewidth": 0.8, "linestyle": ":"}
_MARKERS = "osD^vPX*h"
_PAGE_WIDTH = 10.8  # inches
_MAX_COLUMNS, _MAX_ANNOTATED_CELLS, _MAX_TICKS, _MAX_SCATTER_POINTS = 4, 400, 24, 300
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.hspace": 0.08,
    "legend.frameon": False,
    "lines.markersize": 4.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "arena",
    "text.parse_math": False,  # a name with dollar signs stays text
}

# By row and then by detector. A string stands for missing figures, such as "no contest".
Forest = dict[str, dict[str, Performance | str]]


@dataclass(frozen=True)
class Chart:
    """`plot` is called for each of `panels`, which share one legend. A chart with no panel is not shown.

    Attributes:
        key, fields: Its entry in captions.toml, and the values to fill in.
        height: Of a panel, in inches.
        shares_rows: The panels have the same row labels.
    """

    key: str
    panels: Sequence[str]
    plot: Callable[[Axes, str], object]
    height: float = 2.8
    fields: Mapping[str, object] = field(default_factory=dict)
    shares_rows: bool = False

    def render_svg(self) -> str:
        row_count = math.ceil(len(self.panels) / _MAX_COLUMNS)
        column_count = math.ceil(len(self.panels) / row_count)
        width = _PAGE_WIDTH if column_count > 1 or self.shares_rows else 6
        # The browser has the glyphs that matplotlib's font lacks.
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
            figure = Figure((width, self.height * row_count + 0.3), layout="constrained")
            legend: dict[str, Any] = {}
            for index, panel in enumerate(self.panels):
                axes = figure.add_subplot(row_count, column_count, index + 1, title=format_label(panel))
                self.plot(axes, panel)
                if index % column_count and axes.get_ylabel() == figure.axes[0].get_ylabel():
                    axes.set_ylabel("")
                    axes.tick_params(labelleft=not self.shares_rows)
                handles, labels = axes.get_legend_handles_labels()
                legend |= zip(labels, handles, strict=True)
            if legend:
                figure.legend(legend.values(), legend, loc="outside lower center", ncols=min(4, len(legend)))
            metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
            figure.savefig(svg := io.StringIO(), format="svg", metadata=metadata)
        return svg.getvalue()


def make_forest_chart(key: str, forest: Forest, matched_column: str | None, fpr: float | None) -> Chart:
    """Return all detectors on one axis: the recall if `matched_column` names it, and the FPR beside `fpr`."""
    lanes = list(dict.fromkeys(lane for row in forest.values() for lane in row))

    def plot(axes: Axes, panel: str) -> None:
        is_recall = panel == matched_column
        for style, lane in enumerate(lanes):
            offset, points = 0.75 * ((style + 0.5) / len(lanes) - 0.5), {}
            for index, row in enumerate(forest.values()):
                if isinstance(cell := row.get(lane, ""), Performance):
                    points[index + offset] = cell.matched_recall if is_recall else cell.fpr
                else:
                    axes.text(0, index + offset, f" {cell}", color=get_color(style), va="center", size=8)
            value, low, high = _unzip_estimates(points.values())
            axes.hlines(list(points), low, high, get_color(style), alpha=0.35, linewidth=4)
            axes.plot(value, list(points), linestyle="none", clip_on=False, **get_style(style, lane))
        for index in range(1, len(forest), 2):
            axes.axhspan(index - 0.5, index + 0.5, color="#f2f4f7", zorder=0)
        if fpr and not is_recall:
            axes.axvline(fpr, **GUIDE_STYLE)
        axes.set_yticks(range(len(forest)), [textwrap.fill(format_label(row, 90), 45) for row in forest])
        axes.tick_params(axis="y", length=0)
        axes.set(ylim=(len(forest) - 0.5, -0.5), xlim=(0, 1 if is_recall else None))
        format_percent_ticks(axes.xaxis)

    panels = list(filter(None, [matched_column, "realised FPR"])) if forest else []
    return Chart(key, panels, plot, 0.9 + len(forest) * max(0.34, 0.13 * len(lanes)), shares_rows=True)


def format_label(name: object, max_length: int = 40) -> str:
    text = sanitize_text(name).lstrip("_")  # matplotlib hides a label that starts with an underscore
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def get_color(style: int) -> str:
    return COLORS[style % len(COLORS)]


def get_style(style: int, label: str) -> dict[str, Any]:
    return {
        "color": get_color(style),
        "marker": _MARKERS[style % len(_MARKERS)],
        "label": format_label(label),
    }


def plot_series(axes: Axes, points: Mapping[Any, Estimate], label: str, style: int, line: str = "-") -> None:
    """Plot `points` by x. At integers, each `style` is shifted so that the intervals do not overlap."""
    step = 0.08 if line == "none" else 0.03
    x = [x + step * (style % 8) if isinstance(x, int) else x for x in points]
    value, low, high = _unzip_estimates(points.values())
    if not np.isnan(value).all():
        axes.plot(x, value, linestyle=line, **get_style(style, label))
        axes.vlines(x, low, high, get_color(style), alpha=0.35, linewidth=4)


def plot_scatter(axes: Axes, rows: pd.DataFrame, series: Sequence[str], has_fit: bool) -> None:
    """Plot the columns `x` and `y` by `series`, with a least-squares line and Pearson's r if `has_fit`."""
    for name, points in rows.groupby("series", sort=False):
        style: Any = get_style(series.index(name), str(name)) | {"ms": 3, "alpha": 0.6, "linestyle": "none"}
        axes.plot(points.x[:_MAX_SCATTER_POINTS], points.y[:_MAX_SCATTER_POINTS], **style)
    if has_fit and rows.x.nunique() > 1 and rows.y.nunique() > 1:
        ends = [rows.x.min(), rows.x.max()]
        axes.plot(ends, np.polyval(np.polyfit(rows.x, rows.y, 1), ends), color="gray")
        axes.set_title(f"{axes.get_title()}, r = {rows.x.corr(rows.y):.2f}")


def plot_heat_map(axes: Axes, table: pd.DataFrame, is_fpr: bool = False) -> None:
    """Plot shares in percent. False-positive rates are in red, up to 30%. NaN is a dash."""
    values, top = table.to_numpy(float), 0.3 if is_fpr else 1
    edges = (np.arange(size + 1) - 0.5 for size in reversed(values.shape))
    colors = "OrRd" if is_fpr else "YlGnBu"
    axes.pcolormesh(*edges, values, cmap=colors, vmin=0, vmax=1.15 * top, edgecolors="white")
    set_category_ticks(axes, table.columns)
    axes.set_yticks(range(len(table)), [format_label(name, 80) for name in table.index])
    axes.set(xlabel=format_label(table.columns.name or ""), ylabel=format_label(table.index.name or ""))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for (row, column), value in np.ndenumerate(values) if values.size <= _MAX_ANNOTATED_CELLS else ():
        text = "-" if np.isnan(value) else f"{100 * value:.0f}"
        axes.text(
            column, row, text, ha="center", va="center", color="white" if value > 0.6 * top else "black"
        )


def set_percent_axis(axes: Axes, label: str, top: float = 1.02) -> None:
    axes.set(ylabel=label, ylim=(-0.02 * top, top))
    axes.grid(axis="y", alpha=0.25)
    format_percent_ticks(axes.yaxis)


def format_percent_ticks(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda share, _: f"{round(100 * share, 6):zg}%")


def set_category_ticks(axes: Axes, names: Iterable[object]) -> None:
    labels = list(map(format_label, names))
    step = math.ceil(len(labels) / _MAX_TICKS) or 1
    axes.set_xticks(range(0, len(labels), step), labels[::step])
    if len("".join(labels)) > 32:
        for label in axes.get_xticklabels():
            label.set(rotation=35, ha="right", rotation_mode="anchor")


def _unzip_estimates(estimates: Iterable[Estimate]) -> Any:
    return np.array([(e.value, e.low, e.high) for e in estimates], float).reshape(-1, 3).T
