"""Times Arena and the baselines in turn, and prints the ratios.

python benchmarks/speed.py [BENCHMARK...] [--case DIRECTORY | --size N] [--repeat N] [--lengthen N]
    [--texts FILE] [--model NAME] [--set KEY=VALUE]...

The benchmarks are ted, scoring, metrics, play and detect; by default all. ted and scoring use any GPU.
Without --case and --texts, the data is the starter corpus. --set changes Arena's encoder backbone.
--repeat and --lengthen redraw the case's words into N times as many sentences, or N times as long.
`--model untrained` downloads nothing: it builds DistilBERT from its config, so only the times mean anything.
"""

import argparse
import os
import platform
import pty
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import baselines
import numpy as np
import pandas as pd
from accuracy import save_untrained_encoder, train_and_score
from cases import Case
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score

from arena.core.players.registry import Spec, build
from arena.core.text import split_scorable_sentences
from arena.data.load import load_texts
from arena.eval.metrics import Scored, compute_metrics

ARENA = [sys.executable, "-m", "arena"]


def time_call[T](function: Callable[[], T]) -> tuple[float, T]:
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def measure_command(command: list[str], directory: Path) -> tuple[float, float]:
    """Return seconds and peak gigabytes. A small parent process keeps this one's memory out of the peak."""
    peak = f"import resource as r, subprocess; subprocess.run({command}, check=True, capture_output=True);"
    peak += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    seconds, output = time_call(lambda: subprocess.check_output([sys.executable, "-c", peak], cwd=directory))
    return seconds, int(output) / (1e9 if sys.platform == "darwin" else 1e6)


def format_ratio(label: str, baseline: float, arena_seconds: float, note: str) -> str:
    ratio = baseline / arena_seconds
    return f"{label}: {baseline:.2f} s against Arena's {arena_seconds:.2f} s, {ratio:.1f}x. {note}"


def time_ted(options: argparse.Namespace, case: Case, scratch: Path) -> Iterator[str]:
    from arena.models.neural import select_device

    is_ai = case.test_sentences()[1]
    variant = ",".join(options.set) or "default"
    warm_up_case = Case(case.human[:8], [], case.batch[:8], case.test[:2], case.is_ai[:2])
    for name in ("plain", variant):  # excludes imports and device initialisation from both timings
        train_and_score(name, options.model, warm_up_case)
    baseline, plain_scores = time_call(partial(train_and_score, "plain", options.model, case))
    arena_seconds, scores = time_call(partial(train_and_score, variant, options.model, case))
    accuracies = (f"{balanced_accuracy_score(is_ai, p_ai >= 0.5):.3f}" for p_ai in (plain_scores, scores))
    note = f"On {select_device()}; sentence balanced accuracy {' against '.join(accuracies)}."
    yield format_ratio(f"(TED)^n, {variant}", baseline, arena_seconds, note)

    def run_adaptive() -> Any:
        detector = build("detector", Spec("adaptive"))
        detector.fit(case.human, case.ai)
        detector.adapt(case.batch)
        return detector.score(case.test)

    arena_seconds, scores = time_call(run_adaptive)
    accuracy = balanced_accuracy_score(case.is_ai, scores >= 0.5)
    yield format_ratio("adaptive", baseline, arena_seconds, f"Document balanced accuracy {accuracy:.3f}.")


def time_scoring(options: argparse.Namespace, case: Case, scratch: Path) -> Iterator[str]:
    from arena.models.neural import select_device

    build("backbone", Spec("encoder", model=options.model)).save(directory := scratch / "classifier")
    pipeline = baselines.build_pipeline_scorer(str(directory), select_device())
    detector = build("detector", Spec("pretrained", model=str(directory), ai_label="ai"))
    for score in (pipeline, detector.score):
        score(case.human[:32])  # loading is timed for neither
    for unit, texts in (("sentences", case.test_sentences()[0]), ("documents", case.test)):
        arena_seconds, scores = time_call(partial(detector.score, texts))
        baseline, baseline_values = time_call(partial(pipeline, texts))
        note = f"The scores differ by {np.median(np.abs(scores - baseline_values)):.0e} at the median."
        yield format_ratio(f"scoring {len(texts):,} {unit}", baseline, arena_seconds, note)


def time_metrics(options: argparse.Namespace, case: Case, scratch: Path) -> Iterator[str]:
    """25,000 test sentences in documents of about 7, and 2,500 known human ones."""
    random = np.random.default_rng(0)

    def draw_scores(count: int, mean: float) -> Scored:
        score = random.normal(mean, size=count)
        return Scored(score, expit(score), score >= 0, random.integers(count // 7, size=count))

    sides = draw_scores(12_500, -1), draw_scores(12_500, 1), draw_scores(2_500, -1)
    arena_seconds, values = time_call(lambda: compute_metrics(*sides, resamples=2500))
    baseline, intervals = time_call(lambda: baselines.compute_metrics_in_loop(*sides, 2500))
    max_difference = np.abs(np.array(list(values.values()))[:, 1:] - intervals).max()
    yield format_ratio(
        "metrics", baseline, arena_seconds, f"The intervals' ends differ by at most {max_difference:.3f}."
    )


def time_play(options: argparse.Namespace, case: Case, scratch: Path) -> Iterator[str]:
    help_seconds = min(
        time_call(lambda: subprocess.run([*ARENA, "--help"], capture_output=True))[0] for _ in range(5)
    )
    master_fd, slave_fd = pty.openpty()
    started, first_frame_seconds = time.perf_counter(), 0.0
    with subprocess.Popen(
        [*ARENA, "play", "--out", scratch / "game"], stdout=slave_fd, env=os.environ | {"TERM": "xterm"}
    ) as game:
        os.close(slave_fd)
        for output in _read_until_closed(master_fd):
            first_frame_seconds = first_frame_seconds or (b"Arena" in output) * (
                time.perf_counter() - started
            )
    assert game.returncode == 0
    total_seconds = time.perf_counter() - started
    yield f"arena play: {total_seconds:.1f} s, first frame at {first_frame_seconds:.2f} s."
    yield f"arena --help: {help_seconds:.2f} s."
    script = f"import arena; arena.play(out={str(scratch / 'api')!r})"
    total_seconds, _ = time_call(lambda: subprocess.run([sys.executable, "-c", script], check=True))
    yield f"arena.play(): {total_seconds:.1f} s."


def _read_until_closed(master_fd: int) -> Iterator[bytes]:
    try:
        while output := os.read(master_fd, 1 << 16):
            yield output
    except OSError:  # Linux reports a closed terminal as EIO
        return


def write_recombined(texts: Iterable[str], length: int, directory: Path, **counts: int) -> None:
    """A CSV file for each name. Each text is `length` sentences drawn at random, so no two are the same."""
    pool, random = [part for text in texts for part in split_scorable_sentences(text)], Random(0)
    for name, count in counts.items():
        rows = [" ".join(random.choices(pool, k=length)) for _ in range(count)]
        pd.DataFrame({"text": rows}).to_csv(directory / f"{name}.csv", index=False)


def time_detect(options: argparse.Namespace, case: Case, scratch: Path) -> Iterator[str]:
    write_recombined(load_texts(options.texts).text, 7, scratch, human=2000, small=10_000, large=100_000)
    pd.DataFrame({"text": case.ai}).to_csv(scratch / "ai.csv", index=False)
    known = ["--human", "human.csv", "--ai", "ai.csv", "--out", "out.csv"]
    (small, _), (large, gigabytes) = (
        measure_command([*ARENA, "detect", f"{name}.csv", *known], scratch) for name in ("small", "large")
    )
    yield f"detect: {small:.1f} s for 10,000; {large:.1f} s and {gigabytes:.1f} GB for 100,000."


def enlarge_case(case: Case, repeat: int, lengthen: int) -> Case:
    """`repeat` times the documents, of sentences `lengthen` times as long, drawn from their own words."""
    random = Random(0)

    def redraw_words(text: str) -> str:
        words = re.sub("[.!?]", "", text).split()
        sizes = [lengthen * len(part.split()) for part in split_scorable_sentences(text)]
        return " ".join(" ".join(random.choices(words, k=size)).capitalize() + "." for size in sizes)

    parts = case.human, case.ai, case.batch, case.test
    human, ai, batch, test = ([*map(redraw_words, texts * repeat)] for texts in parts)
    return Case(human, ai, batch, test, np.tile(case.is_ai, repeat))


def main() -> None:
    benchmarks = {
        "play": time_play,
        "detect": time_detect,
        "metrics": time_metrics,
        "scoring": time_scoring,
        "ted": time_ted,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*")
    parser.add_argument("--case", type=Path)
    parser.add_argument("--size", type=int, default=200, help="known human texts of the starter corpus")
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--lengthen", type=int, default=1)
    parser.add_argument("--texts", default="starter")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    if set(options.benchmarks) - benchmarks.keys():
        parser.error(f"the benchmarks are {', '.join(benchmarks)}")
    case = Case.read(options.case) if options.case else Case.starter(options.size)
    if options.repeat * options.lengthen > 1:
        case = enlarge_case(case, options.repeat, options.lengthen)
    print(f"{platform.platform()}, {os.cpu_count()} cores", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        if options.model == "untrained":
            options.model = save_untrained_encoder(case, Path(scratch, "encoder"))
        for name in options.benchmarks or benchmarks:
            for line in benchmarks[name](options, case, Path(scratch)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
