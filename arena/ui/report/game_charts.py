"""Charts of a game's rounds, pooled over seeds."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from arena.analysis.cross_play import pool_cross_play
from arena.analysis.summary import describe_ai_share
from arena.core.outcomes import RoundOutcome
from arena.ui.tables.model import name_matched_column

from . import plotting
from .plotting import Chart, Forest, plot_heat_map, plot_series, set_category_ticks
from .view import RunView, index_by_round

_MAX_OVERVIEW_ROWS = 60
_ERROR_METRICS = {"Human texts flagged": "human_recall", "Mean P(AI) of human texts": "p_human_given_human"}
_BIAS_METRICS = {"Best-bin estimate": "bias_bbe", "Mean P(AI)": "bias_mean"}


def make_charts(view: RunView) -> Iterator[Chart]:
    yield make_overview([view])
    if view.unit == "document" and (cross_play := pool_cross_play(view.result)):
        matrix, fields = cross_play.matrix.T, {"recall": view.matched_column}
        height = 0.8 + 0.3 * len(matrix)
        yield Chart("cross-play", [""], lambda axes, _: plot_heat_map(axes, matrix), height, fields, True)
    yield Chart("recall", view.lanes, partial(_plot_rounds, view), 3.4)
    if view.has_drift:
        yield Chart("drift", list(_ERROR_METRICS), partial(_plot_drift, view))
        yield Chart("bias", list(_BIAS_METRICS), partial(_plot_drift, view))
    if view.result.kind == "game" and view.rules["rounds"]:
        yield Chart("matrix", view.lanes, partial(_plot_history, view), 2.5)
    if view.lanes and len(slices := _pivot_slices(view, "human_recall")):
        tables = {"Human recall": slices, "AI recall": _pivot_slices(view, "ai_recall")}
        height = 2 + 0.22 * len(slices)
        yield Chart("slices", list(tables), lambda axes, panel: plot_heat_map(axes, tables[panel]), height)


def make_overview(views: Sequence[RunView]) -> Chart:
    """Return all detectors on one axis. Two share a row only if their attacks have the same name."""
    forest: Forest = {}
    outcomes: dict[str, list[RoundOutcome]] = {}
    for view in views:
        for summary in sorted(view.summaries, key=lambda summary: 0 if summary.axes else summary.round):
            if summary.lane in view.lanes:
                lane = summary.lane if len(views) == 1 else f"{view.name}: {summary.lane}"
                cell = summary.performance if summary.comparable else summary.outcomes[0].status
                forest.setdefault(row := view.name_condition(summary), {})[lane] = cell
                outcomes.setdefault(row, []).extend(summary.outcomes)
    forest = {row + describe_ai_share(outcomes[row]): cells for row, cells in forest.items()}
    matched_column = name_matched_column(outcome for view in views for outcome in view.outcomes)
    forest = forest if len(forest) <= _MAX_OVERVIEW_ROWS else {}
    return plotting.make_forest_chart("overview", forest, matched_column, views[0].rules["fpr"])


def _plot_rounds(view: RunView, axes: Axes, lane: str) -> None:
    summaries = [summary for summary in view.summaries if summary.lane == lane]
    for stage in (stage for model_lane, stage in view.models.values() if model_lane == lane):
        first_style, line = (4, "--") if stage == "released" else (0, "-")
        for style, name in enumerate(("recall", "FPR"), first_style):
            points = {summary.round: summary.pool_stage(stage, name.lower()) for summary in summaries}
            plot_series(axes, points, f"{stage} {name}", style, line)
    plotting.set_percent_axis(axes, "flagged")
    attacks = {s.round: s.attack if s.comparable else s.outcomes[0].status for s in summaries}
    set_category_ticks(axes, (f"{index}: {attacks.get(index, '')}" for index in range(len(view.round_names))))


def _plot_drift(view: RunView, axes: Axes, panel: str) -> None:
    for style, lane in enumerate(view.rules["detectors"]):
        rows = view.select_metric((_ERROR_METRICS | _BIAS_METRICS)[panel], lane)
        offset, sign = (1, -1) if panel in _ERROR_METRICS else (-rows.value[rows["round"] == 0].mean(), 1)
        plot_series(axes, index_by_round(rows, offset, sign), lane, style)
    axes.axhline(0, **plotting.GUIDE_STYLE)
    plotting.format_percent_ticks(axes.yaxis)
    set_category_ticks(axes, view.round_names)


def _plot_history(view: RunView, axes: Axes, lane: str) -> None:
    recalls = {}
    for row in view.select_metric("ai_recall", lane, r"all|naive|move-\d+").to_dict("records"):
        move = {"all": row["round"], "naive": 0}.get(row["slice"], row["slice"].removeprefix("move-"))
        recalls[row["round"], int(move)] = row["value"]
    for outcome in view.list_scored(lane):
        earlier = enumerate(outcome.earlier_recalls, outcome.round - len(outcome.earlier_recalls))
        recalls |= {(index, outcome.round): recall for index, recall in earlier}
    table = pd.Series(recalls, dtype=float).unstack()
    plot_heat_map(axes, table.rename_axis(index="model of round", columns="move of round"))


def _pivot_slices(view: RunView, metric: str) -> pd.DataFrame:
    """Return a column for each lane's last contested round."""
    columns = {}
    for lane in view.lanes:
        last = view.list_scored(lane)[-1]
        rows = view.select_metric(metric, lane, ".*=.*")
        columns[f"{lane}, {last.attack}"] = rows[rows["round"] == last.round].set_index("slice").value
    return pd.DataFrame(columns)
