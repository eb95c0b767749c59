"""Identifies the weights that a model's name currently refers to."""

from pathlib import Path


def get_model_identity(name: str) -> str:
    """Return a cache key that changes when a model's directory is overwritten. A hub name is its own key.

    Args:
        name: A model's directory, or its name on the Hugging Face hub.
    """
    if not (directory := Path(name)).is_dir():
        return name
    files = {file.name: file.stat() for file in sorted(directory.iterdir()) if file.is_file()}
    return f"{directory.resolve()} {[(file, stat.st_size, stat.st_mtime_ns) for file, stat in files.items()]}"
