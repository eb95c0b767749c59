"""Times per-text attacks, against the same search with one text and query at a time, and long documents.

python benchmarks/races.py [attacks] [long] [--texts 1000]
"""

import argparse
import tempfile
from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
from speed import ARENA, format_ratio, measure_command, time_call, write_recombined

from arena import Attempt, Oracle, Source, Spec
from arena.core.text import split_scorable_sentences
from arena.data.load import load_corpus
from arena.toolkit import Floats, build, configure_numeric_runtime, train

QUERIES_PER_TEXT, LONG_TEXT_WORDS = 20, 5000


def time_attack(name: str, text_count: int, is_batched: bool) -> tuple[float, list[Attempt]]:
    rows = load_corpus("starter")
    drafts = rows[rows.label == "ai"].groupby("group").text.agg(tuple)
    drafts = drafts[drafts.map(len) > 1][:text_count]
    known = rows[~rows.group.isin(drafts.index)]
    detector = build("detector", Spec("supervised"))  # a new one, because it caches its scores
    train(detector, *(list(known.text[known.label == label][:1000]) for label in ("human", "ai")))

    def score_separately(texts: Sequence[str]) -> Floats:
        return np.concatenate([detector.score([text]) for text in texts])

    score, attack = detector.score if is_batched else score_separately, build("humanizer", Spec(name))
    sources = [Source(texts[0], texts[1:], Oracle(score, QUERIES_PER_TEXT)) for texts in drafts]
    batches = batched(sources, len(sources) if is_batched else 1, strict=False)
    with configure_numeric_runtime():  # as in a game
        results = [time_call(partial(attack.attack_all, batch)) for batch in batches]
    return sum(seconds for seconds, _ in results), [text for _, texts in results for text in texts]


def benchmark_attacks(text_count: int) -> None:
    for name in ("greedy", "redraft"):
        seconds, rewrites = time_attack(name, text_count, True)  # first, so warm caches help the baseline
        baseline_seconds, baseline_rewrites = time_attack(name, text_count, False)
        note = f"{np.mean(np.array(rewrites) == np.array(baseline_rewrites)):.1%} are the same."
        print(format_ratio(f"{name}, {len(rewrites):,} texts", baseline_seconds, seconds, note), flush=True)


def benchmark_long_texts(text_count: int) -> None:
    humans = load_corpus("starter").query("label == 'human'").text
    lengths = [len(sentence.split()) for text in humans for sentence in split_scorable_sentences(text)]
    sentence_count = round(LONG_TEXT_WORDS / np.mean(lengths))
    with tempfile.TemporaryDirectory() as directory:
        write_recombined(humans, sentence_count, Path(directory), file=text_count, human=text_count)
        seconds, gigabytes = measure_command(
            [*ARENA, "detect", "file.csv", "--human", "human.csv"], Path(directory)
        )
    print(f"detect, long texts: {seconds:.1f} s and {gigabytes:.2f} GB.")


def main() -> None:
    benchmarks = {"attacks": benchmark_attacks, "long": benchmark_long_texts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(benchmarks))
    parser.add_argument("--texts", type=int, default=1000)
    options = parser.parse_args()
    for name in options.names or benchmarks:
        benchmarks[name](options.texts)


if __name__ == "__main__":
    main()
