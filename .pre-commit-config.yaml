# The quick part of `make lint`, with the same tools from .venv. `make hooks` installs them.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude --fix
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi]
      - id: cython-lint
        name: cython-lint
        # It looks for pycodestyle on the PATH.
        entry: env PATH=.venv/bin cython-lint
        language: system
        types: [cython]
      - id: lint-imports
        name: imports go one way
        entry: .venv/bin/lint-imports --no-cache
        language: system
        files: ^(src/|pyproject\.toml$)
        pass_filenames: false
