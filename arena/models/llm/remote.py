"""Models behind an HTTP API, called through the provider's SDK with concurrency, retries and metering."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from importlib import import_module
from threading import Event
from typing import Any

from arena.core.errors import Halt
from arena.core.meter import Cost, Meter, current_meter
from arena.models.retry import RetryPolicy, TransientError

from .base import (
    LLM,
    MAX_CONSECUTIVE_FAILURES,
    OUT_OF_REASONING,
    OUTAGE,
    REJECTED,
    Reply,
    ReplyCallback,
    Request,
)
from .name import ModelSpec
from .protocols import (
    CACHE_WRITE_SURCHARGE,
    MALFORMED_RESPONSE_ERRORS,
    build_body,
    is_account_error,
    parse_reply,
    price_usage,
)

_TEMPLATE_TOKENS = 100  # added by a chat template
_REASONING_ALLOWANCES = (4096, 16384)  # tried in order, unless the `reasoning_tokens` option is set
_PROBE = Request("Say OK.", 16)
_SERVER_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "anthropic-version"}


class RejectedError(Halt):
    """The service rejected a request with the 4xx `status`, and billed nothing."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class RemoteLLM(LLM):
    """Anthropic, OpenAI, or a server that implements the API of either."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        options, self._key, self._sdk = spec.options, spec.get_api_key(), import_module(spec.backend)
        hooks = {"request": [self._strip_headers]} if spec.url else {}
        self._client = (self._sdk.Anthropic if spec.backend == "anthropic" else self._sdk.OpenAI)(
            api_key=self._key or "none",
            base_url=spec.base_url,
            timeout=options.timeout,
            max_retries=0,  # the SDK's retries are not metered
            http_client=self._sdk.DefaultHttpxClient(follow_redirects=False, event_hooks=hooks),
        )
        self._retry_policy = RetryPolicy(options.retries, options.timeout, options.concurrency)
        self._allowances = () if "reasoning_tokens" in options.model_fields_set else _REASONING_ALLOWANCES
        if spec.is_provider and self._allowances:
            self.reasoning_tokens = self._allowances[0]
        self._sends_seed = bool(spec.url)  # until the server rejects it
        self._outage_count, self._total_input_cost = 0, Cost()

    def generate_uncached(
        self, requests: Sequence[Request], on_reply: ReplyCallback, stop: Event
    ) -> Iterator[int]:
        meter = current_meter()

        def process_request(request: Request) -> None:
            try:
                on_reply(request, self._fetch_reply(request, meter, stop))
            except BaseException:
                stop.set()
                raise

        # After a halt, the calls in flight finish and are cached, since they are billed.
        with ThreadPoolExecutor(min(self.spec.options.concurrency, len(requests))) as pool:
            try:
                pending = {pool.submit(process_request, request) for request in requests}
                while pending:
                    done, pending = wait(pending, timeout=1, return_when=FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    done_count = len(requests) - len(pending)
                    if self._retry_policy.is_paused and pending:
                        status = f"waiting for the rate limit of {self.spec}"
                        self._report_status(status, len(pending))
                    elif done or done_count:
                        yield done_count
            except BaseException:
                stop.set()
                raise

    def _fetch_reply(self, request: Request, meter: Meter, stop: Event) -> Reply:
        """Send `request`, with retries. Raise `Halt` if no request can succeed."""
        allowance, sends_seed = self.reasoning_tokens, self._sends_seed
        body = build_body(self.spec, request, allowance, sends_seed)
        max_cost = self._compute_max_cost(request, allowance)
        lost_costs: list[Cost] = []
        try:
            reply = self._retry_policy.call(lambda: self._send_body(body, max_cost, meter, lost_costs), stop)
        except CancelledError:
            return Reply(failure=OUTAGE)
        except TransientError as error:
            return self._count_outage(error)
        except RejectedError as error:
            if error.status == 404:
                raise
            if sends_seed and re.search(r"\bseed\b", str(error)):  # Gemini and Mistral reject it
                self._sends_seed = False
                return self._fetch_reply(request, meter, stop)
            if request == _PROBE:
                raise Halt(f"{self.spec} rejects every request: {error}") from None
            # Anthropic reports a usage limit as 400, and OpenRouter one flagged input as 403.
            is_unreachable = self._fetch_reply(_PROBE, meter, stop).failure == OUTAGE
            return Reply(failure=OUTAGE if is_unreachable else f"{REJECTED}: {error}")
        self._outage_count = 0
        if request != _PROBE and self._raise_allowance(reply, allowance):
            return self._fetch_reply(request, meter, stop)
        return reply

    def _send_body(self, body: dict[str, Any], max_cost: Cost, meter: Meter, lost_costs: list[Cost]) -> Reply:
        """Make one metered attempt. `lost_costs` holds the charges of this body's attempts with no usage."""
        path = "/v1/messages" if self.spec.backend == "anthropic" else "/chat/completions"
        with meter.charge(str(self.spec), max_cost, self.spec.cap) as charge:
            try:
                response = self._call_sdk(lambda: self._client.post(path, body=body, cast_to=object))
            except (Halt, TransientError) as error:
                if self._may_be_billed(error):
                    lost_costs.append(max_cost)
                else:
                    charge.cost = Cost()
                raise
            if costs := price_usage(self.spec, isinstance(response, dict) and response.get("usage")):
                charge.cost = sum(costs, Cost())
        if not costs:
            lost_costs.append(max_cost)
        elif not lost_costs:  # a retry's input may have been cached by the lost attempt
            self._total_input_cost += costs[0]
        while costs and lost_costs:
            meter.revise_cost(str(self.spec), lost_costs.pop(), self._estimate_lost_cost(*costs))
        try:
            return parse_reply(response)
        except MALFORMED_RESPONSE_ERRORS:
            raise TransientError(f"the response holds no reply: {self._redact_key(str(response))}") from None

    def _call_sdk[T](self, function: Callable[[], T]) -> T:
        """Return `function()`, raising `TransientError`, `RejectedError` or `Halt` for the SDK's errors."""
        try:
            return function()
        except self._sdk.APIStatusError as error:
            status, text = error.status_code, error.response.text
            retry_after = error.response.headers.get("retry-after")
            message = f"{self.spec} answered {status}: {self._redact_key(text)}"
        except (self._sdk.APIConnectionError, ValueError) as error:
            raise TransientError(self._redact_key(str(error))) from error
        if status == 402 and retry_after:  # OpenRouter's limit on the cost of the requests in flight
            status = 429
        if is_account_error(status, text) or status < 400:
            raise Halt(message)
        # OpenAI answers 429 to a request that is larger than the whole quota.
        if (status < 500 and status not in (408, 409, 429)) or "Request too large" in text:
            raise RejectedError(message, status)
        raise TransientError(message, retry_after, is_rate_limit=status in (429, 529))

    @staticmethod
    def _may_be_billed(error: Exception) -> bool:
        """Whether `error`, from `_call_sdk`, lost a response: it is no error status or connect failure."""
        return error.__cause__ is not None and "Connect" not in type(error.__cause__.__cause__).__name__

    def _compute_max_cost(self, request: Request, reasoning_tokens: int) -> Cost:
        """Return an upper bound on the cost. No tokenizer produces more tokens than there are bytes."""
        tokens_in = sum(len(message["content"].encode()) for message in request.messages) + _TEMPLATE_TOKENS
        tokens_out = request.max_tokens + reasoning_tokens
        return self.spec.compute_cost(
            tokens_in, tokens_out, surcharge_tokens=CACHE_WRITE_SURCHARGE * tokens_in
        )

    def _estimate_lost_cost(self, input_cost: Cost, output_cost: Cost) -> Cost:
        """Return the token counts of a successful retry, with the input at this LLM's mean price so far."""
        total = self._total_input_cost if self._total_input_cost.tokens else input_cost
        return Cost(total.usd * input_cost.tokens / max(1, total.tokens), input_cost.tokens) + output_cost

    def _raise_allowance(self, reply: Reply, allowance: int) -> bool:
        """Raise `reasoning_tokens` if `reply` exhausted `allowance`. Return whether to repeat the request."""
        higher = [tokens for tokens in self._allowances if tokens > allowance]
        if reply.failure != OUT_OF_REASONING or not higher:
            return False
        self.reasoning_tokens = max(self.reasoning_tokens, higher[0])
        return True

    def _count_outage(self, error: TransientError) -> Reply:
        """One failed call makes its text missing. Consecutive ones, or a lasting rate limit, raise `Halt`."""
        if error.is_rate_limit and self.spec.options.retries:
            raise Halt(f"A rate limit lasted over {self.spec.options.timeout:g} s. {error}")
        self._outage_count += 1
        if self._outage_count >= MAX_CONSECUTIVE_FAILURES:
            self._outage_count = 0
            raise Halt(f"{self.spec} failed {MAX_CONSECUTIVE_FAILURES} calls in a row: {error}")
        return Reply(failure=OUTAGE)

    def _redact_key(self, message: str) -> str:
        return " ".join((message.replace(self._key, "[key]") if self._key else message).split())[:300]

    def _strip_headers(self, request: Any) -> None:
        """Remove the headers that the SDKs take from the environment, which can hold credentials."""
        for name in set(request.headers) - _SERVER_HEADERS:
            del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
