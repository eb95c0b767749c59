"""Attacks that fit each text on its own, and so leave no common pattern for adaptation to learn."""

from abc import abstractmethod
from dataclasses import dataclass, replace

from pydantic import PositiveInt

from arena import ArenaError, Census, Evader, Move, Spec, Turn, Workload
from arena.spending import Forecast
from arena.toolkit import DetectorSpec, Fraction, HumanizerSpec
from arena.toolkit.llm import LLMName
from arena.toolkit.surrogate import make_surrogate_oracle, train_surrogate

from .probing import measure_edit_effects


@dataclass(kw_only=True)
class PerText(Evader):
    surrogate: bool = False
    surrogate_detector: DetectorSpec = Spec("supervised")

    def __post_init__(self) -> None:
        self.queries_each_text = not self.surrogate

    @abstractmethod
    def _make_attack(self, turn: Turn) -> Spec:
        """Return the humanizer, with any settings that it learns from `turn.oracle`."""

    def move(self, turn: Turn) -> Move:
        if not self.surrogate:
            return Move.of(self._make_attack(turn))
        detector = train_surrogate(self.surrogate_detector, self.seed, turn.texts, turn.originals)
        (directory := turn.workspace / "surrogate").mkdir()
        detector.save(directory)
        attack = self._make_attack(replace(turn, oracle=make_surrogate_oracle(detector)))
        return Move.of(Spec("surrogate", humanizer=attack, detector=self.surrogate_detector, model=directory))


@dataclass(kw_only=True)
class BestOfN(PerText):
    """Regenerates each text until it passes, and submits the best draft.

    Args:
        drafts: The maximum number per text, including the first.
        humanizer, llm: What writes the drafts. By default they are the group's own other AI texts.
        target: The P(AI) under which it stops.
        surrogate: Query a model that it trains on the practice texts, in place of the oracle.
        surrogate_detector: That model. It must give probabilities, and save them.
    """

    drafts: PositiveInt = 4
    humanizer: HumanizerSpec | None = None
    llm: LLMName | None = None
    target: Fraction = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        self.practises = self.surrogate
        writer = self.humanizer or (self.llm and Spec("prompt", llm=self.llm, temperature=1.0))
        self._redraft = Spec("redraft", drafts=self.drafts, humanizer=writer, target=self.target)

    def opening(self, census: Census) -> Move:
        if not (census.drafts or self.humanizer or self.llm):
            raise ArenaError(
                "best-of-n needs drafts: several AI texts in a group, or evader.humanizer or evader.llm."
            )
        return Move()

    def _make_attack(self, turn: Turn) -> Spec:
        return self._redraft

    def forecast(self, workload: Workload) -> list[Forecast]:
        return Move.of(self._redraft).forecast(workload.texts, workload.tokens)


@dataclass(kw_only=True)
class Greedy(PerText):
    """For each text, makes the fewest word and sentence edits that get it under the threshold.

    Args:
        max_changed: The largest share of a text's words to change.
        probes: Queries on practice texts, by which it learns which edits to try first.
        surrogate: Query a model that it trains on the practice texts, in place of the oracle.
        surrogate_detector: That model. It must give probabilities, and save them.
    """

    max_changed: Fraction = 1.0
    probes: PositiveInt = 1500

    english_only = True

    def _make_attack(self, turn: Turn) -> Spec:
        return Spec(
            "greedy", max_changed=self.max_changed, effects=measure_edit_effects(turn, self.probes, self.seed)
        )
