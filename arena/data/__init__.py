"""Corpora: readers, cleaning, groups, mirrors. `read`, `get`, `inspect`, `export` and `write` are public."""

from importlib import import_module
from typing import Any

_PUBLIC = dict.fromkeys(("read", "get", "inspect", "write"), "arena.data.api") | {
    "export": "arena.game.export"
}


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'arena.data' has no attribute '{name}'")
    return getattr(import_module(_PUBLIC[name]), name)
