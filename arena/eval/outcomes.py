"""Computes the parts of a `RoundOutcome` from a round's predictions and its move."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from arena.core.arrays import Bools
from arena.core.outcomes import AttackKind, EventOutcome, Rate, StageOutcome
from arena.core.players.plugin_ref import PluginRef

_MAX_LISTED_VALUES = 3


def flag_at_matched_fpr(predictions: pd.DataFrame, fpr: float) -> Bools:
    """Return which rows lie above the lowest threshold that flags at most `fpr` of the human rows.

    Unusual and unscored rows are never flagged, and rows that tie with the threshold are not either.
    """
    scores = np.where(predictions.unusual | predictions.score.isna(), -np.inf, predictions.score)
    human_scores = np.sort(scores[(predictions.label == "human").to_numpy()])
    if not len(human_scores):
        return np.zeros(len(scores), bool)
    return np.asarray(scores > human_scores[-1 - int(fpr * len(human_scores) + 1e-9)])


def count_flagged(predictions: pd.DataFrame, column: str = "flagged") -> Rate:
    """Return how many of the scored rows have `column` set."""
    return Rate(count=int(predictions[column].sum()), total=int(predictions.score.notna().sum()))


def summarize_stage(
    predictions: pd.DataFrame, auc: float | None, bbe_bias: float | None, caution: str | None
) -> StageOutcome:
    """Return the outcome of one model's `predictions` for the documents of one test set."""
    human, ai = (predictions[predictions.label == label] for label in ("human", "ai"))
    recall, fpr = count_flagged(ai), count_flagged(human)
    true_ai_share = recall.total / max(1, recall.total + fpr.total)
    events = predictions[predictions.event != ""].groupby(["label", "event"], sort=False)
    return StageOutcome(
        recall=recall,
        fpr=fpr,
        matched_recall=count_flagged(ai, "matched_flagged"),
        auc=replace_nan(auc),
        estimated_ai_share=None if bbe_bias is None else replace_nan(true_ai_share + bbe_bias),
        unusual_human_count=int(human.unusual.sum()),
        unusual_ai_count=int(ai.unusual.sum()),
        missing_count=int(predictions.score.isna().sum()),
        caution=caution,
        events=[
            EventOutcome.model_validate(
                {
                    "name": name,
                    "label": label,
                    "flagged": count_flagged(rows),
                    "matched_count": rows.matched_flagged.sum(),
                }
            )
            for (label, name), rows in events
        ],
    )


def replace_nan(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else float(value)


def name_attack(move: Mapping[str, Any]) -> str:
    """Return a short name for the serialized `move`, such as "redraft + greedy"."""
    if move.get("parts"):
        return ", ".join(move["parts"])
    humanizers = dict.fromkeys(_name_humanizer(entry["humanizer"]) for entry in move.get("humanizers", []))
    names = [*_name_selection(move.get("human", {}) | move.get("ai", {})), " or ".join(humanizers)]
    if move.get("dilution"):
        names.append(f"dilute to {move['dilution']:.0%}")
    if newcomers := move.get("newcomers"):
        trait = newcomers["trait"] and (newcomers["trait"].get("kind") or _name_humanizer(newcomers["trait"]))
        names.append(f"newcomers ({', '.join(filter(None, [*_name_selection(newcomers['human']), trait]))})")
    if move.get("submissions"):
        names.append(f"{len(move['submissions'])} extra texts")
    return " + ".join(filter(None, names)) or "no attack"


def classify_attack(move: Mapping[str, Any]) -> AttackKind:
    return "new humans" if move.get("newcomers") else "partly AI" if move.get("dilution") else "attack"


def _name_humanizer(spec: Mapping[str, Any]) -> str:
    steps = spec.get("steps")
    if steps and isinstance(steps, list) and all(isinstance(step, dict) and "name" in step for step in steps):
        return " + ".join(map(_name_humanizer, steps))
    return str(spec.get("title") or PluginRef.parse(spec["name"]).label)


def _name_selection(selection: Mapping[str, list[str]]) -> list[str]:
    names = []
    for column, values in selection.items():
        listed = f"{min(values)} to {max(values)}" if len(values) > _MAX_LISTED_VALUES else ", ".join(values)
        names.append(f"{column}={listed or 'any'}")
    return names
