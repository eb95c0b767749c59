"""Statistics over a `RunResult`: pooled seeds, rankings, stream timelines and comparisons."""
