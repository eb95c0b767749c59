"""The fifth step of a round: one model's predictions, and its rows of `results.csv`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from arena.core.document import LABELS, Document, get_texts
from arena.core.outcomes import StageOutcome
from arena.core.players.detector import ShareEstimator, Unit
from arena.core.players.player import call_preserving_order
from arena.core.seeds import derive_seed, shuffle_texts
from arena.eval.metrics import Estimate, Scored, compute_mean_interval, compute_metrics, compute_rate_interval
from arena.eval.outcomes import count_flagged, flag_at_matched_fpr, replace_nan, summarize_stage
from arena.eval.release import Release, split_units

from .referee import Referee

TestSets = Mapping[str, Sequence[Document]]  # by move
_RESULT_COLUMNS = ["unit", "slice", "metric", "value", "low", "high"]
_KEY_COLUMNS = ["id", "group", "label", "event", "piece"]


@dataclass(frozen=True)
class Scorecard:
    predictions: pd.DataFrame
    results: pd.DataFrame
    outcome: StageOutcome


def score_release(
    referee: Referee, release: Release, test_sets: TestSets, overrides: pd.DataFrame | None = None
) -> Scorecard:
    """Score `test_sets`. The last is the slice `all`; the others, and subsets of the last, are more slices.

    `overrides` are another model's predictions, which replace this one's for the same texts.
    """
    rules, (*earlier, latest) = referee.scenario, test_sets
    test = test_sets[latest]
    subsets = referee.find_slices(test) | _find_event_slices(test, rules.stream)
    if isinstance(release.detector, ShareEstimator):
        slices = {"all": test, **{name: test_sets[name] for name in earlier}}
        slices |= {name: [d for d in test if d.id in ids] for name, ids in subsets.items()}
        return _score_share_estimator(release.detector, slices, rules.resamples)
    predictions = []
    results: dict[tuple[str, str], dict[str, Estimate]] = {}
    for unit in release.detector.capabilities.units if rules.sentences else ("document",):
        tables = predict_test_sets(release, {**test_sets, "known": referee.get_known_humans()}, unit)
        known = tables.pop("known")
        if overrides is not None:
            rest = tables[latest][~tables[latest].id.isin(overrides.id)]
            tables[latest] = pd.concat([rest, overrides[overrides.unit == unit][rest.columns]])
        for name, table in tables.items():
            matched_flags = flag_at_matched_fpr(table, rules.matched_fpr)
            predictions.append(table.assign(matched_flagged=matched_flags, move=name, unit=unit))
        slice_tables = {"all": tables[latest], **{name: tables[name] for name in earlier}}
        slice_tables |= {name: tables[latest][tables[latest].id.isin(ids)] for name, ids in subsets.items()}
        for name, table in slice_tables.items():
            results[unit, name] = _compute_slice_metrics(referee, release, table, known)
        if unit == "document":
            documents = predictions[-1]
            results[unit, "all"] |= _compute_rewrite_metrics(test, documents)
    is_diluted = any(document.ai_span for document in test)
    if (is_diluted or rules.passages) and release.detector.capabilities.passages:
        predictions.append(table := _predict_passages(release, test).assign(move=latest, unit="passage"))
        if is_diluted:  # whether the AI spans rank above the human rest of the same texts
            table = table[table.event != ""]
            metrics = _compute_slice_metrics(referee, release, table, table[table.label == "human"])
            results["passage", "all"] = {"auc": metrics["auc"]}
    metrics, caution = results["document", "all"], release.caution and release.caution.reason
    outcome = summarize_stage(documents, metrics["auc"][0], metrics["bias_bbe"][0], caution)
    return Scorecard(pd.concat(predictions), _tabulate_results(results), outcome)


def predict_test_sets(release: Release, test_sets: TestSets, unit: Unit) -> dict[str, pd.DataFrame]:
    """Score all `test_sets` in one call, so that no call's texts share a label."""
    rows = [
        (name, text, document.id, document.group, label, document.move, index)
        for name, test in test_sets.items()
        for document in test
        for index, (text, label) in enumerate(_split_document(document, unit))
    ]
    names, texts = np.array([row[0] for row in rows]), [row[1] for row in rows]
    decision, scores = release.get_decision_threshold(unit), release.score_texts(texts)
    table = pd.DataFrame([row[2:] for row in rows], columns=_KEY_COLUMNS).assign(
        score=scores,
        p_ai=decision.probability(scores),
        flagged=release.flag_texts(texts, unit),
        unusual=[reason is not None for reason in release.find_unusual(texts, unit)],
    )
    return {name: table[names == name] for name in test_sets}


def _tabulate_results(results: Mapping[tuple[str, str], Mapping[str, Estimate]]) -> pd.DataFrame:
    rows = [(*key, name, *estimate) for key, metrics in results.items() for name, estimate in metrics.items()]
    return pd.DataFrame(rows, columns=_RESULT_COLUMNS)


def _compute_slice_metrics(
    referee: Referee, release: Release, table: pd.DataFrame, known: pd.DataFrame
) -> dict[str, Estimate]:
    """Cached, since a round's adapted model meets the same slices again as the next release."""
    rules, rows, known_rows = referee.scenario, _convert_rows(table), _convert_rows(known)
    key = rules.resamples, rows.group.tobytes(), rows.score.tobytes(), known_rows.score.tobytes()
    if key not in release.metric_cache:
        is_ai, seed = (table.label == "ai").to_numpy(), derive_seed(rules.seed, "bootstrap")
        release.metric_cache[key] = compute_metrics(
            rows.select_rows(~is_ai),
            rows.select_rows(is_ai),
            known_rows,
            resamples=rules.resamples,
            seed=seed,
        )
    return dict(release.metric_cache[key])


def _convert_rows(table: pd.DataFrame) -> Scored:
    return Scored(*(table[column].to_numpy() for column in ("score", "p_ai", "flagged", "group")))


def _find_event_slices(test: Sequence[Document], is_stream: bool) -> dict[str, set[str]]:
    """Return the ids of each stream event's texts, or else of any newcomers, with all of the other label."""
    events = dict.fromkeys((d.move, d.label) for d in test if d.move and (is_stream or d.label == "human"))
    return {
        f"event={move}" if is_stream else "newcomers": {
            d.id for d in test if d.label != label or d.move == move
        }
        for move, label in events
    }


def _score_share_estimator(estimator: ShareEstimator, slices: TestSets, resamples: int) -> Scorecard:
    """Its metrics are its estimates for the human sentences and the AI ones, and its error on both."""
    results, outcome = {}, StageOutcome()
    for name, test in slices.items():
        human, ai = (get_texts(d for d in test if d.label == label) for label in LABELS)
        counts = [sum(len(split_units(text, "sentence")) for text in texts) for texts in (human, ai)]
        on_human, on_ai, on_both = (
            estimator.share(shuffle_texts(t), resamples) for t in (human, ai, human + ai)
        )
        true_share = counts[1] / sum(counts)
        results["sentence", name] = {
            "p_human_given_human": (1 - on_human.value, 1 - on_human.high, 1 - on_human.low),
            "p_human_given_ai": (1 - on_ai.value, 1 - on_ai.high, 1 - on_ai.low),
            "bias_mean": (on_both.value - true_share, on_both.low - true_share, on_both.high - true_share),
        }
        if name == "all":
            shares = {"human": replace_nan(on_human.value), "ai": replace_nan(on_ai.value)}
            outcome = StageOutcome(sentence_shares=shares, missing_count=len(test) - len(human + ai))
    return Scorecard(pd.DataFrame(), _tabulate_results(results), outcome)


def _split_document(document: Document, unit: Unit) -> Iterator[tuple[str | None, str]]:
    """Yield each piece and its label. In a partly AI text, only the sentences of its AI span are AI."""
    text, span = document.text, document.ai_span
    for piece in (None,) if text is None else split_units(text, unit):
        is_human = unit == "sentence" and span and text and piece and piece not in text[slice(*span)]
        yield piece, "human" if is_human else document.label


def _compute_rewrite_metrics(test: Sequence[Document], table: pd.DataFrame) -> dict[str, Estimate]:
    """Return the gate's pass rate, the recall among the rewrites that passed, and the unusual shares."""
    metrics = {}
    if rulings := {d.id: d.ruling for d in test if d.ruling and d.label == "ai" and not d.is_lost}:
        passed = {text_id: ruling for text_id, ruling in rulings.items() if not ruling.failure}
        recall = count_flagged(table[table.id.isin(passed)])
        metrics["pass_rate"] = compute_rate_interval(len(passed), len(rulings))
        metrics["ai_recall_passing"] = compute_rate_interval(recall.count, recall.total)
        metrics["words_changed"] = compute_mean_interval(np.array([r.changed for r in passed.values()]))
    for label, rows in table.groupby("label") if table.unusual.any() else ():
        metrics[f"{label}_unusual"] = compute_rate_interval(int(rows.unusual.sum()), len(rows))
    return metrics


def _predict_passages(release: Release, test: Sequence[Document]) -> pd.DataFrame:
    """A passage of a partly AI text is AI if most of it lies in the AI span."""
    texts, rows = shuffle_texts(get_texts(test)), []
    passages = dict(zip(texts, call_preserving_order(release.detector, "passages", texts), strict=True))
    for document in test:
        for index, (start, end, score) in enumerate(passages.get(document.text or "", ())):
            span = document.ai_span
            label = (
                "human"
                if span and 2 * (min(end, span[1]) - max(start, span[0])) < end - start
                else document.label
            )
            rows.append((document.id, document.group, label, document.move, index, float(score)))
    table = pd.DataFrame(rows, columns=[*_KEY_COLUMNS, "score"]).astype(
        {"group": int, "piece": int, "score": float}
    )
    return table.assign(p_ai=np.nan, flagged=False, unusual=False, matched_flagged=False)
