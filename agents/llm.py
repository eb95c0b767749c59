"""An LLM as the researcher: it reads the results so far, proposes candidates, and reflects."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from markdown_it import MarkdownIt
from pydantic import Field, PositiveInt

from arena import Candidate, Halt, Lab, Trial, Workload
from arena.spending import Forecast
from arena.toolkit import derive_seed, emit_notice
from arena.toolkit.llm import OUTAGE, PLACEHOLDER, REASONING_ADVICE, Reply, Request, forecast_calls, load_llm

from .feedback import format_summary, format_trial_excerpt, truncate_text
from .proposals import Proposer
from .workspace import create_record

_KINDS_BY_LANGUAGE = {"json": "rules", "py": "python", "text": "prompt", "txt": "prompt", "": "prompt"}
_FENCE_LINE = re.compile(r"^ *```", re.M)
_SUMMARY_COUNT = 8  # of the best trials, and of the latest
_REFLECTION_COUNT = 3
_MAX_CONSECUTIVE_FAILURES = 3
_TYPICAL_CONTEXT_TOKENS = 5000
_PROPOSE_TASK = """\
# Your task

First analyse the results so far. Then propose {count} new candidates. Give each as one line that states the
idea, followed by a fenced block that is marked with its kind, as in the brief."""
_REFLECT_TASK = (
    "# Your task\n\nIn three sentences: what did the latest trials show, and what should be tried next?"
)


class Proposal(NamedTuple):
    """A fenced block of a reply, with the line of prose before it (`idea`) and any earlier prose."""

    kind: str
    body: str
    idea: str
    analysis: str


@dataclass
class LLMResearcher(Proposer):
    """An LLM proposes prompts, rules and, where the sandbox works, Python strategies.

    At each step it reads the brief, the eight best and eight latest trials, the last step's sentence scores,
    rejected rewrites and tracebacks, and its last three reflections, so its context does not grow. Three
    consecutive failed replies end the turn, or stop the game if no reply has succeeded.

    Args:
        candidates: How many it proposes in each step.
        max_tokens: The cap on the reply that holds a step's proposals.
        llm: The model that proposes.
        rewriter: The model that runs its prompts and strategies. By default it is `llm`.
        max_calls, timeout, memory_mb: As for the `strategy` humanizer.
    """

    candidates: Annotated[int, Field(ge=1, le=10)] = 3
    max_tokens: PositiveInt = 2000

    needs = ("an LLM",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._reflections: list[str] = []
        self._failures: list[str] = []
        self._has_replied = False
        self._analysis = ""
        self._step_start_index = 1

    def propose(self, lab: Lab) -> Sequence[Candidate]:
        if len(self._failures) >= _MAX_CONSECUTIVE_FAILURES:
            problem = f"replies kept failing ({self._failures[-1]}). {REASONING_ADVICE}"
            if not self._has_replied:  # the settings are at fault, so this is no win for the detector
                raise Halt(f"The researcher's {problem}")
            emit_notice("researcher", f"a turn was given up, as its {problem}")
            return []
        reply = self._generate_reply(lab, _PROPOSE_TASK.format(count=self.candidates), self.max_tokens)
        self._failures = [*self._failures, reply.failure] if reply.failure else []
        self._has_replied |= not reply.failure
        self._step_start_index = len(lab.trials)
        if not (proposals := extract_proposals(reply.text)[: self.candidates]):
            problem = f"failed: {reply.failure}" if reply.failure else "has no fenced candidate"
            return [Candidate(None, "no proposal", f"The reply {problem}.")]
        self._analysis = truncate_text(proposals[0].analysis, 2000)
        return list(map(self._create_candidate, proposals))

    def reflect(self, lab: Lab) -> str:
        reflection = truncate_text(self._generate_reply(lab, _REFLECT_TASK, self.max_tokens).text, 1000)
        self._reflections = [*self._reflections, reflection][-_REFLECTION_COUNT:]
        analysis, self._analysis = self._analysis, ""
        return "\n\n".join(filter(None, [reflection, analysis and f"Analysis before proposing: {analysis}"]))

    def forecast(self, workload: Workload) -> list[Forecast]:
        call_count = 2 * -(-workload.trials // self.candidates)
        research = forecast_calls(self.llm, call_count, _TYPICAL_CONTEXT_TOKENS, self.max_tokens / 2)
        return [research, *self.forecast_rewriting(workload)]

    def _create_candidate(self, proposal: Proposal) -> Candidate:
        idea = truncate_text(proposal.idea or proposal.kind, 200)
        if len(_FENCE_LINE.findall(proposal.body)) % 2:  # the inner block's closing fence closed the outer
            return Candidate(None, idea, "The proposal contains a code fence. Enclose it in four backticks.")
        return self.parse_proposal(proposal.kind, proposal.body, idea)

    def _generate_reply(self, lab: Lab, task: str, max_tokens: int) -> Reply:
        seed = derive_seed(self.seed, len(lab.trials))
        request = Request(f"{self._format_context(lab)}\n\n{task}", max_tokens, seed=seed)
        [reply] = load_llm(self.llm).generate([request])
        if reply.failure == OUTAGE:
            raise Halt(f"The researcher's model, {self.llm}, cannot be reached.")
        return reply

    def _format_context(self, lab: Lab) -> str:
        """Return the brief and the results, in a size that does not grow with the number of trials."""
        records = [create_record(trial, lab.texts) for trial in lab.trials]
        ranked = sorted(filter(_is_scored_candidate, lab.trials), key=lambda trial: -trial.merit)
        summarized = {trial.number for trial in [*ranked[:_SUMMARY_COUNT], *lab.trials[-_SUMMARY_COUNT:]]}
        sections = {
            "The texts as they are": format_trial_excerpt(records[0], text_count=4, max_length=800),
            "Trials": "\n".join(format_summary(records[index]) for index in sorted(summarized)),
            "The best candidate": ranked and truncate_text(records[ranked[0].number].candidate, 1500),
            "The latest trials": "\n\n".join(
                f"Trial {record.trial} was:\n{truncate_text(record.candidate, 1500)}\n"
                + format_trial_excerpt(record, text_count=2, max_length=800)
                for record in records[self._step_start_index :][-self.candidates :]
            ),
            "Your reflections": "\n\n".join(filter(None, self._reflections)),
        }
        formatted = [f"# {title}\n\n{text}" for title, text in sections.items() if text]
        return "\n\n".join([lab.brief.strip(), *formatted])


def extract_proposals(reply: str) -> list[Proposal]:
    """Return the fenced blocks of the Markdown `reply`, at any indentation and in any list or quotation.

    A block without a kind is a prompt if it has the placeholder, and otherwise a quoted example.
    """
    proposals: list[Proposal] = []
    prose: list[str] = []
    for token in MarkdownIt("commonmark").disable(["code", "html_block", "lheading"]).parse(reply):
        language = [*token.info.lower().split(), ""][0]
        kind = _KINDS_BY_LANGUAGE.get(language, language)
        if token.type == "inline":
            prose += token.content.splitlines()
        elif token.type != "fence":
            continue
        elif language in ("markdown", "md"):
            proposals += extract_proposals(token.content)
        elif kind != "prompt" or language == "prompt" or PLACEHOLDER in token.content:
            idea = prose.pop().strip("#*: ") if prose else ""
            proposals.append(Proposal(kind, token.content, idea, "\n".join(prose)))
            prose = []
    return proposals


def _is_scored_candidate(trial: Trial) -> bool:
    return trial.number > 0 and trial.validation is not None and trial.duplicate_of is None
