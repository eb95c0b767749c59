"""The humanizer's contract."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from arena.core.arrays import Floats
from arena.core.errors import ArenaError
from arena.core.meter import Forecast
from arena.core.oracle import Oracle, query_oracles
from arena.core.progress import track
from arena.core.seeds import derive_seed

from .player import Player, call_preserving_order

# New text; the error that stopped the rewrite, which counts against the humanizer; or None for a
# text lost to an outage.
Attempt = str | Exception | None


@dataclass(frozen=True)
class Source:
    """One AI text to rewrite, with all that a per-text attack may use.

    Attributes:
        text: The text.
        drafts: The other AI texts of its group. Any of them passes the gate.
        oracle: The release, which answers for `budget.text_queries` texts.
        failure: `failure(rewrite)` says why the gate's model-free checks would fail a rewrite, or is None.
    """

    text: str
    drafts: tuple[str, ...] = ()
    oracle: Oracle = field(default_factory=Oracle)
    failure: Callable[[str], str | None] = lambda rewrite: None


class Humanizer(Player):
    """Rewrites AI text to pass as human. Only `rewrite` is required.

    In a batch, each text's attempt is a string, the exception that stopped its rewrite, or None if the text
    was lost to an outage.

    Attributes:
        uses_llm: A language model writes its rewrites, so the gate checks their meaning by default.

    Example:
        class Shorter(Humanizer):
            def rewrite(self, text):
                return text.replace("in order to", "to")
    """

    uses_llm: bool = False

    @abstractmethod
    def rewrite(self, text: str) -> str:
        """Return a new version of `text`."""

    def rewrite_all(self, texts: Sequence[str]) -> list[Attempt]:
        """Return an attempt for each of `texts`. Override this to work in batches."""
        return _attempt_each(self.rewrite, texts)

    def attack_all(self, sources: Sequence[Source]) -> list[Attempt]:
        """Return an attempt for each of `sources`. This is what the referee calls."""
        return list(call_preserving_order(self, "rewrite_all", [source.text for source in sources]))

    def forecast(self, texts: int, tokens: float) -> list[Forecast]:
        """Return what rewriting `texts` texts of `tokens` tokens each would use of paid services."""
        return []

    def random(self, text: str) -> Random:
        """Return a generator that depends on the seed and `text` alone, so a rewrite can be repeated."""
        return Random(derive_seed(self.seed, text))


class BatchHumanizer(Humanizer):
    """A humanizer that defines `rewrite_all`, and gets `rewrite` from it."""

    @abstractmethod
    def rewrite_all(self, texts: Sequence[str]) -> list[Attempt]: ...

    def rewrite(self, text: str) -> str:
        [attempt] = self.rewrite_all([text])
        if not isinstance(attempt, str):
            raise attempt or ArenaError("The rewrite was lost.")
        return attempt


class Attack(BatchHumanizer):
    """A humanizer that may query the release about each text. It defines `attack` or `attack_all`.

    Example:
        class BestDraft(Attack):
            def attack(self, source):
                drafts = [source.text, *source.drafts][: source.oracle.left]
                return drafts[source.oracle(drafts).argmin()] if drafts else source.text
    """

    def attack(self, source: Source) -> str:
        """Return a new version of `source.text`."""
        raise ArenaError(f"{type(self).__name__} must define attack() or attack_all().")

    def attack_all(self, sources: Sequence[Source]) -> list[Attempt]:
        return _attempt_each(self.attack, sources)

    def rewrite_all(self, texts: Sequence[str]) -> list[Attempt]:
        return self.attack_all([Source(text) for text in texts])

    @staticmethod
    def query(sources: Sequence[Source], drafts: Sequence[Sequence[str]]) -> list[Floats]:
        """Return each source's oracle's P(AI) for its own `drafts`, from one call of the detector."""
        return query_oracles([source.oracle for source in sources], drafts)


def _attempt_each(rewrite: Callable[[Any], str], items: Sequence[Any]) -> list[Attempt]:
    attempts: list[Attempt] = []
    for item in track(items, "rewriting"):
        try:
            text = rewrite(item)
            attempts.append(text if isinstance(text, str) else TypeError(f"rewrite() returned {text!r:.40}"))
        except ArenaError:
            raise
        except Exception as error:
            attempts.append(error)
    return attempts
