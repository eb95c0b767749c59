"""The result tables. Each verdict is recomputed from the counts printed beside it, on random outcomes."""

import random
import re
import shutil
import subprocess
from statistics import stdev
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from arena.analysis.cross_play import pool_cross_play, solve_zero_sum_game
from arena.analysis.summary import pool_rates
from arena.analysis.timeline import build_recovery_table
from arena.core.outcomes import EventOutcome, Rate, RewriteOutcome, RoundOutcome, StageOutcome
from arena.ui.tables import audit, build_event_table, build_scoreboard
from arena.ui.tables.games import build_cross_play_tables
from arena.ui.tables.model import escape_latex, make_table

HOSTILE_NAME = (
    r"=[a]* 50% & $x_1^2$ #{b} ~\input{c} <d|e> `f' --g" + " Ångström Łódź ą ðþ Привет 你好 😀\n\x1b[2J"
)
RANDOM_SEEDS = range(20)


def read_rows(table):
    return [dict(zip(table.columns, (cell.text for cell in row), strict=True)) for row in table.rows]


def parse_counts(text):
    """Return the counts printed in a cell, after checking that its percentage is theirs."""
    percent, count, total = re.fullmatch(r"([\d.]+)%(?: ± [\d.]+)? \((\d+)/(\d+)\)", text).groups()
    assert float(percent) == pytest.approx(100 * int(count) / int(total), abs=0.51)
    return int(count), int(total)


def parse_rate(text):
    count, total = parse_counts(text)
    return count / total


def get_expected_verdict(naive, released, adapted, fpr):
    """The rules as the manual states them."""
    if fpr > 0.15:
        return "high FPR"
    if naive < 0.5 and adapted < 0.5:
        return "weak"
    if adapted < 0.5 or adapted < 0.8 * naive:
        return "beaten"
    return "holds" if released >= 0.5 and released >= 0.8 * naive else "recovers"


def draw_rate(rng, total, low=0.2, high=1.1):
    return Rate(count=min(total, round(total * rng.uniform(low, high))), total=total)


def draw_stage(rng, total, events=()):
    fpr = draw_rate(rng, total, 0, 0.18) + sum((e.flagged for e in events if e.label == "human"), Rate())
    recall = sum((e.flagged for e in events if e.label == "ai"), Rate())
    recall = recall if recall.total else draw_rate(rng, total)
    return StageOutcome(recall=recall, fpr=fpr, matched_recall=draw_rate(rng, recall.total), events=events)


def draw_game_outcomes(rng, axes):
    for seed in range(rng.randint(1, 3)):
        for lane in ("a", "b"):
            for index in range(3):
                status = (
                    rng.choice(["contested"] * 4 + ["no contest", "evader crashed"]) if index else "baseline"
                )
                newcomers = [EventOutcome(name="new", label="human", flagged=draw_rate(rng, 20, 0, 0.3))]
                total, events = rng.randint(7, 60), newcomers * (index == 2)
                stages = {name: draw_stage(rng, total, events) for name in ("released", "adapted")}
                fields = (
                    {"attack": f"{lane}'s attack {index}", "attacker": lane, "reason": "why"} if index else {}
                )
                yield RoundOutcome(
                    lane=lane, round=index, seed=seed, status=status, axes=axes, **stages | fields
                )


@pytest.mark.parametrize("axes", [[{}], [{"dose": "1"}, {"dose": "2"}]], ids=["game", "sweep"])
def test_scoreboard_verdicts_follow_from_the_printed_counts(axes):
    verdicts = set()
    for rng in map(random.Random, RANDOM_SEEDS):
        outcomes = [outcome for point in axes for outcome in draw_game_outcomes(rng, point)]
        rows = read_rows(build_scoreboard(outcomes))
        baselines = {row["detector"]: row["adapted recall"] for row in rows if row["round"] == "0"}
        assert bool(baselines) == (axes == [{}])
        for row in rows:
            key = row["detector"], int(row["round"]), row.get("dose")
            seeds = [o for o in outcomes if (o.lane, o.round, o.axes.get("dose")) == key]
            played = [outcome for outcome in seeds if outcome.status in ("baseline", "contested")]
            verdicts.add(verdict := row["verdict"].partition(":")[0])
            assert row["attack"] == seeds[0].attack
            if not played:
                assert row["verdict"] == f"{seeds[0].status}: why"
                assert not any("%" in text for column, text in row.items() if column != "naive recall")
                continue
            matched = sum((outcome.adapted.matched_recall for outcome in played), Rate())
            assert parse_counts(row["recall at 5% FPR"]) == (matched.count, matched.total)
            assert (f"{len(played)} of {len(seeds)} seeds" in row["verdict"]) == (len(played) < len(seeds))
            if row["round"] != "0":
                naive = row.get("naive recall") or baselines[row["detector"]]
                recalls = map(parse_rate, (naive, row["released recall"], row["adapted recall"]))
                fpr = max(parse_rate(row[key]) for key in ("realised FPR", "newcomer FPR") if row.get(key))
                assert verdict == get_expected_verdict(*recalls, fpr)
    assert verdicts >= {"holds", "recovers", "beaten", "weak", "high FPR", "no contest", "evader crashed"}


def draw_stream_outcomes(rng):
    for seed in range(rng.randint(1, 2)):
        attacked = {name: Rate(count=rng.choice([0, 3, 3]), total=3) for name in ("early", "late")}
        for index in range(4):
            sizes = {("ai", "naive"): 6, ("ai", "early"): 3 * (index > 0), ("ai", "late"): 3 * (index > 2)}
            sizes["human", "students"] = 8 * (index > 1)
            stages = {}
            for stage in ("released", "adapted"):
                events = [
                    EventOutcome(
                        name=name, label=label, flagged=draw_rate(rng, size, *(0, 0.3) * (label == "human"))
                    )
                    for (label, name), size in sizes.items()
                    if size
                ]
                stages[stage] = draw_stage(rng, 40, events)
            rewrites = RewriteOutcome(attacked=attacked)
            yield RoundOutcome(
                lane="a", round=index, seed=seed, status="contested", rewrites=rewrites, **stages
            )


def test_stream_verdicts_follow_from_the_printed_counts_however_few():
    verdicts = set()
    for rng in map(random.Random, RANDOM_SEEDS[:10]):
        outcomes = list(draw_stream_outcomes(rng))
        rows = {row["event"]: row for row in read_rows(build_event_table(outcomes))}
        recovery = build_recovery_table(outcomes).set_index("event")
        students = rows["students (human)"]
        assert students["verdict"] == ("high FPR" if parse_rate(students["realised FPR"]) > 0.15 else "holds")
        for name in ("early", "late"):
            row = rows[f"{name} (AI)"]
            verdicts.add(row["verdict"].partition(":")[0])
            played = [o for o in outcomes if o.rewrites.attacked[name].count]
            if not played:
                assert row["verdict"].startswith("no contest") and "%" not in "".join(row.values())
                continue
            flagged = sum((e.flagged for o in played for e in o.adapted.events if e.name == name), Rate())
            assert parse_counts(row["adapted recall"]) == (flagged.count, flagged.total)
            assert list(recovery.loc[name, ["errors", "texts"]]) == [
                flagged.total - flagged.count,
                flagged.total,
            ]
            figures = rows["naive (AI)"]["adapted recall"], row["released recall"], row["adapted recall"]
            assert row["verdict"] == get_expected_verdict(*map(parse_rate, (*figures, row["realised FPR"])))
    assert verdicts >= {"holds", "recovers", "beaten", "no contest"}


def draw_findings(rng):
    cases = [
        ("naive", "naive"),
        ("partly AI", "half"),
        *(("attack", f"attack {index}") for index in range(4)),
    ]
    for kind, case in cases:
        for detector in ("mine", "baseline"):
            row = {
                "kind": kind,
                "case": case,
                "detector": detector,
                "curve": "",
                "cell": case,
                "x": np.nan,
                "why": "why",
            }
            row |= {"status": rng.choice(["", "", "", "no contest", "failed"]), "seeds": 1, "texts": 7}
            row |= {"humans": 50, "humans_flagged": rng.randint(0, 9), "unscored": 0, "unusual": 0}
            row["ai_share"] = 0.41 if kind == "partly AI" else np.nan
            for prefix in ("", "matched_"):
                count = rng.randint(0, 7)
                figures = {"flagged": count, "value": count / 7, "low": 0, "high": 1, "sd": np.nan}
                row |= {prefix + name: figure for name, figure in figures.items()}
            yield row


def test_audit_worst_case_is_the_lowest_printed_recall_at_the_matched_fpr(monkeypatch):
    result = SimpleNamespace(games=[SimpleNamespace(scenario={"fpr": 0.01})])
    for rng in map(random.Random, RANDOM_SEEDS):
        findings = pd.DataFrame(draw_findings(rng))
        monkeypatch.setattr(audit, "read_findings", lambda _, findings=findings: findings)
        tables = {table.name: read_rows(table) for table in audit.build_audit_summary(result)}
        assert "half (measured: 41% AI)" in {row["case"] for row in tables["caught"]}
        for worst in tables["worst-case"]:
            rows = [row for row in tables["caught"] if row["detector"] == worst["detector"]]
            attacks = {row["case"]: row for row in rows if "attack" in row["case"] and row["adapted recall"]}
            assert worst["attacks contested"].startswith(f"{len(attacks)} of 4")
            assert ("FAILED" in worst["attacks contested"]) == any("failed" in row.values() for row in rows)
            assert worst["worst attack"] in (attacks or {"unknown"})
            if attacks:
                lowest = min(parse_rate(row["recall at 1% FPR"]) for row in attacks.values())
                assert parse_rate(worst["recall at 1% FPR"]) == lowest
                assert attacks[worst["worst attack"]].items() - worst.items() == {
                    ("case", worst["worst attack"])
                }


def test_equilibrium_leaves_neither_side_a_better_strategy():
    value, rows, columns = solve_zero_sum_game(np.array([[0.9, 0.1], [0.3, 0.7]]))
    assert [value, *rows, *columns] == pytest.approx([0.5, 1 / 3, 2 / 3, 0.5, 0.5])
    for rng in map(np.random.default_rng, RANDOM_SEEDS):
        payoffs = rng.integers(0, 6, rng.integers(1, 6, 2)) / 5
        value, rows, columns = solve_zero_sum_game(payoffs)
        assert [rows.sum(), columns.sum()] == pytest.approx([1, 1])
        assert [(rows @ payoffs).min(), (payoffs @ columns).max()] == pytest.approx([value, value])


def test_cross_play_ranks_by_matched_recall_and_skips_moves_that_a_detector_lacks():
    recalls = {("a", 0): 10, ("a", 1): 9, ("a", 2): 1, ("a", 3): 0, ("b", 0): 10, ("b", 1): 3, ("b", 2): 7}
    payoff = pd.DataFrame(
        {"detector": lane, "move": f"m{index}", "attack": f"x{index}", "move_round": index, "attacker": "a"}
        | {"seed": 0, "ai_texts": 10, "ai_flagged": 10 - count, "matched_recall": count / 10}
        | {"human_texts": 10, "humans_flagged": 1}
        for (lane, index), count in recalls.items()
    )
    result = SimpleNamespace(games=[SimpleNamespace(axes={})], payoff=payoff, round_outcomes=[])
    worst_cases, equilibrium = map(read_rows, build_cross_play_tables(result))
    assert [(row["worst attack"][:2], row["recall at 5% FPR"]) for row in worst_cases] == [
        ("x2", "10% (1/10)"),
        ("x1", "30% (3/10)"),
    ]
    assert [row["weight"] for row in equilibrium if row["side"] == "attack"] == ["50%", "50%"]
    assert equilibrium[-1]["recall at 5% FPR"] == "50.0%"


def test_export_has_mean_spread_and_counts_and_no_formula(tmp_path):
    estimate = pool_rates([Rate(count=2, total=7), Rate(count=4, total=7)])
    make_table("games", [{"name": "=1+1", "recall": estimate}]).save(tmp_path)
    [row] = pd.read_csv(tmp_path / "games.csv").to_dict("records")
    assert (row["name"], row["recall count"], row["recall total"]) == ("'=1+1", 6, 14)
    assert [row["recall"], row["recall sd"]] == pytest.approx([3 / 7, stdev([2 / 7, 4 / 7])], abs=1e-6)
    assert (row["recall low"], row["recall high"]) == pytest.approx(Rate(count=3, total=7).interval, abs=1e-6)
    assert r"43\% $\pm$ 20 (6/14) \\" in (tmp_path / "games.tex").read_text()
    assert escape_latex("-2.0 [-8.3, +4.4] gpt-4") == "$-$2.0 {[}$-$8.3, +4.4] gpt-4"
    assert escape_latex(r"[a]_\&é") == r"{[}a]\_\textbackslash{}\&é"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_any_character(tmp_path):
    characters = "".join(map(chr, [*range(0x250), *range(0x2000, 0x2070)]))
    rows = [{HOSTILE_NAME: text} for text in (HOSTILE_NAME, "[2pt]", "*", characters)]
    make_table("audit/attacks", rows, detector=HOSTILE_NAME).save(tmp_path)
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{attacks}\end{document}"
    (tmp_path / "paper.tex").write_text(document)
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    status = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120).returncode
    assert status == 0, (tmp_path / "paper.log").read_text(errors="replace")[-800:]


def test_cross_play_lists_a_move_once_if_every_lane_faced_it():
    payoff = pd.DataFrame(
        {"detector": detector, "move": f"{attacker}/round-1", "attacker": attacker, "matched_recall": recall}
        | {"seed": 0, "attack": "swap", "move_round": 1, "ai_texts": 10, "ai_flagged": 5}
        | {"human_texts": 10, "humans_flagged": 1}
        for detector, recall in (("a", 0.2), ("b", 0.6))
        for attacker in "ab"
    )
    result = SimpleNamespace(games=[SimpleNamespace(axes={})], payoff=payoff, round_outcomes=[])
    assert pool_cross_play(result).matrix.to_dict() == {"swap, round 1, against a, b": {"a": 0.2, "b": 0.6}}
