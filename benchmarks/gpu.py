"""Runs the GPU tests, the training timings and the paper's experiments, most valuable first.

python benchmarks/gpu.py [TASK...] [--seeds 3] [--data DIRECTORY] [--out runs/gpu] [--rehearse]

Each task writes OUT/TASK.txt as it ends, and is then skipped. An interrupted experiment resumes.
--rehearse runs every task on the CPU, with a tiny untrained model and a tenth of the data.
"""

import argparse
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import format_mean_interval, save_untrained_encoder, train_and_score
from cases import Case
from paper import add_options, locate_corpus, play_experiment
from sklearn.metrics import roc_auc_score

from arena.data.load import load_corpus
from arena.runs.executor import execute_jobs, get_core_count

HARDEST_LLM = "text-davinci-003"  # of m4-arxiv, where it paraphrases and the others write from a title
SWEEP_WORKERS, SWEEP_TRAININGS_PER_SEED = 6, 4


def draw_matrix_case(corpus: pd.DataFrame, seed: int, scale: float, with_mirrors: bool = False) -> Case:
    """Draw PU's texts for one cell of the LLM matrix, at the sizes of `paper/llm-matrix`.

    Args:
        with_mirrors: As in the paper, the batch holds both texts of each pair.
    """
    rows = corpus[(corpus.label == "human") | (corpus.generator == HARDEST_LLM)]
    pairs = rows.groupby(["group", "label"]).text.first().unstack().dropna().sample(frac=1, random_state=seed)
    bounds = (scale * np.cumsum([0, 469, 703, 703, 500])).astype(int)
    known, first, second, test = (pairs.iloc[bounds[index] : bounds[index + 1]] for index in range(4))
    batch = [*first.human, *second.ai, *([*first.ai, *second.human] if with_mirrors else [])]
    return Case(list(known.human), [], batch, [*test.human, *test.ai], np.arange(2 * len(test)) >= len(test))


def load_matrix_cases(options: argparse.Namespace, count: int, with_mirrors: bool = False) -> list[Case]:
    corpus = load_corpus(locate_corpus("m4-arxiv", options.data))
    return [draw_matrix_case(corpus, seed, options.scale, with_mirrors) for seed in range(count)]


def measure_training(variant: str, model: str, case: Case, seed: int) -> dict[str, float]:
    """Time loading, tokenising, (TED)^n and scoring the test sentences, and return their metrics."""
    from arena.models.tokens import load_tokenizer

    load_tokenizer(model, 512, True).clear_cache()
    is_ai, started = case.test_sentences()[1], time.time()
    p_ai = train_and_score(variant, model, case, seed)
    ended = time.time()
    recalls = {"ai_recall": (p_ai[is_ai] >= 0.5).mean(), "human_recall": (p_ai[~is_ai] < 0.5).mean()}
    metrics = recalls | {"balanced_accuracy": sum(recalls.values()) / 2, "auc": roc_auc_score(is_ai, p_ai)}
    return metrics | {"started": started, "ended": ended}


def format_metrics(measurements: pd.DataFrame, reference: str) -> str:
    """Format each variant's metrics over the seeds, and its paired difference from `reference`."""
    metrics = measurements.drop(columns=["started", "ended"])
    differences = metrics.drop(index=reference, level="variant").sub(metrics.loc[reference], level="seed")
    tables = {"mean": metrics, f"minus {reference}": differences}
    cells = {
        title: table.groupby("variant", sort=False).agg(format_mean_interval)
        for title, table in tables.items()
    }
    return pd.concat(cells).to_string()


def measure_side_by_side(jobs: list[Callable[[], dict[str, float]]]) -> list[dict[str, float]]:
    return execute_jobs(jobs, min(SWEEP_WORKERS, get_core_count()), lambda: None)


def run_tests(options: argparse.Namespace) -> Iterator[str]:
    command = [sys.executable, "-m", "pytest", "-q", "--numprocesses", "logical", "--maxprocesses", "6"]
    tests = Path(__file__).parents[1] / "tests" / "test_gpu.py"
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    process = subprocess.run([*command, tests], capture_output=True, text=True, env=environment)
    if process.returncode:
        raise RuntimeError(f"The GPU tests failed:\n{process.stdout}{process.stderr}")
    yield process.stdout


def time_training(options: argparse.Namespace) -> Iterator[str]:
    """Time one training with each loop in turn, then many trainings that share the device."""
    variants, fastest = ("plain", "cuda_graphs=false", "cuda_graphs=true"), "cuda_graphs=true"
    cases = load_matrix_cases(options, options.seeds * SWEEP_TRAININGS_PER_SEED)
    warm_up_case = Case(cases[0].human[:16], [], cases[0].batch[:16], cases[0].test[:2], cases[0].is_ai[:2])
    for variant in variants:
        train_and_score(variant, options.model, warm_up_case)
    keys = pd.MultiIndex.from_product([variants, range(options.seeds)], names=["variant", "seed"])
    measurements = pd.DataFrame(
        [measure_training(v, options.model, cases[seed], seed) for v, seed in keys], keys
    )
    seconds = (measurements.ended - measurements.started).groupby("variant").mean()
    for variant in variants:
        yield f"{variant}: {seconds[variant]:.2f} s a training, {seconds['plain'] / seconds[variant]:.1f}x"
    yield format_metrics(measurements, "plain")

    launched = time.time()
    jobs = [partial(measure_training, fastest, options.model, case, seed) for seed, case in enumerate(cases)]
    sweep = pd.DataFrame(measure_side_by_side([*jobs]))
    for label, started in (("with", launched), ("without", sweep.started.min())):
        seconds_each = (sweep.ended.max() - started) / len(jobs)
        ratio = seconds["plain"] / seconds_each
        yield f"{len(jobs)} side by side, {label} start-up: {seconds_each:.2f} s a training, {ratio:.1f}x"


def compare_recipes(options: argparse.Namespace) -> Iterator[str]:
    """Measure whether more training, or the paper's larger batch, closes the gap on the hardest LLM."""
    cases, mirrored_cases = (load_matrix_cases(options, options.seeds, flag) for flag in (False, True))
    recipes = {name: (name, cases) for name in ("epochs=10", "learning_rate=5e-5", "default")}
    recipes["batch with mirrors"] = "default", mirrored_cases
    keys = pd.MultiIndex.from_product([list(recipes), range(options.seeds)], names=["variant", "seed"])
    jobs = [
        partial(measure_training, recipes[name][0], options.model, recipes[name][1][seed], seed)
        for name, seed in keys
    ]
    yield format_metrics(pd.DataFrame(measure_side_by_side([*jobs]), keys), "default")


def play_on_gpu(name: str, options: argparse.Namespace) -> Iterator[str]:
    """Play the experiment `name`, with CUDA graphs and a shared GPU if the GPU tests have passed."""
    fast_settings = ["detector.backbone.cuda_graphs=true", f"processes_per_gpu={SWEEP_WORKERS}"]
    has_passed_tests = (options.out / "tests.txt").exists()
    return play_experiment(name, options, fast_settings if has_passed_tests else [])


TASKS: dict[str, Callable[[argparse.Namespace], Iterator[str]]] = {
    "tests": run_tests,
    "timings": time_training,
    "matrix": partial(play_on_gpu, "matrix"),
    "dose": partial(play_on_gpu, "dose"),
    "race": partial(play_on_gpu, "race"),
    "recipes": compare_recipes,
    "ttt": partial(play_on_gpu, "ttt"),
    "pnu-matrix": partial(play_on_gpu, "pnu-matrix"),
    "ngram-matrix": partial(play_experiment, "ngram-matrix"),
}


def prepare_rehearsal(options: argparse.Namespace) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    options.out, options.scale = options.out / "rehearsal", 0.1
    options.set = [f"scale={options.scale}", "resamples=0", *options.set]
    if not (model_directory := options.out / "model").exists():
        sizes = {"vocab_size": 2000, "dim": 16, "hidden_dim": 32, "n_layers": 1, "n_heads": 1}
        save_untrained_encoder(Case.starter(100), model_directory, **sizes)
    options.model = str(model_directory.resolve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=", ".join(TASKS))
    parser.add_argument("--rehearse", action="store_true")
    parser.set_defaults(scale=1.0)
    add_options(parser, "runs/gpu")
    options = parser.parse_args()
    if set(options.tasks) - TASKS.keys():
        parser.error(f"the tasks are {', '.join(TASKS)}")
    if options.rehearse:
        prepare_rehearsal(options)
    import torch

    if not (options.rehearse or torch.cuda.is_available()):
        parser.error("torch finds no CUDA device. --rehearse runs on the CPU")
    device_name = "CPU" if options.rehearse else torch.cuda.get_device_name()
    options.out.mkdir(parents=True, exist_ok=True)
    failed_tasks = []
    for name in options.tasks or TASKS:
        if not (result_path := options.out / f"{name}.txt").exists():
            started = time.time()
            try:
                lines = list(TASKS[name](options))
            except Exception:
                traceback.print_exc()
                failed_tasks.append(name)
                continue
            heading = f"# {name}: {device_name}, torch {torch.__version__}, {time.time() - started:.0f} s"
            result_path.write_text("\n".join([heading, *lines, ""]), encoding="utf-8")
        print(result_path.read_text(encoding="utf-8"), flush=True)
    if failed_tasks:
        sys.exit(f"These tasks failed, and will run again next time: {', '.join(failed_tasks)}")


if __name__ == "__main__":
    main()
