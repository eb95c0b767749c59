"""One rewritten text, with the fidelity gate's ruling on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

MISSING = "missing"


@dataclass(frozen=True)
class Rewrite:
    """The gate's ruling on one attempt to rewrite a text.

    Args:
        text: What the detector will see: the rewrite, or the source if the gate put it back. None if missing.
        failure: The check that the attempt failed, or None if it passed.
        fidelity: The scores of the gate's optional stages, by name.
        attempt: The rejected text, where the gate failed one.
        changed: The share of the source's words that `text` changes, from 0 to 1.
        reason: What failed that check, in one sentence that quotes the words or gives the figures.
    """

    text: str | None
    failure: str | None = None
    fidelity: Mapping[str, float] = field(default_factory=dict)
    attempt: str | None = None
    changed: float = 0.0
    reason: str | None = None

    def describe_failure(self) -> str | None:
        """Return the failed check with its reason, or None if the attempt passed."""
        return f"{self.failure}: {self.reason}" if self.reason else self.failure
