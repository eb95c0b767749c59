"""Splits a corpus by group into parts that share no text and no related text."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from arena.core.document import LABELS, Document
from arena.core.errors import make_unknown_name_error
from arena.core.players.detector import Label
from arena.core.players.evader import Census
from arena.core.seeds import derive_seed
from arena.core.selection import Selection, describes_ai_only
from arena.core.settings import ProperFraction, Settings

from .grouping import join_groups
from .load import select_unattacked

PART_NAMES = ("train", "calibration", "batch", "practice", "test")
_MAX_CENSUS_VALUES = 1000


class SplitRules(Settings):
    """How the corpus's groups are split into parts. The five shares are scaled to add up to 1.

    Each part in use needs five texts of each label, which takes about 80 paired groups.

    Args:
        train: The share that is labelled text for `fit`.
        calibration: The share for thresholds, calibration and best-bin estimation. No player trains on it.
        batch: The share for the unlabelled batch. It holds a human text or its mirror, never both.
        practice: The share that the evader practises on.
        test: The share that is scored, with as many human as AI texts.
        groups: Play on a random sample of this many groups, in place of all.
        frozen_gets_batch: A detector that does not adapt also trains on the batch's groups, with their
            labels.
        join_similar: Find near copies and mirrors from the texts, and keep them in one part.
    """

    train: ProperFraction = 0.28
    calibration: ProperFraction = 0.06
    batch: ProperFraction = 0.38
    practice: ProperFraction = 0.10
    test: ProperFraction = 0.18
    groups: PositiveInt | None = None
    frozen_gets_batch: bool = False
    join_similar: bool = True


@dataclass(frozen=True)
class Part:
    """Corpus `rows` in random order, with a group index `Group` and the group's human text `Original`."""

    rows: pd.DataFrame
    _selections: dict[str, list[Document]] = field(default_factory=dict)

    def select_documents(self, label: Label, selection: Selection) -> list[Document]:
        if (key := f"{label} {selection}") not in self._selections:
            rows = self._select_rows(label, selection)
            records = zip(*(rows[name].tolist() for name in ("id", "Group", "text", "Original")), strict=True)
            self._selections[key] = (
                self._assign_slots(list(records))
                if label == "ai"
                else [Document(text_id, group, label, text) for text_id, group, text, _ in records]
            )
        return self._selections[key]

    def keep_one_label_per_group(self, ai_share: float) -> Part:
        """Return a part that holds a human text or its mirror, never both, as a real batch does."""
        labels = _find_labels_by_group(self.rows)
        ai_only, paired = labels.index[~labels.human], labels.index[labels.human & labels.ai]
        ai_groups = ai_only.union(paired[: max(0, round(ai_share * len(labels)) - len(ai_only))])
        return Part(self.rows[self.rows.Group.isin(ai_groups) == (self.rows.label == "ai")])

    def drop_groups(self, groups: Collection[int]) -> Part:
        return Part(self.rows[~self.rows.Group.isin(groups)])

    def _assign_slots(self, records: list[tuple[str, int, str, str]]) -> list[Document]:
        """Keep as many AI texts in each group as it has human ones, or one. The rest become their drafts."""
        human_counts = self.rows.Group[self.rows.label == "human"].value_counts().to_dict()
        records_by_group = defaultdict(list)
        for record in records:
            records_by_group[record[1]].append(record)
        documents = []
        for group, members in records_by_group.items():
            slot_count = human_counts.get(group, 1)
            for rank, (text_id, _, text, original) in enumerate(members[:slot_count]):
                drafts = tuple(member[2] for member in members[slot_count + rank :: slot_count])
                slot = group + (rank << 32)
                documents.append(Document(text_id, group, "ai", text, slot, original or None, drafts))
        return documents

    def _select_rows(self, label: str, selection: Selection) -> pd.DataFrame:
        has_label = is_selected = self.rows.label == label
        for column, values in selection.items():
            if column not in self.rows:
                raise make_unknown_name_error("corpus column", column, filter(str.islower, self.rows.columns))
            if values and not (label == "human" and describes_ai_only(column, self.rows[has_label])):
                is_selected = is_selected & self.rows[column].isin(values)
        return self.rows[is_selected]


class GroupedCorpus:
    """A corpus with its related texts joined into groups. The games of one process share it.

    Attributes:
        groups: The group index of each row of `rows`.
        caveats: What a reader of the results should know about the groups.
    """

    def __init__(self, corpus: pd.DataFrame, join_similar: bool) -> None:
        self.source = corpus
        # Sorting makes the splits independent of the order of a file's rows.
        self.rows = corpus.sort_values("text", kind="stable", ignore_index=True) if join_similar else corpus
        self.groups, joins = join_groups(self.rows, similar=join_similar)
        self.group_count = int(self.groups.max()) + 1 if join_similar else corpus.group.nunique()
        self.caveats = [str(joins)] if joins else []
        if corpus.group.is_unique:
            self.caveats.append(
                "no texts share a `group`, so mirrors were looked for in the texts. If its AI texts were "
                "made from its human ones, give each its source's `group`: a free paraphrase can be missed."
            )
        self._latest_split: dict[tuple[SplitRules, int], dict[str, Part]] = {}

    def split(self, rules: SplitRules, seed: int) -> dict[str, Part]:
        """Return the parts by name. Paired, human-only and AI-only groups are each split in proportion."""
        if (rules, seed) not in self._latest_split:
            self._latest_split = {(rules, seed): self._draw_parts(rules, seed)}
        return dict(self._latest_split[rules, seed])

    def _draw_parts(self, rules: SplitRules, seed: int) -> dict[str, Part]:
        random = np.random.default_rng(derive_seed(seed, "split"))
        # Corpus columns are lower case, so the capitalised ones cannot clash with them.
        rows = self.rows.assign(Group=random.permutation(self.groups.max(initial=-1) + 1)[self.groups])
        rows = rows.iloc[random.permutation(len(rows))].sort_values("Group", kind="stable")
        if rules.groups:
            rows = rows[rows.Group < rules.groups]
        originals = select_unattacked(rows[rows.label == "human"]).drop_duplicates("Group")
        rows = rows.assign(Original=rows.Group.map(originals.set_index("Group").text).fillna(""))
        labels = _find_labels_by_group(rows)
        edges = np.cumsum([getattr(rules, name) for name in PART_NAMES])
        strata = labels.groupby(["human", "ai"])
        position = (strata.cumcount() + 0.5) / strata.human.transform("size")
        part_index = rows.Group.map(pd.Series(np.searchsorted(edges / edges[-1], position), labels.index))
        return {name: Part(rows[part_index == index]) for index, name in enumerate(PART_NAMES)}

    @cached_property
    def census(self) -> Census:
        """Leaves out the columns that identify texts, so that no move can select single ones."""
        corpus = self.rows.assign(group=self.groups)
        counts: dict[tuple[str, str], dict[str, int]] = {}
        for label, rows in corpus.groupby("label"):
            for column in corpus.columns.difference(["id", "group", "text", "label"], sort=False):
                value_counts = rows[column].value_counts().drop("", errors="ignore")
                if len(value_counts) <= min(_MAX_CENSUS_VALUES, rows.group.nunique() / 2):
                    counts[str(label), column] = {str(value): int(n) for value, n in value_counts.items()}
        plain = select_unattacked(corpus)
        human, ai = (plain.group[plain.label == label].value_counts() for label in LABELS)
        has_drafts = ai > human.reindex(ai.index, fill_value=1)
        return Census(0, counts, float(has_drafts.mean()), int(ai.index.isin(human.index).sum()))


_latest_corpus: dict[bool, GroupedCorpus] = {}


def group_corpus(corpus: pd.DataFrame, join_similar: bool) -> GroupedCorpus:
    """Return `corpus` with its groups, reusing the result of the last call for an equal corpus."""
    grouped = _latest_corpus.get(join_similar)
    if not (grouped and (grouped.source is corpus or grouped.source.equals(corpus))):
        grouped = _latest_corpus[join_similar] = GroupedCorpus(corpus, join_similar)
    grouped.source = corpus
    return grouped


def _find_labels_by_group(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({label: rows.label == label for label in LABELS}).groupby(rows.Group).any()
