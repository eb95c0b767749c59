"""A small made-up corpus, and helpers that several test files share."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

from arena import load_run
from arena.game.scenario import Scenario
from arena.game.scenario_loader import load_scenario_tree

ROOT = Path(__file__).parent.parent
PLAYERS = Path(__file__).with_name("players.py")
QUICK = {"resamples": 50, "evader.researcher.probes": 300}

# Pairs of a plain word and the one that the made-up LLM prefers.
STYLE = [
    ("help", "assist"),
    ("use", "utilize"),
    ("improve", "enhance"),
    ("show", "demonstrate"),
    ("protect", "safeguard"),
    ("end", "eliminate"),
    ("encourage", "foster"),
    ("ease", "mitigate"),
]
QUALITY = [("vital", "crucial"), ("broad", "comprehensive"), ("strong", "robust"), ("major", "significant")]
TOPICS = [a + b for a in ("farm", "port", "road", "mill", "dam", "mine", "park", "bank") for b in "aeiouy"]


def encode_as_letters(number):
    return "".join("abcdefghij"[int(digit)] for digit in str(number))


def generate_text(rng, group, ai):
    """Every sentence names its group, so a test can tell where any piece of text came from."""

    def choose_word(pairs):
        return rng.choice(pairs)[rng.random() < (0.85 if ai else 0.1)]

    return " ".join(
        f"We {choose_word(STYLE)} the {choose_word(QUALITY)} {rng.choice(TOPICS)} "
        f"of zq{encode_as_letters(group)} "
        f"and {choose_word(STYLE)} each {rng.choice(TOPICS)}."
        for _ in range(3)
    )


def make_corpus(groups=400, seed=0):
    rng = random.Random(seed)
    rows = [
        {
            "id": f"{label}-{group}",
            "group": f"zq{encode_as_letters(group)}",
            "label": label,
            "text": generate_text(rng, group, label == "ai"),
            "domain": ("news", "essay")[group % 2],
            "generator": ("old", "new")[group % 3 == 0] if label == "ai" else "human",
        }
        for group in range(groups)
        for label in ("human", "ai")
    ]
    return pd.DataFrame(rows)


def remove_ai_words(text):
    """What a perfect humanizer would make of the made-up LLM's text."""
    for word, fancy in STYLE:
        text = text.replace(fancy, word)
    return text


def find_group_names(texts):
    return {name for text in texts for name in re.findall(r"zq[a-j]+", text)}


def load_scenario(source, overrides):
    return Scenario.model_validate(load_scenario_tree(source, overrides))


def get_player_path(name):
    return f"{PLAYERS}:{name}"


def get_metric(results, metric, **where):
    where = {"unit": "document", "slice": "all", "stage": "adapted", "metric": metric} | where
    [found] = results.value[(results[list(where)] == pd.Series(where)).all(axis=1)]
    return found


def read_events(run, kind):
    lines = (Path(run) / "events.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if kind in (None, event["kind"])]


def get_outcomes(run):
    return load_run(run).round_outcomes


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "arena", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)


RAID_COLUMNS = [
    "id", "adv_source_id", "source_id", "model", "decoding", "repetition_penalty", "attack", "domain",
    "title", "prompt", "generation",
]  # fmt: skip


def generate_raid_rows(groups):
    """Rows shaped like RAID's, whose siblings lie far apart as they do there."""
    rng = random.Random(0)
    writers = [("human", "", ""), ("gpt4", "greedy", "no"), ("mistral", "sampling", "yes")]
    for model, decoding, penalty in writers:
        for group in range(groups):
            text, name = (
                generate_text(rng, group, model != "human").replace(". ", ".\n", 1),
                f"{model}-{group}",
            )
            attacks = {
                "none": text,
                "homoglyph": text.replace("e", "\u0435"),
                "whitespace": text.replace("e ", "e  "),
            }
            for attack, attacked in attacks.items():
                domain = ("news", "wiki")[group % 2]
                yield (
                    f"{name}-{attack}",
                    name,
                    f"s{group}",
                    model,
                    decoding,
                    penalty,
                    attack,
                    domain,
                    "",
                    "",
                    attacked,
                )
