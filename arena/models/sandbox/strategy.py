"""Runs a Python strategy. One disposable sandbox takes all the texts, and has no oracle.

Every message from the sandbox is validated as data, so a strategy can forge only its own rewrites.
"""

import json
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from arena.core.players.humanizer import Attempt
from arena.core.progress import Progress
from arena.core.seeds import derive_seed
from arena.models.llm import LLM, OUTAGE, Reply, Request, compute_max_tokens
from arena.models.llm.relay import Response

from .broker import create_json_response, open_broker
from .mounts import mount_python, mount_read_only
from .process import Limits, SandboxProcess

_MAX_PROMPT_LENGTH = 20_000  # characters, beyond a few copies of the text
_MAX_WORKER_COUNT = 500  # each holds a connection, and a process usually has 1,024 file descriptors
_MAX_SANDBOX_COUNT = 10
_MIN_BUFFERED_TEXT_COUNT = 30
_MAX_EMPTY_RUNS = 3  # consecutive sandboxes that finish no text
_POLL_INTERVAL = 0.05  # seconds
_BATCH_TIMEOUT = 1  # seconds without a new call, after which an incomplete batch is sent to the LLM


class StrategyError(Exception):
    """The strategy crashed, or exceeded a limit."""


@dataclass(frozen=True)
class StrategyLimits:
    """What a strategy may use.

    Args:
        max_calls: The number of LLM calls for each text.
        timeout: The seconds that it may run without finishing a text or calling the LLM.
        memory_mb: Its memory.
    """

    max_calls: int
    timeout: float
    memory_mb: int


class _Message(BaseModel):
    """A text's result, an LLM call, a crash, or several `results`."""

    row: int = Field(default=0, ge=0)
    text: str = ""
    error: str | None = Field(default=None, max_length=1500)
    results: list[_Message] = Field(default_factory=list)
    prompt: str = ""
    system: str | None = None
    max_tokens: int | None = None
    temperature: float = Field(default=0.7, allow_inf_nan=False)


def run_strategy(
    code: str, texts: Sequence[str], llm: LLM | None, limits: StrategyLimits, seed: int
) -> list[Attempt]:
    """Run a strategy on the texts. If the sandbox crashes, the texts not yet started get a new one.

    Args:
        code: Python source that defines `rewrite(text, llm)`.
        texts: The texts to rewrite.
        llm: The model behind `llm(prompt)`, if any.
        limits: On its calls, time and memory.
        seed: Seeds `random` and the LLM's calls, together with each text.

    Returns:
        For each text: its rewrite, a `StrategyError`, or None if the LLM could not be reached.
    """
    attempts: dict[int, Attempt] = {}
    pending_rows, empty_run_count = list(range(len(texts))), 0
    for sandbox_index in range(_MAX_SANDBOX_COUNT if texts else 0):
        # Buffering results is ten times faster, but hides which text caused a crash.
        is_buffered = sandbox_index == 0 and llm is None and len(texts) >= _MIN_BUFFERED_TEXT_COUNT
        job = _StrategyJob(code, [texts[row] for row in pending_rows], llm, limits, seed, is_buffered)
        attempts.update(zip(pending_rows, job.run(), strict=True))
        pending_rows = [row for index, row in enumerate(pending_rows) if index not in job.results]
        if not is_buffered:
            del pending_rows[: job.worker_count]  # those in progress have failed
            empty_run_count = 0 if job.results else empty_run_count + 1
        if not pending_rows or empty_run_count == _MAX_EMPTY_RUNS:
            break
    return [attempts[row] for row in range(len(texts))]


class _StrategyJob:
    """One sandbox's texts. Connection threads handle its messages, and `run` monitors its progress."""

    def __init__(
        self,
        code: str,
        texts: Sequence[str],
        llm: LLM | None,
        limits: StrategyLimits,
        seed: int,
        is_buffered: bool,
    ) -> None:
        self._buffer_seconds = _POLL_INTERVAL if is_buffered else 0
        self._code, self._texts, self._llm, self._limits = code, list(texts), llm, limits
        self._seeds = [derive_seed(seed, text) for text in texts]
        self._max_length = 8 * max(map(len, texts)) + _MAX_PROMPT_LENGTH
        concurrency = llm.spec.options.concurrency if llm else 1
        # Twice the concurrency, so that another call is ready whenever one ends.
        useful_count = (llm.batch_size if llm.batch_size > 1 else 2 * concurrency) if llm else 1
        self.worker_count = min(len(texts), useful_count, _MAX_WORKER_COUNT)
        self.results: dict[int, Attempt] = {}
        self._call_counts: Counter[int] = Counter()
        self._outage_rows: set[int] = set()
        self._calling_rows: set[int] = set()
        self._batch: list[tuple[Request, Future[Reply]]] = []
        self._call_slots, self._context = threading.Semaphore(concurrency), copy_context()
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._crash: str | None = None
        self._llm_error: BaseException | None = None
        self._progress_time = time.monotonic()

    def run(self) -> list[Attempt]:
        worker_count = self.worker_count
        limits = Limits(self._limits.memory_mb + worker_count, worker_count + 64, 16, 4, single_process=True)
        with open_broker(self._respond, worker_count + 8, 25 * self._max_length) as broker_directory:
            mounts = [*mount_python(), *mount_read_only(broker_directory, "/broker")]
            try:
                with SandboxProcess("run_strategy", [], mounts, limits, {"MALLOC_ARENA_MAX": "1"}) as process:
                    problem = self._monitor_progress(process)
            finally:
                self._stop.set()
        if self._llm_error:
            raise self._llm_error
        error = StrategyError(process.violation or problem)
        rows = range(len(self._texts))
        return [None if row in self._outage_rows else self.results.get(row, error) for row in rows]

    def _monitor_progress(self, process: SandboxProcess) -> str | None:
        """Wait until every text is finished. Return what ended the job sooner, if anything did."""
        progress = Progress("rewriting", len(self._texts))
        while not self._stop.wait(_POLL_INTERVAL):
            idle_time = time.monotonic() - self._progress_time
            active_count = min(self.worker_count, len(self._texts) - len(self.results))
            if process.wait(0):
                return "exited before it had finished"
            if self._batch and (len(self._batch) >= active_count or idle_time > _BATCH_TIMEOUT):
                self._generate_batch()
            elif idle_time > self._limits.timeout and not self._calling_rows:
                return f"timed out: {self._limits.timeout:g} s without finishing a text"
            progress.reached(len(self.results))
        return self._crash

    @contextmanager
    def _respond(self, path: str, headers: dict[str, str], payload: dict[str, Any]) -> Iterator[Response]:
        try:
            message = _Message.model_validate_json(json.dumps(payload))
        except ValidationError as error:
            yield Response.refusal(f"The message is malformed: {error.errors()[0]['msg']}")
        else:
            yield create_json_response(self._handle_message(path, message))

    def _handle_message(self, path: str, message: _Message) -> dict[str, Any] | None:
        if path == "/job":
            job = {"code": self._code, "texts": self._texts, "seeds": self._seeds}
            job_limits = {"max_length": self._max_length, "buffer_seconds": self._buffer_seconds}
            return job | job_limits | {"worker_count": self.worker_count}
        if path == "/llm" and self._is_pending(message):
            return self._call_llm(message)
        if path == "/results" and message.results and all(map(self._is_pending, message.results)):
            for result in message.results:
                self.results[result.row] = StrategyError(result.error) if result.error else result.text
            self._progress_time = time.monotonic()
        else:
            self._crash = message.error or "sent an unexpected message"
        if self._crash or len(self.results) == len(self._texts):
            self._stop.set()
        return None

    def _is_pending(self, message: _Message) -> bool:
        return message.row < len(self._texts) and message.row not in self.results

    def _call_llm(self, message: _Message) -> dict[str, Any]:
        row = message.row
        with self._lock:
            self._call_counts[row] += 1
            call_count = self._call_counts[row]
            if refusal := self._check_call(message):
                return {"failure": refusal, "is_fatal": call_count > self._limits.max_calls + 1}
            self._progress_time = time.monotonic()
            self._calling_rows.add(row)
        default_tokens = compute_max_tokens(self._texts[row])
        max_tokens = min(max(1, message.max_tokens or default_tokens), 4 * default_tokens)
        temperature, seed = min(max(0, message.temperature), 2), derive_seed(self._seeds[row], call_count)
        reply = self._generate_reply(Request(message.prompt, max_tokens, temperature, seed, message.system))
        if reply.failure == OUTAGE and not self._stop.is_set():
            self._outage_rows.add(row)
        self._progress_time = time.monotonic()
        self._calling_rows.discard(row)
        return vars(reply)

    def _check_call(self, message: _Message) -> str | None:
        """Return why the LLM call in `message` is refused, or None."""
        if not self._llm:
            return "no rewriter LLM is set"
        if self._call_counts[message.row] > self._limits.max_calls or message.row in self._calling_rows:
            return f"a text may have {self._limits.max_calls} calls, one at a time"
        if len(message.prompt) + len(message.system or "") > self._max_length:
            return "the prompt is too long"
        return None

    def _generate_reply(self, request: Request) -> Reply:
        assert self._llm
        if self._llm.batch_size > 1:
            future = Future[Reply]()
            with self._lock:
                self._batch.append((request, future))
            while not future.done() and not self._stop.is_set():
                wait([future], timeout=1)
            return future.result() if future.done() else Reply(failure=OUTAGE)
        try:
            with self._call_slots:
                return self._context.copy().run(self._llm.generate, [request], self._stop)[0]
        except BaseException as error:
            self._llm_error = self._llm_error or error
            self._stop.set()
            return Reply(failure=OUTAGE)

    def _generate_batch(self) -> None:
        assert self._llm
        with self._lock:
            batch, self._batch = self._batch, []
        replies = self._llm.generate([request for request, _ in batch])
        for (_, future), reply in zip(batch, replies, strict=True):
            future.set_result(reply)
