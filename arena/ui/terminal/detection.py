"""Formats the summary of `arena detect` as sentences."""

from collections.abc import Mapping
from typing import Any

from .formatters import format_count, format_percent

_MAX_GROUP_COUNT = 5
LABELLING_ADVICE = "Verify who wrote the texts named, add them to --human or --ai, and run again."


def format_summary(summary: Mapping[Any, Any], lists_groups: bool = True) -> list[str]:
    """Return the sentences of `summary`. Without `lists_groups`, the unusual texts are only counted."""
    has_threshold, lines = summary["threshold"] is not None, [_format_flag_count(summary)]
    if summary["unscored"] and (has_threshold or summary["withheld"]):
        cause = f"under {summary['min_words']} words" if summary["min_words"] else "empty, or given no score"
        lines.append(f"Unscored: {format_count(summary['unscored'], 'more text')} (unreadable, or {cause}).")
    lines += summary["notices"]
    if summary["unusual"]:
        count = format_count(summary["unusual"], "text")
        lines.append(f"Unusual: {count}, outside what the known texts cover, and not flagged.")
        lines += _format_groups(summary["unusual_groups"]) if lists_groups else []
    if summary["caution"]:
        lines.append(summary["caution"])
    elif "calibration_texts" in summary:
        total, flagged = summary["calibration_texts"], summary["calibration_flagged"]
        lines.append(
            f"The threshold was set for {summary['fpr'] * 100:.3g}% false positives on {total:,} held-out "
            f"texts of {summary['calibration']}, and flags {flagged} of them "
            f"({format_percent(flagged / total)}). That rate holds only for human writing of the same kind."
        )
        if excluded_count := len(summary["mislabelled_human"]):
            rate = format_percent((flagged + excluded_count) / (total + excluded_count))
            lines.append(f"If the --human texts named above are human after all, that rate is {rate}.")
    elif has_threshold:
        lines.append("The threshold is the detector's own. Pass --human to measure its false positives.")
    lines.append(_format_share(summary, has_threshold))
    if summary["usd"]:
        lines.append(f"Paid ${summary['usd']:,.2f}.")
    if has_threshold:
        lines.append("A flag is statistical evidence about a text. It is not proof about a person.")
    return lines


def _format_interval(low: float, high: float) -> str:
    return f"95% interval {format_percent(low)} to {format_percent(high)}"


def _format_flag_count(summary: Mapping[Any, Any]) -> str:
    name, flagged, total = summary["detector"], summary["flagged"], format_count(summary["scored"], "text")
    if summary["withheld"] or (summary["threshold"] is not None and not summary["scored"]):
        return f"{name} flagged none of {total}."
    if summary["threshold"] is None:
        return f"{name} estimates shares only, and flags no text."
    interval = _format_interval(summary["flagged_low"], summary["flagged_high"])
    return (
        f"{name} flagged {flagged:,} of {total}: {format_percent(flagged / summary['scored'])} ({interval})."
    )


def _format_groups(groups: list[dict[str, Any]]) -> list[str]:
    lines = [
        f"  {group['texts']:,} marked by {group['marks']}. Look at: {', '.join(map(str, group['look_at']))}."
        for group in groups[:_MAX_GROUP_COUNT]
    ]
    if len(groups) > _MAX_GROUP_COUNT:
        lines.append(f"  --report shows {format_count(len(groups) - _MAX_GROUP_COUNT, 'more group')}.")
    return [*lines, f"  {LABELLING_ADVICE}"]


def _format_share(summary: Mapping[Any, Any], has_threshold: bool) -> str:
    value, low, high = (summary[f"ai_share{suffix}"] for suffix in ("", "_low", "_high"))
    if value is None:
        return "AI share: not identifiable."
    if not has_threshold:
        return f"AI share: {format_percent(value)} of sentences ({_format_interval(low, high)})."
    if high == 1 and 0 < low < 0.9:
        return f"AI share: at least {format_percent(low)}. This is only a lower bound: more may be unflagged."
    is_inconclusive = high == 1 and not low
    sentences = [
        "AI share: nothing shows that any text is AI, though some may have been missed."
        if is_inconclusive
        else f"AI share: {format_percent(value)} of texts ({_format_interval(low, high)})."
    ]
    if summary["flagged"] and not low:
        sentences.append("Chance alone could explain this many flags (at the 1% level).")
    if not is_inconclusive:
        if summary["unusual"]:
            sentences.append("Unusual texts count at the high end only.")
        sentences.append("AI text that the detector cannot tell from human text is not counted.")
    return " ".join(sentences)
