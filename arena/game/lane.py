"""One detector's side of the game: the moves against it, its batches and its models."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from arena.core.cache import compute_digest
from arena.core.document import LABELS, Document, get_texts
from arena.core.files import read_json, write_json
from arena.core.memory import load_memory, save_memory
from arena.core.players.detector import Detector, Label, Query
from arena.core.players.evader import Feedback
from arena.core.players.registry import build
from arena.core.seeds import derive_seed, shuffle_texts
from arena.eval.calibration import get_min_human_count
from arena.eval.release import Release
from arena.eval.training import train
from arena.runs.model_store import ModelStore, find_weights
from arena.runs.run import Run

from .batch_schedules import create_schedule
from .honest_queries import simulate_queries
from .move_state import Assignment, MoveState, drop_replaced_moves
from .oracle import BatchAnnotator, ReleaseScorer, record_errors
from .referee import Referee

_MAX_FEEDBACK_TEXTS = 100


@dataclass(frozen=True)
class TrainingKey:
    """What a lane's model is trained on. Two steps with equal keys share one model.

    Attributes:
        revealed: The last round whose move is in the labelled text.
        public: Whether later public moves are in it too, up to round `batch`.
        batch: The round whose batch it adapts to.
        test_queries: It sees the queries about test texts, and so serves only that round's scoring.
    """

    revealed: int
    public: bool
    batch: int | None
    test_queries: bool = False

    def __str__(self) -> str:
        labels = f"labels-{self.revealed}-public" if self.public else f"labels-{self.revealed}"
        return labels if self.batch is None else f"{labels}-batch-{self.batch}"


@dataclass
class _TrainingData:
    human: list[Document]
    ai: list[Document]
    batch: list[Document] = field(default_factory=list)
    unlabelled: list[str] | None = None
    memory: dict[str, Any] | None = None
    queries: Sequence[Query] = ()
    annotator: BatchAnnotator | None = None

    @property
    def is_lane_specific(self) -> bool:
        return bool(self.memory is not None or self.queries or self.annotator)


class Lane:
    def __init__(self, name: str, referee: Referee, run: Run, opening: MoveState, store: ModelStore) -> None:
        self.name, self.referee, self.run, self._store = name, referee, run, store
        self.rules, self.prototype = referee.scenario, referee.detectors[name]
        self.capabilities = capabilities = self.prototype.capabilities
        self.moves = [opening]
        self.schedule = create_schedule(referee, self.moves)
        self.revealed_round = 0
        self.oracle_errors: list[BaseException] = []  # the detector's, during the evader's steps
        self._buys_labels = capabilities.ask and self.rules.budget.labels > 0
        self.adapts = capabilities.adapt or capabilities.observe or self._buys_labels
        self._learns_from_ai = capabilities.fit and "ai" in capabilities.labels
        self._get_release = lru_cache(2 * self.rules.lookback + 2)(self._create_release)

    def get_release(self, round_index: int) -> Release:
        """Return the model that the evader meets in that round."""
        previous = max(0, round_index - 1)
        return self._get_release(self._make_key(min(self.revealed_round, previous), previous))

    def get_adapted(self, round_index: int, for_scoring: bool = False) -> Release:
        """Return the model adapted to that round's batch. Only one `for_scoring` sees test texts' queries."""
        key = self._make_key(min(self.revealed_round, max(0, round_index - 1)), round_index)
        if for_scoring and self.capabilities.observe and round_index and not self.schedule.scores_batch:
            key = replace(key, test_queries=True)
        return self._get_release(key)

    def create_scorer(self, round_index: int) -> ReleaseScorer:
        get_release = partial(self.get_release, round_index)
        return ReleaseScorer(get_release, self.rules.oracle == "labels", self.oracle_errors)

    def assign_hidden_texts(self, round_index: int) -> list[Assignment]:
        """Return the test, batch and training texts that this lane will need of that round's moves."""
        assignments = list(self.schedule.assign_test_set(round_index))
        if self.adapts:
            assignments += self.schedule.assign_batch(round_index)
        if self._learns_from_ai:
            is_revealed = self.rules.reveal and round_index < self.rules.get_last_round(self.name)
            for revealed_round in {self.revealed_round, round_index if is_revealed else self.revealed_round}:
                moves = self._list_labelled_moves(self._make_key(revealed_round, round_index))
                assignments += self.referee.assign_labelled_ai(self._training_part, moves)
        return assignments

    def read_bought_ids(self, round_index: int) -> list[str]:
        """Return the ids of the batch texts whose labels the detector bought."""
        return read_json(file) if (file := self.get_file(round_index, "labelled.json")).exists() else []

    def compute_feedback(self, round_index: int, part: str | None) -> Feedback:
        """Return how a round's move, or one `part` of it, fared in its batch. No test text affects it."""
        assignments = [
            (state, [document for document in documents[:_MAX_FEEDBACK_TEXTS] if document.label == "ai"])
            for state, documents in self.schedule.assign_batch(round_index)
            if state and state.round_index == round_index and part in (None, state.name)
        ]
        texts = get_texts(self.referee.submit_documents(assignments))
        with record_errors(self.oracle_errors):
            flagged_share = self.get_adapted(round_index).flag_texts(texts).mean() if texts else np.nan
        return Feedback(len(texts), float(flagged_share))

    def get_file(self, round_index: int, name: str) -> Path:
        return self.run.get_round_directory(self.name, round_index) / name

    @property
    def _training_part(self) -> str:
        return "train and batch" if self.rules.split.frozen_gets_batch and not self.adapts else "train"

    def _make_key(self, revealed_round: int, batch_round: int) -> TrainingKey:
        revealed_round = revealed_round if self._learns_from_ai else 0
        unrevealed = self.moves[revealed_round + 1 : batch_round + 1]
        public = self._learns_from_ai and self.adapts and any(state.move.public for state in unrevealed)
        return TrainingKey(revealed_round, public, batch_round if self.adapts else None)

    def _create_release(self, key: TrainingKey) -> Release:
        """Each model is a new instance: one that saw overlapping batches could infer labels from repeats."""
        spec, seed = (
            self.rules.detectors[self.name],
            derive_seed(self.rules.seed, self.name, "train", str(key)),
        )
        detector: Detector = build("detector", spec, seed)
        directory = self.run.get_lane_directory(self.name) / "models" / str(key)
        is_stored = self.rules.save_models and self.capabilities.is_storable and not key.test_queries
        if is_stored and (weights := find_weights(directory)):
            detector.load(weights)
            return self._calibrate(detector)
        data = self._collect_training_data(key)
        identity = [
            spec.model_dump(mode="json"),
            seed,
            get_texts(data.human),
            get_texts(data.ai),
            data.unlabelled,
        ]
        model_hash = compute_digest([identity, data.is_lane_specific and self.run.directory.name]).hex()[:24]
        # A sweep's games share round 0's release, and so score each text with it once.
        is_shared = not (key.batch or key.revealed or data.is_lane_specific)
        release_key = compute_digest([model_hash, self._get_calibration_texts(), self.rules.fpr]).hex()
        if not (release := self._store.first_releases.get(release_key)):
            if is_stored:
                self._store.load_or_train(model_hash, detector, partial(self._train, detector, key, data))
            else:
                self._train(detector, key, data)
            release = self._calibrate(detector)
        if is_shared:
            self._store.first_releases[release_key] = release
        if is_stored:
            self._store.write_pointer(directory, model_hash)
        return release

    def _get_calibration_texts(self) -> list[list[str]]:
        return [get_texts(self.referee.get_labelled("calibration", x, self.moves[:1])) for x in LABELS]

    def _calibrate(self, detector: Detector) -> Release:
        human, ai = self._get_calibration_texts()
        strata = [get_texts(documents) for documents in self._stratify_known_humans()]
        if self.capabilities.cross_fitted and self.capabilities.adapt:
            # It may subtract the batch's shift from the calibration humans too, but not from those it knows.
            strata.append(get_texts(self.referee.select_documents(self._training_part, "human")))
        return Release(self.name, detector, human, ai, self.rules.fpr, strata)

    def _stratify_known_humans(self) -> list[list[Document]]:
        """Return the calibration humans who query the release, and then any who never do.

        A stream scores its batch, so a queried text outside the batch is known to be a calibration human.
        A threshold that also holds on humans who never query cannot be lowered with that knowledge.
        """
        humans = self.referee.get_known_humans()
        if not (self.capabilities.observe and self.schedule.scores_batch):
            return [humans]
        can_split = len(humans) // 2 >= get_min_human_count(self.rules.matched_fpr)
        return [humans[::2], humans[1::2]] if can_split else [[], humans]

    def _list_labelled_moves(self, key: TrainingKey) -> Sequence[MoveState]:
        moves = [
            part
            for state in self.moves[: 1 + max(key.revealed, key.batch or 0)]
            if state.round_index <= key.revealed or (key.public and state.move.public)
            for part in (state.list_parts() if state.move.parts else [state])
        ]
        return drop_replaced_moves(moves) if key.public else moves

    def _collect_training_data(self, key: TrainingKey) -> _TrainingData:
        moves, labels = self._list_labelled_moves(key), self.capabilities.labels
        human, ai = (
            self.referee.get_labelled(self._training_part, x, moves) if x in labels else [] for x in LABELS
        )
        if key.batch is None or not (batch := self.schedule.get_batch(key.batch)):
            return _TrainingData(human, ai)
        submissions = self.schedule.list_submissions(key.batch)
        data = _TrainingData(human, ai, batch, shuffle_texts(get_texts(batch) + submissions))
        if self.schedule.is_fresh:
            data.memory = load_memory(self.get_file(key.batch - 1, "memory.npz"))
        if self.capabilities.observe and key.batch:
            data.queries = self._collect_queries(key.batch, batch, key.test_queries)
        # A stream's batch 0 is scored by the model that adapted to it, which a bought label would help.
        if self._buys_labels and (key.batch or not self.schedule.scores_batch):
            truth: dict[str, Label] = dict.fromkeys(submissions, "ai")
            truth |= {document.text or "": document.label for document in batch}
            data.annotator = BatchAnnotator(truth, self.rules.budget.labels)
        return data

    def _train(self, detector: Detector, key: TrainingKey, data: _TrainingData) -> None:
        """The first model that adapts to a batch saves that round's memory and bought labels."""
        train(
            detector,
            get_texts(data.human),
            get_texts(data.ai),
            data.unlabelled,
            groups={document.text or "": document.group for document in data.human + data.ai},
            memory=data.memory,
            queries=data.queries,
            annotator=data.annotator,
        )
        if key.batch is None or key.test_queries:
            return
        if data.memory and not (file := self.get_file(key.batch, "memory.npz")).exists():
            save_memory(file, data.memory)
        if data.annotator and not (file := self.get_file(key.batch, "labelled.json")).exists():
            write_json(
                file, [document.id for document in data.batch if document.text in data.annotator.asked]
            )

    def _collect_queries(self, round_index: int, batch: list[Document], with_test: bool) -> list[Query]:
        """Return the evader's queries to this lane, mixed with those of honest writers."""
        if not (file := self.get_file(round_index, "queries.json")).exists():  # another lane was the target
            return []
        random, flags = Random(derive_seed(self.rules.seed, round_index, "honest")), read_json(file)
        honest = get_texts(self.referee.select_documents("practice", "human"))[: len(flags)]
        test = self.schedule.get_test_set(round_index) if with_test else []
        for documents, is_scored in ((batch, self.schedule.scores_batch), (test, with_test)):
            humans, ai = ([d for d in documents if d.label == label] for label in LABELS)
            flags |= dict(query for document in ai for query in document.queries)
            # The humans who set the threshold must behave like those who are scored.
            honest += simulate_queries(
                humans + (self._stratify_known_humans()[0] if is_scored else []), ai, random
            )
        flags |= zip(honest, self.get_release(round_index).flag_texts(honest).tolist(), strict=True)
        return [Query(text, flags[text]) for text in shuffle_texts(list(flags))]
