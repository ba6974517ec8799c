PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
OLDEST_PYTHON ?= 3.10
OLDEST := $(VENV)-oldest
TRAINING := $(VENV)-training
PARALLEL := --numprocesses auto --maxprocesses 8 --dist loadgroup

.PHONY: demo databases test-setup test test-all test-oldest test-training lint format bench docs

demo: $(VENV)/.base
	$(BIN)/batchlens demo

databases: $(VENV)/.dev
	$(BIN)/python -m examples.databases

# Hundreds of tests start batchlens. Where Python writes no bytecode, each would compile it again.
test-setup: $(VENV)/.dev
	$(BIN)/python -m examples.databases.programs
	$(BIN)/python -m compileall -q batchlens loaders themes tui

test: test-setup
	$(BIN)/pytest $(PARALLEL) -m 'not slow' $(ARGS)

test-all: test-setup
	$(BIN)/pytest $(PARALLEL) $(ARGS)

# Its -k leaves out tests that make their data with a newer torch, transformers or TRL.
test-oldest: $(OLDEST)/.ready
	$(BIN)/python -m examples.databases.programs
	$(OLDEST)/bin/pytest @tests/compatibility/oldest.args $(ARGS)

test-training: $(VENV)/.dev $(TRAINING)/.ready
	TEST_TRAINING_PYTHON="$(abspath $(TRAINING))/bin/python" $(BIN)/pytest tests/compatibility $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(VENV)/.dev
	$(BIN)/batchlens rules --markdown > docs/rules.md
	$(BIN)/python docs/screenshots.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	@echo "Installing batchlens into $(VENV)"
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing batchlens and its development tools into $(VENV)"
	$(INSTALL) --constraint constraints.txt --editable '.[torch,speech,dev]'
	@touch $@ $(VENV)/.base

# Two steps, so that the test tools are the newest that get along with our lower bounds.
$(OLDEST)/.ready: pyproject.toml tests/compatibility/oldest.txt | $(VENV)/.dev
	$(BIN)/uv venv --quiet --clear --python $(OLDEST_PYTHON) $(OLDEST)
	$(BIN)/uv pip compile --quiet --python $(OLDEST) --resolution lowest-direct \
		--extra torch --extra remote --output-file $(OLDEST)/bounds.txt pyproject.toml
	$(BIN)/uv pip install --quiet --python $(OLDEST) --editable . \
		--requirement $(OLDEST)/bounds.txt --requirement tests/compatibility/oldest.txt
	@touch $@

$(TRAINING)/.ready: constraints.txt tests/compatibility/training.txt
	$(PYTHON) -m venv --clear $(TRAINING)
	$(TRAINING)/bin/pip install --quiet --requirement tests/compatibility/training.txt \
		$$(grep '^torch==' constraints.txt)
	$(TRAINING)/bin/pip install --quiet --no-deps --editable .
	@touch $@
