"""Removes the characters through which users' and models' text could control a terminal."""

import re

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def sanitize_text(text: object) -> str:
    """Return `text` as one line, with spaces in place of control and bidirectional characters."""
    return _UNPRINTABLE.sub(" ", str(text))


def sanitize_multiline_text(text: str) -> str:
    """Return `text` with its line breaks, and with no other control or bidirectional characters."""
    return "\n".join(map(sanitize_text, text.expandtabs(4).splitlines()))
