"""The game: scenarios, the referee, the round loop, sweeps, and the conformance kit."""
