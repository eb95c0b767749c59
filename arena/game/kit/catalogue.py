"""`arena list`: every installed player and scenario, with its settings and requirements."""

import inspect
import json
import tomllib
from dataclasses import dataclass, field
from itertools import takewhile

from arena.core.errors import ArenaError
from arena.core.players.plugin_ref import get_entry_points
from arena.core.players.registry import Spec, get_setting_fields, load_player_class, wrap_plugin_errors
from arena.core.text import split_sentences
from arena.game.scenario_loader import locate_scenario

_MAX_DEFAULT_LENGTH = 48


@dataclass(frozen=True)
class Entry:
    name: str
    summary: str  # or the error, if it is `broken`
    settings: list[str] = field(default_factory=list)
    needs: tuple[str, ...] = ()
    broken: bool = False


def list_players(kind: str) -> list[Entry]:
    return [_describe_player(kind, name) for name in sorted(get_entry_points(kind))]


def list_scenarios() -> list[Entry]:
    names = sorted(get_entry_points("scenario"), key=lambda name: ("/" in name, name))
    return [_describe_scenario(name) for name in names]


def get_summary(player: type) -> str:
    """Return the first line of the docstring of `player`."""
    line = inspect.cleandoc(player.__doc__ or "").partition("\n")[0]
    # A dataclass without a docstring gets its signature as one.
    return "" if line.startswith(f"{player.__name__}(") else line


def _describe_scenario(name: str) -> Entry:
    """The summary is the first sentence of the file's opening comment."""
    try:
        with wrap_plugin_errors("scenario", name, "load"):
            text = locate_scenario(name).read_text(encoding="utf-8-sig")
            needs = tuple(tomllib.loads(text).get("needs", ()))
    except ArenaError as error:
        return Entry(name, str(error), broken=True)
    comment_lines = takewhile(lambda line: line.startswith("#"), text.splitlines())
    comment = " ".join(line[1:].strip() for line in comment_lines)
    return Entry(name, "".join(split_sentences(comment)[:1]).strip(), needs=needs)


def _describe_player(kind: str, name: str) -> Entry:
    try:
        player, fields = load_player_class(kind, name), get_setting_fields(kind, name)
    except ArenaError as error:
        return Entry(name, str(error), broken=True)
    settings = [
        f"{key} (required)" if info.is_required() else f"{key}={_format_default(info.default)}"
        for key, info in fields.items()
    ]
    return Entry(name, get_summary(player), settings, player.needs)


def _format_default(value: object) -> str:
    value = value.name if isinstance(value, Spec) else value
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return text if len(text) <= _MAX_DEFAULT_LENGTH else text[: _MAX_DEFAULT_LENGTH - 3] + "..."
