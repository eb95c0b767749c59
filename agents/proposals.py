"""Parses a model's or an agent's proposal into a prompt, substitution rules or a sandboxed strategy.

A proposal supplies only text. It cannot name a plug-in file, a model or a server.
"""

import ast
import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, PositiveFloat, TypeAdapter, ValidationError

from arena import ArenaError, Candidate, Researcher, Spec, Workload
from arena.spending import Forecast
from arena.toolkit import build
from arena.toolkit.llm import PLACEHOLDER, LLMName, forecast_calls, parse_llm_name
from arena.toolkit.sandbox import is_sandbox_available, require_sandbox

MAX_PROPOSAL_LENGTH = 20_000  # characters
_RULES_ADAPTER = TypeAdapter(dict[str, str])
_SECTION_SEPARATOR = re.compile(r"^---[ \t\r]*$", re.M)
_SYSTEM_PREFIX = "system:"


@dataclass(kw_only=True)
class ProposalSettings:
    """The settings of a player whose candidates are written as text.

    Args:
        rewriter: The model that the candidates call.
        max_calls: How many calls to the rewriter a candidate may make for each text.
        timeout: The seconds that a strategy may take without finishing a text.
        memory_mb: The memory that a strategy may use.
    """

    rewriter: LLMName | None = None
    max_calls: Annotated[int, Field(ge=1, le=20)] = 3
    timeout: PositiveFloat = 10
    memory_mb: Annotated[int, Field(ge=64)] = 512

    def list_kinds(self) -> list[str]:
        """Return the kinds of proposal that can run with these settings on this machine."""
        is_supported = {"prompt": self.rewriter is not None, "rules": True, "python": is_sandbox_available()}
        return [kind for kind in is_supported if is_supported[kind]]

    def parse_proposal(self, kind: str, body: str, idea: str) -> Candidate:
        """Return the candidate that `body` describes. Its `error` is set if `body` is malformed."""
        try:
            humanizer = self._parse_humanizer(kind, body)
            build("humanizer", humanizer)
        except (ArenaError, ValueError, SyntaxError, RecursionError, MemoryError) as error:
            reason = str(error)
            if isinstance(error, ValidationError):
                first = error.errors()[0]
                reason = ": ".join([*map(repr, first["loc"]), first["msg"]])
            return Candidate(None, idea, f"The proposal is malformed: {reason.rstrip('.')}.")
        return Candidate(humanizer, idea)

    def forecast_rewriting(self, workload: Workload) -> list[Forecast]:
        if self.rewriter is None:
            return []
        call_count = workload.texts * self.max_calls
        return [forecast_calls(self.rewriter, call_count, workload.tokens + 150, workload.tokens)]

    def _parse_humanizer(self, kind: str, body: str) -> Spec:
        if kind == "python":
            require_sandbox("A Python strategy")
        if kind not in (kinds := self.list_kinds()):
            hint = "" if self.rewriter else " (a prompt needs the setting `rewriter`)"
            raise ValueError(f"its kind must be one of {', '.join(kinds)}{hint}")
        if not body.strip() or len(body) > MAX_PROPOSAL_LENGTH:
            raise ValueError(f"it must have 1 to {MAX_PROPOSAL_LENGTH} characters")
        body.encode()  # raises UnicodeEncodeError for a lone surrogate
        if kind == "rules":
            return Spec("substitute", rules=_RULES_ADAPTER.validate_json(body))
        return self._parse_prompts(body) if kind == "prompt" else self._parse_strategy(body)

    def _parse_prompts(self, body: str) -> Spec:
        sections = [section.strip() for section in _SECTION_SEPARATOR.split(body) if section.strip()]
        system = None
        if sections and sections[0].lower().startswith(_SYSTEM_PREFIX):
            system = sections.pop(0)[len(_SYSTEM_PREFIX) :].strip()
        if not 1 <= len(sections) <= self.max_calls:
            raise ValueError(f"it must have 1 to {self.max_calls} prompts, after any system message and ---")
        prompts = [text if PLACEHOLDER in text else f"{text}\n\n{PLACEHOLDER}" for text in sections]
        steps = [{"system": system, "user": prompt} if system else prompt for prompt in prompts]
        return Spec("prompt", llm=self.rewriter, prompts=steps)

    def _parse_strategy(self, body: str) -> Spec:
        nodes = list(ast.walk(ast.parse(body, "strategy.py")))
        if not any("rewrite" in (getattr(node, "name", None), getattr(node, "id", None)) for node in nodes):
            raise ValueError("it must define rewrite(text, llm)")
        limits = {"max_calls": self.max_calls, "timeout": self.timeout, "memory_mb": self.memory_mb}
        return Spec("strategy", code=body.strip("\n") + "\n", llm=self.rewriter, **limits)


@dataclass
class Proposer(ProposalSettings, Researcher):
    """A researcher that is driven by a model.

    Args:
        llm: The model that proposes candidates. It is also the default `rewriter`.
    """

    llm: LLMName

    def __post_init__(self) -> None:
        self.rewriter = self.rewriter or self.llm
        self.needs += parse_llm_name(self.llm).needs or parse_llm_name(self.rewriter).needs
