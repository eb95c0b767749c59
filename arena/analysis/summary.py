"""Pools each lane's round over seeds. Only comparable outcomes enter a figure or a verdict."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from arena.core.outcomes import (
    STAGES,
    Rate,
    RoundOutcome,
    Stage,
    StageOutcome,
    Verdict,
    compute_wilson_interval,
    decide_verdict,
)
from arena.eval.outcomes import summarize_stage
from arena.runs.result import RunResult


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, with its 95% interval, the seeds' standard deviation, and its counts over all seeds.

    A field is NaN where it is undefined. `total` is 0 for a figure that is not a count's share.
    """

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    sd: float = math.nan
    count: int = 0
    total: int = 0


@dataclass(frozen=True)
class Performance:
    """The recall at the matched FPR, and both rates at the detector's own threshold."""

    matched_recall: Estimate = Estimate()
    recall: Estimate = Estimate()
    fpr: Estimate = Estimate()


class SentenceRate(Rate):
    """One document's sentences are not independent, so the interval is that of `document_count` trials."""

    document_count: int


def pool_rates(rates: Iterable[Rate]) -> Estimate:
    """Pool one rate for each seed. Seeds re-split one corpus, so the interval is as wide as one seed's."""
    if not (rates := [rate for rate in rates if rate.total]):
        return Estimate()
    pooled = sum(rates, Rate())
    trial_count = fmean(r.document_count if isinstance(r, SentenceRate) else r.total for r in rates)
    return estimate_rate(pooled.count, pooled.total, trial_count, pool_values(r.value for r in rates).sd)


def estimate_rate(count: int, total: int, trial_count: float, sd: float = math.nan) -> Estimate:
    """Return `count` of `total`, with the Wilson interval of `trial_count` independent trials."""
    value = count / total
    low, high = compute_wilson_interval(value, max(1, round(trial_count)))
    return Estimate(value, min(low, value), max(high, value), sd, count, total)


def pool_values(values: Iterable[float | None]) -> Estimate:
    """Return the mean and standard deviation of one value for each seed, skipping None and NaN."""
    known = [float(value) for value in values if value is not None and not math.isnan(value)]
    return Estimate(fmean(known), sd=stdev(known) if len(known) > 1 else math.nan) if known else Estimate()


@dataclass(frozen=True)
class RoundSummary:
    """One lane's round at one point of a sweep's axes. `baselines` are its seeds' rounds 0."""

    lane: str
    round: int
    axes: dict[str, str]
    outcomes: list[RoundOutcome]
    baselines: list[RoundOutcome]

    @property
    def comparable(self) -> list[RoundOutcome]:
        return [outcome for outcome in self.outcomes if outcome.is_comparable]

    @property
    def excluded(self) -> Counter[str]:
        """The number of seeds that no figure includes, by status."""
        return Counter(outcome.status for outcome in self.outcomes if not outcome.is_comparable)

    @property
    def attack(self) -> str:
        """The seeds' attacks, each with the lane that it was made for if that is another."""
        names = (
            outcome.attack
            + (f" (against {outcome.attacker})" if outcome.attacker not in ("", self.lane) else "")
            for outcome in self.comparable or self.outcomes
        )
        return " / ".join(dict.fromkeys(names))

    @property
    def performance(self) -> Performance:
        return Performance(
            *(self.pool_stage("adapted", name) for name in ("matched_recall", "recall", "fpr"))
        )

    @property
    def naive_recall(self) -> Estimate:
        return pool_rates(outcome.adapted.recall for outcome in self.baselines)

    @property
    def verdict(self) -> Verdict | None:
        """Decided from the pooled figures, so that it agrees with those shown beside it."""
        naive, released, adapted = self.naive_recall, self.pool_stage("released", "recall"), self.performance
        if not (self.round and naive.total and adapted.recall.total and adapted.fpr.total):
            return None
        fpr = max(
            rate.value for rate in (adapted.fpr, self.pool_stage("adapted", "newcomer_fpr")) if rate.total
        )
        return decide_verdict(naive.value, released.value, adapted.recall.value, fpr)

    def pool_rate(self, get_rate: Callable[[RoundOutcome], Rate]) -> Estimate:
        return pool_rates(map(get_rate, self.comparable))

    def pool_stage(self, stage: Stage, field: str) -> Estimate:
        """Pool the rate `field` of a `StageOutcome`, such as "matched_recall"."""
        return self.pool_rate(lambda outcome: getattr(outcome.get_stage(stage), field))

    def pool_value(self, get_value: Callable[[RoundOutcome], float | None]) -> Estimate:
        return pool_values(map(get_value, self.comparable))


def describe_ai_share(outcomes: Iterable[RoundOutcome]) -> str:
    """Return a suffix for an attack's name, with the measured AI share if its texts are partly AI."""
    diluted = (o for o in outcomes if o.attack_kind == "partly AI" and o.is_comparable)
    changed = pool_values(outcome.rewrites.words_changed for outcome in diluted).value
    return "" if math.isnan(changed) else f" (measured: {1 - changed:.0%} AI)"


def summarize_rounds(outcomes: Sequence[RoundOutcome]) -> list[RoundSummary]:
    """Group `outcomes` by axes, lane and round.

    Round 0 precedes the move that an axis sets, so with axes it is kept only for a lane that has no other.
    """
    lanes: dict[tuple[str, ...], dict[int, list[RoundOutcome]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        lanes[*outcome.axes.values(), outcome.lane][outcome.round].append(outcome)
    return [
        RoundSummary(seeds[0].lane, round_index, seeds[0].axes, seeds, rounds.get(0, []))
        for rounds in lanes.values()
        for round_index, seeds in sorted(rounds.items())
        if round_index or not seeds[0].axes or len(rounds) == 1
    ]


def read_outcomes(result: RunResult, unit: str = "document") -> list[RoundOutcome]:
    """Return the outcomes of `result`, with their rates counted in `unit`s."""
    if unit == "document":
        return result.round_outcomes
    return [_count_sentences(result.get_game(outcome.cell), outcome) for outcome in result.round_outcomes]


def _count_sentences(game: RunResult, outcome: RoundOutcome) -> RoundOutcome:
    if outcome.is_crash or outcome.adapted.sentence_shares:
        return outcome
    rows, stages = game.read_test_predictions(outcome.lane, outcome.round, "sentence"), {}
    for name in STAGES:
        documents = outcome.get_stage(name)
        stage = summarize_stage(rows[rows.stage == name], None, None, None) if len(rows) else StageOutcome()
        rates = {
            key: SentenceRate(
                **getattr(stage, key).model_dump(), document_count=getattr(documents, key).total
            )
            for key in ("recall", "fpr", "matched_recall")
        }
        stages[name] = stage.model_copy(update=rates)
    return outcome.model_copy(update=stages | {"earlier_recalls": []})
