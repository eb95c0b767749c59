"""Has each text analysed once. A job's id is cached before the first poll, so a resume collects the job."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from arena import Halt
from arena.spending import Cost, current_meter
from arena.toolkit import Fraction, Progress, get_shared_cache

from .client import SERVICE, Client, RequestError

_MAX_JOB_UNITS, _PAGE_SIZE = 1000, 1000
_MIN_OUTAGE_FAILURES = 10  # this many failed texts, with no success, are an outage


class Window(BaseModel):
    ai_assistance_score: Fraction
    text: str = ""


class Result(BaseModel):
    version: str = "unknown"
    fraction_ai: Fraction
    fraction_ai_assisted: Fraction
    fraction_human: Fraction
    windows: list[Window] | None = None


@dataclass
class JobManager:
    """Submits and polls jobs. A text's cache entry holds its result, or the path of its job and its index."""

    client: Client
    model: str
    count_units: Callable[[str], int]
    unit_price: float
    poll_interval: float
    timeout: float
    _failed_texts: set[str] = field(default_factory=set)  # not cached, and not resubmitted by this instance

    def fetch_results(self, texts: Sequence[str], bulk_from: int) -> dict[str, Result]:
        """Return the result of each of `texts`, omitting those that Pangram could not analyse."""
        texts = [text for text in dict.fromkeys(texts) if text.strip()]
        self._collect_jobs(texts, is_resumed=True)
        new_texts = [text for text in texts if text not in self._failed_texts and not self._get_entry(text)]
        if len(new_texts) >= bulk_from:
            for chunk in self._split_jobs(new_texts):
                self._submit_bulk(chunk)
        else:
            for text in new_texts:
                self._submit_task(text)
        self._collect_jobs(new_texts, is_resumed=False)
        if len(new_texts) >= _MIN_OUTAGE_FAILURES and self._failed_texts.issuperset(new_texts):
            raise Halt(f"Pangram failed on every one of {len(new_texts)} texts.")
        entries = {text: self._get_entry(text) for text in texts}
        return {text: Result(**entry["result"]) for text, entry in entries.items() if "result" in entry}

    def _split_jobs(self, texts: list[str]) -> Iterator[list[str]]:
        chunk: list[str] = []
        unit_count = 0
        for text in texts:
            if chunk and unit_count + self.count_units(text) > _MAX_JOB_UNITS:
                yield chunk
                chunk, unit_count = [], 0
            chunk.append(text)
            unit_count += self.count_units(text)
        yield chunk

    def _submit_bulk(self, texts: list[str]) -> None:
        """Submit a bulk job. Its idempotency key stays cached until its id is, so a resume reuses the key."""
        cache, cache_key = (
            get_shared_cache(),
            [SERVICE, "idempotency key", self.client.url, self.model, texts],
        )
        cache.put(cache_key, idempotency_key := cache.get(cache_key) or uuid4().hex)
        items = [{"id": str(index), "text": text} for index, text in enumerate(texts)]
        self._submit_job("bulk", {"items": items}, texts, idempotency_key)
        cache.put(cache_key, None)

    def _submit_task(self, text: str) -> None:
        """Submit one text. Tasks take no idempotency key, so a 5xx gets one retry, and both are metered."""
        body = {"text": text, "public_dashboard_link": False}
        try:
            self._submit_job("task", body, [text])
        except RequestError as error:
            if error.status < 500:
                raise
            self._submit_job("task", body, [text])

    def _submit_job(self, kind: str, body: dict[str, Any], texts: list[str], key: str | None = None) -> None:
        cost = Cost(self.unit_price * sum(map(self.count_units, texts)))
        with current_meter().charge(SERVICE, cost, "usd", key) as charge:
            try:
                job_id = self.client.fetch_json(f"/{kind}", body | {"model": self.model}, key).get(
                    f"{kind}_id"
                )
            except RequestError as error:
                if not self.client.may_be_billed:
                    charge.cost = charge.previous_cost
                if error.status in (403, 422):
                    self._check_model()
                if len(texts) > 1 or error.status not in (413, 422):
                    raise
                self._failed_texts.update(texts)
                return
        if not job_id:
            raise Halt(f"Pangram's response has no {kind}_id.")
        for index, text in enumerate(texts):
            self._set_entry(text, {"job": f"/{kind}/{quote(str(job_id), safe='')}", "index": index})

    def _check_model(self) -> None:
        """Raise `Halt` if the API key has no such model, for which Pangram answers as for an invalid text."""
        models = self.client.fetch_json("/models").get("models", [])
        if self.model not in models:
            raise Halt(
                f"Pangram has no model '{self.model}' for this key. Choices: {', '.join(map(str, models))}."
            )

    def _collect_jobs(self, texts: list[str], is_resumed: bool) -> None:
        """Cache the results of the jobs of `texts`. `is_resumed` is True for jobs from an earlier call."""
        jobs: dict[str, dict[int, str]] = defaultdict(dict)
        for text in texts:
            if "job" in (entry := self._get_entry(text)):
                jobs[entry["job"]][entry["index"]] = text
        progress, done_count = Progress("waiting for Pangram", sum(map(len, jobs.values()))), 0
        for job_path, job_texts in jobs.items():
            try:
                outcomes = self._wait_for_job(job_path, progress, done_count)
            except RequestError as error:
                # An earlier job may have expired, or belong to another API key. Its texts are resubmitted.
                if not is_resumed or error.status not in (403, 404):
                    raise
                outcomes = None
            for index, text in job_texts.items():
                result = outcomes and _parse_result(outcomes.get(index))
                self._set_entry(text, {"result": result.model_dump()} if result else {})
                if outcomes is not None and not result:
                    self._failed_texts.add(text)
            done_count += len(job_texts)
            progress.reached(done_count)

    def _wait_for_job(self, job_path: str, progress: Progress, done_count: int) -> dict[int, Any]:
        """Poll until the job ends, and return the results of its successful texts by index."""
        deadline = time.monotonic() + self.timeout
        while True:
            state = self.client.fetch_json(job_path)
            if state.get("stage") in ("STAGE_SUCCESS", "STAGE_FAILED"):
                return {0: state}
            if job_path.startswith("/bulk") and state.get("status") in ("succeeded", "failed", "partial"):
                break
            if time.monotonic() > deadline:
                raise Halt(f"Pangram has not finished {job_path} after {self.timeout:g} s.")
            progress.reached(done_count + (state.get("succeeded") or 0))
            time.sleep(self.poll_interval)
        items = []
        for offset in range(0, state["total_items"], _PAGE_SIZE):
            items += self.client.fetch_json(f"{job_path}/results?offset={offset}&limit={_PAGE_SIZE}")["items"]
        return {item["index"]: item["result"] for item in items if item.get("stage") != "STAGE_FAILED"}

    def _get_entry(self, text: str) -> dict[str, Any]:
        return get_shared_cache().get([SERVICE, self.client.url, self.model, text]) or {}

    def _set_entry(self, text: str, entry: dict[str, Any]) -> None:
        get_shared_cache().put([SERVICE, self.client.url, self.model, text], entry)


def _parse_result(outcome: Any) -> Result | None:
    """Return None for a failure. It has all three fractions at zero, which must never count as human."""
    try:
        result = Result.model_validate(outcome)
    except ValidationError:
        return None
    total_fraction = result.fraction_ai + result.fraction_ai_assisted + result.fraction_human
    return result if total_fraction and outcome.get("stage") != "STAGE_FAILED" else None
