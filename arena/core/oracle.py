"""A released detector behind a meter: the one place where an evader's queries are counted and capped."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from .arrays import Floats
from .errors import ArenaError, BudgetExhausted

ScoreFunction = Callable[[Sequence[str]], Floats]


class Oracle:
    """Gives P(AI), scaled so that 0.5 and above is flagged; or only 0 and 1, if the scenario says so.

    Args:
        answer: Scores a list of texts. Without it, the oracle is closed.
        budget: How many different texts it answers for. A repeat is free.
        check: Called with the new texts of each query, before they are scored. It may raise.
    """

    def __init__(
        self,
        answer: ScoreFunction | None = None,
        budget: int = 0,
        check: Callable[[Sequence[str]], None] | None = None,
    ) -> None:
        self._score_texts, self._budget, self._check_texts = answer, budget, check
        self.asked: dict[str, None] = {}  # an ordered set

    @property
    def left(self) -> int:
        """Queries left."""
        return self._budget - len(self.asked)

    def __call__(self, texts: Sequence[str]) -> Floats:
        """Return P(AI) for each of `texts`. Asking for more than is left raises BudgetExhausted."""
        return query_oracles([self], [texts])[0]

    def close(self) -> None:
        """Refuse all further queries."""
        self._score_texts = None


def query_oracles(oracles: Sequence[Oracle], queries: Sequence[Sequence[str]]) -> list[Floats]:
    """Charge each of one release's `oracles` for its own `queries`, and score them all in one call."""
    score_texts = None
    for oracle, texts in zip(oracles, queries, strict=True):
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise ArenaError("The oracle takes a list of texts, each a string.")
        if len(texts) and (score_texts := oracle._score_texts) is None:
            raise BudgetExhausted("The oracle is closed.")
        if len(new_texts := set(texts).difference(oracle.asked)) > oracle.left:
            raise BudgetExhausted(
                f"The oracle was asked for {len(new_texts)} new texts with {oracle.left} queries left."
            )
        if oracle._check_texts:
            oracle._check_texts(list(new_texts))
        oracle.asked |= dict.fromkeys(texts)
    scores = score_texts([text for texts in queries for text in texts]) if score_texts else np.empty(0)
    return [scores[start:end] for start, end in pairwise(accumulate(map(len, queries), initial=0))]
