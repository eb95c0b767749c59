"""Loads a player by name, and validates its settings against its constructor."""

import inspect
import re
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, PrivateAttr, create_model, model_validator
from pydantic.fields import FieldInfo

from arena.core.context import get_context
from arena.core.errors import ArenaError, make_unknown_name_error, redact_secrets
from arena.core.settings import validate

from .callable_detectors import adapt_to_detector
from .plugin_files import WrongKindError, load_from_file
from .plugin_ref import (
    KINDS,
    OBJECT_PREFIX,
    PLUGIN_MODULE_PREFIX,
    PluginRef,
    get_default_player,
    get_entry_points,
    resolve_path,
    resolve_plugin_path,
)

_SETTING_PREFIX = "setting_"  # keeps settings such as `copy` or `json` clear of BaseModel's attributes


class Spec(BaseModel):
    """A player as data. A bare name will do where there are no settings.

    Args:
        name: An installed player's name, `FILE.py:Class`, or a class.
        **settings: Its constructor's arguments.

    Example:
        Spec("pu", epochs=5)
    """

    model_config = ConfigDict(extra="allow", frozen=True)
    name: str
    _class: type[Any] | None = PrivateAttr(None)  # one that no file or package names

    def __init__(self, name: str | type[Any] | None = None, /, **settings: Any) -> None:
        player = settings.pop("name", None) if name is None else name
        label = player
        if inspect.isclass(player):
            in_file = player.__module__.startswith(PLUGIN_MODULE_PREFIX)
            label = (f"{inspect.getfile(player)}:" if in_file else OBJECT_PREFIX) + player.__name__
        elif not isinstance(name, str | None):
            raise ArenaError(f"A Spec takes a player's name or class, not {name!r:.60}.")
        super().__init__(**({} if label is None else {"name": label}), **settings)
        if inspect.isclass(player) and not in_file:
            self._class = player

    @model_validator(mode="before")
    @classmethod
    def _convert_name(cls, value: Any) -> Any:
        if not (isinstance(value, str | dict | Spec) or inspect.isclass(value)):
            raise ValueError("a player is given by its name, its class, or Spec(ITS_CLASS, setting=value)")
        if inspect.isclass(value):
            value = Spec(value).adopted().name
        return {"name": value} if isinstance(value, str) else value

    def adopted(self) -> Spec:
        """Make its class loadable by name until the running command ends."""
        if self._class:
            get_context().objects.setdefault(self.name, self._class)
        return self

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def label(self) -> str:
        """The name without a file's path."""
        return PluginRef.parse(self.name).label


def get_base_class(kind: str) -> Any:
    return getattr(import_module(f"arena.core.players.{kind}"), kind.title())


@contextmanager
def wrap_plugin_errors(kind: str, name: str, action: str) -> Iterator[None]:
    """Convert whatever the plug-in `name` raises during `action` into a one-line ArenaError."""
    try:
        yield
    except ArenaError:
        raise
    except (Exception, SystemExit) as error:
        cause = redact_secrets(f"{type(error).__name__}: {error}")
        raise ArenaError(f"The {kind} '{name}' failed to {action}: {cause}") from error


def load_player_class(kind: str, name: str) -> Any:
    """Return the class that `name` refers to, which must be a concrete player of `kind`."""
    base_class = get_base_class(kind)
    with wrap_plugin_errors(kind, name, "load"):
        match reference := PluginRef.parse(name):
            case PluginRef("object"):
                if not (player := get_context().objects.get(name)):
                    raise ArenaError(
                        f"'{name}' was a Python object. Pass it again: arena.resume(run, players=[...])."
                    )
            case PluginRef("file"):
                player = load_from_file(reference, base_class)
                player = adapt_to_detector(player) if kind == "detector" else player
            case PluginRef("lane") if "/lanes/" in name:
                raise ArenaError(f"There is no directory {name}. A sweep's are in RUN/cells/NUMBER/lanes/.")
            case _ if name in get_entry_points(kind):
                player = get_entry_points(kind)[name].load()
            case _:
                raise make_unknown_name_error(kind, name, get_entry_points(kind))
    if not (inspect.isclass(player) and issubclass(player, base_class)):
        raise WrongKindError(f"The {kind} '{name}' must be a subclass of arena.{base_class.__name__}.")
    if inspect.isabstract(player):
        missing = ", ".join(sorted(vars(player)["__abstractmethods__"]))
        raise ArenaError(f"The {kind} '{name}' must define {missing}().")
    return player


def find_player_classes(data: Any) -> dict[str, Any]:
    """Return the class of every installed or file player in the validated settings `data`, by label."""
    classes: dict[str, Any] = {}
    if isinstance(data, dict) and isinstance(name := data.get("name"), str):
        reference = PluginRef.parse(name)
        for kind in KINDS:
            if reference.source == "file" or name in get_entry_points(kind):
                with suppress(ArenaError):
                    classes[reference.label] = load_player_class(kind, name)
    for value in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        classes |= find_player_classes(value)
    return classes


def get_setting_fields(kind: str, name: str) -> dict[str, FieldInfo]:
    return {field.alias or key: field for key, field in _get_settings_model(kind, name).model_fields.items()}


def resolve_spec(kind: str, spec: Spec) -> Spec:
    """Return `spec` with every setting validated and explicit, and with a file's absolute path."""
    spec.adopted()
    is_stored = PluginRef.parse(spec.name).source == "lane" and resolve_path(spec.name).is_dir()
    if is_stored and kind in ("detector", "evader"):
        spec = Spec(get_default_player(f"stored-{kind}"), **spec.settings, run=spec.name)
    with wrap_plugin_errors(kind, spec.label, "give its settings as plain data, such as lists or a path"):
        settings = _validate_settings(kind, spec).model_dump(mode="json", by_alias=True)
    return Spec(resolve_plugin_path(spec.name), **settings)


def build(kind: str, spec: Spec, seed: int = 0) -> Any:
    """Return a new instance of the player that `spec` describes."""
    settings = {key.removeprefix(_SETTING_PREFIX): value for key, value in _validate_settings(kind, spec)}
    with wrap_plugin_errors(kind, spec.label, "start"):
        player = load_player_class(kind, spec.name)(**settings)
        if "seed" not in settings:
            player.seed = seed
        player.check_declarations()
    return player


def inline_strategy_file(spec: Spec) -> Spec:
    """If `spec` names a file that defines `rewrite(text, llm)`, return a strategy with its source."""
    if spec.name.endswith(".py") and (path := resolve_path(spec.name)).is_file():
        code = path.read_text(encoding="utf-8-sig", errors="replace")
        if re.search(r"^def rewrite\b", code, re.M):
            return Spec(get_default_player("sandboxed"), **spec.settings, code=code)
    return spec


def _make_resolver(kind: str) -> AfterValidator:
    return AfterValidator(lambda spec: resolve_spec(kind, spec))


# A setting with one of these annotations names a player, which is validated with the other settings.
DetectorSpec = Annotated[Spec, _make_resolver("detector")]
BackboneSpec = Annotated[Spec, _make_resolver("backbone")]
EvaderSpec = Annotated[Spec, _make_resolver("evader")]
ResearcherSpec = Annotated[Spec, _make_resolver("researcher")]
HumanizerSpec = Annotated[Spec, AfterValidator(inline_strategy_file), _make_resolver("humanizer")]


def _validate_settings(kind: str, spec: Spec) -> BaseModel:
    return validate(_get_settings_model(kind, spec.name), spec.settings, f"the {kind} '{spec.label}'")


def _get_settings_model(kind: str, name: str) -> type[BaseModel]:
    with wrap_plugin_errors(kind, name, "declare its settings"):
        return _create_settings_model(load_player_class(kind, name))


@cache
def _create_settings_model(player: Any) -> type[BaseModel]:
    """Return a model with a field for each parameter of `player`'s constructor, except `name`."""
    fields: dict[str, Any] = {}
    dataclass_fields = getattr(player, "__dataclass_fields__", {})
    # An inherited setting's annotation may be a string, whose names belong to the base class's module.
    names = ChainMap(*(getattr(inspect.getmodule(base), "__dict__", {}) for base in player.__mro__))
    for key, parameter in inspect.signature(player, eval_str=True, locals=names).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or key == "name":
            continue
        default = ... if parameter.default is parameter.empty else parameter.default
        if callable(factory := getattr(dataclass_fields.get(key), "default_factory", None)):
            default = factory()
        annotation = parameter.annotation
        if annotation is parameter.empty:
            annotation = next((t for t in (bool, str, Path, tuple, set) if isinstance(default, t)), Any)
        fields[_SETTING_PREFIX + key] = annotation, default
    config = ConfigDict(
        extra="forbid",
        validate_default=True,
        arbitrary_types_allowed=True,
        alias_generator=lambda key: key.removeprefix(_SETTING_PREFIX),
    )
    return create_model(player.__name__, __config__=config, **fields)
