import csv
import json
import random

import numpy as np
import pandas as pd
import pytest
from support import find_group_names, generate_text, get_player_path, run_cli

import arena
from arena import ArenaError, Spec
from arena.eval.prevalence import estimate_ai_share, soft_labels


def make_texts(label, count, seed):
    """Return synthetic texts with rare words, which a model can memorise."""
    rng = random.Random(seed)
    generated = (generate_text(rng, rng.randrange(10**6), label == "ai") for _ in range(count))
    return [f"{text} {' '.join(f'w{rng.randrange(900)}' for _ in range(15))}." for text in generated]


@pytest.fixture(scope="module")
def known():
    return {"human": make_texts("human", 500, 1), "ai": make_texts("ai", 200, 2)}


@pytest.fixture
def files(known, tmp_path):
    sample = pd.DataFrame({"text": make_texts("human", 150, 3) + make_texts("ai", 50, 4)})
    for name, frame in {"sample": sample, **{k: pd.DataFrame({"text": v}) for k, v in known.items()}}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    return tmp_path


@pytest.mark.parametrize(
    ("detector", "labelled"), [("pnu", True), ("pu", False), (None, True), (None, False)]
)
@pytest.mark.parametrize("ai_count", [0, 200])
def test_adapting_on_the_file_keeps_the_false_positive_rate_and_finds_the_ai(
    known, detector, labelled, ai_count
):
    sample = make_texts("human", 400, 3) + (make_texts("ai", ai_count, 4) if ai_count else [])
    result = arena.detect(
        sample, human=known["human"], ai=known["ai"] if labelled else None, fpr=0.05, detector=detector
    )
    summary = result.attrs
    assert summary["detector"] == (detector or "adaptive")
    assert result.flagged[:400].mean() < 0.1
    assert not ai_count or result.flagged[400:].mean() > (0.9 if detector or labelled else 0.8)
    assert summary["ai_share_low"] <= ai_count / len(sample) <= summary["ai_share_high"]


def test_held_out_humans_are_never_fitted_and_join_the_batch_only_with_the_file(known, spy_log):
    sample, other = make_texts("human", 50, 3), make_texts("ai", 50, 4)
    for adapt_on in (None, other):
        spy_log.clear()
        arena.detect(sample, human=known["human"], detector=get_player_path("Spy"), adapt_on=adapt_on)
        fitted, batch = set(spy_log[0][2]), set(spy_log[1][2])
        held_out = set(known["human"]) - fitted
        assert len(held_out) == 100
        assert batch == (set(other) if adapt_on else set(sample) | held_out)


def test_mirrors_of_held_out_humans_are_not_fitted(corpus, spy_log):
    human, ai = (corpus[corpus.label == label] for label in ("human", "ai"))
    arena.detect(["We help."], human=human, ai=ai, detector=get_player_path("Spy"))
    assert find_group_names(spy_log[0][2]) == find_group_names(spy_log[0][3]) < set(corpus.group)


def test_swapped_known_texts_are_refused():
    human = [
        f"me and my brother went to the shop {n} times but it was shut so we went home" for n in range(30)
    ]
    ai = [
        f"In conclusion, these {n} findings underscore the role of fostering innovation, highlighting "
        "the importance of a comprehensive approach. Additionally, they offer valuable insights into the "
        "multifaceted challenges of an ever-evolving landscape, ultimately paving the way for progress."
        for n in range(30)
    ]
    with pytest.raises(ArenaError, match="swapped: 'general' flags 100%"):
        arena.detect(["We help."], human=ai, ai=human, fpr=0.05)


def test_an_empty_submission_is_named(known):
    result = arena.detect(["We help.", ""], human=known["human"][:150], detector=get_player_path("Fancy"))
    assert "Empty submissions: row-2." in result.attrs["notices"]


def test_empty_texts_keep_their_rows(known, tmp_path):
    frame = pd.DataFrame({"text": ["We assist, often.", None, "We help.", "", "We use."]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_csv(tmp_path / "a.tsv", index=False, sep="\t")
    for source in (frame, list(frame.text), tmp_path / "a.csv", tmp_path / "a.tsv"):
        result = arena.detect(source, human=known["human"], detector=get_player_path("Fancy"))
        assert result.score.notna().tolist() == [True, False, True, False, True]
        assert result.id.tolist() == [f"row-{index}" for index in range(1, 6)]


def test_pu_that_finds_nothing_claims_no_upper_limit(known):
    summary = arena.detect(make_texts("human", 40, 3), human=known["human"]).attrs
    assert (summary["ai_share_low"], summary["ai_share_high"]) == (0, 1)


def test_flags_do_not_depend_on_the_scores_scale_and_ties_are_never_split(known):
    sample = make_texts("human", 300, 3) + make_texts("ai", 100, 4)
    plain, scaled = (
        arena.detect(
            sample, human=known["human"], detector=Spec(get_player_path("Fancy"), **settings), fpr=0.05
        )
        for settings in ({}, {"scale": 1e6, "shift": -1e3})
    )
    assert plain.flagged.equals(scaled.flagged)
    assert plain.groupby("score").flagged.nunique().max() == 1
    assert plain.attrs["calibration_flagged"] <= 0.05 * plain.attrs["calibration_texts"] == 25


def test_a_constant_detector_flags_nothing_and_cannot_say_the_share(known):
    summary = arena.detect(known["ai"][:30], human=known["human"], detector=get_player_path("Constant")).attrs
    assert (summary["flagged"], summary["ai_share"], summary["ai_share_low"]) == (0, None, None)
    assert summary["flagged_high"] == pytest.approx(0.11, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fpr": 0.0001}, "needs 9,999 known human texts"),
        ({"human": None}, "pass --human"),
        ({"human": ["The same."] * 500}, "There are 1 different"),
        ({"human": pd.DataFrame({"text": ["a", "b"], "label": ["human", "AI"]})}, "1 labelled 'ai'"),
        ({"human": pd.DataFrame({"text": ["a", "b"], "label": [0, 1]})}, "several labels: 0, 1"),
        ({"human": None, "detector": "pangram", "settings": {"fpr": 0.05}}, "--fpr needs known human"),
        ({"detector": "supervised"}, "pass --ai FILE"),
        ({"detector": lambda texts: 1 / 0}, "failed to run: ZeroDivisionError"),
        (
            {"human": pd.DataFrame({"text": list(map(str, range(500))), "group": "a"}), "detector": "pu"},
            "only 1 groups",
        ),
        ({"settings": {"detector.penalt": 1}}, "Did you mean 'penalty'"),
    ],
)
def test_invalid_inputs_are_rejected(known, pangram, options, message):
    with pytest.raises(ArenaError, match=message):
        arena.detect(known["ai"], **{"human": known["human"]} | options)


def test_word_mle_gives_a_share_and_no_score(known):
    result = arena.detect(make_texts("human", 210, 3) + make_texts("ai", 90, 4), **known, detector="word-mle")
    assert result.score.isna().all() and not result.flagged.any()
    assert 0.15 < result.attrs["ai_share"] < 0.4


def test_the_command_names_its_calibration_and_prints_json(files):
    arguments = ["detect", "sample.csv", "--human", "human.csv", "--ai", "ai.csv"]
    summary = run_cli(*arguments, cwd=files).stdout
    assert "500 held-out texts of human.csv" in summary
    assert "not proof about a person" in summary
    summary = json.loads(run_cli(*arguments, "--json", cwd=files).stdout)
    assert summary["ai_share_low"] < 0.25 < summary["ai_share_high"]


def test_the_csv_has_a_row_for_each_input_row_and_no_formula(files):
    (files / "odd.csv").write_text("id,text\n=1+1,We assist.\n007,\n\n-5,We help.\n-5,We help.\n")
    arguments = ["detect", "odd.csv", "--human", "human.csv", "--detector", get_player_path("Fancy"), "--out"]
    (files / "out.csv").write_bytes(b"id,score,flagged\r\nrow-1,0.5,True\r\n")  # as 0.2.0 wrote it
    assert run_cli(*arguments, "out.csv", cwd=files).returncode == 0
    with (files / "out.csv").open() as file:
        assert list(csv.reader(file)) == [
            ["id", "score", "flagged", "verdict"],
            ["'=1+1", "0.5", "True", "flagged"],
            ["007", "", "False", "unscored"],
            ["-5", "0.0", "False", "not flagged"],
            ["-5", "0.0", "False", "not flagged"],
        ]
    (files / "mine.csv").write_text("\ntext\nMine.\n")
    assert "not an earlier result" in run_cli(*arguments, "mine.csv", cwd=files).stderr


@pytest.mark.parametrize("share", [0, 0.02, 0.3, 0.9])
@pytest.mark.parametrize("gap", [5, 1])
def test_the_shares_interval_covers_the_truth_or_at_least_its_low_end_does(share, gap):
    random = np.random.default_rng(0)
    shares = np.array(
        [
            estimate_ai_share(
                random.normal(size=200), random.normal(size=600) + gap * (np.arange(600) < 600 * share)
            )
            for _ in range(200)
        ]
    )
    assert (shares[:, 1] <= share).mean() >= 0.95
    if (gap, share) == (1, 0.3):
        assert (shares[:, 2] == 1).mean() > 0.5  # the overlap is usually noticed
    if gap == 5:
        assert ((shares[:, 1] <= share) & (share <= shares[:, 2])).mean() >= 0.93
        assert np.abs(shares[:, 0] - share).mean() < 0.04


def test_one_labelled_file_gives_both_kinds_of_known_text(known, tmp_path):
    rows = pd.DataFrame(
        [(text, label) for label in known for text in known[label]], columns=["text", "label"]
    )
    rows.to_csv(file := tmp_path / "labelled.csv", index=False)
    sample = make_texts("human", 30, 3) + make_texts("ai", 30, 4)
    assert arena.detect(sample, human=file, ai=file).equals(arena.detect(sample, **known))
    rows.rename(columns={"label": "kind"}).to_csv(file, index=False)
    named = pd.DataFrame({"text": sample, "student": [f"s{index}" for index in range(60)]})
    columns = {"read.columns.label": "kind", "read.columns.id": "student"}
    assert list(arena.detect(named, human=file, ai=file, settings=columns).id) == list(named.student)
    with pytest.raises(ArenaError, match="among the known human ones too"):
        arena.detect(sample, human=known["human"], ai=known["human"][:50])


@pytest.mark.parametrize("seed", range(20))
def test_the_share_lies_inside_its_interval_even_for_an_inverted_detector(seed):
    rng = np.random.default_rng(seed)
    share = estimate_ai_share(rng.normal(size=200), rng.normal(rng.uniform(-3, 3), size=rng.integers(1, 300)))
    assert 0 <= share.low <= share.value <= share.high <= 1


def test_an_inverted_detector_is_rejected(known):
    with pytest.raises(ArenaError, match="scores the known AI texts below"):
        arena.detect(known["ai"][:30], **known, detector=Spec(get_player_path("Fancy"), scale=-1))


class LengthAware(arena.Detector):
    """Prints, reports long texts as unusual, and marks the word "assist"."""

    def score(self, texts):
        print("scoring")
        return [text.count("assist") + text.count("utilize") + len(text) / 1e4 for text in texts]

    def unusual(self, texts, threshold):
        return [arena.Unusual("<b>length</b>") if len(text) > 900 else None for text in texts]

    def passages(self, texts):
        return [[(at, at + 6, 99) for at in [text.find("assist")] if at >= 0] for text in texts]


def test_any_plug_in_can_return_unusual_and_passages_in_the_text_as_given(known, tmp_path):
    original = "# A title\n\n**We**  \u201cassist\u201d <script>x</script>" + " and\u2014assist" * 9
    files = {"passages": tmp_path / "p.csv", "report": tmp_path / "r.html"}
    for _ in range(2):
        result = arena.detect(
            [original, "We assist. " * 99, "We help."], human=known["human"], detector=LengthAware(), **files
        )
    assert list(result.verdict) == ["flagged", "unusual", "not flagged"]
    assert result.attrs["unusual_groups"] == [{"marks": "<b>length</b>", "texts": 1, "look_at": ["row-2"]}]
    [output] = pd.read_csv(files["passages"]).query("flagged").itertuples()
    assert (output.id, output.start, output.end) == (
        "row-1",
        original.index("assist"),
        original.index("assist") + 6,
    )
    page = files["report"].read_text()
    assert "<mark>assist</mark>" in page and "<script>" not in page and "<b>length" not in page
    with pytest.raises(ArenaError, match="not an earlier result"):
        arena.detect([original], human=known["human"], report=files["passages"])


def test_a_flagged_text_with_no_passage_above_the_threshold_is_named_and_not_marked(known, tmp_path):
    class Diffuse(LengthAware):
        def passages(self, texts):
            return [[(0, 5, -1), (6, len(text), -1)] for text in texts]

    path = tmp_path / "passages.csv"
    result = arena.detect(["We assist. " * 20], human=known["human"], detector=Diffuse(), passages=path)
    assert result.flagged.all() and "row-1" in result.attrs["notices"][-1]
    assert list(pd.read_csv(path).flagged) == [False, False]


@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_soft_labels_recover_the_share_of_a_known_mixture(share):
    rng, is_ai = np.random.default_rng(2), np.arange(1000) < 1000 * share
    labels = soft_labels(rng.normal(size=1000), rng.normal(size=1000) + 6 * is_ai)
    assert labels.mean() == pytest.approx(share, abs=0.05)
    assert ((labels > 0.5) == is_ai).mean() > 0.96


def test_json_survives_a_plug_in_that_prints_and_names_what_was_left_out(tmp_path):
    (tmp_path / "loud.py").write_text(
        "import os, arena\nprint('loading')\nclass Loud(arena.Detector):\n"
        "    def score(self, texts):\n        os.write(1, b'scoring')\n        return list(map(len, texts))\n"
    )
    (directory := tmp_path / "essays").mkdir()
    (directory / "a.txt").write_text("We help.")
    (directory / "b.odt").write_bytes(b"PK")
    process = run_cli(
        "detect", "essays", "--human", "starter", "--detector", "loud.py", "--json", cwd=tmp_path
    )
    summary = json.loads(process.stdout)
    assert (
        summary["calibration_texts"] > 4000
        and "b.odt" in summary["notices"][0]
        and "scoring" in process.stderr
    )


def test_the_share_agrees_with_the_flags(known):
    """Scores a little higher than the known humans' show no AI, and a few far higher ones do."""
    human = [f"text {index}" for index in range(1000)]

    def estimate_share(indices):
        summary = arena.detect(
            [f"text {n}" for n in indices], human=human, detector=lambda texts: [float(t[5:]) for t in texts]
        ).attrs
        return summary["flagged"], summary["ai_share_low"] > 0

    assert estimate_share(range(600, 900, 10)) == (0, False)
    assert estimate_share([*range(0, 600, 25), *range(2000, 2006)]) == (6, True)


def test_a_detector_that_found_nothing_in_the_file_gets_a_caution(corpus):
    class Inverted(arena.Detector):
        labels = ("human",)

        def adapt(self, batch):
            pass

        def score(self, texts):
            return [-float(text in ai) for text in texts]

    human, ai = (list(corpus.text[corpus.label == label]) for label in ("human", "ai"))
    output = arena.detect(human[:50], human=human[50:], ai=ai, detector=Inverted, fpr=0.05).attrs
    assert "AUC 0.00" in output["caution"] and output["ai_share"] is None


class InvertedWithCaution(arena.Detector):
    labels = ("human",)

    def adapt(self, batch):
        pass

    def caution(self, fpr):
        return arena.Caution(-np.inf, "Its own warning.")

    def score(self, texts):
        return [-len(text) for text in texts]


def test_a_detector_that_learnt_nothing_keeps_its_own_caution_and_gives_no_share(known):
    longer = [f"{text} {text}" for text in known["ai"]]
    summary = arena.detect(
        make_texts("human", 50, 3), human=known["human"], ai=longer, detector=InvertedWithCaution
    ).attrs
    assert summary["caution"].startswith("Its own warning. ") and "flags mean little" in summary["caution"]
    assert summary["ai_share"] is None


def test_a_file_that_is_among_the_known_humans_is_excluded_from_them(known):
    sample = make_texts("human", 60, 3) + make_texts("ai", 20, 4)
    expected, overlapping = (
        arena.detect(sample, human=known["human"] + extra, ai=known["ai"]) for extra in ([], sample)
    )
    assert overlapping.score.tolist() == expected.score.tolist() and overlapping.flagged[60:].mean() > 0.8
    assert "80 of the texts to check are among the known" in overlapping.attrs["notices"][0]
    labelled = arena.detect(sample, human=known["human"] + sample[:10], ai=known["ai"]).attrs
    assert labelled["calibration_texts"] == 510 and not labelled["notices"]


def test_the_file_as_its_own_known_humans_is_named_as_such(known):
    [notice] = arena.detect(known["human"], human=known["human"]).attrs["notices"]
    assert "set their own threshold" in notice


def test_one_flagged_text_is_named_and_gives_no_share(cli, files):
    pd.DataFrame({"id": ["essay-7"], "text": make_texts("ai", 1, 4)}).to_csv("one.csv")
    _, out, _ = cli("detect", "one.csv", "--human", "human.csv", "--ai", "ai.csv")
    assert "Flagged: essay-7." in out and "AI share: not identifiable" in out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "enough for --fpr 0.02"),
        ({"fpr": 5}, "Write 5% as 0.05"),
        ({"out": "scores.XLSX"}, "Name it scores.csv"),
        ({"report": "findings.pdf"}, "Name it findings.html"),
    ],
)
def test_a_usage_error_names_its_fix(known, options, message):
    with pytest.raises(ArenaError, match=message):
        arena.detect(known["ai"], human=known["human"][:60], **options)


def test_a_function_or_a_pipeline_in_a_file_is_a_detector(known, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "from sklearn.feature_extraction.text import CountVectorizer\n"
        "from sklearn.naive_bayes import MultinomialNB\n"
        "from sklearn.pipeline import make_pipeline\n"
        "model = make_pipeline(CountVectorizer(), MultinomialNB())\n"
        "def length(texts): return [len(text) for text in texts]\n"
    )
    sample = make_texts("ai", 20, 4)
    assert arena.detect(sample, detector=f"{file}:model", **known).flagged.mean() > 0.8
    scores = arena.detect(sample, detector=f"{file}:length", human=known["human"]).score
    assert scores.tolist() == list(map(len, sample))
    with pytest.raises(ArenaError, match=r"FILE\.py:NAME"):
        arena.detect(sample, detector=str(file), **known)
