"""The result tables of a run, as plain data. The terminal and the page render the same ones."""

from arena.analysis.summary import read_outcomes
from arena.runs.result import RunResult

from . import audit, games, tournament
from .games import build_event_table, build_scoreboard
from .model import Cell, Table

__all__ = ["Cell", "Table", "build_event_table", "build_scoreboard", "build_summary_tables", "build_tables"]


def build_summary_tables(result: RunResult, unit: str = "document") -> list[Table]:
    """Return the main tables of a run of any kind, as far as it has been played."""
    outcomes = read_outcomes(result, unit)
    if result.kind == "audit":
        tables = audit.build_audit_summary(result)
    elif result.kind == "tournament":
        tables = tournament.build_ranking_tables(result)
    elif games.is_pooled_stream(result) and unit == "document":
        tables = [build_event_table(outcomes), games.build_share_table(outcomes)]
    else:
        tables = [build_scoreboard(outcomes), games.build_share_table(outcomes)]
        tables += games.build_cross_play_tables(result) if unit == "document" else []
    return [table for table in tables if table.rows]


def build_further_tables(result: RunResult, unit: str = "document") -> list[Table]:
    """Return the tables that follow `build_summary_tables` on the page."""
    tables = (
        audit.build_audit_details(result) if result.kind == "audit" else games.build_details(result, unit)
    )
    return [table for table in tables if table.rows]


def build_tables(result: RunResult, unit: str = "document") -> list[Table]:
    return build_summary_tables(result, unit) + build_further_tables(result, unit)
