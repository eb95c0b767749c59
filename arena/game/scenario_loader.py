"""Builds a scenario's settings from its file and the user's overrides."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arena.core.errors import ArenaError, make_unknown_name_error
from arena.core.players.object_adapters import ObjectRegistrar
from arena.core.players.plugin_ref import get_entry_points, resolve_plugin_path
from arena.core.players.registry import Spec, get_setting_fields
from arena.core.settings import Settings, map_strings, parse_assignment, set_dotted_key, validate
from arena.runs.corpus import CorpusRules, resolve_corpus_source
from arena.runs.trust import has_objects

from .scenario import name_lanes
from .sweep.rules import SweepRules

_OPTIONS = {key: f"--{key}" for key in ("evader", "rounds", "seed", "fpr", "corpus")}
_OPTIONS |= {"detectors": "--detector", "sweep.seeds": "--seeds"}


class _FileTables(Settings):
    sweep: SweepRules = SweepRules()
    needs: dict[str, str] = {}  # a setting that the user must give -> its description


def load_scenario_tree(source: str | Path, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the unvalidated settings of the scenario `source`, with the dotted `overrides` applied."""
    tree, registrar = _read_scenario_file(locate_scenario(source)), ObjectRegistrar()
    _require_needed_settings(source, tree.pop("needs", {}), overrides)
    hosts = tree.get("detectors", [])
    for key in sorted((key for key in overrides if key.partition(".")[0] == "sweep"), key=len):
        set_dotted_key(tree, key, registrar.as_data(overrides[key]))
    sweep = get_sweep_rules(tree)
    opponents = sweep.axes[sweep.rank].values if sweep.rank and sweep.rank in sweep.axes else None
    # Whole values go first, so that `evader` does not undo `evader.humanizer`.
    for key, value in sorted(overrides.items(), key=lambda item: item[0].count(".")):
        if key.partition(".")[0] != "sweep":
            apply_override(tree, key, registrar.as_data(value))
        if key == "detectors" and opponents and sweep.hosts:
            tree[key] = _merge_players(hosts, tree[key])
        elif key == "detectors" and "target" not in overrides:
            _drop_absent_target(tree)
    if opponents and "evader" in tree:
        evaders = _merge_players(opponents if sweep.hosts else {}, tree.pop("evader"))
        set_dotted_key(tree, f"sweep.axes.{sweep.rank}.values", evaders)
    if isinstance(tree.get("evader"), list):
        raise ArenaError("A game has one evader. Join several with `compose`, or play a tournament.")
    if not tree.get("sweep"):
        tree.pop("sweep", None)
    return tree


def format_arguments(source: str | Path, overrides: Mapping[str, Any]) -> list[str]:
    """Return the arguments of `arena play` for the same game, or none if a player is a Python object."""
    arguments, data = [str(source)], ObjectRegistrar().as_data(dict(overrides))
    for key, value in data.items():
        values = value if isinstance(value, list) else [value]
        if key in _OPTIONS and all(isinstance(entry, str | int | float) for entry in values):
            arguments += [part for entry in values for part in (_OPTIONS[key], str(entry))]
        else:
            is_plain = isinstance(value, str) and parse_assignment(f"key={value}")[1] == value
            arguments += ["--set", f"{key}={value if is_plain else json.dumps(value, default=str)}"]
    return [] if has_objects(data) else arguments


def get_sweep_rules(tree: dict[str, Any]) -> SweepRules:
    return validate(_FileTables, {"sweep": tree.get("sweep") or {}}, "the scenario").sweep


def get_corpus_rules(tree: dict[str, Any]) -> CorpusRules:
    """`{column}` in the settings of `read` is replaced by `sweep.column`."""
    settings, column = CorpusRules.select_settings(tree), get_sweep_rules(tree).column
    if "read" in settings:
        settings["read"] = json.loads(json.dumps(settings["read"], default=str).replace("{column}", column))
    return validate(CorpusRules, settings, "the scenario")


def apply_override(tree: dict[str, Any], key: str, value: Any) -> None:
    """Set the dotted `key`. `detector.KEY` sets KEY in every lane whose detector has it."""
    head, _, rest = key.partition(".")
    if head not in ("detector", "detectors") or not rest:
        set_dotted_key(tree, key, value)
        return
    tree["detectors"] = lanes = name_lanes(tree.get("detectors", []))
    name = rest.partition(".")[0]
    if head == "detectors":
        if name not in lanes:
            raise make_unknown_name_error("lane", name, lanes)
        set_dotted_key(lanes, rest, value)
        return
    fields = {lane: get_setting_fields("detector", validate(Spec, s, lane).name) for lane, s in lanes.items()}
    if name not in (known_names := set().union(*fields.values())):
        raise make_unknown_name_error("setting", name, known_names, of="the detectors")
    for lane in fields:
        if name in fields[lane]:
            set_dotted_key(lanes, f"{lane}.{rest}", value)


def locate_scenario(source: str | Path) -> Path:
    if entry_point := get_entry_points("scenario").get(source if isinstance(source, str) else ""):
        return Path(entry_point.load())
    if Path(source).is_file():
        return Path(source)
    if Path(source).suffix:
        raise ArenaError(f"There is no scenario file {source}.")
    raise make_unknown_name_error("scenario", str(source), get_entry_points("scenario"))


def _require_needed_settings(source: str | Path, needs: Any, overrides: Mapping[str, Any]) -> None:
    """Overriding a whole player, such as `evader`, satisfies the needs of the one that it replaces."""
    missing = [
        f"{'--corpus' if key == 'corpus' else f'--set {key}'} ({description})"
        for key, description in validate(_FileTables, {"needs": needs}, "the scenario").needs.items()
        if not any(f"{key}.".startswith(f"{override}.") for override in overrides)
    ]
    if missing:
        raise ArenaError(f"{source} needs {'; '.join(missing)}.")


def _drop_absent_target(tree: dict[str, Any]) -> None:
    lanes, target = name_lanes(tree["detectors"]), tree.get("target")
    if isinstance(target, dict):
        tree["target"] = {round_index: lane for round_index, lane in target.items() if lane in list(lanes)}
    elif isinstance(target, str) and target not in lanes:
        del tree["target"]


def _merge_players(hosts: Any, guests: Any) -> dict[str, Any]:
    """Add the user's `guests` to a tournament's `hosts`, skipping any that is already there."""
    players: dict[str, Any] = name_lanes(hosts)
    is_one_player = isinstance(guests, dict) and "name" in guests
    for label, player in name_lanes([guests] if is_one_player else guests).items():
        if label not in players:
            players[label] = player
        elif validate(Spec, player, label) != validate(Spec, players[label], label):
            players[f"{label}-guest"] = player
    return players


def _read_scenario_file(path: Path) -> dict[str, Any]:
    """The corpus and the plug-in files that the file names are relative to its directory."""
    try:
        tree = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ArenaError(f"Cannot read the scenario {path}: {error}") from error
    if isinstance(tree.get("corpus"), str):
        tree["corpus"] = resolve_corpus_source(tree["corpus"], path.parent)
    return dict(map_strings(tree, lambda text: resolve_plugin_path(text, path.parent)))
