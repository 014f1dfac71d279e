PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench faults

demo: .venv/installed
	$(BIN)/tidefeed demo

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m benchmarks

faults: .venv/installed
	$(BIN)/pytest -s tests/integration/test_faults.py --faults 50 --long

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[dev,bench]"
	touch $@
