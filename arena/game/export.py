"""`arena data export`: a run's attacks as a corpus."""

from pathlib import Path

import pandas as pd

from arena.core.errors import ArenaError
from arena.data.load import select_unattacked
from arena.runs.result import load_run


def export(folder: str | Path) -> pd.DataFrame:
    """Return the rewrites of the run in `folder` that passed the gate, as a corpus.

    It also has the human and unattacked AI texts of their groups. `attack` names the lane and round.
    """
    result = load_run(folder)
    result.run.require_no_symlinks()
    corpus = result.corpus.assign(attack=result.corpus.get("attack", "none"))
    if (rewrites := result.rewrites).empty:
        raise ArenaError(f"{folder} has no rewritten text.")
    cells = rewrites.cell + "/" if "cell" in rewrites else ""
    rewrites = rewrites.assign(attack=cells + rewrites.attacker + "/move-" + rewrites["round"].astype(str))
    passed = rewrites[rewrites.failure.isna() & (rewrites.text != rewrites.source)][["id", "text", "attack"]]
    rows = corpus[corpus.label == "ai"].drop(columns=["text", "attack"]).merge(passed, on="id")
    if rows.empty:
        raise ArenaError(f"{folder} has no rewritten text.")
    attacks = rows.assign(id=rows.id + "/" + rows.attack).drop_duplicates(["group", "text"])
    return pd.concat(
        [select_unattacked(corpus[corpus.group.isin(attacks.group)]), attacks], ignore_index=True
    )
