"""An audit's charts."""

from collections.abc import Iterator
from functools import partial

from matplotlib.axes import Axes

from arena.analysis.bootstrap import compute_roc_points
from arena.game.audit.findings import get_audit_rules, read_findings
from arena.ui.tables import audit
from arena.ui.tables.audit import Finding

from . import plotting
from .plotting import Chart, Forest, format_label, make_forest_chart
from .view import RunView

_ROC_LINE_STYLES = "-", "--", "-.", ":", "-"


def make_charts(view: RunView) -> Iterator[Chart]:
    findings, fpr = read_findings(view.result), view.rules["fpr"]
    ai, humans = (audit.select_cases(findings, kinds) for kinds in (audit.AI_KINDS, audit.HUMAN_KINDS))
    yield make_forest_chart("overview", _build_forest(ai), audit.name_audit_recall(view.result), fpr)
    yield make_forest_chart("audit/false-flags", _build_forest(humans), None, fpr)
    audited = findings[(findings.detector == findings.detector.iloc[0]) & (findings.status == "")]
    played_curves = set(audited.curve[audited.kind != "naive"])
    titles = [
        curve.title for name, curve in get_audit_rules(view.result).curves.items() if name in played_curves
    ]
    yield Chart("audit/breaking-points", titles, partial(_plot_curve, view), 2.9)
    played = [row for row in ai if not row["status"]]
    lanes = list(dict.fromkeys(row["detector"] for row in played))
    yield Chart("audit/roc", lanes, partial(_plot_roc, view, played), 3.2)


def _build_forest(rows: list[Finding]) -> Forest:
    forest: Forest = {}
    names: dict[str, str] = {}  # the audited detector's row comes first, and names the case
    for row in rows:
        name = names.setdefault(row["case"], audit.name_case(row))
        forest.setdefault(name, {})[row["detector"]] = row["status"] or audit.read_performance(row)
    return forest


def _plot_curve(view: RunView, axes: Axes, title: str) -> None:
    findings, curves = read_findings(view.result), get_audit_rules(view.result).curves
    name, curve = next((name, curve) for name, curve in curves.items() if curve.title == title)
    rows = findings[(findings.curve == name) & (findings.status == "")]
    positions = sorted(rows.x.unique())
    for style, lane in enumerate(findings.detector.unique()):
        line = rows[(rows.detector == lane) & ((rows.kind != "naive") | (curve.compare or not style))]
        recalls = [audit.read_performance(row).matched_recall for row in line.to_dict("records")]
        points = dict(zip(line.x if curve.measured else line.x.map(positions.index), recalls, strict=True))
        plotting.plot_series(axes, points, lane, style, "--" if style else "-")
    if curve.measured:
        plotting.format_percent_ticks(axes.xaxis)
    else:
        pattern = "{:g}" if isinstance(curve.values[0], int) else "{:.0%}"
        plotting.set_category_ticks(
            axes, ("no attack" if x == curve.naive else pattern.format(x) for x in positions)
        )
    plotting.set_percent_axis(axes, audit.name_audit_recall(view.result))
    axes.set_xlabel(format_label(curve.axis) + (", as measured" if curve.measured else ""))


def _plot_roc(view: RunView, rows: list[Finding], axes: Axes, lane: str) -> None:
    """Plot naive text and the audited detector's worst cases, from one seed's scores."""
    cases = list(dict.fromkeys(row["case"] for row in rows))[: len(_ROC_LINE_STYLES)]
    for row in (row for row in rows if row["detector"] == lane and row["case"] in cases):
        game, style = view.result.get_game(row["cell"]), cases.index(row["case"])
        scores = game.read_test_predictions(lane, game.scenario["rounds"]).query("stage == 'adapted'")
        line, color = _ROC_LINE_STYLES[style], plotting.get_color(style)
        axes.step(
            *compute_roc_points(scores), line, where="post", color=color, label=format_label(row["case"])
        )
    axes.set(xscale="log", xmargin=0, xlabel="FPR")
    axes.xaxis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
    plotting.set_percent_axis(axes, "recall")
