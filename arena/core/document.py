"""A text with its hidden fields, as the referee holds it. Players get only `text`."""

from collections.abc import Iterable
from dataclasses import dataclass

from .players.detector import Label, Query
from .rewrite import MISSING, Rewrite


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    group: int
    label: Label
    text: str | None  # None if its rewrite is missing
    slot: int = 0  # of an AI text: which of its group's human texts it stands for
    original: str | None = None  # of an AI text: its group's human text
    drafts: tuple[str, ...] = ()  # of an AI text: its group's other AI texts

    move: str = ""  # the move that submitted it; none for an ordinary human text
    source: str | None = None  # the text before that move, if the move rewrote it
    ruling: Rewrite | None = None
    ai_span: tuple[int, int] | None = None  # of a partly AI text
    queries: tuple[Query, ...] = ()  # what a per-text attack asked the oracle about it

    @property
    def is_lost(self) -> bool:
        """Whether its rewrite was lost to an outage, and will be retried."""
        return bool(self.ruling and self.ruling.failure == MISSING)


LABELS: tuple[Label, Label] = ("human", "ai")


def get_texts(documents: Iterable[Document]) -> list[str]:
    """Return the text of each of `documents`, skipping those whose `text` is None."""
    return [document.text for document in documents if document.text is not None]
