"""Measures how many faithful and how many unfaithful rewrites the fidelity gate passes.

python benchmarks/gate.py [FILE] [--split NAME] [--nli MODEL | --model-free] [--verbose]

FILE has one JSON object per line, with `source`, `rewrite` and `faithful`, and optionally `change` (the kind
of change) and `split`. The default, gate_pairs.jsonl, has model-written, model-labelled paraphrases of
starter paragraphs and rewrites of the prompt race, each also with planted changes of meaning. Rules and
thresholds were chosen on "development" and "race-development". "held-out" and "race-held-out" are for
measuring. To time the model, set ARENA_CACHE to an empty
directory.
"""

import argparse
import time
from pathlib import Path

import pandas as pd

import arena
from arena.core.outcomes import compute_wilson_interval
from arena.eval.gate import Gate, GateRules


def format_pass_rate(name: str, rows: pd.DataFrame) -> str:
    pass_count = int(rows.failure.isna().sum())
    low, high = compute_wilson_interval(pass_count / len(rows), len(rows))
    rate = f"{pass_count / len(rows):.0%}, 95% interval {low:.0%} to {high:.0%}"
    return f"{name}: {pass_count} of {len(rows)} pass ({rate}); {rows.failure.value_counts().to_dict()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path, default=Path(__file__).with_name("gate_pairs.jsonl"))
    parser.add_argument("--split", help="use only the rows of this split")
    parser.add_argument("--nli", help="another NLI model than the default")
    parser.add_argument("--model-free", action="store_true", help="skip the NLI stage")
    parser.add_argument("--verbose", action="store_true", help="print each wrong ruling")
    options = parser.parse_args()
    rows = pd.read_json(options.file, lines=True)
    if options.split:
        rows = rows[rows.split == options.split].copy()
    corpus = arena.data.read("starter")
    gate = Gate(GateRules(nli=options.nli), corpus.text[corpus.label == "human"])
    gate.find_failure("Build the index of human texts", "before the timer starts")
    start = time.process_time()
    rulings = gate.rule_on(list(rows.source), list(rows.rewrite), uses_llm=not options.model_free)
    seconds = time.process_time() - start
    rows[["failure", "reason"]] = [[ruling.failure, ruling.reason] for ruling in rulings]
    for is_faithful, group in rows.groupby("faithful"):
        print(format_pass_rate("faithful" if is_faithful else "changed", group))
    for change, group in rows.groupby("change") if "change" in rows else ():
        print(format_pass_rate(f"  {change}", group))
    print(f"{seconds / len(rows):.3f} CPU seconds per text, including any loading of the model")
    if options.verbose:
        for _, row in rows[rows.faithful != rows.failure.isna()].iterrows():
            print(f"\n{row.reason if row.faithful else 'Passed.'}\n  {row.source}\n  {row.rewrite}")


if __name__ == "__main__":
    main()
