"""The state of the running command: its meter, its event sink, and the players that were given as objects."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from threading import get_ident
from typing import TYPE_CHECKING, Any

from .errors import ArenaError

if TYPE_CHECKING:
    from .events import Event
    from .failures import FailureLog
    from .meter import Meter


def _log_notice(event: Event) -> None:
    """The default sink: send notices to the `arena` logger, and drop other events."""
    from .events import Notice  # imports pydantic, which `arena --help` does not need

    if isinstance(event, Notice):
        logging.getLogger("arena").warning("%s: %s", event.topic.capitalize(), event.text)


@dataclass(frozen=True)
class Context:
    """Each command opens its own, so two games in one process share nothing."""

    meter: Meter | None = None
    emit: Callable[[Event], None] = _log_notice
    failures: FailureLog | None = None
    objects: dict[str, type[Any]] = field(default_factory=dict)


_thread_context: ContextVar[Context | None] = ContextVar("context", default=None)
_open_contexts: list[tuple[int, Context]] = []  # with the id of the opening thread; the innermost is last


def get_context() -> Context:
    """Return the innermost open context. A thread that a plug-in started gets the running command's."""
    if context := _thread_context.get():
        return context
    open_contexts = list(_open_contexts)
    if len({thread_id for thread_id, _ in open_contexts}) > 1:
        raise ArenaError(
            "Several games run in this process, and a thread cannot tell which is its own. "
            "Start it with contextvars.copy_context().run."
        )
    return open_contexts[-1][1] if open_contexts else Context()


@contextmanager
def use_context(**changes: Any) -> Iterator[Context]:
    """Open this thread's context with the fields in `changes` replaced."""
    entry = get_ident(), replace(_thread_context.get() or Context(), **changes)
    token = _thread_context.set(entry[1])
    _open_contexts.append(entry)
    try:
        yield entry[1]
    finally:
        _open_contexts.remove(entry)
        _thread_context.reset(token)
