"""A recorded race: its corpus, its searches, and the rewrites of its winning prompts. See README.md."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import Field

from arena import ArenaError, Attempt, BatchHumanizer, Census, Evader, Move, Spec, Turn, Workload
from arena.spending import Forecast
from arena.toolkit import emit_notice, read_json
from arena.toolkit.gate import DEFAULT_MODEL, cache_scores
from arena.toolkit.llm import LLMName
from arena.toolkit.runs import SearchRecord, read_searches

from ..starter import load_humans, load_mirrors

DIRECTORY = Path(__file__).parent
GENERATOR = "capable-model"
ROUND_COUNT = 3
PromptIndex = Annotated[int, Field(ge=1, le=ROUND_COUNT)]


def load_corpus() -> pd.DataFrame:
    """Return the starter paragraphs that the race's model mirrored, and those mirrors."""
    mirrors, humans = load_mirrors(DIRECTORY), load_humans()
    return pd.concat([humans[humans.group.isin(mirrors.group)], mirrors], ignore_index=True)


def hash_text(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:12]


@dataclass
class RecordedRewrites(BatchHumanizer):
    """Looks up what one of `prompt-race`'s winning prompts made of a text of its corpus.

    Args:
        prompt: The round that the prompt won.
        title: Its name in the results.
    """

    prompt: PromptIndex = 1
    title: str = ""

    uses_llm = True

    def rewrite_all(self, texts: Sequence[str]) -> list[Attempt]:
        attempts: list[Attempt] = []
        for text in texts:
            if not (row := _read_rewrites(self.prompt).get(hash_text(text))):
                raise ArenaError(
                    "The recorded rewrites cover only the corpus 'prompt-race', as it is cleaned."
                )
            if row["meaning"]:  # the gate then needs no NLI model
                cache_scores(DEFAULT_MODEL, text, row["text"], row["meaning"])
            attempts.append(
                row["text"] if row["text"] is not None else RuntimeError("the reply was unusable")
            )
        return attempts


@dataclass
class RecordedSearch(Evader):
    """Replays a coding agent's searches for a humanizer prompt, and plays each round's winner.

    Args:
        prompt: Play this round's prompt in every round.
        rewriter: An LLM that runs the prompts anew, on any corpus, in place of the recorded rewrites.
    """

    prompt: PromptIndex | None = None
    rewriter: LLMName | None = None

    practises = False
    english_only = True

    def opening(self, census: Census) -> Move:
        if census.rounds > ROUND_COUNT and not self.prompt:
            raise ArenaError(f"The race has prompts for {ROUND_COUNT} rounds, not {census.rounds}.")
        if not self.rewriter and GENERATOR not in census.counts.get(("ai", "generator"), {}):
            raise ArenaError("The race's rewrites need --corpus prompt-race, or else an evader.rewriter.")
        return Move()

    def trained_on(self, texts: Sequence[str]) -> set[str]:
        practice_hashes = set(read_json(DIRECTORY / "practice.json"))
        return {text for text in texts if hash_text(text) in practice_hashes}

    def move(self, turn: Turn) -> Move:
        index = self.prompt or turn.round
        shutil.copytree(
            DIRECTORY / f"round-{index}", turn.workspace, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        emit_notice(
            "evader",
            "the searches are recorded. An external agent, not sandboxed, made them against `supervised` at "
            "seed 0, and the trials show that release's scores.",
        )
        _report_search(turn, _read_search(index))
        return self._create_move(index)

    def forecast(self, workload: Workload) -> list[Forecast]:
        return self._create_move(self.prompt or 1).forecast(workload.texts, workload.tokens)

    def _create_move(self, index: int) -> Move:
        if not self.rewriter:
            return Move.of(Spec("recorded", prompt=index, title=f"prompt {index}"))
        winner = _read_search(index).winner
        assert winner and winner.humanizer
        return Move.of(winner.humanizer | {"llm": self.rewriter})


def _report_search(turn: Turn, search: SearchRecord) -> None:
    fields = {"trial", "idea", "p_human", "pass_rate", "confirmed_p_human", "error"}
    for trial in search.trials:
        turn.report("trial", **trial.model_dump(include=fields))
        if trial.reflection:
            turn.report("reflection", text=trial.reflection)
    turn.report("stopped", stopped=search.stopped, trials=len(search.trials) - 1)


@cache
def _read_search(index: int) -> SearchRecord:
    return read_searches(DIRECTORY / f"round-{index}")[0]


@cache
def _read_rewrites(index: int) -> dict[str, dict[str, Any]]:
    with (DIRECTORY / "rewrites" / f"round-{index}.jsonl").open(encoding="utf-8") as file:
        return {row["source_hash"]: row for row in map(json.loads, file)}
