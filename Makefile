PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
WEB_SHELL := $(shell find http/webshell/src http/webshell/scripts -type f ! -name openapi.d.ts) http/webshell/package-lock.json
# The tests' S3 server. Without it, or a `weed` on PATH, they skip what needs one.
WEED := $(if $(shell command -v micromamba),$(VENV)/seaweedfs/bin/weed)
# Tests spend a third of their time waiting for servers.
WORKERS ?= $(shell expr $$(nproc) + 1)

# Tests start hundreds of servers, and each would compile the whole package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test soak test-agents lint bench bench-peers

run: $(VENV)/.installed
	@$(BIN)/greenroom serve $(ARGS)

test: $(VENV)/.installed-dev $(WEED)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

soak: $(VENV)/.installed-dev $(WEED)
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

bench-peers: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks --peers $(ARGS)

# 4.18 stalls every write in its first 15 seconds.
$(VENV)/seaweedfs/bin/weed: | $(BIN)/pip
	-micromamba create --quiet --yes --override-channels --channel conda-forge --prefix $(abspath $(VENV))/seaweedfs seaweedfs=4.09

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# Installing builds the web shell, so its sources count too.
$(VENV)/.installed: pyproject.toml $(WEB_SHELL) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml $(WEB_SHELL) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.installed
