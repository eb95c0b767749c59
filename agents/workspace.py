"""Writes a search to the turn's workspace, where `read_searches` reads it. The game never reads it back."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from arena import Outcome, Trial
from arena.toolkit import write_json
from arena.toolkit.runs import GATE_PASSED, SentenceScore, TextRecord, TrialRecord


class Workspace:
    """The files of one search in `directory`. `records` has the trials that were written."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.records: list[TrialRecord] = []

    def write_header(self, brief: str, researcher: str, sandboxed: bool | None, target: float) -> None:
        header = {"researcher": researcher, "sandboxed": sandboxed, "target": target}
        write_json(self.directory / "search.json", header)
        (self.directory / "brief.md").write_text(brief, encoding="utf-8", errors="replace")

    def write_trial(self, record: TrialRecord) -> None:
        if not self.records:
            rows = [{"text": text.source, "p_human": text.p_human} for text in record.texts]
            write_json(self.directory / "validation.json", rows)
        candidate = record.model_dump(include={"idea", "humanizer"})
        write_json(self.directory / "candidates" / f"{record.trial:03}.json", candidate)
        self._write_result(record)
        self.records.append(record)

    def write_reflection(self, text: str) -> None:
        """Append `text` to the latest trial's reflection."""
        record = self.records[-1]
        record.reflection = f"{record.reflection}\n\n{text}" if record.reflection else text
        self._write_result(record)
        with (self.directory / "reflections.md").open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"## After trial {record.trial}\n\n{text}\n\n")

    def write_conclusion(self, conclusion: dict[str, Any]) -> None:
        write_json(self.directory / "conclusion.json", conclusion)

    def _write_result(self, record: TrialRecord) -> None:
        file = self.directory / "results" / f"{record.trial:03}.json"
        write_json(file, record.model_dump(exclude={"humanizer"}))


def create_record(trial: Trial, sources: Sequence[str]) -> TrialRecord:
    """Return what a researcher may see of `trial`. `sources` are the validation texts.

    The confirmation contributes three averages, rounded so that a strategy cannot encode a text in them.
    """
    humanizer = trial.candidate.humanizer
    record = TrialRecord(
        trial=trial.number,
        idea=trial.candidate.idea,
        humanizer=humanizer.model_dump(mode="json") if humanizer else None,
        error=trial.error,
        duplicate_of=trial.duplicate_of,
    )
    if trial.validation:
        record.p_human, record.pass_rate = trial.validation.p_human, trial.validation.pass_rate
        record.flagged_share = trial.validation.flagged_share
        record.texts = _create_text_records(trial.validation, sources)
    if trial.confirmation:
        record.confirmed_p_human = round(trial.confirmation.p_human, 2)
        record.confirmed_pass_rate = round(trial.confirmation.pass_rate, 2)
        record.confirmed_flagged_share = round(trial.confirmation.flagged_share, 2)
    return record


def convert_to_p_human(p_ai: float) -> float | None:
    return None if math.isnan(p_ai) else round(1 - float(p_ai), 4)


def _create_text_records(outcome: Outcome, sources: Sequence[str]) -> list[TextRecord]:
    records = []
    for row, rewrite in enumerate(outcome.rewrites):
        sentences = outcome.sentences[row] if outcome.sentences else []
        records.append(
            TextRecord(
                source=sources[row],
                rewrite=rewrite.attempt if rewrite.failure else rewrite.text,
                gate=rewrite.describe_failure() or GATE_PASSED,
                p_human=convert_to_p_human(outcome.scores[row]),
                sentences=[SentenceScore(text=t, p_human=convert_to_p_human(p_ai)) for t, p_ai in sentences],
            )
        )
    return records
