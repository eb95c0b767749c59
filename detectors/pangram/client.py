"""Pangram's HTTP layer: request pacing, retries and error classification."""

import time
from typing import Any

import requests

from arena import Halt
from arena.toolkit.llm import RetryPolicy, TransientError, create_header_auth, is_connect_failure

SERVICE = "Pangram"
_RETRIES, _RATE_LIMIT_TIMEOUT = 5, 600


class RequestError(Halt):
    """A request failed with the HTTP `status`, which is 0 if there was no response."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Sends requests to the API at `url`.

    Attributes:
        may_be_billed: Whether an attempt of the last request may have been accepted without a response.
    """

    def __init__(self, url: str, key: str, requests_per_second: float) -> None:
        self.url, self._key, self._interval = url.rstrip("/"), key, 1 / requests_per_second
        self._session, self._retry_policy = requests.Session(), RetryPolicy(_RETRIES, _RATE_LIMIT_TIMEOUT)
        self._next_request_time, self.may_be_billed = 0.0, False

    def fetch_json(
        self, path: str, body: dict[str, Any] | None = None, idempotency_key: str | None = None
    ) -> dict[str, Any]:
        """GET `path`, or POST `body`. A POST that may have been accepted is repeated only with a key."""
        self.may_be_billed = False
        try:
            return self._retry_policy.call(lambda: self._send_request(path, body, idempotency_key))
        except TransientError as error:
            raise RequestError(str(error), 0) from None

    def _send_request(
        self, path: str, body: dict[str, Any] | None, idempotency_key: str | None
    ) -> dict[str, Any]:
        time.sleep(max(0, self._next_request_time - time.monotonic()))
        self._next_request_time = time.monotonic() + self._interval
        status, retry_after = 0, None
        try:
            response = self._session.request(
                "GET" if body is None else "POST",
                self.url + path,
                json=body,
                headers={"Idempotency-Key": idempotency_key} if idempotency_key else None,
                auth=create_header_auth("x-api-key", self._key),
                timeout=(10, 120),
                allow_redirects=False,
            )
            if response.status_code in (200, 202):
                return dict(response.json())
            status, retry_after = response.status_code, response.headers.get("retry-after")
            message = f"Pangram answered {status}: {response.text.replace(self._key, '[key]')[:200]}"
        except (requests.RequestException, ValueError, TypeError) as error:
            if is_connect_failure(error):
                raise TransientError(f"Pangram cannot be reached: {type(error).__name__}") from None
            message = f"Pangram's response was lost: {type(error).__name__}"
        if status == 429:
            raise TransientError(message, retry_after, is_rate_limit=True)
        if not 0 < status < 500:
            self.may_be_billed = True
            if body is None or idempotency_key:
                raise TransientError(message, retry_after)
        raise RequestError(message, status)
