# Under pyenv, `python3` fails in this directory unless the version in .python-version is installed.
PRINT_EXECUTABLE := python3 -c "import sys; print(sys.executable)"
PYTHON ?= $(shell $(PRINT_EXECUTABLE) 2>/dev/null || (cd / && $(PRINT_EXECUTABLE)) || echo python3)
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP_INSTALL := $(BIN)/python -m pip install --only-binary :all: --constraint requirements.txt
PACKAGE_LINKS := $(addprefix samplerlab/,analysis generation pages samplers)
SLOW_MARKERS := slow or browser or engine or gpu
# One pytest process uses about one core. Idle OpenMP threads must sleep, or they take the other worker's core.
WORKERS ?= 2
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile

.PHONY: run install install-gguf environment lock test test-fast test-slow lint benchmark gpu

run: $(VENV)/runnable
	$(BIN)/samplerlab app $(ARGS)

install: $(VENV)/installed | $(PACKAGE_LINKS)

install-gguf: $(VENV)/runnable
	$(PIP_INSTALL) --editable '.[gguf]'

# Editors, mypy and import-linter cannot follow setuptools' package-dir mapping, but they follow symlinks.
$(PACKAGE_LINKS):
	ln -s ../$(@F) $@

environment:
	@$(PYTHON) scripts/create_environment.py $(VENV)

# Rebuilding the environment deletes the two stamp files below and makes this file newer than they were.
$(VENV)/pyvenv.cfg: environment ;

$(VENV)/runnable: $(VENV)/pyvenv.cfg requirements.txt pyproject.toml
	$(PIP_INSTALL) --editable .
	touch $@

$(VENV)/installed: $(VENV)/runnable
	$(PIP_INSTALL) --requirement requirements.txt
	touch $@

# Resolves the ranges in pyproject.toml to the latest releases, for every platform and supported Python.
lock: $(VENV)/installed
	$(BIN)/uv pip compile pyproject.toml --quiet --upgrade --universal --all-extras --only-binary :all: --no-annotate \
		--python-version $(shell cat .python-version) --custom-compile-command "make lock" --output-file requirements.txt

test: install
	$(PYTEST) $(ARGS)

# An empty model cache and offline mode make a test fail if it needs a download and is not marked slow.
test-fast: install
	HF_HUB_OFFLINE=1 HF_HUB_CACHE=$(CURDIR)/build/empty-model-cache $(PYTEST) -m "not ($(SLOW_MARKERS))" $(ARGS)

test-slow: install
	$(PYTEST) -m "$(SLOW_MARKERS)" $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: install
	$(BIN)/python benchmarks/peers.py $(ARGS)

# It installs and downloads nothing: it uses the virtual environment if there is one, and else PYTHON as it is.
gpu: export PYTHONPATH := $(CURDIR):$(PYTHONPATH)
gpu: RUN := $(or $(wildcard $(BIN)/python),$(PYTHON))
gpu:
	$(RUN) -c "import sys, torch; torch.accelerator.is_available() or sys.exit('torch finds no GPU.')"
	$(RUN) -m pytest tests/samplers/cuda tests/samplers/test_devices.py tests/generation/backends/cuda \
		tests/generation/backends/test_architectures.py
	$(RUN) benchmarks/gpu.py $(ARGS)
