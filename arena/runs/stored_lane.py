"""A lane of a stored run, whose detector or moves can play again."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from arena.core.errors import ArenaError, make_unknown_name_error
from arena.core.events import GameStarted
from arena.core.players.detector import Detector
from arena.core.players.move import Move
from arena.core.players.plugin_ref import resolve_path
from arena.core.players.registry import Spec, build
from arena.core.settings import validate

from .corpus import find_texts_in_splits
from .model_store import find_weights
from .run import Run
from .trust import require_trust

RunPath = Annotated[str, AfterValidator(lambda path: str(resolve_path(path)))]


@dataclass(frozen=True)
class StoredLane:
    """`subdirectory` is the round or the model that the path named, relative to the lane."""

    run: Run
    name: str
    subdirectory: Path = Path()

    @classmethod
    def locate(cls, location: str) -> StoredLane:
        """`location` is a run with one lane, `RUN/lanes/LANE`, or a directory inside that."""
        path = Path(location)
        root = next((parent for parent in (path, *path.parents) if (parent / "run.json").is_file()), path)
        run = Run(root)
        if not (lanes := run.manifest.scenario.get("detectors")):
            raise ArenaError(f"{root} is a sweep. Name one of its games, such as {root / 'cells/0000'}.")
        run.require_no_symlinks()
        match path.relative_to(root).parts:
            case ("lanes", lane, *rest) if lane in lanes:
                return cls(run, lane, Path(*rest))
            case ("lanes", lane, *_):
                raise make_unknown_name_error("lane", lane, lanes)
        if len(lanes) > 1:
            raise ArenaError(f"{root} has the lanes {', '.join(lanes)}. Name one, as {root / 'lanes'}/LANE.")
        return cls(run, next(iter(lanes)), path.relative_to(root))

    def find_model(self) -> Path:
        """Return the model directory that the path named, or else the lane's last."""
        lane_directory = self.run.get_lane_directory(self.name)
        models = sorted(
            filter(find_weights, (lane_directory / "models").glob("labels-*")),
            key=lambda model: [int(part) for part in model.name.split("-") if part.isdecimal()],
        )
        if not models:
            raise ArenaError(
                f"The lane '{self.name}' of {self.run.directory} saved no model. That takes a detector "
                "with save() and load(), and save_models=true."
            )
        if self.subdirectory.parts and lane_directory / self.subdirectory not in models:
            raise ArenaError(f"Name the lane {lane_directory}, or one of the directories in its models/.")
        return lane_directory / self.subdirectory if self.subdirectory.parts else models[-1]

    def load_detector(self, trust: bool, trust_setting: str) -> Detector:
        """Return the trained detector. Unless `trust` is set, it may name no plug-in file or service."""
        settings = self.run.manifest.scenario["detectors"][self.name]
        require_trust(settings, trust, trust_setting)
        detector: Detector = build("detector", validate(Spec, settings, f"the lane '{self.name}'"))
        detector.load(find_weights(model := self.find_model()) or model)
        return detector

    def load_moves(self, trust: bool, trust_setting: str) -> dict[int, Move]:
        """Return by round the moves that the lane faced, or only that of the round that the path named."""
        saved: dict[int, Any] = {}
        for round_index in range(1, self.run.manifest.scenario["rounds"] + 1):
            is_selected = self.subdirectory.name in ("", f"round-{round_index}")
            if is_selected and (attacker := self.run.find_attacker(self.name, round_index)):
                saved[round_index] = self.run.read_move_data(attacker, round_index)
        if not saved:
            raise ArenaError(f"The lane '{self.name}' of {self.run.directory} has no move.")
        require_trust(list(saved.values()), trust, trust_setting)
        return {index: validate(Move, data, str(self.run.directory)) for index, data in saved.items()}

    def load_opening(self) -> Move:
        """Return the selection of round 0's texts."""
        start = next((event for event in self.run.read_events() if isinstance(event, GameStarted)), None)
        opening = (start and start.opening) or {}
        return validate(Move, {side: opening.get(side, {}) for side in ("human", "ai")}, "the opening")

    def find_texts_in_splits(self, part_names: Collection[str], texts: Sequence[str]) -> set[str]:
        """Return those of `texts` that the run had in the parts `part_names`, such as "train"."""
        return find_texts_in_splits(self.run, part_names, texts)
