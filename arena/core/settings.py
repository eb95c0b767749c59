"""Validates settings, and reports each error in one line."""

import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .errors import ArenaError, make_unknown_name_error

Fraction = Annotated[float, Field(ge=0, le=1)]
ProperFraction = Annotated[float, Field(gt=0, lt=1)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, allow_inf_nan=False)


def validate[M: BaseModel](model: type[M], values: Any, owner: str) -> M:
    """Return `values` as a `model`, or raise an ArenaError that names the setting and its `owner`."""
    try:
        return model.model_validate(_add_default_names(model, values) if isinstance(values, dict) else values)
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    *parents, last = [str(part) for part in error["loc"]] or [""]
    key = ".".join([*parents, last])
    if error["type"] == "extra_forbidden":
        siblings = (".".join([*parents, name]) for name in _list_field_names(model, parents))
        raise make_unknown_name_error("setting", key, siblings, of=owner)
    if error["type"] == "missing":
        raise ArenaError(f"The setting '{key}' of {owner} is required.")
    reason, value = error["msg"].removeprefix("Value error, "), error["input"]
    if isinstance(value, str | int | float):
        reason += f", not {value!r}"
    if error.get("ctx") in ({"lt": 1}, {"le": 1}) and isinstance(value, int | float) and value <= 100:
        reason += f". Write {value:g}% as {value / 100:g}"
    raise ArenaError(f"Bad setting{f' {key!r}' if key else ''} of {owner}: {reason}.")


def validate_dotted_settings[M: BaseModel](
    model: type[M], settings: Mapping[str, Any] | None, owner: str
) -> M:
    tree: dict[str, Any] = {}
    for key, value in (settings or {}).items():
        set_dotted_key(tree, key, value)
    return validate(model, tree, owner)


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """Parse `KEY=VALUE`, where the value is JSON or else plain text."""
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise ArenaError(f"Write a setting as KEY=VALUE, not '{assignment}'.")
    try:
        return key.strip(), json.loads(text)
    except ValueError:
        return key.strip(), text.strip()


def set_dotted_key(tree: dict[str, Any], key: str, value: Any) -> None:
    """Set `key` in `tree`. A player's bare name on the path becomes a table with that name."""
    *parents, last = key.split(".")
    for parent in parents:
        branch = tree.get(parent) or {}
        if not isinstance(branch, str | dict):
            raise ArenaError(f"Cannot set '{key}': '{parent}' has no settings inside it.")
        tree[parent] = {"name": branch} if isinstance(branch, str) else dict(branch)
        tree = tree[parent]
    tree[last] = value


def map_strings(data: Any, convert: Callable[[str], str]) -> Any:
    """Return the JSON `data` with `convert` applied to each string value."""
    if isinstance(data, dict):
        return {key: map_strings(entry, convert) for key, entry in data.items()}
    if isinstance(data, list):
        return [map_strings(entry, convert) for entry in data]
    return convert(data) if isinstance(data, str) else data


def _add_default_names(model: type[BaseModel], values: dict[str, Any]) -> dict[str, Any]:
    """Give each table of player settings that lacks a `name` that of the field's default player."""
    names = {
        field.alias or key: getattr(field.default, "name", None) for key, field in model.model_fields.items()
    }
    return {
        key: {"name": names[key]} | value if isinstance(value, dict) and names.get(key) else value
        for key, value in values.items()
    }


def _list_field_names(model: type[BaseModel], path: list[str]) -> list[str]:
    for part in path:
        for key, field in model.model_fields.items():
            if (field.alias or key) == part:
                types: tuple[Any, ...] = (field.annotation, *get_args(field.annotation))
                model = next((t for t in types if hasattr(t, "model_fields")), model)
    return [field.alias or key for key, field in model.model_fields.items()]
