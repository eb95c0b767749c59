"""Sweeps: grids of games over axes and seeds. Each cell is an ordinary run in `cells/`."""
