"""The detectors `general` and `adaptive`."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import arena
from arena import ArenaError, Spec
from arena.core.players.registry import build
from arena.data.load import load_corpus
from arena.detectors.adaptive.ridge import FOLD_COUNT, Ridge, multiply_rows
from arena.detectors.general import model as general_model
from arena.detectors.general.features import hash_opening
from arena.eval.release import Release
from arena.eval.training import train

FIXTURES = Path(__file__).with_name("fixtures")
MARKS = {
    "pledge": lambda text: f"{text} I pledge that I have neither given nor received aid on this assignment.",
    "word count": lambda text: f"{text} Word count: {len(text.split())}",
    "page number": lambda text: f"{text} 1",
    "excerpt": lambda text: " ".join(text.split()[:25]),
}


@pytest.fixture(scope="module")
def starter():
    """Real text, with one text of each group."""
    rows = load_corpus("starter").sample(frac=1, random_state=0)
    mirrors = rows[rows.label == "ai"].drop_duplicates("group")[:1200]
    return pd.concat([mirrors, rows[(rows.label == "human") & ~rows.group.isin(mirrors.group)]])


@pytest.fixture(scope="module")
def human(starter):
    return select_texts(starter, "human")


@pytest.fixture(scope="module")
def ai(starter):
    return select_texts(starter, "ai")


def select_texts(rows, label):
    return list(rows.text[rows.label == label])


def train_release(human, ai, batch, fpr=0.05, settings=None, **options):
    detector = train(build("detector", Spec("adaptive", **settings or {})), human, ai, batch, **options)
    return Release("adaptive", detector, human, [], fpr)


def make_recipes(count):
    """Return texts of a genre that the starter corpus lacks."""
    rng = random.Random(0)
    foods = [a + b for a in ("lem", "gar", "bas", "pep", "tom", "on") for b in ("on", "lic", "il", "ato")]
    verbs, adverbs = ["stir", "chop", "simmer", "whisk", "fry"], ["gently", "overnight", "twice", "well"]
    return [
        " ".join(
            f"{rng.choice(verbs)} {rng.choice(foods)} with {rng.choice(foods)}, {rng.choice(adverbs)}."
            for _ in range(10)
        )
        for _ in range(count)
    ]


def test_general_separates_a_corpus_that_it_never_saw(human, ai):
    scores = build("detector", Spec("general")).score(human[:400] + ai[:400])
    assert roc_auc_score([0] * 400 + [1] * 400, scores) > 0.9
    assert (scores[:400] >= 0.5).mean() < 0.03
    assert general_model.WEIGHTS_PATH.stat().st_size < 5e6


@pytest.mark.parametrize("attack", ["homoglyph", "zero_width_space", "whitespace", "upper_lower"])
def test_general_ignores_case_layout_homoglyphs_and_neighbouring_texts(ai, attack):
    detector, rewrites = (
        build("detector", Spec("general")),
        build("humanizer", Spec(attack)).rewrite_all(ai[:20]),
    )
    assert list(detector.score(rewrites)) == [detector.score([text])[0] for text in ai[:20]]


@pytest.mark.parametrize("name", ["general", "adaptive"])
def test_a_training_corpus_is_scored_by_weights_that_exclude_it(name, human, ai, monkeypatch, tmp_path):
    def score_after_fit():
        detector = train(build("detector", Spec(name)), human[:60], [])
        return detector, list(detector.score(ai[:10]))

    usual_scores, arrays = score_after_fit()[1], dict(general_model._load_arrays())
    index = dict.fromkeys(map(hash_opening, human[:200]), "l2r") | {hash_opening(human[200]): "hart"}
    arrays["opening_steps"] = np.diff(sorted(index), prepend=0).astype(np.uint32)
    arrays["opening_corpora"] = np.array([list(arrays["corpora"]).index(index[key]) for key in sorted(index)])
    monkeypatch.setattr(general_model, "_load_arrays", lambda: arrays)
    assert build("detector", Spec(name)).trained_on(human[100:300]) == {human[200]}
    detector, scores = score_after_fit()
    assert scores != usual_scores
    detector.save(tmp_path)
    (loaded := build("detector", Spec(name))).load(tmp_path)
    assert list(loaded.score(ai[:10])) == scores
    assert loaded.trained_on(human[199:202]) == {human[200]}


@pytest.mark.parametrize("seed", range(3))
def test_held_out_predictions_equal_those_of_a_regression_without_the_rows(seed):
    rng = np.random.default_rng(seed)
    features = (rng.normal(size=(60, 30)) * (rng.random((60, 30)) < rng.random(30) ** 3)).astype(np.float32)
    rows, targets, groups = sparse.csr_array(features), rng.random(60), rng.permutation(60) % 25
    kernel = multiply_rows(rows, rows)
    assert kernel == pytest.approx(features @ features.T, abs=1e-4)
    ridge, columns = Ridge(kernel.copy(), 1.0, groups), np.tile(targets[:, None], FOLD_COUNT)
    by_group, by_fold = ridge.fit(columns)[1], ridge.fit(ridge.mask_folds(columns))[1]
    for row, fold in enumerate(ridge.folds):
        for predictions, kept in ((by_group, groups != groups[row]), (by_fold, ridge.folds != fold)):
            duals = np.linalg.solve(kernel[np.ix_(kept, kept)] + np.eye(kept.sum()), targets[kept])
            assert predictions[row, fold] == pytest.approx(kernel[row, kept] @ duals, abs=2e-3)


def test_the_false_positive_rate_and_recall_hold_at_every_ai_share(human, ai):
    false_flags = []
    for index, ai_count in enumerate([0, 40, 200, 360]):
        known, batch = human[700 * index :][:300], human[700 * index + 300 :][: 400 - ai_count]
        flags = train_release(known, ai[:300], batch + ai[300 : 300 + ai_count]).flag_texts(
            batch + ai[300:700]
        )
        false_flags += list(flags[: len(batch)])
        assert flags[len(batch) :].mean() > 0.85
    assert np.mean(false_flags) < 0.05 + 3 * 0.01  # standard errors, of the batch and the threshold


def test_adapting_recovers_recall_after_an_attack(human, ai):
    swaps = {" the ": " that ", " and ": " & ", " of ": " o' ", ", ": " - ", " to ": " unto "}
    attacked = ai[300:800]
    for old, new in swaps.items():
        attacked = [text.replace(old, new) for text in attacked]
    frozen, adapted = (
        train_release(human[:400], ai[:300], batch) for batch in (None, attacked[:300] + human[400:550])
    )
    naive, released = frozen.flag_texts(ai[600:800]).mean(), frozen.flag_texts(attacked[300:]).mean()
    assert released < naive - 0.1
    assert adapted.flag_texts(attacked[300:]).mean() > (naive + released) / 2
    assert adapted.flag_texts(human[600:1000]).mean() < 0.08


@pytest.mark.parametrize("side", ["known", "checked", "shared with AI"])
@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_is_no_evidence_and_hides_no_ai(human, ai, mark, side):
    known, checked, generated, unmarked = human[:400], human[400:700], ai[300:400], []
    if side == "known":
        known = list(map(MARKS[mark], known))
    else:
        checked, generated = ([MARKS[mark](text) for text in texts] for texts in (checked, generated))
    if side == "shared with AI":
        checked, unmarked = checked[:100], human[700:900]
    release = train_release(known, ai[:200], checked + generated + unmarked, 0.01)
    assert release.flag_texts(checked).mean() <= 0.04
    assert release.flag_texts(generated).mean() > (0.15 if mark == "excerpt" else 0.6)


def test_mislabelled_known_texts_are_named_and_set_no_threshold(human, ai):
    batch, known = ai[:100] + human[300:500], {"ai": ai[100:300]}
    correct = arena.detect(batch, human=human[:300], **known)
    result = arena.detect(batch, human=ai[300:315] + human[15:300], **known)
    assert result.flagged[:100].mean() >= correct.flagged[:100].mean() - 0.1  # of 100 texts, at one seed
    named = set(result.attrs["mislabelled_human"])
    assert len(named & {f"row-{index}" for index in range(1, 16)}) >= max(11, len(named) - 3)
    assert result.attrs["calibration_texts"] == 300 - len(named)


def test_known_humans_that_are_too_few_once_checked_give_the_nearest_rate(human, ai):
    summary = arena.detect(human[200:230], human=ai[:5] + human[:95], ai=ai[100:200]).attrs
    assert summary["fpr"] == 1 / (summary["calibration_texts"] + 1) > 0.01


@pytest.mark.parametrize("count", [1, 5, 100])
@pytest.mark.parametrize("has_labels", [False, True])
def test_a_file_of_only_ai_texts_is_not_taken_for_shifted_humans(human, ai, count, has_labels):
    texts = [" ".join(ai[300 + index : 600 : 100]) for index in range(count)]
    assert train_release(human[:300], ai[:200] * has_labels, texts, 0.01).flag_texts(texts).mean() > 0.8


def test_duplicates_count_once(human, ai):
    letters = [f"{' '.join(ai[400:404])} Member no. {index}" for index in range(60)]
    result = arena.detect(human[300:500] + letters, human=human[:300], ai=ai[:300])
    assert result.flagged[200:].all() and result.flagged[:200].mean() < 0.04
    assert result.attrs["ai_share_low"] == 0


def test_another_genre_is_unusual_until_ten_labels_resolve_it(human, ai):
    batch = make_recipes(80) + human[300:500] + ai[300:360]
    known = {"human": human[:300], "ai": ai[:300], "fpr": 0.03}
    result = arena.detect(batch, **known)
    assert (result.verdict[:80] == "unusual").mean() > 0.9 and result.flagged[280:].mean() > 0.7
    assert result.attrs["ai_share_low"] < 60 / 340 < 140 / 340 < result.attrs["ai_share_high"]
    group = result.attrs["unusual_groups"][0]
    assert len(group["look_at"]) == 10 and any(word in group["marks"] for word in ("stir", "gently", "chop"))
    for label, verdict in (("human", "not flagged"), ("ai", "flagged")):
        resolved = arena.detect(batch, **known | {label: known[label] + batch[:10]})
        assert (resolved.verdict[:80] == verdict).mean() > 0.8
        assert resolved.flagged[280:].mean() > 0.7 and resolved.flagged[80:280].mean() < 0.07


@pytest.mark.parametrize("ai_period", ["earlier", "later"])
def test_humans_of_a_later_period_are_not_flagged_and_hide_no_ai(starter, ai_period):
    periods = {"earlier": starter[starter.year < "1970"], "later": starter[starter.year > "1990"]}
    checked, generated = (select_texts(periods["later"], label) for label in ("human", "ai"))
    known = select_texts(periods["earlier"], "human")[:400], select_texts(periods[ai_period], "ai")[100:400]
    release = train_release(*known, checked[:400] + generated[:100], 0.01)
    assert release.flag_texts(checked[:400]).mean() < 0.05
    assert release.flag_texts(generated[:100]).mean() > 0.7


def test_a_small_file_needs_no_labelled_ai_text(human, ai):
    result = arena.detect(
        human[300:324] + [" ".join(ai[start:18:6]) for start in range(6)], human=human[:300]
    )
    assert result.flagged[24:].sum() >= 5 and result.flagged[:24].sum() <= 1
    assert 0 < result.attrs["ai_share_low"] <= 0.2 <= result.attrs["ai_share_high"]


@pytest.mark.parametrize("position", [0, 15, 30])
def test_an_ai_section_is_flagged_and_located_at_any_position(human, ai, tmp_path, position):
    def join_paragraphs(start, count, size):
        return [human[index : index + size] for index in range(start, start + count * size, size)]

    sections = [" ".join(ai[300 + index : 400 : 20]) for index in range(20)]
    hosts = join_paragraphs(1500, 40, 30)
    mixed = [
        "\n\n".join([*host[:position], section, *host[position:]])
        for host, section in zip(hosts, sections, strict=False)
    ]
    known, others = (
        [" ".join(parts) for parts in texts] for texts in (join_paragraphs(0, 150, 3), hosts[20:])
    )
    result = arena.detect(mixed + others, human=known, fpr=0.02, passages=tmp_path / "passages.csv")
    assert result.flagged[:20].mean() >= 0.8 and result.flagged[20:].mean() <= 0.1
    passages = pd.read_csv(tmp_path / "passages.csv").query("flagged")
    marked_shares = []
    for index in np.flatnonzero(result.flagged[:20]):
        is_marked, start = np.zeros(len(mixed[index]), bool), mixed[index].index(sections[index])
        for passage in passages[passages.id == result.id[index]].itertuples():
            is_marked[passage.start : passage.end] = True
        section = slice(start, start + len(sections[index]))
        marked_shares.append((np.delete(is_marked, section).mean(), is_marked[section].mean()))
    human_share, ai_share = np.mean(marked_shares, axis=0)
    assert human_share < 0.1 and ai_share > 0.7


def test_another_language_needs_known_ai_texts():
    rng, characters = random.Random(0), [chr(0x4E00 + index) for index in range(400)]

    def make_texts(count, frequent):
        return ["".join(rng.choices(characters + frequent * 8, k=90)) + "\u3002" for _ in range(count)]

    known = make_texts(150, characters[:20])
    batch = make_texts(50, characters[:20]) + make_texts(50, characters[20:40])
    result = arena.detect(batch, human=known, ai=make_texts(100, characters[20:40]))
    assert result.flagged[50:].mean() > 0.9 and result.flagged[:50].mean() < 0.07
    unlabelled = arena.detect(batch, human=known)
    assert unlabelled.attrs["withheld"] and not unlabelled.flagged.any()


@pytest.mark.parametrize(
    "batch", [["Hi"], ["The same words, " * 5] * 30, ["? " * 9, "1 " * 9, "\u4f60" * 30], None]
)
def test_degenerate_batches_get_verdicts(human, batch):
    result = arena.detect(batch or human[:120], human=human[:120])
    assert (result.verdict == "unscored").all() if batch == ["Hi"] else result.score.between(0, 1).all()


def test_degenerate_texts_train_and_score():
    detector = train(build("detector", Spec("adaptive")), [f"w{index}" for index in range(20)], [], ["", "?"])
    assert np.isfinite(detector.score(["", "a", "w1 w2"])).all() and len(detector.score([])) == 0
    with pytest.raises(ArenaError, match="20 known human texts, not 3"):
        detector.fit(["a", "b", "c"], [])


def test_neural_features_change_the_scores_and_survive_saving(tiny_encoder, tiny_llm, corpus):
    arena.check(
        Spec("adaptive", embedder=tiny_encoder, language_model=tiny_llm), kind="detector", corpus=corpus
    )
    texts = [select_texts(corpus, label) for label in ("human", "ai")]
    plain, neural = (
        train(build("detector", Spec("adaptive", embedder=model)), texts[0][:50], texts[1][:50]).score(
            texts[0][50:55]
        )
        for model in (None, tiny_encoder)
    )
    assert list(plain) != list(neural)


def test_texts_beyond_max_texts_keep_the_rate_and_a_saved_model_its_verdicts(human, ai, tmp_path):
    texts = human[:1600] + make_recipes(100)
    trained = train_release(human[:1200], ai[:300], texts[1200:], 0.1, {"max_texts": 400})
    trained.detector.save(tmp_path)
    (detector := build("detector", Spec("adaptive"))).load(tmp_path)
    loaded = Release("saved", detector, human[:1200], [], 0.1)
    assert trained.flag_texts(human[1200:1600]).mean() < 0.1 + 3 * 0.017
    assert list(loaded.score_texts(texts)) == pytest.approx(list(trained.score_texts(texts)), abs=1e-6)
    assert loaded.find_unusual(texts) == trained.find_unusual(texts)
    assert sum(map(bool, loaded.find_unusual(texts[1600:]))) > 80


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_a_model_of_an_earlier_release_scores_as_it_did(release):
    directory, detector = FIXTURES / f"adaptive-{release}", build("detector", Spec("adaptive"))
    expected = pd.read_json(directory / "scores.jsonl", lines=True)
    detector.load(directory)
    assert detector.score(list(expected.text)) == pytest.approx(list(expected.score), abs=1e-5)
    assert detector.caution(0.05) is None
    if "marks" in expected:
        assert [reason is None for reason in detector.unusual(list(expected.text), 0.5)] == list(
            expected.marks.isna()
        )


def test_a_batch_that_is_mostly_ai_does_not_erase_labels_that_general_contradicts(human):
    def rewrite(texts):
        return [
            text.replace(" the ", " that ").replace(" of ", " o' ").replace(" to ", " unto ")
            for text in texts
        ]

    known, test = (human[:250], rewrite(human[250:500])), rewrite(human[900:1100])
    frozen, adapted = (
        train_release(*known, batch) for batch in (None, rewrite(human[500:720]) + human[720:790])
    )
    assert adapted.flag_texts(test).mean() >= frozen.flag_texts(test).mean() - 0.03 > 0.7


def test_a_new_style_without_corroboration_is_unusual_until_labels_confirm_it(human, ai):
    styled = [
        text.replace(" the ", " yon ").replace(" of ", " o' ").replace(" and ", " an' ")
        for text in human[600:700]
    ]
    known, batch = (human[:300], ai[:300]), human[300:500] + styled
    unlabelled = train_release(*known, batch, 0.02)
    assert unlabelled.flag_texts(styled).mean() < 0.05
    assert np.mean([bool(reason) for reason in unlabelled.find_unusual(styled)]) > 0.7
    labelled = train_release(*known, batch, 0.02, annotator=Annotator(styled, 15))
    assert labelled.flag_texts(styled).mean() > 0.7 and labelled.flag_texts(human[300:500]).mean() < 0.06


class Annotator:
    def __init__(self, ai, left):
        self.ai, self.left, self.requests = set(ai), left, []

    def __call__(self, texts):
        self.requests += texts
        self.left -= len(texts)
        return ["ai" if text in self.ai else "human" for text in texts]


def test_labels_go_to_unusual_texts_and_apply_to_later_batches(human, ai):
    memory, recipes, known = {}, make_recipes(50), (human[:300], ai[:300])
    annotator = Annotator(recipes, 10)
    first = train_release(*known, human[300:450] + recipes[:40], memory=memory, annotator=annotator)
    assert len(annotator.requests) == 10 and set(annotator.requests) < set(recipes)
    assert first.flag_texts(recipes[:40]).all()
    later = train_release(*known, human[450:600] + recipes[40:43], memory=memory, settings={"remember": 200})
    assert later.flag_texts(recipes[40:43]).all() and later.flag_texts(human[450:600]).mean() < 0.1
    assert len(memory["texts"]) == 200
