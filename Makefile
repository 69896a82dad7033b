PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup programs demo lint test test-quick

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/raypruner demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Without root and apt, the tests that need one of these programs are skipped.
programs:
	@command -v bwrap >/dev/null && command -v redis-server >/dev/null || \
		{ [ "$$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; } || \
		{ apt-get update -qq && apt-get install -y -qq --no-install-recommends bubblewrap redis-server; }

test: lint programs
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-quick: lint
	$(BIN)/pytest -m "not slow"
