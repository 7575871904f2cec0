# The tools come from the `lint` extra, so that a commit and .ci/run are checked by the same versions.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi, jupyter]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi, jupyter, markdown]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^(jaxdet/|pyproject\.toml)
        pass_filenames: false
      - id: import-layers
        name: import layers
        entry: lint-imports
        language: system
        files: ^(jaxdet/|pyproject\.toml)
        pass_filenames: false
