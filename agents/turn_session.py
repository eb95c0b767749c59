"""One search for a humanizer: the brief, trials, scoring and submission that every researcher uses."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field, FilePath, PositiveInt

from arena import (
    ArenaError,
    BudgetExhausted,
    Candidate,
    Evader,
    Halt,
    Lab,
    Move,
    Oracle,
    Outcome,
    Researcher,
    Rewrite,
    Trial,
    Turn,
    Workload,
)
from arena.toolkit import Floats
from arena.toolkit.llm import parse_llm_name
from arena.toolkit.runs import TrialRecord
from arena.toolkit.text import split_sentences

from .feedback import TEMPLATE_DIRECTORY, format_summary, load_template, render_template, truncate_text
from .proposals import MAX_PROPOSAL_LENGTH, ProposalSettings
from .workspace import Workspace, create_record

_EVENT_FIELDS = {"trial", "idea", "p_human", "pass_rate", "confirmed_p_human", "error"}
_EARLIER_ROUND_COUNT = 4  # shown in the brief
_EARLIER_REFLECTION_COUNT = 2  # for each of those rounds


@dataclass(kw_only=True)
class SearchingEvader(Evader):
    """An evader whose turn is a `TurnSession`.

    Args:
        target: The mean P(human) that wins. If the unchanged texts reach it while some are still flagged, it
            rises to halfway between their P(human) and 1.
        validation: How many practice texts each candidate is scored on.
        confirmation: On how many others, which the researcher never sees, a winner must win again.
        brief: A Jinja template that replaces the built-in brief.
    """

    target: Annotated[float, Field(gt=0, le=1)] = 0.5
    validation: PositiveInt = 15
    confirmation: PositiveInt = 100
    brief: Annotated[FilePath, AfterValidator(Path.resolve)] | None = None

    def __post_init__(self) -> None:
        if self.brief:
            load_template(self.brief)  # reports a syntax error before any training

    def add_search_texts(self, workload: Workload) -> Workload:
        """Return `workload` plus the texts of its trials and of two confirmations."""
        search_text_count = workload.trials * self.validation + 2 * self.confirmation
        return replace(workload, texts=workload.texts + search_text_count)


class TurnSession:
    """Runs a researcher's trials within the turn's budget, and keeps the confirmation texts from it.

    Args:
        settings: The evader.
        turn: The evader's turn.
        researcher: The researcher, or the external evader. The brief describes its rewriter and proposals.
        name: The researcher's name, for the record.

    Attributes:
        brief: The task, in words.
        trials: Every trial so far. Trial 0, the unchanged text, runs on construction.
        move: The submitted move, or None before `submit`.
    """

    def __init__(self, settings: SearchingEvader, turn: Turn, researcher: object, name: str) -> None:
        self.turn, self.target = turn, settings.target
        self.trials: list[Trial] = []
        self.workspace = Workspace(turn.workspace)
        self.move: Move | None = None
        self.has_winner = False
        # With few practice texts, the researcher still gets half of them.
        visible_count = len(turn.texts) - min(settings.confirmation, len(turn.texts) // 2)
        self._visible_texts, self._confirmation_texts = turn.texts[:visible_count], turn.texts[visible_count:]
        self._validation_texts = self._visible_texts[: settings.validation]
        self._trial_cost = len(self._validation_texts) + len(self._confirmation_texts)
        self._reads_feedback = getattr(researcher, "reads_feedback", True)
        self._query_budget = turn.oracle.left
        self._visible_queries: set[str] = set()
        self._confirmation_count = 0
        self._charged_trial_count = 0
        self._trials_by_move: dict[str, Trial] = {}

        affordable = (self._query_budget - len(self._confirmation_texts)) // len(self._validation_texts) - 1
        self._trial_budget = max(0, min(turn.trials, affordable))
        turn.report("plan", trials=self._trial_budget, queries=self._query_budget)
        self._is_undetected = self.queries_left >= self._trial_cost and not self._run_baseline()
        self.brief = self._render_brief(settings.brief or TEMPLATE_DIRECTORY / "brief.txt", researcher)
        self.workspace.write_header(self.brief, name, getattr(researcher, "sandboxed", None), self.target)

    @property
    def queries_left(self) -> int:
        """Each confirmation is charged in full, so this count cannot reveal which texts it contained."""
        spent = len(self._visible_queries) + self._confirmation_count * len(self._confirmation_texts)
        return min(self.turn.oracle.left, self._query_budget - spent)

    @property
    def spare_queries(self) -> int:
        """The queries left, less the cost of one more trial and its confirmation."""
        return max(0, self.queries_left - self._trial_cost)

    @property
    def trials_left(self) -> int:
        return self.turn.trials - self._charged_trial_count

    @property
    def stop_reason(self) -> str | None:
        """Why no further trial is needed or possible, or None."""
        if self._is_undetected:
            return "unchanged text already passes"
        if self.has_winner:
            return "evaded"
        if self.trials and not self.trials_left:
            return "out of trials"
        return "out of queries" if self.queries_left < self._trial_cost else None

    def create_lab(self) -> Lab:
        """Return this session as a `Researcher` sees it."""
        return Lab(
            brief=self.brief,
            texts=self._visible_texts,
            originals=self.turn.originals[: len(self._visible_texts)],
            oracle=_SessionOracle(self),
            trials=self.trials,
            workspace=self.turn.workspace,
            apply=lambda humanizer, texts: self.turn.apply(Move.of(humanizer), texts),
        )

    def find_trial(self, candidate: Candidate) -> Trial | None:
        """Return the earlier trial of the same humanizer, if any. Raises ArenaError if it is malformed."""
        return self._trials_by_move.get(_create_move(candidate).model_dump_json())

    def require_trial_budget(self) -> None:
        if not self.trials_left or self.queries_left < self._trial_cost:
            raise BudgetExhausted("The budget covers no further trial. Submit one of the trials so far.")

    def run_trial(self, candidate: Candidate) -> Trial:
        """Score and record `candidate`. A malformed or duplicate one is recorded, and not charged."""
        index = len(self.trials)
        try:
            if original := self.find_trial(candidate):
                duplicate = replace(original, number=index, candidate=candidate, duplicate_of=original.number)
                return self._record_trial(duplicate)
            self.require_trial_budget()
            validation = self._validate_move(_create_move(candidate))
        except BudgetExhausted, Halt:
            raise
        except ArenaError as error:
            return self._record_trial(Trial(index, candidate, None, error=str(error)))
        self._charged_trial_count += 1
        trial = self._complete_trial(candidate, validation)
        self.has_winner |= self.is_winner(trial)
        return trial

    def is_winner(self, trial: Trial) -> bool:
        return trial.confirmation is not None and trial.confirmation.p_human >= self.target

    def score_texts(self, texts: Sequence[str]) -> Floats:
        """Return P(AI) for each of `texts`, from the spare queries."""
        if (new_count := len(set(texts) - self._visible_queries)) > self.spare_queries:
            raise BudgetExhausted(
                f"Scoring {new_count} new texts needs as many queries, and {self.spare_queries} are left "
                f"after reserving {self._trial_cost} for one more trial."
            )
        return self._query_oracle(texts)

    def add_reflection(self, text: str) -> None:
        """Attach `text` to the latest trial."""
        if text and self.trials:
            self.workspace.write_reflection(text)
            self.turn.report("reflection", text=text)

    def submit(self, reason: str, trial_index: int | None = None) -> Move:
        """End the search for `reason`, and return the move of trial `trial_index`, by default the best."""
        trial = None
        if self.trials:
            trial = self.select_best_trial() if trial_index is None else self.trials[trial_index]
        record = trial and self.workspace.records[trial.number]
        best = record and record.model_dump(include=_EVENT_FIELDS)
        conclusion = {"stopped": reason, "trials": self._charged_trial_count, "best": best}
        self.workspace.write_conclusion(conclusion)
        self.turn.report("stopped", **conclusion)
        if record and self._reads_feedback:
            self._remember_search(record)
        self.move = _create_move(trial.candidate) if trial else Move()
        return self.move

    def select_best_trial(self) -> Trial:
        """Return the best trial that improves on the baseline in any measure, or else the baseline."""
        baseline, *others = self.trials
        improvements = [trial for trial in others if _improves_on(trial, baseline)]
        return max(improvements, key=lambda trial: trial.merit, default=baseline)

    def _run_baseline(self) -> bool:
        """Record trial 0, and return whether the release flags any practice text."""
        candidate = Candidate(None, "baseline: the texts as they are")
        baseline = self._complete_trial(candidate, self._validate_move(Move()))
        if not (baseline.validation and baseline.confirmation and self.is_winner(baseline)):
            return True
        if not (baseline.validation.flagged_share or baseline.confirmation.flagged_share):
            other_texts = self._visible_texts[len(self._validation_texts) :][: self.spare_queries]
            if not (self.score_texts(other_texts) >= 0.5).any():
                return False
        self.target = (1 + baseline.merit) / 2
        return True

    def _validate_move(self, move: Move) -> Outcome:
        return _score_rewrites(self.turn.apply(move, self._validation_texts), self._query_oracle)

    def _complete_trial(self, candidate: Candidate, validation: Outcome) -> Trial:
        """Confirm `candidate` if it reached the target, add the sentence scores, and record the trial."""
        move, confirmation = _create_move(candidate), None
        if validation.p_human >= self.target:
            self._confirmation_count += 1
            outcome = evaluate_move(self.turn, move, self._confirmation_texts)
            redacted = [Rewrite(None, rewrite.failure and "failed") for rewrite in outcome.rewrites]
            confirmation = Outcome(redacted, outcome.scores)
        if self._reads_feedback:
            validation = replace(validation, sentences=self._score_sentences(validation.rewrites))
        trial = Trial(len(self.trials), candidate, validation, confirmation)
        if all(rewrite.failure != "missing" for rewrite in validation.rewrites):  # else it may be run again
            self._trials_by_move[move.model_dump_json()] = trial
        return self._record_trial(trial)

    def _score_sentences(self, rewrites: Sequence[Rewrite]) -> list[list[tuple[str, float]]]:
        """Return each rewrite's sentences with their P(AI), unless later trials need those queries."""
        split_texts = [
            [sentence.strip() for sentence in split_sentences(rewrite.text or "") if sentence.strip()]
            for rewrite in rewrites
        ]
        sentences = [sentence for text in split_texts for sentence in text]
        reserved = self.trials_left * len(self._validation_texts) + 2 * len(self._confirmation_texts)
        if len(set(sentences) - self._visible_queries) > self.queries_left - reserved:
            return []
        scores = dict(zip(sentences, self._query_oracle(sentences).tolist(), strict=True))
        return [[(sentence, scores[sentence]) for sentence in text] for text in split_texts]

    def _query_oracle(self, texts: Sequence[str]) -> Floats:
        scores = self.turn.oracle(texts)
        self._visible_queries.update(texts)
        return scores

    def _record_trial(self, trial: Trial) -> Trial:
        record = create_record(trial, self._validation_texts)
        self.workspace.write_trial(record)
        self.trials.append(trial)
        self.turn.report("trial", **record.model_dump(include=_EVENT_FIELDS), queries_left=self.queries_left)
        return trial

    def _remember_search(self, winner: TrialRecord) -> None:
        reflections = [record.reflection for record in self.workspace.records if record.reflection]
        search = {
            "round": self.turn.round,
            "summary": format_summary(winner),
            "candidate": truncate_text(winner.candidate, 3000),
            "reflections": [truncate_text(text, 1500) for text in reflections[-_EARLIER_REFLECTION_COUNT:]],
        }
        self.turn.memory["searches"] = [*self.turn.memory.get("searches", []), search][-_EARLIER_ROUND_COUNT:]

    def _list_earlier_rounds(self) -> list[dict[str, Any]]:
        earlier_rounds = []
        for search in self.turn.memory.get("searches", []):
            if search["round"] < self.turn.round:
                flagged = self.turn.feedback(search["round"]).flagged
                earlier_rounds.append(search | {"flagged_share": None if math.isnan(flagged) else flagged})
        return earlier_rounds

    def _render_brief(self, template_file: Path, researcher: object) -> str:
        rewriter = getattr(researcher, "rewriter", None)
        proposals = researcher if isinstance(researcher, ProposalSettings) else None
        return render_template(
            template_file,
            round=self.turn.round,
            target=self.target,
            validation_count=len(self._validation_texts),
            confirmation_count=len(self._confirmation_texts),
            trial_count=self._trial_budget,
            query_count=self._query_budget,
            sentence_scores=self._reads_feedback,
            gate_rules=self.turn.gate(rewriter is not None),
            # The model's name only: a rewriter's directory or server also receives the hidden texts.
            rewriter=rewriter and Path(parse_llm_name(rewriter).model).name,
            kinds=proposals and proposals.list_kinds(),
            max_calls=proposals and proposals.max_calls,
            max_length=MAX_PROPOSAL_LENGTH,
            earlier_rounds=self._list_earlier_rounds(),
        )


class SessionResearcher(Researcher):
    """A researcher that runs the trials itself, in place of proposing candidates to the loop."""

    @abstractmethod
    def run_trials(self, session: TurnSession) -> str:
        """Run trials in `session` until the search ends, and return the reason."""

    def propose(self, lab: Lab) -> Sequence[Candidate]:
        raise ArenaError(f"{type(self).__name__} runs its own trials, so it must be `evader.researcher`.")


class _SessionOracle(Oracle):
    """The oracle of a researcher's own probes."""

    def __init__(self, session: TurnSession) -> None:
        super().__init__()
        self._session = session

    @property
    def left(self) -> int:
        return self._session.spare_queries

    def __call__(self, texts: Sequence[str]) -> Floats:
        return self._session.score_texts(texts)


def evaluate_move(turn: Turn, move: Move, texts: Sequence[str]) -> Outcome:
    """Rewrite `texts` with `move`, through the gate, and score the results with the turn's oracle."""
    return _score_rewrites(turn.apply(move, texts), turn.oracle)


def _score_rewrites(rewrites: Sequence[Rewrite], query: Callable[[Sequence[str]], Floats]) -> Outcome:
    scores = np.full(len(rewrites), np.nan)
    texts_by_row = {row: rewrite.text for row, rewrite in enumerate(rewrites) if rewrite.text is not None}
    scores[list(texts_by_row)] = query(list(texts_by_row.values()))
    return Outcome(rewrites, scores)


def _create_move(candidate: Candidate) -> Move:
    if candidate.error:
        raise ArenaError(candidate.error)
    return Move.of(candidate.humanizer) if candidate.humanizer else Move()


def _improves_on(trial: Trial, baseline: Trial) -> bool:
    """Whether `trial` has the higher merit, or does better than `baseline` on the same texts."""
    outcome_pairs = [(trial.validation, baseline.validation), (trial.confirmation, baseline.confirmation)]
    return trial.merit > baseline.merit or any(
        new.flagged_share < old.flagged_share or new.p_human > old.p_human
        for new, old in outcome_pairs
        if new and old
    )
