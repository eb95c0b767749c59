# `make test` installs these tools into .venv. Then run `.venv/bin/pre-commit install`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types_or: [python, pyi]
      - id: import-layers
        name: import layers
        entry: .venv/bin/lint-imports --no-cache
        language: system
        types: [python]
        pass_filenames: false
