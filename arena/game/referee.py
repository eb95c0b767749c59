"""The referee alone holds the labels, the splits and the gate. Players get plain texts from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pandas as pd

from arena.core.document import LABELS, Document, get_texts
from arena.core.errors import ArenaError, make_unknown_name_error
from arena.core.oracle import ScoreFunction
from arena.core.players.detector import Detector, Label
from arena.core.players.evader import Evader, Practice, Workload
from arena.core.players.move import Move
from arena.core.players.registry import build, find_player_classes
from arena.core.progress import emit_notice
from arena.core.rewrite import Rewrite
from arena.core.seeds import shuffle_texts
from arena.core.selection import describes_ai_only
from arena.core.text import CHARACTERS_PER_TOKEN, is_english
from arena.data.splits import Part, group_corpus
from arena.eval.calibration import require_human_count
from arena.eval.gate import Gate

from .batch_allocation import allocate_documents, count_slots
from .move_state import Assignment, MoveState
from .rewriting import Rewriter
from .scenario import Scenario

_MIN_TEXT_COUNT = 5  # of each label that a part needs
_MIN_CALIBRATION_FALSE_POSITIVES = 4
_DEFAULT_STREAM_BATCH_SIZE = 200


class Referee:
    def __init__(self, scenario: Scenario, corpus: pd.DataFrame) -> None:
        """Raises ArenaError, before any training, if `corpus` cannot play `scenario`."""
        if not (corpus.label == "human").any():
            raise ArenaError("The corpus has no human text.")
        if not (corpus.label == "ai").any():
            raise ArenaError("The corpus has no ai text. `arena data mirror` makes AI from human text.")
        self.scenario, self.corpus = scenario, corpus
        self.evader: Evader = build("evader", scenario.evader)
        self.detectors: dict[str, Detector] = {
            lane: build("detector", spec) for lane, spec in scenario.detectors.items()
        }
        self._grouped = group_corpus(corpus, scenario.split.join_similar)
        self.caveats = list(self._grouped.caveats)
        self.parts = self._split_corpus()
        self.census = replace(self._grouped.census, rounds=scenario.rounds)
        self._default_selection = {"attack": ["none"]} if "attack" in corpus else {}
        self.opening = self.evader.opening(self.census).then(scenario.opening)
        self._validate_game()

    @cached_property
    def gate(self) -> Gate:
        rows, groups = self._grouped.rows, pd.concat(part.rows.group for part in self.parts.values())
        return Gate(self.scenario.gate, rows.text[(rows.label == "human") & rows.group.isin(groups)])

    @cached_property
    def rewriter(self) -> Rewriter:
        return Rewriter(self.gate, self.scenario.budget.text_queries)

    def select_documents(self, part: str, label: Label, move: Move | None = None) -> list[Document]:
        """Return the documents of `part` that the opening selects, with `move`'s selection on top."""
        move = move or Move()
        selection = self._default_selection | getattr(self.opening, label) | getattr(move, label)
        documents = self.parts[part].select_documents(label, selection)
        return [d for d in documents if d.original] if move.dilution and label == "ai" else documents

    def get_known_humans(self) -> list[Document]:
        """Return the humans that no player trains on, which set thresholds and anchor BBE."""
        return self.select_documents("calibration", "human")

    def get_practice_texts(self, move: Move) -> Practice:
        """Return the AI texts that `move` selects, and the human text that each was made from."""
        humans = self.select_documents("practice", "human", move)
        group_sizes = Counter(document.group for document in humans)
        originals = {d.group: d.text for d in humans if group_sizes[d.group] == 1}
        documents = self.select_documents("practice", "ai", move)
        return tuple(get_texts(documents)), tuple(originals.get(document.group) for document in documents)

    def dry_run_move(
        self, move: Move, texts: Sequence[str], seed: int, oracle: ScoreFunction
    ) -> list[Rewrite]:
        """Apply `move` to an evader's own `texts`. A practice text comes with its drafts."""
        practice = {document.text: document for document in self.select_documents("practice", "ai", move)}
        documents = [practice.get(text) or Document(text, -1, "ai", text) for text in texts]
        return [d.ruling for d in self.rewriter.apply_move(move, documents, seed, oracle) if d.ruling]

    def validate_move(self, move: Move) -> None:
        """Raise ArenaError if `move` breaks the rules, or selects too few texts to be scored."""
        if move.parts and not self.scenario.stream:
            raise ArenaError("A move with parts, such as a schedule's, needs a stream: set stream=true.")
        parts = list(move.parts.values()) or [move]
        for part in parts:
            newcomers = part.newcomers.human if part.newcomers else {}
            self._require_census_columns([*part.human, *part.ai, *newcomers])
            self._require_texts(part, self.scenario.scored_part, "human", "ai")
            self._require_texts(part.then(Move(human=newcomers)), self.scenario.scored_part, "human")
        if (count := sum(len(part.submissions) for part in parts)) > (limit := self.get_max_submissions()):
            raise ArenaError(f"The move submits {count} texts, and batch.max_submissions allows {limit}.")

    def get_batch_size(self) -> int:
        """Return the size of round 0's batch."""
        return self.scenario.batch.size or sum(self.count_batch_texts([Move()]))

    def get_max_submissions(self) -> int:
        return int(self.scenario.batch.max_submissions * self.get_batch_size())

    def count_batch_texts(self, moves: Sequence[Move]) -> tuple[int, int]:
        """Return the largest human and AI counts that the batch part can supply at `batch.ai_share`."""
        share = self.scenario.batch.ai_share
        human_count = len(self.select_documents("batch", "human", moves[-1]))
        candidates = [self.select_documents("batch", "ai", move) for move in moves]
        # A move that names its share must have the texts for it.
        limits = [len(texts) * share / m.share for m, texts in zip(moves, candidates, strict=True) if m.share]
        ai_count = min([count_slots(candidates), *limits])
        size = min(count / part for count, part in ((human_count, 1 - share), (ai_count, share)) if part)
        return round(size * (1 - share)), round(size * share)

    def assign_labelled_ai(self, part: str, moves: Sequence[MoveState]) -> list[Assignment]:
        """Split the AI texts of `part` evenly among `moves`."""
        candidates = [self.select_documents(part, "ai", state.move) for state in moves]
        allocated = allocate_documents(candidates, [None] * len(moves), count_slots(candidates))
        return list(zip(moves, allocated, strict=True))

    def get_labelled(self, part: str, label: Label, moves: Sequence[MoveState]) -> list[Document]:
        if label == "human":
            return self.select_documents(part, label)
        documents = self.submit_documents(self.assign_labelled_ai(part, moves))
        by_text = {document.text: document for document in documents}
        return [by_text[text] for text in shuffle_texts(get_texts(documents))]

    def assign_humans(self, part: str, state: MoveState, count: int) -> list[Assignment]:
        """Return `count` human texts of `part`: the usual ones, and the move's newcomers."""
        usual, rules = self.select_documents(part, "human", state.move), state.move.newcomers
        if not rules:
            return [(None, usual[:count])]
        newcomers = self.select_documents(part, "human", state.move.then(Move(human=rules.human)))
        newcomers = newcomers[::-1][: round(rules.share * count)]
        newcomer_ids = {document.id for document in newcomers}
        usual = [document for document in usual if document.id not in newcomer_ids]
        return [(None, usual[: count - len(newcomer_ids)]), (state, newcomers)]

    def assign_test_set(self, state: MoveState) -> list[Assignment]:
        """Return equally many human and AI texts."""
        size = self.count_test_pairs(state.move)
        ai_documents = self.select_documents("test", "ai", state.move)[:size]
        return [*self.assign_humans("test", state, size), (state, ai_documents)]

    def get_test_set(self, state: MoveState) -> list[Document]:
        documents = state.test_set or self.submit_documents(self.assign_test_set(state))
        state.test_set = None if any(document.is_lost for document in documents) else documents
        return documents

    def submit_documents(self, assignments: Sequence[Assignment]) -> list[Document]:
        """Return the assigned documents as their moves submit them."""
        return [
            document
            for state, documents in assignments
            for document in (self.rewriter.submit_documents(state, documents) if state else documents)
        ]

    def count_test_pairs(self, move: Move | None = None) -> int:
        return min(len(self.select_documents("test", label, move)) for label in LABELS)

    def estimate_workload(self) -> Workload:
        """Return the most that one move rewrites: the test set, and half of the batch and the train part."""
        test, batch, train = (self.select_documents(part, "ai") for part in ("test", "batch", "train"))
        lengths = [len(text) for text in get_texts(test or batch)]
        rules, count = self.scenario, len(test) + (len(batch) + len(train)) // 2
        if rules.stream:
            count = round(self.get_batch_size() * rules.batch.ai_share) + rules.reveal * len(train) // 2
        return Workload(rules.budget.trials, count, sum(lengths) / len(lengths) / CHARACTERS_PER_TOKEN)

    def count_scored_texts(self, rounds: int) -> int:
        """Return how many distinct documents a frozen detector scores in a game, apart from queries."""
        stream_count, test_count = (
            (1 + rounds) * self.get_batch_size(),
            (2 + rounds) * self.count_test_pairs(),
        )
        return (stream_count if self.scenario.stream else test_count) + len(self.get_known_humans())

    def find_slices(self, test: Sequence[Document]) -> dict[str, set[str]]:
        """Return the ids of the `test` texts for each value of the scenario's slice columns."""
        slices = {}
        for column in self.scenario.slices:
            rows = self._rows_by_id.loc[[document.id for document in test]]
            if column not in rows:
                raise make_unknown_name_error("slice column", column, rows.columns)
            is_human = rows.label == "human"
            # A column such as `generator` describes only AI text, so its slices share all the humans.
            is_shared = is_human & (column == "attack" or describes_ai_only(column, rows[is_human]))
            for value in sorted(set(rows[column][~is_shared]) - {""}):
                slices[f"{column}={value}"] = set(rows.id[is_shared | (rows[column] == value)])
        return slices

    @cached_property
    def _rows_by_id(self) -> pd.DataFrame:
        return self.corpus.set_index("id", drop=False)

    def _split_corpus(self) -> dict[str, Part]:
        rules, available = self.scenario, self._grouped.group_count
        requested = max(1, round((rules.split.groups or available) * rules.scale))
        if requested > available:
            self.caveats.append(
                f"it is smaller than the {requested:,} groups asked for, so all {available:,} play."
            )
        shares = {"batch": rules.split.batch + rules.split.test, "test": 0} if rules.stream else {}
        parts = self._grouped.split(rules.split.model_copy(update={"groups": requested} | shares), rules.seed)
        for name in ("calibration", rules.scored_part):
            parts[name] = self._drop_trained_groups(name, parts[name])
        if rules.split.frozen_gets_batch:
            parts["train and batch"] = Part(pd.concat([parts["train"].rows, parts["batch"].rows]))
        if not (rules.batch.size or rules.stream):
            parts["batch"] = parts["batch"].keep_one_label_per_group(rules.batch.ai_share)
        if any(detector.capabilities.observe for detector in self.detectors.values()):
            # Drafts of a test text would lead such a detector to the human text that they mirror.
            parts["test"] = parts["test"].keep_one_label_per_group(0.5)
        return parts

    def _drop_trained_groups(self, name: str, part: Part) -> Part:
        texts, players = part.rows.text.tolist(), (self.evader, *self.detectors.values())
        trained_texts = set().union(*(player.trained_on(texts) for player in players))
        if not (groups := set(part.rows.Group[part.rows.text.isin(trained_texts)])):
            return part
        self.caveats.append(f"{len(groups):,} {name} groups are left out, as a player was trained on them.")
        return part.drop_groups(groups)

    def _validate_game(self) -> None:
        rules, capabilities = self.scenario, [detector.capabilities for detector in self.detectors.values()]
        for column, values in self.opening.ai.items():
            self.census.values("ai", column, values)
        self._require_texts(Move(), "calibration", "human", "ai")
        self._require_texts(Move(), rules.scored_part, "human", "ai")
        if any(capability.fit for capability in capabilities):
            self._require_texts(Move(), "train", "human", "ai")
        if self.evader.practises and rules.rounds:
            self._require_texts(Move(), "practice", "ai")
        if any(capability.adapt for capability in capabilities):
            shares: dict[Label, float] = {"human": 1 - rules.batch.ai_share, "ai": rules.batch.ai_share}
            self._require_texts(Move(), "batch", *(label for label in LABELS if shares[label] > 0.099))
        batch_count, available = rules.rounds + 1, self.parts["batch"].rows.Group.nunique()
        if rules.batch.size and (needed := rules.batch.size * batch_count) > available:
            raise ArenaError(
                f"{batch_count} batches of {rules.batch.size} need {needed:,} groups, and there are "
                f"{available:,}. Play fewer rounds, or a new game with batch.size={available // batch_count}."
            )
        if rules.fpr:
            require_human_count(count := len(self.get_known_humans()), rules.fpr)
            if count * rules.fpr < _MIN_CALIBRATION_FALSE_POSITIVES:
                self.caveats.append(f"thresholds rest on only {count} human texts, and so vary much by seed.")
        test = [
            d for label in LABELS for d in self.select_documents("test", label)[: self.count_test_pairs()]
        ]
        for name, ids in self.find_slices(test).items():
            if absent := set(LABELS) - {document.label for document in test if document.id in ids}:
                raise ArenaError(f"The slice {name!r} has no {min(absent)} text in the test set.")
        players = find_player_classes(rules.model_dump(mode="json"))
        english_only = ", ".join(sorted(name for name, player in players.items() if player.english_only))
        if english_only and not is_english(get_texts(self.get_known_humans())):
            emit_notice("language", f"the corpus is not in English, the only language of {english_only}.")

    def _require_census_columns(self, columns: Sequence[str]) -> None:
        selectable = {column for _, column in self.census.counts}
        for column in columns:
            if column not in selectable and column in self.corpus:
                raise ArenaError(f"A move cannot select by '{column}', which identifies single texts.")

    def _require_texts(self, move: Move, part: str, *labels: Label) -> None:
        for label in labels:
            if (count := len(self.select_documents(part, label, move))) >= _MIN_TEXT_COUNT:
                continue
            selection = getattr(self.opening, label) | getattr(move, label)
            kind = "".join(f" of {key} {', '.join(values)}" for key, values in selection.items() if values)
            kind += " that share a group with a human one" if move.dilution and label == "ai" else ""
            remedy = "scale" if self.scenario.scale < 1 else f"split.{part}, or use more texts"
            raise ArenaError(
                f"The corpus is too small to split: the {part} part gets {count} {label} texts{kind}, "
                f"and needs {_MIN_TEXT_COUNT}. Raise {remedy}."
            )


def set_default_batch_size(rules: Scenario, corpus: pd.DataFrame) -> Scenario:
    """In a stream, or if a detector remembers, choose a `batch.size` that gives every round new texts."""
    remembers = any(build("detector", spec).capabilities.remembers for spec in rules.detectors.values())
    if rules.batch.size or not (rules.stream or remembers):
        return rules
    referee, share = Referee(rules, corpus), rules.batch.ai_share
    human, ai = ({d.group for d in referee.select_documents("batch", label)} for label in LABELS)
    available = min(len(human | ai), len(human) / max(1 - share, 1e-9), len(ai) / max(share, 1e-9))
    size = max(10, int(0.95 * available / (rules.rounds + 1)))
    size = min(size, _DEFAULT_STREAM_BATCH_SIZE) if rules.stream else size
    return rules.model_copy(update={"batch": rules.batch.model_copy(update={"size": size})})
