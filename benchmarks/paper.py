"""Plays the paper's experiments, which paper.toml defines, and prints their recalls in %.

python benchmarks/paper.py EXPERIMENT... [--seeds 3] [--data DIRECTORY] [--out DIRECTORY] [--set KEY=VALUE]...

An interrupted experiment resumes. Intervals are 95% t intervals over the seeds. Within a seed, all cells
and detectors share their splits, so differences are paired.
"""

import argparse
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
from accuracy import DISTILBERT, format_mean_interval

import arena
from arena.core.settings import parse_assignment

DEFINITIONS = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
EXPERIMENTS = tomllib.loads(DEFINITIONS)
METRICS = ["ai_recall", "human_recall", "balanced_accuracy", "auc"]


def add_options(parser: argparse.ArgumentParser, output_directory: str) -> None:
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--model", default=DISTILBERT)
    parser.add_argument("--data", type=Path, help="a directory whose NAME.parquet replaces the corpus NAME")
    parser.add_argument("--out", type=Path, default=Path(output_directory))
    parser.add_argument("--set", action="append", default=[], help="a setting of every experiment")


def locate_corpus(name: str, data_directory: Path | None) -> str:
    path = (data_directory or Path()) / f"{name.replace('-', '_')}.parquet"
    return str(path) if path.exists() else name


def play_experiment(name: str, options: argparse.Namespace, assignments: Sequence[str] = ()) -> Iterator[str]:
    """Play or resume the experiment `name`, and yield its tables."""
    experiment = tomllib.loads(DEFINITIONS.replace('"MODEL"', f"'{options.model}'"))[name]
    if (run_directory := options.out / name).exists():
        results = arena.resume(run_directory, trust=True)
    else:
        settings = (
            experiment["settings"]
            | {"sweep.seeds": options.seeds}
            | dict(map(parse_assignment, [*assignments, *options.set]))
        )
        corpus = locate_corpus(experiment["corpus"], options.data)
        results = arena.play(experiment["scenario"], corpus=corpus, settings=settings, out=run_directory)
    if crashed := results.attrs["crashed"]:
        raise arena.ArenaError(f"Some games of {run_directory} crashed: {crashed}")
    yield from format_results(results)


def format_results(results: pd.DataFrame) -> Iterator[str]:
    """Yield tables of the means in `results`, and of the paired differences that the findings are about."""
    axes = list(results.columns[results.columns.get_loc("high") + 1 :])  # type: ignore[operator]
    rows = results[results.metric.isin(METRICS) & results["slice"].isin(["all", "naive"])]
    keys = ["unit", *axes, "round", "slice", "detector"]
    if "train" in axes:  # a matrix's findings are about the mean of its cells with a new LLM
        is_new_llm = (rows.train != rows.test) & (rows.test != "all")
        rows = pd.concat([rows, rows[is_new_llm].assign(train="each", test="each other")])
        rows = rows[(rows["round"] == 1) & (rows["slice"] == "all")]
    values = rows.groupby([*keys, "stage", "metric", "seed"]).value.mean()
    released, adapted = (values.xs(stage, level="stage") for stage in ("released", "adapted"))
    tables = {"Adapted": adapted, "Released": released, "Adapted minus released": adapted - released}
    if "supervised" in set(rows.detector):
        by_detector = adapted.unstack("detector")
        leads = by_detector.drop(columns="supervised").sub(by_detector.supervised, axis=0)
        tables["Adapted minus supervised"] = pd.Series(leads.stack())
    if "adversarial" in axes:
        by_dose = adapted.unstack("adversarial")
        gains = by_dose.drop(columns="0x").sub(by_dose["0x"], axis=0)
        tables["Adapted minus no adversarial text"] = pd.Series(gains.stack())
    for title, table in tables.items():
        cells = table.dropna().groupby([*keys, "metric"]).agg(format_mean_interval).unstack("metric")
        yield f"{title}\n{cells.to_string()}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+", choices=list(EXPERIMENTS))
    add_options(parser, "runs/paper")
    options = parser.parse_args()
    for name in options.experiments:
        print(name, *play_experiment(name, options), sep="\n", flush=True)


if __name__ == "__main__":
    main()
