PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo databases test lint format bench docs

demo: $(VENV)/.base
	$(BIN)/batchlens demo

databases: $(VENV)/.dev
	$(BIN)/python -m examples.databases

test: $(VENV)/.dev
	$(BIN)/python -m examples.databases.programs
	$(BIN)/pytest $(ARGS)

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
