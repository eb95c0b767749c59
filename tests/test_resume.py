import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
from filelock import FileLock
from support import QUICK, ROOT, get_metric, get_player_path, read_events, run_cli

import arena
from arena import ArenaError


def read_results(directory):
    return Path(directory, "results.csv").read_bytes()


def make_interrupter(event_count):
    count = 0

    def count_event(event):
        nonlocal count
        count += 1
        if count == event_count:
            raise KeyboardInterrupt

    return count_event


@pytest.fixture(scope="module")
def game(corpus_file):
    settings = QUICK | {"target": {"2": "pnu"}}
    return {"corpus": corpus_file, "rounds": 2, "detectors": ["supervised", "pnu"], "settings": settings}


@pytest.fixture(scope="module")
def unbroken(game, tmp_path_factory):
    return arena.play(**game, out=tmp_path_factory.mktemp("unbroken")).attrs["run"]


@pytest.mark.parametrize("share", [0.02, 0.25, 0.5, 0.75, 0.97])
def test_an_interrupted_game_resumes_to_the_same_results(game, unbroken, tmp_path, share):
    total = len(Path(unbroken, "events.jsonl").read_text().splitlines())
    with pytest.raises(KeyboardInterrupt):
        arena.play(**game, out=tmp_path, on_event=make_interrupter(int(share * total) + 1))
    with (tmp_path / "events.jsonl").open("a") as log:
        log.write('{"kind": "tor')
    saved = {
        path: path.stat().st_mtime_ns for name in ("move.json", "*.npz") for path in tmp_path.rglob(name)
    }
    arena.resume(tmp_path)
    assert read_results(tmp_path) == read_results(unbroken)
    assert all(path.stat().st_mtime_ns == time for path, time in saved.items())
    assert len(read_events(tmp_path, "finished")) == 1


def test_a_killed_process_resumes_and_plug_in_files_need_trust(corpus_file, tmp_path):
    options = [
        "--corpus",
        corpus_file,
        "--detector",
        get_player_path("Killer"),
        "--rounds",
        2,
        "--set",
        "resamples=50",
    ]
    assert run_cli("play", *options, "--out", tmp_path / "whole").returncode == 0
    killed = run_cli("play", *options, "--out", tmp_path / "cut", env=os.environ | {"DIE_AT_CALL": "7"})
    assert killed.returncode == -9
    refused = run_cli("resume", tmp_path / "cut")
    assert refused.returncode == 1
    assert "players.py:Killer" in refused.stderr
    assert run_cli("resume", tmp_path / "cut", "--trust").returncode == 0
    assert read_results(tmp_path / "cut") == read_results(tmp_path / "whole")


def test_code_named_in_a_saved_move_is_not_run_without_trust(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    (tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (run / "lanes/pnu/round-1/move.json").write_text(json.dumps({"humanizers": [f"{tmp_path}/evil.py:X"]}))
    with pytest.raises(ArenaError, match="--trust"):
        arena.resume(run)
    assert not (tmp_path / "ran").exists()


def test_a_game_on_a_frame_resumes_after_its_directory_moves(play, corpus, tmp_path):
    moved = shutil.move(play(corpus=corpus, detectors=["pu"]).attrs["run"], tmp_path / "moved")
    before = read_results(moved)
    shutil.rmtree(Path(moved, "lanes/pu/round-1"))
    arena.resume(moved)
    assert read_results(moved) == before


def test_resume_refuses_a_changed_corpus(play, corpus, tmp_path):
    corpus.to_csv(tmp_path / "mine.csv", index=False)
    run = play(corpus=tmp_path / "mine.csv", detectors=["pu"], rounds=0).attrs["run"]
    corpus[1:].to_csv(tmp_path / "mine.csv", index=False)
    with pytest.raises(ArenaError, match="has changed"):
        arena.resume(run)


def test_resume_refuses_a_second_writer_a_link_and_a_later_format(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    with FileLock(run / ".lock"), pytest.raises(ArenaError, match="Another process"):
        arena.resume(run)
    (run / "link").symlink_to(tmp_path)
    with pytest.raises(ArenaError, match="is a link"):
        arena.resume(run)
    (run / "run.json").write_text((run / "run.json").read_text().replace('"format": 3', '"format": 99'))
    with pytest.raises(ArenaError, match="Upgrade Arena"):
        arena.resume(run)


def test_a_run_directory_holds_only_data(unbroken):
    endings = {path.suffix for path in Path(unbroken).rglob("*") if path.is_file()}
    assert {path.name for path in Path(unbroken).glob("[!.]*")} == {
        "run.json",
        "events.jsonl",
        "results.csv",
        "results.parquet",
        "outcomes.csv",
        "payoff.csv",
        "payoff.parquet",
        "models",
        "splits.npz",
        "lanes",
    }
    assert endings <= {".json", ".jsonl", ".csv", ".parquet", ".npz", ".md", ".lock", ""}


def test_a_run_of_format_1_still_resumes_from_its_saved_models_and_moves(tmp_path):
    """It was stopped before its last scoring, so these figures come from what it had stored."""
    run = shutil.copytree(ROOT / "tests/fixtures/run-format-1", tmp_path / "run")
    results = arena.resume(run)
    figures = [
        get_metric(results, "p_human_given_ai", detector="pu", round=1, stage=s)
        for s in ("released", "adapted")
    ]
    assert figures == pytest.approx([0.946684, 0.012599], abs=1e-5)


def test_a_saved_detector_of_format_1_scores_as_it_did(corpus):
    lane = ROOT / "tests/fixtures/run-format-1/lanes/pu"
    human, ai = (list(corpus.text[corpus.label == label]) for label in ("human", "ai"))
    result = arena.detect(ai[:50], human=human, detector=str(lane / "models/labels-0-batch-0"), fpr=0.05)
    assert result.flagged.mean() > 0.8


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_thirty_kills_at_random_points_all_resume_to_the_same_results(corpus_file, tmp_path):
    command = [sys.executable, ROOT / "tests/killing.py", corpus_file, tmp_path, "30"]
    assert int(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"})) >= 30
    assert {read_results(directory) for directory in tmp_path.glob("killed-*")} == {
        read_results(tmp_path / "unbroken")
    }


def test_killing_a_game_kills_its_workers_and_lanes_play_the_same_apart(tmp_path):
    options = [
        "play",
        "--detector",
        "supervised",
        "--detector",
        "pu",
        "--rounds",
        "1",
        "--set",
        "resamples=50",
    ]
    options += ["--evader", "fixed", "--set", "evader.humanizer=whitespace", "--out"]
    assert run_cli(*options, tmp_path / "one", env=os.environ | {"LOKY_MAX_CPU_COUNT": "1"}).returncode == 0
    with subprocess.Popen(
        [sys.executable, "-m", "arena", *options, tmp_path / "two"], stdout=subprocess.DEVNULL
    ) as game:
        deadline = time.monotonic() + 120
        while not (tmp_path / "two/lanes/pu").exists() and game.poll() is None:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        workers = psutil.Process(game.pid).children()
        game.kill()
    assert workers or os.cpu_count() == 1
    _, alive = psutil.wait_procs(workers, timeout=5)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
    assert run_cli("resume", tmp_path / "two").returncode == 0
    assert read_results(tmp_path / "two") == read_results(tmp_path / "one")


def test_a_full_disk_stops_the_game_and_loses_nothing(sandbox, game, unbroken, tmp_path):
    """On a real file system that is too small."""
    (small := tmp_path / "small").mkdir()
    size = sum(file.stat().st_size for file in Path(unbroken).rglob("*"))
    options = [f"--set={key}={json.dumps(setting)}" for key, setting in game["settings"].items()]
    options += [
        "--corpus",
        game["corpus"],
        "--rounds=2",
        "--detector=supervised",
        "--detector=pnu",
        "--out",
        small / "run",
    ]
    mount = ["bwrap", "--dev-bind", "/", "/", "--size", str(size // 2), "--tmpfs", small]
    script = f'"$@"; cp -r {small}/run {tmp_path}'
    done = subprocess.run(
        [*mount, "sh", "-c", script, "sh", sys.executable, "-m", "arena", "play", *options],
        capture_output=True,
        text=True,
    )
    assert "No space left" in done.stderr and "arena resume" in done.stderr
    arena.resume(tmp_path / "run")
    assert read_results(tmp_path / "run") == read_results(unbroken)


def test_more_rounds_extend_a_finished_game_to_the_longer_games_results(game, unbroken, tmp_path):
    arena.play(**game | {"rounds": 1}, out=tmp_path)
    arena.resume(tmp_path, rounds=2)
    assert read_results(tmp_path) == read_results(unbroken)
    with pytest.raises(ArenaError, match="can only add more"):
        arena.resume(tmp_path, rounds=1)


def test_an_extension_that_would_change_the_past_is_refused(play, corpus):
    years = corpus.assign(year=[str(2000 + row // 2 % 12) for row in range(len(corpus))])
    run = play(corpus=years, detectors=[get_player_path("Fancy")], evader="drift").attrs["run"]
    with pytest.raises(ArenaError, match="cannot be extended"):
        arena.resume(run, rounds=2, trust=True)


def test_a_runs_detector_scores_new_files_and_its_moves_replay(game, unbroken, play, corpus):
    lane = Path(unbroken, "lanes/supervised")
    stored = pd.read_parquet(lane / "round-2/predictions.parquet").query(
        "unit == 'document' and label == 'human'"
    )
    texts = corpus.set_index("id").text
    result = arena.detect(list(texts[stored.id]), human=corpus[corpus.label == "human"], detector=str(lane))
    assert list(result.score) == pytest.approx(list(stored.score))

    replayed = play(detectors=[get_player_path("Fancy")], evader=str(lane), rounds=2).attrs["run"]
    for number, mover in ((1, "supervised"), (2, "pnu")):  # in round 2 it faced the target's move
        moves = (
            Path(run, f"lanes/{name}/round-{number}/move.json")
            for run, name in ((unbroken, mover), (replayed, "Fancy"))
        )
        assert len({move.read_text() for move in moves}) == 1
    with pytest.raises(ArenaError, match="moves for 2 rounds, not 3"):
        play(evader=str(lane), rounds=3)
    with pytest.raises(ArenaError, match="Name one"):
        arena.detect(["We help."], detector=unbroken)


@pytest.mark.parametrize("lanes", [{"code": "mark.py"}, {"x": {"name": "inner", "trust": True}}])
def test_no_shape_of_a_saved_scenario_escapes_the_question_of_trust(unbroken, tmp_path, lanes):
    run = shutil.copytree(unbroken, tmp_path / "run")
    manifest = json.loads((run / "run.json").read_text())
    manifest["scenario"]["detectors"] = lanes
    (run / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(ArenaError, match="--trust"):
        arena.resume(run)


def test_a_replayed_shift_starts_from_the_same_texts(play):
    first = play(detectors=["supervised"], evader="new-llm")
    again = play(detectors=["supervised"], evader=first.attrs["run"])
    assert first.value.equals(again.value)


def test_an_extended_runs_command_repeats_it(play, cli):
    settings = {"resamples": 50}
    first = play(settings, detectors=["supervised"], evader="greedy").attrs["run"]
    arena.resume(first, rounds=2)
    arguments = json.loads(Path(first, "run.json").read_text())["arguments"]
    assert cli("play", *arguments, "--out", "again")[0] == 0
    assert read_results("again") == read_results(first)


def test_a_closed_pipe_is_no_players_crash(corpus_file, tmp_path):
    arguments = ["--corpus", corpus_file, "--detector", "supervised", "--out", tmp_path / "run"]
    with subprocess.Popen(
        [sys.executable, "-m", "arena", "play", *arguments], stdout=subprocess.PIPE
    ) as game:
        game.stdout.readline()
        game.stdout.close()
    assert read_events(tmp_path / "run", "step") and not arena.load_run(tmp_path / "run").crashes
    assert not read_events(tmp_path / "run", "finished")
