"""What a game looks like in a terminal. Every view is built from the event log."""
