"""The user's texts, and which of the known human ones are held out."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from arena.core.errors import ArenaError
from arena.core.players.plugin_ref import get_entry_points
from arena.core.progress import emit_notice
from arena.core.seeds import derive_seed
from arena.data.clean import clean as clean_text
from arena.data.grouping import join_groups
from arena.data.load import LABELS, drop_unusable_rows, load_texts, reject_undeclared_labels, validate_labels
from arena.data.omissions import join_names
from arena.data.quotations import remove_quoted_text
from arena.data.similarity import find_duplicates
from arena.data.table import ReadOptions
from arena.eval.calibration import get_min_human_count

Texts = str | Path | pd.DataFrame | Sequence[str]
_MIN_TRAINING_COUNT = 20
_MAX_CALIBRATION_SHARE = 0.4
_DEFAULT_CALIBRATION_COUNT = 100
_MAX_OVERLAP_SHARE = 0.9
_MAX_SHARED_AI_SHARE = 0.1  # of the AI texts; a light rewrite can come out unchanged


class DetectReadOptions(ReadOptions):
    """The `read.*` settings of `arena detect`, which apply to all of its inputs.

    Args:
        keep_quotations: Score quotations, block quotes and reference lists with the rest of a text.
    """

    keep_quotations: bool = False

    optional = ("id", "label")


def read_texts(source: Texts, clean: bool, reading: DetectReadOptions) -> pd.DataFrame:
    """Return the rows of `source`. A detector scores `text`; `Unabridged` keeps the quotations."""
    return _prepare_texts(_load_rows(source, reading), clean, reading)


def read_submissions(
    source: Texts, clean: bool, reading: DetectReadOptions
) -> tuple[pd.DataFrame, list[str]]:
    """Return the `id` and `text` of each submission as given, and the texts that a detector scores.

    An unreadable file has a row with an empty text. Notices name empty, duplicate and mostly quoted texts.
    """
    table = _load_rows(source, reading)
    unreadable = pd.DataFrame({"id": table.attrs.get("unreadable_ids", []), "text": ""}, dtype=str)
    rows = pd.concat([table[["id", "text"]], unreadable], ignore_index=True)
    prepared = _prepare_texts(rows, clean, reading)
    if names := table.id[table.text.str.strip() == ""].tolist():
        emit_notice("corpus", f"Empty submissions: {join_names(names)}.")
    if names := rows.id[2 * prepared.text.str.len() < prepared.Unabridged.str.len()].tolist():
        emit_notice(
            "corpus", f"Mostly quotations or references, so only the rest is scored: {join_names(names)}."
        )
    if clusters := find_duplicates(prepared.text.tolist()):
        names = [join_names(rows.id.iloc[cluster].tolist(), " = ") for cluster in clusters]
        emit_notice("corpus", f"Duplicate or near-duplicate submissions: {join_names(names, '; ')}.")
    return rows, prepared.text.tolist()


def _prepare_texts(rows: pd.DataFrame, clean: bool, reading: DetectReadOptions) -> pd.DataFrame:
    normalize = clean_text if clean else str
    scored, unabridged = [], []
    for text in rows.text.tolist():
        authored = text if reading.keep_quotations else remove_quoted_text(text)
        unabridged.append(normalize(text))
        scored.append(unabridged[-1] if authored == text else normalize(authored))
    return rows.assign(text=pd.array(scored, str), Unabridged=pd.array(unabridged, str))


def _load_rows(source: Texts, reading: ReadOptions) -> pd.DataFrame:
    if isinstance(source, str | Path | pd.DataFrame):
        return load_texts(source, clean=False, reading=reading)
    return load_texts(pd.DataFrame({"text": list(source)}, dtype=object), clean=False)


def read_known_texts(
    human: Texts | None, ai: Texts | None, clean: bool, reading: DetectReadOptions
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the distinct known texts of each label. One labelled corpus can be given for both.

    The column `Joined` holds the group index, with near copies and mirrors joined.
    """
    are_paths = isinstance(human, str | Path) and isinstance(ai, str | Path)
    if human is not None and (
        human is ai or (are_paths and Path(str(human)).resolve() == Path(str(ai)).resolve())
    ):
        table = read_texts(human, clean, reading)
        corpus = validate_labels(table.assign(id=table.index.astype(str)), "the known texts")
        tables = [corpus[corpus.label == label] for label in LABELS]
    else:
        tables = [read_texts([] if source is None else source, clean, reading) for source in (human, ai)]
    humans, ais = map(_validate_known_texts, tables, (human, ai), LABELS, strict=True)
    if (shared_count := ais.text.isin(humans.text).sum()) > _MAX_SHARED_AI_SHARE * len(ais):
        raise ArenaError(f"{shared_count:,} of the known AI texts are among the known human ones too.")
    rows = pd.concat([humans.assign(label="human"), ais.assign(label="ai")])[["text", "group", "label"]]
    human_groups, ai_groups = np.split(join_groups(rows)[0], [len(humans)])
    return humans.assign(Joined=human_groups), ais.assign(Joined=ai_groups)


def _validate_known_texts(table: pd.DataFrame, source: Texts | None, label: str) -> pd.DataFrame:
    name = str(source) if isinstance(source, str | Path) else f"the known {label} texts"
    reject_undeclared_labels(table, name)
    rows, other = (
        drop_unusable_rows(table, name).drop_duplicates("text"),
        "ai" if label == "human" else "human",
    )
    if isinstance(source, str) and source in get_entry_points("corpus"):
        rows = rows[rows.label == label]
    if "label" in rows and (count := (rows.label == other).sum()):
        raise ArenaError(
            f"The known {label} texts include {count} labelled '{other}' by the column "
            f"'{table.attrs.get('label_column', 'label')}'. To use a file with both labels, give it as "
            f"--human and as --ai. If that column means something else: --set read.labels.VALUE={label}"
        )
    if "label" in rows and len(labels := set(rows.label) - {""}) > 1:
        raise ArenaError(
            f"The known {label} texts have several labels: {', '.join(sorted(labels)[:5])}. "
            "Say what each means, with --set read.labels.LABEL=human or =ai."
        )
    if source is not None and rows.empty:
        raise ArenaError(f"There is no text among the known {label} texts.")
    return rows


def exclude_scored_texts(
    humans: pd.DataFrame, sample: Sequence[str], fpr: float
) -> tuple[pd.DataFrame, list[str]]:
    """Drop `sample` from `humans` if nearly all of it is among them, and return a notice.

    Such an overlap is a usage error, such as passing the parent directory. A small one is the user's labels.
    """
    is_scored = humans.text.isin(sample)
    if is_scored.sum() <= _MAX_OVERLAP_SHARE * len(set(sample)):
        return humans, []
    overlap = f"{is_scored.sum():,} of the texts to check are among the known human texts"
    if (~is_scored).sum() >= get_min_human_count(fpr):
        return humans[~is_scored], [f"{overlap}, and were not counted as known."]
    return humans, [f"{overlap}. They set their own threshold, so any AI text among them can go unflagged."]


def select_calibration_rows(
    humans: pd.DataFrame, fpr: float, sample: int, learns: bool, seed: int
) -> pd.Series[bool]:
    """Select whole groups of `humans` to calibrate on. They may join the batch, so `sample` bounds them."""
    min_count = get_min_human_count(fpr)
    groups = humans.Joined
    sizes = groups.value_counts().sort_index().sample(frac=1, random_state=derive_seed(seed, "hold out"))
    target_count = (
        max(min_count, min(_MAX_CALIBRATION_SHARE * len(humans), max(_DEFAULT_CALIBRATION_COUNT, sample)))
        if learns
        else len(humans)
    )
    is_held_out = groups.isin(sizes.index[sizes.cumsum() - sizes < target_count])
    if is_held_out.sum() < min_count or (learns and (~is_held_out).sum() < _MIN_TRAINING_COUNT):
        extra = f" and {_MIN_TRAINING_COUNT} more to train on" if learns else ""
        group_clause = (
            f", in only {len(sizes)} groups that cannot be split" if len(sizes) < len(humans) else ""
        )
        min_fpr = math.ceil(100 / max(1, len(humans) - learns * _MIN_TRAINING_COUNT + 1)) / 100
        hint = (
            f" They are enough for --fpr {min_fpr:g}." if fpr < min_fpr <= 0.05 and not group_clause else ""
        )
        raise ArenaError(
            f"A false-positive rate of {fpr * 100:g}% needs {min_count:,} known human texts{extra}. "
            f"There are {len(humans):,} different ones{group_clause}.{hint}"
        )
    return is_held_out
