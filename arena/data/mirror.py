"""Makes the AI side of a corpus: an LLM's version of each human text."""

import json
import tomllib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from arena.core.cache import compute_digest
from arena.core.context import use_context
from arena.core.errors import ArenaError, Halt, make_unknown_name_error
from arena.core.files import acquire_write_lock, append_jsonl, read_json, read_jsonl, write_json
from arena.core.meter import Caps, Meter, approve_forecasts
from arena.core.seeds import derive_seed
from arena.core.settings import Settings, validate_dotted_settings
from arena.core.text import CHARACTERS_PER_TOKEN, extract_content_stems, is_english, split_words
from arena.models.llm import OUTAGE, REASONING_ADVICE, forecast_calls, load_llm, run_pipeline
from arena.models.llm.base import REJECTED
from arena.models.llm.name import parse_llm_name

from .clean import clean
from .load import load_corpus
from .screening import MIN_CONTENT_KEPT, get_rejection_reason
from .table import ReadOptions

Row = dict[str, Any]


@dataclass(frozen=True)
class Method:
    """How a mirror is made."""

    prompts: Sequence[str]
    temperature: float
    min_cap: int = 0  # on a reply, in tokens; a long text gets more
    any_length: bool = False  # whether a mirror may be much longer or shorter than its source


_METHOD_TABLES = tomllib.loads(Path(__file__).with_name("mirror_methods.toml").read_text(encoding="utf-8"))
METHODS = {name: Method(**table) for name, table in _METHOD_TABLES.items()}
_KEEP_LANGUAGE = "Write in the language of the text below, not in English. "
_FIRST_BATCH_SIZE = 8  # until one mirror is kept, so that wrong settings cost little
_MAX_CONSECUTIVE_FAILURES, _MAX_CONSECUTIVE_REJECTS = (
    8,
    64,
)  # texts in a row with no finished reply, and with no mirror


class _Options(Settings):
    read: ReadOptions = ReadOptions()
    budget: Caps = Caps()


@dataclass
class MirrorCounts:
    """The progress of one generator's mirrors.

    Args:
        target_count: How many mirrors the file can have in the end.
        kept: How many it has.
        rejected: The number of rejected outputs for each reason.
        estimate: The cost in words, if the LLM is paid for.
    """

    target_count: int
    kept: int
    rejected: Counter[str]
    estimate: str | None


def mirror(
    source: str | Path | pd.DataFrame,
    out: str | Path,
    llm: str,
    *,
    method: str = "three-call",
    limit: int | None = None,
    seed: int = 0,
    batch: int = 64,
    ai_only: bool = False,
    settings: Mapping[str, Any] | None = None,
    progress: Callable[[MirrorCounts], None] = lambda counts: None,
) -> MirrorCounts:
    """Have an LLM write its own version of each human text, and save them as a corpus.

    Every batch is saved as it ends. Call it again to continue, or to add another LLM's mirrors.

    Args:
        source: A file, a directory, a corpus's name or a table. Only its human texts are read.
        out: The JSON Lines corpus to write or continue.
        llm: The LLM's name.
        method: "three-call", which is the paper's, or "paraphrase".
        limit: Stop once `out` has this many mirrors by this LLM.
        seed: Decides the order of the texts, and the sampling.
        batch: How many texts are generated and saved together.
        ai_only: Leave the human texts out of `out`.
        settings: `read.*` and `budget.*`.
        progress: Is called after each batch.

    Returns:
        The counts of kept and rejected outputs.

    Raises:
        Halt: A cap is reached, or the LLM gives nothing usable. What is saved stays.
    """
    out = Path(out)
    generator = Path(parse_llm_name(llm).model).name
    if method not in METHODS:
        raise make_unknown_name_error("method", method, METHODS)
    if out.suffix != ".jsonl":
        raise ArenaError(f"Mirrors are written as JSON Lines: give {out} the suffix .jsonl.")
    rejects_path = out.with_suffix(".rejected.jsonl")
    if out.exists() and not rejects_path.exists():
        raise ArenaError(
            f"{out} exists, and has no {rejects_path.name} to continue from. Choose another file."
        )
    options = validate_dotted_settings(_Options, settings, "this command")
    humans = _load_human_rows(source, options.read, seed=derive_seed(seed, generator))
    meter = Meter(options.budget.usd, options.budget.tokens)
    method_spec = METHODS[method]
    if not is_english([row["text"] for row in humans]):
        method_spec = replace(
            method_spec, prompts=tuple(_KEEP_LANGUAGE + prompt for prompt in method_spec.prompts)
        )
    token_count = sum(len(row["text"].encode()) for row in humans) / len(humans) / CHARACTERS_PER_TOKEN
    token_count = max(token_count, method_spec.min_cap / 3)
    call_count = len(method_spec.prompts) * min(limit or len(humans), len(humans))
    estimate = approve_forecasts([forecast_calls(llm, call_count, token_count + 50, token_count)], meter)
    out.parent.mkdir(parents=True, exist_ok=True)
    with acquire_write_lock(out.with_name(f".{out.name}.lock"), of=out), use_context(meter=meter):
        saved, failed = read_jsonl(out), read_jsonl(rejects_path)
        _restore_row_ids(humans, saved)
        _check_same_source(humans, saved, out)
        _check_same_model(generator, f"{parse_llm_name(llm).model} with the method {method}", out, saved)
        attempt = _compute_hash([load_llm(llm).get_identity(), method, seed])
        pending, reasons = _list_pending_rows(humans, saved, failed, generator, attempt)
        kept = sum(row.get("generator") == generator for row in saved)
        counts = MirrorCounts(min(limit or len(humans), kept + len(pending)), kept, reasons, estimate)
        saved_ids = {row["id"] for row in saved}
        sources = [] if ai_only else [row for row in humans if row["id"] not in saved_ids]
        consecutive_rejects: list[Row] = []  # the outputs since the last mirror
        progress(counts)
        while pending and counts.kept < counts.target_count:
            # Near the limit, ask for little more than the remaining count.
            count = min(
                batch if counts.kept > kept else _FIRST_BATCH_SIZE,
                batch,
                2 * (counts.target_count - counts.kept),
            )
            if parse_llm_name(llm).is_batch:
                count = counts.target_count - counts.kept
            rows, pending = pending[:count], pending[count:]
            accepted, rejected = _mirror_rows(rows, llm, generator, method_spec, seed, ai_only)
            accepted, consecutive_rejects = (
                accepted[: counts.target_count - counts.kept],
                [] if accepted else consecutive_rejects + rejected,
            )
            append_jsonl(
                rejects_path,
                [row | {"attempt": attempt if _is_final(row, accepted) else None} for row in rejected],
            )
            append_jsonl(out, sources + accepted)
            sources = []
            counts.kept += len(accepted)
            counts.rejected.update(row["reason"] for row in rejected)
            counts.target_count = min(counts.target_count, counts.kept + len(pending))
            progress(counts)
            _check_consecutive_failures(
                consecutive_rejects, llm, rejects_path, is_last=not pending and not counts.kept
            )
    return counts


def _compute_hash(value: Any) -> str:
    return compute_digest(value).hex()[:12]


def _list_pending_rows(
    humans: list[Row], saved: list[Row], failed: list[Row], generator: str, attempt: str
) -> tuple[list[Row], Counter[str]]:
    """Return the rows to mirror, untried ones first, and the rejection counts for `attempt`."""
    done, tried = {row["id"] for row in saved}, {(row["id"], row.get("source_hash")) for row in failed}
    final = {
        (row["id"], row["source_hash"]): row["reason"] for row in failed if row.get("attempt") == attempt
    }
    keyed = [((f"{row['id']}/{generator}", _compute_hash(row["text"])), row) for row in humans]
    keyed = sorted((pair for pair in keyed if pair[0][0] not in done), key=lambda pair: pair[0] in tried)
    return [row for key, row in keyed if key not in final], Counter(
        final[key] for key, _ in keyed if key in final
    )


def _is_final(rejected: Row, accepted: list[Row]) -> bool:
    """Whether the text is at fault. A failed call counts only if others in its batch made mirrors."""
    return bool(rejected["text"] or accepted) and not rejected["reason"].startswith((OUTAGE, REJECTED))


def _check_consecutive_failures(
    consecutive_rejects: list[Row], llm: str, rejects_path: Path, is_last: bool
) -> None:
    failed = not any(row["text"] for row in consecutive_rejects[-_MAX_CONSECUTIVE_FAILURES:])
    if consecutive_rejects and (
        (failed and is_last)
        or len(consecutive_rejects) >= (_MAX_CONSECUTIVE_FAILURES if failed else _MAX_CONSECUTIVE_REJECTS)
    ):
        reason = Counter(row["reason"] for row in consecutive_rejects).most_common(1)[0][0]
        advice = REASONING_ADVICE if failed and reason.startswith("cut off") else f"See {rejects_path}."
        raise Halt(
            f"{parse_llm_name(llm)} made no mirror of {len(consecutive_rejects)} texts in a row "
            f"(mostly: {reason}). {advice}"
        )


def _load_human_rows(source: str | Path | pd.DataFrame, reading: ReadOptions, seed: int) -> list[Row]:
    """Return the human rows shuffled, so that a limit takes an even sample."""
    corpus = load_corpus(source, reading=reading, default_label="human")
    humans = corpus[corpus.label == "human"].drop(columns="generator", errors="ignore")
    if humans.empty:
        raise ArenaError("The source has no human text to mirror.")
    return list(json.loads(humans.sample(frac=1, random_state=seed).to_json(orient="records")))


def _restore_row_ids(humans: list[Row], saved: list[Row]) -> None:
    """A source without ids is numbered by row. A text that has moved keeps the id that it was saved with."""
    ids = defaultdict(list)
    for row in saved:
        if row["label"] == "human" and row["id"].startswith("row-"):
            ids[clean(row["text"])].append(row["id"])
    moved = {name for row in humans for name in ids.get(row["text"], ())}
    for row in (row for row in humans if row["id"].startswith("row-")):
        name = row["id"]
        if saved_ids := ids.get(row["text"]):
            name = saved_ids.pop(saved_ids.index(name) if name in saved_ids else 0)
        elif name in moved:  # a new text at that position
            name = f"{name}-{_compute_hash(row['text'])}"
        row.update(id=name, group=name if row["group"] == row["id"] else row["group"])


def _check_same_source(humans: list[Row], saved: list[Row], out: Path) -> None:
    """An id that now names another text would pair mirrors with the wrong human."""
    texts = {row["id"]: row["text"] for row in humans}
    hashes, saved_ids = set(map(_compute_hash, texts.values())), {row["id"] for row in saved}
    for row in saved:
        name = row["id"].rpartition("/")[0] if row["label"] == "ai" else row["id"]
        if name not in texts:
            differs = row.get("source_hash") in hashes  # its text now has another id
        elif row["label"] == "human":
            differs = row["text"] != texts[name] and clean(row["text"]) != texts[name]
        elif "source_hash" in row:
            differs = row["source_hash"] != _compute_hash(texts[name])
        else:  # 0.2.0 kept no hash, but its screening ensured that a mirror shares its source's content
            content = extract_content_stems(split_words(texts[name]))
            shared = content & extract_content_stems(split_words(row["text"]))
            differs = name not in saved_ids and len(shared) < MIN_CONTENT_KEPT / 2 * len(content)
        if differs:
            raise ArenaError(
                f"{out} was made from another source: its text '{name}' differs. Choose another file; cached "
                "replies are not paid for again. A source with an `id` column may grow and change order."
            )


def _check_same_model(generator: str, model: str, out: Path, rows: list[Row]) -> None:
    """A generator's name is short, and must stand for one model and one method."""
    file = out.with_name(f".{out.name}.makers.json")
    models = read_json(file) if file.exists() else {}
    if models.get(generator, model) != model and any(row.get("generator") == generator for row in rows):
        raise ArenaError(f"In {out}, '{generator}' stands for {models[generator]}. Choose another file.")
    write_json(file, models | {generator: model})


def _mirror_rows(
    rows: list[Row], llm: str, generator: str, method: Method, seed: int, ai_only: bool
) -> tuple[list[Row], list[Row]]:
    """Return the mirrors and the rejected outputs. A row stored without its source has `source_hash`."""
    texts = [row["text"] for row in rows]
    replies = run_pipeline(
        load_llm(llm),
        method.prompts,
        texts,
        temperature=method.temperature,
        seed=seed,
        min_cap=method.min_cap,
    )
    accepted, rejected = [], []
    for row, reply in zip(rows, replies, strict=True):
        text, source = clean(reply.text), {"source_hash": _compute_hash(row["text"])}
        output = row | {"id": f"{row['id']}/{generator}", "text": text, "label": "ai", "generator": generator}
        if reason := reply.failure or get_rejection_reason(row["text"], text, any_length=method.any_length):
            rejected.append(output | source | {"reason": reason})
        else:
            accepted.append(output | source if ai_only else output)
    return accepted, rejected
