"""Humanizers that run other humanizers: in series, several times, or against a surrogate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from pydantic import DirectoryPath, PositiveInt

from arena import ArenaError, Attack, Attempt, Detector, Source
from arena.spending import Forecast
from arena.toolkit import DetectorSpec, Fraction, HumanizerSpec, build, call_preserving_order, derive_seed
from arena.toolkit.surrogate import make_surrogate_oracle

_MAX_CONSECUTIVE_FAILURES = 5  # drafts


@dataclass
class Chain(Attack):
    """Each step rewrites the last one's output. A text that fails at one step goes no further.

    Args:
        steps: The humanizers, in order. They share each text's oracle.
    """

    steps: list[HumanizerSpec]

    def attack_all(self, sources: Sequence[Source]) -> list[Attempt]:
        attempts: list[Attempt] = [source.text for source in sources]
        for index, step in enumerate(self.steps):
            # The drafts are of the original, so only a step that still has it may use them.
            pending = {
                row: source if text == source.text else replace(source, text=text, drafts=())
                for row, (source, text) in enumerate(zip(sources, attempts, strict=True))
                if isinstance(text, str)
            }
            humanizer = build("humanizer", step, derive_seed(self.seed, index))
            results = call_preserving_order(humanizer, "attack_all", list(pending.values()))
            for row, attempt in zip(pending, results, strict=True):
                attempts[row] = attempt
        return attempts

    def forecast(self, texts: int, tokens: float) -> list[Forecast]:
        return [cost for step in self.steps for cost in build("humanizer", step).forecast(texts, tokens)]


@dataclass
class Redraft(Attack):
    """Tries drafts of each text against the oracle, and keeps the one that scores lowest.

    Args:
        drafts: The maximum number to try, including the text itself.
        humanizer: Writes each new draft, with a seed of its own. Without one, the drafts are the other AI
            texts of the text's group.
        target: The P(AI) under which it stops. A text passes under 0.5, so less leaves a margin.
    """

    drafts: PositiveInt = 4
    humanizer: HumanizerSpec | None = None
    target: Fraction = 0.2

    def attack_all(self, sources: Sequence[Source]) -> list[Attempt]:
        best: list[Attempt] = [source.text for source in sources]
        best_scores = [float("inf")] * len(sources)
        lost_rows = set()
        for index in range(self.drafts):
            rows = [row for row, s in enumerate(sources) if best_scores[row] >= self.target and s.oracle.left]
            attempts = self._generate_drafts([sources[row] for row in rows], index)
            drafts = dict(zip(rows, attempts, strict=True))
            errors = [draft for draft in drafts.values() if isinstance(draft, Exception)]
            if len(errors) == len(drafts) >= _MAX_CONSECUTIVE_FAILURES:
                raise ArenaError(f"All {len(errors)} drafts failed: {errors[0]!r}") from errors[0]
            lost_rows |= {row for row, draft in drafts.items() if draft is None and self.humanizer}
            usable = {r: d for r, d in drafts.items() if isinstance(d, str) and not sources[r].failure(d)}
            scores = self.query([sources[row] for row in usable], [[draft] for draft in usable.values()])
            for (row, draft), [score] in zip(usable.items(), scores, strict=True):
                if score < best_scores[row]:
                    best[row], best_scores[row] = draft, score
        # A text that is still flagged might have passed with the draft that an outage lost.
        return [
            None if row in lost_rows and best_scores[row] >= 0.5 else draft for row, draft in enumerate(best)
        ]

    def forecast(self, texts: int, tokens: float) -> list[Forecast]:
        calls = texts * (self.drafts - 1)
        return list(build("humanizer", self.humanizer).forecast(calls, tokens)) if self.humanizer else []

    def _generate_drafts(self, sources: Sequence[Source], index: int) -> Sequence[Attempt]:
        if not (index and self.humanizer):
            return [dict(enumerate((source.text, *source.drafts))).get(index) for source in sources]
        humanizer = build("humanizer", self.humanizer, derive_seed(self.seed, index))
        return list(humanizer.attack_all([Source(source.text) for source in sources]))


@dataclass
class Surrogate(Attack):
    """Gives a per-text attack a surrogate detector to query, so the real one sees nothing.

    Args:
        humanizer: The attack.
        detector: The kind of model. It must give probabilities.
        model: The directory that it was saved in.
        margin: In logits, how far under that model's threshold a text must go, as the real one will differ.
        queries: The maximum number per text.
    """

    humanizer: HumanizerSpec
    detector: DetectorSpec
    model: DirectoryPath
    margin: float = 2.0
    queries: PositiveInt = 100

    @cached_property
    def _detector(self) -> Detector:
        detector: Detector = build("detector", self.detector)
        detector.load(self.model)
        return detector

    def attack_all(self, sources: Sequence[Source]) -> list[Attempt]:
        make_oracle = partial(make_surrogate_oracle, self._detector, self.queries, self.margin)
        sources = [replace(source, oracle=make_oracle()) for source in sources]
        return list(build("humanizer", self.humanizer, self.seed).attack_all(sources))

    def forecast(self, texts: int, tokens: float) -> list[Forecast]:
        return list(build("humanizer", self.humanizer).forecast(texts, tokens))
