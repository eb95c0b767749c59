"""The record of one lane's round, and the only definitions of "no contest" and of each verdict."""

import math
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

Z_95 = 1.959964
DEFAULT_MATCHED_FPR = 0.05  # where the scenario sets no `fpr`
MIN_ATTACKED_SHARE = 0.2  # of the flagged AI texts; with fewer, even perfect rewrites cannot beat a detector
MIN_RECALL = 0.5
MIN_RETAINED_RECALL = 0.8  # as a share of the recall on naive text
MAX_TOLERATED_FPR = 0.15

Stage = Literal["released", "adapted"]
Status = Literal["baseline", "contested", "no contest", "detector crashed", "evader crashed"]
Verdict = Literal["holds", "recovers", "beaten", "weak", "high FPR"]
AttackKind = Literal["naive", "attack", "partly AI", "new humans"]
STAGES: tuple[Stage, Stage] = ("released", "adapted")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


def compute_wilson_interval(share: float, trials: int, z: float = Z_95) -> tuple[float, float]:
    center = share + z**2 / (2 * trials)
    half_width = z * math.sqrt(share * (1 - share) / trials + z**2 / (4 * trials**2))
    scale = 1 + z**2 / trials
    return max(0.0, (center - half_width) / scale), min(1.0, (center + half_width) / scale)


class Rate(Record):
    """`count` of `total` texts. Adding two rates pools their counts."""

    count: int = 0
    total: int = 0

    @property
    def value(self) -> float:
        """NaN if `total` is 0."""
        return self.count / self.total if self.total else math.nan

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval."""
        return compute_wilson_interval(self.value, self.total) if self.total else (math.nan, math.nan)

    def __add__(self, other: Self) -> Rate:
        return Rate(count=self.count + other.count, total=self.total + other.total)


class EventOutcome(Record):
    """The flag rate among the texts of one stream event, or among one round's newcomers."""

    name: str
    label: Literal["human", "ai"]
    flagged: Rate
    matched_count: int = 0  # flagged at the matched false-positive rate


class StageOutcome(Record):
    """The released or the adapted model's results on the round's documents.

    Attributes:
        recall, fpr: The AI and the human texts flagged at the detector's own threshold, of those scored.
        matched_recall: The AI texts above the threshold that flags `RoundOutcome.matched_fpr` of the test
            set's own humans. Unusual and unscored texts count as not flagged.
        estimated_ai_share: The best-bin estimate for the test set.
        sentence_shares: By true label, the share of AI sentences that a share estimator reports. Such a
            detector flags no text, so its rates are empty.
    """

    recall: Rate = Rate()
    fpr: Rate = Rate()
    matched_recall: Rate = Rate()
    auc: float | None = None
    estimated_ai_share: float | None = None
    unusual_human_count: int = 0
    unusual_ai_count: int = 0
    missing_count: int = 0
    caution: str | None = None
    events: list[EventOutcome] = []
    sentence_shares: dict[str, float | None] = {}

    @property
    def newcomer_fpr(self) -> Rate:
        return sum((event.flagged for event in self.events if event.label == "human"), Rate())


class RewriteOutcome(Record):
    """What the gate made of the test set's rewrites.

    Attributes:
        passed: The rewrites that passed the gate.
        failures: The most frequent rejection reasons, with their counts.
        words_changed: The mean share of words changed, among the rewrites that passed.
        attacked: By move or stream event, the texts that it changed or queried in another version, of those
            that the release flagged as they were.
    """

    passed: Rate = Rate()
    failures: dict[str, int] = {}
    words_changed: float | None = None
    attacked: dict[str, Rate] = {}


class BatchOutcome(Record):
    size: int
    ai_share: float
    missing_count: int


class RoundOutcome(Record):
    """What one lane's round came to. The engine writes it, and every view reads it.

    Attributes:
        cell, axes: The game's name and axis values in a sweep. Empty otherwise.
        attack: A short name of the move, such as "reword" or "redraft + greedy".
        attacker: The lane whose evader made the move. Two lanes met the same move only if this is equal.
        reason: Why the round is no contest, or the error of a crash.
        verdict: Only for a contested round outside a stream.
        released, adapted: Empty after a crash.
        earlier_recalls: The recall of the previous rounds' adapted models on this round's AI texts.
        traceback: Of a crash that is not one of Arena's own errors.
    """

    lane: str
    round: int
    seed: int
    status: Status
    attack: str = "naive"
    attack_kind: AttackKind = "naive"
    attacker: str = ""
    reason: str = ""
    verdict: Verdict | None = None
    cell: str = ""
    axes: dict[str, str] = {}
    matched_fpr: float = DEFAULT_MATCHED_FPR
    released: StageOutcome = StageOutcome()
    adapted: StageOutcome = StageOutcome()
    rewrites: RewriteOutcome = RewriteOutcome()
    batch: BatchOutcome | None = None
    earlier_recalls: list[float | None] = []
    traceback: str = ""

    @property
    def is_crash(self) -> bool:
        return self.status in ("detector crashed", "evader crashed")

    @property
    def is_comparable(self) -> bool:
        """Whether its figures may enter a mean, a ranking or a comparison."""
        return self.status in ("baseline", "contested")

    def get_stage(self, stage: Stage) -> StageOutcome:
        return self.released if stage == "released" else self.adapted


def is_contest(attacked: Rate) -> bool:
    """Return whether a move `attacked` enough of the flagged texts for its recall to measure an attack."""
    return attacked.count >= MIN_ATTACKED_SHARE * attacked.total


def decide_verdict(naive_recall: float, released_recall: float, adapted_recall: float, fpr: float) -> Verdict:
    """Return the verdict on a contested round. `fpr` is the higher of all humans' and the newcomers'."""
    if fpr > MAX_TOLERATED_FPR:
        return "high FPR"
    if max(naive_recall, adapted_recall) < MIN_RECALL:
        return "weak"
    required_recall = max(MIN_RECALL, MIN_RETAINED_RECALL * naive_recall)
    if adapted_recall < required_recall:
        return "beaten"
    return "recovers" if released_recall < required_recall else "holds"


def add_verdict(outcome: RoundOutcome, baseline: RoundOutcome | None) -> RoundOutcome:
    """Return `outcome` with its verdict, given the same lane's round 0 as `baseline`."""
    adapted = outcome.adapted
    if outcome.status != "contested" or not (baseline and adapted.recall.total and adapted.fpr.total):
        return outcome
    fpr = max(rate.value for rate in (adapted.fpr, adapted.newcomer_fpr) if rate.total)
    recalls = baseline.adapted.recall.value, outcome.released.recall.value, adapted.recall.value
    return outcome.model_copy(update={"verdict": decide_verdict(*recalls, fpr)})
