"""Serves a `TurnSession` to an agent in another process, inside or outside the sandbox."""

import json
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from arena import ArenaError, BudgetExhausted, Halt
from arena.toolkit import read_json, write_json
from arena.toolkit.runs import TrialRecord
from arena.toolkit.sandbox import Response, create_json_response

from .feedback import TEMPLATE_DIRECTORY, format_score, format_summary, format_trial, render_template
from .proposals import MAX_PROPOSAL_LENGTH, ProposalSettings
from .turn_session import TurnSession
from .workspace import convert_to_p_human

_MAX_IDEA_LENGTH = 80  # characters. A note's first line is the trial's title only if it fits.
_Note = Annotated[str, Field(max_length=10_000)]


class _TrialRequest(BaseModel, extra="forbid"):
    kind: str
    body: str
    note: _Note = ""


class _ScoreRequest(BaseModel, extra="forbid"):
    texts: list[Annotated[str, Field(min_length=1, max_length=MAX_PROPOSAL_LENGTH)]]


class _SubmitRequest(BaseModel, extra="forbid"):
    trial: int
    note: _Note = ""


class _RequestError(Exception):
    """The request is invalid. Only these messages reach the agent: another may quote a hidden text."""


class TurnServer:
    """Answers the commands `brief`, `trial`, `score` and `submit`.

    Connection threads queue the commands, and the game's thread runs them in `process_command`. Each trial
    and score is then logged in `journal_file`, and a new server replays that log, so a killed game resumes
    with its trials and its spent budget. The log holds requests only, never results.

    Args:
        session: The search.
        proposals: Parses the candidates.
        journal_file: Must outlive the workspace, which is emptied when a turn restarts.
        sandboxed: Selects the description of the commands.
    """

    COMMANDS = ("brief", "trial", "score", "submit")

    def __init__(
        self, session: TurnSession, proposals: ProposalSettings, journal_file: Path, sandboxed: bool
    ) -> None:
        self._session, self._proposals, self._journal_file = session, proposals, journal_file
        self._sandboxed, self._kinds = sandboxed, proposals.list_kinds()
        self._usage = render_template(
            TEMPLATE_DIRECTORY / "commands.txt",
            sandboxed=sandboxed,
            prefix="" if sandboxed else "arena turn ",
            run="" if sandboxed else "RUN ",
        )
        self._pending: queue.SimpleQueue[tuple[str, dict[str, Any], Future[Response]]] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._is_trial_running = False
        self._journal: list[tuple[str, dict[str, Any]]] = []
        for command, arguments in read_json(journal_file) if journal_file.is_file() else []:
            self._execute_command(command, arguments)

    def close(self) -> None:
        """Answer every waiting and later command with the status 410."""
        self._closed.set()

    @contextmanager
    def respond(self, path: str, headers: dict[str, str], arguments: dict[str, Any]) -> Iterator[Response]:
        """Yield the reply to one command. `brief` is answered at once, even while a trial runs."""
        command, reply = path.removeprefix("/"), Future[Response]()
        if command == "brief" and not self._session.move:
            reply.set_result(_create_response(*self.get_brief()))
        else:
            self._pending.put((command, arguments, reply))
        while not reply.done() and not self._closed.is_set():
            with suppress(TimeoutError):
                reply.result(timeout=0.1)
        yield reply.result() if reply.done() else Response.refusal("The turn is over.", HTTPStatus.GONE)

    def process_command(self, timeout: float) -> bool:
        """Run the next command. Return False if none arrives within `timeout` seconds."""
        try:
            command, arguments, reply = self._pending.get(timeout=timeout)
        except queue.Empty:
            return False
        entry_count = len(self._journal)
        response = self._execute_command(command, arguments)
        if len(self._journal) > entry_count:
            write_json(self._journal_file, self._journal)
        reply.set_result(response)
        return True

    def get_brief(self) -> tuple[str, dict[str, Any]]:
        """Return the brief and the state of the search, as text and as data."""
        session, records = self._session, list(self._session.workspace.records)
        sections = [session.brief.strip(), self._usage.strip()]
        if records:
            sections += ["## The validation texts", format_trial(records[0])]
        sections.append("## Trials so far")
        for record in records:
            sections.append(
                format_summary(record) + (f"\nNote: {record.reflection}" if record.reflection else "")
            )
        sections.append(self._format_budget())
        if self._is_trial_running:
            sections.append("A trial is running. Repeat its command to wait for the result.")
        data = {
            "round": session.turn.round,
            "brief": session.brief,
            "target": session.target,
            "kinds": self._kinds,
            "texts": [text.model_dump() for text in records[0].texts] if records else [],
            "trials": [_dump_trial(record, exclude={"texts"}) for record in records],
            "trial_running": self._is_trial_running,
        }
        return "\n\n".join(sections), data | self._get_budget()

    def _execute_command(self, command: str, arguments: dict[str, Any]) -> Response:
        try:
            match command:
                case "trial":
                    return self._run_trial(_parse_request(_TrialRequest, arguments))
                case "score":
                    return self._score_texts(_parse_request(_ScoreRequest, arguments))
                case "submit":
                    return self._submit_trial(_parse_request(_SubmitRequest, arguments))
                case "stop" if not self._sandboxed:  # sent by `Environment.close`
                    raise Halt("The external agent closed the game.")
            raise _RequestError(f"The commands are {', '.join(self.COMMANDS)}.")
        except _RequestError as error:
            return Response.refusal(str(error))

    def _run_trial(self, request: _TrialRequest) -> Response:
        session, note = self._session, request.note.strip()
        idea, _, reflection = note.partition("\n")
        if not 0 < len(idea) <= _MAX_IDEA_LENGTH:
            idea, reflection = request.kind, note
        candidate = self._proposals.parse_proposal(request.kind, request.body, idea.strip())
        try:
            trial = session.find_trial(candidate)
            if trial is None:
                session.require_trial_budget()
        except ArenaError as error:
            raise _RequestError(f"{error} No trial was charged.") from error
        is_duplicate = trial is not None
        if trial is None:
            self._is_trial_running = True
            trial = session.run_trial(candidate)
            self._is_trial_running = False
            self._journal.append(("trial", request.model_dump()))
            session.add_reflection(reflection.strip())
        if trial.error:
            raise _RequestError(f"The candidate cannot run: {trial.error} No trial was charged.")
        record, has_won = session.workspace.records[trial.number], session.is_winner(trial)
        remarks = ["This candidate has run before, so no trial was charged."] if is_duplicate else []
        remarks += [f"Trial {trial.number} wins."] if has_won else []
        text = "\n\n".join([format_trial(record), *remarks, self._format_budget()])
        data = _dump_trial(record) | {"won": has_won, "duplicate": is_duplicate}
        return _create_response(text, data | self._get_budget())

    def _score_texts(self, request: _ScoreRequest) -> Response:
        queries_before = self._session.queries_left
        try:
            scores = list(map(convert_to_p_human, self._session.score_texts(request.texts)))
        except BudgetExhausted as error:
            raise _RequestError(error) from error
        if self._session.queries_left < queries_before:
            self._journal.append(("score", request.model_dump()))
        text = "\n".join([*(format_score(score, digits=4) for score in scores), self._format_budget()])
        return _create_response(text, {"p_human": scores} | self._get_budget())

    def _submit_trial(self, request: _SubmitRequest) -> Response:
        session = self._session
        if request.trial not in (indexes := [trial.number for trial in session.trials if not trial.error]):
            raise _RequestError(f"There is no trial {request.trial} to submit. The trials are {indexes}.")
        # The sandboxed agent is a researcher, and `autoresearch` plays no empty move if a trial did better.
        index = request.trial or (session.select_best_trial().number if self._sandboxed else 0)
        if note := request.note.strip():
            session.add_reflection(f"On submitting trial {index}: {note}")
        session.submit("submitted", index)
        self._journal.append(("submit", request.model_dump()))
        record = session.workspace.records[index]
        return _create_response(f"Submitted. {format_summary(record)}", _dump_trial(record, {"texts"}))

    def _get_budget(self) -> dict[str, int]:
        return {"trials_left": self._session.trials_left, "queries_left": self._session.queries_left}

    def _format_budget(self) -> str:
        return "Budget left: {trials_left} trials, {queries_left} queries.".format(**self._get_budget())


def _parse_request[T: BaseModel](model: type[T], arguments: dict[str, Any]) -> T:
    """Validate `arguments` as JSON, which also rejects lone surrogates."""
    try:
        return model.model_validate_json(json.dumps(arguments))
    except ValidationError as error:
        first = error.errors()[0]
        raise _RequestError(
            f"Invalid {'.'.join(map(str, first['loc'])) or 'request'}: {first['msg']}."
        ) from error


def _dump_trial(record: TrialRecord, exclude: set[str] | None = None) -> dict[str, Any]:
    """Omit `humanizer`, whose settings name the rewriter's directory or server."""
    return record.model_dump(exclude={"humanizer", *(exclude or ())}) | {"candidate": record.candidate}


def _create_response(text: str, data: dict[str, Any]) -> Response:
    return create_json_response({"text": text, "data": data})
