"""For plug-ins: the cache of the gate's meaning scores, which recorded rewrites can fill."""

from arena.eval.gate.meaning import DEFAULT_MODEL as DEFAULT_MODEL, cache_scores as cache_scores
