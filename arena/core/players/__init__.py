"""Player contracts, and the registry that finds players by name."""
