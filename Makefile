PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench accuracy

demo: .venv/demo-ready
	$(BIN)/python examples/digits.py

test: .venv/ready
	$(BIN)/python -m pytest

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python -m benchmarks

accuracy: .venv/ready
	$(BIN)/python -m tools.accuracy

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The demo does without the large packages that the tests compare against.
.venv/demo-ready: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint requirements-dev.txt --editable . scikit-learn
	touch $@

.venv/ready: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.txt --editable .
	touch $@
