"""A stream's counts by batch, and what each event cost until the detector recovered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from arena.core.outcomes import (
    MAX_TOLERATED_FPR,
    MIN_RETAINED_RECALL,
    Rate,
    RoundOutcome,
    Verdict,
    decide_verdict,
    is_contest,
)

from .summary import Estimate, Performance, pool_rates

WINDOW_SIZE = 3  # batches; one alone has too few of an event's texts
USUAL_HUMANS = "usual"  # those who belong to no event
_TOLERATED_FPR_FACTOR = 2  # among newcomers, relative to the stated false-positive rate
_TIMELINE_COLUMNS = ["detector", "round", "label", "event", "flagged", "texts", "contested", "ai_share"]
_TIMELINE_COLUMNS += ["estimated_ai_share", "attackable", "released_flagged", "matched_flagged", "seed"]


@dataclass(frozen=True)
class EventSummary:
    """One lane's results on the texts of one event, over all its batches and the seeds that it contested.

    Attributes:
        round: Its first batch.
        flagged, released, matched: The texts flagged after adapting, as released, and at the matched FPR.
        fpr: The lane's realised false-positive rate on the usual human texts of the whole stream.
        attacked: The texts that it changed, of those that the release flagged.
        recovery_batches: Until every later window's error rate is tolerable. None if that never happened.
        verdict: None for the ordinary texts of either label, and for no contest.
    """

    lane: str
    label: Literal["human", "ai"]
    name: str
    round: int
    flagged: Estimate
    released: Estimate
    matched: Estimate
    fpr: Estimate
    attacked: Rate
    recovery_batches: int | None
    verdict: Verdict | None

    @property
    def is_ordinary(self) -> bool:
        return (self.label, self.name) in (("ai", "naive"), ("human", USUAL_HUMANS))

    @property
    def is_contested(self) -> bool:
        return is_contest(self.attacked)

    @property
    def title(self) -> str:
        return f"{self.name} ({'AI' if self.label == 'ai' else 'human'})"

    @property
    def performance(self) -> Performance:
        if self.label == "human":
            return Performance(fpr=self.flagged)
        return Performance(self.matched, self.flagged, self.fpr) if self.is_contested else Performance()

    @property
    def error_count(self) -> int:
        """The AI texts missed, or the human texts flagged."""
        return self.flagged.count if self.label == "human" else self.flagged.total - self.flagged.count


def build_timeline(outcomes: Sequence[RoundOutcome]) -> pd.DataFrame:
    """Return `timeline.csv`: a row for each lane, batch and event, and one named `all` for each label.

    `contested` of an event's `attackable` texts were really changed. Other counts are after adapting.
    """
    rows = pd.DataFrame(
        [row for outcome in outcomes for row in _list_batch_rows(outcome)], columns=_TIMELINE_COLUMNS
    )
    return rows.sort_values(["detector", "round"], kind="stable").round(6)


def build_recovery_table(outcomes: Sequence[RoundOutcome]) -> pd.DataFrame:
    """Return `recovery.csv`: by lane and event, the `errors` and the `batches` until recovery."""
    rows = [
        (
            e.lane,
            e.name,
            e.label,
            e.round,
            e.flagged.total,
            e.error_count,
            e.recovery_batches,
            not e.is_contested,
            e.verdict,
        )
        for e in summarize_events(outcomes)
        if not e.is_ordinary
    ]
    columns = ["detector", "event", "label", "round", "texts", "errors", "batches", "no_contest", "verdict"]
    return pd.DataFrame(rows, columns=columns)


def summarize_events(outcomes: Sequence[RoundOutcome]) -> list[EventSummary]:
    """Return the lanes' naive AI texts, their usual humans, and then the events by their first batch."""
    timeline, summaries = build_timeline(outcomes), []
    for lane in dict.fromkeys(outcome.lane for outcome in outcomes):
        rows = timeline[(timeline.detector == lane) & (timeline.event != "all") & (timeline.texts > 0)]
        naive = _pool_column(rows[(rows.label == "ai") & (rows.event == "naive")], "flagged")
        fpr = _pool_column(rows[(rows.label == "human") & (rows.event == USUAL_HUMANS)], "flagged")
        for _, batches in rows.groupby(["label", "event"], sort=False):
            summaries.append(_summarize_event(batches, naive, fpr, outcomes[0].matched_fpr))
    return sorted(summaries, key=lambda event: (not event.is_ordinary, event.round, event.label, event.name))


def select_contested_seeds(batches: pd.DataFrame) -> pd.DataFrame:
    """Return the timeline's rows of each lane, event and seed that was a contest over all its batches."""
    totals = batches.groupby(["detector", "label", "event", "seed"])[["contested", "attackable"]].transform(
        "sum"
    )
    rates = (Rate(count=count, total=total) for count, total in totals.itertuples(index=False))
    return batches[np.fromiter(map(is_contest, rates), bool)]


def _list_batch_rows(outcome: RoundOutcome) -> Iterator[dict[str, Any]]:
    adapted = outcome.adapted
    if not (text_count := adapted.recall.total + adapted.fpr.total):
        return
    newcomers = adapted.newcomer_fpr
    usual = Rate(count=adapted.fpr.count - newcomers.count, total=adapted.fpr.total - newcomers.total)
    released: dict[tuple[str, str], int] = {
        (e.label, e.name): e.flagged.count for e in outcome.released.events
    }
    released |= {("human", "all"): outcome.released.fpr.count, ("ai", "all"): outcome.released.recall.count}
    released["human", USUAL_HUMANS] = outcome.released.fpr.count - outcome.released.newcomer_fpr.count
    rates = [("human", "all", adapted.fpr, None), ("ai", "all", adapted.recall, adapted.matched_recall.count)]
    rates += [("human", USUAL_HUMANS, usual, None)]
    rates += [(event.label, event.name, event.flagged, event.matched_count) for event in adapted.events]
    for label, name, rate, matched_count in rates:
        attacked = outcome.rewrites.attacked.get(name) if label == "ai" and name != "naive" else None
        attacked = attacked or Rate(count=rate.total, total=rate.total)
        yield (
            {
                "detector": outcome.lane,
                "round": outcome.round,
                "label": label,
                "event": name,
                "seed": outcome.seed,
            }
            | {"flagged": rate.count, "texts": rate.total, "matched_flagged": matched_count}
            | {"contested": attacked.count, "attackable": attacked.total}
            | {
                "ai_share": adapted.recall.total / text_count,
                "estimated_ai_share": adapted.estimated_ai_share,
            }
            | {"released_flagged": released.get((label, name), 0)}
        )


def _pool_column(batches: pd.DataFrame, column: str) -> Estimate:
    totals = batches.groupby("seed")[[column, "texts"]].sum()
    return pool_rates(Rate(count=count, total=total) for count, total in totals.itertuples(index=False))


def _summarize_event(
    batches: pd.DataFrame, naive: Estimate, fpr: Estimate, stated_fpr: float
) -> EventSummary:
    contested = select_contested_seeds(batches)
    batches = contested if len(contested) else batches
    first = batches.iloc[0]
    flagged, released = _pool_column(batches, "flagged"), _pool_column(batches, "released_flagged")
    naive_recall = naive.value if naive.total else 1.0
    verdict: Verdict | None = None
    if first.label == "human" and first.event != USUAL_HUMANS:
        verdict = "high FPR" if flagged.value > MAX_TOLERATED_FPR else "holds"
    elif first.label == "ai" and first.event != "naive" and len(contested):
        verdict = decide_verdict(naive_recall, released.value, flagged.value, fpr.value)
    counts = batches.groupby("round")[["flagged", "texts"]].sum()
    if first.label == "human":
        excess_errors = counts.flagged - _TOLERATED_FPR_FACTOR * stated_fpr * counts.texts
    else:
        excess_errors = MIN_RETAINED_RECALL * naive_recall * counts.texts - counts.flagged
    return EventSummary(
        lane=first.detector,
        label=first.label,
        name=first.event,
        round=int(first["round"]),
        flagged=flagged,
        released=released,
        matched=_pool_column(batches, "matched_flagged") if first.label == "ai" else Estimate(),
        fpr=fpr,
        attacked=Rate(count=batches.contested.sum(), total=batches.attackable.sum()),
        recovery_batches=_count_recovery_batches(excess_errors),
        verdict=verdict,
    )


def _count_recovery_batches(excess_errors: pd.Series[float]) -> int | None:
    """`excess_errors` is by batch. Recovery starts with the first window after which none has an excess."""
    windows = excess_errors.rolling(min(WINDOW_SIZE, len(excess_errors))).sum().dropna()
    index = 1 + int(max(np.flatnonzero(windows > 1e-9), default=-1))
    return int(excess_errors.index[index] - excess_errors.index[0]) if index < len(windows) else None
