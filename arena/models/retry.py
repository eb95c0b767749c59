"""Retries with backoff, and a concurrency limit that adapts to a service's rate limit."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from threading import Condition, Event

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential_jitter

_MIN_PAUSE, _MAX_DELAY = 0.05, 60.0  # seconds; quotas are per minute
_STOP_POLL_INTERVAL = 0.2
_compute_backoff = wait_exponential_jitter(multiplier=0.5, max=_MAX_DELAY, jitter=0.25)


class TransientError(Exception):
    """A failed call that may succeed if it is repeated.

    Args:
        message: The cause.
        retry_after: The response's Retry-After header, if any.
        is_rate_limit: Whether the service asked for fewer requests.
    """

    def __init__(self, message: str, retry_after: str | None = None, is_rate_limit: bool = False) -> None:
        super().__init__(message)
        self.retry_after, self.is_rate_limit = retry_after, is_rate_limit


class RetryPolicy:
    """Retries the calls to one service. Threads may share one.

    A rate limit pauses all threads and halves the concurrency, which then grows with each successful call.

    Args:
        retries: How often to repeat a failed call, not counting rate limits. 0 disables every retry.
        rate_limit_timeout: The seconds for which to retry rate limits while no call succeeds.
        max_concurrency: The most calls in flight.
    """

    def __init__(self, retries: int, rate_limit_timeout: float, max_concurrency: int = 1) -> None:
        self._retries, self._timeout, self._max_concurrency = retries, rate_limit_timeout, max_concurrency
        self.concurrency = float(max_concurrency)
        self._active_count, self._resume_time, self._success_time = 0, 0.0, 0.0
        self._condition = Condition()

    @property
    def is_paused(self) -> bool:
        """Whether calls are waiting for a rate limit to end."""
        return time.monotonic() < self._resume_time

    def call[T](self, function: Callable[[], T], stop: Event | None = None) -> T:
        """Return `function()`, retrying while it raises `TransientError`.

        Raises:
            TransientError: The last failure, if the retries or `rate_limit_timeout` ran out.
            CancelledError: `stop` was set.
        """
        stop, start_time = stop or Event(), time.monotonic()
        errors: list[TransientError] = []

        def attempt_call() -> T:
            try:
                return self._call_when_allowed(function, stop)
            except TransientError as error:
                errors.append(error)
                raise

        def is_exhausted(state: RetryCallState) -> bool:
            if errors[-1].is_rate_limit and self._retries:
                return time.monotonic() - max(start_time, self._success_time) > self._timeout
            return not self._retries or sum(not error.is_rate_limit for error in errors) > self._retries

        def compute_delay(state: RetryCallState) -> float:
            try:
                return min(_MAX_DELAY, max(0.0, float(errors[-1].retry_after or "")))
            except ValueError:
                return _compute_backoff(state)

        def wait_for_retry(delay: float) -> None:
            if errors[-1].is_rate_limit:
                self._pause_calls(delay)
            else:
                stop.wait(delay)

        retry = retry_if_exception_type(TransientError)
        return Retrying(wait_for_retry, is_exhausted, compute_delay, retry, reraise=True)(attempt_call)

    def _call_when_allowed[T](self, function: Callable[[], T], stop: Event) -> T:
        with self._condition:
            while not stop.is_set() and (self.is_paused or self._active_count >= int(self.concurrency)):
                pause = self._resume_time - time.monotonic()
                self._condition.wait(pause if 0 < pause < _STOP_POLL_INTERVAL else _STOP_POLL_INTERVAL)
            if stop.is_set():
                raise CancelledError
            self._active_count += 1
        try:
            result = function()
            with self._condition:
                self._success_time = time.monotonic()
                self.concurrency = min(self._max_concurrency, self.concurrency + 1 / self.concurrency)
            return result
        finally:
            with self._condition:
                self._active_count -= 1
                self._condition.notify(2)  # one for this slot, and one in case `concurrency` grew

    def _pause_calls(self, delay: float) -> None:
        with self._condition:
            if not self.is_paused:  # the other calls in flight report the same rate limit
                self.concurrency = max(1.0, self.concurrency / 2)
            self._resume_time = max(self._resume_time, time.monotonic() + max(_MIN_PAUSE, delay))
