"""A run's log of the LLM replies that it paid for and could not use."""

from pathlib import Path
from threading import Lock
from typing import Any

from arena.core.cache import compute_digest
from arena.core.files import append_jsonl, read_jsonl


class FailureLog:
    """Failure reasons by cache key, stored in `file`.

    Failed replies are never cached, so another run requests them again. This run must not: it would pay
    twice, and a resumed turn would diverge.
    """

    def __init__(self, file: Path | None = None) -> None:
        self._file, self._lock = file, Lock()
        rows = read_jsonl(file) if file else []
        self._reasons: dict[str, str] = {row["key"]: row["reason"] for row in rows}

    def get_reason(self, key: Any) -> str | None:
        return self._reasons.get(compute_digest(key).hex()) if self._reasons else None

    def add_failure(self, key: Any, reason: str) -> None:
        if self._file:
            with self._lock:
                self._reasons[digest := compute_digest(key).hex()] = reason
                append_jsonl(self._file, [{"key": digest, "reason": reason}])
