"""Kills games at seeded random points: python killing.py CORPUS DIRECTORY KILLS

Each attempt is a fork of this process, which saves it the time of importing.
"""

import os
import random
import signal
import sys
import time
from pathlib import Path

import sklearn.linear_model  # noqa: F401

import arena.game.api

SETTINGS = {"resamples": 50, "evader.researcher.probes": 300}


def run_attempt(corpus, directory, seconds=None, signal_number=signal.SIGKILL):
    """Return whether the game was killed before its end."""
    if not (child := os.fork()):
        try:
            if (directory / "run.json").exists():
                arena.resume(directory)
            else:
                arena.play(corpus=corpus, rounds=2, settings=SETTINGS, out=directory)
        except KeyboardInterrupt:
            os._exit(130)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    if seconds is not None:
        time.sleep(seconds)
        os.kill(child, signal_number)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, 130, -signal.SIGKILL), code
    return code != 0


if __name__ == "__main__":
    corpus, root, kills, games = sys.argv[1], Path(sys.argv[2]), 0, 0
    started, rng = time.monotonic(), random.Random(0)
    run_attempt(corpus, root / "unbroken")
    whole = time.monotonic() - started
    while kills < int(sys.argv[3]):
        games += 1
        while run_attempt(corpus, root / f"killed-{games}", rng.uniform(0, whole / 4)):
            kills += 1
    print(kills)
