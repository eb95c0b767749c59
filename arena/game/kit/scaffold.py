"""`arena new`: a player's file, ready to play."""

import keyword
import re
import shlex
from pathlib import Path
from string import Template

from arena.core.errors import ArenaError, make_unknown_name_error

# Kind -> the options of `arena play` that play one.
_PLAY_WITH = {
    "detector": "--detector {}",
    "backbone": "--set detector.backbone={}",
    "evader": "--evader {}",
    "humanizer": "--evader fixed --set evader.humanizer={}",
    "researcher": "--set evader.researcher={}",
}


def write_template(kind: str, name: str) -> tuple[str, str]:
    """Write NAME.py. Return the player's name, and the command that plays it."""
    if kind not in _PLAY_WITH:
        raise make_unknown_name_error("kind of player", kind, _PLAY_WITH)
    path = Path(name.removesuffix(".py") + ".py")
    title = "".join(part[:1].upper() + part[1:] for part in re.split("[-_]", path.stem))
    if not re.fullmatch(r"[A-Za-z][\w-]*", path.stem, re.A) or keyword.iskeyword(title):
        raise ArenaError(f"A player's name is a letter, then letters, digits, '_' or '-', not '{path.stem}'.")
    if path.exists():
        raise ArenaError(f"{path} exists. Choose another name.")
    template = Path(__file__).with_name("templates").joinpath(f"{kind}.txt").read_text(encoding="utf-8")
    if re.search(rf"import .*\b{title}\b", template):
        title = f"My{title}"
    path.write_text(Template(template).substitute(Name=title), encoding="utf-8")
    player = shlex.quote(f"{path}:{title}")
    return player, f"arena play {_PLAY_WITH[kind].format(player)}"
