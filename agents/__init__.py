"""Evader players: the autoresearch loop and its researchers."""

from arena.toolkit import make_player_loader

__getattr__ = make_player_loader(__name__)
