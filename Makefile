PYTHON ?= python3
VENV ?= .venv
# Each test process runs a stack of its own, and spends much of its time waiting for it.
JOBS ?= 3
BIN := $(VENV)/bin

.PHONY: help install demo test test-slow chaos bench lint format constraints settings spec

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /make \1: /p' Makefile

install: $(VENV)/.installed ## Install everything into .venv

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) infra/scripts/install.py $(VENV)
	@touch $@

demo: install ## Run the demo on a local stack
	$(BIN)/reach demo

test: install ## Run the tests; ARGS goes to pytest
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadfile $(ARGS)

test-slow: install ## Run the tests that are too heavy for CI
	$(BIN)/pytest -m slow $(ARGS)

chaos: install ## Kill processes under load, then check that nothing was lost or run twice
	$(BIN)/python -m tests.chaos $(ARGS)

bench: install ## Measure speed on this machine
	$(BIN)/python -m benchmarks $(ARGS)

lint: install ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy infra/scripts contracts/generate.py
	$(BIN)/lint-imports

format: install ## Fix what ruff can fix
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

constraints: ## Pin the versions that are now in .venv
	$(BIN)/python infra/scripts/constraints.py

settings: ## Write docs/settings.md from the code
	$(BIN)/python -m tests.ops.settings_page

spec: install ## Regenerate the AsyncAPI document, the JSON Schemas and the status table
	$(BIN)/python contracts/generate.py
