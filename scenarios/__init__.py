"""Scenario files, the natural shifts, the starter corpus and the recorded race."""

from pathlib import Path
from typing import Any

from arena.toolkit import make_player_loader


def __getattr__(name: str) -> Any:
    """Return a player class, or the file that an entry point such as `PAPER__ARMS_RACE` names."""
    file = Path(__file__).parent / f"{name.lower().replace('__', '/').replace('_', '-')}.toml"
    return file if name.isupper() and file.is_file() else make_player_loader(__name__)(name)
