"""Rebuild the weights of the `general` detector from named corpora, which it downloads.

python benchmarks/train_general.py [--out FILE]
"""

import argparse
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import SGDClassifier

from arena.core.text import is_latin
from arena.data.clean import clean
from arena.data.named import CORPORA
from arena.detectors.general.features import COLUMN_BITS, extract_ngrams, hash_opening
from arena.detectors.general.model import WEIGHTS_PATH

# The corpora, and the most groups that each contributes.
MAX_GROUP_COUNTS = {
    "l2r": 4000,
    "hart": 5000,
    "ghostbuster": 3000,
    "cheat": 5000,
    "outfox": 1000,
    "faid": 20000,
    "slop-ninja": 1000,
    "adversarial-paraphrases": 4000,
    "slop-score": 300,
    "humanizerbench": 100,
}
MAX_AI_COUNT = 20000  # texts of each corpus
MIN_WORD_COUNT, MAX_WORD_COUNT = 40, 420  # of an excerpt
LONG_TEXT_LENGTH = 1200  # characters; a longer human text gives two excerpts
MARK_RATE, TYPO_TEXT_RATE, TYPO_WORD_RATE = 0.15, 0.15, 0.03
VOCABULARY_SIZE = 300_000
INVERSE_PENALTY, EPOCH_COUNT = 50, 5
HARD_NEGATIVE_WEIGHT = 2  # the extra weight of a human excerpt that the first fit is sure is AI
HEADERS = (
    "Name: {word} {word} Date: {n}/{n}/20{n}",
    "Assignment {n}",
    "{word} {n} Essay",
    "Question {n}.",
    "{n}",
)
FOOTERS = ("Word count: {n}{n}", "Page {n} of {n}", "{n}", "({n}{n} words)", "Submitted by {word} {word}")


def load_corpus(name: str) -> pd.DataFrame:
    """Return the English and Chinese rows of a sample of the corpus's groups."""
    rows = pd.read_parquet(CORPORA[name].fetch_file()).sample(frac=1, random_state=0)
    if "language" in rows:
        rows = rows[rows.language.isin(["en", "zh"])]
    rows = rows[rows.group.isin(rows.group.unique()[: MAX_GROUP_COUNTS[name]])]
    # Labels are balanced within a stratum. Corpora without humans join the stratum of their genre.
    stratum = {"l2r": "l2r", "slop-score": "hart:writing:en", "humanizerbench": "humanizerbench"}.get(name)
    return rows.assign(
        corpus=name,
        stratum=stratum or name + ":" + rows.domain + ":" + rows.get("language", "en"),
        opening=[hash_opening(text) for text in rows.text],
    )[["text", "label", "group", "corpus", "stratum", "opening"]]


def drop_shared_groups(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop the groups that share a text with another corpus, so that no corpus leaks through another."""
    is_shared = rows.groupby("opening").corpus.transform("nunique") > 1
    return rows[~rows.group.isin(rows.group[is_shared])]


def sample_excerpt(text: str, random: Random) -> str:
    """Return a random span of `text`. Texts of both labels get headers, footers and typos at equal rates."""
    text = clean(text[:6000])
    separator = " " if is_latin(text) else ""  # a Chinese character counts as a word
    words = text.split() if separator else list(text)
    length = round(MIN_WORD_COUNT * (MAX_WORD_COUNT / MIN_WORD_COUNT) ** random.random())
    start = random.randrange(max(1, len(words) - length)) if random.random() < 0.6 else 0
    words = words[start : start + length] or [""]
    if random.random() < TYPO_TEXT_RATE:
        for index in random.sample(range(len(words)), round(TYPO_WORD_RATE * len(words))):
            cut = random.randrange(len(words[index]))
            words[index] = words[index][:cut] + words[index][cut + 1 :]
    marks = [
        random.choice(templates).format(n=random.randrange(1, 30), word=random.choice(words))
        if random.random() < MARK_RATE
        else ""
        for templates in (HEADERS, FOOTERS)
    ]
    return " ".join([marks[0], separator.join(words), marks[1]])


def build_features(texts: list[str]) -> sparse.csr_array:
    """Return the binary n-gram matrix, scaled as `LinearModel.compute_logit` scales a span."""
    columns, lengths = [], []
    for ngrams in extract_ngrams(texts):
        columns.append(np.unique(ngrams).astype(np.int32))
        lengths.append(ngrams.shape[1])
    sizes = list(map(len, columns))
    values = np.repeat(np.array(lengths, np.float32) ** -0.5, sizes)
    offsets = np.cumsum([0, *sizes], dtype=np.int32)
    return sparse.csr_array((values, np.concatenate(columns), offsets), (len(texts), 1 << COLUMN_BITS))


def compute_sample_weights(rows: pd.DataFrame) -> Any:
    """Weight a stratum by the square root of its size, and its labels equally."""
    stratum_sizes = rows.groupby("stratum").label.transform("size")
    weights = stratum_sizes**0.5 / rows.groupby(["stratum", "label"]).label.transform("size")
    weights /= weights.groupby(rows.label).transform("sum")
    return (weights / weights.mean()).to_numpy(np.float32)


def fit_weights(features: sparse.csr_array, rows: pd.DataFrame) -> tuple[Any, float]:
    """Fit logistic regression on features scaled by IDF and log-count ratio, with hard negative mining."""
    is_ai, sample_weights = (rows.label == "ai").to_numpy(), compute_sample_weights(rows)
    frequencies = np.bincount(features.indices, minlength=features.shape[1])
    human_counts, ai_counts = ((sample_weights * side) @ features + 0.07 for side in (~is_ai, is_ai))
    ratios = np.log(ai_counts / ai_counts.sum() / (human_counts / human_counts.sum()))
    scales = np.log(len(rows) / (frequencies + 1)) * np.sqrt(np.abs(ratios) + 0.2)
    features.data *= scales.astype(np.float32)[features.indices]
    norm = np.sqrt(np.square(features.data).sum(dtype=float) / len(rows))
    features.data /= norm
    model = SGDClassifier(
        "log_loss",
        alpha=1 / (INVERSE_PENALTY * len(rows)),
        learning_rate="constant",
        eta0=1.0,
        average=len(rows),
        max_iter=EPOCH_COUNT,
        tol=None,
        random_state=0,
    )
    probabilities = model.fit(features, is_ai, sample_weight=sample_weights).predict_proba(features)[:, 1]
    sample_weights = sample_weights * (1 + HARD_NEGATIVE_WEIGHT * probabilities * ~is_ai)
    model.fit(features, is_ai, sample_weight=sample_weights)
    return model.coef_[0] * scales / norm, float(model.intercept_[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=WEIGHTS_PATH)
    output_path = parser.parse_args().out
    names = list(MAX_GROUP_COUNTS)
    rows = drop_shared_groups(pd.concat(map(load_corpus, names), ignore_index=True))
    index = rows.drop_duplicates("opening").sort_values("opening")
    humans, ais = rows[rows.label == "human"], rows[rows.label == "ai"].groupby("corpus").head(MAX_AI_COUNT)
    rows = pd.concat([humans, humans[humans.text.str.len() > LONG_TEXT_LENGTH], ais], ignore_index=True)
    print(pd.crosstab(rows.corpus, rows.label, margins=True))
    random = Random(0)
    features = build_features([sample_excerpt(text, random) for text in rows.text])
    frequencies = np.bincount(features.indices, minlength=features.shape[1])
    columns = np.sort(np.argsort(-frequencies, kind="stable")[:VOCABULARY_SIZE])
    features = features[:, columns]
    arrays: dict[str, Any] = {
        "column_steps": np.diff(columns, prepend=0).astype(np.uint16),
        "corpora": np.array(names),
        "opening_steps": np.diff(index.opening, prepend=0).astype(np.uint32),
        "opening_corpora": index.corpus.map(names.index).to_numpy(np.uint8),
    }
    for excluded in ("none", *names):
        kept = np.flatnonzero(rows.corpus != excluded)
        weights, intercept = fit_weights(features[kept], rows.iloc[kept])
        scale = np.abs(weights).max() / 127
        arrays[f"weights_{excluded}"] = np.round(weights / scale).astype(np.int8)
        arrays[f"affine_{excluded}"] = np.array([scale, intercept])
        print(f"trained without {excluded}", flush=True)
    np.savez_compressed(output_path, **arrays)


if __name__ == "__main__":
    main()
