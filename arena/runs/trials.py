"""The stored record of a search: typed models, and the reader of its workspace files."""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from arena.core.errors import ArenaError

GATE_PASSED = "passed"
_REFLECTION_HEADING = re.compile(r"^## After trial (\d+)\n", re.M)


class SentenceScore(BaseModel):
    """The oracle's P(human) for one sentence, scored alone."""

    text: str
    p_human: float | None


class TextRecord(BaseModel):
    """One validation text in one trial.

    Attributes:
        source: The text before rewriting.
        rewrite: The candidate's output, even if the gate rejected it. None if there was none, or if the gate
            rejected it in a run of format 1 or 2.
        gate: `passed`, or the reason for the rejection.
        p_human: The score of the text that was played, which after a rejection is the source.
        sentences: The scores of the played text's sentences. Empty if they were not requested.
    """

    source: str
    rewrite: str | None = None
    gate: str = GATE_PASSED
    p_human: float | None = None
    sentences: list[SentenceScore] = Field(default_factory=list)


class TrialRecord(BaseModel):
    """One candidate and its results. A figure that was not measured or not stored is None.

    Attributes:
        trial: Its index. Trial 0 is the unchanged text.
        idea: The researcher's short description.
        humanizer: The candidate, as a player's name and settings.
        p_human, pass_rate, flagged_share: On the validation texts.
        confirmed_p_human, confirmed_pass_rate, confirmed_flagged_share: On the confirmation texts.
        error: Why the candidate could not run. Such a trial is not charged to the budget.
        duplicate_of: The earlier trial whose candidate this repeats. It is not charged either.
        reflection: The researcher's analysis or note.
        texts: The validation texts.
    """

    trial: int
    idea: str = ""
    humanizer: dict[str, Any] | None = None
    p_human: float | None = None
    pass_rate: float | None = None
    flagged_share: float | None = None
    confirmed_p_human: float | None = None
    confirmed_pass_rate: float | None = None
    confirmed_flagged_share: float | None = None
    error: str | None = None
    duplicate_of: int | None = None
    reflection: str | None = None
    texts: list[TextRecord] = Field(default_factory=list)

    @property
    def candidate(self) -> str:
        """The candidate as text: its prompts, its source code, or its settings as JSON."""
        settings = self.humanizer or {}
        if prompts := settings.get("prompts"):
            return _format_prompts(prompts)
        if code := settings.get("code"):
            return str(code)
        return json.dumps(settings.get("rules", settings), ensure_ascii=False) if settings else ""


class SearchRecord(BaseModel):
    """One search.

    Attributes:
        name: Its directory, relative to the turn's workspace: "." or an inner evader's subdirectory.
        brief: The task that the researcher was given.
        researcher: The researcher's name. None in runs of format 1 and 2.
        sandboxed: True for the sandboxed coding agent and False for an external agent. None for a researcher
            that runs in Arena's process.
        target: The mean P(human) that wins.
        stopped: Why the search ended, or None if it has not.
        winner_index: The index of the trial that was played.
        trials: In order of index.
    """

    name: str = "."
    brief: str = ""
    researcher: str | None = None
    sandboxed: bool | None = None
    target: float | None = None
    stopped: str | None = None
    winner_index: int | None = None
    trials: list[TrialRecord] = Field(default_factory=list)

    @property
    def winner(self) -> TrialRecord | None:
        return next((trial for trial in self.trials if trial.trial == self.winner_index), None)


def read_searches(workspace_directory: Path) -> list[SearchRecord]:
    """Return the searches under `workspace_directory`, outermost first, including unfinished ones."""
    directories = sorted(
        file.parent for file in workspace_directory.rglob("brief.md") if _is_search_directory(file.parent)
    )
    try:
        return [_read_search(directory, workspace_directory) for directory in directories]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ArenaError(f"A search in {workspace_directory} is damaged: {error}") from error


def _format_prompts(prompts: list[Any]) -> str:
    """Join the steps by `---`, with each system message before the first step that uses it."""
    sections, system = [], None
    for step in ({"user": prompt} if isinstance(prompt, str) else prompt for prompt in prompts):
        if step.get("system") != system:
            system = step.get("system")
            sections.append(f"System: {system or ''}")
        sections.append(step["user"])
    return "\n---\n".join(sections)


def _is_search_directory(directory: Path) -> bool:
    """A plug-in evader can write a `brief.md` for its own purposes."""
    return any((directory / name).is_file() for name in ("search.json", "validation.json", "conclusion.json"))


def _read_search(directory: Path, workspace_directory: Path) -> SearchRecord:
    conclusion = _read_json(directory / "conclusion.json", {})
    sources = [row["text"] for row in _read_json(directory / "validation.json", [])]
    reflections = _read_reflections(directory / "reflections.md")
    trials = [_read_trial(file, sources, reflections) for file in directory.glob("results/[0-9]*.json")]
    return SearchRecord(
        **_read_json(directory / "search.json", {}),
        name=directory.relative_to(workspace_directory).as_posix(),
        brief=(directory / "brief.md").read_text(encoding="utf-8"),
        stopped=conclusion.get("stopped"),
        winner_index=(conclusion.get("best") or {}).get("trial"),
        trials=sorted(trials, key=lambda trial: trial.trial),
    )


def _read_trial(file: Path, sources: list[str], reflections: dict[int, str]) -> TrialRecord:
    """Formats 1 and 2 stored the sources and reflections apart, and the source as a rejected `rewrite`."""
    fields = _read_json(file.parents[1] / "candidates" / file.name, {}) | _read_json(file, {})
    fields.setdefault("reflection", reflections.get(fields["trial"]))
    if (idea := fields.get("idea", "")).endswith("...") and (fields["reflection"] or "").startswith(
        idea[:-3]
    ):
        fields["idea"] = (fields.get("humanizer") or {}).get("name", "")  # it only repeated the reflection
    for text, source in zip(fields["texts"], sources, strict=False):
        text.setdefault("source", source)
        if text["gate"] != GATE_PASSED and text["rewrite"] == source:
            text["rewrite"] = None
    return TrialRecord.model_validate(fields)


def _read_reflections(file: Path) -> dict[int, str]:
    _, *parts = _REFLECTION_HEADING.split(file.read_text(encoding="utf-8") if file.is_file() else "")
    return {int(index): text.strip() for index, text in zip(parts[::2], parts[1::2], strict=True)}


def _read_json(file: Path, default: Any) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else default
