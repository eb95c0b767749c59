"""Applies a move to texts: its humanizers with their per-text oracles, then the gate, then any dilution."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from random import Random

from arena.core.arrays import Floats
from arena.core.document import Document
from arena.core.errors import ArenaError, BudgetExhausted
from arena.core.normalize import compute_changed_share, normalize_text
from arena.core.oracle import Oracle, ScoreFunction
from arena.core.players.detector import Query
from arena.core.players.humanizer import Attempt, Source
from arena.core.players.move import Move
from arena.core.text import collect_ngrams
from arena.eval.gate import Gate

from .dilution import dilute_document
from .move_state import MoveState
from .oracle import record_errors

_MAX_CONSECUTIVE_FAILURES = 5  # texts
_MIN_DRAFT_OVERLAP = 0.5  # the Jaccard index of an edited draft's words with that draft's
_MIN_FOREIGN_STEMS = 8  # that a query takes from another text, to count as being about that text
_MIN_QUOTED_SHARE = 0.4  # of such a query's new trigrams


class Rewriter:
    def __init__(self, gate: Gate, text_queries: int) -> None:
        self._gate, self._text_queries = gate, text_queries
        self._failure_counts: Counter[tuple[str, str]] = Counter()

    def submit_documents(self, state: MoveState, documents: Sequence[Document]) -> list[Document]:
        """Return the hidden `documents`, all of one label, as the move submits them. Rewrites are cached."""
        move = state.move
        if documents and documents[0].label == "human":
            trait = move.newcomers and move.newcomers.trait
            move = Move.of(trait) if trait else Move()
        if not (move.humanizers or move.dilution):
            return [replace(document, move=state.name) for document in documents]
        submitted = {document.id: state.find_rewrite(document) for document in documents}
        pending = {document.id: document for document in documents if not submitted[document.id]}
        if pending:
            # The order must not tell test texts from batch or training texts.
            shuffled = Random(state.seed).sample([pending[key] for key in sorted(pending)], len(pending))
            with _protect_workspaces(state):
                rewritten = self.apply_move(move, shuffled, state.seed, state.score_texts, state)
            state.save_rewrites([document for document in rewritten if not document.is_lost])
            submitted |= {document.id: replace(document, move=state.name) for document in rewritten}
        return [document for document in submitted.values() if document]

    def apply_move(
        self,
        move: Move,
        documents: Sequence[Document],
        seed: int,
        score_texts: ScoreFunction | None,
        state: MoveState | None = None,
    ) -> list[Document]:
        """With a `state`, raises ArenaError once its move has failed on several texts in a row."""
        attempts, queries = self._attempt_rewrites(move, documents, seed, score_texts)
        if state:
            self._check_consecutive_failures(state, attempts)
        bases = list(map(_find_base_text, documents, attempts, strict=True))
        if documents and documents[0].label == "human":
            rulings = self._gate.check_traits(bases, attempts)
        else:
            rulings = self._gate.rule_on(bases, attempts, move.uses_llm)
        rewritten = []
        for document, base, ruling, asked in zip(documents, bases, rulings, queries, strict=True):
            if base != document.text and ruling.text:
                ruling = replace(ruling, changed=compute_changed_share(document.text or "", ruling.text))
            result = replace(document, text=ruling.text, source=document.text, ruling=ruling, queries=asked)
            rewritten.append(dilute_document(result, move.dilution, seed) if move.dilution else result)
        return rewritten

    def _attempt_rewrites(
        self, move: Move, documents: Sequence[Document], seed: int, score_texts: ScoreFunction | None
    ) -> tuple[list[Attempt], list[tuple[Query, ...]]]:
        """Return each document's attempt, and the queries that were made about it."""
        errors: list[BaseException] = []
        flags: dict[str, bool] = {}

        def score_and_record(texts: Sequence[str]) -> Floats:
            assert score_texts
            with record_errors(errors):
                scores = score_texts(texts)
            flags.update(zip(texts, (scores >= 0.5).tolist(), strict=True))
            return scores

        guard = _QueryGuard(documents)
        oracles = [
            Oracle(score_and_record, self._text_queries, partial(guard.check_queries, index))
            if score_texts
            else Oracle()
            for index in range(len(documents))
        ]
        sources = [
            Source(document.text or "", document.drafts, oracle, partial(self._find_failure, document))
            for document, oracle in zip(documents, oracles, strict=True)
        ]
        attempts = move.attempt(sources, seed)
        for oracle in oracles:
            oracle.close()
        if errors:  # the detector's, which must not be saved as failed rewrites
            raise errors[0]
        return attempts, [tuple(Query(text, flags.get(text, False)) for text in o.asked) for o in oracles]

    def _check_consecutive_failures(self, state: MoveState, attempts: Sequence[Attempt]) -> None:
        key, errors = (state.attacker, state.name), [a for a in attempts if isinstance(a, Exception)]
        count = self._failure_counts[key] + len(errors) if len(errors) == len(attempts) else 0
        self._failure_counts[key] = count
        if errors and count >= _MAX_CONSECUTIVE_FAILURES:
            cause = f"{type(errors[0]).__name__}: {errors[0]}"
            raise ArenaError(f"The humanizer failed on all {count} texts: {cause}") from errors[0]

    def _find_failure(self, document: Document, rewrite: str) -> str | None:
        return self._gate.find_failure(_find_base_text(document, rewrite), rewrite)


class _QueryGuard:
    """Refuses a query to one text's oracle that is about another text, so that budgets cannot be pooled."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self._documents = documents

    def check_queries(self, index: int, queries: Sequence[str]) -> None:
        for query in queries:
            stems = normalize_text(query).stems
            if len(foreign := stems - self._stems[index]) < _MIN_FOREIGN_STEMS:
                continue
            matches = Counter(other for stem in foreign for other in self._indices_by_stem.get(stem, ()))
            for other, count in matches.most_common(1):
                if count >= _MIN_FOREIGN_STEMS and self._quotes_document(query, index, other):
                    raise BudgetExhausted(
                        "A text's oracle was asked about another text. budget.text_queries holds for each."
                    )

    def _quotes_document(self, query: str, index: int, other_index: int) -> bool:
        """Compare word trigrams, since honest edits share many single words with other texts."""
        own, other = (
            _collect_trigrams(document.text or "", *document.drafts)
            for document in (self._documents[index], self._documents[other_index])
        )
        foreign = _collect_trigrams(query) - own
        minimum = max(_MIN_FOREIGN_STEMS, _MIN_QUOTED_SHARE * min(len(foreign), len(other)))
        return len(foreign & other) >= minimum

    @cached_property
    def _stems(self) -> list[set[str]]:
        """The content stems of each document's text and drafts together."""
        versions = ((document.text or "", *document.drafts) for document in self._documents)
        return [set().union(*(normalize_text(text).stems for text in texts)) for texts in versions]

    @cached_property
    def _indices_by_stem(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, stems in enumerate(self._stems):
            for stem in stems:
                indices[stem].append(index)
        return indices


def _collect_trigrams(*texts: str) -> set[tuple[str, ...]]:
    return set().union(*(collect_ngrams(normalize_text(text).words, 3) for text in texts))


@contextmanager
def _protect_workspaces(state: MoveState) -> Iterator[None]:
    """Refuse a move that writes to its evader's workspaces, from which a later turn could read."""

    def list_files() -> dict[Path, int]:
        paths = state.rewrites_file.parents[1].glob("round-*/workspace/**/*")
        return {path: path.stat().st_mtime_ns for path in paths if path.is_file() and path.suffix != ".pyc"}

    before = list_files()
    yield
    if written := [path for path, modified in list_files().items() if before.get(path) != modified]:
        for path in written:
            if path not in before:
                path.unlink()
        raise ArenaError(
            f"The move wrote {written[0]} while rewriting hidden texts, and may keep nothing of them."
        )


def _find_base_text(document: Document, attempt: object) -> str:
    """Return the gate's reference: the draft that `attempt` is an edit of, or else the document's text."""
    versions = [document.text or "", *document.drafts]
    if not (document.drafts and isinstance(attempt, str)):
        return versions[0]
    if attempt in versions:
        return attempt
    words, *others = (normalize_text(text).counts.keys() for text in (attempt, *versions))
    overlaps = [len(words & other) / (len(words | other) or 1) for other in others]
    return versions[overlaps.index(max(overlaps))] if max(overlaps) >= _MIN_DRAFT_OVERLAP else versions[0]
