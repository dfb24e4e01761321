PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --disable-pip-version-check --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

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

bench: .venv/tools
	$(BIN)/python -m benchmarks.speed $(if $(PARTS),--parts $(PARTS))

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/product: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	touch $@

.venv/tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable ".[test]"
	touch .venv/product $@
