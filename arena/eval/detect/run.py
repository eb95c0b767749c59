"""Trains and adapts a detector, calibrates its threshold and gives each text a verdict."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from arena.core.arrays import Floats
from arena.core.context import get_context, use_context
from arena.core.errors import ArenaError
from arena.core.events import Event, Notice
from arena.core.meter import Caps, Meter, approve_forecasts
from arena.core.players.detector import Caution, Detector, ShareEstimator
from arena.core.players.object_adapters import ObjectRegistrar, scope_object_players
from arena.core.players.plugin_ref import get_default_player
from arena.core.players.registry import DetectorSpec, Spec, build, wrap_plugin_errors
from arena.core.progress import emit_notice
from arena.core.seeds import derive_seed, shuffle_texts
from arena.core.settings import ProperFraction, Settings, set_dotted_key, validate
from arena.core.text import CHARACTERS_PER_TOKEN, count_words, is_english
from arena.data.omissions import join_names
from arena.eval.calibration import get_min_human_count
from arena.eval.metrics import compute_auc
from arena.eval.release import Release
from arena.eval.training import train

from .inputs import (
    DetectReadOptions,
    Texts,
    exclude_scored_texts,
    read_known_texts,
    read_submissions,
    read_texts,
    select_calibration_rows,
)
from .passages import build_passage_table
from .summary import build_summary, estimate_file_share

_RESAMPLE_COUNT = 1000
_MAX_SCORED_AI_COUNT = 300  # known AI texts, which are scored to check the labels
_MIN_KNOWN_AI_RECALL = 0.8  # with less, a low score does not suggest that a known AI text is mislabelled


class Options(Settings):
    detector: DetectorSpec
    fpr: ProperFraction = 0.01
    seed: int = 0
    clean: bool = True
    read: DetectReadOptions = DetectReadOptions()
    budget: Caps = Caps()


class _Split(NamedTuple):
    """`human` and `ai` are for training. The scores of the `calibration` humans set the threshold."""

    human: list[str]
    ai: list[str]
    calibration: list[str]


@dataclass(frozen=True)
class Detection:
    rows: pd.DataFrame  # id, score, flagged, verdict, an unusual text's marks, and the text as it was given
    summary: dict[str, Any]
    passages: pd.DataFrame  # indexed by the text's row in `rows`


@scope_object_players()
def run_detection(
    texts: Texts,
    human: Texts | None,
    ai: Texts | None,
    adapt_on: Texts | None,
    detector: Any,
    fpr: float | None,
    settings: Mapping[str, Any] | None,
    passage_scope: Literal["all", "flagged", "none"],
) -> Detection:
    """Implement `arena.detect`. `passage_scope` selects the texts whose passages are scored."""
    options = _parse_options(detector, fpr, settings)
    name = options.detector.label
    with _collect_corpus_notices() as notices:
        rows, cleaned = read_submissions(texts, options.clean, options.read)
        humans, ais = read_known_texts(human, ai, options.clean, options.read)
        others = None if adapt_on is None else read_texts(adapt_on, options.clean, options.read).text.tolist()
    player: Detector = build("detector", options.detector, derive_seed(options.seed, "detect"))
    _validate_inputs(player, options, human is not None, ai is not None, adapt_on is not None)

    def is_scorable(text: str) -> bool:
        return count_words(text[:2000]) >= player.min_words and bool(text.strip())

    scorable = [text if is_scorable(text) else None for text in cleaned]
    if not (sample := [text for text in scorable if text]) and not rows.text.str.strip().any():
        raise ArenaError("There is no text to score.")
    batch = sample if others is None else list(filter(is_scorable, others))
    if leaked := player.trained_on(humans.Unabridged.tolist()):
        notices.append(f"{len(leaked):,} known human texts are left out, as '{name}' was trained on them.")
        humans = humans[~humans.Unabridged.isin(leaked)]
    humans, overlap_notices = exclude_scored_texts(humans, sample, options.fpr)
    notices += overlap_notices
    split = _split_known_texts(player, humans, ais, len(sample), options)
    _reject_swapped_labels(humans.text.tolist(), split.ai)

    meter = Meter(options.budget.usd, options.budget.tokens)
    token_count = sum(map(len, sample)) / max(1, len(sample)) / CHARACTERS_PER_TOKEN
    forecasts = player.forecast(len(sample) + len(split.calibration), token_count)
    if estimate := approve_forecasts(forecasts, meter):
        emit_notice("cost", estimate)
    with use_context(meter=meter), wrap_plugin_errors("detector", name, "run"):
        known = pd.concat([humans, ais])
        groups = dict(zip(known.text, known.Joined, strict=True))
        train(player, split.human, split.ai, _mix_in_held_out(batch, sample, split), groups=groups)
        release, calibration = _calibrate_detector(name, player, split.calibration, options.fpr)
        mislabelled = set(split.calibration) - set(calibration)
        if isinstance(player, ShareEstimator):
            rows = rows.assign(score=np.nan, flagged=False, verdict="unscored", marks=None)
            summary = build_summary(rows, np.nan, player.share(sample, _RESAMPLE_COUNT), None)
        else:
            free_ai = [] if forecasts else shuffle_texts(ais.text.tolist())[:_MAX_SCORED_AI_COUNT]
            rows, summary = _assign_verdicts(release, rows, scorable, split, calibration, free_ai)
            mislabelled |= _find_mislabelled_ai(release, calibration, free_ai)
        is_selected = {"all": rows.score.notna(), "flagged": rows.flagged, "none": rows.flagged & False}
        passages, unlocalised = build_passage_table(release, rows[is_selected[passage_scope]], scorable)

    if calibration:
        source = str(human) if isinstance(human, str | Path) else "the known human texts"
        summary |= {"fpr": release.fpr or options.fpr, "calibration": source}
    for label, table, verdict in (
        ("human", humans, "AI text, so they do not set the threshold"),
        ("ai", ais, "human text"),
    ):
        ids = summary[f"mislabelled_{label}"] = table.id[table.text.isin(mislabelled)].tolist()
        if ids:
            notices.append(
                f"Check the labels of these --{label} texts. They score like {verdict}: {join_names(ids)}."
            )
    if unlocalised:
        notices.append(f"Flagged as a whole, with no passage that stands out: {join_names(unlocalised)}.")
    summary |= {"detector": name, "usd": meter.spent.usd, "min_words": player.min_words, "notices": notices}
    return Detection(rows, summary, passages)


@contextmanager
def _collect_corpus_notices() -> Iterator[list[str]]:
    """Redirect the readers' notices about rows and files into the yielded list."""
    emit, notices = get_context().emit, list[str]()

    def filter_event(event: Event) -> None:
        if not (isinstance(event, Notice) and event.topic == "corpus"):
            emit(event)
        elif event.text not in notices:
            notices.append(event.text)

    with use_context(emit=filter_event):
        yield notices


def _parse_options(detector: Any, fpr: float | None, settings: Mapping[str, Any] | None) -> Options:
    registrar = ObjectRegistrar()
    tree = {"detector": registrar.as_data(get_default_player("detector") if detector is None else detector)}
    for key, value in (settings or {}).items():
        set_dotted_key(tree, key, registrar.as_data(value))
    return validate(Options, tree if fpr is None else tree | {"fpr": fpr}, "detect")


def _get_training_labels(player: Detector) -> tuple[str, ...]:
    return player.labels if player.capabilities.fit else ()


def _validate_inputs(
    player: Detector, options: Options, has_human: bool, has_ai: bool, has_batch: bool
) -> None:
    """Raise if `player` lacks an input that it needs, and emit a notice for each that it ignores."""
    name, has_fpr = options.detector.label, "fpr" in options.model_fields_set
    if not has_human and (has_fpr or not player.own_threshold):
        cause = "--fpr" if has_fpr else f"'{name}'"
        hint = "" if has_fpr else " For English, --detector general needs none."
        raise ArenaError(
            f"{cause} needs known human texts of the same kind as yours: pass --human FILE.{hint}"
        )
    uses_ai = "ai" in _get_training_labels(player)
    if uses_ai and not has_ai and not player.capabilities.adapt:
        raise ArenaError(f"'{name}' learns from labelled AI text: pass --ai FILE.")
    if has_ai and not uses_ai:
        emit_notice("unused", f"'{name}' does not learn from labelled AI text.")
    if has_batch and not player.capabilities.adapt:
        emit_notice("unused", f"'{name}' does not adapt, so the texts to adapt on change nothing.")


def _reject_swapped_labels(human: list[str], ai: list[str]) -> None:
    """Check the labels with the frozen `general`, since a detector that learns would learn the swap."""
    if not (human and ai and is_english(human)):
        return
    general: Detector = build("detector", Spec("general"))
    human_rate, ai_rate = (
        np.mean(np.asarray(general.score(shuffle_texts(texts)[:_MAX_SCORED_AI_COUNT])) >= 0.5)
        for texts in (human, ai)
    )
    if human_rate > 0.5 and ai_rate < human_rate / 2:
        raise ArenaError(
            f"--human and --ai seem to be swapped: 'general' flags {human_rate:.0%} of the known human texts "
            f"and {ai_rate:.0%} of the known AI ones."
        )


def _split_known_texts(
    player: Detector, humans: pd.DataFrame, ais: pd.DataFrame, sample_size: int, options: Options
) -> _Split:
    labels, calibration = _get_training_labels(player), humans[:0]
    if len(humans) and player.units:
        needs_holdout = "human" in labels and not player.cross_fitted
        calibration = humans[
            select_calibration_rows(humans, options.fpr, sample_size, needs_holdout, options.seed)
        ]
    if not player.cross_fitted:
        # Training on a held-out text's mirror would raise that text's score, and with it the threshold.
        humans, ais = humans.drop(calibration.index), ais[~ais.Joined.isin(calibration.Joined)]
    human, ai = (
        list(table.text) if label in labels else [] for label, table in (("human", humans), ("ai", ais))
    )
    return _Split(human, ai, list(calibration.text))


def _mix_in_held_out(batch: list[str], sample: list[str], split: _Split) -> list[str]:
    """Add held-out humans to `batch` in the same proportion as `sample`, so the two stay exchangeable."""
    members, held_out = set(batch), shuffle_texts(sorted(set(split.calibration) - set(split.human)))
    count = round(len(held_out) * sum(text in members for text in sample) / max(1, len(sample)))
    return shuffle_texts(list(members.union(held_out[:count])))


def _calibrate_detector(
    name: str, player: Detector, humans: list[str], fpr: float
) -> tuple[Release, list[str]]:
    """Return the release, and those of `humans` that are not mislabelled and so set its threshold."""
    mislabelled = player.find_mislabelled(humans)
    calibration = [text for text in humans if text not in mislabelled]
    if mislabelled and len(calibration) < get_min_human_count(fpr):
        fpr = 1 / (len(calibration) + 1)
    return Release(name, player, calibration, [], fpr if calibration else None), calibration


def _assign_verdicts(
    release: Release,
    rows: pd.DataFrame,
    texts: list[str | None],
    split: _Split,
    calibration: list[str],
    known_ai: list[str],
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return `rows` with the scores and verdicts of `texts`, and the summary."""
    player, threshold, scores = (
        release.detector,
        release.get_threshold("document"),
        release.score_texts(texts),
    )
    human_scores, ai_scores = (
        side[~np.isnan(side)] for side in map(release.score_texts, (calibration, known_ai))
    )
    is_unsupervised = player.capabilities.adapt and not split.ai
    _check_score_direction(release, human_scores, ai_scores, is_unsupervised)
    flagged = release.flag_texts(texts)
    marks = np.array([reason and reason.marks for reason in release.find_unusual(texts)], object)
    verdicts = np.select(
        [np.isnan(scores), flagged, pd.notna(marks)], ["unscored", "flagged", "unusual"], "not flagged"
    )
    rows = rows.assign(score=scores, flagged=flagged, verdict=verdicts, marks=marks)
    share = estimate_file_share(
        rows.assign(text=np.array(texts, object)),
        human_scores,
        ai_scores if player.cross_fitted or not split.ai else None,
        release,
        len(split.calibration) - len(calibration),
    )
    if is_unsupervised and share.low == 0:
        share = share._replace(high=1.0)  # finding nothing may mean that it learnt nothing
    summary = build_summary(rows, threshold, share, release.caution)
    if calibration:
        summary["calibration_texts"] = len(human_scores)
        summary["calibration_flagged"] = int(release.flag_texts(calibration).sum())
    return rows, summary


def _check_score_direction(release: Release, human: Floats, ai: Floats, is_unsupervised: bool) -> None:
    """Raise if the known `ai` scores are significantly lower. An unsupervised detector gets a caution."""
    if not (len(human) and len(ai)):
        return
    auc = compute_auc(human, ai)
    if auc >= 0.5 - 3 * np.sqrt((1 / len(human) + 1 / len(ai)) / 12):
        return
    problem = f"'{release.name}' scores the known AI texts below the known human ones (AUC {auc:.2f})."
    if not is_unsupervised:
        raise ArenaError(
            f"{problem} Scores must be higher for AI: reverse them, "
            "or check that --human and --ai are not swapped."
        )
    floor, reason = release.caution or (-np.inf, "")
    reason = f"{reason} {problem} It found no such text in the file, so its flags mean little."
    release.caution = Caution(floor, reason.lstrip())


def _find_mislabelled_ai(release: Release, human: list[str], ai: list[str]) -> set[str]:
    """Return those of `ai` that score below the median of `human`, if nearly all the others are flagged."""
    if not (human and ai) or release.flag_texts(ai).mean() < _MIN_KNOWN_AI_RECALL:
        return set()
    is_low = release.score_texts(ai) < np.nanmedian(release.score_texts(human))
    return {ai[index] for index in np.flatnonzero(is_low)}
