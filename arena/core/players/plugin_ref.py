"""Parses a player's name into where it comes from. Nothing is imported for that."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import FrameType
from typing import Any, Literal

KINDS = ("detector", "backbone", "evader", "researcher", "humanizer")
OBJECT_PREFIX = "python:"
PLUGIN_MODULE_PREFIX = "arena_plugin_"
_FILE_REFERENCE = re.compile(r"(?P<file>.+\.py)(?::(?P<attribute>\w+))?", re.S)
_MAX_PATH_LENGTH = 250


@dataclass(frozen=True)
class PluginRef:
    """A parsed player name.

    Attributes:
        source: `installed` for an entry point, `file` for `FILE.py[:NAME]`, `object` for a Python object of
            this process, and `lane` for a path, which names a stored run.
        target: The entry point's name, the file, the object's label or the path.
        attribute: The class or function in the file, if one is named.
    """

    source: Literal["installed", "file", "object", "lane"]
    target: str
    attribute: str | None = None

    @classmethod
    def parse(cls, name: str) -> PluginRef:
        if name.startswith(OBJECT_PREFIX):
            return cls("object", name.removeprefix(OBJECT_PREFIX))
        if match := _FILE_REFERENCE.fullmatch(name):
            return cls("file", match["file"], match["attribute"])
        if any(name in get_entry_points(kind) for kind in KINDS):
            return cls("installed", name)
        is_path = "/" in name or name.startswith("~")
        is_directory = 0 < len(name) < _MAX_PATH_LENGTH and Path(name).is_dir()
        return cls("lane" if is_path or is_directory else "installed", name)

    @property
    def label(self) -> str:
        """The name without a file's path."""
        return (self.attribute or Path(self.target).stem) if self.source == "file" else self.target


def is_file_reference(name: str) -> bool:
    return bool(_FILE_REFERENCE.fullmatch(name))


def resolve_plugin_path(name: str, directory: Path = Path()) -> str:
    """Make the file in `name` absolute, relative to `directory`. Return any other name unchanged."""
    match = _FILE_REFERENCE.fullmatch(name)
    return str(resolve_path(match["file"], directory)) + name.removeprefix(match["file"]) if match else name


def resolve_path(path: str, directory: Path = Path()) -> Path:
    return (directory / Path(path).expanduser()).resolve()


def is_plugin_frame(frame: FrameType) -> bool:
    """Return whether `frame` runs code from a plug-in file."""
    return str(frame.f_globals.get("__name__")).startswith(PLUGIN_MODULE_PREFIX)


@cache
def get_entry_points(kind: str) -> dict[str, EntryPoint]:
    """Return every installed package's entries for a `kind` such as `detector` or `scenario`."""
    group = "arena.corpora" if kind == "corpus" else f"arena.{kind}s"
    # Arena's come last, so that no package can shadow a built-in.
    entries = sorted(entry_points(group=group), key=lambda entry: entry.module.startswith("arena."))
    return {entry.name: entry for entry in entries}


def get_default_player(role: str) -> str:
    """Return the name of the player that the entry points `arena.defaults` assign to `role`."""
    target = get_entry_points("default")[role].value
    return next(
        name for kind in KINDS for name, entry in get_entry_points(kind).items() if entry.value == target
    )


def make_player_loader(package: str) -> Callable[[str], Any]:
    """Return a module `__getattr__` that imports the player classes that `package` has entry points for."""

    def load_player(class_name: str) -> Any:
        for entry in (entry for kind in KINDS for entry in get_entry_points(kind).values()):
            if entry.attr == class_name and entry.module.startswith(f"{package}."):
                return entry.load()
        raise AttributeError(f"module {package!r} has no attribute {class_name!r}")

    return load_player
