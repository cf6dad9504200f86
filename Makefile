PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet -c constraints.txt

.PHONY: demo test test-fast lint

demo: .venv/demo-ready
	$(BIN)/python examples/chain.py

test: .venv/dev-ready
	$(BIN)/python -m pytest

test-fast: .venv/dev-ready
	$(BIN)/python -m pytest -m "not model"

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv

.venv/demo-ready: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[langchain]'
	touch $@

.venv/dev-ready: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	touch $@
