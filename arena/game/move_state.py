"""A move in play, and the texts that it has rewritten so far."""

import json
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from arena.core.document import Document
from arena.core.files import read_parquet, write_parquet
from arena.core.oracle import ScoreFunction
from arena.core.players.detector import Query
from arena.core.players.move import Move
from arena.core.rewrite import Rewrite
from arena.runs.run import get_move_name

_TEXT_COLUMNS = ["id", "text", "failure", "reason", "source", "attempt"]
_JSON_COLUMNS = ["fidelity", "ai_span", "queries"]


class MoveState:
    """`attacker` is the lane that the move was made for, and `score_texts` is that release's oracle."""

    def __init__(
        self,
        move: Move,
        seed: int,
        rewrites_file: Path,
        round_index: int = 0,
        attacker: str = "",
        score_texts: ScoreFunction | None = None,
    ) -> None:
        self.move, self.seed, self.rewrites_file = move, seed, rewrites_file
        self.round_index, self.attacker, self.score_texts = round_index, attacker, score_texts
        self.name = get_move_name(round_index)
        self.test_set: list[Document] | None = None  # set once none of its rewrites is missing
        self._rows: dict[str, dict[str, Any]] = {}
        if rewrites_file.exists():
            table = read_parquet(rewrites_file).astype(object)
            rows: list[Any] = table.where(table.notna(), None).to_dict("records")
            self._rows = {row["id"]: row for row in rows}

    def list_parts(self) -> list[MoveState]:
        """Return a stream move's parts under their own names, or the move itself unless it is empty."""
        parts = []
        for name, move in (self.move.parts or ({} if self.move == Move() else {"move": self.move})).items():
            parts.append(part := copy(self))
            part.name, part.move = name, move
        return parts

    def find_rewrite(self, document: Document) -> Document | None:
        """Return `document` as this move rewrote it, or None if it has not yet."""
        if not (row := self._rows.get(document.id)):
            return None
        fidelity, span, queries = (json.loads(row.get(column) or "null") for column in _JSON_COLUMNS)
        changed = row.get("changed") or 0
        return replace(
            document,
            text=row["text"],
            move=self.name,
            source=document.text,
            ruling=Rewrite(
                row["text"], row["failure"], fidelity, row.get("attempt"), changed, row.get("reason")
            ),
            ai_span=span and tuple(span),
            queries=tuple(Query(*query) for query in queries or ()),
        )

    def save_rewrites(self, documents: Sequence[Document]) -> None:
        for document in documents:
            ruling = document.ruling
            assert ruling
            values = [
                document.id,
                document.text,
                ruling.failure,
                ruling.reason,
                document.source,
                ruling.attempt,
            ]
            values += map(json.dumps, (ruling.fidelity, document.ai_span, document.queries))
            row = dict(zip(_TEXT_COLUMNS + _JSON_COLUMNS, values, strict=True))
            self._rows[document.id] = row | {"changed": ruling.changed}
        table = pd.DataFrame(list(self._rows.values()), columns=[*_TEXT_COLUMNS, "changed", *_JSON_COLUMNS])
        write_parquet(
            self.rewrites_file, table.astype(dict.fromkeys(_TEXT_COLUMNS + _JSON_COLUMNS, "string"))
        )


# Unrewritten documents of one label, and the move that is to submit them. Ordinary human texts have none.
type Assignment = tuple[MoveState | None, list[Document]]


def drop_replaced_moves(moves: Sequence[MoveState]) -> Sequence[MoveState]:
    """Return `moves` from the last one that `replaces` its predecessors."""
    return moves[max((index for index, state in enumerate(moves) if state.move.replaces), default=0) :]
