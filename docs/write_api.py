"""Writes the reference pages, api.md and settings.md, from the docstrings: python docs/write_api.py"""

import ast
import inspect
import json
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel

import arena
from arena import toolkit
from arena.core.players.plugin_ref import KINDS, get_entry_points
from arena.core.players.registry import load_player_class
from arena.data.options import ReadOptions
from arena.data.splits import SplitRules
from arena.eval.gate import GateRules
from arena.game import scenario
from arena.game.sweep.rules import AuditRules, Axis, Curve, Separability, SweepRules
from arena.models import sandbox
from arena.models.llm.name import Options
from arena.toolkit.editing.sentences import EDITS
from arena.ui.cli.app import app

_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n((?:(?:    .*)?\n)+)", re.M)
# Each heading's prefix of a key, and the model that has those keys.
_SETTINGS: dict[str, tuple[str, type[BaseModel]]] = {
    "Scenario": ("", scenario.Scenario),
    "Read": ("read.", ReadOptions),
    "Split": ("split.", SplitRules),
    "Batch": ("batch.", scenario.BatchRules),
    "Budget": ("budget.", scenario.Budget),
    "Gate": ("gate.", GateRules),
    "Sweep": ("sweep.", SweepRules),
    "Axes": ("sweep.axes.NAME.", Axis),
    "Separability": ("sweep.separability.", Separability),
    "Audit": ("sweep.audit.", AuditRules),
    "Curves": ("sweep.audit.curves.NAME.", Curve),
    "LLM options": ("", Options),
}


def _convert_docstring(documented: Any) -> str:
    """Return the docstring as Markdown: Google-style sections become lists, and an example a code block."""

    def convert_section(match: re.Match[str]) -> str:
        body = textwrap.dedent(match[2]).strip()
        if match[1] == "Example":
            return f"```python\n{body}\n```\n\n"
        if match[1] in ("Returns", "Raises"):
            return f"{match[1]}: {body}\n\n"
        return re.sub(r"^(\S[^:\n]*): ", r"- `\1`: ", body, flags=re.M) + "\n\n"

    return _SECTION.sub(convert_section, inspect.cleandoc(documented.__doc__ or "") + "\n").strip()


def _indent_paragraphs(text: str) -> str:
    """Keep `text` inside one list item."""
    return textwrap.indent(text, "  ").lstrip()


def _format_signature(name: str, function: Any) -> str:
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    plain = [
        p.replace(
            annotation=p.empty, default=... if callable(p.default) and p.default is not p.empty else p.default
        )
        for p in parameters
    ]
    return name + str(inspect.Signature(plain)).replace("Ellipsis", "...")


def _render_api() -> Iterator[str]:
    yield "# API reference"
    yield "Generated from the docstrings by `make docs`. `arena list` shows the players' default settings."
    public = {name: getattr(arena, name) for name in sorted(arena.__all__)}
    public |= {
        f"data.{name}": getattr(arena.data, name) for name in ("read", "inspect", "get", "export", "write")
    }
    yield "## Functions"
    for name, function in public.items():
        if inspect.isfunction(function):
            yield f"### `arena.{name}`\n\n`{_format_signature(name, function)}`"
            yield _convert_docstring(function)
    yield "## Classes"
    for name, kind in public.items():
        if inspect.isclass(kind):
            yield f"### `arena.{name}`\n\n{_convert_docstring(kind)}"
            methods = [
                f"- `{_format_signature(key, method)}`: {_indent_paragraphs(_convert_docstring(method))}"
                for key in vars(kind)
                if (key == "__call__" or not key.startswith(("_", "model_")))
                and inspect.isroutine(method := getattr(kind, key))
                and not isinstance(method, cached_property)
                and method.__doc__
            ] + [
                f"- `{key}`: {_indent_paragraphs(_convert_docstring(value))}"
                for key, value in vars(kind).items()
                if isinstance(value, property | cached_property) and value.__doc__ and not key.startswith("_")
            ]
            yield from ["\n".join(methods)] if methods else []
    for role in KINDS:
        yield f"## Built-in {role}s"
        for name, entry in sorted(get_entry_points(role).items()):
            if entry.module.startswith("arena."):
                yield f"### `{name}`\n\n{_convert_docstring(load_player_class(role, name))}"
    yield "## Sentence edits"
    yield "`reword` and `sentences` take these names: " + ", ".join(f"`{name}`" for name in EDITS) + "."
    yield "## Toolkit"
    modules = [toolkit.__name__, *(m.name for m in pkgutil.iter_modules(toolkit.__path__, "arena.toolkit."))]
    yield "\n".join(f"- `{name}`: {_read_module_summary(name)}" for name in modules)


def _read_module_summary(name: str) -> str:
    """Read from the source, as importing `toolkit.neural` needs torch."""
    source = Path(find_spec(name).origin).read_text(encoding="utf-8")
    return ast.get_docstring(ast.parse(source)).removeprefix("For plug-ins: ")


def _render_commands(name: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for word, inner in command.commands.items():
            yield from _render_commands(f"{name} {word}", inner)
        return
    summary, _, details = inspect.cleandoc(command.callback.__doc__).partition("\f")
    options = [f"- `{p.opts[0]}`" + (f": {p.help}" if p.help else "") for p in command.params]
    yield from filter(None, [f"### `{name}`", summary.strip(), "\n".join(options), details.strip()])


def _render_keys(prefix: str, model: type[BaseModel]) -> Iterator[str]:
    """A line for each field, with its default. A table of further settings has a heading of its own."""
    described = {
        name: " ".join(text.split())
        for base in model.__mro__[: model.__mro__.index(BaseModel)]
        for name, text in re.findall(
            r"^    (\w+): (.*(?:\n {8}.*)*)", inspect.cleandoc(base.__doc__ or ""), re.M
        )
    }
    tables = {start.removesuffix("NAME.") for start, _ in _SETTINGS.values()}
    for name, field in model.model_fields.items():
        if f"{prefix}{name}." not in tables:
            default = getattr(field.default, "name", field.default)
            shown = f" (`{json.dumps(default)}`)" if isinstance(default, str | int | float) else ""
            yield f"- `{prefix}{name}`{shown}: {described[name]}"


def _render_settings() -> Iterator[str]:
    yield "# Reference of commands and settings"
    yield "Generated from the docstrings by `make docs`."
    yield "## Commands"
    yield from _render_commands("arena", typer.main.get_command(app))
    yield "## Settings"
    yield "Defaults are in brackets. A built-in scenario may set its own."
    for heading, (prefix, model) in _SETTINGS.items():
        about = inspect.cleandoc(model.__doc__).partition("\n\nArgs:")[0]
        yield from [f"### {heading}", about, "\n".join(_render_keys(prefix, model))]
    for heading, module in {"Sandbox limits": sandbox}.items():
        yield from [f"## {heading}", _convert_docstring(module).partition("\n\n")[2]]


def render_reference() -> dict[str, str]:
    """Return each generated page's text, by its file name."""
    return {
        "api.md": "\n\n".join(_render_api()) + "\n",
        "settings.md": "\n\n".join(_render_settings()) + "\n",
    }


if __name__ == "__main__":
    for page, text in render_reference().items():
        Path(__file__).with_name(page).write_text(text, encoding="utf-8")
