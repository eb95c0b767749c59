"""Helpers for the HTTP clients that use `requests`."""

from collections.abc import Callable

from requests import ConnectTimeout, PreparedRequest
from urllib3.exceptions import NewConnectionError


def create_header_auth(header: str, value: str | None) -> Callable[[PreparedRequest], PreparedRequest]:
    """Return an `auth=` that sets `header` to `value`, if any, and stops `requests` from reading ~/.netrc."""

    def set_header(request: PreparedRequest) -> PreparedRequest:
        if value:
            request.headers[header] = value
        return request

    return set_header


def is_connect_failure(error: Exception) -> bool:
    """Whether `error` occurred before the request reached the server, so that nothing was billed."""
    reason = getattr(error.args[0], "reason", None) if error.args else None
    return isinstance(error, ConnectTimeout) or isinstance(reason, NewConnectionError)
