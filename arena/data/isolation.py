"""Runs a parser in a subprocess, so that a file that crashes it or exhausts a limit affects no other file."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any, NamedTuple

from arena.core.errors import ArenaError

MAX_TEXT_LENGTH = 200_000  # characters
TOO_LONG = f"over {MAX_TEXT_LENGTH:,} characters"
HIDDEN_TEXT = "Hidden text is left out"
MIN_VISIBLE_FONT_SIZE = 3  # points
MIN_VISIBLE_CONTRAST = 32  # of 255, in the RGB channel that differs most from the background
_BASE_MEMORY_MB, _BASE_CPU_SECONDS = 700, 15


class UnreadableFileError(ArenaError):
    """A file yields no text. The message is the reason, without the file's name."""


class ExtractedText(NamedTuple):
    """The result of a document parser."""

    text: str
    warnings: frozenset[str] = frozenset()
    textless_pages: tuple[int, ...] = ()


class ParserProcess:
    """A subprocess that starts on the first call, and again after a crash. Use with `contextlib.closing`."""

    _process: subprocess.Popen[bytes] | None = None

    def call_parser(self, function: str, content: bytes, unpacked_mb: int = 0) -> Any:
        """Return `function(content)`, where `function` is "module:name". Limits grow with `unpacked_mb`."""
        memory_mb, cpu_seconds = _BASE_MEMORY_MB + 6 * unpacked_mb, _BASE_CPU_SECONDS + unpacked_mb // 4
        self._process = process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve_requests()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, content, memory_mb, cpu_seconds), process.stdin)
            process.stdin.flush()
            result = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
            self.close()
            reason = f"too large or complex to parse in {memory_mb:,} MB and {cpu_seconds} s"
            raise UnreadableFileError(reason) from error
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
        self._process = None


def serve_requests() -> None:
    """The subprocess's main loop. It ends with an error when its input closes or a limit is exceeded."""
    while True:
        function, content, memory_mb, cpu_seconds = pickle.load(sys.stdin.buffer)
        _set_limits(memory_mb, cpu_seconds)
        try:
            result = resolve_name(function)(content)
        except MemoryError:
            raise
        except (UnreadableFileError, ImportError) as error:
            result = error
        except Exception:  # the parsers raise all kinds on a damaged file
            result = UnreadableFileError("damaged, or has a password")
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _set_limits(memory_mb: int, cpu_seconds: int) -> None:
    if sys.platform != "win32":
        import resource

        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # SIGPROF ends the process, even in native code
        with suppress(ValueError):  # the hard limit is lower, or macOS refuses
            hard_limit = resource.getrlimit(resource.RLIMIT_AS)[1]
            resource.setrlimit(resource.RLIMIT_AS, (memory_mb << 20, hard_limit))
