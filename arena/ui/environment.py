"""`arena.make_env()`: the external evader's turns, with Gymnasium's `reset()` and `step()`."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import pandas as pd

from arena.core.errors import ArenaError
from arena.game.api import play
from arena.runs.turn_client import NoTurnWaiting, TurnReply, send_command

_POLL_INTERVAL = 0.05  # seconds


class Environment:
    """A game whose evader is the caller. An episode is one game, which runs in a background thread.

    Attributes:
        run_directory: The current episode's run.
        results: What `play` returned, once the episode has terminated.
    """

    def __init__(self, scenario: str | Path, options: dict[str, Any]) -> None:
        self._scenario, self._options = scenario, {"evader": "external"} | options
        default_directory = Path("runs", f"{Path(scenario).stem}-{datetime.now():%Y%m%d-%H%M%S-%f}")
        self._first_directory = self.run_directory = Path(options.get("out") or default_directory)
        self.results: pd.DataFrame | None = None
        self._game: Future[pd.DataFrame] | None = None
        self._episode_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        """Start a game, and return its first brief as text and as data.

        Args:
            seed: Replaces the scenario's.
            options: Replace those of `make_env`. Without `out`, episode N plays in the directory `OUT-N`.
        """
        self.close()
        self._episode_count += 1
        first, suffix = self._first_directory, f"-{self._episode_count}" if self._episode_count > 1 else ""
        arguments = self._options | {"out": first.with_name(first.name + suffix)} | dict(options or {})
        arguments |= {} if seed is None else {"seed": seed}
        self.run_directory, self.results = Path(arguments["out"]), None
        if (self.run_directory / "run.json").exists():  # its waiting turn would belong to another game
            raise ArenaError(f"{self.run_directory} already holds a run. Choose another `out`.")
        self._game = Future()
        threading.Thread(target=_play_game, args=(self._game, self._scenario, arguments), daemon=True).start()
        if not (brief := self._wait_for_turn()):
            raise ArenaError("The game finished without a turn for the evader 'external'.")
        return brief.text, brief.data

    def step(self, action: str | Mapping[str, Any]) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """Run one command. An invalid one raises `ArenaError`, and costs nothing.

        Args:
            action: A prompt, or a mapping with one of the keys `prompt`, `rules` or `python` (a trial of that
                source text), `score` (a list of texts) or `submit` (a trial's index), and optionally `note`.

        Returns:
            The observation, reward, terminated, truncated and info. The observation is the reply as text, or
            after `submit` the next turn's brief. The reward is a trial's mean P(human), and otherwise 0. The
            episode terminates with the game, and is never truncated. The info is the reply as data, which
            after `submit` has the next brief's under `next_turn`.
        """
        if self._game is None or self.results is not None:
            raise ArenaError("No game is in progress. Call reset() first.")
        command, arguments = _parse_action(action)
        try:
            reply = send_command(self.run_directory, command, **arguments)
        except NoTurnWaiting:
            self._wait_for_turn()  # raises the error that stopped the game
            raise
        if command != "submit":
            return reply.text, reply.data["p_human"] if command == "trial" else 0.0, False, False, reply.data
        brief = self._wait_for_turn()
        info = reply.data | {"next_turn": brief and brief.data}
        return (brief or reply).text, 0.0, brief is None, False, info

    def close(self) -> None:
        """Stop the game at its waiting turn. `arena resume` can continue it."""
        while self._game and not self._game.done():
            with suppress(NoTurnWaiting):
                send_command(self.run_directory, "stop")
            wait([self._game], _POLL_INTERVAL)
        self._game = None

    def _wait_for_turn(self) -> TurnReply | None:
        """Return the next brief, or None once the game has finished."""
        assert self._game
        while not wait([self._game], _POLL_INTERVAL).done:
            with suppress(NoTurnWaiting):
                return send_command(self.run_directory, "brief")
        self.results = self._game.result()
        return None


def make_env(scenario: str | Path = "quickstart", **options: Any) -> Environment:
    """Return an environment in which the caller plays the evader's turns.

    Args:
        scenario: As for `play`.
        **options: The other arguments of `play`. `evader` is `external` by default.

    Example:
        with arena.make_env(detectors=["supervised"], rounds=1) as env:
            brief, info = env.reset()
            text, reward, terminated, truncated, info = env.step({"rules": '{"crucial": "key"}'})
            env.step({"submit": info["trial"]})
    """
    return Environment(scenario, options)


def _play_game(game: Future[pd.DataFrame], scenario: str | Path, arguments: dict[str, Any]) -> None:
    try:
        game.set_result(play(scenario, **arguments))
    except BaseException as error:
        game.set_exception(error)


def _parse_action(action: str | Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the command and the arguments that `action` stands for."""
    fields = dict(action) if isinstance(action, Mapping) else {"prompt": action}
    note = fields.pop("note", "")
    match list(fields.items()):
        case [("prompt" | "rules" | "python" as kind, str(body))]:
            return "trial", {"kind": kind, "body": body, "note": note}
        case [("score", list(texts) | tuple(texts))]:
            return "score", {"texts": texts}
        case [("submit", index)]:
            return "submit", {"trial": index, "note": note}
    raise ArenaError(
        "An action has one key of: prompt, rules or python (a string), score (a list), submit (an index)."
    )
