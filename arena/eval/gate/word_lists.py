"""The contents of words.toml."""

import tomllib
from pathlib import Path

WORD_LISTS = tomllib.loads(Path(__file__).with_name("words.toml").read_text(encoding="utf-8"))
