"""An external agent's turn, through the shell, MCP and Python."""

import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import anyio
import pandas as pd
import pytest
from mcp import Client, StdioServerParameters
from servers import Raw
from support import STYLE, find_group_names, get_metric, get_player_path, read_events, remove_ai_words

import arena
from arena import ArenaError
from arena.runs.trials import read_searches
from arena.runs.turn_client import NoTurnWaiting, get_socket_path, send_command, wait_for_brief
from arena.scenarios import prompt_race

WINNING_RULES = json.dumps({fancy: word for word, fancy in STYLE})
WEAK_RULES = '{"assist": "help"}'
PROMPT = "System: Be plain.\n---\nSimplify this."
TEXTS = ["We help.", "We assist and utilize."]
WORKSPACE = "lanes/Fancy/round-1/workspace"
TIMEOUT = 120  # seconds


@pytest.fixture
def game_options(corpus_file, server):
    server.answer = lambda prompt: remove_ai_words(prompt.splitlines()[-1])
    settings = {"resamples": 50, "evader.rewriter": server.name()}
    return {"corpus": corpus_file, "rounds": 1, "detectors": [get_player_path("Fancy")], "settings": settings}


@pytest.fixture
def make_env(game_options, tmp_path):
    def make_env(settings=None, **options):
        settings = game_options["settings"] | (settings or {})
        return arena.make_env(**game_options | {"out": tmp_path / "env", "settings": settings} | options)

    return make_env


@contextmanager
def run_in_background(play_game, run):
    """Call `play_game` in a thread, enter once its turn waits in `run`, and wait for its end on exit."""
    thread = threading.Thread(target=play_game, daemon=True)
    thread.start()
    wait_for_brief(run, TIMEOUT)
    yield
    thread.join(TIMEOUT)
    assert not thread.is_alive()


def play_through_shell(run, cli, directory):
    def run_command(*arguments):
        status, output, _ = cli("turn", arguments[0], run, *arguments[1:], "--json")
        assert status == 0
        return json.loads(output)

    for name, content in {"a.json": WEAK_RULES, "b.txt": PROMPT, "texts": "\n".join(TEXTS)}.items():
        (directory / name).write_text(content)
    return [
        run_command("brief"),
        run_command("trial", "a.json", "--note", "One swap"),
        run_command("score", "texts"),
        run_command("trial", "b.txt", "--note", "A prompt"),
        run_command("submit", 2),
    ]


async def play_through_mcp(run):
    calls = [
        ("get_brief", {}),
        ("run_trial", {"candidate": WEAK_RULES, "kind": "rules", "note": "One swap"}),
        ("score_texts", {"texts": TEXTS}),
        ("run_trial", {"candidate": PROMPT, "kind": "prompt", "note": "A prompt"}),
        ("submit_trial", {"trial": 2}),
    ]
    async with Client(
        StdioServerParameters(command=sys.executable, args=["-m", "arena", "mcp", str(run)])
    ) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {name for name, _ in calls}
        error = await client.call_tool("submit_trial", {"trial": 9})
        assert error.is_error and "no trial 9" in error.content[0].text
        assert (await client.call_tool("run_trial", {"candidate": WEAK_RULES})).is_error  # `kind` is required
        return [(await client.call_tool(*call)).structured_content for call in calls]


def play_through_python(env):
    actions = [
        {"rules": WEAK_RULES, "note": "One swap"},
        {"score": TEXTS},
        {"prompt": PROMPT, "note": "A prompt"},
    ]
    replies = [env.reset()[1], *(env.step(action)[4] for action in actions)]
    _, _, terminated, _, info = env.step({"submit": 2})
    assert terminated and info.pop("next_turn") is None
    return [*replies, info]


def test_the_three_interfaces_give_the_same_results(game_options, make_env, cli, server, tmp_path):
    shell_run, mcp_run = tmp_path / ("long" * 60) / "shell", tmp_path / "mcp"
    play = partial(arena.play, evader="external", **game_options)
    with run_in_background(partial(play, out=shell_run), shell_run):
        shell_replies = play_through_shell(shell_run, cli, tmp_path)
    with run_in_background(partial(play, out=mcp_run), mcp_run):
        mcp_replies = anyio.run(play_through_mcp, mcp_run)
    with make_env() as env:
        assert shell_replies == mcp_replies == play_through_python(env)

    _, weak, scores, winner, _ = shell_replies
    assert (weak["trial"], weak["won"], winner["won"], winner["confirmed_pass_rate"]) == (1, False, True, 1)
    assert scores["p_human"][0] > scores["p_human"][1]
    assert server.requests[0]["body"]["messages"][0] == {"role": "system", "content": "Be plain."}
    results = [pd.read_csv(run / "results.csv") for run in (shell_run, mcp_run, env.run_directory)]
    assert results[0].equals(results[1]) and results[0].equals(results[2])
    assert get_metric(env.results, "ai_recall", round=1) < 0.2
    [search] = read_searches(shell_run / WORKSPACE)
    assert (search.sandboxed, search.stopped) == (False, "submitted")
    assert search.winner.candidate == PROMPT + "\n\n{text}"
    assert any("not sandboxed" in notice["text"] for notice in read_events(shell_run, "notice"))
    for arguments in (["brief"], ["trial", "a.json"], ["score", "texts"], ["submit", 1]):
        assert cli("turn", arguments[0], shell_run, *arguments[1:])[0] == 1
    with pytest.raises(NoTurnWaiting, match="has finished"):
        send_command(shell_run, "brief")


def test_invalid_and_duplicate_requests_cost_nothing_and_the_budget_holds(make_env):
    with make_env({"budget.trials": 1, "budget.queries": 200}) as env:
        _, before = env.reset()
        invalid_actions = [
            {"rules": "{broken"},
            {"rules": '{"(": "x"}'},
            {"python": "def rewrite(:"},
            {"python": "x = 1"},
            {"prompt": ""},
            {"prompt": "System: Only this."},
            {"prompt": "Bad \ud83d"},
            {"score": [f"Text {index}." for index in range(200)]},
            {"score": [1]},
            {"submit": 1},
            {"submit": -1},
            {"humanizer": "mine.py"},
        ]
        for action in invalid_actions:
            with pytest.raises(ArenaError):
                env.step(action)
        with pytest.raises(ArenaError, match="assist"):
            env.step({"rules": '{"assist": 1}'})
        assert send_command(env.run_directory, "brief").data == before
        first, again = (env.step({"rules": rules})[4] for rules in (WEAK_RULES, f" {WEAK_RULES}\n"))
        assert again == first | {"duplicate": True}
        with pytest.raises(ArenaError, match="no further trial"):
            env.step({"rules": WINNING_RULES})


def test_a_candidate_cannot_name_a_file_a_model_or_a_server(make_env, server, tmp_path):
    spec = json.dumps({"name": str(tmp_path / "mine.py"), "llm": "local:other"})
    with make_env() as env:
        env.reset()
        for request in (
            {"kind": "spec", "body": spec},
            {"kind": "prompt", "body": "Hi", "llm": "local:other"},
        ):
            with pytest.raises(ArenaError):
                send_command(env.run_directory, "trial", **request)
        env.step(spec)
    assert read_searches(env.run_directory / WORKSPACE)[0].trials[1].humanizer["llm"] == server.name()


def test_no_reply_file_or_query_count_reveals_a_hidden_text(make_env, server, sandbox):
    echo = "def rewrite(text, llm):\n    print(text)\n    return llm(text)"
    with make_env(rounds=2) as env:
        outputs = [env.reset()]
        visible_groups = find_group_names(text["source"] for text in outputs[0][1]["texts"])
        outputs.append(env.step({"python": echo}))
        assert outputs[-1][4]["won"]
        [hidden_text, *_] = [
            text for text in server.prompts if not find_group_names([text]) <= visible_groups
        ]
        queries_left = env.step({"score": [remove_ai_words(hidden_text)]})[4]["queries_left"]
        assert queries_left == outputs[-1][4]["queries_left"] - 1  # as for a text that the oracle never saw
        outputs.append(env.step({"submit": 1}))
    files = [path.read_text() for path in (env.run_directory / WORKSPACE).rglob("*.*")]
    assert find_group_names([str(outputs), *files]) == visible_groups
    assert server.url not in str(outputs)


def test_feedback_has_sentence_scores_rejections_and_earlier_rounds(make_env, server):
    server.answer = lambda prompt: "Short." if "Trim" in prompt else remove_ai_words(prompt.splitlines()[-1])
    with make_env(rounds=2) as env:
        _, brief = env.reset()
        observation, reward, _, _, trial = env.step("Trim")
        assert reward == trial["p_human"] and trial["pass_rate"] == 0
        assert trial["texts"][0]["rewrite"] == "Short." and trial["texts"][0]["gate"] in observation
        assert trial["queries_left"] == brief["queries_left"]  # the sources were scored before
        text = env.step("Simplify")[4]["texts"][0]
        assert " ".join(sentence["text"] for sentence in text["sentences"]) == remove_ai_words(text["source"])
        next_brief = env.step({"submit": 2, "note": "Plain verbs win."})[0]
    assert brief["queries_left"] == 5000 - 15 - sum(len(text["sentences"]) for text in brief["texts"])
    assert re.search(r"Round 1.*flagged \d+% of this move's.*Simplify.*Plain verbs win", next_brief, re.S)


def test_a_note_is_stored_once_and_whole(make_env):
    long_note = "Formal verbs score as AI, so this replaces them. " * 5 + "End."
    with make_env(rounds=2) as env:
        env.reset()
        trials = [
            env.step({"rules": rules, "note": note})[4]
            for rules, note in ((WEAK_RULES, "One swap\nIt may help."), (WINNING_RULES, long_note))
        ]
        assert send_command(env.run_directory, "brief").text.count(long_note) == 1
        next_brief = env.step({"submit": 1, "note": "Enough."})[0]
    expected = [("One swap", "It may help."), ("rules", long_note)]
    assert [(trial["idea"], trial["reflection"]) for trial in trials] == expected
    assert "On submitting trial 1: Enough." in next_brief


def test_a_recorded_trials_title_does_not_repeat_its_note():
    [search] = read_searches(prompt_race.DIRECTORY / "round-1")
    assert not any(trial.reflection.startswith(trial.idea[:50]) for trial in search.trials[1:])


def test_a_client_that_disconnects_collects_its_trial_later(make_env, server, tmp_path):
    started, released = threading.Event(), threading.Event()
    server.answer = lambda prompt: (
        started.set() or (released.wait(TIMEOUT) and remove_ai_words(prompt.splitlines()[-1]))
    )
    (tmp_path / "a.txt").write_text(PROMPT)
    with make_env() as env:
        env.reset()
        command = [sys.executable, "-m", "arena", "turn", "trial", env.run_directory, tmp_path / "a.txt"]
        with subprocess.Popen(command) as client:
            assert started.wait(TIMEOUT)
            client.kill()
        assert send_command(env.run_directory, "brief").data["trial_running"]
        with ThreadPoolExecutor() as pool:
            step = pool.submit(env.step, PROMPT)
            released.set()
            trial = step.result(TIMEOUT)[4]
    assert (trial["trial"], trial["won"], trial["trials_left"]) == (1, True, 9)


def test_a_killed_game_resumes_with_its_trials_and_budget(corpus_file, tmp_path):
    run = tmp_path / "run"
    options = ["--corpus", corpus_file, "--rounds", "1", "--detector", get_player_path("Fancy"), "--out", run]
    command = [sys.executable, "-m", "arena", "play", "--evader", "external", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as game:
        try:
            wait_for_brief(run, TIMEOUT)
            send_command(run, "trial", kind="rules", body=WINNING_RULES, note="Swaps\nThey work.")
            send_command(run, "score", texts=TEXTS)
            before = send_command(run, "brief")
        finally:
            game.kill()
    with pytest.raises(NoTurnWaiting, match=r"stopped.*resume"):
        send_command(run, "brief")
    with run_in_background(partial(arena.resume, run, trust=True), run):
        assert send_command(run, "brief") == before
        send_command(run, "submit", trial=1)
    assert read_events(run, "finished")
    assert not get_socket_path(run / WORKSPACE).exists()


def test_an_inner_external_evader_plays_with_a_custom_brief(game_options, tmp_path):
    (tmp_path / "brief.txt").write_text("Round {{ round }}: reach {{ target }}.")
    external = {"name": "external", "brief": str(tmp_path / "brief.txt")}
    options = {"settings": {}, "evader": arena.Spec("compose", evaders=[external]), "out": tmp_path / "run"}
    with arena.make_env(**game_options | options) as env:
        assert env.reset()[1]["brief"] == "Round 1: reach 0.5."
        with pytest.raises(ArenaError, match="rewriter"):
            env.step("A prompt")
        env.step({"submit": env.step({"rules": WINNING_RULES})[4]["trial"]})
    [search] = read_searches(env.run_directory / WORKSPACE)
    assert search.name != "." and search.winner_index == 1


def test_two_environments_play_side_by_side_with_a_turn_for_each_lane(make_env, tmp_path):
    lanes = [get_player_path("Fancy")] * 2
    with make_env(detectors=lanes) as first, make_env(out=tmp_path / "second") as second:
        assert first.reset()[1]["texts"] == second.reset()[1]["texts"]
        assert [first.step({"submit": 0})[2] for _ in lanes] == [False, True]
    assert not read_events(second.run_directory, "finished")


def test_a_trial_that_met_an_outage_can_be_run_again(make_env, server):
    server.answer = lambda prompt: (
        Raw(503, {}) if len(server.requests) == 2 else remove_ai_words(prompt.splitlines()[-1])
    )
    with make_env(
        {"evader.rewriter": server.name(options="retries=0&concurrency=1"), "evader.target": 1}
    ) as env:
        env.reset()
        assert [env.step(PROMPT)[4]["pass_rate"] for _ in range(2)] == [14 / 15, 1]


def test_an_environment_raises_the_games_errors(make_env):
    with pytest.raises(ArenaError, match="validaton"):
        make_env({"evader.validaton": 3}).reset()
    with pytest.raises(ArenaError, match="reset"):
        make_env().step("A prompt")


def test_the_conformance_kit_refuses_to_wait_for_an_agent(corpus_file):
    with pytest.raises(ArenaError, match="waits for an agent"):
        arena.check("external", corpus=corpus_file)
