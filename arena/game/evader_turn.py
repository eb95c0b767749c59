"""The second step of a round: the evader's turn."""

from functools import cache
from typing import Any

from arena.core.errors import ArenaError
from arena.core.events import MoveSaved, parse_event
from arena.core.files import create_empty_directory, write_json
from arena.core.memory import load_memory, save_memory
from arena.core.oracle import Oracle
from arena.core.players.evader import Feedback, Turn
from arena.core.players.move import Move
from arena.core.players.registry import build
from arena.core.seeds import derive_seed

from .lane import Lane

_MEMORY_FILE_NAME = "evader-memory.npz"


def play_turn(lane: Lane, round_index: int, rewrite_seed: int) -> None:
    """Ask a new evader for its move against `lane`, validate the move, and save it."""
    rules, scorer = lane.rules, lane.create_scorer(round_index)
    turn = _create_turn(lane, round_index, rewrite_seed, Oracle(scorer, rules.budget.queries))
    had_memory = bool(turn.memory)
    evader = build("evader", rules.evader, derive_seed(rules.seed, lane.name, round_index, "evader"))
    try:
        move = evader.move(turn)
    finally:
        turn.oracle.close()
    if lane.oracle_errors:
        raise lane.oracle_errors[0]
    if not isinstance(move, Move):
        raise ArenaError(f"The evader '{rules.evader.label}' must return a Move, not {move!r:.60}.")
    lane.referee.validate_move(move)
    query_count, budget = len(turn.oracle.asked), rules.budget.queries
    lane.run.emit(MoveSaved(lane=lane.name, round=round_index, queries=query_count, budget=budget))
    if had_memory or _has_values(turn.memory):
        save_memory(lane.get_file(round_index, _MEMORY_FILE_NAME), turn.memory)
    if lane.capabilities.observe:
        write_json(lane.get_file(round_index, "queries.json"), scorer.flags)
    lane.run.save_move(lane.name, round_index, move)


def _create_turn(lane: Lane, round_index: int, rewrite_seed: int, oracle: Oracle) -> Turn:
    referee, rules = lane.referee, lane.rules

    @cache
    def get_feedback(earlier: int, part: str | None = None) -> Feedback:
        if not 0 < earlier < round_index:
            raise ArenaError(f"Round {round_index} has feedback on earlier rounds only, not on {earlier}.")
        return lane.compute_feedback(earlier, part)

    def emit_report(kind: str, /, **fields: Any) -> None:
        fields.pop("time", None)
        lane.run.emit(
            parse_event(fields | {"kind": f"evader.{kind}", "lane": lane.name, "round": round_index})
        )

    memory_files = (lane.get_file(index, _MEMORY_FILE_NAME) for index in range(round_index - 1, 0, -1))
    return Turn(
        round_index,
        *referee.get_practice_texts(Move()),
        oracle=oracle,
        trials=rules.budget.trials,
        apply=lambda move, texts: referee.dry_run_move(move, texts, rewrite_seed, oracle),
        history=tuple(state.move for state in lane.moves[1:]),
        census=referee.census,
        workspace=create_empty_directory(lane.get_file(round_index, "workspace")).resolve(),
        report=emit_report,
        checkpoint=lane.get_file(round_index, "checkpoint"),
        gate=lambda uses_llm: referee.gate.describe_rules(uses_llm),
        batch_size=referee.get_batch_size(),
        max_submissions=referee.get_max_submissions(),
        memory=next((load_memory(file) for file in memory_files if file.exists()), {}),
        feedback=get_feedback,
        practice=referee.get_practice_texts,
    )


def _has_values(memory: object) -> bool:
    """Inner evaders leave empty tables, which are not worth saving."""
    return not isinstance(memory, dict) or any(map(_has_values, memory.values()))
