"""Helpers for plug-ins: types for settings, seeds, progress, files, and building other players."""

from arena.core.arrays import Bools as Bools, Floats as Floats, Ints as Ints
from arena.core.cache import (
    compute_digest as compute_digest,
    get_cache_directory as get_cache_directory,
    get_shared_cache as get_shared_cache,
)
from arena.core.errors import (
    NEURAL as NEURAL,
    make_unknown_name_error as make_unknown_name_error,
    needs_neural_extra as needs_neural_extra,
)
from arena.core.files import read_json as read_json, write_json as write_json
from arena.core.players.player import call_preserving_order as call_preserving_order
from arena.core.players.plugin_ref import (
    OBJECT_PREFIX as OBJECT_PREFIX,
    get_entry_points as get_entry_points,
    is_file_reference as is_file_reference,
    make_player_loader as make_player_loader,
)
from arena.core.players.registry import (
    BackboneSpec as BackboneSpec,
    DetectorSpec as DetectorSpec,
    EvaderSpec as EvaderSpec,
    HumanizerSpec as HumanizerSpec,
    ResearcherSpec as ResearcherSpec,
    build as build,
)
from arena.core.progress import Progress as Progress, emit_notice as emit_notice, track as track
from arena.core.seeds import derive_seed as derive_seed
from arena.core.selection import Selection as Selection, Values as Values
from arena.core.settings import (
    Device as Device,
    Fraction as Fraction,
    ProperFraction as ProperFraction,
    Settings as Settings,
    validate as validate,
)
from arena.eval.training import train as train
from arena.runs.executor import configure_numeric_runtime as configure_numeric_runtime
