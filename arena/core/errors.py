"""Errors that a user can act on. The CLI prints them as one line, with no traceback."""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

NEURAL = "the neural extra"
DISK_FULL = errno.ENOSPC, errno.EDQUOT


class ArenaError(Exception):
    """Bad input or a missing requirement. The message names the cause."""


class Halt(ArenaError):
    """A cap, an outage or a service's refusal stopped the work. Nothing is lost, and it can be resumed."""


class MissingExtra(ArenaError):
    """An optional package is not installed."""


class BudgetExhausted(ArenaError):
    """An oracle was asked for more than its budget allows."""


def redact_secrets(text: str) -> str:
    """Return `text` without the value of any environment variable that is named like a secret."""
    for name, value in os.environ.items():
        if len(value) >= 8 and re.search("KEY|TOKEN|SECRET|PASSWORD", name):
            text = text.replace(value, f"[{name}]")
    return text


def make_unknown_name_error(kind: str, name: str, known: Iterable[str], of: str = "") -> ArenaError:
    """Return the error for a `name` that is not among `known`, with the closest match."""
    choices = sorted(known)
    if not choices:
        return ArenaError(f"There is no {kind} '{name}'{f' of {of}' if of else ''}.")
    matches = get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean '{matches[0]}'?" if matches else ""
    owner = f" of {of}" if of else ""
    return ArenaError(f"Unknown {kind} '{name}'{owner}.{hint} Choices: {', '.join(choices)}.")


@contextmanager
def needs_neural_extra(feature: str, otherwise: str = "") -> Iterator[None]:
    """Turn a failed import of torch or transformers into the command that installs them."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise make_missing_extra_error(feature, str(error.name), otherwise) from error


def make_missing_extra_error(feature: str, module: str, otherwise: str = "") -> MissingExtra:
    remedy = "In Arena's checkout, run `make neural` or `pip install '.[neural]'`."
    return MissingExtra(f"{feature} needs {module}. {remedy} {otherwise}".strip())
