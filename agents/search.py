"""A researcher that needs no model: it proposes every small edit that lowers the oracle's score.

Later probes are biased towards the latest candidate, so it also learns from an oracle that gives only labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
from pydantic import PositiveInt

from arena import BudgetExhausted, Candidate, Lab, Move, Researcher, Spec, Workload
from arena.spending import Forecast
from arena.toolkit import HumanizerSpec, derive_seed
from arena.toolkit.editing import EDITS

from .probing import Prober

_MIN_PROGRESS = 0.02  # in mean P(human)
_MIN_EFFECT = 0.01  # in logits; a smaller gain is not worth an edit


@dataclass
class Search(Researcher):
    """Finds word swaps and sentence edits by probing the oracle.

    Args:
        probes: Oracle queries before each candidate.
        blocks: Whole humanizers to try as well, such as RAID's attacks.
    """

    probes: PositiveInt = 1500
    blocks: tuple[HumanizerSpec, ...] = ()

    english_only = True
    reads_feedback = False

    def __post_init__(self) -> None:
        self._prober: Prober | None = None
        self._best: dict[str, float] = {}  # the effects of the options that help, strongest first

    def propose(self, lab: Lab) -> Sequence[Candidate]:
        if self._prober is None:
            self._prober = Prober(lab.texts, [block for block in self.blocks if _passes_gate(block, lab)])
        if _has_converged([trial.merit for trial in lab.trials]):
            return []
        random = Random(derive_seed(self.seed, len(lab.trials)))
        self._prober.run_probes(lab.oracle, self.probes, self._best, random)
        effects = sorted(self._prober.estimate_effects().items(), key=lambda item: item[1])
        previous, self._best = self._best, {name: effect for name, effect in effects if effect < -_MIN_EFFECT}
        if self._best.keys() == previous.keys() and not lab.oracle.left:
            raise BudgetExhausted("No queries are left for further probes.")
        return [Candidate(*self._create_humanizer(list(self._best)))]

    def sample_variant(self, share: float, random: np.random.Generator) -> Spec:
        """Return a humanizer with a random `share` of the options that help, in a random order."""
        options = [option for option in self._best if random.random() < share]
        return self._create_humanizer(sorted(options, key=lambda _: random.random()))[0]

    def reflect(self, lab: Lab) -> str:
        use_counts = self._prober.count_uses() if self._prober else {}
        ranked = sorted(self._best, key=lambda option: self._best[option] * use_counts[option] ** 0.5)
        strongest = "; ".join(option.replace("_", " ").replace(" > ", " -> ") for option in ranked[:5])
        return f"What moves the score most: {strongest or 'nothing yet'}."

    def forecast(self, workload: Workload) -> list[Forecast]:
        text_count = workload.texts + workload.trials * self.probes // 2
        return [
            cost for block in self.blocks for cost in Move.of(block).forecast(text_count, workload.tokens)
        ]

    def _create_humanizer(self, options: Sequence[str]) -> tuple[Spec, str]:
        """Return the humanizer of `options`, which are in order of preference, and its description."""
        assert self._prober
        rules = [self._prober.rules[option] for option in options if option in self._prober.rules]
        blocks = [block for option, block in self._prober.blocks.items() if option in options]
        humanizer = Spec("reword", rules=rules)
        if blocks:
            humanizer = Spec("chain", steps=[step.model_dump() for step in (humanizer, *blocks)])
        edit_count = sum(option in EDITS for option in options)
        parts = [f"{len(rules) - edit_count} swaps", f"{edit_count} sentence edits"]
        return humanizer, ", ".join([*parts, *(block.label for block in blocks)])


def _has_converged(merits: list[float]) -> bool:
    """Whether the edits work, but the latest trial made no progress. `merits[0]` is the baseline's."""
    return len(merits) > 2 and merits[0] + _MIN_PROGRESS < merits[-1] < max(merits[:-1]) + _MIN_PROGRESS


def _passes_gate(block: Spec, lab: Lab) -> bool:
    """Probes skip the gate, so a block whose rewrites it would reject must be excluded beforehand."""
    texts = lab.texts[:30]
    rewrites = zip(texts, lab.apply(block, texts), strict=True)
    return (
        sum(bool(rewrite.failure) and rewrite.text == text for text, rewrite in rewrites) <= len(texts) / 10
    )
