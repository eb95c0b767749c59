"""How well a corpus's groups are found from its texts alone.

python benchmarks/grouping.py starter l2r biscope outfox
"""

import random
import sys
import time

import pandas as pd

from arena.data.grouping import join_groups
from arena.data.load import load_corpus


def measure_mirror_joins(corpus: pd.DataFrame, names: pd.Series[str] | str) -> str:
    """Precision and recall of putting each AI text with its source, when the groups are given as `names`."""
    started = time.process_time()
    rows = corpus.assign(found=join_groups(corpus.assign(group=names))[0])
    seconds = time.process_time() - started
    human, ai = rows[rows.label == "human"], rows[rows.label == "ai"]
    correct_count = len(ai.merge(human[["group", "found"]].drop_duplicates()))
    joined_count, paired_count = ai.found.isin(human.found).sum(), ai.group.isin(human.group).sum()
    precision = f"{correct_count / joined_count:.2f}" if joined_count else "-"
    largest = rows.found.value_counts().max()
    recall = correct_count / paired_count
    return f"precision {precision}, recall {recall:.2f}, largest group {largest}, {seconds:.1f} s"


def measure_near_copy_recall(corpus: pd.DataFrame) -> float:
    """The share of copies found, each with a tenth of its words replaced and up to a third cut off."""
    rng, originals = random.Random(0), corpus.sample(min(500, len(corpus)), random_state=0)
    pool = " ".join(originals.text).split()
    copies = []
    for text in originals.text:
        words = [word if rng.random() > 0.1 else rng.choice(pool) for word in text.split()]
        copies.append(" ".join(words[: round(len(words) * rng.uniform(0.67, 1))]))
    groups = join_groups(pd.concat([corpus, originals.assign(text=copies, group="")]))[0]
    return float((groups[originals.index] == groups[len(corpus) :]).mean())


def measure_false_joins(corpus: pd.DataFrame) -> float:
    """The share of texts joined by mistake or by topic, when each group gives one text only."""
    rows = corpus[(corpus.group.factorize()[0] % 2 == 1) == (corpus.label == "ai")]
    rows = rows.sample(frac=1, random_state=0).drop_duplicates("group")
    return 1 - len(set(join_groups(rows)[0])) / len(rows)


if __name__ == "__main__":
    for source in sys.argv[1:]:
        corpus = load_corpus(source)
        print(f"{source}: {len(corpus):,} texts")
        print("  no groups:", measure_mirror_joins(corpus, ""))
        print("  other groups on the AI side:", measure_mirror_joins(corpus, corpus.label + corpus.group))
        print(f"  near copies found: {measure_near_copy_recall(corpus):.1%}")
        print(f"  unrelated texts joined: {measure_false_joins(corpus):.1%}")
