PYTHON ?= python3
BIN := .venv/bin

# Or every process that a test or a benchmark starts would compile the package afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-end-to-end test-statistical lint benchmark

demo: .venv/installed
	$(BIN)/palm-dist demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m "not statistical and not end_to_end"

test-end-to-end: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m end_to_end

test-statistical: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m statistical

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks $(CASES)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
