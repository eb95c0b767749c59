"""Lists what someone else's saved settings could make Arena run or pay for, without importing any of it."""

from collections.abc import Iterator
from typing import Any

from arena.core.errors import ArenaError
from arena.core.players.plugin_ref import KINDS, OBJECT_PREFIX, PluginRef, get_entry_points, is_file_reference
from arena.models.llm.name import LLM_STRING

_EXTERNAL_ACCESS_KEYS = ("command", "reads", "cluster", "run")


def list_external_resources(data: Any) -> list[str]:
    """Return the plug-in files, commands, services and other runs that the settings `data` name."""
    resources = {
        value
        for value in list_strings(data)
        if is_file_reference(value) or (LLM_STRING.fullmatch(value) and not value.startswith("local:"))
    }
    for settings in _find_player_settings(data):
        if settings.get("trust", False) is not False:
            resources.add("the plug-ins and services of another run")
        resources.update(value for key in _EXTERNAL_ACCESS_KEYS for value in list_strings(settings.get(key)))
    return sorted(resources)


def require_trust(data: Any, trust: bool, setting: str) -> None:
    if not trust and (resources := list_external_resources(data)):
        raise ArenaError(f"That run would use {', '.join(resources)}. If you trust it, set {setting}=true.")


def has_objects(data: Any) -> bool:
    """Return whether the settings `data` name a Python object, which exists only in this process."""
    return any(value.startswith(OBJECT_PREFIX) for value in list_strings(data))


def list_strings(data: Any) -> list[str]:
    return [value for _, value in list_leaves(data) if isinstance(value, str)]


def list_leaves(data: Any, key: str = "") -> list[tuple[str, Any]]:
    """Return every scalar in the JSON `data` with its parent's key. Keys count, as they name players."""
    if isinstance(data, dict):
        return [pair for name, entry in data.items() for pair in [("", name), *list_leaves(entry, name)]]
    if isinstance(data, list):
        return [pair for entry in data for pair in list_leaves(entry, key)]
    return [(key, data)]


def _find_player_settings(data: Any, key: str = "") -> Iterator[dict[str, Any]]:
    """Yield the tables of players and sweeps. In any other, such as word swaps, a key is only a word."""
    if isinstance(data, dict):
        name = str(data.get("name", key))
        is_installed = any(name in get_entry_points(kind) for kind in KINDS)
        is_player = is_installed or PluginRef.parse(name).source != "installed"
        if is_player or key == "sweep" or data.get("trust") is True:
            yield data
        for child_key, entry in data.items():
            yield from _find_player_settings(entry, child_key)
    elif isinstance(data, list):
        for entry in data:
            yield from _find_player_settings(entry, key)
