"""For plug-ins: opening a stored run."""

from arena.runs.stored_lane import RunPath as RunPath, StoredLane as StoredLane
from arena.runs.trials import (
    GATE_PASSED as GATE_PASSED,
    SearchRecord as SearchRecord,
    SentenceScore as SentenceScore,
    TextRecord as TextRecord,
    TrialRecord as TrialRecord,
    read_searches as read_searches,
)
from arena.runs.turn_client import (
    get_socket_directory as get_socket_directory,
    get_socket_path as get_socket_path,
)
