"""A move: plain data that says how the submitted texts change."""

from collections.abc import Sequence
from itertools import product
from random import Random
from typing import Any

from pydantic import Field, PositiveFloat, model_validator

from arena.core.meter import Forecast
from arena.core.players.plugin_ref import get_default_player
from arena.core.seeds import derive_seed
from arena.core.selection import Selection
from arena.core.settings import Fraction, ProperFraction, Settings, validate

from .humanizer import Attempt, Source
from .player import call_preserving_order
from .registry import HumanizerSpec, Spec, build


class Weighted(Settings):
    """A `humanizer`, and the `weight` with which a text draws it."""

    humanizer: HumanizerSpec
    weight: PositiveFloat = 1.0

    @model_validator(mode="before")
    @classmethod
    def _convert_spec(cls, value: Any) -> Any:
        is_pair = isinstance(value, cls) or (isinstance(value, dict) and "name" not in value)
        return value if is_pair else {"humanizer": value}


class NewHumans(Settings):
    """A `share` of the human texts, drawn from those that `human` selects and rewritten by `trait`."""

    share: Fraction
    human: Selection = Field(default_factory=dict)
    trait: HumanizerSpec | None = None


class Move(Settings):
    """What an evader plays. `Move()` changes nothing.

    Args:
        human, ai: Which texts, as column -> values. Each column replaces the opening's, and an empty list
            selects any.
        humanizers: Each AI text gets one, drawn by weight.
        share: Its share of the batch; by default, even with the other moves.
        submissions: Extra texts for this round's batch only.
        public: Anyone can make such text, so detectors that adapt get labelled examples at once.
        replaces: Remove earlier moves' AI texts from the batch.
        dilution: Put only a passage of each AI text, of about this share, into its group's human text.
        newcomers: New humans among the usual ones.
        parts: In a stream, several named moves side by side, in place of all the above.
    """

    human: Selection = Field(default_factory=dict)
    ai: Selection = Field(default_factory=dict)
    humanizers: list[Weighted] = Field(default_factory=list)
    share: Fraction | None = None
    submissions: list[str] = Field(default_factory=list)
    public: bool = False
    replaces: bool = False
    dilution: ProperFraction | None = None
    newcomers: NewHumans | None = None
    parts: dict[str, Move] = Field(default_factory=dict)

    @classmethod
    def of(cls, humanizer: Any) -> Move:
        """Return the move that applies one `humanizer`, given by name, as a Spec or as a class."""
        return validate(cls, {"humanizers": [{"humanizer": humanizer}]}, "the move")

    @property
    def changes_ai(self) -> bool:
        """Whether its AI texts are other than the naive ones."""
        return bool(self.ai or self.humanizers or self.dilution)

    @property
    def uses_llm(self) -> bool:
        """Whether a humanizer declares a language model, in `needs` or by forecasting calls to a service."""
        humanizers = [build("humanizer", entry.humanizer) for entry in self.humanizers]
        return any(
            h.uses_llm or h.forecast(1, 100) or any("LLM" in need for need in h.needs) for h in humanizers
        )

    def then(self, other: Move) -> Move:
        """Return both at once: the `other`'s selections win, and its humanizers rewrite this one's output."""
        both = self, other
        chained = [
            Weighted(
                humanizer=Spec(get_default_player("series"), steps=[a.humanizer, b.humanizer]),
                weight=a.weight * b.weight,
            )
            for a, b in product(self.humanizers, other.humanizers)
        ]
        return Move(
            human=self.human | other.human,
            ai=self.ai | other.ai,
            humanizers=chained or self.humanizers or other.humanizers,
            share=self.share if other.share is None else other.share,
            submissions=self.submissions + other.submissions,
            public=all(m.public or not m.changes_ai for m in both) and any(m.public for m in both),
            replaces=self.replaces or other.replaces,
            dilution=other.dilution or self.dilution,
            newcomers=other.newcomers or self.newcomers,
            parts=self.parts | other.parts,
        )

    def forecast(self, texts: int, tokens: float) -> list[Forecast]:
        """Return what rewriting `texts` texts of `tokens` tokens each would use of paid services."""
        total = sum(entry.weight for entry in self.humanizers)
        shares = [(entry.humanizer, entry.weight / total) for entry in self.humanizers]
        if self.newcomers and self.newcomers.trait:
            shares.append((self.newcomers.trait, self.newcomers.share))
        forecasts = [
            build("humanizer", spec).forecast(round(texts * share), tokens) for spec, share in shares
        ]
        return [
            f for costs in forecasts + [p.forecast(texts, tokens) for p in self.parts.values()] for f in costs
        ]

    def attempt(self, sources: Sequence[Source], seed: int) -> list[Attempt]:
        """Return a rewrite of each of `sources`. A text's humanizer does not depend on the other texts."""
        attempts: list[Attempt] = [source.text for source in sources]
        weights = [entry.weight for entry in self.humanizers]
        choices = [0] * len(sources)
        if len(weights) > 1:
            choices = [
                Random(derive_seed(seed, s.text)).choices(range(len(weights)), weights)[0] for s in sources
            ]
        for index, entry in enumerate(self.humanizers):
            rows = [row for row, choice in enumerate(choices) if choice == index]
            humanizer = build("humanizer", entry.humanizer, derive_seed(seed, index))
            outputs = call_preserving_order(humanizer, "attack_all", [sources[row] for row in rows])
            for row, attempt in zip(rows, outputs, strict=True):
                attempts[row] = attempt
        return attempts
