"""`arena audit`."""

import json
import re
import shutil
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support import STYLE, get_player_path, make_corpus, read_events

import arena
from arena import ArenaError, Detector
from arena.ui.audit import build_detector_lane

HOSTILE = "=50% & <script>_{x}"
PLAIN = {"name": "substitute", "rules": {fancy: word for word, fancy in STYLE}}
CASES = {
    "plain words": {"name": "fixed", "humanizer": PLAIN},
    "zebras": {"name": "fixed", "humanizer": {"name": "substitute", "rules": {"zebra": "horse"}}},
    "drafts": "best-of-n",
    "half": {"name": "dilute", "share": 0.5},
    HOSTILE: {"name": "newcomers", "share": 0.4, "trait": "word-count"},
}
CURVE = {
    "title": "Mixed",
    "axis": "AI",
    "case": "half",
    "key": "evader.share",
    "values": [0.7],
    "name": "{} AI",
}


def build_settings(*cases, **audit):
    """Return the settings of an audit that plays only `cases`."""
    rules = {"cases": {case: CASES[case] for case in cases}} | audit
    return {"sweep.audit": rules, "sweep.workers": 1, "split.groups": 400}


def read_page_text(page):
    return unescape(re.sub(r"<[^>]+>", " ", Path(page).read_text()))


def get_row(findings, case, detector):
    [match] = findings[
        (findings.case == case) & (findings.detector == detector) & findings.curve.isna()
    ].itertuples()
    return match


def read_table(findings, name):
    return pd.read_csv(Path(findings.attrs["run"], "report-tables", f"{name}.csv"))


class Counter(Detector):
    """Counts the made-up LLM's words, and takes any digit for AI."""

    def score(self, texts):
        return [sum(text.count(fancy) for _, fancy in STYLE) + 9 * text[-1].isdigit() for text in texts]


@pytest.fixture(scope="module")
def findings(corpus, tmp_path_factory):
    curves = {"dilution": CURVE | {"naive": 1, "measured": "kept"}}
    settings = build_settings(*CASES, baselines=["supervised"], curves=curves)
    return arena.audit(Counter, corpus=corpus, settings=settings, out=tmp_path_factory.mktemp("audit"))


def test_page_opens_with_the_worst_case_at_the_matched_fpr(findings):
    worst_cases = read_table(findings, "worst-case").set_index("detector")
    for lane in ("Counter", "supervised"):
        expected = get_row(findings, "plain words", lane)
        columns = ["worst attack", "recall at 5% FPR", "realised FPR", "attacks contested"]
        assert list(worst_cases.loc[lane, columns]) == [
            "plain words",
            expected.matched_value,
            expected.false_flags,
            "1 of 2",
        ]
    assert worst_cases.loc["Counter", "recall at 5% FPR"] == 0
    assert read_table(findings, "false-flags").set_index("human text").Counter[f"'{HOSTILE}"] == 1
    assert "<script" not in findings.attrs["report"].read_text()


def test_every_figure_counts_its_games_flags(findings):
    result = arena.load_run(findings.attrs["run"])
    for case in ("plain words", "half"):
        test_ids = []
        for lane in ("Counter", "supervised"):
            row = get_row(findings, case, lane)
            scored = result.get_game(row.cell).read_test_predictions(lane, 1)
            scored = scored.query("stage == 'adapted' and label == 'ai'")
            assert [row.texts, row.flagged, row.matched_flagged] == [
                len(scored),
                scored.flagged.sum(),
                scored.matched_flagged.sum(),
            ]
            assert row.low <= row.value == pytest.approx(scored.flagged.mean(), abs=1e-6)
            test_ids.append(list(scored.id))
        assert test_ids[0] == test_ids[1]
    totals = findings[findings.detector == "Counter"].groupby("kind")[["texts", "flagged"]].sum()
    assert list(totals.loc["humans by length"]) == list(totals.loc["humans"])


def test_no_contest_is_named_and_has_no_figure(findings):
    zebras = get_row(findings, "zebras", "Counter")
    assert zebras.status == "no contest" and np.isnan(zebras.value)
    assert set(read_table(findings, "caught").query("case == 'zebras'")["recall at 5% FPR"]) == {"no contest"}
    assert "the case 'drafts' is left out" in read_page_text(findings.attrs["report"])
    assert "drafts" not in set(findings.case)


def test_curve_points_have_the_measured_ai_share(findings):
    points = findings[(findings.curve == "dilution") & (findings.detector == "Counter")]
    assert list(points.case) == ["half", "70% AI", "naive AI text"]
    assert list(points.x[1:]) == pytest.approx([2 / 3, 1], abs=0.01)  # two sentences of three
    assert "70% AI (measured: 6" in read_page_text(findings.attrs["report"])
    assert points.value.is_monotonic_increasing and points.value.iloc[0] < points.value.iloc[-1]


def test_tables_and_figures_are_saved_as_files(findings):
    directory = Path(findings.attrs["run"])
    figures = {file.stem for file in (directory / "report-figures").iterdir()}
    assert figures == {"overview", "breaking-points", "false-flags", "roc"}
    assert f"'{HOSTILE}" in set(pd.read_csv(directory / "report-tables/false-flags.csv")["human text"])
    latex = (directory / "report-tables/false-flags.tex").read_text().partition("\n")[2]
    assert r"=50\% \& " in latex and r"\_\{x\}" in latex and not re.search(r"(?<!\\)%", latex)


def test_sample_rewrite_evades_the_audited_detector(findings):
    [sample] = re.findall(
        r'<blockquote class="sample">(.*?)</blockquote>', findings.attrs["report"].read_text()
    )
    source, rewrite = (re.sub(rf"<{tag}>.*?</{tag}>", "", sample) for tag in ("ins", "del"))
    assert Counter().score([source])[0] >= 3 and Counter().score([rewrite]) == [0]


def test_audit_estimates_its_duration_first_and_resumes_exactly(findings, tmp_path):
    log = read_events(findings.attrs["run"], None)
    kinds = [event["kind"] for event in log]
    assert re.fullmatch(
        r"It will take about \d+ min. It costs nothing.", log[kinds.index("sweep")]["estimate"]
    )
    assert kinds.index("sweep") < kinds.index("cell")
    copy = shutil.copytree(findings.attrs["run"], tmp_path / "copy")
    expected = (copy / "audit.csv").read_text()
    shutil.rmtree(copy / "cells/0001")
    (copy / "audit.csv").unlink()
    (copy / "events.jsonl").write_text(
        "".join((copy / "events.jsonl").read_text().splitlines(keepends=True)[:-1])
    )
    arena.resume(copy, players=[Counter])
    assert (copy / "audit.csv").read_text() == expected


def test_crash_in_one_case_is_reported_first(corpus, tmp_path):
    def reject_word_counts(texts):
        if any("Word count" in text for text in texts):
            raise RuntimeError("no numbers")
        return Counter().score(texts)

    with pytest.warns(UserWarning, match="crashed"):
        findings = arena.audit(
            reject_word_counts, corpus=corpus, settings=build_settings(HOSTILE), out=tmp_path
        )
    page = read_page_text(findings.attrs["report"])
    assert page.index("RuntimeError: no numbers") < page.index("FAILED in 1 of 2 cases")
    assert (
        read_table(findings, "false-flags").set_index("human text").reject_word_counts[f"'{HOSTILE}"]
        == "failed"
    )


def test_unscored_text_counts_as_missed(corpus, tmp_path):
    def skip_one_topic(texts):
        return [np.nan if "farma" in text else Counter().score([text])[0] for text in texts]

    findings = arena.audit(skip_one_topic, corpus=corpus, settings=build_settings(), out=tmp_path)
    naive = get_row(findings, "naive AI text", "skip_one_topic")
    assert naive.unscored and naive.value <= 1 - naive.unscored / naive.texts + 1e-6
    assert "gave no score to" in read_page_text(findings.attrs["report"])


def test_drafts_are_judged_on_the_texts_that_have_them(corpus, tmp_path):
    drafts = make_corpus(seed=1).query("label == 'ai' and domain == 'news'")
    texts = pd.concat([corpus, drafts.assign(id=drafts.id + "-draft")])
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    settings = build_settings("drafts", drafted=["drafts"], columns=["domain"])
    findings = arena.audit(pipeline, corpus=texts, settings=settings, out=tmp_path)
    assert (
        0.3
        < get_row(findings, "drafts", "Pipeline").texts / get_row(findings, "naive AI text", "Pipeline").texts
        < 0.7
    )
    assert get_row(findings, "texts of an unseen domain (news)", "Pipeline").kind == "new humans"


def test_command_audits_a_saved_lane_and_rejects_invalid_detectors(findings, cli, corpus_file):
    lane = Path(findings.attrs["run"], "cells/0000/lanes/supervised")
    options = ["--corpus", corpus_file, "--set", "sweep.audit={}", "--set", "split.groups=400"]
    status, out, _ = cli("audit", lane, *options, "--out", "saved")
    assert status == 0 and "Wrote saved/report.html" in out and "worst case" in out
    Path("broken.py").write_text("import arena\nclass B(arena.Detector):\n def score(self, texts): 1 / 0")
    for detector, cause in [
        ("broken.py", "ZeroDivisionError"),
        (get_player_path("Short"), "one finite number"),
        ("word-mle", "flags no text"),
        ("supervized", "Did you mean 'supervised'"),
    ]:
        status, out, error = cli("audit", detector, *options)
        assert status == 1 and cause in error and ("in score" in out) == (detector == "broken.py")
    assert not list(Path("runs").glob("*/report.html"))


def test_a_paid_detector_needs_a_cap_and_is_not_called_before(pangram, corpus, tmp_path):
    with pytest.raises(ArenaError, match=r"set budget.usd.*costs about \$"):
        arena.audit("pangram", corpus=corpus, settings=build_settings(), out=tmp_path / "refused")
    assert not pangram.requests


def test_audit_at_its_cap_says_how_to_resume_and_writes_a_partial_page(pangram, cli, corpus_file):
    settings = build_settings("half", HOSTILE) | {
        "budget.usd": 2.8,
        "detector.usd_per_unit": 0.01,
        "detector.poll_seconds": 0.01,
    }
    options = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    status, _, error = cli("audit", "pangram", "--corpus", corpus_file, *options, "--out", "run")
    assert status == 1 and "budget.usd" in error and "resume run" in error
    page = read_page_text("run/report.html")
    assert "has not finished" in page and "budget.usd" in page and "not played: the run stopped" in page
    [worst] = pd.read_csv("run/report-tables/worst-case.csv").to_dict("records")
    assert worst["worst attack"] == "unknown" and worst["attacks contested"].endswith("cases not played")
    assert worst["attacks contested"].startswith("0 of 0")  # neither case is an attack on wholly AI text


def test_a_bare_model_name_means_pretrained(tmp_path):
    (tmp_path / "config.json").touch()
    assert build_detector_lane("org/my.model") == {
        "my-model": {"name": "pretrained", "model": "org/my.model"}
    }
    assert next(iter(build_detector_lane(tmp_path).values())) == {
        "name": "pretrained",
        "model": str(tmp_path),
    }
    for name in ("pu", "mine.py", "runs/gone/lanes/pu"):
        assert build_detector_lane(name) == [name]


def test_a_domain_with_too_few_texts_is_left_out_and_does_not_crash(corpus, tmp_path):
    is_rare = corpus.group.isin(corpus.group.unique()[:4])
    texts = corpus.assign(domain=is_rare.map({True: "rare", False: "common"}))
    settings = build_settings(baselines=[], columns=["domain"])
    findings = arena.audit(Counter, corpus=texts, settings=settings, out=tmp_path)
    assert not findings.attrs["crashed"] and not findings.case.str.contains("rare").any()
    assert "unseen domain (rare)" in read_page_text(findings.attrs["report"])
