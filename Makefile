PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt $(PIP_FLAGS)
PLUGINS := $(patsubst %/pyproject.toml,%,$(wildcard plugins/*/pyproject.toml))
PROJECTS := pyproject.toml $(PLUGINS:%=%/pyproject.toml) constraints.txt
SOURCE := relayrl_core $(wildcard examples/*/relayrl_*) $(foreach plugin,$(PLUGINS),$(plugin)/relayrl_$(notdir $(plugin)))
export ORT_DISABLE_TELEMETRY ?= 1

.PHONY: nats demo setup toolchains quick test lint collect docs dist bench

demo: .venv/.demo
	rm -rf runs/demo
	$(BIN)/relayrl train examples/cartpole.toml --out runs/demo
	$(BIN)/relayrl eval runs/demo/model --episodes 20

setup: .venv/.setup

# The compilers, the emulator and the browser that some slow tests run.
toolchains:
	scripts/toolchains.sh >/dev/null

quick: setup
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/pytest --quiet -m 'not slow' --numprocesses 2 --dist worksteal

# Many tests wait for other processes, so four workers keep two cores busy.
test:
	$(MAKE) --no-print-directory --jobs 2 setup toolchains
	$(MAKE) --no-print-directory --jobs 2 lint collect docs
	$(BIN)/pytest --numprocesses 4 --dist worksteal

# In a new environment this compiles what the tests import. Otherwise each worker would do so at the same time.
collect: setup
	scripts/nats-server.sh
	$(BIN)/pytest --collect-only >/dev/null || true  # The run itself reports any error.

nats:
	server=$$(scripts/nats-server.sh) && "$$server" --addr 127.0.0.1 --port 4222 --jetstream --store_dir .tools/nats-store

lint: setup
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy $(SOURCE)
	$(BIN)/lint-imports --no-logo

docs: setup
	$(BIN)/mkdocs build --strict

dist: | $(BIN)/pip
	rm -rf dist
	$(BIN)/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir dist . $(PLUGINS:%=./%)

bench: setup .venv-peers/.peers
	$(BIN)/python -m benchmarks.speed $(WORKLOADS)

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit("RelayRL needs Python 3.11 or later. Try: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

# The demo imports few of the modules that it installs, so they are not compiled ahead.
.venv/.demo: $(PROJECTS) | $(BIN)/pip
	$(INSTALL) --no-compile 'hatchling>=1.27' editables
	$(INSTALL) --no-compile --no-build-isolation -e . -e plugins/backend_onnx -e plugins/nets -e plugins/algo_ppo
	touch $@

# The first install brings the build backend. Otherwise each of our packages would install it anew.
.venv/.setup: $(PROJECTS) requirements-dev.txt | $(BIN)/pip
	$(INSTALL) -r requirements-dev.txt
	$(INSTALL) --no-build-isolation -e '.[plot,video]' $(PLUGINS:%=-e %) -r requirements-dev.txt
	touch $@ .venv/.demo

# The peers have an environment of their own, so that their dependencies never constrain ours.
.venv-peers/.peers: benchmarks/requirements.txt constraints.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --disable-pip-version-check --constraint constraints.txt -r $<
	touch $@
