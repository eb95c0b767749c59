"""Formats briefs and trial results as text for a researcher."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Template, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from arena import ArenaError
from arena.toolkit.runs import GATE_PASSED, TextRecord, TrialRecord

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_MAX_EXCERPT_TEXTS = 15


def load_template(file: Path) -> Template:
    """Compile the Jinja template in `file`. It may come from someone else's run, so it is sandboxed."""
    try:
        return _compile_template(file.read_text(encoding="utf-8-sig"))
    except (TemplateError, ValueError) as error:
        raise ArenaError(f"The template {file} is invalid: {error}") from error


@cache
def _compile_template(source: str) -> Template:
    return SandboxedEnvironment(trim_blocks=True, keep_trailing_newline=True).from_string(source)


def render_template(file: Path, **values: Any) -> str:
    try:
        return load_template(file).render(values)
    except TemplateError as error:
        raise ArenaError(f"Cannot render the template {file}: {error}") from error


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def format_summary(trial: TrialRecord) -> str:
    """Return one line with the figures of `trial`."""
    name = f"Trial {trial.trial} ({truncate_text(trial.idea, 200)})"
    if trial.error:
        return f"{name} did not run, and cost no trial: {truncate_text(trial.error, 300)}"
    if trial.duplicate_of is not None:
        return f"{name} repeats trial {trial.duplicate_of}, and cost no trial."
    summary = (
        f"{name}: mean P(human) {trial.p_human:.2f}, {trial.flagged_share:.0%} flagged, "
        f"{trial.pass_rate:.0%} passed the gate."
    )
    if trial.confirmed_p_human is not None:
        summary += (
            f" Confirmation: mean P(human) {trial.confirmed_p_human:.2f}, "
            f"{trial.confirmed_flagged_share:.0%} flagged, {trial.confirmed_pass_rate:.0%} passed the gate."
        )
    return summary


def format_trial(trial: TrialRecord) -> str:
    """Return the figures of `trial`, and every validation text with its sentence scores or rejection."""
    return "\n\n".join(
        [format_summary(trial), *(_format_text(*entry) for entry in enumerate(trial.texts, 1))]
    )


def format_trial_excerpt(trial: TrialRecord, text_count: int, max_length: int) -> str:
    """Return a bounded version of `format_trial`.

    It has the `text_count` best and worst accepted rewrites, truncated to `max_length` characters, and the
    rejected rewrites with their reasons, truncated to half as many.
    """
    if not trial.texts or trial.duplicate_of is not None:
        return format_summary(trial)
    entries = sorted(enumerate(trial.texts, 1), key=lambda entry: entry[1].p_human or 0, reverse=True)
    accepted = [entry for entry in entries if entry[1].gate == GATE_PASSED]
    if len(accepted) > text_count:
        del accepted[text_count - text_count // 2 : len(accepted) - text_count // 2]
    rejected = [entry for entry in entries if entry[1].gate != GATE_PASSED][:_MAX_EXCERPT_TEXTS]
    scores = " ".join(format_score(text.p_human) for text in trial.texts[:_MAX_EXCERPT_TEXTS])
    excerpts = [truncate_text(_format_text(*entry), max_length) for entry in accepted]
    excerpts += [truncate_text(_format_text(*entry), max_length // 2) for entry in rejected]
    return "\n".join([format_summary(trial), f"P(human) by text: {scores}", *excerpts])


def format_score(p_human: float | None, digits: int = 2) -> str:
    return "unscored" if p_human is None else f"{p_human:.{digits}f}"


def _format_text(index: int, text: TextRecord) -> str:
    heading = f"Text {index}, P(human) {format_score(text.p_human)}"
    if text.gate != GATE_PASSED:
        return f"{heading}, rejected: {text.gate}" + (f"\n  {text.rewrite}" if text.rewrite else "")
    lines = [f"  [{format_score(sentence.p_human)}] {sentence.text}" for sentence in text.sentences]
    return "\n".join([heading, *(lines or [f"  {text.rewrite}"])])
