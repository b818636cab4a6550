PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
WEB_SHELL := $(shell find http/webshell/src http/webshell/scripts -type f ! -name openapi.d.ts) http/webshell/package-lock.json

.PHONY: run test soak test-agents lint bench

run: $(VENV)/.installed
	@$(BIN)/greenroom serve $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto $(ARGS)

soak: $(VENV)/.installed-dev
	$(BIN)/pytest -m soak $(ARGS)

test-agents: $(VENV)/.installed-dev
	$(BIN)/python -m tests.real_agents.install
	$(BIN)/pytest -m real_agents tests/real_agents $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cd http/webshell && npm ci --silent --ignore-scripts --no-audit && PYTHON=$(abspath $(BIN))/python npm run --silent check

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# Installing builds the web shell, so its sources count too.
$(VENV)/.installed: pyproject.toml $(WEB_SHELL) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml $(WEB_SHELL) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.installed
