"""The contract of whoever proposes candidates inside the autoresearch loop."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from arena.core.arrays import Floats
from arena.core.meter import Forecast
from arena.core.oracle import Oracle
from arena.core.rewrite import Rewrite

from .evader import Workload
from .player import Player
from .registry import Spec


@dataclass(frozen=True)
class Candidate:
    """A `humanizer` to try, and the `idea` behind it."""

    humanizer: Spec | None  # None leaves the texts as they are
    idea: str = ""
    error: str | None = None  # why the proposal is malformed; it then costs no trial


@dataclass(frozen=True)
class Outcome:
    """A candidate's rewrites of some texts, and the oracle's P(AI) for each.

    `sentences` has each rewrite's sentences, each with its own P(AI). It is empty if the budget did not cover
    them, or the researcher does not set `reads_feedback`.
    """

    rewrites: Sequence[Rewrite]
    scores: Floats
    sentences: Sequence[Sequence[tuple[str, float]]] = ()

    @property
    def p_human(self) -> float:
        """The mean. A text without a score counts as 0."""
        return float(1 - np.nan_to_num(self.scores, nan=1.0).mean())

    @property
    def flagged_share(self) -> float:
        """The share of the texts that the release flags. A text without a score counts as flagged."""
        return float((np.nan_to_num(self.scores, nan=1.0) >= 0.5).mean())

    @property
    def pass_rate(self) -> float:
        return sum(rewrite.failure is None for rewrite in self.rewrites) / len(self.rewrites)


@dataclass(frozen=True)
class Trial:
    """A candidate and its results. Its `confirmation` has scores, and no texts."""

    number: int  # 0 is the baseline
    candidate: Candidate
    validation: Outcome | None  # None if the candidate could not run
    confirmation: Outcome | None = None
    error: str | None = None
    duplicate_of: int | None = None  # the earlier trial whose results it repeats, at no cost

    @property
    def merit(self) -> float:
        """Mean P(human) on the confirmation texts if measured, or else on the validation texts."""
        outcome = self.confirmation or self.validation
        return outcome.p_human if outcome else -1.0


@dataclass(frozen=True)
class Lab:
    """What a researcher works with. The confirmation texts are not here.

    Attributes:
        brief: The task, in words.
        texts: AI texts to study, the validation texts first.
        originals: The human text that each was made from, or None.
        oracle: For the researcher's own probes. The loop reserves the queries that scoring needs.
        trials: The trials so far, with their scores. Trial 0 is the unchanged text.
        workspace: The turn's directory, with `brief.md`, `search.json`, `validation.json`, `candidates/`,
            `results/`, `reflections.md` and, at the end, `conclusion.json`.
        apply: `apply(humanizer, texts)` rewrites the texts, and passes them through the fidelity gate.
    """

    brief: str
    texts: tuple[str, ...]
    originals: tuple[str | None, ...]
    oracle: Oracle
    trials: Sequence[Trial]
    workspace: Path
    apply: Callable[[Spec, Sequence[str]], list[Rewrite]]


class Researcher(Player):
    """Proposes humanizers inside the `autoresearch` loop. One instance lasts a turn.

    Attributes:
        reads_feedback: Set it to False if it reads neither sentence scores nor the brief's earlier rounds, so
            that no queries are spent on them.
    """

    reads_feedback: bool = True

    @abstractmethod
    def propose(self, lab: Lab) -> Sequence[Candidate]:
        """Return the next candidates to try in the `lab`. An empty list ends the turn."""

    def reflect(self, lab: Lab) -> str:
        """Return what the `lab`'s latest trials taught."""
        return ""

    def close(self) -> None:
        """Release any resources. Called when the turn ends, even by an error."""

    def forecast(self, workload: Workload) -> list[Forecast]:
        """As for an evader. The workload's texts include those of the trials."""
        return []
