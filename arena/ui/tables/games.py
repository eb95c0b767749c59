"""The tables of games, streams and sweeps."""

from collections import Counter
from collections.abc import Mapping, Sequence

from arena.analysis.cross_play import pool_cross_play
from arena.analysis.summary import (
    Estimate,
    RoundSummary,
    describe_ai_share,
    pool_rates,
    pool_values,
    read_outcomes,
    summarize_rounds,
)
from arena.analysis.timeline import summarize_events
from arena.core.outcomes import MAX_TOLERATED_FPR, MIN_RECALL, MIN_RETAINED_RECALL, STAGES, RoundOutcome
from arena.runs.result import RunResult

from . import model
from .model import Cell, Row, Table, describe_performance, format_status, make_table, name_matched_column

_VERDICT_RULES = (
    f"A detector holds if it keeps {MIN_RETAINED_RECALL:.0%} of its recall on naive text, and at least "
    f"{MIN_RECALL:.0%}, with an FPR of at most {MAX_TOLERATED_FPR:.0%}."
)


def is_pooled_stream(result: RunResult) -> bool:
    """Return whether `result` is a stream, or one stream over several seeds."""
    return bool(result.games[0].scenario.get("stream")) and not result.games[0].axes


def build_scoreboard(outcomes: Sequence[RoundOutcome]) -> Table:
    """Return a row for each lane and round, at each point of a sweep's axes, pooled over seeds."""
    matched_column = name_matched_column(outcomes)
    summaries = (summary for summary in summarize_rounds(outcomes) if not _is_share_estimate(summary))
    rows = (_describe_results(summary, matched_column) for summary in summaries)
    return make_table("results", rows, verdict_rules=_VERDICT_RULES)


def build_last_round_table(runs: Mapping[str, Sequence[RoundOutcome]]) -> Table:
    """Return the scoreboard's row of each lane's last round in several `runs`, by name."""
    rows = {}
    for name, outcomes in runs.items():
        matched_column = name_matched_column(outcomes)
        for summary in summarize_rounds(outcomes):
            row = {"run": name, **_describe_results(summary, matched_column)}
            rows[name, summary.lane, *summary.axes.values()] = row
    return make_table("runs/results", rows.values())


def build_share_table(outcomes: Sequence[RoundOutcome]) -> Table:
    """Return the rows of the detectors that estimate a share and flag no text."""
    rows = []
    for summary in filter(_is_share_estimate, summarize_rounds(outcomes)):
        row = dict(_describe_round(summary))
        for label, name in (("human", "of human sentences"), ("ai", "of AI sentences")):
            shares = pool_values(outcome.adapted.sentence_shares[label] for outcome in summary.comparable)
            row[name] = model.format_estimate(shares, 1)
        rows.append(row | {"status": _format_verdict(summary)})
    return make_table("shares", rows)


def build_event_table(outcomes: Sequence[RoundOutcome]) -> Table:
    """Return a row for each of a stream's events and lanes, pooled over batches and seeds."""
    matched_column, rows = name_matched_column(outcomes), []
    for event in summarize_events(outcomes):
        released = event.released if event.performance.recall.total else Estimate()
        recovery = "never" if event.recovery_batches is None else event.recovery_batches
        reason = f"it changed {event.attacked.count} of {event.attacked.total} texts"
        verdict = (
            format_status(event.verdict or "") if event.is_contested else format_status("no contest", reason)
        )
        row: Row = {"event": event.title, "detector": event.lane, "first batch": event.round}
        row = {**row, **describe_performance(event.performance, matched_column, released=released)}
        rows.append({**row, "batches to recover": recovery if event.verdict else "", "verdict": verdict})
    return make_table("events", rows, verdict_rules=_VERDICT_RULES)


def build_cross_play_tables(result: RunResult) -> list[Table]:
    """Return each detector's worst case over all lanes' moves, and the equilibrium."""
    if not (cross_play := pool_cross_play(result)):
        return []
    matched_column, equilibrium = name_matched_column(result.round_outcomes), cross_play.solve_equilibrium()
    worst_cases = [
        {"detector": lane, "worst attack": move, **describe_performance(payoffs[move], matched_column)}
        for lane, payoffs in cross_play.payoffs.items()
        for move in [cross_play.find_worst_move(lane)]
    ]
    mixtures: list[Row] = [
        {"side": side, "strategy": name, "weight": Estimate(weight)}
        for side, weights in (("attack", equilibrium.moves), ("detector", equilibrium.detectors))
        for name, weight in weights.items()
        if weight > 1e-9
    ]
    mixtures.append({"side": "value", matched_column: model.format_estimate(Estimate(equilibrium.value), 1)})
    return [make_table("worst-case", worst_cases), make_table("equilibrium", mixtures)]


def build_details(result: RunResult, unit: str) -> list[Table]:
    outcomes, cross_play = read_outcomes(result, unit), pool_cross_play(result)
    summaries, matched_column = summarize_rounds(outcomes), name_matched_column(outcomes)
    payoffs = [
        {"detector": lane, "attack": move, **describe_performance(payoff, matched_column)}
        for lane, moves in (cross_play.payoffs.items() if cross_play else ())
        for move, payoff in moves.items()
    ]
    scored = [s for s in summaries if s.performance.recall.total and not is_pooled_stream(result)]
    rewritten = [s for s in summaries if any(o.rewrites.passed.total and o.round for o in s.outcomes)]
    regression = result.collect_round_tables("fidelity").round(3).astype(object).fillna("")
    directories: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for game in result.games if result.games[0].cell else ():
        directories.setdefault(tuple(game.axes.items()), []).append(f"cells/{game.cell}")
    return [
        build_scoreboard(outcomes if result.kind == "tournament" else []),
        make_table("payoff", payoffs),
        make_table("metrics", map(_describe_metrics, scored)),
        make_table("gate", map(_describe_rewrites, rewritten), mode=result.games[0].scenario["gate"]["mode"]),
        make_table("fidelity", (dict(row) for _, row in regression.iterrows())),
        make_table(
            "games", (dict(axes, directories=", ".join(names)) for axes, names in directories.items())
        ),
    ]


def _is_share_estimate(summary: RoundSummary) -> bool:
    return any(outcome.adapted.sentence_shares for outcome in summary.outcomes)


def _describe_round(summary: RoundSummary) -> Row:
    attack = summary.attack + describe_ai_share(summary.outcomes)
    row: Row = {"detector": summary.lane, "round": summary.round, "attack": attack}
    return {**{f"axis {axis}" if axis in row else axis: value for axis, value in summary.axes.items()}, **row}


def _describe_results(summary: RoundSummary, matched_column: str) -> Row:
    naive = summary.naive_recall if summary.axes and summary.round else Estimate()
    released = summary.pool_stage("released", "recall")
    return {
        **_describe_round(summary),
        **describe_performance(summary.performance, matched_column, naive=naive, released=released),
        "newcomer FPR": model.format_fpr(summary.pool_stage("adapted", "newcomer_fpr")),
        "verdict": _format_verdict(summary),
    }


def _describe_metrics(summary: RoundSummary) -> Row:
    aucs = {stage: pool_values(o.get_stage(stage).auc for o in summary.comparable) for stage in STAGES}
    return {
        **_describe_round(summary),
        **{f"{stage} AUC": model.format_estimate(auc, 1) for stage, auc in aucs.items()},
        "released FPR": model.format_fpr(summary.pool_stage("released", "fpr")),
        "unusual human texts": sum(o.adapted.unusual_human_count for o in summary.comparable) or "",
        "unusual AI texts": sum(o.adapted.unusual_ai_count for o in summary.comparable) or "",
        "unscored texts": sum(o.adapted.missing_count for o in summary.comparable) or "",
    }


def _describe_rewrites(summary: RoundSummary) -> Row:
    failures = sum((Counter(outcome.rewrites.failures) for outcome in summary.outcomes), Counter[str]())
    return {
        **_describe_round(summary),
        "passed the gate": pool_rates(outcome.rewrites.passed for outcome in summary.outcomes),
        "words changed": pool_values(outcome.rewrites.words_changed for outcome in summary.comparable),
        "rejections": "; ".join(f"{count} {reason[:80]}" for reason, count in failures.most_common()),
    }


def _format_verdict(summary: RoundSummary) -> Cell:
    if not summary.comparable:
        return format_status(summary.outcomes[0].status, summary.outcomes[0].reason)
    excluded = ", ".join(f"{count} {status}" for status, count in summary.excluded.items())
    detail = f"{len(summary.comparable)} of {len(summary.outcomes)} seeds ({excluded})" if excluded else ""
    return format_status(summary.verdict or "", detail)
