"""The providers' Batch APIs, selected by the option `batch=true`."""

import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from threading import Event
from typing import Any
from uuid import uuid4

from arena.core.cache import compute_digest, get_shared_cache
from arena.core.errors import Halt
from arena.core.meter import Cost, current_meter
from arena.core.progress import emit_notice
from arena.models.retry import RetryPolicy, TransientError

from .base import MAX_CONSECUTIVE_FAILURES, OUTAGE, ReplyCallback, Request
from .batch_files import decode_batch_rows, encode_batch_input, parse_batch_row, report_failed_rows
from .protocols import build_body, price_usage
from .remote import RejectedError, RemoteLLM

_MAX_ROWS, _MAX_BYTES = 50_000, 100_000_000  # within both providers' limits for one batch
_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.05, 30.0  # seconds
_RETRIES = 12  # about six minutes of backoff

# One submission, as stored in the cache: `count`, `reasoning_tokens`, `marker`, and `id` once it is known.
Job = dict[str, Any]


class BatchAPILLM(RemoteLLM):
    """Submits batches and polls them. A job is in the cache before it is created, so a resume finds it."""

    batch_size = 1000

    @abstractmethod
    def _create_marker(self, bodies: dict[str, Any]) -> str | None:
        """Return a value by which `_find_batch` recognizes the batch of `bodies`, before that exists."""

    @abstractmethod
    def _find_batch(self, job: Job) -> str | None:
        """Return the id of the batch of `job`, if the provider created it."""

    @abstractmethod
    def _create_batch(self, job: Job, bodies: dict[str, Any]) -> str:
        """Create the batch of `job`, and return its id."""

    @abstractmethod
    def _fetch_rows(self, batch_id: str) -> dict[str, Any] | None:
        """Return the results by custom_id, in OpenAI's format, or None while the batch is running."""

    def generate_uncached(
        self, requests: Sequence[Request], on_reply: ReplyCallback, stop: Event
    ) -> Iterator[int]:
        identity, cache = self.get_identity(), get_shared_cache()
        pending = {compute_digest([identity, request.cache_key]).hex(): request for request in requests}
        while pending and not stop.is_set():
            jobs: dict[str, list[str]] = defaultdict(list)  # job key -> custom_ids
            for custom_id in pending:
                if job_key := cache.get(["batch request", custom_id]):
                    jobs[job_key].append(custom_id)
            submitted_ids = {custom_id for custom_ids in jobs.values() for custom_id in custom_ids}
            unsubmitted = {key: request for key, request in pending.items() if key not in submitted_ids}
            new_jobs = self._submit_jobs(unsubmitted, has_running_jobs=bool(jobs))
            for job_key, custom_ids in (jobs | new_jobs).items():
                job = cache.get(["batch job", job_key])
                rows = self._collect_rows(job_key, job, stop, is_new=job_key in new_jobs)
                if stop.is_set():
                    return
                replies = {} if rows is None else {key: parse_batch_row(rows.get(key)) for key in custom_ids}
                # Successes first, since `on_reply` can raise for a failure.
                for custom_id, reply in sorted(replies.items(), key=lambda item: bool(item[1].failure)):
                    if not self._raise_allowance(reply, job["reasoning_tokens"]):
                        on_reply(pending.pop(custom_id), reply)
                for custom_id in custom_ids:
                    cache.put(["batch request", custom_id], None)
                outage_count = sum(reply.failure == OUTAGE for reply in replies.values())
                is_fatal = not self._has_answered or outage_count >= MAX_CONSECUTIVE_FAILURES
                report_failed_rows(replies, rows or {}, f"batch {job['id']}", is_fatal)
                yield len(requests) - len(pending)

    def _submit_jobs(self, requests: dict[str, Request], has_running_jobs: bool) -> dict[str, list[str]]:
        """Submit as many `requests` as the caps allow. Return the custom_ids of each new job."""
        meter, jobs = current_meter(), {}
        bodies: dict[str, Any] = {}
        max_cost, size = Cost(), 0
        for custom_id, request in requests.items():
            if len(bodies) == _MAX_ROWS or size > _MAX_BYTES:
                jobs[self._submit_job(bodies, max_cost)] = list(bodies)
                bodies, max_cost, size = {}, Cost(), 0
            cost = self._compute_max_cost(request, self.reasoning_tokens)
            if (bodies or jobs or has_running_jobs) and meter.find_exceeded_cap(max_cost + cost):
                emit_notice("llm", f"the budget splits the requests to {self.spec} into consecutive batches.")
                break
            bodies[custom_id] = build_body(self.spec, request, self.reasoning_tokens, send_seed=False)
            max_cost, size = max_cost + cost, size + len(str(bodies[custom_id]).encode())
        if bodies:
            jobs[self._submit_job(bodies, max_cost)] = list(bodies)
        return jobs

    def _submit_job(self, bodies: dict[str, Any], max_cost: Cost) -> str:
        """Create one batch, and return its job key. `max_cost` stays charged until the batch is collected."""
        cache, job_key = get_shared_cache(), uuid4().hex
        job: Job = {"id": None, "count": len(bodies), "reasoning_tokens": self.reasoning_tokens}
        is_first_attempt = True

        def create_batch_once() -> str:
            nonlocal is_first_attempt
            batch_id = None if is_first_attempt else self._find_batch(job)
            is_first_attempt = False
            return batch_id or self._create_batch(job, bodies)

        with current_meter().charge(str(self.spec), max_cost, self.spec.cap, job_key) as charge:
            charge.cost = Cost()
            job["marker"] = self._call_with_retries(lambda: self._create_marker(bodies))
            cache.put(["batch job", job_key], job)
            for custom_id in bodies:
                cache.put(["batch request", custom_id], job_key)
            charge.cost = max_cost
            try:
                cache.put(["batch job", job_key], job | {"id": self._call_with_retries(create_batch_once)})
            except RejectedError:
                charge.cost = Cost()
                raise
        return job_key

    def _collect_rows(self, job_key: str, job: Job, stop: Event, is_new: bool) -> dict[str, Any] | None:
        """Wait for `job` and meter its usage. Return None if it has no batch, so that it is resubmitted."""
        meter, start_time = current_meter(), time.monotonic()
        job["id"] = job["id"] or self._call_with_retries(lambda: self._find_batch(job))
        if not job["id"]:
            meter.settle_job(str(self.spec), Cost(), job_key)
            return None
        try:
            while (rows := self._call_with_retries(lambda: self._fetch_rows(job["id"]))) is None:
                self._report_status(f"waiting for batch {job['id']} of {self.spec}", job["count"])
                interval = (time.monotonic() - start_time) / 10
                if stop.wait(min(_MAX_POLL_INTERVAL, max(_MIN_POLL_INTERVAL, interval))):
                    return None
        except RejectedError as error:
            if is_new or error.status != 404:
                raise
            return None  # it has expired, or belongs to another account
        usages = [((row.get("response") or {}).get("body") or {}).get("usage") for row in rows.values()]
        costs = [cost for usage in usages for cost in price_usage(self.spec, usage) or ()]
        meter.settle_job(str(self.spec), sum(costs, Cost()), job_key)
        return rows

    def _call_with_retries[T](self, function: Callable[[], T]) -> T:
        policy = RetryPolicy(self.spec.options.retries and _RETRIES, self.spec.options.timeout)
        try:
            return policy.call(lambda: self._call_sdk(function))
        except TransientError as error:
            raise Halt(f"The Batch API of {self.spec} is unavailable: {error}") from None


class OpenAIBatchLLM(BatchAPILLM):
    """OpenAI's Batch API. The marker is the id of the uploaded input file."""

    def _create_marker(self, bodies: dict[str, Any]) -> str:
        content = encode_batch_input(bodies)
        return str(self._client.files.create(file=("requests.jsonl", content), purpose="batch").id)

    def _find_batch(self, job: Job) -> str | None:
        batches = self._client.batches.list(limit=100).data
        return next((batch.id for batch in batches if batch.input_file_id == job["marker"]), None)

    def _create_batch(self, job: Job, bodies: dict[str, Any]) -> str:
        options = {"endpoint": "/v1/chat/completions", "completion_window": "24h"}
        return str(self._client.batches.create(input_file_id=job["marker"], **options).id)

    def _fetch_rows(self, batch_id: str) -> dict[str, Any] | None:
        batch = self._client.batches.retrieve(batch_id)
        if batch.status not in ("completed", "failed", "expired", "cancelled"):
            return None
        rows = {"": {"error": batch.errors.to_dict()}} if batch.errors else {}
        for file_id in filter(None, (batch.error_file_id, batch.output_file_id)):
            rows |= decode_batch_rows(self._client.files.content(file_id).content)
        return rows


class AnthropicBatchLLM(BatchAPILLM):
    """Anthropic's Message Batches. These have no metadata, so the marker is the id of the previous batch."""

    def _create_marker(self, bodies: dict[str, Any]) -> str | None:
        return next((batch.id for batch in self._client.messages.batches.list(limit=1).data), None)

    def _find_batch(self, job: Job) -> str | None:
        batch_id = None
        for batch in self._client.messages.batches.list(limit=100).data:  # newest first
            if batch.id == job["marker"]:
                break
            if sum(batch.request_counts.to_dict().values()) == job["count"]:
                batch_id = batch.id
        return batch_id

    def _create_batch(self, job: Job, bodies: dict[str, Any]) -> str:
        requests = [{"custom_id": custom_id, "params": body} for custom_id, body in bodies.items()]
        return str(self._client.messages.batches.create(requests=requests).id)

    def _fetch_rows(self, batch_id: str) -> dict[str, Any] | None:
        if self._client.messages.batches.retrieve(batch_id).processing_status != "ended":
            return None
        content = self._client.get(f"/v1/messages/batches/{batch_id}/results", cast_to=bytes)
        rows = {}
        for custom_id, row in decode_batch_rows(content).items():
            result = row["result"]
            status_code = 400 if "invalid_request_error" in str(result.get("error")) else None
            response = {"status_code": status_code, "body": result.get("message")}
            rows[custom_id] = {"response": response, "error": result.get("error") or result["type"]}
        return rows
