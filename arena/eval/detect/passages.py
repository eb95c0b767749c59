"""The scored passages of each text, with offsets in the text as it was given."""

import re
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from rapidfuzz.distance import Indel

from arena.core.errors import ArenaError
from arena.core.players.detector import Passage
from arena.core.progress import track
from arena.eval.release import Release

_WORD = re.compile(r"\w+")


def build_passage_table(
    release: Release, rows: pd.DataFrame, scored_texts: Sequence[str | None]
) -> tuple[pd.DataFrame, list[Any]]:
    """Return the passages of `rows`, and the ids of the flagged texts that have no flagged passage.

    `scored_texts` are the texts as the detector got them, by the index of `rows`. Only a flagged text has
    flagged passages. A text for which the detector returns none is one passage.
    """
    records, unlocalised_ids, texts = [], [], [scored_texts[index] or "" for index in rows.index]
    outputs = release.detector.passages(list(texts)) if texts else []
    for row, text, output in zip(rows.itertuples(), track(texts, "locating passages"), outputs, strict=True):
        passages = sorted(Passage(*passage) for passage in output)
        if not all(0 <= start < end <= len(text) for start, end, _ in passages):
            raise ArenaError(f"{release.name}.passages() gave offsets outside the text '{row.id!s}'.")
        passages = passages or [Passage(0, len(text), cast(float, row.score))]
        flags = [row.flagged and passage.score >= release.get_threshold("document") for passage in passages]
        if row.flagged and not (output and any(flags)):
            unlocalised_ids.append(row.id)
        spans = _map_offsets(str(row.text), text, [passage[:2] for passage in passages])
        records += [
            (row.Index, row.id, *span, passage.score, flag)
            for span, passage, flag in zip(spans, passages, flags, strict=True)
        ]
    table = pd.DataFrame(records, columns=["row", "id", "start", "end", "score", "flagged"])
    return table.set_index("row"), unlocalised_ids


def _map_offsets(original: str, cleaned: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Map `spans` of `cleaned` to offsets in `original`, by aligning the words of the two."""
    if original == cleaned:
        return spans
    old_words, new_words = (list(_WORD.finditer(text)) for text in (original, cleaned))
    blocks = Indel.opcodes(
        [word[0] for word in old_words], [word[0] for word in new_words]
    ).as_matching_blocks()
    pairs = [(old_words[block.a + n], new_words[block.b + n]) for block in blocks for n in range(block.size)]
    old_edges, new_edges = (
        np.array([0, *(edge for pair in pairs for edge in pair[side].span()), len(text)])
        for side, text in enumerate((original, cleaned))
    )
    starts, ends = np.array(spans).T
    first, last = (np.searchsorted(new_edges, offsets, "right") - 1 for offsets in (starts, ends))
    first += new_edges[first] < starts
    starts = (old_edges[first] - (new_edges[first] - starts)).clip(0, len(original) - 1)
    ends = (old_edges[last] + ends - new_edges[last]).clip(starts + 1, len(original))
    return list(zip(starts.tolist(), ends.tolist(), strict=True))
