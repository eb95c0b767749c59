"""What each side may ask the referee: an evader, the release's scores; a detector, a few true labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from arena.core.arrays import Floats
from arena.core.errors import ArenaError, BudgetExhausted
from arena.core.players.detector import Label
from arena.eval.release import Release

_MAX_UNSCORED_QUERIES = 20


class ReleaseScorer:
    """Scores an evader's queries. The detector's errors go to `errors`, so the evader cannot hide them."""

    def __init__(
        self, get_release: Callable[[], Release], labels_only: bool, errors: list[BaseException]
    ) -> None:
        self._get_release, self._labels_only, self._errors = get_release, labels_only, errors
        self.flags: dict[str, bool] = {}
        self._has_scored = False

    def __call__(self, texts: Sequence[str]) -> Floats:
        with record_errors(self._errors):
            scores = self._score_texts(texts)
            self.flags.update(zip(texts, (scores >= 0.5).tolist(), strict=True))
            self._has_scored = self._has_scored or not np.isnan(scores).all()
            if not self._has_scored and len(self.flags) >= _MAX_UNSCORED_QUERIES:
                raise ArenaError(f"The detector scored none of the oracle's {len(self.flags)} texts.")
        return scores

    def _score_texts(self, texts: Sequence[str]) -> Floats:
        release = self._get_release()
        decision = release.get_decision_threshold("document")
        scores, flagged = release.score_texts(texts), release.flag_texts(texts)
        if self._labels_only:
            return np.where(np.isnan(scores), np.nan, flagged)
        # Rescale the probabilities so that the threshold lies at 0.5.
        pivot = float(np.clip(decision.probability(np.array(decision.threshold)), 1e-12, 1 - 1e-12))
        scaled = np.interp(decision.probability(scores), [0, pivot, 1], [0, 0.5, 1])
        return np.where(flagged, np.maximum(scaled, 0.5), np.minimum(scaled, np.nextafter(0.5, 0)))


@contextmanager
def record_errors(errors: list[BaseException]) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        errors.append(error)
        raise


class BatchAnnotator:
    """Gives the true `labels` of up to `budget` texts of a batch."""

    def __init__(self, labels: Mapping[str, Label], budget: int) -> None:
        self._labels, self._budget = labels, budget
        self.asked: set[str] = set()

    @property
    def left(self) -> int:
        return self._budget - len(self.asked)

    def __call__(self, texts: Sequence[str]) -> list[Label]:
        if isinstance(texts, str) or not self._labels.keys() >= set(texts):
            raise ArenaError("The annotator takes a list of texts of this round's batch.")
        if (new_count := len(set(texts) - self.asked)) > self.left:
            raise BudgetExhausted(
                f"The annotator was asked for {new_count} new labels with {self.left} left."
            )
        self.asked.update(texts)
        return [self._labels[text] for text in texts]
