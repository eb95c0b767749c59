"""The checks of humanizers and evaders. Each returns the problem, or None."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from arena.core.errors import BudgetExhausted
from arena.core.files import read_json
from arena.core.oracle import Oracle
from arena.core.players.humanizer import Attack, Attempt, Source
from arena.core.players.move import Move
from arena.core.players.plugin_ref import get_default_player
from arena.core.players.registry import Spec, build
from arena.core.settings import validate
from arena.data.splits import PART_NAMES
from arena.game.engine import Game
from arena.game.referee import Referee
from arena.game.scenario import Scenario
from arena.runs.run import Run

from .detector_checks import Check, NotApplicable, Sample, check_zero_budget

_TEXT_COUNT = 8


@dataclass
class HumanizerChecks:
    spec: Spec
    sample: Sample

    def list_checks(self) -> dict[str, Check]:
        return {
            "shape": self.check_shape,
            "determinism": self.check_determinism,
            "row order": self.check_row_order,
            "queries": self.check_queries,
            "budget": self.check_budget,
        }

    def _rewrite_texts(self, texts: Sequence[str], queries: int = 20) -> list[Attempt]:
        """A per-text attack faces an oracle that flags long words."""

        def score_drafts(drafts: Sequence[str]) -> Any:
            return np.array([min(1, len(draft) / max(1, len(draft.split())) / 10) for draft in drafts])

        return Move.of(self.spec).attempt(
            [Source(text, (), Oracle(score_drafts, queries)) for text in texts], 1
        )

    @cached_property
    def attempts(self) -> list[Attempt]:
        return self._rewrite_texts(self.sample.ai[:_TEXT_COUNT])

    def check_shape(self) -> str | None:
        if not all(isinstance(attempt, Attempt) for attempt in self.attempts):
            return "It must give one text for each text."
        for attempt in self.attempts:
            if isinstance(attempt, TypeError):
                return f"It must give text: {attempt}."
        texts = [attempt for attempt in self.attempts if isinstance(attempt, str) and attempt.strip()]
        return None if texts else f"It rewrote no text. The first gave {self.attempts[0]!r:.200}."

    def check_determinism(self) -> str | None:
        same = repr(self._rewrite_texts(self.sample.ai[:_TEXT_COUNT])) == repr(self.attempts)
        return None if same else "Two copies with one seed rewrite differently. Use self.random(text)."

    def check_row_order(self) -> str | None:
        same = repr(self._rewrite_texts(self.sample.ai[:_TEXT_COUNT][::-1])[::-1]) == repr(self.attempts)
        return None if same else "A rewrite depends on the other texts. Use self.random(text)."

    def check_queries(self) -> str | None:
        if not isinstance(build("humanizer", self.spec), Attack):
            raise NotApplicable("it asks no oracle")
        for queries in (0, 1):
            try:
                self._rewrite_texts(self.sample.ai[:2], queries)
            except BudgetExhausted:
                return f"It exceeded a budget of {queries} queries. Look at source.oracle.left first."
        return None

    def check_budget(self) -> str | None:
        paid = any(forecast.cap for forecast in build("humanizer", self.spec).forecast(1, 100))
        return check_zero_budget(paid, lambda: self._rewrite_texts(self.sample.ai[-1:]))


@dataclass
class EvaderChecks:
    """It plays the turns of a small, real game."""

    spec: Spec
    sample: Sample
    _temporary_directory: tempfile.TemporaryDirectory[str] = field(
        default_factory=tempfile.TemporaryDirectory
    )

    def list_checks(self) -> dict[str, Check]:
        return {
            "shape": self.check_shape,
            "determinism": self.check_determinism,
            "memory": self.check_memory,
            "budget": self.check_budget,
        }

    def _play_turns(self, queries: int = 600, rounds: int = 1) -> Game:
        rules = {
            "evader": self.spec,
            "detectors": {"lane": get_default_player("frozen-detector")},
            "rounds": rounds,
            "stream": True,
            "batch": {"size": 10},
            "split": dict.fromkeys(PART_NAMES, 0.2) | {"groups": 500, "join_similar": False},
            "budget": {"queries": queries, "trials": 2},
        }
        run = Run(Path(tempfile.mkdtemp(dir=self._temporary_directory.name)))
        game = Game(Referee(validate(Scenario, rules, "the check"), self.sample.corpus), run)
        run.create_manifest(game.scenario.model_dump(mode="json"), corpus_hash="")
        for round_index in range(1, rounds + 1):
            game.obtain_move(game.lanes["lane"], round_index)
        return game

    @cached_property
    def game(self) -> Game:
        return self._play_turns()

    def check_shape(self) -> str | None:
        rewrites = [d.ruling for d in self.game.lanes["lane"].schedule.get_test_set(1) if d.ruling]
        if rewrites and not any(r.attempt.strip() if r.attempt else not r.failure for r in rewrites):
            return f"Its move rewrites nothing: {rewrites[0].failure}."
        return None

    def check_determinism(self) -> str | None:
        first, second = (read_json(g.run.get_move_file("lane", 1)) for g in (self.game, self._play_turns()))
        return None if first == second else "Two copies with one seed move differently."

    def check_memory(self) -> str | None:
        if not self.game.lanes["lane"].get_file(1, "evader-memory.npz").exists():
            raise NotApplicable("it keeps nothing in turn.memory, and its attributes last only one turn")
        self._play_turns(rounds=2)
        return None

    def check_budget(self) -> str | None:
        for queries in (0, 10):
            try:
                self._play_turns(queries)
            except BudgetExhausted:
                return f"It exceeded a budget of {queries} queries. Look at turn.oracle.left first."
        return None
