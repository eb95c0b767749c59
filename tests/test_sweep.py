import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import ROOT, STYLE, get_metric, get_player_path, remove_ai_words

import arena
from arena import ArenaError, Detector, Move, Spec
from arena.analysis.pooling import pool_seeds
from arena.core.errors import Halt

SWAPS = {fancy: word for word, fancy in STYLE}
MATRIX = """
rounds = 1
resamples = 50
detectors = ["supervised", "pu"]
evader = { name = "fixed", share = 0.5 }
batch.ai_share = 0.5

[sweep]
seeds = 2
axes.train = { keys = ["opening.ai.generator"] }
axes.test = { keys = ["evader.ai.generator"], all = true }
"""


@pytest.fixture(scope="module")
def matrix(tmp_path_factory):
    (file := tmp_path_factory.mktemp("scenario") / "matrix.toml").write_text(MATRIX)
    return file


@pytest.fixture(scope="module")
def local(matrix, corpus_file, tmp_path_factory):
    return arena.play(
        matrix, corpus=corpus_file, out=tmp_path_factory.mktemp("local"), settings={"sweep.workers": 2}
    )


def read_tables(directory):
    return [Path(directory, name).read_bytes() for name in ("results.csv", "pooled.csv")]


def test_a_sweep_adds_a_column_for_each_axis_and_pools_its_seeds(local):
    assert list(local.columns[-2:]) == ["train", "test"]
    assert len(local.groupby(["seed", "train", "test"])) == 2 * 2 * 3
    pooled = pd.read_csv(Path(local.attrs["run"], "pooled.csv"))
    where = {"detector": "pu", "round": 1, "train": "old", "test": "all"}
    by_seed = [get_metric(local, "auc", seed=seed, **where) for seed in (0, 1)]
    assert get_metric(pooled, "auc", **where) == pytest.approx(np.mean(by_seed), abs=1e-6)
    assert set(pooled.seeds) == {2}


def test_a_cell_gives_what_the_same_game_gives_alone(local, matrix, play):
    settings = {"sweep": None, "opening.ai.generator": "old", "evader.ai.generator": "new"}
    alone = play(settings, scenario=matrix, seed=1, evader=Spec("fixed", share=0.5))
    cell = local.query("seed == 1 and train == 'old' and test == 'new'").drop(columns=["train", "test"])
    pd.testing.assert_frame_equal(cell.reset_index(drop=True), alone)


def test_a_detector_that_cells_share_is_trained_once(matrix, corpus_file, tmp_path, spy_log):
    settings = {"sweep.workers": 1, "sweep.seeds": 1}
    arena.play(
        matrix, corpus=corpus_file, detectors=[get_player_path("Spy")], settings=settings, out=tmp_path
    )
    # For each of two training sets, one release, and one adapted model for each of three test sets.
    assert sum(call[0] == "fit" for call in spy_log) == 2 * (1 + 3)


def test_a_sweep_resumes_to_the_same_results(local, tmp_path):
    run = shutil.copytree(local.attrs["run"], tmp_path / "run")
    shutil.rmtree(run / "cells/0003")
    shutil.rmtree(run / "cells/0010/lanes/pu/round-1")
    log = run / "cells/0010/events.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    before = (run / "cells/0000/events.jsonl").read_bytes()
    arena.resume(run)
    assert read_tables(run) == read_tables(local.attrs["run"])
    assert (run / "cells/0000/events.jsonl").read_bytes() == before


def test_a_crash_costs_only_its_lane(cli, matrix, corpus_file, tmp_path):
    lanes = ["--detector", "supervised", "--detector", get_player_path("Short"), "--set", "sweep.workers=1"]
    code, out, _ = cli("play", matrix, "--corpus", corpus_file, *lanes, "--seeds", 1, "--out", "run")
    assert code == 1 and "The detector 'Short'" in out
    statuses = arena.load_run(tmp_path / "run").outcomes.groupby("detector").status.agg(set).to_dict()
    assert statuses == {"Short": {"detector crashed"}, "supervised": {"baseline", "contested"}}


def test_each_distinct_model_is_stored_once(local):
    run = Path(local.attrs["run"])
    # For each seed and training set: one `supervised`, and `pu` before and after each of three test sets.
    assert (
        len(list(run.glob("models/[!.]*")))
        <= 2 * 2 * (1 + 1 + 3)
        < len(list(run.glob("cells/*/lanes/*/models/*")))
    )
    assert not list(run.glob("cells/**/weights.npz"))
    detector = arena.load_run(run).games[3].load_detector("pu")
    predictions = arena.load_run(run).games[3].predictions.query("detector == 'pu' and round == 1")
    rows = predictions.query("stage == 'adapted' and unit == 'document'")
    assert list(detector.score(list(rows.text))) == pytest.approx(list(rows.score))


def test_a_sweep_states_its_disk_need_and_can_keep_no_weights(matrix, corpus_file, tmp_path):
    class Large(Detector):
        saved_megabytes = 1e12
        score = staticmethod(lambda texts: [len(text) for text in texts])
        save = load = staticmethod(lambda directory: None)

    options = {"corpus": corpus_file, "detectors": [Large, "supervised"], "seeds": 1, "out": tmp_path}
    with pytest.raises(ArenaError, match="save_models=false"):
        arena.play(matrix, **options)
    arena.play(matrix, **options, settings={"save_models": False})
    assert not list(tmp_path.glob("**/models"))


def test_a_sweep_that_only_fails_stops(matrix, corpus_file, tmp_path):
    settings = {"sweep.axes": {"queries": {"keys": ["budget.queries"], "values": [*range(9)]}}}
    with pytest.raises(Halt, match=r"first 5 games all failed.*ZeroDivisionError"):
        arena.play(matrix, corpus=corpus_file, evader=lambda turn: 1 / 0, settings=settings, out=tmp_path)
    assert len(list(tmp_path.glob("cells/*"))) == 5
    assert set(arena.load_run(tmp_path).outcomes.query("round == 1").status) == {"evader crashed"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sweep.column": "model"}, "Unknown corpus column 'model'"),
        ({"sweep.axes.test.values": ["nwe"]}, "test = nwe: .*Did you mean 'new'"),
        ({"sweep.axes.test.keys": ["evader.shares"]}, "Did you mean 'share'"),
        ({"sweep.axes.test.keys": ["corpus"]}, "all cells share"),
        ({"sweep.axes.round": {"keys": ["rounds"], "values": [1]}}, "have that column already"),
        ({"sweep.seed": 1}, "Did you mean 'sweep.seeds'"),
        ({"sweep.seeds": 10**6}, "the limit is"),
        ({"sweep.cluster": "auto", "detectors": [get_player_path("Spy")]}, "only installed players"),
    ],
)
def test_a_faulty_sweep_is_refused_before_it_starts(matrix, corpus_file, tmp_path, settings, message):
    with pytest.raises(ArenaError, match=message):
        arena.play(matrix, corpus=corpus_file, settings=settings, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_one_cap_covers_all_the_cells(matrix, corpus_file, provider, tmp_path):
    provider.answer = lambda prompt: remove_ai_words(prompt.splitlines()[-1])
    settings = {"evader.humanizer": {"name": "prompt", "llm": "openai:model?price=10/10"}, "budget.usd": 0.2}
    with pytest.raises(Halt, match=r"budget\.usd"):
        arena.play(matrix, corpus=corpus_file, settings=settings, out=tmp_path)
    assert 0.15 < provider.tokens * 1e-5 <= 0.2
    assert len(list(tmp_path.glob("cells/*"))) > 1


def test_pooling_agrees_with_pooling_the_resamples():
    random = np.random.default_rng(0)
    draws = [
        random.normal(centre, spread, 50_000) for centre, spread in ((0.7, 0.02), (0.75, 0.03), (0.8, 0.01))
    ]
    rows = [(seed, d.mean(), *np.quantile(d, [0.025, 0.975])) for seed, d in enumerate(draws)]
    results = pd.DataFrame([*rows, (3, *[np.nan] * 3)], columns=["seed", "value", "low", "high"])
    results = results.assign(round=0, detector="lane", slice="all")
    result = SimpleNamespace(results=results, games=[SimpleNamespace(axes={})], round_outcomes=[])
    [pooled] = pool_seeds(result).itertuples()
    assert (pooled.seeds, pooled.value) == (3, pytest.approx(0.75, abs=1e-3))
    assert [pooled.low, pooled.high] == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=2e-3)


def test_two_ray_nodes_give_the_same_results_though_a_worker_is_killed(
    local, matrix, corpus_file, sandbox, tmp_path
):
    pytest.importorskip("ray")
    # Its own network and process namespaces: Ray sees only loopback, and ends with the script.
    isolated = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--unshare-net",
        "--unshare-pid",
        "--proc",
        "/proc",
        "--die-with-parent",
    ]
    done = subprocess.run(
        [*isolated, sys.executable, ROOT / "tests/ray_cluster.py", matrix, corpus_file, tmp_path / "run"],
        env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_TOKEN": secrets.token_hex(32)},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == {"killed": 1, "nodes": 2}
    assert read_tables(tmp_path / "run") == read_tables(local.attrs["run"])


def test_a_cell_cannot_lie_outside_its_sweep(local, tmp_path):
    run = shutil.copytree(local.attrs["run"], tmp_path / "deep/run")
    (run / "run.json").write_text((run / "run.json").read_text().replace('"0000"', '"../../outside"'))
    with pytest.raises(ArenaError, match="is damaged"):
        arena.resume(run)
    assert [path.name for path in run.parent.iterdir()] == ["run"]


def test_a_token_cap_holds_for_a_free_server_however_many_workers(matrix, corpus_file, server, tmp_path):
    server.answer = lambda prompt: remove_ai_words(prompt.splitlines()[-1])
    humanizer = {"name": "prompt", "llm": f"openai:model@{server.url}/v1"}
    settings = {"evader.humanizer": humanizer, "budget.tokens": 2000, "sweep.workers": 2}
    with pytest.raises(Halt, match=r"budget\.tokens"):
        arena.play(matrix, corpus=corpus_file, settings=settings, out=tmp_path)
    assert 0 < server.tokens <= 2000


def test_a_seed_that_was_no_contest_is_not_pooled(play):
    def evader(turn):
        return Move.of(Spec("substitute", rules=SWAPS)) if next(is_attack) else Move()

    is_attack = iter([False, True])
    results = play({"sweep.seeds": 2}, detectors=["supervised"], evader=evader)
    pooled = pd.read_csv(Path(results.attrs["run"], "pooled.csv"))
    assert get_metric(pooled, "ai_recall", round=1) == get_metric(results, "ai_recall", round=1, seed=1) < 0.5
    assert set(pooled.query("round == 1 and slice == 'all'").seeds) == {1}
