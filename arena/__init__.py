"""Arena: a simulator of the arms race in AI-text detection. `__init__.pyi` lists the public API."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

import lazy_loader

_CHECKOUT = Path(__file__).parents[1]
_PLUGIN_PACKAGES = ("arena.agents", "arena.detectors", "arena.humanizers", "arena.scenarios")


class _CheckoutFinder:
    """In a checkout, the plug-in packages that install inside `arena` are beside it."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(_CHECKOUT)]) if name in _PLUGIN_PACKAGES else None


if (_CHECKOUT / "scenarios" / "quickstart.toml").is_file():
    sys.meta_path.append(_CheckoutFinder())

# Names are imported on first use, so that `arena --help` does not wait for pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
