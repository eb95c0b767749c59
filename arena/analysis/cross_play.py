"""The payoff matrix of detectors against moves, and the equilibrium of that zero-sum game."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from arena.core.arrays import Floats
from arena.core.outcomes import Rate, RoundOutcome
from arena.runs.result import RunResult

from .summary import Estimate, Performance, describe_ai_share, pool_rates


@dataclass(frozen=True)
class Equilibrium:
    """`value` is the recall of the mixture of `detectors` against the mixture of `moves`."""

    value: float
    detectors: dict[str, float]
    moves: dict[str, float]


@dataclass(frozen=True)
class CrossPlay:
    """`payoffs` is by detector and then by move. Every detector has every move."""

    payoffs: dict[str, dict[str, Performance]]

    @property
    def matrix(self) -> pd.DataFrame:
        """Recall at the matched false-positive rate, with a row for each detector."""
        rows = {
            lane: {m: p.matched_recall.value for m, p in row.items()} for lane, row in self.payoffs.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    def find_worst_move(self, detector: str) -> str:
        return min(self.payoffs[detector], key=lambda move: self.payoffs[detector][move].matched_recall.value)

    def solve_equilibrium(self) -> Equilibrium:
        matrix = self.matrix
        value, detectors, moves = solve_zero_sum_game(matrix.to_numpy(float))
        return Equilibrium(
            value,
            dict(zip(matrix.index, detectors, strict=True)),
            dict(zip(matrix.columns, moves, strict=True)),
        )


def pool_cross_play(result: RunResult) -> CrossPlay | None:
    """Pool `payoff.csv` over seeds. Return None if there is no contested move, or if there are axes."""
    if result.games[0].axes or (payoff := result.payoff).empty:
        return None
    payoff = payoff[payoff.ai_texts > 0]
    detector_counts = payoff.groupby(["seed", "move"]).detector.transform("nunique")
    payoff = payoff[detector_counts == payoff.detector.nunique()]
    if not payoff.move_round.any():
        return None
    equal_moves: dict[str, list[pd.DataFrame]] = {}  # such as a fixed move, which is played in every lane
    for _, rows in payoff.sort_values("move_round", kind="stable").groupby("move", sort=False):
        equal_moves.setdefault(rows.drop(columns=["move", "attacker"]).to_csv(index=False), []).append(rows)
    payoffs: dict[str, dict[str, Performance]] = {}
    for moves in equal_moves.values():
        name = _name_move(pd.concat(moves), result.round_outcomes)
        for detector, rows in moves[0].groupby("detector", sort=False):
            payoffs.setdefault(str(detector), {})[name] = Performance(
                _pool_counts((rows.matched_recall * rows.ai_texts).round(), rows.ai_texts),
                _pool_counts(rows.ai_flagged, rows.ai_texts),
                _pool_counts(rows.humans_flagged, rows.human_texts),
            )
    return CrossPlay(payoffs)


def solve_zero_sum_game(payoffs: Floats) -> tuple[float, Floats, Floats]:
    """Return the value, and the mixtures of the maximizing rows and the minimizing columns.

    The linear program minimizes v subject to `payoffs @ columns <= v`. Its duals are the rows' mixture.
    """
    from scipy.optimize import linprog

    row_count, column_count = payoffs.shape
    solution = linprog(
        c=[0] * column_count + [1],
        A_ub=np.column_stack([payoffs, -np.ones(row_count)]),
        b_ub=np.zeros(row_count),
        A_eq=[[1] * column_count + [0]],
        b_eq=[1],
        bounds=[(0, 1)] * column_count + [(None, None)],
    )
    return float(solution.fun) + 0.0, np.abs(solution.ineqlin.marginals), np.abs(solution.x[:-1])


def _name_move(rows: pd.DataFrame, outcomes: Sequence[RoundOutcome]) -> str:
    attackers, round_index = list(rows.attacker.unique()), rows.move_round.iloc[0]
    share = describe_ai_share(o for o in outcomes if o.attacker in attackers and o.round == round_index)
    attack = " / ".join(rows.attack.unique()) + share
    return f"{attack}, round {round_index}, against {', '.join(attackers)}" if round_index else "naive"


def _pool_counts(counts: pd.Series[int], totals: pd.Series[int]) -> Estimate:
    return pool_rates(Rate(count=count, total=total) for count, total in zip(counts, totals, strict=True))
