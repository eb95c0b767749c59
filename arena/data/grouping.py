"""Finds the groups that a split must keep together, from their texts."""

import re
from dataclasses import astuple, dataclass
from os.path import commonprefix

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from arena.core.arrays import Bools, Ints

from .similarity import find_neighbours, merge_groups, vectorize_texts

_NEAR_COPY_COSINES = (0.3, 0.45, 0.6, 0.8)  # independent texts on one topic stay under about 0.2
_MAX_CHAINED_GROUPS = 100
_SIBLING_COSINE = 0.15  # the cosine from which two AI texts may have one source
_SIBLING_RATIO = 1.5  # how many times closer siblings must be than the last of either's neighbours
_NEIGHBOUR_COUNT = 16
_MAX_SIBLINGS = 50
_MIN_MARGIN = 0.015  # between the cosines of the nearest and the second nearest human group
_MAX_FDR = 0.2  # the bound on the false discovery rate; real rates are far lower
_MAX_DECOYS = 2000
_MIN_NAME_MATCHES = 20
_MIN_NAME_AGREEMENT = 0.8  # half are, by chance


@dataclass(frozen=True)
class JoinCounts:
    """How many groups were joined to another, by cause."""

    copies: int = 0
    near_copies: int = 0
    mirrors: int = 0

    def __bool__(self) -> bool:
        return any(astuple(self))

    def __str__(self) -> str:
        causes = "for a shared text", "for a near copy or close rewrite", "as AI versions of one source"
        parts = [f"{n:,} {cause}" for n, cause in zip(astuple(self), causes, strict=True) if n]
        return f"groups were joined to others to keep related texts in one split: {', '.join(parts)}."


def join_groups(corpus: pd.DataFrame, *, similar: bool = True) -> tuple[Ints, JoinCounts]:
    """Return each row's group index, numbered in order of appearance, and the counts of joins.

    Args:
        corpus: Has `text`, and may have `group` and `label`. A row with a blank group stands alone.
        similar: Join near copies and mirrors as well as equal texts. Runs of 0.2.0 did not.
    """
    rows, names = np.arange(len(corpus)), corpus.get("group", pd.Series("", corpus.index))
    given = _renumber_groups(np.where(names == "", -1 - rows, pd.factorize(names)[0]))
    texts = pd.factorize(corpus.text.str.lower())[0]
    originals = np.unique(texts, return_index=True)[1]
    exact = merge_groups(given, rows, originals[texts])
    near = final = exact
    if similar and len(originals) > 1:
        vectors = vectorize_texts(corpus.text.iloc[originals].tolist())
        near = final = _merge_near_copies(vectors, originals, exact)
        if "label" in corpus:
            is_ai = (corpus.label == "ai").to_numpy()
            final = _merge_with_sources(vectors[texts], _merge_siblings(vectors[texts], near, is_ai), is_ai)
            final = _merge_groups_by_name(vectors[texts], final, is_ai, names.tolist())
    counts = [groups.max(initial=-1) for groups in (given, exact, near, final)]
    return final, JoinCounts(*(-np.diff(counts)).tolist())


def _merge_near_copies(vectors: csr_array, rows: Ints, groups: Ints) -> Ints:
    """`vectors` are those of `rows`. Where joins chain, as in formulaic text, only closer pairs are kept."""
    indices = np.arange(len(rows))
    pairs = find_neighbours(
        vectors, indices, indices, limit=_NEIGHBOUR_COUNT, min_cosine=_NEAR_COPY_COSINES[0], probes=24
    )
    first, second, cutoffs = rows[pairs["query"]], rows[pairs.neighbour], np.zeros(len(pairs))
    joined, chained = groups, np.ones(len(pairs), bool)
    for cosine in _NEAR_COPY_COSINES:
        cutoffs[chained] = cosine
        joined = merge_groups(groups, first[pairs.cosine >= cutoffs], second[pairs.cosine >= cutoffs])
        sizes = np.bincount(joined[np.unique(groups, return_index=True)[1]])
        chained = sizes[joined[first]] > _MAX_CHAINED_GROUPS
    return joined


def _merge_siblings(vectors: csr_array, groups: Ints, is_ai: Bools) -> Ints:
    """Single linkage from AI texts without a source. It never joins two human groups, which stops chains."""
    has_human = np.bincount(groups, ~is_ai) > 0
    if has_human.all():
        return groups
    from scipy.cluster.hierarchy import DisjointSet

    orphans = np.flatnonzero(~has_human[groups])
    pairs = find_neighbours(
        vectors, orphans, np.arange(len(groups)), limit=_NEIGHBOUR_COUNT, min_cosine=_SIBLING_COSINE / 3
    )
    last = pairs[pairs.groupby("query").cumcount() == _NEIGHBOUR_COUNT - 1]
    topical = np.bincount(last["query"], last.cosine, len(groups))
    cutoffs = np.maximum(
        _SIBLING_COSINE, _SIBLING_RATIO * np.maximum(topical[pairs["query"]], topical[pairs.neighbour])
    )
    clusters = DisjointSet(range(len(has_human)))
    for first, second in groups[pairs[pairs.cosine >= cutoffs][["query", "neighbour"]].to_numpy()].tolist():
        first, second = clusters[first], clusters[second]
        size = clusters.subset_size(first) + clusters.subset_size(second)
        if not (has_human[first] and has_human[second]) and size <= _MAX_SIBLINGS:
            clusters.merge(first, second)
            has_human[clusters[first]] = has_human[first] or has_human[second]
    return _renumber_groups(np.array([clusters[group] for group in groups.tolist()]))


def _merge_with_sources(vectors: csr_array, groups: Ints, is_ai: Bools) -> Ints:
    """Merge each AI-only group with the nearest human group, if the margin over the second is significant.

    Human groups have no source, so their margins are the null distribution. Benjamini-Hochberg sets the
    cutoff from it: it is low in a corpus of mirrors, and high in an unpaired one.
    """
    has_human = np.bincount(groups, ~is_ai) > 0
    humans, orphans = np.flatnonzero(has_human), np.flatnonzero(~has_human)
    if len(humans) < 3 or not len(orphans):
        return groups
    rows = np.flatnonzero(is_ai != has_human[groups])  # a human group stands for its human texts alone
    sums = csr_array((np.ones(len(rows), np.float32), (groups[rows], rows)), (len(has_human), len(groups)))
    centroids = (sums @ vectors).sorted_indices()
    unshared = np.maximum(0, 1 - (vectors**2).sum(axis=1))  # the weight of features that one text alone has
    lengths = np.sqrt(sums @ unshared + (centroids**2).sum(axis=1))
    centroids.data /= np.repeat(lengths, np.diff(centroids.indptr))
    decoys = humans[:: len(humans) // _MAX_DECOYS + 1]
    pairs = find_neighbours(centroids, np.concatenate([orphans, decoys]), humans, limit=4, min_cosine=0)
    pairs["margin"] = pairs.cosine - pairs.groupby("query").cosine.shift(-1, fill_value=0)
    best = pairs.drop_duplicates("query").sort_values("margin", ascending=False, kind="stable")
    is_decoy = has_human[best["query"]]
    expected_false = is_decoy.cumsum() * len(orphans) / len(decoys)
    cutoff = best.margin[expected_false <= _MAX_FDR * (~is_decoy).cumsum()].min()
    best = best[~is_decoy & (best.margin >= np.maximum(cutoff, _MIN_MARGIN))]
    first_row = np.unique(groups, return_index=True)[1]
    return merge_groups(groups, first_row[best["query"]], first_row[best.neighbour])


def _merge_groups_by_name(vectors: csr_array, groups: Ints, is_ai: Bools, names: list[str]) -> Ints:
    """Merge the remaining groups by name, as `GPT_007` with `essay-7`, if the texts confirm the scheme.

    They do if an AI text is nearly always closer to the human text of its name than to the next one.
    """
    is_orphan = np.bincount(groups, ~is_ai)[groups] == 0
    if not (is_orphan.any() and (~is_ai).any()):
        return groups
    for normalize in (_strip_affixes, _extract_last_numbers):
        human, ai = (
            pd.Series(rows, normalize([names[row] for row in rows]))
            for rows in map(np.flatnonzero, (~is_ai, is_ai))
        )
        human = human[~human.index.duplicated(keep=False) & (human.index != "")].sort_index()
        ai = ai[ai.index.isin(human.index)]
        rows, positions = ai.to_numpy(), human.index.get_indexer(ai.index)
        matched, control = (human.to_numpy()[(positions + step) % len(human)] for step in (0, 1))
        subset = slice(None, None, len(rows) // _MAX_DECOYS + 1)
        margin = (vectors[rows[subset]] * (vectors[matched[subset]] - vectors[control[subset]])).sum(axis=1)
        if len(set(matched)) >= _MIN_NAME_MATCHES and np.mean(margin > 0) >= _MIN_NAME_AGREEMENT:
            return merge_groups(groups, rows[is_orphan[rows]], matched[is_orphan[rows]])
    return groups


def _strip_affixes(names: list[str]) -> list[str]:
    """Remove case, punctuation, leading zeros, and the prefix and suffix common to all `names`."""
    parts = [re.findall(r"[^\W\d_]+|[1-9]\d*|0(?!\d)", name.lower()) for name in names]
    start, end = (len(commonprefix([part[::step] for part in parts])) for step in (1, -1))  # noqa: RUF071
    return [" ".join(part[start : len(part) - end]) for part in parts]


def _extract_last_numbers(names: list[str]) -> list[str]:
    return ["".join(re.findall(r"[1-9]\d*", name)[-1:]) for name in names]


def _renumber_groups(labels: Ints) -> Ints:
    return np.asarray(pd.factorize(labels)[0])
