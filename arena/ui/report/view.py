"""What the parts of one run's page read in common."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import pandas as pd

from arena.analysis.pooling import pool_seeds
from arena.analysis.summary import Estimate, RoundSummary, read_outcomes, summarize_rounds
from arena.core.events import GameStarted
from arena.core.outcomes import STAGES, RoundOutcome, Stage
from arena.runs.result import RunResult
from arena.ui.tables.model import name_matched_column


@dataclass
class RunView:
    """A run under a `name`, with its figures counted in `unit`s. Nothing that the run names is imported."""

    result: RunResult
    name: str
    unit: str

    @property
    def rules(self) -> dict[str, Any]:
        """The first game's scenario."""
        return self.result.games[0].scenario

    @property
    def axes(self) -> list[str]:
        return list(self.result.games[0].axes)

    @cached_property
    def outcomes(self) -> list[RoundOutcome]:
        return read_outcomes(self.result, self.unit)

    @cached_property
    def summaries(self) -> list[RoundSummary]:
        return summarize_rounds(self.outcomes)

    @cached_property
    def lanes(self) -> list[str]:
        """The lanes that have flags of this unit."""
        return list(dict.fromkeys(outcome.lane for outcome in self.outcomes if outcome.adapted.recall.total))

    @cached_property
    def start(self) -> GameStarted | None:
        """Of the first game that has begun."""
        return next((game.start for game in self.result.games if isinstance(game.start, GameStarted)), None)

    @cached_property
    def matched_column(self) -> str:
        return name_matched_column(self.outcomes)

    @cached_property
    def selections(self) -> list[dict[str, Any]]:
        """The first game's move in each round so far, for the texts that it selects as `human` and `ai`."""
        game = self.result.games[0]
        attackers = {outcome.round: outcome.attacker for outcome in game.round_outcomes if outcome.attacker}
        moves = {0: self.start and self.start.opening}
        moves |= {index: game.run.read_move_data(lane, index) for index, lane in attackers.items()}
        return [moves.get(index) or {} for index in range(max(o.round for o in self.outcomes) + 1)]

    @property
    def has_drift(self) -> bool:
        """Whether the rounds select human texts, such as by year."""
        return any(move.get("human") for move in self.selections[1:])

    @cached_property
    def round_names(self) -> list[str]:
        """The values that each round selects, such as its years, or else its index."""
        names = []
        for index, move in enumerate(self.selections):
            values = sorted(chain(*move.get("human", {}).values(), *move.get("ai", {}).values()))
            names.append("-".join(dict.fromkeys([values[0], values[-1]])) if values else str(index))
        return names

    @cached_property
    def models(self) -> dict[str, tuple[str, Stage]]:
        """Each lane and stage, by a title. A lane that does not adapt has one model in a round."""
        adapting = {outcome.lane for outcome in self.outcomes if outcome.batch}
        return {
            f"{lane}, {stage}" if lane in adapting else lane: (lane, stage)
            for lane in self.lanes
            for stage in STAGES[lane not in adapting :]
        }

    @cached_property
    def _pooled(self) -> pd.DataFrame:
        return pool_seeds(self.result).query("status == ''").dropna(subset="value")

    def select_metric(self, metric: str, lane: str, slice_pattern: str = "all") -> pd.DataFrame:
        """Return the contested rows of `pooled.csv` after adapting. A share estimator's are of sentences."""
        rows, unit = self._pooled, self.unit if lane in self.lanes else "sentence"
        rows = rows[(rows.metric == metric) & (rows.detector == lane) & (rows.stage == "adapted")]
        return rows[(rows.unit == unit) & rows["slice"].str.fullmatch(slice_pattern)]

    def read_scores(self, outcome: RoundOutcome, stage: Stage = "adapted", unit: str = "") -> pd.DataFrame:
        """Return the predictions for the test set of `outcome`, whose lane must have flagged texts."""
        game = self.result.get_game(outcome.cell)
        rows = game.read_test_predictions(outcome.lane, outcome.round, unit or self.unit)
        return rows[rows.stage == stage]

    def list_scored(self, lane: str) -> list[RoundOutcome]:
        return [o for o in self.outcomes if o.lane == lane and o.is_comparable and o.adapted.recall.total]

    def read_table(self, name: str) -> pd.DataFrame:
        file = self.result.directory / f"{name}.csv"
        return pd.read_csv(file, dtype={"source": str}) if file.is_file() else pd.DataFrame()

    def name_condition(self, source: RoundOutcome | RoundSummary) -> str:
        """Return an audit's case, or else the point on any axes, the round and the attack."""
        if self.result.kind == "audit":
            return source.axes["case"] if source.round else "naive AI text"
        parts = [f"{axis} {value}" for axis, value in source.axes.items()]
        parts += [f"round {source.round}"] if source.round > 1 or not parts else []
        return f"{', '.join(parts)}: {source.attack}"


def index_by_round(rows: pd.DataFrame, offset: float = 0, sign: int = 1) -> dict[int, Estimate]:
    """Return `offset + sign * value` of each of `rows`, with its interval."""
    figures = (offset + sign * rows[["value", "low", "high"]]).itertuples(index=False)
    return {index: Estimate(*figure) for index, figure in zip(rows["round"], figures, strict=True)}
