"""Trained models, stored once for a run or a sweep under the hash of their settings and training data."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from arena.core.errors import ArenaError
from arena.core.files import create_empty_directory, get_temporary_path, read_json, write_json
from arena.core.players.detector import Detector
from arena.eval.release import Release

_POINTER_NAME = "stored-model.json"
_POINTER_TARGET = re.compile(r"(\.\./)+models/[0-9a-f]+")


class ModelStore:
    """`RUN/models/HASH/` holds the weights, and each lane's `models/NAME/` points there.

    Attributes:
        first_releases: Round 0's releases with their cached scores, which the games of one process share.
    """

    def __init__(self, run_directory: Path) -> None:
        self._directory = run_directory / "models"
        self.first_releases: dict[str, Release] = {}

    def load_or_train(self, model_hash: str, detector: Detector, train: Callable[[], object]) -> None:
        """Load the model into `detector`, or else `train` and save it. Other processes wait for that."""
        directory = self._directory / model_hash
        self._directory.mkdir(exist_ok=True)
        with FileLock(self._directory / f".{model_hash}.lock"):
            if any(directory.glob("*")):
                detector.load(directory)
                return
            train()
            detector.save(temporary_directory := create_empty_directory(get_temporary_path(directory)))
            temporary_directory.replace(directory)

    def write_pointer(self, model_directory: Path, model_hash: str) -> None:
        """Make a lane's `model_directory` refer to the stored model, if its detector saved any file."""
        if any((target := self._directory / model_hash).glob("*")):
            path = Path(os.path.relpath(target, model_directory)).as_posix()
            write_json(model_directory / _POINTER_NAME, {"path": path})


def find_weights(model_directory: Path) -> Path | None:
    """Return the directory with the weights of a lane's `model_directory`, or None if none were saved."""
    if (pointer := model_directory / _POINTER_NAME).exists():
        if not _POINTER_TARGET.fullmatch(path := str(read_json(pointer).get("path"))):
            raise ArenaError(f"{pointer} is damaged: it does not point into the run's models/.")
        model_directory = (model_directory / path).resolve()
    # Formats 1 and 2 kept the weights in the lane's directory itself.
    return model_directory if any(model_directory.glob("[!.]*")) else None
