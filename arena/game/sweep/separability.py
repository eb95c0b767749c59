"""Relates recall on a new LLM to how separable its sentences are from the training LLM's."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.utils import compute_sample_weight

from arena.core.files import write_csv
from arena.core.progress import emit_notice
from arena.core.seeds import derive_seed
from arena.core.text import split_scorable_sentences
from arena.data.load import select_unattacked
from arena.models.embedding import embed_texts

from .rules import Separability

_HELD_OUT_ONE_IN = 5


def write_separability(
    rules: Separability, corpus: pd.DataFrame, column: str, pooled: pd.DataFrame, directory: Path
) -> None:
    lda, pairs = measure_separability(rules, corpus, column, pooled)
    write_csv(directory / "lda.csv", lda)
    write_csv(directory / "separability.csv", pairs)
    for lane, rows in pairs.groupby("detector"):
        has_variance = rows.error.nunique() > 1 and rows.ai_recall.nunique() > 1
        correlation = rows.error.corr(rows.ai_recall) if has_variance else np.nan
        emit_notice(
            "separability",
            f"over {len(rows)} pairs, error and {lane}'s sentence recall have r = {correlation:.2f}.",
        )


def measure_separability(
    rules: Separability, corpus: pd.DataFrame, column: str, pooled: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return held-out sentences on the first two linear discriminants, and a row for each pair of LLMs.

    That row has the in-sample error of classifying the two, and the mean recall from each to the other.
    """
    rows = select_unattacked(corpus)
    rows = rows.assign(
        source=rows[column].mask(rows.label == "human", "human"), text=rows.text.map(split_scorable_sentences)
    )
    rows = rows.explode("text").sample(frac=1, random_state=0).groupby("source").head(rules.sentences)
    vectors, source = embed_texts(rules.embedder, list(rows.text)), rows.source.to_numpy(str)
    # By group, or a text's mirrors would be in both parts.
    is_held_out = np.array([derive_seed(group) % _HELD_OUT_ONE_IN == 0 for group in rows.group])
    points = (
        LinearDiscriminantAnalysis()
        .fit(vectors[~is_held_out], source[~is_held_out])
        .transform(vectors[is_held_out])
    )
    lda = pd.DataFrame(points[:, :2], columns=["x", "y"][: points.shape[1]]).assign(
        source=source[is_held_out]
    )

    def compute_error(first: str, second: str) -> float:
        in_pair = np.isin(source, [first, second])
        # The weights keep chance at 0.5 where one LLM has fewer sentences.
        weights = compute_sample_weight("balanced", source[in_pair])
        model = LogisticRegression(max_iter=1000).fit(vectors[in_pair], source[in_pair], weights)
        return float(1 - model.score(vectors[in_pair], source[in_pair], weights))

    pairs = [(a, b, compute_error(a, b)) for a, b in combinations(sorted(set(source) - {"human"}), 2)]
    recall = pooled[(pooled["slice"] == "all") & (pooled["round"] == 1) & (pooled.unit == "sentence")]
    recall = recall[(recall.metric == "ai_recall") & (recall.stage == "released")]
    recall = recall.assign(
        first=recall[["train", "test"]].min(axis=1), second=recall[["train", "test"]].max(axis=1)
    )
    mean_recall = recall.groupby(["first", "second", "detector"]).value.mean().reset_index(name="ai_recall")
    return lda, pd.DataFrame(pairs, columns=["first", "second", "error"]).merge(mean_recall)
