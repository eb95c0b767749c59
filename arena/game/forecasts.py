"""What a game could use of paid services and of the disk, estimated before it starts."""

from dataclasses import replace

from arena.core.meter import Forecast

from .engine import Game


def forecast_game(game: Game, search_only: bool = False) -> list[Forecast]:
    """Return the most that `game` could use of each service. `search_only` counts one round's turns."""
    rules, referee, workload = game.scenario, game.referee, game.referee.estimate_workload()
    if search_only:
        rules, workload = (
            rules.model_copy(update={"rounds": min(1, rules.rounds)}),
            replace(workload, texts=0),
        )
    turn_forecasts = referee.evader.forecast(workload) + referee.gate.forecast(
        2 * workload.texts, workload.tokens
    )
    query_count = rules.budget.queries
    query_count += workload.texts * rules.budget.text_queries if referee.evader.queries_each_text else 0
    round_counts = {name: rules.get_last_round(name) for name in game.lanes}
    turn_counts = {
        name: sum(rules.get_attacker(name, index) == name for index in range(1, count + 1))
        for name, count in round_counts.items()
    }
    total_turns, forecasts = sum(turn_counts.values()), []
    for name, lane in game.lanes.items():
        # Each new model scores its texts again, and one that observes also answers the honest writers.
        model_count = 1 + 2 * round_counts[name] if lane.adapts or lane.capabilities.fit else 1
        text_count = 0 if search_only else model_count * referee.count_scored_texts(round_counts[name])
        text_count += turn_counts[name] * query_count * (1 + lane.capabilities.observe)
        if rules.cross_play and not search_only:
            text_count += (total_turns - round_counts[name]) * referee.count_test_pairs()
        forecasts += lane.prototype.forecast(text_count, workload.tokens)
    return [
        *forecasts,
        *turn_forecasts * total_turns,
        *rules.opening.forecast(2 * workload.texts, workload.tokens),
    ]


def estimate_model_megabytes(game: Game) -> tuple[float, float]:
    """Return the size of round 0's models, which a sweep's games can share, and that of the later ones."""
    rules, first_size, later_size = game.scenario, 0.0, 0.0
    for name, lane in game.lanes.items():
        if rules.save_models and lane.capabilities.is_storable:
            rounds, size = rules.get_last_round(name), lane.capabilities.saved_megabytes
            retrains = rules.reveal and lane.capabilities.fit and "ai" in lane.capabilities.labels
            first_size += size
            later_size += size * (rounds * lane.adapts + max(0, rounds - 1) * retrains)
    return first_size, later_size
