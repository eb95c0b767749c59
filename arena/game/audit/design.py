"""An audit's games: one for each case and for each point of a curve."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from arena.core.errors import ArenaError
from arena.core.players.move import Move
from arena.core.players.plugin_ref import get_default_player
from arena.core.players.registry import Spec, build
from arena.core.progress import emit_notice
from arena.core.settings import validate
from arena.game.referee import Referee, set_default_batch_size
from arena.game.scenario import Scenario, name_lanes
from arena.game.sweep.grid import Cell, GridDesign, build_scenario
from arena.game.sweep.rules import NAIVE_CASE, AuditRules, SweepRules
from arena.runs.result import RunResult

from .findings import save_findings
from .timing import DurationEstimator

_MAX_VALUES_PER_COLUMN = 4
_NEWCOMER_SHARE = 0.3  # of the human texts


class AuditDesign(GridDesign):
    """The audited detector is each game's first lane. Cases that the corpus cannot play are left out."""

    def __init__(self, rules: SweepRules, corpus: pd.DataFrame) -> None:
        super().__init__(rules, corpus)
        if not rules.audit or rules.axes:
            raise ArenaError("An audit has cases in place of sweep.axes.")
        self._audit: AuditRules = rules.audit
        self._duration = DurationEstimator()

    def create_cells(self, tree: dict[str, Any]) -> list[Cell]:
        scenarios = self._create_scenarios(dict(tree))
        return [
            Cell(
                name=f"{seed_offset * len(scenarios) + index:04}",
                axes={"case": name},
                scenario=scenario.model_copy(update={"seed": scenario.seed + seed_offset}),
            )
            for seed_offset in range(self.rules.seeds)
            for index, (name, scenario) in enumerate(scenarios.items())
        ]

    def inspect_game(self, referee: Referee) -> None:
        self._duration.add_game(referee)

    def describe_duration(self, seed_count: float, core_count: int) -> str:
        return self._duration.describe(seed_count, core_count)

    def write_partial_tables(self, result: RunResult) -> None:
        save_findings(result, self.corpus)

    def _create_scenarios(self, tree: dict[str, Any]) -> dict[str, Scenario]:
        newcomer_cases = self._create_newcomer_cases()
        cases = newcomer_cases | self._audit.cases
        if evader := tree.pop("evader", None):
            cases[f"the evader {validate(Spec, evader, 'the evader').label}"] = evader
        tree["detectors"] = self._create_lanes(validate(Scenario, tree, "the scenario"))
        scenarios = {NAIVE_CASE: self._require_playable(build_scenario(tree, {"rounds": 0}))}
        for curve in self._audit.curves.values():
            if curve.case not in cases:
                emit_notice(
                    "audit", f"the curve '{curve.title}' is left out, as there is no case '{curve.case}'."
                )
        unplayable: dict[str, list[str]] = defaultdict(list)  # error -> cases
        for case, evader in cases.items():
            for name, overrides, has_baselines in self._list_variants(case):
                scenario = build_scenario(tree, {"evader": evader, "rounds": 1, **overrides})
                try:
                    scenario = self._require_playable(scenario, newcomer_cases.get(case, {}).get("human"))
                except ArenaError as error:
                    unplayable[str(error)].append(f"'{name}'")
                    if name == case:
                        break
                    continue
                # The baselines are dropped only now, so that the batch size is the one that they would get.
                lanes = dict(list(scenario.detectors.items())[: None if has_baselines else 1])
                scenarios[name] = scenario.model_copy(update={"detectors": lanes})
        for reason, names in unplayable.items():
            subject = f"the case {names[0]} is" if len(names) == 1 else f"the cases {', '.join(names)} are"
            emit_notice("audit", f"{subject} left out. {reason}")
        return scenarios

    def _create_lanes(self, scenario: Scenario) -> dict[str, Any]:
        if scenario.stream or len(scenario.detectors) > 1:
            raise ArenaError(
                "An audit takes one detector, and no stream. Others go in sweep.audit.baselines."
            )
        [(audited, spec)] = scenario.detectors.items()
        if build("detector", spec).capabilities.share:
            raise ArenaError(f"{audited} estimates shares and flags no text, so it cannot be audited.")
        lanes = {audited: spec.model_dump(mode="json")}
        for name, baseline in name_lanes(self._audit.baselines).items():
            if validate(Scenario, {"detectors": [baseline]}, "a baseline").detectors != {audited: spec}:
                lanes[f"{name}-default" if name == audited else name] = baseline
        return lanes

    def _list_variants(self, case: str) -> Iterator[tuple[str, dict[str, Any], bool]]:
        """Yield `case` and its curves' points: a name, its overrides, and whether the baselines play it."""
        yield case, {}, True
        for curve in self._audit.curves.values():
            if curve.case == case:
                yield from ((name, {curve.key: x}, curve.compare) for name, x in curve.name_points().items())

    def _require_playable(self, scenario: Scenario, newcomers: dict[str, Any] | None = None) -> Scenario:
        referee = Referee(set_default_batch_size(scenario, self.corpus), self.corpus)
        if newcomers:
            referee.validate_move(Move(human=newcomers))
        return referee.scenario

    def _create_newcomer_cases(self) -> dict[str, Any]:
        """Return a case for each of a column's commonest values, or for the latest third of numeric ones."""
        cases, humans = {}, self.corpus[self.corpus.label == "human"]
        for column in self._audit.columns:
            values = humans[column][humans[column] != ""] if column in humans else pd.Series(dtype=str)
            if values.nunique() < 2:
                emit_notice(
                    "audit", f"the case of an unseen {column} is left out, as the texts do not vary by it."
                )
                continue
            selections = {value: [value] for value in values.value_counts().index[:_MAX_VALUES_PER_COLUMN]}
            if values.str.isdecimal().all():
                ordered = sorted(values, key=int)
                latest = [
                    value for value in dict.fromkeys(ordered[len(ordered) * 2 // 3 :]) if value != ordered[0]
                ]
                selections = {" to ".join(dict.fromkeys([latest[0], latest[-1]])): latest}
            for name, selected in selections.items():
                evader = {"name": get_default_player("new-humans"), "share": _NEWCOMER_SHARE}
                cases[f"texts of an unseen {column} ({name})"] = evader | {"human": {column: selected}}
        return cases
