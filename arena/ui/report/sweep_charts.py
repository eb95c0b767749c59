"""Charts of a sweep's axes: heat maps, dose curves, a tournament's ranking and the LDA plot."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from arena.analysis.ranking import rank_players
from arena.analysis.summary import Estimate, RoundSummary
from arena.ui.tables.tournament import read_performance

from . import plotting
from .game_charts import make_overview
from .plotting import Chart, Forest, plot_heat_map, plot_scatter
from .view import RunView, index_by_round

_HEAT_MAP_RATES = {"heat-map-matched": "matched_recall", "heat-map": "recall", "heat-map-human": "fpr"}
_CURVE_RATES = {"recall": "recall", "realised FPR": "fpr"}


def make_charts(view: RunView) -> Iterator[Chart]:
    if view.result.kind == "tournament":
        yield from _make_tournament_charts(view)
        return
    for key, rate in _HEAT_MAP_RATES.items() if len(view.axes) > 1 else ():
        height = 2.1 + 0.25 * len(_list_values(view, view.axes[-2]))
        fields = {"axes": " and ".join(view.axes[-2:]), "recall": view.matched_column}
        yield Chart(key, list(view.models), partial(_plot_rates, view, rate), height, fields, True)
    yield make_overview([view])
    if len(view.axes) <= 1 + _is_dose(view):
        panels = [*_CURVE_RATES, "recall on naive AI text"] if _is_dose(view) else list(_CURVE_RATES)
        yield Chart("curves", panels, partial(_plot_curves, view), 3.4, {"axis": view.axes[-1]})
    if len(view.read_table("lda")):
        yield Chart(
            "separability", ["Sentences by source", "Pairs of LLMs"], partial(_plot_separability, view), 3.8
        )


def _make_tournament_charts(view: RunView) -> Iterator[Chart]:
    ranking = rank_players(view.result)
    detectors, evaders, matches = (ranking[ranking.kind == kind] for kind in ("detector", "evader", "match"))
    forest: Forest = {
        f"{row['detector']} against {row['evader']}": {"worst case": read_performance(row)}
        for row in detectors.to_dict("records")
    }
    yield plotting.make_forest_chart("ranking", forest, view.matched_column, view.rules["fpr"])
    columns = {view.matched_column: "value", "realised FPR": "false_flags"}

    def plot(axes: Axes, panel: str) -> None:
        table = matches.pivot_table(columns[panel], "evader", "detector")
        plot_heat_map(
            axes, table.reindex(index=evaders.evader, columns=detectors.detector), "realised" in panel
        )

    yield Chart("matches", list(columns) if forest else [], plot, 1.4 + 0.26 * len(evaders), shares_rows=True)


def _plot_rates(view: RunView, rate: str, axes: Axes, model: str) -> None:
    (lane, stage), (row_axis, column_axis) = view.models[model], view.axes[-2:]
    cells = [
        (summary.axes[row_axis], summary.axes[column_axis], summary.pool_stage(stage, rate).value)
        for summary in _list_last_rounds(view, lane)
    ]
    means = pd.DataFrame(cells, columns=["row", "column", "value"]).pivot_table("value", "row", "column")
    table = means.reindex(index=_list_values(view, row_axis), columns=_list_values(view, column_axis))
    plot_heat_map(axes, table.rename_axis(index=row_axis, columns=column_axis), is_fpr=rate == "fpr")


def _plot_curves(view: RunView, axes: Axes, panel: str) -> None:
    """Plot along the last axis: a line for each model, or for each lane and value of the other axis."""
    *other_axes, last_axis = view.axes
    values, lines = _list_values(view, last_axis), dict[str, dict[int, Estimate]]()
    for model, (lane, stage) in view.models.items():
        for summary in () if other_axes and stage == "released" else _list_last_rounds(view, lane):
            if panel in _CURVE_RATES:
                estimate = summary.pool_stage(stage, _CURVE_RATES[panel])
            else:
                estimate = _get_naive_recall(view, summary) if stage == "adapted" else Estimate()
            name = f"{lane}, {other_axes[0]} {summary.axes[other_axes[0]]}" if other_axes else model
            lines.setdefault(name, {})[values.index(summary.axes[last_axis])] = estimate
    for style, (name, points) in enumerate(lines.items()):
        plotting.plot_series(axes, points, name, style, "-" if _is_dose(view) else "none")
    plotting.set_percent_axis(axes, "flagged")
    plotting.set_category_ticks(axes, values)
    axes.set_xlabel(last_axis)


def _plot_separability(view: RunView, axes: Axes, panel: str) -> None:
    if panel == "Sentences by source":
        lda = view.read_table("lda")
        plot_scatter(axes, lda.assign(series=lda.source, y=lda.get("y", 0)), list(lda.source.unique()), False)
        axes.set(xlabel="first discriminant", ylabel="second discriminant")
    else:
        pairs = view.read_table("separability")
        plot_scatter(axes, pairs.assign(series="", x=pairs.error, y=pairs.ai_recall), [""], has_fit=True)
        axes.set(xlabel="error in telling the two LLMs apart", ylabel="AI recall of sentences")


def _get_naive_recall(view: RunView, summary: RoundSummary) -> Estimate:
    """Return the adapted model's recall on round 0's texts."""
    rows = view.select_metric("ai_recall", summary.lane, "naive" if summary.round else "all")
    rows = rows[(rows[view.axes] == pd.Series(summary.axes)).all(axis=1)]
    return index_by_round(rows).get(summary.round, Estimate())


def _is_dose(view: RunView) -> bool:
    """Return whether the last axis is numeric."""
    return all(value[:1].isdecimal() for value in _list_values(view, view.axes[-1]))


def _list_values(view: RunView, axis: str) -> list[str]:
    return list(dict.fromkeys(game.axes[axis] for game in view.result.games))


def _list_last_rounds(view: RunView, lane: str) -> list[RoundSummary]:
    return list({tuple(s.axes.values()): s for s in view.summaries if s.lane == lane}.values())
