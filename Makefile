PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --disable-pip-version-check --constraint constraints.txt
# The tests start hundreds of Pythons, and each would compile our code again if it could not be cached.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest \
	--numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

UV ?= $(BIN)/uv
ENVIRONMENTS ?= $(CURDIR)/.venv/environments
OLDEST_PYTHON := 3.11
# Torch has builds for 3.15, but ONNX Runtime has none yet.
NEWEST_PYTHON := 3.14
# Only these files are collected, since the others import tools that those environments lack.
COMPATIBILITY = -m compatibility $(shell grep -rl --include='test_*.py' mark.compatibility tests)

.PHONY: run install test test-all test-oldest test-newest lint docs bench gpu-check

run: .venv/product
	exec $(BIN)/gmooar serve --demo

install: .venv/tools

test: .venv/tools
	$(PYTEST) -m "not long"

test-all: .venv/tools
	$(PYTEST)
	$(MAKE) test-oldest test-newest

test-oldest: $(ENVIRONMENTS)/python$(OLDEST_PYTHON)/bin/python | $(UV)
	$(UV) venv --quiet --allow-existing --python $< $(ENVIRONMENTS)/oldest
	grep -oE '"[^" ]+>=[0-9.]+"' pyproject.toml | tr -d '"' | sed 's/>=/==/' > $(ENVIRONMENTS)/oldest.txt
	$(UV) pip install --quiet --python $(ENVIRONMENTS)/oldest --constraint $(ENVIRONMENTS)/oldest.txt \
		--editable ".[compatibility,encoders,lightning,scaled]"
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(ENVIRONMENTS)/oldest/bin/pytest $(COMPATIBILITY)

test-newest: $(ENVIRONMENTS)/python$(NEWEST_PYTHON)/bin/python | $(UV)
	$(UV) venv --quiet --allow-existing --python $< $(ENVIRONMENTS)/newest
	$(UV) pip install --quiet --python $(ENVIRONMENTS)/newest --upgrade --editable ".[compatibility,lightning,scaled,trl]"
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(ENVIRONMENTS)/newest/bin/pytest $(COMPATIBILITY)

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	[ "$$(uname)" != Linux ] || $(BIN)/hadolint Dockerfile

docs: .venv/docs
	$(BIN)/python -m docs.python_reference
	$(BIN)/python -m docs.build_site

bench: .venv/tools
	@$(BIN)/python -m benchmarks.speed $(if $(PARTS),--parts $(PARTS))

# In an interpreter that is already there, whose own pytest plug-ins stay out of it. Nothing is installed.
ifeq ($(origin PYTHON),file)
gpu-check: PYTHON := $(or $(wildcard $(BIN)/python),$(PYTHON))
endif
gpu-check: export PYTHONPATH := $(CURDIR):$(subst $() ,:,$(abspath backend cli dashboard migrations worker))$(PYTHONPATH:%=:%)
gpu-check: export PYTEST_DISABLE_PLUGIN_AUTOLOAD := 1
gpu-check:
	$(PYTHON) -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'torch sees no CUDA GPU here')"
	$(PYTHON) -m pytest tests/test_gpu.py
	$(PYTHON) -m benchmarks.speed --parts kinds gpu --tries 3

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/pip
	$(PIP) uv

# A Python of the version in its name: from conda-forge where micromamba is installed, or else from uv.
$(ENVIRONMENTS)/python%/bin/python: | $(UV)
	if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(ENVIRONMENTS)/python$* --channel conda-forge python=$*; \
	else $(UV) venv --quiet --python $* $(ENVIRONMENTS)/python$*; fi

.venv/product: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable ".[trl]"
	touch $@

.venv/tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable ".[test]"
	touch .venv/product .venv/docs $@

# The manual is built from the source's text, so this needs only the packages of the extra `docs`, and no torch.
.venv/docs: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) $$(sed -n 's/^docs = \[\(.*\)\]/\1/p' pyproject.toml | tr -d '",')
	touch $@
