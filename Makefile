PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo lint test test-quick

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
	$(BIN)/mypy

test: lint
	$(BIN)/pytest

test-quick: lint
	$(BIN)/pytest -m "not slow"
