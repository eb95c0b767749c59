"""The default game's evader: it switches attacks when its texts are flagged."""

from dataclasses import dataclass

from arena import ArenaError, Census, Evader, Move, Spec, Turn, Workload
from arena.spending import Forecast
from arena.toolkit import EvaderSpec, Fraction, build

from .autoresearch import Autoresearch


@dataclass
class Escalate(Autoresearch):
    """Plays as `autoresearch` until its texts are caught, and then turns to per-text attacks.

    Args:
        then: Its later stages, each a list of evaders that play at once. One that the corpus cannot play
            is skipped.
        caught: The share of its last round's texts flagged at which it advances a stage.
        researcher, target, validation, confirmation, brief: As for `autoresearch`.
    """

    then: tuple[tuple[EvaderSpec, ...], ...] = ((Spec("best-of-n"), Spec("greedy")), (Spec("dilute"),))
    caught: Fraction = 0.4

    queries_each_text = True

    def move(self, turn: Turn) -> Move:
        stages = [specs for stage in self.then if (specs := [s for s in stage if _can_play(s, turn.census)])]
        names = ["a reusable trick", *(" and ".join(spec.label for spec in specs) for specs in stages)]
        level = turn.memory.get("level", 0)
        can_escalate = turn.round > 1 and level < len(stages)
        if can_escalate and (flagged := turn.feedback(turn.round - 1).flagged) >= self.caught:
            level = turn.memory["level"] = level + 1
            turn.report(
                "reflection", text=f"{flagged:.0%} of its texts were caught, so it turns to {names[level]}."
            )
        turn.report("strategy", text=names[level])
        if not level:
            return super().move(turn)
        evader: Evader = build("evader", Spec("compose", evaders=stages[level - 1]), self.seed)
        return evader.move(turn.inner(str(level)))

    def forecast(self, workload: Workload) -> list[Forecast]:
        forecasts = [build("evader", spec).forecast(workload) for stage in self.then for spec in stage]
        return sum(forecasts, super().forecast(workload))


def _can_play(spec: Spec, census: Census) -> bool:
    try:
        build("evader", spec).opening(census)
    except ArenaError:
        return False
    return True
