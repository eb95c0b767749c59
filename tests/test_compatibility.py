"""What Arena 0.2.0 (format 1) and 0.3.0 (format 2) stored still opens, scores as it did, and extends."""

import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, make_corpus, read_events

import arena
from arena.core.players.registry import Spec, build, resolve_spec

RUNS = {"0.2.0": ["game", "sweep", "starter"], "0.3.0": ["game", "sweep", "stream", "audit"]}
LANES = {"0.2.0": ["supervised", "pu", "pnu", "adaptive", "encoder"]}
LANES["0.3.0"] = ["supervised", "pu", "pnu", "adaptive", "retrieval"]


@pytest.fixture(params=RUNS)
def version(request):
    return request.param


@pytest.fixture
def stored(version, tmp_path, monkeypatch):
    """Extract the runs that `version` wrote into the working directory."""
    with tarfile.open(ROOT / f"tests/fixtures/stored-by-{version}.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (file := tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(archive.extractfile(member).read())
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("version", "lane"), [(v, lane) for v in LANES for lane in LANES[v]])
def test_a_stored_detector_scores_as_it_did(stored, lane):
    directory, round_index = Path("game/lanes", lane), 1
    if lane == "encoder":
        pytest.importorskip("torch")
        directory, round_index = Path("encoder/lanes/supervised"), 0
    if lane == "retrieval":  # the model that scored round 1 saw test queries, and was not kept
        round_index = 0
    rows = pd.read_parquet(directory / f"round-{round_index}/predictions.parquet")
    rows = rows.query("unit == 'document' and stage == 'adapted' and move == 'naive'")
    texts = pd.read_parquet("game/corpus.parquet").set_index("id").text[rows.id]
    detector = build("detector", resolve_spec("detector", Spec(str(directory))))
    assert list(detector.score(list(texts))) == pytest.approx(list(rows.score), abs=1e-5)


@pytest.mark.parametrize(("version", "run"), [(v, run) for v in RUNS for run in RUNS[v]])
def test_a_stored_run_opens_and_extends_on_its_own_test_set(stored, cli, run):
    before, result = pd.read_csv(f"{run}/results.csv"), arena.load_run(run)
    recalls = before.query(
        "metric == 'ai_recall' and unit == 'document' and slice == 'all' and stage == 'adapted'"
    )
    assert sorted(result.outcomes.adapted_recall.dropna()) == pytest.approx(sorted(recalls.value))
    assert (
        result.predictions.empty == (run == "starter")
        and result.predictions.get("text", pd.Series()).notna().all()
    )
    assert cli("watch", run)[0] == 0 and "<h1" in arena.report(run).read_text()
    last = before["round"].max() + 1
    if run == "audit":
        shutil.rmtree("audit/cells/0001")  # as if it had stopped before this case
        assert len(arena.resume(run)) == len(before)
        assert pd.read_csv("audit/audit.csv").set_index("case").texts["swaps"] == 31
        return
    after = arena.resume(run, rounds=last)
    assert not after.attrs["crashed"] and after["round"].max() == last
    assert list(after.value[after["round"] < last]) == pytest.approx(list(before.value), nan_ok=True)
    for lane in Path(run).glob("**/lanes/supervised"):
        old, new = (pd.read_parquet(lane / f"round-{n}/predictions.parquet") for n in (0, last))
        assert set(old.id) == set(new.id)


def test_a_stored_move_replays_to_the_same_rewrites(stored, version):
    run = arena.play(
        corpus=pd.read_parquet("game/corpus.parquet"),
        detectors=["supervised"],
        evader="game/lanes/pu",
        rounds=1,
        settings={"resamples": 0, "split.join_similar": version != "0.2.0"},
    ).attrs["run"]
    old, new = (
        pd.read_parquet(f"{r}/round-1/rewrites.parquet") for r in ("game/lanes/pu", f"{run}/lanes/supervised")
    )
    both = old.merge(new, on="id")
    assert len(both) > 10 and both.text_x.equals(both.text_y)


def test_a_stored_detector_is_not_tested_on_its_training_texts(stored):
    results = arena.play(corpus=make_corpus(400), detectors=["game/lanes/pu"], rounds=0, seed=5)
    assert any("trained on them" in event["text"] for event in read_events(results.attrs["run"], "notice"))
