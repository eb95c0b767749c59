"""Detector players and their backbones."""

from arena.toolkit import make_player_loader

__getattr__ = make_player_loader(__name__)
