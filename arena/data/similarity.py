"""Approximate nearest neighbours among texts, in time linear in their count."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from arena.core.arrays import Ints
from arena.core.text import FUNCTION_WORDS, split_words

_MAX_TOTAL_CHARACTERS = 100_000_000  # bounds the memory; each text contributes its first 400 to 6,000
_MIN_STEM_COUNT = 6  # stubs such as "Rating: 1/5" would link unrelated groups
_POSTING_BLOCK_SIZE = 32  # a longer posting list is searched within blocks of this size
_QUERY_CHUNK_SIZE = 2000
_DUPLICATE_COSINE = 0.7
_MAX_NEAR_DUPLICATE_CHARACTERS = 5_000_000  # in all; above it, only equal texts are duplicates


def vectorize_texts(texts: Sequence[str]) -> csr_array:
    """Return unit IDF vectors of content stems and their bigrams, with the rarest feature first."""
    vocabulary: dict[str, int] = defaultdict(count().__next__)
    size, limit = len(texts), np.clip(_MAX_TOTAL_CHARACTERS // len(texts), 400, 6000)
    encoded = [
        np.fromiter(map(vocabulary.__getitem__, split_words(text[:limit])), np.int32) for text in texts
    ]
    content = np.array([None if word in FUNCTION_WORDS else word[:5] for word in vocabulary], object)
    stem_by_word, stems = pd.factorize(content)
    row, stem = np.repeat(np.arange(size), list(map(len, encoded))), stem_by_word[np.concatenate(encoded)]
    is_kept = (stem >= 0) & (np.bincount(row, stem >= 0)[row] >= _MIN_STEM_COUNT)
    row, stem = row[is_kept], stem[is_kept]
    bigram = ((stem[:-1] + 1) * len(stems) + stem[1:]) * size + row[1:]
    keys = np.sort(np.concatenate([stem * size + row, bigram[row[1:] == row[:-1]]]))
    feature, row = np.divmod(keys[np.diff(keys, prepend=-1) > 0], size)
    starts = np.flatnonzero(np.diff(feature, prepend=-1, append=-2))
    frequency = np.diff(starts)
    weight = np.repeat(np.log1p(size / frequency).astype(np.float32), frequency)
    weight /= np.sqrt(np.bincount(row, weight**2))[row]
    shared = np.argsort(frequency, kind="stable")[np.count_nonzero(frequency == 1) :]
    return csr_array((weight, row, starts), shape=(len(frequency), size))[shared].T.tocsr()


def find_neighbours(
    vectors: csr_array, queries: Ints, candidates: Ints, *, limit: int, min_cosine: float, probes: int = 64
) -> pd.DataFrame:
    """Return up to `limit` neighbours of each query row, as `query`, `neighbour` and descending `cosine`.

    A query probes its `probes` rarest features, which finds most pairs above `min_cosine` and some below it.
    """
    postings = vectors[candidates].T.tocsr()
    lengths = np.diff(postings.indptr)
    blocks = -(-lengths // _POSTING_BLOCK_SIZE)
    edges = np.append(np.flatnonzero(_rank_within_runs(lengths) % _POSTING_BLOCK_SIZE == 0), postings.nnz)
    index = csr_array((postings.data, postings.indices, edges), shape=(blocks.sum(), len(candidates)))
    first_block, pairs = np.cumsum(blocks) - blocks, []
    for chunk in np.array_split(queries, len(queries) // _QUERY_CHUNK_SIZE + 1):
        rows = vectors[chunk].tocoo()
        row, feature, weight = (part[lengths[rows.col] > 0] for part in (rows.row, rows.col, rows.data))
        feature_counts = np.bincount(row, minlength=len(chunk))
        rare = _rank_within_runs(feature_counts) < probes
        min_votes = (min_cosine / 3 * probes / np.maximum(feature_counts, probes)).astype(np.float32)
        block = first_block[feature] + chunk[row] * blocks[feature] // vectors.shape[0]
        votes = csr_array((weight[rare], (row[rare], block[rare])), (len(chunk), index.shape[0])) @ index
        votes.data[votes.data <= np.repeat(min_votes, np.diff(votes.indptr))] = 0
        votes.eliminate_zeros()
        votes = votes.tocoo()
        query, neighbour = chunk[votes.row], candidates[votes.col]
        order = np.lexsort((-votes.data, votes.row))
        order = order[query[order] != neighbour[order]]
        order = order[_rank_within_runs(np.bincount(votes.row[order])) < limit]
        query, neighbour = query[order], neighbour[order]
        cosine = (vectors[query] * vectors[neighbour]).sum(axis=1)
        pairs.append(pd.DataFrame({"query": query, "neighbour": neighbour, "cosine": cosine}))
    return pd.concat(pairs).sort_values("cosine", ascending=False, kind="stable", ignore_index=True)


def merge_groups(groups: Ints, rows: Ints, other_rows: Ints) -> Ints:
    """Merge the group of each of `rows` with that of its counterpart in `other_rows`, and renumber from 0."""
    links = coo_array((np.ones(len(rows)), (groups[rows], groups[other_rows])), shape=(len(groups),) * 2)
    return np.asarray(pd.factorize(connected_components(links, directed=False)[1][groups])[0])


def find_duplicates(texts: list[str]) -> list[list[int]]:
    """Return the indices of each cluster of equal or nearly equal `texts`. Empty texts form no cluster."""
    series = pd.Series(texts, dtype=str)
    groups = np.asarray(pd.factorize(series.str.lower())[0])
    rows = np.unique(groups, return_index=True)[1]
    if len(rows) > 1 and sum(map(len, texts)) <= _MAX_NEAR_DUPLICATE_CHARACTERS:
        pairs = find_neighbours(vectorize_texts(texts), rows, rows, limit=4, min_cosine=_DUPLICATE_COSINE)
        pairs = pairs[pairs.cosine >= _DUPLICATE_COSINE]
        groups = merge_groups(groups, pairs["query"].to_numpy(), pairs.neighbour.to_numpy())
    clusters = defaultdict(list)
    for index in np.flatnonzero((np.bincount(groups)[groups] > 1) & (series.str.strip() != "")).tolist():
        clusters[groups[index]].append(index)
    return list(clusters.values())


def _rank_within_runs(lengths: Ints) -> Ints:
    """Return each item's index within its run, for consecutive runs of the given `lengths`."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
