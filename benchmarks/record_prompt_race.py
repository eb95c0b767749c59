"""Writes the files of `scenarios/prompt_race` from a race that an agent has played.

arena play prompt-race --detector supervised --evader external --set evader.rewriter=LLM --out RUN
python benchmarks/record_prompt_race.py RUN [ROUND ...]

Each winning prompt rewrites every AI text of the corpus, and replies that the game already has are reused.
"""

import argparse
import json
import shutil
from pathlib import Path

import arena
from arena.core.files import write_atomically, write_json
from arena.core.seeds import derive_seed
from arena.core.settings import map_strings, validate
from arena.eval.gate.meaning import DEFAULT_MODEL, score_meaning
from arena.game.referee import Referee
from arena.game.scenario import Scenario
from arena.scenarios.prompt_race import DIRECTORY, GENERATOR, ROUND_COUNT, hash_text

_LANE = "supervised"


def record_round(result: arena.RunResult, round_index: int, output_directory: Path) -> None:
    move = result.run.load_move(_LANE, round_index)
    sources = result.corpus[result.corpus.label == "ai"].sort_values("id").text.tolist()
    seed = derive_seed(result.scenario["seed"], _LANE, round_index, "rewrite")
    attempts = move.attempt([arena.Source(text) for text in sources], seed)
    pairs = [(source, text) for source, text in zip(sources, attempts, strict=True) if isinstance(text, str)]
    rewrites, scores = dict(pairs), dict(zip(dict(pairs), score_meaning(DEFAULT_MODEL, pairs), strict=True))
    rows = [{"source_hash": hash_text(s), "text": rewrites.get(s), "meaning": scores.get(s)} for s in sources]
    with write_atomically(output_directory / "rewrites" / f"round-{round_index}.jsonl") as path:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    workspace = result.run.get_round_directory(_LANE, round_index) / "workspace"
    copy_search(workspace, output_directory / f"round-{round_index}", result.scenario["evader"]["rewriter"])


def copy_search(workspace: Path, destination: Path, rewriter: str) -> None:
    """Copy a search's files, without the local path in the name of its `rewriter`."""
    shutil.rmtree(destination, ignore_errors=True)
    shutil.copytree(workspace, destination)
    for file in destination.rglob("*.json"):
        data = json.loads(file.read_bytes())
        write_json(
            file, map_strings(data, lambda text: text.replace(rewriter, f"batch:requests?model={GENERATOR}"))
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("rounds", type=int, nargs="*", default=range(1, ROUND_COUNT + 1))
    parser.add_argument("--out", type=Path, default=DIRECTORY)
    options = parser.parse_args()
    result = arena.load_run(options.run)
    referee = Referee(validate(Scenario, result.scenario, options.run), result.corpus)
    practice_texts, _ = referee.get_practice_texts(arena.Move())
    write_json(options.out / "practice.json", sorted(map(hash_text, practice_texts)))
    for round_index in options.rounds:
        record_round(result, round_index, options.out)


if __name__ == "__main__":
    main()
