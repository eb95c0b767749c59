"""Measures what memory, labels and retrieval gain a detector, as totals over several seeds.

python benchmarks/answers.py [memory] [labels] [retrieval] [--corpus starter] [--seeds 5]

`memory` and `labels` play a stream in which word swaps are 2% of every batch, and newcomers arrive in the
eighth. `retrieval` plays one round against each per-text attack, at 5% false positives.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import arena
from arena import Spec

EVENTS = {
    "swaps": {"round": 1, "evader": "autoresearch", "share": 0.02},
    "newcomers": {"round": 8, "evader": {"name": "newcomers", "share": 0.15}},
}
LAST_THIRD_START = 9  # the first batch of the stream's last third


def play_stream(lanes: dict[str, Spec], labels: int, **game: Any) -> pd.DataFrame:
    """All lanes face the swaps that were found against the first."""
    settings = {"detectors": lanes, "target": next(iter(lanes)), "evader.events": EVENTS}
    with tempfile.TemporaryDirectory() as directory:
        arena.play("stream", settings=settings | {"budget.labels": labels}, out=directory, **game)
        rows = pd.read_csv(Path(directory, "timeline.csv"))
    swaps = rows[rows.event == "swaps"]
    parts = {
        "swaps": swaps,
        "swaps, last third": swaps[swaps["round"] >= LAST_THIRD_START],
        "newcomers": rows[rows.event == "newcomers"],
        "all humans": rows[(rows.event == "all") & (rows.label == "human")],
    }
    return pd.concat(part.assign(subset=name) for name, part in parts.items())


def measure_memory(**game: Any) -> Iterator[pd.DataFrame]:
    yield play_stream({"no-memory": Spec("adaptive", remember=0), "memory": Spec("adaptive")}, 0, **game)


def measure_labels(**game: Any) -> Iterator[pd.DataFrame]:
    for count in (10, 50):
        lanes = {f"chosen-{count}": Spec("adaptive"), f"random-{count}": Spec("adaptive", ask_at_random=True)}
        yield play_stream(lanes, count, **game)


def measure_retrieval(**game: Any) -> Iterator[pd.DataFrame]:
    lanes = {"supervised": "supervised", "retrieval": Spec("retrieval", detector="supervised")}
    for attack in ("best-of-n", "greedy"):
        for mode in ("oracle", "surrogate"):
            evader = Spec(attack, surrogate=mode == "surrogate")
            with tempfile.TemporaryDirectory() as directory:
                settings = {"detectors": lanes, "resamples": 20, "sentences": False}
                rows = arena.play(evader=evader, rounds=1, fpr=0.05, settings=settings, out=directory, **game)
            rows = rows.query("unit == 'document' and slice == 'all'").drop_duplicates(
                ["detector", "round", "metric"], keep="last"
            )
            ai, human = (rows[rows.metric == f"{label}_recall"] for label in ("ai", "human"))
            human = human[human["round"] == 1]
            names = ai["round"].map({0: "naive", 1: f"{attack}, {mode}"})
            yield ai.assign(subset=names, flagged=ai.value, texts=1)
            yield human.assign(subset=f"humans beside {attack}, {mode}", flagged=1 - human.value, texts=1)


def main() -> None:
    benchmarks = {"memory": measure_memory, "labels": measure_labels, "retrieval": measure_retrieval}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(benchmarks))
    parser.add_argument("--corpus", default="starter")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    for name in options.names or benchmarks:
        parts = [
            rows
            for seed in range(options.seeds)
            for rows in benchmarks[name](corpus=options.corpus, seed=seed)
        ]
        totals = pd.concat(parts).groupby(["subset", "detector"], sort=False)[["flagged", "texts"]].sum()
        shares = (100 * totals.flagged / totals.texts).unstack(sort=False).round(1)
        print(f"{name}: flagged, %\n{shares.assign(n=totals.texts.groupby('subset').max())}", flush=True)


if __name__ == "__main__":
    main()
