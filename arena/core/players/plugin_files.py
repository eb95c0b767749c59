"""Imports a plug-in file, and finds the player in it."""

import inspect
import sys
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from arena.core.errors import ArenaError, make_unknown_name_error
from arena.core.seeds import derive_seed

from .plugin_ref import PLUGIN_MODULE_PREFIX, PluginRef, resolve_path


class WrongKindError(ArenaError):
    """A name refers to another kind of player than the one expected."""


class _PluginDirectory(str):
    """Marks the entries of `sys.path` that Arena added."""


def load_from_file(reference: PluginRef, base_class: type[Any]) -> Any:
    """Return the attribute that `reference` names, or else the file's only subclass of `base_class`."""
    path, kind = resolve_path(reference.target), base_class.__name__
    if not path.is_file():
        raise ArenaError(f"There is no file {path}.")
    module = _import_file(path, path.stat().st_mtime_ns)
    if reference.attribute and hasattr(module, reference.attribute):
        return getattr(module, reference.attribute)
    classes = {
        name: value
        for name, value in vars(module).items()
        if inspect.isclass(value) and issubclass(value, base_class) and value.__module__ == module.__name__
    }
    if not classes:
        hint = " Name a pipeline or a function as FILE.py:NAME." if kind == "Detector" else ""
        raise WrongKindError(f"{path} defines no subclass of arena.{kind}.{hint}")
    if reference.attribute:
        raise make_unknown_name_error(f"{kind} in {path.name}", reference.attribute, classes)
    if len(classes) > 1:
        raise ArenaError(f"{path} defines {len(classes)} {kind}s. Name one as FILE.py:Class.")
    return classes.popitem()[1]


@cache
def _import_file(path: Path, modified_time: int) -> ModuleType:
    spec = spec_from_file_location(f"{PLUGIN_MODULE_PREFIX}{derive_seed(str(path), modified_time)}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = module_from_spec(spec)
    _add_to_search_path(path.parent)
    spec.loader.exec_module(module)
    return module


def _add_to_search_path(directory: Path) -> None:
    """Let a file import its siblings in `directory`, and not same-named ones of another plug-in."""
    others = [entry for entry in sys.path if isinstance(entry, _PluginDirectory) and entry != str(directory)]
    for name in (file.stem for file in directory.glob("*.py")):
        if str(Path(getattr(sys.modules.get(name), "__file__", None) or "").parent) in others:
            del sys.modules[name]
    regular = [entry for entry in sys.path if not isinstance(entry, _PluginDirectory)]
    sys.path[:] = [*regular, _PluginDirectory(directory), *others]
