"""`arena check`: does a player keep its contract?"""

import traceback
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from arena.core.context import use_context
from arena.core.errors import ArenaError, Halt, make_unknown_name_error
from arena.core.meter import Meter, parse_caps
from arena.core.players.object_adapters import ObjectRegistrar, scope_object_players
from arena.core.players.plugin_files import WrongKindError
from arena.core.players.plugin_ref import (
    KINDS,
    PluginRef,
    get_default_player,
    get_entry_points,
    is_plugin_frame,
)
from arena.core.players.registry import Spec, inline_strategy_file, load_player_class, resolve_spec
from arena.core.settings import set_dotted_key, validate, validate_dotted_settings
from arena.data.load import load_corpus
from arena.data.table import ReadOptions

from .detector_checks import Check, DetectorChecks, NotApplicable, Sample
from .evader_checks import EvaderChecks, HumanizerChecks

_SAMPLE_SIZE = 160


class CheckFailed(AssertionError):
    """An AssertionError, so that a bare `arena.check(player)` is a test."""


@scope_object_players()
def check(
    player: Any,
    *,
    kind: str | None = None,
    settings: Mapping[str, Any] | None = None,
    corpus: str | pd.DataFrame = "starter",
    on_result: Callable[[str, str, str], None] = lambda name, outcome, detail: None,
) -> pd.DataFrame:
    """Check that a player keeps its contract. In pytest, one call is a whole test.

    Args:
        player: As for `play`.
        kind: Such as "detector". It is needed only for a function.
        settings: The player's; `read.*` for the corpus; and the caps on spending, if it is paid for.
        corpus: Whose texts to check it on.
        on_result: Called with each check's name, outcome and detail.

    Returns:
        A row for each check: `check`, `outcome` and `detail`.

    Raises:
        AssertionError: If any check fails.
    """
    player_settings = dict(settings or {})
    caps = parse_caps(
        {key: player_settings.pop(key) for key in list(player_settings) if key.startswith("budget.")}
    )
    read_settings = {
        key[5:]: player_settings.pop(key) for key in list(player_settings) if key.startswith("read.")
    }
    reading = validate_dotted_settings(ReadOptions, read_settings, "read")
    tree = {"player": ObjectRegistrar().as_data(player)}
    for key, value in player_settings.items():
        set_dotted_key(tree, f"player.{key}", value)
    spec = inline_strategy_file(validate(Spec, tree["player"], "the player"))
    kind = kind or _infer_kind(spec.name)
    if kind not in KINDS:
        raise make_unknown_name_error("kind of player", kind, KINDS)
    spec = resolve_spec(kind, spec)
    is_default_corpus = isinstance(corpus, str) and corpus == "starter" and not read_settings
    sample = _get_starter_sample() if is_default_corpus else _draw_sample(corpus, reading)
    suite = _list_checks(kind, spec, sample)
    rows: list[tuple[str, str, str]] = []
    with use_context(meter=Meter(caps.usd, caps.tokens)):
        for name, test in suite.items():
            outcome, detail = _run_check(test)
            if outcome == "failed" and (outcome, detail) in [row[1:] for row in rows]:
                detail = "as above"
            rows.append((name, outcome, detail))
            on_result(*rows[-1])
    if failures := [f"{name}: {detail}" for name, outcome, detail in rows if outcome == "failed"]:
        raise CheckFailed(f"The {kind} '{spec.label}' failed. {' '.join(failures)}")
    return pd.DataFrame(rows, columns=["check", "outcome", "detail"])


def _list_checks(kind: str, spec: Spec, sample: Sample) -> dict[str, Check]:
    """Backbones and researchers are checked inside the built-ins that use them."""
    if getattr(load_player_class(kind, spec.name), "waits_for_client", False):
        raise ArenaError(f"The {kind} '{spec.label}' waits for an agent, so `arena check` cannot play it.")
    if kind == "humanizer":
        return HumanizerChecks(spec, sample).list_checks()
    if kind in ("detector", "backbone"):
        return DetectorChecks(
            spec
            if kind == "detector"
            else Spec(get_default_player("backbone-host"), backbone=spec.model_dump()),
            sample,
        ).list_checks()
    loop = Spec(get_default_player("evader"), researcher=spec.model_dump(), target=1)
    return EvaderChecks(spec if kind == "evader" else loop, sample).list_checks()


def _run_check(test: Check) -> tuple[str, str]:
    try:
        problem = test()
    except NotApplicable as reason:
        return "not applicable", str(reason)
    except Halt:
        raise
    except Exception as error:
        problem = str(error) if isinstance(error, ArenaError) else _format_error(error)
    return ("failed", problem) if problem else ("passed", "")


def _format_error(error: Exception) -> str:
    """Return `error` with the last line of a plug-in file that it passed through."""
    frames = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_plugin_frame(frame)
    ]
    return f"{type(error).__name__}: {error}{''.join(frames[-1:])}"


def _infer_kind(name: str) -> str:
    if PluginRef.parse(name).source not in ("file", "object"):
        kinds = [kind for kind in KINDS if name in get_entry_points(kind)][:1]
        if not kinds:
            raise make_unknown_name_error(
                "player", name, [known for kind in KINDS for known in get_entry_points(kind)]
            )
    else:
        kinds, errors = [], []
        for kind in KINDS:
            try:
                load_player_class(kind, name)
                kinds.append(kind)
            except ArenaError as error:
                errors.append(error)
        if not kinds:
            # The error of the kind that the file does define says most.
            raise min(errors, key=lambda error: isinstance(error, WrongKindError))
    if len(kinds) > 1:
        raise ArenaError(
            f"'{name}' has players of several kinds. Say which to check, with --kind {' or '.join(kinds)}."
        )
    return kinds[0]


def _draw_sample(source: str | pd.DataFrame, reading: ReadOptions) -> Sample:
    corpus = load_corpus(source, reading=reading).drop_duplicates("text").sample(frac=1, random_state=0)
    ai = corpus[corpus.label == "ai"].drop_duplicates("group")[:_SAMPLE_SIZE]
    human = corpus[(corpus.label == "human")].sort_values(
        "group", key=lambda g: g.isin(ai.group), kind="stable"
    )
    if min(len(ai), len(human)) < _SAMPLE_SIZE:
        raise ArenaError(
            f"The checks need {_SAMPLE_SIZE} human texts, and {_SAMPLE_SIZE} AI texts of different groups."
        )
    return Sample(list(human.text[:_SAMPLE_SIZE]), list(ai.text), corpus.reset_index(drop=True))


@cache
def _get_starter_sample() -> Sample:
    return _draw_sample("starter", ReadOptions())
