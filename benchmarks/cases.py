"""One shift to measure on: known texts, an unlabelled batch and a test set."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from arena.core.arrays import Bools
from arena.core.text import split_scorable_sentences
from arena.data.load import load_corpus, load_texts


@dataclass(frozen=True)
class Case:
    human: list[str]
    ai: list[str]
    batch: list[str]
    test: list[str]
    is_ai: Bools  # of the test texts

    @classmethod
    def read(cls, directory: Path, clean: bool = False) -> Case:
        """From human.jsonl, ai.jsonl, batch.jsonl and test.jsonl (id, text), and truth.csv (id, label)."""
        human, ai, batch, test = (
            load_texts(directory / f"{name}.jsonl", clean=clean) for name in ("human", "ai", "batch", "test")
        )
        is_ai = test.id.map(pd.read_csv(directory / "truth.csv", index_col="id").label) == "ai"
        return cls(list(human.text), list(ai.text), list(batch.text), list(test.text), is_ai.to_numpy())

    @classmethod
    def starter(cls, size: int) -> Case:
        """`size` known human texts of the starter corpus, and as many of each label in the batch and test."""
        rows = load_corpus("starter").sample(frac=1, random_state=0).drop_duplicates("group")
        human, ai = (list(rows.text[rows.label == label]) for label in ("human", "ai"))
        batch, test = (human[at : at + size] + ai[at : at + size] for at in (size, 2 * size))
        return cls(human[:size], ai[:size], batch, test, np.arange(2 * size) >= size)

    def test_sentences(self) -> tuple[list[str], Bools]:
        split = [split_scorable_sentences(text) for text in self.test]
        return [part for parts in split for part in parts], np.repeat(self.is_ai, list(map(len, split)))
