"""What every layer shares: player contracts, moves, settings, errors, seeds, events and the meter."""
