PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/python -m pip install --quiet -c constraints.txt
# Two processes with a thread each get more out of two cores than one with two.
PYTEST = OMP_NUM_THREADS=1 LLAMA_ARG_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder
NEIGHBOURS = 'sentence-transformers==5.1.*' 'llama-index-llms-openai==0.7.*'

# Empty but for uv, since pip backtracks for minutes on old versions, and for hard links to the torch in .venv.
define new-venv
$(BIN)/python -m venv --clear $(1)
$(1)/bin/python -m pip install --quiet uv
cp -Rl .venv/lib/*/site-packages/*torch* $(1)/lib/*/site-packages/
endef

.PHONY: demo test test-fast test-oldest test-wheel lint

demo: .venv/demo-ready
	$(BIN)/python examples/demo.py

test: .venv/dev-ready
	$(PYTEST)

test-fast: .venv/dev-ready
	$(PYTEST) -m "not model"

# The tests, with each dependency but torch at its lower bound.
test-oldest: .venv-oldest/ready
	.venv-oldest/bin/python -m pytest $(TESTS)

# The wheel, installed as a user would, beside packages that RAG apps often have.
test-wheel: .venv/dev-ready
	$(call new-venv,.venv-wheel)
	rm -rf build
	.venv-wheel/bin/uv build --quiet --wheel --out-dir .venv-wheel/dist
	.venv-wheel/bin/uv pip install --quiet --python .venv-wheel "$$(echo .venv-wheel/dist/*.whl)[serve]" $(NEIGHBOURS)
	.venv-wheel/bin/python -I tests/readme_check.py
	RAG_ATTRIB_COMMAND=$(CURDIR)/.venv-wheel/bin/rag-attrib $(BIN)/python -m pytest tests/serve/test_running.py -k installed_command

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

.venv-oldest/ready: pyproject.toml | .venv/dev-ready
	$(call new-venv,.venv-oldest)
	grep -o '"[a-z][^"]*>=[^"]*' pyproject.toml | sed -e 's/"//; s/\[.*\]//; s/>=/==/' -e '/^torch=/d; /^setuptools=/d' > $(@D)/bounds.txt
	.venv-oldest/bin/uv pip install --quiet --python .venv-oldest -c $(@D)/bounds.txt -e '.[test]'
	touch $@
