"""Modules that run inside the sandbox. They import the standard library only."""
