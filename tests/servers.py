"""Loopback servers that speak the services' own protocols."""

import json
import math
import re
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from urllib.parse import parse_qs, urlsplit


@dataclass
class Raw:
    """A response sent as it is. A status of 0 closes the connection."""

    status: int
    body: object = None
    headers: dict = field(default_factory=dict)


@dataclass
class Stream(Raw):
    """Its body yields pieces of text, each sent as it comes. A piece that is None closes the connection."""


@dataclass
class Answer:
    text: str | None
    finished: bool = True
    refused: bool = False
    reasoning: str | None = None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        content = self.rfile.read(int(headers.get("content-length", 0)))
        if headers.get("content-type", "").startswith("multipart/"):  # the body becomes the uploaded file
            form = message_from_bytes(f"content-type: {headers['content-type']}\n\n".encode() + content)
            body = next(part for part in form.walk() if part.get_filename()).get_payload(decode=True).decode()
        else:
            body = json.loads(content or "null")
        with self.server.lock:
            self.server.requests.append(
                {"method": self.command, "path": self.path, "headers": headers, "body": body}
            )
        raw = self.server.build_response(self.command, self.path, headers, body)
        if not raw.status:
            self.close_connection = True
            return
        if isinstance(raw, Stream):
            self.send_stream(raw)
            return
        content = (raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode()
        self.send_response(raw.status)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(content),
            **raw.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST

    def send_stream(self, raw):
        self.send_response(raw.status)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for piece in chain(raw.body, [""]):
            if piece is None:
                self.close_connection = True
                return
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece.encode()), piece.encode()))

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests, self.lock = f"http://127.0.0.1:{self.server_port}", [], threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class ChatServer(Server):
    """Anthropic's Messages and OpenAI's chat completions, with their Batch APIs. A token is a word.

    A system message is written to the prompt cache at its first use, and read from it afterwards.
    """

    def __init__(self):
        super().__init__()
        self.answer = lambda prompt: prompt  # text, an Answer or a Raw
        self.latency = self.active_count = self.peak = self.tokens = 0
        self.thinking_tokens = 0  # spent before each answer
        self.quota, self.quota_window = math.inf, 60  # requests per window, and its length in seconds
        self.drops_response = lambda path: False  # after the request was processed and billed
        self.billed_tokens = Counter()  # by price class
        self.files, self.batches, self.batches_finish = {}, {}, True
        self.rate_limit_count, self._window_counts, self._cached_prefixes = 0, Counter(), set()

    def name(self, model="model", backend="openai", options=""):
        return f"{backend}:{model}@{self.url}{'/v1' * (backend == 'openai')}{options and '?' + options}"

    @property
    def prompts(self):
        return [request["body"]["messages"][-1]["content"] for request in self.requests]

    def compute_bill(self, input_price, output_price):
        """Return the bill in dollars at list prices per million tokens, without the batch discount."""
        tokens = self.billed_tokens
        input_tokens = tokens["input"] + 0.1 * tokens["read"] + 1.25 * tokens["write"]
        return (input_tokens * input_price + tokens["output"] * output_price) / 1e6

    def build_response(self, method, path, headers, body):
        if path.startswith("/v1/messages/batches"):
            response = self._serve_anthropic_batches(method, urlsplit(path).path.split("/")[4:], body)
        elif path.startswith(("/v1/files", "/v1/batches")):
            response = self._serve_openai_batches(method, urlsplit(path).path.split("/")[2:], body)
        else:
            response = self._check_quota() or self._generate_response(path, body)
        return Raw(0) if response.status == 200 and self.drops_response(f"{method} {path}") else response

    def _check_quota(self):
        window, elapsed = divmod(time.monotonic(), self.quota_window)
        with self.lock:
            self._window_counts[window] += 1
            if self._window_counts[window] <= self.quota:
                return None
            self.rate_limit_count += 1
        return Raw(429, {"error": {"type": "rate_limit_error"}}, {"retry-after": self.quota_window - elapsed})

    def _generate_response(self, path, body):
        with self.lock:
            self.active_count += 1
            self.peak = max(self.peak, self.active_count)
        time.sleep(self.latency)
        messages = body.get("messages") or body["input"]
        prompt = messages[-1]["content"]
        answer = self.answer(prompt)
        answer = Answer(answer) if isinstance(answer, str) else answer
        with self.lock:
            self.active_count -= 1
            if isinstance(answer, Raw):
                return answer
            usage = Counter(input=len(prompt.split()), output=len((answer.text or "").split()))
            if self.thinking_tokens:
                limit = body.get("max_tokens") or body["max_completion_tokens"]
                if self.thinking_tokens + usage["output"] > limit:
                    answer = Answer(None, finished=False, reasoning="Hmm")
                usage["output"] = min(limit, self.thinking_tokens + usage["output"])
            if system := str(body.get("system") or "".join(m["content"] for m in messages[:-1])):
                usage["read" if system in self._cached_prefixes else "write"] = len(system.split())
                self._cached_prefixes.add(system)
            self.tokens += usage.total()
            self.billed_tokens += usage
        if path == "/v1/messages":
            return build_message(answer, usage, stream=body.get("stream"))
        return build_completion(answer, usage) if path == "/v1/chat/completions" else Raw(404, {"error": {}})

    def _serve_openai_batches(self, method, path, body):
        match method, path:
            case "POST", ["files"]:
                self.files[file_id := f"file-{len(self.files)}"] = body
                return Raw(200, {"id": file_id})
            case "GET", ["files", file_id, "content"]:
                return Raw(200, self.files[file_id])
            case "POST", ["batches"]:
                batch_id, outputs = f"batch-{len(self.batches)}", defaultdict(str)
                for row in map(json.loads, reversed(self.files[body["input_file_id"]].splitlines())):
                    raw = self._generate_response(row["url"], row["body"])
                    output = {"custom_id": row["custom_id"], "error": None}
                    output["response"] = {"status_code": raw.status, "body": raw.body}
                    outputs["output_file_id" if raw.status == 200 else "error_file_id"] += (
                        json.dumps(output) + "\n"
                    )
                self.files |= {f"{batch_id}-{field}": content for field, content in outputs.items()}
                self.batches[batch_id] = body | {"id": batch_id} | {f: f"{batch_id}-{f}" for f in outputs}
                return Raw(200, body | {"id": batch_id, "status": "validating"})
            case "GET", ["batches"]:
                return Raw(200, {"data": list(reversed(self.batches.values())), "has_more": False})
            case "GET", ["batches", batch_id] if batch_id in self.batches:
                status = "completed" if self.batches_finish else "in_progress"
                return Raw(200, self.batches[batch_id] | {"status": status})
        return Raw(404, {"error": {}})

    def _serve_anthropic_batches(self, method, path, body):
        match method, path:
            case "POST", []:
                batch_id, lines = f"msgbatch_{len(self.batches)}", []
                for row in reversed(body["requests"]):
                    assert re.fullmatch(r"[\w-]{1,64}", row["custom_id"])
                    raw = self._generate_response("/v1/messages", row["params"])
                    result = {"type": "succeeded", "message": raw.body}
                    result = result if raw.status == 200 else {"type": "errored", "error": raw.body}
                    lines.append(json.dumps({"custom_id": row["custom_id"], "result": result}) + "\n")
                self.files[batch_id] = "".join(lines)
                self.batches[batch_id] = {
                    "id": batch_id,
                    "request_counts": {"processing": len(lines), "errored": 0},
                }
                return Raw(200, self.batches[batch_id])
            case "GET", []:
                return Raw(200, {"data": list(reversed(self.batches.values())), "has_more": False})
            case "GET", [batch_id] if batch_id in self.batches:
                status = "ended" if self.batches_finish else "in_progress"
                return Raw(200, self.batches[batch_id] | {"processing_status": status})
            case "GET", [batch_id, "results"]:
                return Raw(200, self.files[batch_id], {"content-type": "application/binary"})
        return Raw(404, {"error": {}})


def build_message(answer, usage, stream):
    blocks = [{"type": "thinking", "thinking": answer.reasoning, "signature": ""}] if answer.reasoning else []
    blocks += [{"type": "text", "text": answer.text}] if answer.text is not None else []
    stop = "refusal" if answer.refused else "end_turn" if answer.finished else "max_tokens"
    body = {"id": "msg_1", "type": "message", "role": "assistant", "content": blocks, "stop_reason": stop}
    input_counts = {
        "input_tokens": usage["input"],
        "cache_read_input_tokens": usage["read"],
        "cache_creation_input_tokens": usage["write"],
    }
    output_counts = {"output_tokens": usage["output"]}
    if not stream:
        return Raw(200, body | {"usage": input_counts | output_counts})
    events = [
        {"type": "message_start", "message": body | {"usage": input_counts | {"output_tokens": 1}}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": answer.text}},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": output_counts},
        {"type": "message_stop"},
    ]
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Raw(200, text, {"content-type": "text/event-stream"})


def build_completion(answer, usage):
    message = {"role": "assistant", "content": answer.text, "reasoning": answer.reasoning}
    choice = {
        "index": 0,
        "message": message | {"refusal": "No." if answer.refused else None},
        "finish_reason": "stop" if answer.finished else "length",
    }
    counts = {
        "prompt_tokens": usage["input"] + usage["read"] + usage["write"],
        "prompt_tokens_details": {"cached_tokens": usage["read"], "cache_write_tokens": usage["write"]},
        "completion_tokens": usage["output"],
    }
    return Raw(200, {"id": "c1", "object": "chat.completion", "choices": [choice], "usage": counts})


class PangramServer(Server):
    """Tasks and bulk jobs, each unfinished at its first poll. `faults` are answered first, once each.

    `accepted_faults` replace the responses to submissions that were accepted and billed.
    """

    key, models = "pangram-secret", ("default", "pangram-4")

    def __init__(self):
        super().__init__()
        self.fractions = lambda text: (1.0, 0.0, 0.0)  # AI, assisted, human; None for a failure
        self.version, self.faults, self.jobs, self.polled = "4.0", [], {}, set()
        self.accepted_faults, self.jobs_by_key = [], {}

    @property
    def billed(self):
        return [text for texts in self.jobs.values() for text in texts]

    def build_result(self, text):
        fractions, words = self.fractions(text), text.split()
        names = ("fraction_ai", "fraction_ai_assisted", "fraction_human")
        body = dict(zip(names, fractions or (0.0, 0.0, 0.0), strict=True)) | {
            "text": text,
            "version": self.version,
        }
        if not fractions:
            return body | {"stage": "STAGE_FAILED", "headline": "Could not analyse", "windows": []}
        return body | {
            "stage": "STAGE_SUCCESS",
            "windows": [
                {"ai_assistance_score": score, "text": " ".join(half)}
                for score, half in zip(
                    fractions, (words[: len(words) // 2], words[len(words) // 2 :]), strict=False
                )
            ],
        }

    def build_response(self, method, path, headers, body):
        if headers.get("x-api-key") != self.key:
            return Raw(401, {"detail": f"Bad key {headers.get('x-api-key')}"})
        for fault in self.faults:
            if fault[0] in (method, len(self.jobs)) and (fault[0] == "GET") == (method == "GET"):
                self.faults.remove(fault)
                return fault[1]
        url = urlsplit(path)
        _, kind, name, view = (url.path + "//").split("/")[:4]
        if kind == "models":
            return Raw(200, {"models": self.models})
        if method == "POST":
            if body.get("model") not in self.models:
                return Raw(422, {"detail": "Unknown model"})
            texts = [body["text"]] if kind == "task" else [item["text"] for item in body["items"]]
            if sum(math.ceil(len(text.split()) / 100) for text in texts) > 1000:
                return Raw(400, {})
            name = f"job{len(self.jobs)}"
            if kind == "bulk":  # only this endpoint honours the key
                if "idempotency-key" not in headers:
                    return Raw(422, {"detail": "Idempotency-Key is required"})
                name = self.jobs_by_key.setdefault(headers["idempotency-key"], name)
            if self.jobs.setdefault(name, texts) != texts:
                return Raw(409, {})
            if self.accepted_faults:
                return self.accepted_faults.pop()
            return (
                Raw(200, {"task_id": name})
                if kind == "task"
                else Raw(202, {"bulk_id": name, "status": "queued"})
            )
        if name not in self.jobs:
            return Raw(404, {})
        texts, running = self.jobs[name], name not in self.polled
        self.polled.add(name)
        if kind == "task":
            return Raw(
                200,
                {"task_id": name, "stage": "STAGE_PREPROCESSING"} if running else self.build_result(texts[0]),
            )
        if view != "results":
            return Raw(
                200,
                {"status": "running" if running else "partial", "total_items": len(texts), "succeeded": 0},
            )
        start, limit = (int(parse_qs(url.query)[key][0]) for key in ("offset", "limit"))
        page = {"items": [], "failed_items": [], "total_items": len(texts)}
        for index in reversed(range(start, min(start + limit, len(texts)))):
            result = self.build_result(texts[index])
            item = {"index": index, "id": str(index), "stage": result.pop("stage")}
            failed = item["stage"] == "STAGE_FAILED"
            page["failed_items" if failed else "items"].append(item if failed else item | {"result": result})
        return Raw(200, page)
