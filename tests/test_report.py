"""`arena report`."""

import base64
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from support import ROOT, STYLE, get_player_path, make_corpus

import arena
from arena import ArenaError, Candidate, Researcher, Spec
from arena.ui.report import texts

MARKUP = "<script>alert(1)</script>"
WINNING_RULES = {fancy: word for word, fancy in STYLE}


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.sources, self.text, self.file = [], [], "", file
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [source for name, source in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def list_figures(self):
        return {file.stem for file in self.file.with_name(f"{self.file.stem}-figures").iterdir()}

    def read_table(self, name):
        return pd.read_csv(self.file.with_name(f"{self.file.stem}-tables") / f"{name}.csv")


class TwoIdeas(Researcher):
    def propose(self, lab):
        ideas = [({"assist": "help"}, f"first {MARKUP}"), (WINNING_RULES, "second idea")]
        return [
            Candidate(Spec("substitute", rules=rules), idea)
            for rules, idea in ideas[len(lab.trials) - 1 :][:1]
        ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    corpus = make_corpus()
    corpus["text"] += f" {MARKUP} \x1b[2J"
    evader = Spec("autoresearch", researcher=Spec(TwoIdeas))
    settings = {"resamples": 0, "slices": ["domain"], "clean": False}
    options = {
        "detectors": ["supervised", "pu"],
        "evader": evader,
        "rounds": 1,
        "fpr": 0.1,
        "settings": settings,
    }
    return Path(arena.play(corpus=corpus, out=tmp_path_factory.mktemp("game"), **options).attrs["run"])


@pytest.fixture(scope="module")
def page(run, tmp_path_factory):
    return Page(arena.report(run, out=tmp_path_factory.mktemp("page") / "mine.html"))


def test_page_leads_with_a_figure_and_a_table_and_is_self_contained(page):
    assert [tag for tag in page.tags if tag in ("img", "table", "blockquote")][:2] == ["img", "table"]
    assert page.list_figures() == {"overview", "cross-play", "recall", "matrix", "scores", "slices", "search"}
    figures = {file.read_bytes() for file in page.file.with_name("mine-figures").iterdir()}
    assert {base64.b64decode(source.partition(",")[2]) for source in page.sources} == figures
    assert not any(
        node.tag.endswith("script") for svg in figures for node in ElementTree.fromstring(svg).iter()
    )
    assert "script" not in page.tags and MARKUP in page.text and "\x1b" not in page.text


def test_tables_agree_with_the_stored_outcomes_and_payoffs(page, run):
    result, results = arena.load_run(run), page.read_table("results")
    assert list(results["recall at 10% FPR"]) == list(result.outcomes.adapted_matched_recall)
    assert list(results["realised FPR count"]) == list(result.outcomes.adapted_humans_flagged)
    assert list(results.verdict.fillna("")) == list(result.outcomes.verdict)
    worst_cases = page.read_table("worst-case").set_index("detector")["recall at 10% FPR"]
    expected = result.payoff.groupby("detector").matched_recall.min()
    assert worst_cases.to_dict() == pytest.approx(expected.to_dict(), abs=1e-6)
    assert page.read_table("equilibrium")["recall at 10% FPR"].iloc[-1] >= worst_cases.max() - 1e-6


def test_page_has_every_trial_and_the_winning_candidate(page):
    assert page.text.count("second idea") == page.text.count(f"first {MARKUP}") == 2
    assert f"Trial 2 was played:\n{json.dumps(WINNING_RULES)}" in page.text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_filters_select_the_errors_in_a_browser(page, run, tmp_path):
    """The copy's script clicks each filter, and writes the ids of the texts that are then displayed."""
    script = """<script>
    const labels = [...document.querySelectorAll("label")];
    const list = () => [...document.querySelectorAll(".errors li")].filter(item => item.offsetHeight)
        .map(item => item.innerText.match(/Text (\\S+),/)[1]);
    const shown = {};
    for (const text of ["false positive", "miss", "supervised", "round 1: substitute"]) {
        labels.find(label => label.innerText.trim() == text).click();
        shown[text] = list();
    }
    document.body.innerText = JSON.stringify(shown);
    </script>"""
    html = page.file.read_text().replace(
        "default-src 'none';", "default-src 'none'; script-src 'unsafe-inline';"
    )
    (file := tmp_path / "copy.html").write_text(html + script)
    options = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}"]
    dom = subprocess.run(
        ["chromium", *options, "--dump-dom", file], capture_output=True, text=True, timeout=120
    )
    shown = json.loads(re.search(r"<body>(.*?)\s*</body>", dom.stdout, re.S)[1])
    rows = arena.load_run(run).predictions.query("unit == 'document' and stage == 'adapted'")
    rows = rows[(rows.move == "naive") == (rows["round"] == 0)]
    misses = rows.query("label == 'ai' and not flagged")
    expected = {
        "false positive": rows.query("label == 'human' and flagged"),
        "miss": misses,
        "supervised": misses.query("detector == 'supervised'"),
        "round 1: substitute": misses.query("detector == 'supervised' and round == 1"),
    }
    for name, errors in expected.items():
        assert sorted(shown[name]) == sorted(errors.id) != []


def test_quoted_texts_are_bounded_and_can_be_left_out(run, page, tmp_path, monkeypatch, cli):
    monkeypatch.setattr("arena.ui.report.page._list_charts", lambda view: [])
    monkeypatch.setattr(texts, "MAX_ERROR_COUNT", 5)
    bounded = Page(arena.report(run, out=tmp_path / "bounded.html"))
    assert re.search(r"quotes 5 of \d\d+ errors", bounded.text) and bounded.text.count(", P(AI) ") == 5
    assert cli("report", run, "--no-texts", "--out", "bare.html")[0] == 0
    assert "zq" in page.text and not re.search(r"zq[a-j]|second idea", Page(Path("bare.html")).text)


def test_sentence_figures_count_sentences_with_intervals_over_documents(run, page, tmp_path):
    sentences = Page(arena.report(run, out=tmp_path / "sentences.html", unit="sentence")).read_table(
        "results"
    )
    expected = arena.load_run(run).results.query(
        "unit == 'sentence' and slice == 'all' and stage == 'adapted'"
    )
    expected = expected[expected.metric == "ai_recall"].sort_values(
        "detector", ascending=False, kind="stable"
    )
    assert list(sentences["adapted recall"]) == pytest.approx(list(expected.value), abs=1e-6)
    widths = sentences["adapted recall high"] - sentences["adapted recall low"]
    variances = sentences["adapted recall"] * (1 - sentences["adapted recall"])
    assert (widths > 3.5 * (variances / page.read_table("results")["adapted recall total"]) ** 0.5).all()


def test_someone_elses_run_executes_nothing_and_a_stopped_one_has_a_page(run, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("arena.ui.report.plotting.Chart.render_svg", lambda chart: "")
    copy = shutil.copytree(run, tmp_path / "theirs")
    (tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    manifest = json.loads((copy / "run.json").read_text())
    manifest["scenario"]["detectors"]["pu"] = manifest["scenario"]["evader"] = {"name": f"{tmp_path}/evil.py"}
    (copy / "run.json").write_text(json.dumps(manifest))
    (copy / "lanes/pu/round-1/move.json").write_text(json.dumps({"humanizers": [f"{tmp_path}/evil.py"]}))
    (copy / "corpus.parquet").unlink()
    lines = (copy / "events.jsonl").read_text().splitlines(keepends=True)
    (copy / "events.jsonl").write_text("".join(lines[:-1]) + '{"torn')
    assert cli("report", copy)[0] == 0 and not (tmp_path / "executed").exists()
    assert "has not finished" in Page(copy / "report.html").text
    (copy / "events.jsonl").write_text("[]\n")
    assert "is damaged" in cli("report", copy)[2]
    assert "not a run directory" in cli("report", tmp_path)[2]


def test_several_runs_share_a_page_and_no_other_file_is_replaced(run, tmp_path, monkeypatch):
    monkeypatch.setattr("arena.ui.report.page._list_charts", lambda view: [])
    for _ in range(2):
        page = Page(arena.report(run, ROOT / "tests/fixtures/run-format-1", out=tmp_path / "both.html"))
    assert "different corpora" in page.text and page.list_figures() == {"compared-overview"}
    assert list(page.read_table("compared-results").run.unique()) == [run.name, "run-format-1"]
    (tmp_path / "notes.html").write_text("Mine.")
    (tmp_path / "paper-tables").mkdir()
    for name in ("notes.html", "paper.html"):
        with pytest.raises(ArenaError, match="not an earlier report"):
            arena.report(run, out=tmp_path / name)


def test_printed_command_plays_the_same_game_and_a_share_estimator_has_a_table(play, cli, tmp_path):
    results = play({"resamples": 0}, detectors=["word-mle"], evader="new-llm", seed=3)
    page = Page(arena.report(results.attrs["run"]))
    assert page.read_table("shares")["of AI sentences"].min() > 0.5
    arguments = arena.load_run(results.attrs["run"]).run.manifest.arguments
    assert "--detector word-mle" in page.text and cli("play", *arguments, "--out", "again")[0] == 0
    pd.testing.assert_frame_equal(pd.read_csv("again/results.csv"), results, check_dtype=False)


def test_stream_page_agrees_with_its_recovery_table(play):
    evader = Spec("fixed", humanizer=Spec("substitute", rules=WINNING_RULES))
    settings = {"stream": True, "batch.size": 30, "resamples": 0, "sentences": False}
    run = Path(
        play(
            settings, detectors=[get_player_path("Fancy"), get_player_path("Spy")], evader=evader, rounds=2
        ).attrs["run"]
    )
    page, recovery = Page(arena.report(run)), pd.read_csv(run / "recovery.csv")
    events = page.read_table("events").dropna(subset="verdict")
    assert list(events["adapted recall total"] - events["adapted recall count"]) == list(recovery.errors)
    assert list(events.verdict) == list(recovery.verdict) == ["beaten"] * 2
    assert page.list_figures() == {"overview", "recall", "false-flags", "share"}
    assert list(arena.compare(run).difference) == [0, 0]
