"""Formats events as the lines of the plain log."""

from collections.abc import Iterator

from arena.core import events
from arena.core.outcomes import RoundOutcome, StageOutcome

from .formatters import format_count, format_duration, format_number, format_rate


def format_title(start: events.GameStarted | events.SweepStarted) -> str:
    if isinstance(start, events.GameStarted):
        length = f"batches 0 to {start.rounds}" if start.stream else format_count(start.rounds, "round")
        return (
            f"{', '.join(start.lanes)} against {start.evader} on {start.corpus}: {length}, seed {start.seed}"
        )
    games = format_count(start.cells, "game")
    if start.audit:
        return f"Audit of {start.lanes[0]} on {start.corpus}: {games}"
    return f"{games} on {start.corpus}: {' x '.join([*start.axes, format_count(start.seeds, 'seed')])}"


def format_status(outcome: RoundOutcome) -> str:
    return f"{outcome.status}: {outcome.reason}" if outcome.reason else outcome.verdict or outcome.status


def format_event(event: events.Event) -> str | None:
    """Return the text of `event`, without its lane and round, or None if it has no line in the log."""
    match event:
        case events.GameStarted() | events.SweepStarted():
            return format_title(event)
        case events.Notice():
            return f"{event.topic.capitalize()}: {event.text}"
        case events.ProgressMade(total=0):
            return f"{event.task}: {event.done:,}"
        case events.ProgressMade():
            remaining = f", {format_duration(event.seconds_left)} left" if event.seconds_left else ""
            return f"{event.task} {event.done}/{event.total}{remaining}"
        case events.SearchPlanned():
            trials = format_count(event.trials, "trial")
            return f"the budget covers up to {trials} and {event.queries} oracle queries"
        case events.TrialFinished(error=str()):
            return f"trial {event.trial} failed: {event.error}"
        case events.TrialFinished():
            confirmed = event.confirmed_p_human
            confirmation = "" if confirmed is None else f", {confirmed:.2f} on unseen texts"
            return (
                f"trial {event.trial}: P(human) {format_number(event.p_human)}{confirmation} ({event.idea})"
            )
        case events.Reflection():
            return event.text
        case events.SearchStopped():
            return f"stopped after {format_count(event.trials, 'trial')}: {event.stopped}"
    return None


def format_outcome(outcome: RoundOutcome) -> str:
    if outcome.is_crash:
        return format_status(outcome)
    parts = [f"released {_format_stage(outcome.released)}"]
    if outcome.adapted != outcome.released:
        parts.append(f"adapted {_format_stage(outcome.adapted)}")
    if outcome.rewrites.passed.total:
        parts.append(f"{format_rate(outcome.rewrites.passed, '.0%')} rewrites pass the gate")
    parts += [f"{count} {reason[:100]}" for reason, count in outcome.rewrites.failures.items()]
    if outcome.verdict or outcome.reason:
        parts.append(format_status(outcome))
    return f"{outcome.attack}: {'; '.join(parts)}"


def list_caveats(outcome: RoundOutcome) -> Iterator[str]:
    """Yield what qualifies the figures of `outcome`."""
    stage = outcome.adapted
    if stage.caution:
        yield stage.caution
    if stage.unusual_human_count or stage.unusual_ai_count:
        counts = f"{stage.unusual_human_count} human and {stage.unusual_ai_count} AI texts"
        yield f"{counts} are unusual, so not flagged."
    if missing_count := max(stage.missing_count, outcome.released.missing_count):
        yield f"{missing_count} test texts are missing, and left out."
    if outcome.batch and outcome.batch.missing_count:
        yield f"{outcome.batch.missing_count} batch texts are missing."


def _format_stage(stage: StageOutcome) -> str:
    if shares := stage.sentence_shares:
        ai, human = (format_number(shares[label], ".1%") for label in ("ai", "human"))
        return f"estimates an AI share of {ai} in AI text and {human} in human text"
    counts = {"unusual": stage.unusual_ai_count + stage.unusual_human_count, "missing": stage.missing_count}
    unscored = "".join(f", {count} {name}" for name, count in counts.items() if count)
    return f"recall {format_rate(stage.recall)}, FPR {format_rate(stage.fpr)}{unscored}"
