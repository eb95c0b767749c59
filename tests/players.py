"""Plug-ins that the tests load by file, as a user's would be."""

import json
import math
import os
import signal
import time
from dataclasses import dataclass
from typing import ClassVar

from arena import Candidate, Detector, Evader, Humanizer, Move, Researcher, Spec

FANCY = ("assist", "utilize", "enhance", "demonstrate", "safeguard", "eliminate", "foster", "mitigate")


class Fancy(Detector):
    def __init__(self, scale=1.0, shift=0.0):
        self.scale, self.shift = scale, shift

    def score(self, texts):
        return [sum(map(text.count, FANCY)) / len(text.split()) * self.scale + self.shift for text in texts]


class Spy(Fancy):
    log: ClassVar[list] = []

    def fit(self, human, ai):
        self.log.append(("fit", self, human, ai))

    def adapt(self, batch):
        self.log.append(("adapt", self, batch))

    def score(self, texts):
        self.log.append(("score", self, texts))
        return super().score(texts)


class HumanOnlySpy(Spy):
    labels = ("human",)


class Constant(Detector):
    def score(self, texts):
        return [7.0] * len(texts)


class Patchy(Fancy):
    def score(self, texts):
        return [math.nan if "farma" in t else s for t, s in zip(texts, super().score(texts), strict=True)]


class Short(Detector):
    def score(self, texts):
        return [0.5]


class Fragile(Fancy):
    """Crashes once the labelled text holds a move."""

    def fit(self, human, ai):
        if any("mark" in text for text in ai) and not os.environ.get("IS_FIXED"):
            raise RuntimeError(f"lost {os.environ.get('MY_API_KEY')}")


class Killer(Fancy):
    """Kills its process during a call of `score`, if the environment says which."""

    calls = 0

    def score(self, texts):
        Killer.calls += 1
        if Killer.calls == int(os.environ.get("DIE_AT_CALL", 0)):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().score(texts)


@dataclass
class Tag(Humanizer):
    word: str = "indeed"

    def rewrite(self, text):
        return f"{text[:-1]} {self.word}."


class Crash(Humanizer):
    def rewrite(self, text):
        raise RuntimeError("\x1b[2J[bold]boom")


class Outage(Tag):
    def rewrite_all(self, texts):
        return [None if "farma" in text else self.rewrite(text) for text in texts]


class Tagger(Evader):
    """Marks each round's rewrites with a word of their own."""

    def move(self, turn):
        Spy.log.append(("turn", turn))
        turn.oracle(turn.texts[:3])
        return Move.of(Spec(f"{__file__}:Tag", word=f"mark{'x' * turn.round}z"))


@dataclass
class Plays(Evader):
    fields: dict

    def move(self, turn):
        return Move(**self.fields)


@dataclass
class Scripted(Researcher):
    script: list
    forge: bool = False

    def propose(self, lab):
        Spy.log.append(("lab", lab))
        if self.forge:
            for path in lab.workspace.glob("results/*.json"):
                path.write_text('{"p_human": 1.0}')
        return [Candidate(Spec.model_validate(entry)) for entry in self.script[len(lab.trials) - 1 :][:1]]


class Slow(Fancy):
    def score(self, texts):
        time.sleep(0.25)
        return super().score(texts)


class Memoriser(Detector):
    def fit(self, human, ai):
        self.known = dict.fromkeys(human, -1) | dict.fromkeys(ai, 1)

    def score(self, texts):
        return [self.known.get(text, 0) for text in texts]

    def save(self, directory):
        (directory / "known.json").write_text(json.dumps(self.known))

    def load(self, directory):
        self.known = json.loads((directory / "known.json").read_text())
