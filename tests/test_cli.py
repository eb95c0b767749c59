import json
import re
import sys

import pytest
from support import get_player_path, load_scenario, make_corpus, run_cli

import arena


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("play quikstart", "Unknown scenario 'quikstart'. Did you mean 'quickstart'?"),
        ("play missing.toml", "no scenario file"),
        ("play --detector pnuu", "Unknown detector 'pnuu'. Did you mean 'pnu'?"),
        ("play --detector missing.py:X", "There is no file"),
        ("play --evader serch", "Unknown evader 'serch'"),
        ("play --evader fixed", "'humanizer' of the evader 'fixed' is required"),
        ("play --set budget.querys=1", "Did you mean 'budget.queries'?"),
        ("play --set round=1", "Did you mean 'rounds'?"),
        ("play --set detector.epoch=1", "Did you mean 'epochs'?"),
        ("play --set detector.epochs=many", "valid integer"),
        ("play --set detector.backbone=ngarm", "Did you mean 'ngram'?"),
        ("play --set detector.backbone.cc=1", "of the backbone 'ngram'"),
        ("play --set detectors.puu.epochs=1", "Unknown lane 'puu'"),
        ("play --set detector=pu", "Did you mean 'detectors'?"),
        ("play --set evader.researcher.probe=1", "Did you mean 'probes'?"),
        ("play --set rounds.x=1", "has no settings inside it"),
        ("play --set rounds", "KEY=VALUE"),
        ("play --set target=nobody", "Unknown target lane"),
        ("play --rounds -1", "'rounds'"),
        ("play --fpr 5", "less than 1"),
        ("play --corpus missing.csv", "There is no file"),
        ("play --corpus startr", "Did you mean 'starter'?"),
        ("play --set split.groups=12", "too small to split"),
        ("resume nowhere", "not a run directory"),
        ("data mirror starter --llm gpt --out x.jsonl", "Unknown LLM 'gpt'"),
    ],
)
def test_invalid_input_gets_one_clear_line_and_writes_nothing(cli, tmp_path, arguments, message):
    status, output, error = cli(*arguments.split())
    assert (status, output, error.count("\n")) == (1, "", 1)
    assert message in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("groups", [0, 1, 30])
def test_a_tiny_corpus_is_refused(cli, tmp_path, groups):
    make_corpus(30)[: 2 * groups].to_csv(tmp_path / "tiny.csv", index=False)
    status, _, error = cli("play", "--corpus", "tiny.csv")
    assert status == 1
    assert ("too small to split" if groups else "no human text") in error


def test_a_game_prints_plain_lines_and_its_directory_is_never_overwritten(cli, corpus_file, tmp_path):
    arguments = [
        "play",
        "--corpus",
        corpus_file,
        "--rounds",
        1,
        "--detector",
        "pu",
        "--set",
        "resamples=0",
        "--out",
        "run",
    ]
    status, output, _ = cli(*arguments)
    assert status == 0
    assert re.search(r"round 1 pu: \w.*: released recall \d+/\d+", output)
    assert "adapted" in output.partition("\nResults\n")[2] and "results.csv" in output
    assert "\x1b" not in output
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    status, _, error = cli(*arguments)
    assert (status, error) == (
        1,
        "Error: run already holds a run. Choose another --out, or use `arena resume`.\n",
    )
    assert "not an empty directory" in cli(*arguments[:-1], ".")[2]
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_crash_names_its_player_and_line_and_its_message_stays_text(cli, corpus_file):
    options = [
        "--detector",
        "pu",
        "--evader",
        "fixed",
        "--set",
        f"evader.humanizer={get_player_path('Crash')}",
    ]
    status, output, _ = cli("play", "--corpus", corpus_file, "--rounds", 1, *options)
    assert status == 1
    assert all(text in output for text in ("evader crashed", "in rewrite", "[2J[bold]boom"))
    assert "\x1b" not in output


def test_a_scenario_file_finds_its_corpus_and_players_beside_it(cli, corpus, tmp_path):
    directory = tmp_path / "study"
    directory.mkdir()
    corpus.to_parquet(directory / "texts.parquet")
    (directory / "mine.py").write_text(
        "from arena import Detector\n"
        "class Commas(Detector):\n"
        "    def score(self, texts):\n"
        "        return [min(1.0, t.count(',') / 10) for t in texts]\n"
    )
    (directory / "game.toml").write_text(
        'corpus = "texts.parquet"\nrounds = 0\n'
        '[detectors]\nmine = "mine.py"\n[detectors.pu]\npositive = "ai"\n'
    )
    assert cli("play", "study/game.toml", "--set", "detector.epochs=2")[0] == 0
    [manifest] = tmp_path.glob("runs/game-*/run.json")
    lanes = json.loads(manifest.read_text())["scenario"]["detectors"]
    assert lanes["mine"] == {"name": str(directory / "mine.py")}
    assert (lanes["pu"]["positive"], lanes["pu"]["epochs"], lanes["pu"]["backbone"]["name"]) == (
        "ai",
        2,
        "ngram",
    )


def test_overrides_do_not_depend_on_their_order():
    overrides = {
        "evader.humanizer": "sentences",
        "detector.epochs": 1,
        "evader": "fixed",
        "detectors": ["pu", "pu"],
    }
    scenario = load_scenario("quickstart", overrides)
    assert scenario == load_scenario("quickstart", dict(reversed(overrides.items())))
    assert list(scenario.detectors) == ["pu", "pu-2"]


def test_a_missing_extra_names_the_command_that_installs_it(tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    process = run_cli("play", "--set", "detector.backbone=encoder", cwd=tmp_path)
    assert process.stderr.count("\n") == 1
    assert "pip install '.[neural]'" in process.stderr


def test_the_latest_run_is_the_default_and_the_list_has_its_status(cli, corpus_file):
    assert "no run in runs/" in cli("report")[2]
    for name in ("first", "second"):
        cli(
            "play",
            "--corpus",
            corpus_file,
            "--detector",
            "supervised",
            "--rounds",
            0,
            "--out",
            f"runs/{name}",
        )
    assert cli("report")[1] == "Wrote runs/second/report.html\n"
    assert cli("watch")[0] == cli("resume")[0] == 0
    assert cli("list", "runs")[1].split() == ["Runs", "runs/first", "finished", "runs/second", "finished"]
    assert "needs corpus" in cli("list", "scenarios")[1]


def test_each_error_in_reading_a_spreadsheet_gives_the_next_option(cli, tmp_path):
    (tmp_path / "mine.csv").write_text("Essay,verdict\nOne.,0\nTwo.,1\n")
    play = ["play", "--corpus", "mine.csv"]
    assert "'Essay,verdict'" in cli(*play)[2]
    play += ["--set", "read.columns.text=Essay"]
    assert "one of verdict: --set read.columns.label=NAME" in cli(*play)[2]
    play += ["--set", "read.columns.label=verdict"]
    assert "--set read.labels.0=LABEL --set read.labels.1=LABEL" in cli(*play)[2]


def test_a_local_llm_without_torch_is_refused_before_the_game(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    humanizer = ["--set", "evader.humanizer=prompt", "--set", "evader.humanizer.llm=local:some/model"]
    assert "needs torch" in cli("play", "--evader", "fixed", *humanizer)[2]
    assert not (tmp_path / "runs").exists()


METERED_DETECTOR = """
from arena import Detector
from arena.spending import Cost, current_meter

class Metered(Detector):
    def score(self, texts):
        with current_meter().charge("mock", Cost(0.001 * len(texts)), "usd"):
            if current_meter().spent.usd > INTERRUPT_AT_USD:
                raise KeyboardInterrupt
            return [len(text) for text in texts]
"""


@pytest.mark.parametrize(
    ("cap", "expected_status", "expected_message"), [(0.26, 1, "budget.usd"), (99, 130, "Stopped.")]
)
def test_a_stopped_audit_says_why_and_how_to_resume_and_writes_a_page(
    cli, corpus_file, tmp_path, cap, expected_status, expected_message
):
    (tmp_path / "metered.py").write_text(METERED_DETECTOR.replace("INTERRUPT_AT_USD", "0.27"))
    options = [
        "--corpus",
        corpus_file,
        "--set",
        f"budget.usd={cap}",
        "--set",
        "sweep.workers=1",
        "--out",
        "run",
    ]
    rules = {"cases": {"homoglyphs": {"name": "fixed", "humanizer": "homoglyph"}}}
    status, _, error = cli("audit", "metered.py", *options, "--set", f"sweep.audit={json.dumps(rules)}")
    assert status == expected_status
    assert expected_message in error and "resume run" in error
    assert (tmp_path / "run/report.html").is_file()


def test_a_notice_from_before_the_game_is_printed_once(cli, corpus, tmp_path):
    corpus.assign(text=corpus.text.mask(corpus.index == 0, "")).to_csv(tmp_path / "gaps.csv", index=False)
    _, output, _ = cli(
        "play", "--corpus", "gaps.csv", "--detector", get_player_path("Fancy"), "--rounds", 0, "--out", "run"
    )
    notices = arena.load_run(tmp_path / "run").notices
    assert notices and all(output.count(notice.text) == 1 for notice in notices)


def test_search_only_says_how_to_continue(cli, corpus_file):
    options = [
        "--detector",
        get_player_path("Fancy"),
        "--evader",
        get_player_path("Tagger"),
        "--search-only",
        "--out",
        "run",
    ]
    status, _, error = cli("play", "--corpus", corpus_file, *options)
    assert status == 0 and "resume run" in error
