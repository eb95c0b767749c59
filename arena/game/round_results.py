"""Scores a lane's round, decides its outcome, and saves its tables."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from arena.core.document import Document, get_texts
from arena.core.files import write_parquet
from arena.core.outcomes import BatchOutcome, Rate, RewriteOutcome, RoundOutcome, Status, is_contest
from arena.core.players.move import Move
from arena.eval.gate.regression import regress_fidelity
from arena.eval.outcomes import classify_attack, name_attack
from arena.eval.release import Release
from arena.runs.run import RESULT_COLUMNS

from .lane import Lane
from .scoring import Scorecard, score_release

_MAX_LISTED_FAILURES = 5


class RoundResults:
    """The results of the `released` and the `adapted` model on the round's test set and recent ones."""

    def __init__(self, lane: Lane, round_index: int, released: Release, adapted: Release) -> None:
        self._lane, self._round_index, self._released = lane, round_index, released
        schedule = lane.schedule
        rounds = [
            *([] if schedule.scores_batch else [0]),
            *schedule.list_recent_rounds(round_index),
            round_index,
        ]
        test_sets = {lane.moves[index].name: schedule.get_test_set(index) for index in rounds}
        self._test = test_sets[lane.moves[round_index].name]
        first = score_release(lane.referee, released, test_sets)
        # A text whose label was bought keeps the release's prediction, so that buying a label hides no error.
        bought_ids = lane.read_bought_ids(round_index)
        overrides = first.predictions[first.predictions.id.isin(bought_ids)] if bought_ids else None
        second = first if adapted is released else score_release(lane.referee, adapted, test_sets, overrides)
        self._scorecards: dict[str, Scorecard] = {"released": first, "adapted": second}

    def build_outcome(self) -> RoundOutcome:
        lane, round_index = self._lane, self._round_index
        rewrites = _summarize_rewrites(self._test, self._released)
        status, reason = _decide_status(lane, round_index, rewrites)
        earlier_models = map(lane.get_adapted, lane.schedule.list_recent_rounds(round_index))
        return RoundOutcome(
            **describe_round(lane, round_index),
            status=status,
            reason=reason,
            released=self._scorecards["released"].outcome,
            adapted=self._scorecards["adapted"].outcome,
            rewrites=rewrites,
            batch=_summarize_batch(lane, round_index) if lane.adapts else None,
            earlier_recalls=[_compute_recall(model, self._test) for model in earlier_models],
        )

    def save_tables(self) -> None:
        """`results.parquet` goes last, as it marks the round as scored."""
        lane, round_index, scorecards = self._lane, self._round_index, self._scorecards.items()
        keys: dict[str, Any] = {"seed": lane.rules.seed, "round": round_index, "detector": lane.name}
        keys["evader"] = lane.rules.evader.label
        if len(regression := self._regress_fidelity()):
            table = pd.concat([pd.DataFrame(keys, regression.index), regression], axis=1)
            write_parquet(lane.get_file(round_index, "fidelity.parquet"), table)
        predictions = pd.concat(card.predictions.assign(stage=stage) for stage, card in scorecards)
        results = pd.concat(card.results.assign(**keys, stage=stage) for stage, card in scorecards)
        write_parquet(lane.get_file(round_index, "predictions.parquet"), predictions)
        write_parquet(lane.get_file(round_index, "results.parquet"), results[RESULT_COLUMNS])

    def _regress_fidelity(self) -> pd.DataFrame:
        """Regress the scores of the gate's model stages on the release's P(human)."""
        if not (rulings := [d.ruling for d in self._test if d.ruling and d.ruling.fidelity]):
            return pd.DataFrame()
        scores = self._released.score_texts([ruling.text for ruling in rulings])
        p_human = 1 - self._released.get_decision_threshold("document").probability(scores)
        return regress_fidelity(pd.DataFrame([ruling.fidelity for ruling in rulings]), pd.Series(p_human))


def describe_round(lane: Lane, round_index: int) -> dict[str, Any]:
    """Return the fields of a `RoundOutcome` that identify the round and its move."""
    fields = {"lane": lane.name, "round": round_index, "seed": lane.rules.seed}
    fields["matched_fpr"] = lane.rules.matched_fpr
    if not round_index:
        return fields
    if round_index >= len(lane.moves):
        return fields | {"attack": "none", "attack_kind": "attack"}
    state = lane.moves[round_index]
    move = state.move.model_dump(mode="json")
    return fields | {
        "attack": name_attack(move),
        "attack_kind": classify_attack(move),
        "attacker": state.attacker,
    }


def _decide_status(lane: Lane, round_index: int, rewrites: RewriteOutcome) -> tuple[Status, str]:
    """Return the round's status, and the reason if it is no contest."""
    state = lane.moves[round_index]
    move, attacked = state.move, rewrites.attacked.get(state.name, Rate())
    if not round_index or (lane.schedule.scores_batch and move == Move()):
        return "baseline", ""
    # One batch of a stream has too few texts, so its events are judged over all their batches.
    if lane.schedule.scores_batch or move.ai or move.human or move.newcomers or move.submissions:
        return "contested", ""
    if not move.changes_ai:
        return "no contest", "the evader played no rewrite"
    if is_contest(attacked):
        return "contested", ""
    commonest_failure = list(rewrites.failures.items())[:1]
    cause = "".join(f"; {count} rewrites failed ({name[:80]})" for name, count in commonest_failure)
    return "no contest", f"the evader changed {attacked.count} of {attacked.total} targeted texts{cause}"


def _summarize_rewrites(test: Sequence[Document], released: Release) -> RewriteOutcome:
    rulings = [d.ruling for d in test if d.ruling and d.label == "ai" and not d.is_lost]
    passed = [ruling for ruling in rulings if not ruling.failure]
    failures = Counter(d.ruling.failure for d in test if d.ruling and d.ruling.failure)
    documents_by_move = defaultdict(list)
    for document in test:
        if document.move and document.label == "ai":
            documents_by_move[document.move].append(document)
    return RewriteOutcome(
        passed=Rate(count=len(passed), total=len(rulings)),
        failures=dict(failures.most_common(_MAX_LISTED_FAILURES)),
        words_changed=float(np.mean([ruling.changed for ruling in passed])) if passed else None,
        attacked={
            name: _count_attacked(documents, released) for name, documents in documents_by_move.items()
        },
    )


def _count_attacked(documents: Sequence[Document], released: Release) -> Rate:
    """Count among the `documents` whose source the release flags, or among all if it flags none."""
    if documents[0].source is None:  # the move selects texts, and rewrites none
        return Rate(count=len(documents), total=len(documents))
    if released.detector.capabilities.units:
        flags = released.flag_texts([document.source for document in documents])
        documents = [d for d, is_flagged in zip(documents, flags, strict=True) if is_flagged] or documents
    versions = ({d.text, *(query.text for query in d.queries)} - {None, d.source} for d in documents)
    return Rate(count=sum(map(bool, versions)), total=len(documents))


def _summarize_batch(lane: Lane, round_index: int) -> BatchOutcome:
    batch = lane.schedule.get_batch(round_index)
    labels = [document.label for document in batch if document.text is not None]
    size = len(labels) + len(lane.schedule.list_submissions(round_index))
    return BatchOutcome(
        size=size, ai_share=labels.count("ai") / max(1, size), missing_count=len(batch) - len(labels)
    )


def _compute_recall(release: Release, test: Sequence[Document]) -> float | None:
    texts = get_texts(d for d in test if d.label == "ai") if release.detector.capabilities.units else []
    is_scored = ~np.isnan(release.score_texts(texts))
    return float(release.flag_texts(texts)[is_scored].mean()) if is_scored.any() else None
