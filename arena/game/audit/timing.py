"""Estimates how long an audit will take, by timing its detector on a few texts."""

import math
import time

from arena.core.document import LABELS, get_texts
from arena.core.errors import Halt
from arena.core.players.registry import build, wrap_plugin_errors
from arena.eval.release import score_and_validate
from arena.eval.training import train
from arena.game.referee import Referee
from arena.runs.executor import configure_numeric_runtime

_TRAINING_SAMPLE_SIZE, _SCORING_SAMPLE_SIZE = 60, 12  # of each label
_DISTINCT_TEXT_SHARE = 0.25  # of all that are scored; a model that does not adapt scores each text once
_OVERHEAD_SECONDS_PER_TOKEN = 1.8e-6  # in each lane's game: Arena's own work, and the baselines'


class DurationEstimator:
    """Adds up the work of one seed's games."""

    def __init__(self) -> None:
        self._first: Referee | None = None
        self._trained_count = self._scored_count = 0
        self._token_count = 0.0

    def add_game(self, referee: Referee) -> None:
        self._first = first = self._first or referee
        rules, evader, workload = referee.scenario, referee.evader, referee.estimate_workload()
        labelled_count = sum(len(referee.select_documents("train", label)) for label in LABELS)
        if referee is first or referee.opening != first.opening:
            self._trained_count += labelled_count
        if next(iter(referee.detectors.values())).capabilities.adapt:
            self._trained_count += labelled_count + referee.get_batch_size()
        self._scored_count += referee.count_scored_texts(rules.rounds)
        group_count = sum(part.rows.Group.nunique() for part in referee.parts.values())
        self._token_count += len(rules.detectors) * group_count * workload.tokens
        # Evaders leave much of their budgets unused.
        if rules.rounds and evader.practises:
            self._scored_count += rules.budget.queries // 2
        if rules.rounds and evader.queries_each_text:
            self._scored_count += workload.texts * rules.budget.text_queries // 6

    def describe(self, seed_count: float, core_count: int) -> str:
        """Raises ArenaError if the detector cannot train or score. A paid detector is not timed."""
        assert self._first
        lane, detector = next(iter(self._first.detectors.items()))
        is_paid = any(forecast.cap for forecast in detector.forecast(1, 1))
        training_time, scoring_time = (0.0, 0.0) if is_paid else _time_detector(self._first, lane)
        scoring_time *= 1 if detector.capabilities.adapt else _DISTINCT_TEXT_SHARE
        seconds = _OVERHEAD_SECONDS_PER_TOKEN * self._token_count
        seconds += training_time * self._trained_count + scoring_time * self._scored_count
        minutes = math.ceil(seed_count * seconds / min(core_count, 2 * math.ceil(seed_count)) / 60)
        duration = f"{minutes} min" if minutes < 120 else f"{minutes / 60:.0f} hours"
        return f"It will take about {duration}{', plus the time of the service' if is_paid else ''}."


@configure_numeric_runtime()
def _time_detector(referee: Referee, lane: str) -> tuple[float, float]:
    """Return the seconds for each text, in training and in scoring."""
    with wrap_plugin_errors("detector", lane, "train and score"):
        try:
            return _time_sample(referee, lane, _TRAINING_SAMPLE_SIZE)
        except Halt:
            raise
        except Exception:  # a model may need more texts than the sample has
            return _time_sample(referee, lane, None)


def _time_sample(referee: Referee, lane: str, size: int | None) -> tuple[float, float]:
    human, ai = (get_texts(referee.select_documents("train", label))[:size] for label in LABELS)
    unseen, batch = (
        [text for label in LABELS for text in get_texts(referee.select_documents(part, label))[:count]]
        for part, count in (("calibration", _SCORING_SAMPLE_SIZE), ("batch", size))
    )
    detector, start_time = build("detector", referee.scenario.detectors[lane]), time.perf_counter()
    train(detector, human, ai, batch)
    score_and_validate(lane, detector, unseen[:1])  # a model may load, or train, on its first call
    ready_time = time.perf_counter()
    score_and_validate(lane, detector, unseen[1:])
    training_time = (ready_time - start_time) / len(human + ai) if detector.capabilities.fit else 0
    return training_time, (time.perf_counter() - ready_time) / len(unseen[1:])
