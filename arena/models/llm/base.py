"""Requests, replies and caching, shared by every LLM backend."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from threading import Event
from typing import Any

from arena.core.cache import get_shared_cache
from arena.core.context import get_context
from arena.core.errors import Halt
from arena.core.events import ProgressMade
from arena.core.failures import FailureLog
from arena.core.progress import Progress, emit_notice

from .name import ModelSpec

OUTAGE = "outage"  # the service was unreachable, so the text counts as missing and not as failed
REJECTED = "rejected"
OUT_OF_REASONING = "cut off while reasoning"
REASONING_ADVICE = (
    "A reasoning model needs more output tokens: add ?reasoning_tokens=N to its name, or raise N."
)
MAX_CONSECUTIVE_FAILURES = 8
_STATUS_INTERVAL = 10.0  # seconds
_END_OF_REASONING = re.compile(r"</think>|</thinking>|</reasoning>|<\|channel\|>final<\|message\|>")
_START_OF_REASONING = re.compile(r"<think>|<thinking>|<reasoning>|<\|channel\|>")


@dataclass(frozen=True)
class Request:
    """One call to an LLM.

    Args:
        prompt: The user message.
        max_tokens: The limit on the reply. The LLM's `reasoning_tokens` are added to it.
        temperature: Used by all but the providers, unless the LLM's name sets one.
        seed: Requests that differ only in their seed are sampled, and cached, separately.
        system: The system message, if any.
    """

    prompt: str
    max_tokens: int
    temperature: float = 0.7
    seed: int = 0
    system: str | None = None

    @property
    def messages(self) -> list[dict[str, str]]:
        """The system message, if any, and the user message, in the chat completion format."""
        contents = {"system": self.system} if self.system else {}
        return [
            {"role": role, "content": content.encode(errors="replace").decode()}
            for role, content in (contents | {"user": self.prompt}).items()
        ]

    @property
    def cache_key(self) -> list[Any]:
        """The fields that determine the reply. `system` is included only if it is set."""
        key = [self.prompt, self.max_tokens, self.temperature, self.seed]
        return [*key, self.system] if self.system else key


@dataclass(frozen=True)
class Reply:
    """A complete answer, or the reason why there is none.

    Args:
        text: The answer, without any reasoning. Empty after a failure.
        failure: None, or a reason such as "cut off", "refused" or `OUTAGE`.
    """

    text: str = ""
    failure: str | None = None

    @property
    def is_error(self) -> bool:
        """Whether the service was unreachable or rejected the request, so that nothing was generated."""
        return (self.failure or "").startswith((OUTAGE, REJECTED))

    @classmethod
    def from_output(cls, text: str, *, finished: bool, reasoned: bool = False) -> Reply:
        """Strip the reasoning from `text`. `reasoned` is True if reasoning came in another field."""
        *reasoning_parts, answer = _END_OF_REASONING.split(text)
        answer = answer.removesuffix("<|return|>").strip().encode(errors="replace").decode()
        has_open_tag = bool(_START_OF_REASONING.search(answer))
        reasoned = reasoned or has_open_tag or bool(reasoning_parts)
        if not finished:
            # OpenAI hides its reasoning, so a truncated reply with no text means the same.
            return cls(failure=OUT_OF_REASONING if reasoned or not answer else "cut off")
        if has_open_tag or not answer:
            return cls(failure="all reasoning" if reasoned else "empty")
        return cls(answer)


ReplyCallback = Callable[[Request, Reply], None]


class LLM(ABC):
    """A chat model, local or remote. Get one from `load_llm`."""

    batch_size = 1  # the number of requests that a caller should pass at once

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.reasoning_tokens = spec.options.reasoning_tokens
        self._has_answered, self._truncation_count, self._status_time = False, 0, 0.0

    def generate(self, requests: Sequence[Request], stop: Event | None = None) -> list[Reply]:
        """Answer the requests, from the cache where possible. Each new answer is metered and cached.

        Args:
            requests: Equal requests are sent once.
            stop: Once this is set, the requests not yet sent fail with `OUTAGE`.

        Returns:
            One reply for each request, in order.

        Raises:
            Halt: A cap is reached, or the service or the LLM's settings let no request succeed.
        """
        cache, failures = get_shared_cache(), get_context().failures or FailureLog()
        identity = self.get_identity()
        keys = {request: [identity, request.cache_key] for request in requests}
        replies: dict[Request, Reply] = {}
        for request, key in keys.items():
            if reason := failures.get_reason(key):
                replies[request] = Reply(failure=reason)
            elif text := cache.get(key):
                replies[request] = Reply(text)
        uncached = [request for request in keys if request not in replies]
        self._has_answered |= any(reply.text for reply in replies.values())
        had_answered = self._has_answered

        def store_reply(request: Request, reply: Reply) -> None:
            replies[request] = reply
            has_answered = (
                self._has_answered if self.spec.is_batch else had_answered
            )  # a batch is billed whole
            if reply.failure is None:
                cache.put(keys[request], reply.text)
                self._has_answered, self._truncation_count = True, 0
            elif reply.failure == OUT_OF_REASONING and not (has_answered and self.reasoning_tokens):
                self._count_truncation()  # attributed to the settings, until an allowance has been sufficient
            elif not reply.is_error:
                failures.add_failure(keys[request], reply.failure)

        progress = Progress("generating", len(uncached))
        for done_count in self.generate_uncached(uncached, store_reply, stop or Event()) if uncached else ():
            progress.reached(done_count)
        if any(reply.failure == OUT_OF_REASONING for reply in replies.values()):
            emit_notice("llm", f"some replies of {self.spec} were {OUT_OF_REASONING}. {REASONING_ADVICE}")
        return [replies.get(request, Reply(failure=OUTAGE)) for request in requests]

    def get_identity(self) -> Any:
        """Return the part of the cache key that identifies the model and its options."""
        spec, options = self.spec, self.spec.options
        return [str(spec), spec.base_url, options.temperature, options.effort, options.reasoning_tokens]

    @abstractmethod
    def generate_uncached(
        self, requests: Sequence[Request], on_reply: ReplyCallback, stop: Event
    ) -> Iterator[int]:
        """Call `on_reply` with each reply as soon as it exists, and periodically yield the number done."""

    def _count_truncation(self) -> None:
        self._truncation_count += 1
        if self._truncation_count >= MAX_CONSECUTIVE_FAILURES:
            self._truncation_count = 0
            raise Halt(
                f"{MAX_CONSECUTIVE_FAILURES} replies in a row of {self.spec} were {OUT_OF_REASONING}. "
                + REASONING_ADVICE
            )

    def _report_status(self, status: str, pending_count: int) -> None:
        """Report what a blocked call is waiting for, at most once in `_STATUS_INTERVAL`."""
        if time.monotonic() >= self._status_time:
            self._status_time = time.monotonic() + _STATUS_INTERVAL
            get_context().emit(ProgressMade(task=f"{status}; replies pending", done=pending_count))
