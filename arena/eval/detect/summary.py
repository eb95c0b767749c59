"""The file's AI share, and the summary that `--json` prints."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaln

from arena.core.arrays import Floats
from arena.core.outcomes import compute_wilson_interval
from arena.core.players.detector import Caution, Share
from arena.core.seeds import shuffle_texts
from arena.data.similarity import find_duplicates
from arena.eval.prevalence import estimate_ai_share
from arena.eval.release import Release

_UNUSUAL_SAMPLE_SIZE = 10  # ids named for each unusual group
_MIN_SHARE_COUNT = 5  # texts; the share of fewer would read as certainty about a person


def estimate_file_share(
    rows: pd.DataFrame, human: Floats, ai: Floats | None, release: Release, mislabelled_count: int
) -> Share:
    """Estimate the AI share of the distinct `rows`, from the held-out scores of known `human` and `ai` texts.

    Unusual texts count as human at the low end, and as AI at the high end. The low end also allows that the
    `mislabelled_count` known texts that were dropped from `human` are human.
    """
    rows = rows[rows.score.notna()].drop_duplicates("text")
    # Under a caution, the known humans do not represent the file's.
    if release.caution or not len(human) or len(rows) < _MIN_SHARE_COUNT:
        return Share(np.nan, np.nan, np.nan)
    rows = rows.drop(
        rows.index[[row for cluster in find_duplicates(rows.text.tolist()) for row in cluster[1:]]]
    )
    scores, is_unusual = rows.score.to_numpy(copy=True), (rows.verdict == "unusual").to_numpy()
    false_flag_count = int((human >= release.get_threshold("document")).sum())
    levels = (np.arange(is_unusual.sum()) + 0.5) / max(1, int(is_unusual.sum()))
    scores[is_unusual] = np.quantile(human, levels * (1 - false_flag_count / len(human)))
    value, low, high = estimate_ai_share(human, scores, ai)
    if np.isnan(value):
        return Share(value, low, high)
    # The low end is above 0 if and only if there are more flags than chance explains.
    flag_count = int(rows.flagged.sum())
    surplus = flag_count - _bound_false_flags(
        len(rows), false_flag_count + mislabelled_count, len(human) + mislabelled_count
    )
    if surplus > 0:
        low = max(low, surplus / len(rows))
        value = max(value, low, flag_count / len(rows) - (release.fpr or 0))
    elif low:
        value, low, high = min(value, flag_count / len(rows)), 0.0, 1.0
    return Share(value, low, min(1.0, max(high, value) + is_unusual.mean()))


def _bound_false_flags(text_count: int, flagged_count: int, known_count: int) -> int:
    """Return the beta-binomial 99th percentile of the flags among `text_count` humans.

    The threshold flags `flagged_count` of `known_count` exchangeable ones.
    """
    flags, alpha, beta = np.arange(text_count + 1), flagged_count + 1, known_count - flagged_count + 1e-9
    log_combinations = -np.log(text_count + 1) - betaln(flags + 1, text_count - flags + 1)
    log_masses = log_combinations + betaln(flags + alpha, text_count - flags + beta) - betaln(alpha, beta)
    return int(np.searchsorted(np.exp(log_masses).cumsum(), 0.99))


def build_summary(
    rows: pd.DataFrame, threshold: float, share: Share, caution: Caution | None
) -> dict[str, Any]:
    scored_count, flag_count = int(rows.score.notna().sum()), int(rows.flagged.sum())
    low, high = (
        compute_wilson_interval(flag_count / scored_count, scored_count) if scored_count else (np.nan, np.nan)
    )
    statistics = {
        "threshold": threshold,
        "flagged_low": low,
        "flagged_high": high,
        "ai_share": share.value,
        "ai_share_low": share.low,
        "ai_share_high": share.high,
    }
    unusual = rows[rows.verdict == "unusual"]
    groups: list[dict[str, Any]] = [
        {
            "marks": marks,
            "texts": len(members),
            "look_at": members.id[sorted(shuffle_texts(list(members.index))[:_UNUSUAL_SAMPLE_SIZE])].tolist(),
        }
        for marks, members in unusual.groupby("marks")
    ]
    return {
        "texts": len(rows),
        "scored": scored_count,
        "flagged": flag_count,
        "unusual": len(unusual),
        "unscored": len(rows) - scored_count,
        "unusual_groups": sorted(groups, key=lambda group: -group["texts"]),
        "caution": caution and caution.reason,
        "withheld": bool(np.isinf(threshold)),
    } | {key: float(value) if np.isfinite(value) else None for key, value in statistics.items()}
