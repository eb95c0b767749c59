"""Saves a player's memory as JSON data and numpy arrays, so that a resumed game restores it exactly."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from .errors import ArenaError
from .files import write_atomically

_ARRAY_KEY = "numpy array"


def save_memory(file: Path, memory: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype == object:
            raise ArenaError(
                f"A player's memory holds JSON data and numpy arrays, not a {type(value).__name__}."
            )
        arrays[name := str(len(arrays))] = value
        return {_ARRAY_KEY: name}

    _check_keys(memory)
    data = np.frombuffer(json.dumps(memory, default=encode_value).encode(), np.uint8)
    with write_atomically(file) as temporary_path, temporary_path.open("wb") as out:
        np.savez(out, json=data, **arrays)


def _check_keys(value: Any) -> None:
    """JSON would turn the key 1 into "1", where the player would not find it."""
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise ArenaError(f"A player's memory is saved as JSON, so write the key {key!r} as a string.")
        value = list(value.values())
    for entry in value if isinstance(value, list | tuple) else ():
        _check_keys(entry)


def load_memory(file: Path) -> dict[str, Any]:
    """Return the memory in `file`, or an empty one if it does not exist."""
    if not file.exists():
        return {}
    with np.load(file, allow_pickle=False) as saved:
        return dict(
            json.loads(
                saved["json"].tobytes(), object_hook=lambda d: saved[d[_ARRAY_KEY]] if _ARRAY_KEY in d else d
            )
        )
