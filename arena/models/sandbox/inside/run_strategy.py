"""Runs `rewrite(text, llm)` on each text, and posts its LLM calls and results to the broker."""

import random
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from .client import BROKER_SOCKET, post_json
from .limits import apply_limits

STRATEGY_FILE = "/workspace/strategy.py"


class LLMError(Exception):
    """The model gave no usable answer."""


class CallLimitExceeded(BaseException):
    """The strategy keeps calling `llm` after a refusal. `except Exception` does not catch it."""


def post_message(route: str, **payload: Any) -> Any:
    status, reply = post_json(BROKER_SOCKET, route, payload)
    if status != 200:
        raise ValueError(reply["error"]["message"])
    return reply


def create_llm(row: int) -> Callable[..., str]:
    call_lock = threading.Lock()

    def llm(
        prompt: str, max_tokens: int | None = None, temperature: float = 0.7, system: str | None = None
    ) -> str:
        if not isinstance(prompt, str) or not isinstance(system, str | None):
            raise TypeError("llm() takes `prompt` and `system` as text")
        settings = {"max_tokens": max_tokens and int(max_tokens), "temperature": float(temperature)}
        with call_lock:
            reply = post_message("llm", row=row, prompt=prompt, system=system, **settings)
        if reply.get("is_fatal"):
            raise CallLimitExceeded(reply["failure"])
        if reply["failure"]:
            raise LLMError(reply["failure"])
        return str(reply["text"])

    return llm


def format_error(error: BaseException) -> str:
    """Return the message of `error`, and the last frames of its traceback that lie in the strategy."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == STRATEGY_FILE]
    message = "".join(traceback.format_exception_only(error))[-600:]
    return (message + "".join(traceback.format_list(frames[-4:]))).encode(errors="replace").decode()[:1500]


def make_random_thread_local() -> None:
    """Make `random.choice` and the like depend on the text, and not on how the threads interleave."""
    default_random = random.Random(0)

    def call_method(name: str, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(getattr(thread_state, "random", default_random), name)(*args, **kwargs)

    for name in random.__all__:
        if hasattr(default_random, name):
            setattr(random, name, partial(call_method, name))


def rewrite_text(rewrite: Callable[..., Any], row: int) -> dict[str, Any]:
    thread_state.random = random.Random(job["seeds"][row])
    try:
        text = rewrite(job["texts"][row], create_llm(row))
        if not isinstance(text, str):
            raise TypeError(f"rewrite() must return text, not {type(text).__name__}")
        text.encode()  # raises UnicodeEncodeError for a lone surrogate
    except BaseException as error:
        return {"row": row, "error": format_error(error)}
    return {"row": row, "text": text[: job["max_length"]]}


def run_worker(rewrite: Callable[..., Any]) -> None:
    """Rewrite texts until none is left. Post the results once they are `buffer_seconds` old, or large."""
    results, size, post_time = [], 0, time.monotonic()
    for row in rows:
        results.append(result := rewrite_text(rewrite, row))
        size += len(result.get("text") or result.get("error") or "") + 10
        if time.monotonic() - post_time >= job["buffer_seconds"] or size > job["max_length"]:
            post_message("results", results=results)
            results, size, post_time = [], 0, time.monotonic()
    if results:
        post_message("results", results=results)


apply_limits()
job = post_message("job")
rows, thread_state = iter(range(len(job["texts"]))), threading.local()
make_random_thread_local()
Path(STRATEGY_FILE).write_text(job["code"], encoding="utf-8", errors="replace")
sys.modules["strategy"] = strategy = types.ModuleType("strategy")
try:
    exec(compile(job["code"], STRATEGY_FILE, "exec"), vars(strategy))
    threading.stack_size(1 << 20)
    for _ in range(job["worker_count"]):
        threading.Thread(target=run_worker, args=[strategy.rewrite], daemon=True).start()
except BaseException as error:
    post_message("crash", error=format_error(error))
threading.Event().wait()  # until the broker kills the sandbox
