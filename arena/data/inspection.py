"""`arena data inspect`: what a corpus holds, and which features leak its labels."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from arena.core.text import count_words

from .clean import clean
from .commentary import PREAMBLE
from .grouping import JoinCounts, join_groups
from .load import LABELS

_MAX_SLICES = 100
_SAMPLE_SIZE = 20_000  # texts that the shortcuts are measured on
_LAYOUT_PATTERNS = {
    "line break": r"\n",
    "edge white space": r"\A\s|\s\Z",
    "double space": r"\S  +\S",
    "chat preamble": PREAMBLE.pattern,
    "Markdown": r"\*\*|(?m:^#+ |^[*-] )",
    "LaTeX": r"\\[a-zA-Z]+|\$[A-Za-z\\][^$]{0,40}\$",
    "curly quote": "[\u2018\u2019\u201c\u201d]",
    "long dash": "--|[\u2013\u2014]",
    "other non-ASCII": "[^\\x00-\\x7f\u2013\u2014\u2018\u2019\u201c\u201d]",
}
_PUNCTUATION = (",", ".", ";", ":", " - ", "?", "!", '"', "'", "(")


@dataclass(frozen=True)
class Inspection:
    """What `inspect` finds in a corpus."""

    counts: pd.DataFrame  # column, value -> texts of each label
    groups: int
    paired_groups: int
    repeats: int  # texts that occur in more than one group
    joins: JoinCounts  # what a game would join
    contradictions: int  # texts with both labels
    marks: pd.DataFrame  # mark -> the share of each label's texts that have it, as saved and cleaned
    shortcuts: pd.DataFrame  # features -> the AUC that they reach alone, as saved and cleaned


def inspect_corpus(corpus: pd.DataFrame) -> Inspection:
    """Inspect `corpus`, which is not cleaned yet."""
    columns = [
        c for c in corpus if c not in ("id", "group", "text", "label") and corpus[c].nunique() <= _MAX_SLICES
    ]
    by_value = {"all": pd.Series("", corpus.index), **{column: corpus[column] for column in columns}}
    counts = pd.concat({name: pd.crosstab(values, corpus.label) for name, values in by_value.items()})
    cleaned = corpus.text.map(clean)
    distinct_counts = corpus.groupby(cleaned.str.lower())[["group", "label"]].nunique()
    joined, joins = join_groups(corpus.assign(text=cleaned))
    sample = corpus.assign(group=joined).sample(min(_SAMPLE_SIZE, len(corpus)), random_state=0)
    versions = {"as saved": sample.text, "cleaned": cleaned[sample.index]}
    marks_by_state = {state: _find_layout_marks(texts) for state, texts in versions.items()}
    marks = pd.concat(
        {state: table.groupby(sample.label).mean().T for state, table in marks_by_state.items()}, axis=1
    )
    is_measurable = sample.groupby("label").group.nunique().reindex(LABELS, fill_value=0).min() >= 10
    shortcuts = {
        state: _measure_shortcuts(sample, versions[state], marks_by_state[state])
        for state in versions
        if is_measurable
    }
    return Inspection(
        counts=counts.reindex(columns=list(LABELS)).fillna(0).astype(int),
        groups=corpus.group.nunique(),
        paired_groups=int((corpus.groupby("group").label.nunique() > 1).sum()),
        repeats=int((distinct_counts["group"] > 1).sum()),
        joins=joins,
        contradictions=int((distinct_counts["label"] > 1).sum()),
        marks=marks,
        shortcuts=pd.DataFrame(shortcuts),
    )


def _find_layout_marks(texts: pd.Series[str]) -> pd.DataFrame:
    finders: dict[str, Callable[[str], object]] = {
        name: re.compile(p).search for name, p in _LAYOUT_PATTERNS.items()
    }
    return pd.DataFrame({name: [bool(find(t)) for t in texts] for name, find in finders.items()}, texts.index)


def _measure_shortcuts(rows: pd.DataFrame, texts: pd.Series[str], marks: pd.DataFrame) -> dict[str, float]:
    """Return each feature set's AUC, from boosted trees with two-fold cross-validation by group."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict

    lengths = np.array([[max(1, count_words(text))] for text in texts])
    features = {
        "length": lengths,
        "layout": marks.to_numpy(float),
        "use of punctuation": np.array([[text.count(mark) for mark in _PUNCTUATION] for text in texts])
        / lengths,
    }
    is_ai = (rows.label == "ai").to_numpy()
    folds = list(StratifiedGroupKFold(2).split(lengths, is_ai, rows.group))
    model = HistGradientBoostingClassifier(max_iter=40, max_depth=3, random_state=0)
    scores = {
        name: cross_val_predict(model, x, is_ai, cv=folds, method="predict_proba")[:, 1]
        for name, x in features.items()
    }
    return {name: float(roc_auc_score(is_ai, p_ai)) for name, p_ai in scores.items()}
