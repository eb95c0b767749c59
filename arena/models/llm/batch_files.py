"""OpenAI's Batch file format, and the `batch:DIRECTORY` backend that exchanges such files."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from threading import Event
from typing import Any

from filelock import FileLock

from arena.core.cache import compute_digest
from arena.core.errors import Halt, redact_secrets
from arena.core.files import write_atomically
from arena.core.progress import emit_notice

from .base import LLM, OUTAGE, REJECTED, Reply, ReplyCallback, Request
from .protocols import MALFORMED_RESPONSE_ERRORS, build_body, parse_reply

_REQUEST_SUFFIX, _RESPONSE_SUFFIX = ".requests.jsonl", ".responses.jsonl"
_POLL_INTERVAL = 0.1  # seconds


class BatchDirectoryLLM(LLM):
    """Writes the requests of each call to NAME.requests.jsonl, and waits for NAME.responses.jsonl."""

    batch_size = 1000

    @property
    def directory(self) -> Path:
        return Path(self.spec.directory or "").expanduser().resolve()

    def get_identity(self) -> Any:
        return [super().get_identity(), str(self.directory)]

    def generate_uncached(
        self, requests: Sequence[Request], on_reply: ReplyCallback, stop: Event
    ) -> Iterator[int]:
        bodies = [build_body(self.spec, r, self.reasoning_tokens, send_seed=True) for r in requests]
        custom_ids = [compute_digest(body).hex()[:24] for body in bodies]
        response_files = self._submit_requests(dict(zip(custom_ids, bodies, strict=True)))
        rows = self._wait_for_rows(response_files, stop)
        replies = {key: parse_batch_row(rows[key]) for key in custom_ids if key in rows}
        # Successes first, since `on_reply` can raise for a failure.
        answered = [(r, replies[key]) for r, key in zip(requests, custom_ids, strict=True) if key in replies]
        for request, reply in sorted(answered, key=lambda pair: bool(pair[1].failure)):
            on_reply(request, reply)
        paths = {str(response_files[key]) for key, reply in replies.items() if reply.is_error}
        source = f"{', '.join(sorted(paths))} (replace those rows to retry)"
        report_failed_rows(replies, rows, source, is_fatal=not self._has_answered)
        yield len(replies)

    def _submit_requests(self, bodies: dict[str, dict[str, Any]]) -> dict[str, Path]:
        """Write the `bodies` that no request file holds yet. Return the response file of each custom_id."""
        if bodies.keys() - (response_files := self._index_requests()).keys():
            self.directory.mkdir(parents=True, exist_ok=True)
            with FileLock(self.directory / ".lock"):
                if new_ids := sorted(bodies.keys() - self._index_requests().keys()):
                    with write_atomically(
                        self.directory / (compute_digest(new_ids).hex()[:12] + _REQUEST_SUFFIX)
                    ) as path:
                        path.write_bytes(encode_batch_input({key: bodies[key] for key in new_ids}))
            response_files = self._index_requests()
        return {custom_id: response_files[custom_id] for custom_id in bodies}

    def _index_requests(self) -> dict[str, Path]:
        """Map the custom_id of every request in the directory to its response file."""
        index: dict[str, Path] = {}
        for path in sorted(self.directory.glob(f"*{_REQUEST_SUFFIX}")):
            response_file = path.with_name(path.name.removesuffix(_REQUEST_SUFFIX) + _RESPONSE_SUFFIX)
            index |= dict.fromkeys(_read_rows(path), response_file)
        return index

    def _wait_for_rows(self, response_files: dict[str, Path], stop: Event) -> dict[str, Any]:
        """Poll until every custom_id has a response row. A response file may be written in parts."""
        options, start_time, self._status_time = self.spec.options, time.monotonic(), 0.0
        rows: dict[str, Any] = {}
        while True:
            for path in set(response_files.values()):
                rows |= _read_rows(path)
            missing_ids = sorted(response_files.keys() - rows.keys())
            if not missing_ids or stop.wait(_POLL_INTERVAL):
                return rows
            path = response_files[missing_ids[0]]
            status = f"waiting for {path}"
            status += f", which has no row {missing_ids[0]}" if path.exists() else ""
            if "timeout" in options.model_fields_set and time.monotonic() - start_time > options.timeout:
                raise Halt(
                    f"Timed out after {options.timeout:g} s {status}; replies pending: {len(missing_ids):,}."
                )
            self._report_status(status, len(missing_ids))


def encode_batch_input(bodies: dict[str, dict[str, Any]]) -> bytes:
    """Return OpenAI's Batch input file for the chat completion `bodies`, which are keyed by custom_id."""
    endpoint = {"method": "POST", "url": "/v1/chat/completions"}
    rows = ({"custom_id": custom_id, **endpoint, "body": body} for custom_id, body in bodies.items())
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode(errors="replace")


def decode_batch_rows(content: bytes) -> dict[str, Any]:
    """Return the rows of a Batch file by custom_id, skipping truncated and malformed lines."""
    rows = {}
    for line in content.splitlines():
        with suppress(*MALFORMED_RESPONSE_ERRORS):
            row = json.loads(line)
            rows[row["custom_id"]] = row
    return rows


def parse_batch_row(row: Any) -> Reply:
    """Return the reply in a Batch output `row`. A valid request that failed or has no row is an outage."""
    with suppress(*MALFORMED_RESPONSE_ERRORS):
        response = row["response"]
        if response.get("status_code") in (400, 413, 422):
            return Reply(failure=f"{REJECTED}: {_format_row_error(row)}")
        return parse_reply(response["body"])
    return Reply(failure=OUTAGE)


def report_failed_rows(replies: dict[str, Reply], rows: dict[str, Any], source: str, is_fatal: bool) -> None:
    """Emit a notice for the errors among `replies`.

    Args:
        replies: The replies by custom_id.
        rows: Their output rows. The key "" may hold an error of the whole batch.
        source: The file or batch, for the message.
        is_fatal: Raise `Halt` if every row failed.
    """
    if not (failed_ids := [key for key, reply in replies.items() if reply.is_error]):
        return
    error = _format_row_error(rows.get(failed_ids[0]) or rows.get("") or {"error": "no row"})
    summary = f"{len(failed_ids)} of {len(replies)} rows failed in {source}, such as {failed_ids[0]}: {error}"
    if len(failed_ids) == len(replies) and is_fatal:
        raise Halt(summary)
    emit_notice("llm", summary)


def _format_row_error(row: dict[str, Any]) -> str:
    return redact_secrets(json.dumps(row.get("error") or row.get("response")))[:300]


def _read_rows(path: Path) -> dict[str, Any]:
    """Return the rows of the file at `path`, if it exists. It is parsed again only after it changes."""
    try:
        status = path.stat()
        return _parse_file(path, status.st_mtime_ns, status.st_size)
    except FileNotFoundError:
        return {}


@lru_cache(maxsize=256)
def _parse_file(path: Path, *cache_key: int) -> dict[str, Any]:
    rows = decode_batch_rows(path.read_bytes())
    return dict.fromkeys(rows) if path.name.endswith(_REQUEST_SUFFIX) else rows
