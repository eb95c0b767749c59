import random
import shlex
import threading
from pathlib import Path

import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from support import ROOT, get_metric, get_outcomes, get_player_path, read_events, remove_ai_words, run_cli

import arena
from arena import ArenaError, Detector, Evader, Humanizer, Move, Spec
from arena.core.players.object_adapters import ObjectRegistrar, scope_object_players
from arena.core.players.plugin_ref import KINDS, get_entry_points
from arena.core.players.registry import build, load_player_class, resolve_spec
from arena.game.kit.conformance import CheckFailed

# These wait for an agent, or play only their own corpus. Their own tests play them.
UNCHECKED = ("external", "prompt-race", "recorded")
Fancy = load_player_class("detector", get_player_path("Fancy"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_player_plays_at_once_and_passes_the_checks(cli, corpus_file, kind):
    code, out, _ = cli("new", kind, "my-idea")
    play, check = (shlex.split(line)[1:] for line in out.splitlines()[1:])
    assert code == cli(*play, "--corpus", corpus_file, "--rounds", 1, "--set", "resamples=10")[0] == 0
    assert cli(*check)[0] == 0
    assert "exists" in cli("new", kind, "my-idea")[2]


@pytest.fixture
def settings_for(request, server):
    """What each built-in needs in order to run here."""
    get = request.getfixturevalue

    def make_llm():
        server.answer = lambda p: "```prompt\nAgain\n```" if "propose 3" in p else p.splitlines()[-1].upper()
        return {"llm": server.name()}

    def make_pangram():
        get("pangram").fractions = lambda text: (1, 0, 0) if "utilize" in text else (0, 0, 1)
        return {"requests_per_second": 1e6, "poll_seconds": 0.001, "budget.usd": 10}

    def make_agent():
        get("sandbox")
        return make_llm() | {"command": """sh -c 'echo "{}" > a.json; trial a.json' {prompt}"""}

    def make_surrogate():
        run = get("play")(detectors=["supervised"], rounds=0).attrs["run"]
        [model] = Path(run).glob("models/[!.]*")
        return {
            "humanizer": "greedy",
            "detector": "supervised",
            "model": str(model),
        }

    makers = {
        "pangram": make_pangram,
        "fast-detectgpt": lambda: {"scoring": get("tiny_llm")},
        "binoculars": lambda: {"performer": get("tiny_llm"), "observer": get("other_llm")},
        "pretrained": lambda: {"model": get("tiny_classifier")},
        "encoder": lambda: {"model": get("tiny_encoder"), "learning_rate": 3e-3, "precision": "float32"},
        "ttt": lambda: {"backbone": {"name": get("tiny_encoder"), "learning_rate": 3e-3}},
        "fixed": lambda: {"humanizer": "sentences"},
        "compose": lambda: {"evaders": ["new-llm", {"name": "fixed", "humanizer": "sentences"}]},
        "best-of-n": lambda: {"humanizer": "sentences"},
        "schedule": lambda: {"events": {"now": {"round": 1, "evader": "greedy"}}},
        "surrogate": make_surrogate,
        "evolve": lambda: {"rewriter": make_llm()["llm"]},
        "finetune": lambda: {"model": get("tiny_llm"), "nli": ""},
        "drift": lambda: {"column": "domain"},
        "agent": make_agent,
        "saved": lambda: {"run": get("play")(detectors=["supervised"], rounds=0).attrs["run"]},
        "replay": lambda: {"run": str(ROOT / "tests/fixtures/run-format-1/lanes/pu/round-1")},
        "substitute": lambda: {"rules": {"utilize": "use"}},
        "chain": lambda: {"steps": ["sentences", "upper_lower"]},
        "strategy": lambda: get("sandbox") or {"code": "def rewrite(text, llm): return text.lower()"},
        "perplexity_misspelling": lambda: {"model": get("tiny_llm")},
        "synonym": lambda: {"model": get("tiny_masked_lm")},
    } | dict.fromkeys(["llm", "prompt", "paraphrase"], make_llm)
    return lambda name: makers.get(name, dict)()


@pytest.mark.parametrize(
    ("kind", "name"),
    [(kind, name) for kind in KINDS for name in get_entry_points(kind) if name not in UNCHECKED],
)
def test_every_built_in_passes_the_checks(kind, name, settings_for, corpus):
    report = arena.check(name, kind=kind, settings=settings_for(name), corpus=corpus)
    assert (report.outcome == "passed").sum() >= 3


class Backwards(Fancy):
    def score(self, texts):
        return [-score for score in super().score(texts)]


class Noisy(Fancy):
    def score(self, texts):
        return [score + random.random() / 100 for score in super().score(texts)]


class Relative(Fancy):
    def score(self, texts):
        scores = super().score(texts)
        return [score - sum(scores) / len(scores) for score in scores]


class SavesNothing(Fancy):
    def fit(self, human, ai):
        self.shift = 1

    def save(self, directory):
        pass

    def load(self, directory):
        pass


class IgnoresMeter(Fancy):
    def forecast(self, texts, tokens):
        from arena.core.meter import Cost, Forecast

        return [Forecast("a service", Cost(1), "usd")]


class Greedy(Evader):
    def move(self, turn):
        turn.oracle(turn.texts)
        return Move()


class Counting(Humanizer):
    count = 0

    def rewrite(self, text):
        self.count += 1
        return f"{text} {self.count}"


@pytest.mark.parametrize(
    ("faulty", "check"),
    [
        (get_player_path("Short"), "shape"),
        (Backwards, "direction"),
        (Noisy, "determinism"),
        (Relative, "row order"),
        (SavesNothing, "save and load"),
        (IgnoresMeter, "budget"),
        (Greedy, "budget"),
        (Counting, "row order"),
    ],
)
def test_each_check_catches_its_fault(corpus, faulty, check):
    with pytest.raises(CheckFailed, match=rf"failed\. {check}: "):
        arena.check(faulty, corpus=corpus)


def test_the_api_takes_instances_functions_and_pipelines(play, corpus):
    def fancy(texts):
        return Fancy().score(texts)

    unfitted = make_pipeline(TfidfVectorizer(), SGDClassifier())
    fitted = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(corpus.text, corpus.label)
    players = [Fancy(scale=-1), fancy, unfitted, fitted]
    results = play(detectors=players, evader=Spec("fixed", humanizer=remove_ai_words))
    aucs = {lane: get_metric(results, "auc", detector=lane, round=0) for lane in results.detector.unique()}
    assert aucs == pytest.approx({"Fancy": 0, "fancy": 1, "Pipeline": 1, "Pipeline-2": 1}, abs=0.03)
    assert get_metric(results, "ai_recall", detector="fancy", round=1) < 0.2
    assert not hasattr(unfitted, "classes_")

    Path(results.attrs["run"], "lanes/Pipeline/round-1/results.parquet").unlink()
    with pytest.raises(ArenaError, match="was a Python object"):
        arena.resume(results.attrs["run"])
    assert arena.resume(results.attrs["run"], players=[*players, remove_ai_words]).equals(results)


def test_an_instance_is_copied_for_each_release_or_refused(play):
    class Remembers(Fancy):
        def adapt(self, batch):
            assert not hasattr(self, "batch")
            self.batch = batch

    mine = Remembers()
    assert not play(detectors=[mine], evader=lambda turn: Move(), rounds=2).attrs["crashed"]
    mine.lock = threading.Lock()
    with pytest.raises(ArenaError, match="cannot be copied"):
        play(detectors=[mine])


def test_a_crash_costs_its_own_lane_and_can_be_resumed(corpus_file, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "sk-secret-123")
    lanes = ["--detector", get_player_path("Fragile"), "--detector", "pu", "--set", "target=Fragile"]
    done = run_cli(
        "play", "--corpus", corpus_file, *lanes, "--evader", get_player_path("Tagger"), "--out", tmp_path
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert "RuntimeError: lost [MY_API_KEY]" in done.stdout
    assert "sk-secret" not in (tmp_path / "lanes/Fragile/crash.txt").read_text()
    assert [(o.lane, o.round) for o in get_outcomes(tmp_path) if o.is_crash or o.round == 3] == [
        ("Fragile", 2),
        ("pu", 3),
    ]
    monkeypatch.setenv("IS_FIXED", "1")
    assert len(arena.resume(tmp_path, trust=True).groupby(["detector", "round"])) == 8


def test_the_api_warns_of_a_crashed_lane(play):
    with pytest.warns(UserWarning, match="Short"):
        assert list(play(detectors=[get_player_path("Short"), "pu"], rounds=0).attrs["crashed"]) == ["Short"]


def test_a_broken_package_is_named_and_takes_nothing_else_down(corpus_file, tmp_path):
    (tmp_path / "broken.py").write_text("import sys\nsys.exit('no licence')\n")
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[arena.detectors]\nbad = broken:Bad\npu = broken:Bad\n")
    listing = run_cli("list", cwd=tmp_path)
    assert listing.returncode == 0
    for expected in ("'bad' failed to load", "epochs=3", "PANGRAM_API_KEY", "the neural extra", "quickstart"):
        assert expected in listing.stdout
    refused = run_cli("play", "--detector", "bad", cwd=tmp_path)
    assert refused.stderr == "Error: The detector 'bad' failed to load: SystemExit: no licence\n"
    assert (
        run_cli("play", "--corpus", corpus_file, "--rounds", 0, "--detector", "pu", cwd=tmp_path).returncode
        == 0
    )


def test_a_player_that_lacks_its_method_or_cannot_start_is_named(play):
    class Empty(Detector):
        pass

    class FailsToStart(Fancy):
        def __init__(self):
            raise ValueError("no")

    with pytest.raises(ArenaError, match=r"must define score\(\)"):
        play(detectors=[Empty])
    with pytest.raises(ArenaError, match="'FailsToStart' failed to start: ValueError: no"):
        play(detectors=[FailsToStart])


def test_a_file_can_import_its_neighbour_and_play_its_own_humanizer(play, tmp_path):
    (tmp_path / "my_neighbour.py").write_text("WORD = ' So.'\n")
    (tmp_path / "mine.py").write_text(
        "from arena import Evader, Humanizer, Move\n"
        "from my_neighbour import WORD\n"
        "class Tail(Humanizer):\n"
        "    def rewrite(self, text):\n"
        "        if 'farma' not in text: return text + WORD\n"
        "class Mine(Evader):\n"
        "    def move(self, turn): return Move.of(Tail)\n"
    )
    run = play(detectors=["supervised"], evader=str(tmp_path / "mine.py")).attrs["run"]
    assert list(get_outcomes(run)[-1].rewrites.failures) == ["error: TypeError: rewrite() returned None"]

    (tmp_path / "mine.py").write_text((tmp_path / "mine.py").read_text() + "# edited\n")
    arena.resume(run, trust=True)
    assert "mine.py changed during this run" in read_events(run, "notice")[-1]["text"]


def test_a_setting_may_be_inherited_from_a_module_with_string_annotations(tmp_path):
    (tmp_path / "sized.py").write_text(
        "from __future__ import annotations\nimport dataclasses, arena\nfrom pydantic import PositiveInt\n"
        "@dataclasses.dataclass\nclass Sized(arena.Humanizer):\n    size: PositiveInt = 3\n"
    )
    (tmp_path / "cut.py").write_text(
        "import dataclasses, sized\n@dataclasses.dataclass\nclass Cut(sized.Sized):\n"
        "    def rewrite(self, text): return text[: self.size]\n"
    )
    assert build("humanizer", Spec(str(tmp_path / "cut.py"), size="2")).rewrite("text") == "te"
    with pytest.raises(ArenaError, match="greater than 0"):
        build("humanizer", Spec(str(tmp_path / "cut.py"), size=0))


def test_declarations_are_checked_and_a_seed_setting_is_kept(play):
    class Typo(Fancy):
        units = "document"

    class Seeded(Fancy):
        def __init__(self, seed=7, name="mine", file=Path("a")):
            self.seed, self.file = seed, file

    with pytest.raises(ArenaError, match="units must be"):
        play(detectors=[Typo])
    with scope_object_players():
        seeded = build(
            "detector", resolve_spec("detector", Spec(ObjectRegistrar().as_data(Seeded), seed=42)), seed=1
        )
    assert (seeded.seed, seeded.file) == (42, Path("a"))


def test_check_reads_any_corpus_and_points_at_scikit_learns_habits(cli, corpus, tmp_path):
    corpus.rename(columns={"text": "essay"}).to_csv(tmp_path / "mine.csv", index=False)
    (tmp_path / "xy.py").write_text(
        "from arena import Detector\nclass Mine(Detector):\n"
        "    def fit(self, X, y): pass\n    def score(self, texts): return self.model(texts)\n"
    )
    code, out, _ = cli("check", "xy.py", "--corpus", "mine.csv", "--set", "read.columns.text=essay")
    assert code == 1 and "not texts and their labels" in out
    assert out.count("no attribute 'model' (xy.py, line 4)") == 1
