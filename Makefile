PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --disable-pip-version-check --constraint constraints.txt
# The tests start hundreds of Pythons, and each would compile our code again if it could not be cached.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest \
	--numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: run install test quick lint bench gpu-check

run: .venv/product
	exec $(BIN)/gmooar serve --demo

install: .venv/tools

test: .venv/tools
	$(PYTEST)

quick: .venv/tools
	$(PYTEST) -m "not slow"

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	[ "$$(uname)" != Linux ] || $(BIN)/hadolint Dockerfile

bench: .venv/tools
	$(BIN)/python -m benchmarks.speed $(if $(PARTS),--parts $(PARTS))

gpu-check: .venv/tools
	$(BIN)/python -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'torch sees no CUDA GPU here')"
	$(BIN)/pytest tests/test_gpu.py
	$(BIN)/python -m benchmarks.speed --parts kinds gpu --tries 3

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/product: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable ".[encoders]"
	touch $@

.venv/tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable ".[test]"
	touch .venv/product $@
