PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test opencl-driver lint bench accuracy

demo: .venv/demo-ready
	$(BIN)/python examples/digits.py

test: .venv/ready opencl-driver
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# With no GPU, the GPU kernels are tested on PoCL. Only root can install it.
opencl-driver:
	@ls /etc/OpenCL/vendors/*.icd >/dev/null 2>&1 \
	|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq pocl-opencl-icd; } \
	|| echo "No OpenCL driver, so its tests will be skipped: sudo apt install pocl-opencl-icd"

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python -m benchmarks.matrix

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
