"""Pangram, a commercial detector, through its REST API."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from arena import ArenaError, Detector, Passage
from arena.spending import Cost, Forecast
from arena.toolkit import emit_notice
from arena.toolkit.text import count_words

from .client import SERVICE, Client
from .jobs import JobManager, Result, Window

_URL = "https://text.external-api.pangram.com"
_WORD_MARGIN = 1.05  # Pangram counts slightly more words than a split on white space
_WORDS_PER_TOKEN = 0.7
Rule = Literal["dominant_category", "fraction_ai", "fraction_ai_half_assisted", "window_mean"]
RULES: dict[Rule, Callable[[Result], float]] = {
    # Ties go towards AI.
    "dominant_category": lambda r: max(
        (r.fraction_ai, 1), (r.fraction_ai_assisted, 0.5), (r.fraction_human, 0)
    )[1],
    "fraction_ai": lambda r: r.fraction_ai,
    "fraction_ai_half_assisted": lambda r: min(1, r.fraction_ai + r.fraction_ai_assisted / 2),
    "window_mean": lambda r: fmean(w.ai_assistance_score for w in r.windows) if r.windows else math.nan,
}


def _locate_windows(text: str, windows: Sequence[Window]) -> Iterator[Passage]:
    """Find `windows` in `text` by their letters and digits. Pangram's offsets are for a normalised copy."""
    offsets = [offset for offset, character in enumerate(text) if character.isalnum()]
    haystack, start = "".join(text[offset] for offset in offsets), 0
    for window in windows:
        needle = "".join(filter(str.isalnum, window.text))
        if needle and (index := haystack.find(needle, start)) >= 0:
            start = index + 1
            yield Passage(offsets[index], offsets[index + len(needle) - 1] + 1, window.ai_assistance_score)


@dataclass
class Pangram(Detector):
    """Pangram's commercial detector. Every text is sent to Pangram, and paid for.

    It scores whole documents, a score of 0.5 is flagged, and its windows are its passages. A text that it
    fails to analyse is missing, and never counts as human. Public dashboard links are never asked for.
    `PANGRAM_BASE_URL` overrides the address.

    A job's id is saved before the first poll, and results are cached, so a stop or a resume pays nothing
    twice. Pangram keeps bulk results for 48 hours. A bulk job has an idempotency key, so retries are free.
    A single task has none: a lost response or a server error counts as paid, and only the latter is retried,
    once. An unknown `model` stops the game.

    Args:
        model: Which of Pangram's models answers. Each `version` that answers is recorded and shown.
        rule: How its result becomes P(AI). `dominant_category` gives 1, 0.5 or 0 as AI, assisted or human is
            the largest share, with ties going towards AI. `fraction_ai` is the share classed as AI, and
            `fraction_ai_half_assisted` adds half the assisted share. `window_mean` is the mean of the
            windows' assistance scores.
        usd_per_unit: The price of a billing unit.
        words_per_unit: The size of a billing unit. Each started unit is billed, and Arena counts 5% more
            words than a plain split gives.
        bulk_from: This many texts or more go as a bulk job, and fewer as single tasks.
        requests_per_second: The rate limit.
        poll_seconds: The interval between two polls of a job.
        patience_seconds: The timeout for one job.
    """

    model: str = "pangram-4"
    rule: Rule = "dominant_category"
    usd_per_unit: NonNegativeFloat = 0.05
    words_per_unit: PositiveInt = 100
    bulk_from: PositiveInt = 20
    requests_per_second: PositiveFloat = 5
    poll_seconds: PositiveFloat = 1
    patience_seconds: PositiveFloat = 3600

    probabilities = True
    own_threshold = True
    units = ("document",)
    needs = ("PANGRAM_API_KEY", "budget.usd")

    def __post_init__(self) -> None:
        if not (key := os.environ.get("PANGRAM_API_KEY", "").strip()):
            raise ArenaError("Pangram needs the environment variable PANGRAM_API_KEY.")
        client = Client(os.environ.get("PANGRAM_BASE_URL") or _URL, key, self.requests_per_second)
        self._jobs = JobManager(
            client, self.model, self._count_units, self.usd_per_unit, self.poll_seconds, self.patience_seconds
        )

    def score(self, texts: Sequence[str]) -> list[float]:
        results = self._jobs.fetch_results(texts, self.bulk_from)
        for version in sorted({result.version for result in results.values()}):
            emit_notice("pangram", f"some scores come from version {version} of {self.model}.")
        return [RULES[self.rule](results[text]) if text in results else math.nan for text in texts]

    def passages(self, texts: Sequence[str]) -> list[list[Passage]]:
        """Return Pangram's windows and their assistance scores. A text already scored costs nothing more."""
        results = self._jobs.fetch_results(texts, self.bulk_from)
        return [
            list(_locate_windows(text, results[text].windows or [])) if text in results else []
            for text in texts
        ]

    def forecast(self, texts: int, tokens: float) -> list[Forecast]:
        # On average a text leaves half of its last unit unused.
        units = max(1.0, tokens * _WORDS_PER_TOKEN / self.words_per_unit + 0.5)
        return [Forecast(SERVICE, Cost(texts * units * self.usd_per_unit), "usd")]

    def _count_units(self, text: str) -> int:
        return max(1, math.ceil(count_words(text) * _WORD_MARGIN / self.words_per_unit))
