"""The settings that determine a game's results."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from arena.core.errors import NEURAL, ArenaError, make_unknown_name_error
from arena.core.meter import Caps
from arena.core.outcomes import DEFAULT_MATCHED_FPR
from arena.core.players.move import Move
from arena.core.players.plugin_ref import get_default_player
from arena.core.players.registry import DetectorSpec, EvaderSpec, Spec, build, find_player_classes
from arena.core.settings import Fraction, ProperFraction, Settings, validate
from arena.data.splits import SplitRules
from arena.eval.gate import GateRules
from arena.runs.corpus import CorpusRules
from arena.runs.trust import list_leaves

MAX_ROUNDS = 1000
_MODEL_SETTINGS = ("embedder", "language_model", "nli")
_LANE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,39}")


class BatchRules(Settings):
    """The unlabelled batch that detectors adapt to.

    Args:
        ai_share: The share of it that is AI text.
        max_submissions: The most extra texts that a move may add, as a share of round 0's batch.
        size: Draw this many fresh texts a round, none of them twice, in place of the whole batch part.
    """

    ai_share: Fraction = 0.75
    max_submissions: float = Field(default=0.1, ge=0)
    size: Annotated[int, Field(ge=10)] | None = None


class Budget(Caps):
    """What the players may use.

    Args:
        queries: Oracle queries in one turn. A text costs one query, and repeating it is free.
        trials: Candidates that an evader may try in one turn.
        text_queries: Oracle queries about each text that a per-text attack rewrites.
        labels: True labels of the batch that a detector may ask for in a round. In a stream, those texts keep
            the release's verdict, so buying a label neither hides an error nor earns a catch. Batch 0 has no
            earlier release, so none are sold in it. A model that is trained again on a batch asks again.
    """

    queries: NonNegativeInt = 5000
    trials: NonNegativeInt = 10
    text_queries: NonNegativeInt = 20
    labels: NonNegativeInt = 0


def name_lanes(detectors: Any) -> Any:
    """Return lane -> player for a list of `detectors`, or for a table whose keys give default names."""
    if isinstance(detectors, dict):
        return {
            lane: {"name": lane} | entry if isinstance(entry, dict) else entry
            for lane, entry in detectors.items()
        }
    lanes: dict[str, Any] = {}
    for entry in detectors if isinstance(detectors, list | tuple) else [detectors]:
        spec = validate(Spec, entry, "a detector")
        label = re.sub(r"[^A-Za-z0-9_.-]", "_", spec.label).lstrip(".-")[:36]
        names = (label if count == 1 else f"{label}-{count}" for count in range(1, len(lanes) + 2))
        lanes[next(name for name in names if name not in lanes)] = spec.model_dump()
    return lanes


class Scenario(CorpusRules):
    """The top-level keys of a scenario.

    Args:
        scale: Multiplies `split.groups`, or else the number of groups in the corpus.
        rounds: How many rounds follow the naive round 0, up to 1,000.
        seed: The same seed gives the same results.
        detectors: A list of players, or a table of lane -> player.
        evader: The player that chooses each round's move.
        target: The lane whose evader moves for all lanes, or a table of round -> lane. It is dropped if
            `--detector` leaves that lane out. If the target has crashed, the other lanes get moves of their
            own, and the run says so.
        until: A table of lane -> the last round that it plays.
        oracle: Whether the oracle gives `scores`, or only `labels`.
        fpr: Calibrate every threshold to this false-positive rate, in place of a probability of 0.5.
        reveal: Add each move to the labelled text after its round. False keeps that text as in round 0.
        stream: Score each fresh batch as it arrives, in place of a test set.
        sentences: Also score the test texts' sentences, where a detector can.
        passages: Also keep the test texts' passage scores.
        lookback: How many earlier rounds' moves and models are scored again.
        opening: A move that selects round 0's texts.
        slices: Corpus columns to report by. Each value needs both labels in the test set, except that the
            values of `generator` and `attack` share all the humans.
        resamples: Bootstrap resamples for each interval.
        cross_play: After the game, score every lane's moves with every lane's last model, for `payoff.csv`.
        save_models: False writes no weights, so a resume trains its models again.
        processes_per_gpu: The most lanes or sweep workers that share a GPU, as far as its memory allows.
    """

    scale: PositiveFloat = 1
    rounds: int = Field(default=3, ge=0, le=MAX_ROUNDS)
    seed: int = Field(default=0, ge=0, lt=2**63)
    detectors: Annotated[dict[str, DetectorSpec], BeforeValidator(name_lanes), Field(min_length=1)]
    evader: EvaderSpec = Spec(get_default_player("evader"))
    target: str | dict[PositiveInt, str] | None = None
    until: dict[str, NonNegativeInt] = Field(default_factory=dict)
    oracle: Literal["scores", "labels"] = "scores"
    fpr: ProperFraction | None = None
    reveal: bool = True
    stream: bool = False
    sentences: bool = True
    passages: bool = False
    lookback: NonNegativeInt = 3
    opening: Move = Move()
    slices: list[str] = Field(default_factory=list)
    resamples: int = Field(default=2500, ge=0, le=100_000)
    cross_play: bool = True
    save_models: bool = True
    processes_per_gpu: PositiveInt = 1
    split: SplitRules = SplitRules()
    batch: BatchRules = BatchRules()
    budget: Budget = Budget()
    gate: GateRules = GateRules()

    @model_validator(mode="after")
    def _check_lanes(self) -> Self:
        for lane in self.detectors:
            if not _LANE_NAME.fullmatch(lane):
                raise ArenaError(f"A lane's name is up to 40 letters, digits, '_', '.' or '-', not {lane!r}.")
        for target in self.target.values() if isinstance(self.target, dict) else [self.target]:
            if target is not None and target not in self.detectors:
                raise make_unknown_name_error("target lane", target, self.detectors)
        if self.stream and self.split.frozen_gets_batch:
            raise ArenaError("A stream is scored on its batches, so no lane may train on their labels.")
        return self

    def uses_torch(self) -> bool:
        """Return whether the settings name a player or a model that runs on torch."""
        data = self.model_dump(mode="json")
        players = [
            *find_player_classes(data).values(),
            *(build("detector", s) for s in self.detectors.values()),
        ]
        return any(NEURAL in player.needs for player in players) or any(
            value and (key in _MODEL_SETTINGS or str(value).startswith("local:"))
            for key, value in list_leaves(data)
        )

    @property
    def matched_fpr(self) -> float:
        return self.fpr or DEFAULT_MATCHED_FPR

    @property
    def scored_part(self) -> str:
        return "batch" if self.stream else "test"

    def get_last_round(self, lane: str) -> int:
        return min(self.rounds, self.until.get(lane, self.rounds))

    def get_target(self, round_index: int) -> str | None:
        return self.target.get(round_index) if isinstance(self.target, dict) else self.target

    def get_attacker(self, lane: str, round_index: int) -> str:
        """Return the lane whose evader moves against `lane`, provided that no lane crashes."""
        target = self.get_target(round_index)
        return target if target and round_index <= self.get_last_round(target) else lane
