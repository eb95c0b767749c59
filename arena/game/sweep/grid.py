"""The designs of sweeps: which games they play, and which tables they add."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import product
from math import prod
from typing import Any

import pandas as pd

from arena.analysis.pooling import pool_seeds
from arena.analysis.ranking import rank_players
from arena.core.errors import ArenaError, make_unknown_name_error, needs_neural_extra
from arena.core.files import write_csv
from arena.core.progress import emit_notice
from arena.core.settings import Settings, validate
from arena.game.referee import Referee, set_default_batch_size
from arena.game.scenario import Scenario
from arena.game.scenario_loader import apply_override
from arena.runs.result import RunResult
from arena.runs.run import RESULT_COLUMNS

from .rules import Axis, SweepRules

MAX_CELL_COUNT = 10_000
_SHARED_KEYS = ("corpus", "clean", "read", "seed", "budget.usd", "budget.tokens")


class Cell(Settings):
    name: str
    axes: dict[str, str]
    scenario: Scenario

    @property
    def job_key(self) -> str:
        """Cells with equal keys share round 0's models, so they form one job."""
        return self.scenario.model_dump_json(include={"seed", "detectors", "split", "scale", "opening"})


class GridDesign:
    """A game for each seed and each combination of the axes' values."""

    def __init__(self, rules: SweepRules, corpus: pd.DataFrame) -> None:
        self.rules, self.corpus = rules, corpus

    def create_cells(self, tree: dict[str, Any]) -> list[Cell]:
        """`tree` has the settings that all games share."""
        cells = list(self._iterate_cells(tree))
        for name, axis in self.rules.axes.items():
            for value in axis.optional:
                cells = self._drop_unplayable(cells, name, value)
        return cells

    def check_requirements(self) -> None:
        if separability := self.rules.separability:
            if not {"train", "test"} <= self.rules.axes.keys():
                raise ArenaError("sweep.separability needs axes named train and test.")
            with needs_neural_extra("sweep.separability"):
                from arena.models.embedding import embed_texts
            embed_texts(separability.embedder, ["This loads the model."])

    def inspect_game(self, referee: Referee) -> None:
        """Called with each game of the first seed, before any is played."""

    def describe_duration(self, seed_count: float, core_count: int) -> str:
        return ""

    def write_partial_tables(self, result: RunResult) -> None:
        """Write the tables that are of use even if the sweep stopped early."""

    def write_tables(self, result: RunResult) -> None:
        write_csv(result.directory / "pooled.csv", pooled := pool_seeds(result))
        if separability := self.rules.separability:
            from .separability import write_separability

            write_separability(separability, self.corpus, self.rules.column, pooled, result.directory)

    def _iterate_cells(self, tree: dict[str, Any]) -> Iterator[Cell]:
        rules = self.rules
        if taken := rules.axes.keys() & {*RESULT_COLUMNS, "seeds", "status"}:
            raise ArenaError(
                f"An axis cannot be named '{min(taken)}', as the results have that column already."
            )
        for key in (key for axis in rules.axes.values() for key in axis.keys):
            if key in _SHARED_KEYS or key.partition(".")[0] in _SHARED_KEYS:
                raise ArenaError(f"An axis cannot set '{key}', which all cells share.")
        values = {name: self._get_axis_values(name, axis) for name, axis in rules.axes.items()}
        if (count := rules.seeds * prod(map(len, values.values()))) > MAX_CELL_COUNT:
            raise ArenaError(f"The sweep has {count:,} cells, and the limit is {MAX_CELL_COUNT:,}.")
        for index, (seed_offset, *labels) in enumerate(product(range(rules.seeds), *values.values())):
            axes = dict(zip(values, map(str, labels), strict=True))
            overrides = {
                key.replace("{column}", rules.column): values[name][label]
                for name, label in axes.items()
                for key in rules.axes[name].keys
            }
            scenario = set_default_batch_size(build_scenario(tree, overrides), self.corpus)
            scenario = scenario.model_copy(update={"seed": scenario.seed + int(seed_offset)})
            yield Cell(name=f"{index:04}", axes=axes, scenario=scenario)

    def _get_axis_values(self, name: str, axis: Axis) -> dict[str, Any]:
        values, column = axis.values, self.rules.column
        if values is None:
            if column not in self.corpus:
                raise make_unknown_name_error("corpus column", column, self.corpus.columns)
            values = sorted(set(self.corpus[column][self.corpus.label == "ai"]) - {""})
        if not values:
            raise ArenaError(f"The axis '{name}' has no values.")
        named_values = values if isinstance(values, dict) else {str(value): value for value in values}
        return named_values | ({"all": []} if axis.all else {})

    def _drop_unplayable(self, cells: list[Cell], axis: str, value: str) -> list[Cell]:
        remaining = [cell for cell in cells if cell.axes[axis] != value]
        try:
            for cell in cells if remaining else ():
                if cell.axes[axis] == value:
                    Referee(cell.scenario, self.corpus)
        except ArenaError as error:
            emit_notice("sweep", f"{value} is left out, as this corpus cannot play it. {error}")
            return remaining
        return cells


class TournamentDesign(GridDesign):
    """A grid with an axis of evaders, whose players are ranked."""

    def create_cells(self, tree: dict[str, Any]) -> list[Cell]:
        cells = super().create_cells(tree)
        if not (self.rules.rank in self.rules.axes and cells[0].scenario.fpr and cells[0].scenario.rounds):
            raise ArenaError("sweep.rank needs an axis of that name, an fpr and a round.")
        return cells

    def write_tables(self, result: RunResult) -> None:
        super().write_tables(result)
        if (ranking := rank_players(result)).empty:
            raise ArenaError("Every evader crashed or changed nothing, so there is nothing to rank.")
        write_csv(result.directory / "ranking.csv", ranking)


def build_scenario(tree: dict[str, Any], overrides: dict[str, Any]) -> Scenario:
    tree = deepcopy(tree)
    for key, value in overrides.items():
        apply_override(tree, key, deepcopy(value))
    return validate(Scenario, tree, "the scenario")
