"""Converts what formats 1 and 2 stored into the current format, as it is read. No file is changed."""

from pathlib import Path
from typing import Any

import pandas as pd

from arena.core.errors import ArenaError
from arena.core.events import FORMAT
from arena.core.files import read_json, read_jsonl, read_parquet
from arena.core.outcomes import (
    DEFAULT_MATCHED_FPR,
    BatchOutcome,
    Rate,
    RewriteOutcome,
    RoundOutcome,
    StageOutcome,
    add_verdict,
)
from arena.eval.outcomes import classify_attack, flag_at_matched_fpr, name_attack, summarize_stage

Fields = dict[str, Any]
# By player name: the settings that formats 1 and 2 spelled out, and that no longer exist.
_REMOVED_SETTINGS: dict[str, tuple[str, ...]] = {"encoder": ("buckets",), "search": ("align", "max_openers")}
# Their contents are now derived from the outcomes.
_REMOVED_EVENT_KINDS = ("refereed", "pooled", "ranked", "audited", "recovery")


def require_known_format(format_version: int, directory: Path) -> None:
    if format_version not in range(1, FORMAT + 1):
        raise ArenaError(f"{directory} has format {format_version}. Upgrade Arena to open it.")


def migrate_scenario(scenario: Fields, format_version: int) -> None:
    """Update a game's or a sweep's saved `scenario` in place, so that it plays as it did."""
    games = [cell["scenario"] for cell in scenario.get("cells", [])] or [scenario]
    if format_version < 2:
        for game in games:
            game.setdefault("split", {})["join_similar"] = False
        for rules in (scenario, *games):
            if rules.get("corpus") == "starter":
                rules["corpus"] = "starter-0.2"
    if format_version < 3:
        for game in games:
            game["cross_play"] = False
            _migrate_gate(game.setdefault("gate", {}))
        _remove_old_settings(scenario)


def migrate_move(move: Fields) -> Fields:
    """A move's file has no format version, so this must leave a current move unchanged."""
    _remove_old_settings(move)
    return move


def _migrate_gate(gate: Fields) -> None:
    """Before format 3, NLI was off by default, used a smaller model and checked only for contradiction."""
    if gate.setdefault("nli", False) is True:
        gate["nli"] = "cross-encoder/nli-deberta-v3-xsmall"
    gate.setdefault("min_consistency", 0.05)
    gate.setdefault("min_entailment", 0)


def _remove_old_settings(data: Any) -> None:
    if isinstance(data, dict):
        for setting in _REMOVED_SETTINGS.get(str(data.get("name")), ()):
            data.pop(setting, None)
    for value in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        _remove_old_settings(value)


def migrate_predictions(predictions: pd.DataFrame, fpr: float | None) -> pd.DataFrame:
    if "family" not in predictions:
        return predictions
    table = predictions.rename(columns={"family": "group"}).reset_index(drop=True)
    if "event" not in table:
        table = table.assign(event=table.move.where(table.label == "ai", ""), unusual=False)
    table["matched_flagged"] = False
    for _, rows in table.groupby(["stage", "unit", "move"]):
        table.loc[rows.index, "matched_flagged"] = flag_at_matched_fpr(rows, fpr or DEFAULT_MATCHED_FPR)
    return table


class LogMigrator:
    """Converts the lines of the log in `directory`, which must be passed in order."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._start: Fields = {}
        self._latest: dict[tuple[str, str], Fields] = {}  # by lane and event kind
        self._baselines: dict[str, RoundOutcome] = {}

    def migrate(self, event: Fields) -> Fields | None:
        """Return `event` in the current format, or None if its kind no longer exists."""
        require_known_format(event["format"], self._directory)
        if event["format"] == FORMAT:
            return event
        self._latest[event.get("lane", ""), event["kind"]] = event
        match event["kind"]:
            case "started" | "sweep":
                self._start = event
                return event | {"directory": event["folder"]}
            case "scored" | "crashed":
                outcome = self._build_outcome(event)
                return {"kind": "outcome", "time": event["time"], "outcome": outcome} if outcome else None
            case "cell":
                return event | self._read_cell(event["name"], event["axes"])
        return None if event["kind"] in _REMOVED_EVENT_KINDS else event

    def _read_cell(self, name: str, axes: dict[str, str]) -> Fields:
        directory = self._directory / "cells" / Path(name).name
        events = [*filter(None, map(LogMigrator(directory).migrate, read_jsonl(directory / "events.jsonl")))]
        outcomes = [RoundOutcome.model_validate(event["outcome"]) for event in events if "outcome" in event]
        return {
            "outcomes": [outcome.model_copy(update={"cell": name, "axes": axes}) for outcome in outcomes],
            "error": events[-1].get("error") if events else None,
        }

    def _build_outcome(self, event: Fields) -> RoundOutcome | None:
        lane, round_index = Path(event["lane"]).name, int(event["round"])
        fields = {"lane": lane, "round": round_index, "seed": self._start["seed"]}
        fields |= self._describe_move(lane, round_index)
        if event["kind"] == "crashed":
            step = self._latest.get((lane, "step"), {}).get("step")
            player = event.get("player") or ("evader" if step in ("move", "referee") else "detector")
            return RoundOutcome.model_validate(
                fields | {"status": f"{player} crashed", "reason": event["error"]}
            )
        file = self._directory / "lanes" / lane / f"round-{round_index}" / "predictions.parquet"
        if not file.exists():  # the run was killed before it saved the round
            return None
        predictions = migrate_predictions(read_parquet(file), self._start["fpr"])
        refereed = self._latest[lane, "refereed"]
        reason, batch = refereed.get("no_contest", ""), refereed.get("batch")
        outcome = RoundOutcome(
            **fields,
            status="no contest" if reason else "contested" if round_index else "baseline",
            reason=reason,
            matched_fpr=self._start["fpr"] or DEFAULT_MATCHED_FPR,
            released=_build_stage(event, "released", predictions),
            adapted=_build_stage(event, "adapted", predictions),
            rewrites=_build_rewrites(event["adapted"], refereed),
            batch=batch and BatchOutcome(**batch, missing_count=batch.get("missing", 0)),
            earlier_recalls=event.get("earlier", []),
        )
        if not round_index:
            self._baselines[lane] = outcome
        return outcome if self._start.get("stream") else add_verdict(outcome, self._baselines.get(lane))

    def _describe_move(self, lane: str, round_index: int) -> Fields:
        """In a round with a target, only the target's lane has the move's file."""
        lanes = self._directory / "lanes"
        files = sorted(lanes.glob(f"*/round-{round_index}/move.json"), key=lambda f: f.parts[-3] != lane)
        if not files:
            return {"attack": "none", "attack_kind": "attack"} if round_index else {}
        move, attacker = read_json(files[0]), files[0].parts[-3]
        return {"attack": name_attack(move), "attack_kind": classify_attack(move), "attacker": attacker}


def _get_metric(summary: Fields, name: str) -> Any:
    return summary.get("metrics", {}).get(name, [None])[0]


def _build_stage(event: Fields, stage: str, predictions: pd.DataFrame) -> StageOutcome:
    summary = event[stage]
    if "shares" in summary:
        shares = {label: estimate[0] for label, estimate in summary["shares"].items()}
        return StageOutcome(sentence_shares=shares, missing_count=summary["missing"])
    move = f"move-{event['round']}" if event["round"] else "naive"
    rows = predictions[(predictions.stage == stage) & (predictions.unit == "document")]
    auc, bias = _get_metric(summary, "auc"), _get_metric(summary, "bias_bbe")
    return summarize_stage(rows[rows.move == move], auc, bias, summary.get("caution"))


def _build_rewrites(summary: Fields, refereed: Fields) -> RewriteOutcome:
    text_count = summary.get("scored", {}).get("ai", 0) if refereed["round"] else 0
    contested = summary.get("contested", {})
    return RewriteOutcome(
        passed=Rate(count=round((refereed["pass_rate"] or 0) * text_count), total=text_count),
        failures=refereed["failures"],
        words_changed=_get_metric(summary, "words_changed"),
        attacked={
            n: Rate(count=contested.get(n, 0), total=size) for _, n, _, size in summary.get("events", [])
        },
    )
