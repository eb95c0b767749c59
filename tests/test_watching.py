"""The dashboard, through Textual's pilot and in tmux, and `arena watch`."""

import asyncio
import io
import json
import random
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from rich.console import Console
from support import QUICK, ROOT, get_player_path

import arena
from arena.core.events import Finished, RoundFinished, Spent, StepStarted
from arena.core.files import acquire_write_lock
from arena.runs.run import Run
from arena.ui.dashboard.app import Dashboard
from arena.ui.dashboard.feed import RunFeed
from arena.ui.tables import build_summary_tables
from arena.ui.terminal.diff import compute_word_diff
from arena.ui.terminal.tables import ResultTables

HOSTILE_TEXT = "[bold]x[/nope] \x1b[2J [@click=app.quit]y[/] \u4f60\u597d"
ESCAPED_TEXT = "[bold]x[/nope]"
TIMEOUT_SECONDS = 60


@pytest.fixture(scope="module")
def game(corpus, tmp_path_factory):
    """A finished game in which every text has markup and an escape sequence."""
    directory = tmp_path_factory.mktemp("game")
    options = {"detectors": ["supervised", "pu"], "rounds": 1, "fpr": 0.1, "out": directory}
    texts = corpus.assign(text=f"{HOSTILE_TEXT} " + corpus.text)
    arena.play(corpus=texts, settings=QUICK | {"clean": False, "resamples": 0}, **options)
    return arena.load_run(directory)


def read_screen(dashboard):
    return "\n".join(strip.text for strip in dashboard.screen._compositor.render_strips())


async def wait_for_text(pilot, expected):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while expected not in (screen := read_screen(pilot.app)):
        assert time.monotonic() < deadline, f"{expected!r} is not in:\n{screen}"
        await asyncio.sleep(0.02)
    assert "\x1b" not in screen
    return screen


@asynccontextmanager
async def open_dashboard(directory, size=(80, 24), output_file=None):
    async with Dashboard(RunFeed(directory), output_file).run_test(size=size, notifications=True) as pilot:
        yield pilot


def browse(directory, *steps, size=(80, 24)):
    """Press each step's keys, wait for its expected text, and return each step's screen."""

    async def run_steps():
        async with open_dashboard(directory, size) as pilot:
            screens = []
            for keys, expected in steps:
                await pilot.press(*keys.split())
                screens.append(await wait_for_text(pilot, expected))
            return screens

    return asyncio.run(run_steps())


def start_run(game, directory, **changes):
    """Return a run with the manifest of `game`, whose log has only a start event."""
    directory.mkdir()
    shutil.copy(game.run.manifest_file, directory)
    run = Run(directory)
    run.emit(game.start.model_copy(update=changes))
    return run


@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
def test_every_cell_has_its_attack_and_counts(game, size):
    [screen] = browse(game.directory, ("", "finished"), size=size)
    for outcome in game.round_outcomes:
        recall, fpr = outcome.adapted.recall, outcome.adapted.fpr
        expected = outcome.attack, f"{recall.count}/{recall.total}", f"FPR {fpr.count}/{fpr.total}"
        assert all(text in screen for text in (*expected, outcome.verdict or outcome.status))


def test_a_large_terminal_previews_the_search_and_a_rewrite(game):
    [screen] = browse(game.directory, ("", "{+"), size=(200, 50))
    assert all(text in screen for text in ("at 10% FPR", "P(human) by trial", "(played)", ESCAPED_TEXT))


def test_the_filters_list_exactly_the_errors_of_each_stage(game):
    outcome = game.round_outcomes[-1]
    rows = game.predictions.query(
        "detector == 'pu' and round == 1 and move == 'move-1' and unit == 'document'"
    )
    false_positive = (
        rows.query("stage == 'adapted' and label == 'human' and flagged").nlargest(1, "p_ai").iloc[0]
    )
    adapted, released = outcome.adapted.recall, outcome.released.recall
    _, listed, opened, *_, diff = browse(
        game.directory,
        ("", "pu > round 1"),
        ("f", f"False positives: {outcome.adapted.fpr.count}, adapted"),
        ("enter", "P(AI) by sentence"),
        ("escape m", f"Misses: {adapted.total - adapted.count}, adapted"),
        ("g", f"Gate rejections: {outcome.rewrites.passed.total - outcome.rewrites.passed.count},"),
        ("m b", f"Misses: {released.total - released.count}, released"),
        ("enter", "Gate: passed"),
    )
    assert false_positive.id in listed and ESCAPED_TEXT in listed
    assert " ".join(false_positive.text.split()[-8:]) in " ".join(opened.split())
    assert "[-" in diff and "{+" in diff


def test_a_search_opens_at_its_winner_and_leads_to_its_texts(game):
    winner = game.read_searches("pu", 1)[0].winner
    _, search, texts, *_ = browse(
        game.directory,
        ("", "pu > round 1"),
        ("s", "Candidate"),
        ("enter", f"{len(winner.texts)} validation texts"),
        ("enter", "Diff"),
        ("escape escape escape question_mark", "Verdicts"),
        ("escape t", "released"),
        ("t l", "round 1 pu"),
        size=(100, 40),
    )
    assert f"Trial {winner.trial} (played)" in search and f"P(human) {winner.p_human:.2f}" in search
    assert f"P(human) {min(text.p_human for text in winner.texts):.2f}" in texts


def test_a_search_that_an_evader_only_reports_is_shown_and_no_contest_has_no_figures(play):
    def report_trials(turn):
        turn.report("note", examples=["x"], round=2.5, lane=None)
        turn.report("trial", trial="a", pass_rate="all")
        turn.report("trial", trial=1, p_human=7.5, idea=HOSTILE_TEXT)
        turn.report("reflection", text=f"Because {HOSTILE_TEXT}")
        return arena.Move()

    results = play({"resamples": 0}, detectors=["word-mle", get_player_path("Fancy")], evader=report_trials)
    scoreboard, search, *_ = browse(
        Path(results.attrs["run"]),
        ("", "Fancy > round 1"),
        ("s", "Reflection"),
        ("escape up left enter", "no scored texts"),
    )
    assert len(re.findall(r"FPR \d+/", scoreboard)) == 1 and scoreboard.count("no contest") >= 2
    assert "estimated share" in scoreboard
    assert f"Because {ESCAPED_TEXT}" in search and "7.50" in search


def test_a_live_game_shows_its_step_spending_and_time_and_closes_at_the_end(game, tmp_path):
    run = start_run(game, tmp_path / "live", budget={"usd": 5})
    run.ledger_file.write_text('{"usd": 1.5, "tokens": 900}\n')
    (output_file := tmp_path / "output").write_text(HOSTILE_TEXT)

    async def follow_game(is_browsing):
        lock = acquire_write_lock(run.lock_file, of=run.directory)
        lock.__enter__()
        async with open_dashboard(run.directory, output_file=output_file) as pilot:
            run.emit(RoundFinished(outcome=game.round_outcomes[0]))
            run.emit(StepStarted(lane="supervised", round=1, step="move"))
            await wait_for_text(pilot, "evader's turn")
            await wait_for_text(pilot, " left · $1.50/$5.00, 900 tokens")
            if is_browsing:
                await pilot.press("l")
                await wait_for_text(pilot, ESCAPED_TEXT)
            lock.__exit__(None, None, None)
            pilot.app.poll_run()
            return pilot.app.return_code

    assert asyncio.run(follow_game(is_browsing=False)) == 0
    assert asyncio.run(follow_game(is_browsing=True)) is None


def test_many_lanes_and_rounds_scroll_to_the_latest_and_a_crash_shows_its_traceback(game, tmp_path):
    lanes = {f"lane-{index}-with-a-very-long-name": game.start.lanes["pu"] for index in range(30)}
    run = start_run(game, tmp_path / "large", lanes=lanes, rounds=40)
    crash = {
        "status": "detector crashed",
        "reason": HOSTILE_TEXT,
        "traceback": "in my_function",
        "verdict": None,
    }
    outcome = game.round_outcomes[-1].model_copy(update={"lane": [*lanes][-1], "round": 40, **crash})
    for event in (RoundFinished(outcome=outcome), Spent(usd=2, tokens=0), Finished()):
        run.emit(event)
    scoreboard, _ = browse(run.directory, ("", "lane-29-with-a-very- "), ("enter", "in my_function"))
    assert "detector crashed" in scoreboard and "$2.00" in scoreboard
    browse(run.directory, ("", "100%"), ("enter", "Results"), size=(30, 8))


def test_a_sweep_sums_its_seeds_and_leads_to_each_game(play, tmp_path):
    axes = {"train": {"keys": ["opening.ai.generator"]}, "test": {"keys": ["evader.ai.generator"]}}
    settings = {"sweep": {"axes": axes, "workers": 1, "seeds": 2}, "resamples": 0, "sentences": False}
    play(settings, detectors=[get_player_path("Fancy")], evader="fixed", out=tmp_path / "sweep")
    outcomes = arena.load_run(tmp_path / "sweep").round_outcomes
    first, second = (o.adapted for o in outcomes if o.round and set(o.axes.values()) == {"new"})
    recall = first.recall + second.recall
    grid, *_ = browse(
        tmp_path / "sweep",
        ("", "8/8 games"),
        ("enter", "seed 1"),
        ("down f", f"False positives: {second.fpr.count},"),
    )
    assert re.search(r"test=new +test=old", grid) and "train=old" in grid
    assert f"{recall.count}/{recall.total}" in grid


def test_a_stream_is_a_timeline(play, tmp_path):
    settings = {"batch.size": 30, "batch.ai_share": 0.4, "stream": True, "resamples": 0, "reveal": False}
    play(
        settings,
        detectors=[get_player_path("Fancy")],
        evader=get_player_path("Tagger"),
        rounds=2,
        out=tmp_path / "stream",
    )
    [screen] = browse(tmp_path / "stream", ("", "batch 2"))
    for outcome in arena.load_run(tmp_path / "stream").round_outcomes:
        recall, fpr = outcome.adapted.recall, outcome.adapted.fpr
        counts = rf"{recall.count}/{recall.total} +{fpr.count}/{fpr.total}"
        assert re.search(rf"{outcome.round} +40% {re.escape(outcome.attack)} +{counts}", screen)


def test_a_replay_starts_empty_and_ends_in_the_final_state(game):
    feed = RunFeed(game.directory)
    final_state = feed.state
    feed.start_replay(speed=0.001)
    feed.poll()
    assert feed.is_replaying and not feed.state.outcomes
    feed.start_replay(speed=1e9)
    feed.poll()
    assert not feed.is_replaying and feed.state == final_state


def test_a_run_of_format_1_opens(cli):
    directory = ROOT / "tests/fixtures/run-format-1"
    status, output, _ = cli("watch", directory)
    assert status == 0 and "round 0 pu: naive: released recall" in output
    browse(directory, ("", "Search against pu"), ("enter", "Candidate"), ("escape up m", "Misses: 22,"))


@pytest.mark.parametrize("seed", range(20))
def test_a_diff_holds_both_texts(seed):
    generator = random.Random(seed)
    source, rewrite = (" ".join(generator.choices("abcde", k=generator.randrange(12))) for _ in range(2))
    segments = compute_word_diff(source, rewrite)
    assert " ".join(words for kind, words in segments if kind != "added") == source
    assert " ".join(words for kind, words in segments if kind != "cut") == rewrite


@pytest.mark.parametrize("width", [45, 80, 200])
def test_result_tables_fit_and_split_no_word(game, width):
    tables, console = build_summary_tables(game), Console(file=io.StringIO(), width=width)
    console.print(ResultTables(tables, max_row_count=100))
    output = console.file.getvalue()
    expected = {word for table in tables for row in table.rows for cell in row for word in cell.text.split()}
    assert max(map(len, output.splitlines())) <= width and expected <= set(output.split())


def test_watch_follows_a_game_in_another_process(corpus_file, tmp_path, cli):
    options = [
        "--corpus",
        corpus_file,
        "--detector",
        get_player_path("Slow"),
        "--evader",
        get_player_path("Tagger"),
        "--rounds",
        "1",
    ]
    command = [sys.executable, "-m", "arena", "play", *options, "--set", "resamples=0", "--out", "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True) as process:
        wait_until(lambda: (tmp_path / "run/events.jsonl").exists() or process.poll() is not None)
        assert cli("watch", "run") == (0, process.stdout.read(), "")


def test_watching_runs_nothing_that_a_run_names(game, cli, tmp_path):
    directory, plugin_file = shutil.copytree(game.directory, tmp_path / "theirs"), tmp_path / "plugin.py"
    plugin_file.write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    manifest = json.loads((directory / "run.json").read_text())
    manifest["scenario"]["detectors"]["pu"] = manifest["scenario"]["evader"] = {"name": str(plugin_file)}
    (directory / "run.json").write_text(json.dumps(manifest))
    (directory / "lanes/pu/round-1/move.json").write_text(json.dumps({"humanizers": [str(plugin_file)]}))
    assert cli("watch", directory)[0] == 0
    browse(directory, ("", "pu > round 1"), ("enter", "P(AI) "), ("s", "Candidate"))
    assert "set detector.trust=true" in cli("play", "--detector", directory / "lanes/pu")[2]
    assert "set evader.trust=true" in cli("play", "--evader", directory / "lanes/pu")[2]
    assert not (tmp_path / "imported").exists()


def test_a_stopped_run_opens_and_a_damaged_one_is_named(game, cli, tmp_path):
    log_file = shutil.copytree(game.directory, tmp_path / "copy") / "events.jsonl"
    log_file.write_text("".join(log_file.read_text().splitlines(keepends=True)[:-1]) + '{"torn')
    status, _, error = cli("watch", "copy")
    assert status == 0 and "resume copy" in error
    log_file.write_text("[]\n")
    assert "is damaged" in cli("watch", "copy")[2]
    assert "not a run directory" in cli("watch", tmp_path)[2]


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"Timed out after {TIMEOUT_SECONDS} s."
        time.sleep(0.05)
    return result


BLOCKING_DETECTOR = """
import os, pathlib, time
from arena import Detector

class Blocking(Detector):
    def score(self, texts):
        os.write(2, b"\\x1b[2Jnoise from the plug-in\\n")
        while not pathlib.Path("continue").exists():
            time.sleep(0.05)
        return [len(text) for text in texts]
"""


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_in_a_real_terminal_ctrl_c_stops_and_a_resumed_game_ends_by_itself(corpus_file, tmp_path):
    def run_tmux(*arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", "tmux.socket", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    def wait_for_screen(expected):
        return wait_until(
            lambda: expected in (screen := run_tmux("capture-pane", "-p", "-S", "-")) and screen
        )

    (tmp_path / "blocking.py").write_text(BLOCKING_DETECTOR)
    program = f"PYTHONUTF8=1 {shlex.quote(sys.executable)} -m arena"
    options = f"--corpus {corpus_file} --detector blocking.py --rounds 0 --set resamples=0 --out run"
    script = (
        f"{program} play {options}; echo first=$?; {program} resume run --trust; echo second=$?; sleep 60"
    )
    run_tmux("new-session", "-d", "-x", "80", "-y", "24", "-c", tmp_path, "sh", "-c", script)
    try:
        assert "noise" not in wait_for_screen("Help").partition("AI texts flagged")[2]
        run_tmux("send-keys", "C-c")
        wait_until(lambda: len(re.findall('"started"', (tmp_path / "run/events.jsonl").read_text())) == 2)
        wait_for_screen("Help")
        (tmp_path / "continue").touch()
        screen = wait_for_screen("second=0")
    finally:
        run_tmux("kill-server")
    assert all(text in screen for text in ("noise from the plug-in", "resume run", "first=130", "Results"))
