PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test test-long lint
demo: .venv/installed
	$(BIN)/morrow demo

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

test-long: .venv/installed-dev
	$(BIN)/pytest -m long -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt torch==2.13.0 -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt torch==2.13.0 -e ".[dev,dask,servers]"
	$(BIN)/python -m compileall -q morrow
	touch $@ .venv/installed
