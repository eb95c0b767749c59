"""Pairs the lanes of one run, or of two, and lists what differs between them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, product
from typing import Any

import pandas as pd

from arena.core.errors import ArenaError
from arena.core.events import GameStarted
from arena.core.outcomes import Rate, RoundOutcome, Stage
from arena.runs.result import RunResult

from .paired import Sample, compute_differences
from .summary import summarize_rounds
from .timeline import summarize_events

# The axes' names and values, and the round. A stream's batches are compared together, with None as the round.
Condition = tuple[tuple[tuple[str, str], ...], int | None]
_MIN_ADVISED_SEEDS = 5


@dataclass(frozen=True)
class Comparison:
    """`rows` are those of the CSV file. `settings` has `first`, `second`, `setting` and both values."""

    rows: pd.DataFrame
    settings: pd.DataFrame
    notes: list[str]


class _UnpairedError(Exception):
    """Two lanes' results under one condition and seed cannot be compared."""


@dataclass
class _Side:
    name: str
    result: RunResult
    lane: str
    stage: Stage
    _samples: dict[tuple[Any, ...], Sample] = field(default_factory=dict)

    @cached_property
    def outcomes(self) -> dict[Condition, dict[int, list[RoundOutcome]]]:
        """By condition and seed."""
        outcomes: dict[Condition, dict[int, list[RoundOutcome]]] = defaultdict(lambda: defaultdict(list))
        for summary in summarize_rounds([o for o in self.result.round_outcomes if o.lane == self.lane]):
            for outcome in summary.outcomes:
                is_stream = self.result.get_game(outcome.cell).scenario.get("stream")
                outcomes[tuple(summary.axes.items()), None if is_stream else summary.round][
                    outcome.seed
                ].append(outcome)
        return outcomes

    def read_sample(self, outcomes: Sequence[RoundOutcome], excluded_events: frozenset[str]) -> Sample:
        key = outcomes[0].cell, *(outcome.round for outcome in outcomes), excluded_events
        if key not in self._samples:
            game = self.result.get_game(outcomes[0].cell)
            tests = (game.read_test_predictions(self.lane, outcome.round) for outcome in outcomes)
            tests = (rows[(rows.stage == self.stage) & ~rows.event.isin(excluded_events)] for rows in tests)
            size = game.start.known_humans if isinstance(game.start, GameStarted) and game.start.fpr else 0
            self._samples[key] = Sample(
                [rows for rows in tests if rows.label.nunique() == 2], outcomes[0].matched_fpr, size
            )
        return self._samples[key]

    def list_played_texts(
        self, outcomes: Sequence[RoundOutcome], sample: Sample
    ) -> set[tuple[str, str | None]]:
        """Return the id of each test text, with its rewrite if a move changed it."""
        game = self.result.get_game(outcomes[0].cell)
        rewrites = pd.concat(game.read_rewrites(outcome.attacker, outcome.round) for outcome in outcomes)
        texts = rewrites[rewrites.text != rewrites.source].set_index("id").text.to_dict()
        return {(text_id, texts.get(text_id)) for rows in sample.test_sets for text_id in rows.id}


def compare_runs(
    runs: Mapping[str, RunResult], metrics: Sequence[str], stage: Stage, round_index: int | None
) -> Comparison:
    """Compare every two lanes of one run, or the lanes of two `runs`, in each round that both played."""
    labels, samples, settings, skipped = [], [], [], defaultdict[str, list[str]](list)
    for first, second in _pair_sides(runs, stage):
        names = {"first": first.name, "second": second.name}
        settings += [names | difference for difference in _diff_settings(first, second)]
        for condition in (
            key for key in first.outcomes if key in second.outcomes and round_index in (None, key[1])
        ):
            seeds = {}
            for seed in sorted(first.outcomes[condition].keys() & second.outcomes[condition].keys()):
                try:
                    seeds[seed] = _pair_seed(first, second, condition, seed)
                except _UnpairedError as error:
                    skipped[str(error)].append(
                        f"{first.name} and {second.name}, {_describe(condition)}, seed {seed}"
                    )
            if seeds:
                labels.append(names | _label_comparison(first, second, condition, seeds))
                samples.append([(one, other) for one, other, _ in seeds.values()])
    notes = [f"Left out, as {reason}: {_list_cases(cases)}." for reason, cases in skipped.items()]
    if not samples:
        raise ArenaError(
            " ".join(["Nothing can be paired.", *(notes or ["No two lanes have the same round and axes."])])
        )
    rows = pd.DataFrame(
        {"first": label["first"], "second": label["second"], "metric": metric, **figures, **label}
        for label, by_metric in zip(labels, compute_differences(samples, metrics), strict=True)
        for metric, figures in by_metric.items()
    ).round(6)
    rows.insert(6, "significant", (rows.low > 0) | (rows.high < 0))
    columns = ["first", "second", "setting", "first_value", "second_value"]
    return Comparison(rows, pd.DataFrame(settings, columns=columns), [*notes, *_list_caveats(rows, runs)])


def _pair_sides(runs: Mapping[str, RunResult], stage: Stage) -> list[tuple[_Side, _Side]]:
    """Two runs' lanes are paired by name, or each with each if no name is in both."""
    sides = []
    for name, result in runs.items():
        lanes = dict.fromkeys(
            outcome.lane for outcome in result.round_outcomes if outcome.adapted.recall.total
        )
        if len(lanes) < 3 - len(runs):
            raise ArenaError(
                f"{name} has {len(lanes)} lanes with flags. Compare a run of two lanes, or two runs."
            )
        sides.append(
            [_Side(f"{name}/{lane}" if len(runs) > 1 else lane, result, lane, stage) for lane in lanes]
        )
    if len(runs) == 1:
        return list(combinations(sides[0], 2))
    if len({result.run.manifest.corpus_hash for result in runs.values()}) > 1:
        raise ArenaError("The runs cannot be paired, as they were played on different corpora.")
    first_seeds, second_seeds = map(_list_seeds, runs.values())
    if not set(first_seeds) & set(second_seeds):
        raise ArenaError(
            f"The runs cannot be paired, as their seeds differ: {first_seeds} and {second_seeds}."
        )
    pairs = list(product(sides[0], sides[1]))
    return [(first, second) for first, second in pairs if first.lane == second.lane] or pairs


def _pair_seed(first: _Side, second: _Side, condition: Condition, seed: int) -> tuple[Sample, Sample, bool]:
    """Return both samples, and whether they are of the very same texts."""
    outcomes = [side.outcomes[condition][seed] for side in (first, second)]
    for outcome in (*outcomes[0], *outcomes[1]):
        if not outcome.is_comparable:
            raise _UnpairedError(
                "the round was no contest" if outcome.status == "no contest" else f"the {outcome.status}"
            )
    if outcomes[0][0].matched_fpr != outcomes[1][0].matched_fpr:
        raise _UnpairedError("the values of fpr differ")
    batch_count = min(map(len, outcomes))
    first_outcomes, second_outcomes = (batches[:batch_count] for batches in outcomes)
    events = (
        summarize_events(first_outcomes) + summarize_events(second_outcomes) if condition[1] is None else []
    )
    excluded_events = frozenset(event.name for event in events if not event.is_contested)
    one, other = (
        first.read_sample(first_outcomes, excluded_events),
        second.read_sample(second_outcomes, excluded_events),
    )
    if not (one.test_sets and other.test_sets and _have_same_groups(one, other)):
        raise _UnpairedError("the test texts differ")
    return (
        one,
        other,
        first.list_played_texts(first_outcomes, one) == second.list_played_texts(second_outcomes, other),
    )


def _have_same_groups(first: Sample, second: Sample) -> bool:
    """A move may play another draft of a group, so only the human texts must have the same ids."""
    one, other = pd.concat(first.test_sets), pd.concat(second.test_sets)
    human_ids = [set(rows.id[rows.label == "human"]) for rows in (one, other)]
    return human_ids[0] == human_ids[1] and one.group.nunique() == other.group.nunique()


def _label_comparison(
    first: _Side, second: _Side, condition: Condition, seeds: Mapping[int, tuple[Sample, Sample, bool]]
) -> dict[str, Any]:
    axes, round_index = condition
    labels: dict[str, Any] = {
        "axes": ", ".join(f"{axis}={value}" for axis, value in axes),
        "stage": first.stage,
    }
    labels |= {"round": "all" if round_index is None else round_index, "seeds": len(seeds)}
    labels["same_move"] = all(is_same for _, _, is_same in seeds.values())
    for name, side in (("first", first), ("second", second)):
        outcomes = [outcome for seed in seeds for outcome in side.outcomes[condition][seed]]
        attacks = dict.fromkeys(outcome.attack for outcome in outcomes)
        labels[f"{name}_attack"] = "the stream's events" if round_index is None else " / ".join(attacks)
        labels[f"{name}_fpr"] = sum((o.get_stage(side.stage).fpr for o in outcomes), Rate()).value
    return labels | {"matched_fpr": outcomes[0].matched_fpr}


def _list_cases(cases: Sequence[str]) -> str:
    return "; ".join(cases[:3]) + (f"; and {len(cases) - 3} more" if len(cases) > 3 else "")


def _list_caveats(rows: pd.DataFrame, runs: Mapping[str, RunResult]) -> Iterator[str]:
    if not rows.same_move.all():
        yield "Where the moves differ, each lane met its own rewrites, so the attacks are compared too."
        yield "The setting `target` gives all lanes the same move."
    if len({tuple(_list_seeds(result)) for result in runs.values()}) > 1:
        yield "Only the seeds that both runs played are compared."
    if (rows.seeds == 1).any():
        yield "With one seed, an interval is for the models as they were trained."
    if rows.seeds.min() < _MIN_ADVISED_SEEDS:
        yield f"To cover training with narrow intervals, play --seeds {_MIN_ADVISED_SEEDS} or more."


def _list_seeds(result: RunResult) -> list[int]:
    return sorted({outcome.seed for outcome in result.round_outcomes})


def _describe(condition: Condition) -> str:
    axes, round_index = condition
    return ", ".join(
        [
            *(f"{axis}={value}" for axis, value in axes),
            "all batches" if round_index is None else f"round {round_index}",
        ]
    )


def _diff_settings(first: _Side, second: _Side) -> Iterator[dict[str, str]]:
    """Of two different players, only the settings that both have are listed."""
    one, other = (dict(_flatten(_get_settings(side))) for side in (first, second))
    renamed = tuple(
        key.removesuffix("name") for key in one if key.endswith(".name") and one[key] != other.get(key)
    )
    for key in one | other:
        if one.get(key) != other.get(key) and (
            key in one.keys() & other.keys() or not key.startswith(renamed)
        ):
            yield {"setting": key, "first_value": one.get(key, ""), "second_value": other.get(key, "")}


def _get_settings(side: _Side) -> dict[str, Any]:
    scenario = next(game.scenario for game in side.result.games if side.lane in game.scenario["detectors"])
    settings = {key: value for key, value in scenario.items() if key not in ("detectors", "corpus", "seed")}
    return {"detector": scenario["detectors"][side.lane], "seeds": _list_seeds(side.result)} | settings


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value if isinstance(value, str) else json.dumps(value)
