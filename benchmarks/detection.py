"""Measure detectors at 1% false positives, on corpora that `general` was not trained on.

python benchmarks/detection.py DIRECTORY [--detector NAME]... [--seeds 5] [--section NAME]... [--out CSV]
python benchmarks/detection.py DIRECTORY --ablate | --outputs

DIRECTORY holds the corpora of `detection_cases.py` as NAME.parquet. For a corpus of its training data,
`general` uses the weights that were trained without it. The detector `tfidf` is the plain baseline.
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from detection_cases import Case, generate_cases
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import arena
from arena.core.players.registry import build
from arena.eval.training import train

FPR = 0.01
RECALL_SECTIONS = ["generated", "edited", "humanized"]
# For each constant of `adaptive`: a value that disables or coarsens it, and the section where that shows.
ABLATIONS: dict[str, tuple[Any, str]] = {
    "min_shared_count": (100, "humanized"),
    "affix_share": (2, "mark shared with AI"),
    "stylometry_weight": (0, "humanized"),
    "ridge_penalty": (3, "humanized"),
    "duplicate_similarity": (2, "humans beside their rewrites"),
    "iteration_count": (1, "other known AI"),
    "label_midpoint": (5, "other known AI"),
    "label_slope": (10, "other known AI"),
    "min_separation": (20, "other known AI"),
    "shift_standard_errors": (1e6, "mark on known"),
    "shift_penalty": (0, "mark on known"),
    "neighbor_count": (1, "other humans and AI"),
    "min_support": (-9, "other humans and AI"),
    "uncovered_logits": ((-1.4, -1.4), "other humans and AI"),
    "mislabel_rate": (0, "5% mislabelled"),
}


def compute_threshold(scores: Any) -> float:
    return float(np.nextafter(np.sort(scores)[-max(1, int(FPR * (len(scores) + 1)))], np.inf))


def flag_with_tfidf(case: Case, batch: list[str]) -> Any:
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2)
    features = vectorizer.fit_transform(case.human + case.ai)
    is_ai, model = np.arange(features.shape[0]) >= len(case.human), LogisticRegression(alpha=0.1)
    threshold = compute_threshold(
        cross_val_predict(model, features, is_ai, method="decision_function")[~is_ai]
    )
    return model.fit(features, is_ai).decision_function(vectorizer.transform(batch)) >= threshold


def flag_batch(name: str, case: Case, constants: dict[str, Any]) -> Any:
    """Return the batch's flags. A cross-fitted detector skips the input checks of `arena.detect`."""
    batch = [*case.batch_human, *case.batch_ai, *case.filler]
    if name == "tfidf":
        return flag_with_tfidf(case, batch)
    detector = build("detector", arena.Spec(name))
    if not detector.cross_fitted:
        return arena.detect(batch, human=case.human, ai=case.ai or None, detector=name).flagged.to_numpy()
    if constants:
        detector.constants = replace(detector.constants, **constants)
    groups = {text: index for index, text in enumerate(case.human + case.ai + batch)} | case.groups
    # `general` selects its weights from the known humans, so it is shown the texts that it will score.
    train(
        detector,
        case.human + case.ai + batch if name == "general" else case.human,
        case.ai,
        batch,
        groups=groups,
    )
    mislabelled: set[str] = getattr(detector, "find_mislabelled", lambda _: set())(case.human)
    threshold = compute_threshold(detector.score([text for text in case.human if text not in mislabelled]))
    if caution := detector.caution(FPR):
        threshold = max(threshold, caution.floor)
    return (detector.score(batch) >= threshold) & ~np.array(
        detector.unusual(batch, threshold), object
    ).astype(bool)


def measure_case(name: str, case: Case, constants: dict[str, Any]) -> Iterator[dict[str, Any]]:
    needs_ai = name in ("tfidf", "supervised", "pnu") or case.section in (
        "chinese",
        "known AI of the other domain",
    )
    for has_ai in (True,) if needs_ai else (False,) if name == "general" else (False, True):
        start = time.process_time()
        flags = flag_batch(name, case if has_ai else case._replace(ai=[]), constants)
        human_flags, ai_flags, _ = np.split(
            100.0 * flags, np.cumsum([len(case.batch_human), len(case.batch_ai)])
        )
        yield {
            "section": case.section,
            "case": case.name,
            "known_ai": has_ai,
            "recall": ai_flags.mean() if len(ai_flags) else np.nan,
            "fpr": human_flags.mean(),
            "seconds": time.process_time() - start,
        }


def measure_outputs(case: Case, has_ai: bool, directory: Path) -> dict[str, Any]:
    """Measure the AI share's interval and the passages of `arena.detect`. Mixed texts join two whole ones."""
    known: dict[str, Any] = {"human": case.human, "ai": case.ai if has_ai else None}
    is_covered = []
    for count in (0, len(case.batch_ai) // 5, len(case.batch_ai)):
        summary = arena.detect(case.batch_human + case.batch_ai[:count], **known).attrs
        is_covered.append(summary["ai_share_low"] <= count / summary["texts"] <= summary["ai_share_high"])
    pairs = list(zip(case.batch_human[:40], case.batch_ai, strict=False))
    mixed = [" ".join(pair[::-1] if index % 2 else pair) for index, pair in enumerate(pairs)]
    verdicts = arena.detect(mixed + case.batch_human[40:], passages=directory / "passages.csv", **known)
    passages = pd.read_csv(directory / "passages.csv").query("flagged")
    shares = []
    for index in np.flatnonzero(verdicts.flagged[: len(mixed)]):
        is_marked, human_length = np.zeros(len(mixed[index]), bool), len(pairs[index][0])
        for start, end in passages.loc[passages.id == verdicts.id[index], ["start", "end"]].to_numpy():
            is_marked[start:end] = True
        shares.append(
            [part.mean() for part in np.split(is_marked[:: -1 if index % 2 else 1], [human_length])]
        )
    human_share, ai_share = np.mean(shares, axis=0) if shares else (np.nan, np.nan)
    return {
        "share covered": np.mean(is_covered),
        "mixed flagged": len(shares) / len(mixed),
        "human marked": human_share,
        "AI marked": ai_share,
    }


def print_summary(rows: pd.DataFrame) -> None:
    """Print the mean of each section's cases, and the worst case's false-positive rate, over the seeds."""
    cases = rows.groupby(["section", "case", "detector", "known_ai"], sort=False)[["recall", "fpr"]].mean()
    pooled = cases.query("section in @RECALL_SECTIONS").rename(lambda _: "all three", level="section")
    sections = pd.concat([cases, pooled]).groupby(["section", "detector", "known_ai"], sort=False)
    summary = sections.agg(recall=("recall", "mean"), fpr=("fpr", "mean"), max_fpr=("fpr", "max"))
    print(summary.round(1).unstack("known_ai").to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--detector", action="append")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--section", action="append")
    parser.add_argument("--ablate", action="store_true", help="Disable each constant of adaptive in turn.")
    parser.add_argument("--outputs", action="store_true", help="Measure the AI share and the passages.")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    rows: list[dict[str, Any]] = []
    for seed in range(options.seeds):
        for case in generate_cases(options.directory, seed):
            if options.section and case.section not in options.section:
                continue
            if options.outputs:
                if case.section in RECALL_SECTIONS:
                    with TemporaryDirectory() as directory:
                        rows.append(measure_outputs(case, len(rows) % 2 == 0, Path(directory)))
                continue
            variants: list[Any] = [
                (name, {}) for name in options.detector or ["adaptive", "general", "tfidf"]
            ]
            if options.ablate:
                variants = [
                    ("adaptive", {key: v})
                    for key, (v, section) in ABLATIONS.items()
                    if section == case.section
                ]
                variants += [("adaptive", {})] * bool(variants)
            for name, constants in variants:
                labels = {"detector": " ".join([name, *constants]), "seed": seed}
                rows += [row | labels for row in measure_case(name, case, constants)]
        if options.out:
            pd.DataFrame(rows).to_csv(options.out, index=False)
    if options.outputs:
        print(pd.DataFrame(rows).describe().round(3))
    else:
        print_summary(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
