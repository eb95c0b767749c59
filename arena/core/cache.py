"""A disk cache of results that cost money or time, shared by all runs."""

import json
import os
import sqlite3
from functools import cache
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import Any

from filelock import FileLock


class Cache:
    """A key-value store in one SQLite file, safe for threads and processes."""

    def __init__(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._lock = Lock()
        self._db = sqlite3.connect(file, timeout=60, isolation_level=None, check_same_thread=False)
        with FileLock(
            file.with_suffix(".lock")
        ):  # SQLite does not wait for another connection's switch to WAL
            self._db.executescript(
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
                "CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, value TEXT)"
            )

    def get(self, key: Any) -> Any:
        """Return the value under `key`, or None. Both are JSON data, and `key` is stored only as a hash."""
        with self._lock:
            row = self._db.execute(
                "SELECT value FROM answers WHERE key = ?", [compute_digest(key)]
            ).fetchone()
        return row and json.loads(row[0])

    def put(self, key: Any, value: Any) -> None:
        """Store `value` under `key`, replacing any earlier one."""
        with self._lock:
            self._db.execute("REPLACE INTO answers VALUES (?, ?)", [compute_digest(key), json.dumps(value)])


def get_cache_directory() -> Path:
    """Return `ARENA_CACHE`, or else `arena` in the user's cache directory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "arena"
    return Path(os.environ.get("ARENA_CACHE") or default)


def get_shared_cache() -> Cache:
    """Return the cache that all runs share."""
    return _open_cache(get_cache_directory() / "answers.sqlite")


_open_cache = cache(Cache)


def compute_digest(key: Any) -> bytes:
    return sha256(json.dumps(key, sort_keys=True).encode()).digest()
