"""Evaders that attack test-time adaptation itself."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from arena import ArenaError, Evader, EvaderWrapper, Move, Oracle, Spec, Turn, Weighted, Workload
from arena.spending import Forecast
from arena.toolkit import EvaderSpec, Fraction, build, derive_seed, emit_notice
from arena.toolkit.surrogate import SurrogateSpec, make_surrogate_oracle, train_surrogate
from arena.toolkit.text import split_sentences

from .autoresearch import Autoresearch
from .search import Search
from .turn_session import evaluate_move

_SUBMISSIONS_PER_TEXT = 0.25  # approximate, for forecasts
_EDIT_SHARES = (0.4, 0.7, 1.0)  # of the useful edits, that each humanizer of `diverse` makes
_MIN_PAIR_COUNT = _VALIDATION_TEXT_COUNT = 60


@dataclass
class Trickle(EvaderWrapper):
    """Plays another evader's move on a share of the batch that is too small to learn from.

    Args:
        evader: Finds the move.
        share: The move's share of the batch.
    """

    evader: EvaderSpec = Spec("autoresearch")
    share: Fraction = 0.01

    def move(self, turn: Turn) -> Move:
        return self.inner.move(turn).then(Move(share=self.share))


@dataclass
class Poison(EvaderWrapper):
    """Plays another evader's move, and submits texts to the batch that hide it or get humans flagged.

    Args:
        evader: Finds the move.
        goal: `hide` submits human texts with the humanizer's edits, to have those learnt as human. `frame`
            submits human texts with one AI sentence, to have human writing learnt as AI.
        share: The submissions' share of the batch, up to `batch.max_submissions`.
    """

    evader: EvaderSpec = Spec("autoresearch")
    goal: Literal["hide", "frame"] = "hide"
    share: Fraction = 0.1

    practises = True

    def move(self, turn: Turn) -> Move:
        move = self.inner.move(turn)
        count = min(int(self.share * turn.batch_size), turn.max_submissions - len(move.submissions))
        # A practice text without an original is used in place of a human text.
        pairs = sorted(zip(turn.originals, turn.texts, strict=True), key=lambda pair: pair[0] is None)
        pairs = pairs[: max(0, count)]
        human = [original or text for original, text in pairs]
        if self.goal == "hide":
            submissions = [rewrite.text for rewrite in turn.apply(move, human) if rewrite.text]
        else:
            ai_texts = [text for _, text in pairs[1:] + pairs[:1]]
            submissions = [
                f"{text} {split_sentences(ai)[-1].strip()}" for text, ai in zip(human, ai_texts, strict=True)
            ]
        return move.then(Move(submissions=submissions))

    def forecast(self, workload: Workload) -> list[Forecast]:
        return super().forecast(replace(workload, texts=round(workload.texts * (1 + _SUBMISSIONS_PER_TEXT))))


@dataclass
class Diverse(Evader):
    """Plays many different humanizers at once, each with as few edits as still beat the release.

    Args:
        humanizers: The number of humanizers.
    """

    humanizers: Annotated[int, Field(ge=2, le=100)] = 16

    english_only = True

    def move(self, turn: Turn) -> Move:
        search = Search()
        search.seed = self.seed
        move, texts = Autoresearch().run_search(search, turn), turn.texts[-_VALIDATION_TEXT_COUNT:]
        if not move.humanizers:
            return move
        target = 0.5
        if (
            turn.oracle.left >= 2 * len(texts)
            and (baseline := evaluate_move(turn, Move(), texts).p_human) >= target
        ):
            target = (1 + baseline) / 2  # a weak detector still flags some texts
        random = np.random.default_rng(self.seed)
        for share in _EDIT_SHARES:
            variants = [search.sample_variant(share, random) for _ in range(self.humanizers)]
            move = Move(humanizers=[Weighted(humanizer=variant) for variant in variants])
            if turn.oracle.left >= len(texts) and evaluate_move(turn, move, texts).p_human >= target:
                break
        return move


@dataclass
class Anticipate(Evader):
    """Simulates the detector's adaptation on its practice texts, and searches against the outcome.

    Args:
        detector: Its surrogate for the real detector.
        steps: Iterations of fictitious play, each against a detector adapted to all earlier humanizers.
    """

    detector: SurrogateSpec = Spec("adaptive")
    steps: PositiveInt = 2

    english_only = True

    def __post_init__(self) -> None:
        if not build("detector", self.detector).capabilities.adapt:
            raise ArenaError(f"anticipate needs a detector that adapts, unlike '{self.detector.label}'.")

    def move(self, turn: Turn) -> Move:
        mixture: Move = build("evader", Spec("autoresearch"), self.seed).move(turn)
        pairs = [(ai, human) for ai, human in zip(turn.texts, turn.originals, strict=True) if human]
        if len(pairs) < _MIN_PAIR_COUNT:
            requirement = f"{_MIN_PAIR_COUNT} practice texts that share a group with a human one"
            emit_notice("evader", f"anticipate needs {requirement}, so it played as plain autoresearch.")
            return mixture
        count = min(_VALIDATION_TEXT_COUNT, len(pairs) // 4)
        validation_texts, pairs = [ai for ai, _ in pairs[:count]], pairs[count:]
        search = Spec("autoresearch", researcher=Spec("search", probes=1000), target=1)
        candidates = []
        for step in range(self.steps + 1):
            oracle = self._simulate_adaptation(turn, mixture, pairs)
            simulated = replace(
                turn.inner(f"step-{step}"), oracle=oracle, trials=1, report=lambda *_, **__: None
            )
            adapted = evaluate_move(simulated, mixture, validation_texts).p_human
            # The real detector may not adapt, so P(human) under the release has the same weight.
            released = (
                evaluate_move(turn, mixture, validation_texts).p_human if turn.oracle.left >= count else 0
            )
            candidates.append((released + adapted, -step, mixture))
            text = (
                f"With {len(mixture.humanizers)} humanizers, P(human) would be {adapted:.2f} after adapting."
            )
            turn.report("reflection", text=text)
            if step < self.steps:
                response = build("evader", search, derive_seed(self.seed, step)).move(simulated)
                mixture = Move(humanizers=mixture.humanizers + response.humanizers)
        return max(candidates)[2]

    def _simulate_adaptation(self, turn: Turn, move: Move, pairs: list[tuple[str, str]]) -> Oracle:
        """Train on half of `pairs`. Each of the others adds its human text or its rewrite to the batch."""
        (ai, human), unlabelled = zip(*pairs[::2], strict=True), pairs[1::2]
        batch = [r.text for r in turn.apply(move, [text for text, _ in unlabelled[::2]]) if r.text]
        batch += [text for _, text in unlabelled[1::2]]
        return make_surrogate_oracle(train_surrogate(self.detector, self.seed, ai, human, batch))
