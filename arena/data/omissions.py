"""Notices about the rows and files that a reader skips."""

from collections.abc import Sequence

from arena.core.progress import emit_notice

MAX_LISTED_NAMES = 50


def join_names(names: Sequence[str], separator: str = ", ", total_count: int = 0) -> str:
    """Join the first `MAX_LISTED_NAMES` of `names`. Pass `total_count` if `names` is already truncated."""
    listed = names[:MAX_LISTED_NAMES]
    unlisted_count = (total_count or len(names)) - len(listed)
    return separator.join(listed) + (f" and {unlisted_count:,} more" if unlisted_count else "")


def report_omissions(unit: str, names: Sequence[str], source: str, reason: str, total_count: int = 0) -> None:
    """Emit a notice such as "2 rows of a.csv are left out (no text): row-3, row-4"."""
    if count := total_count or len(names):
        subject = f"{count:,} {unit}s of {source} are" if count > 1 else f"1 {unit} of {source} is"
        emit_notice("corpus", f"{subject} left out ({reason}): {join_names(names, total_count=count)}.")
