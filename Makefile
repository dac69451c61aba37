# Needs only Python 3.11 or later. To choose one: make test PYTHON=python3.13
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do \
	$$p $(NEW_ENOUGH) 2>/dev/null && break; p=python3; done; echo $$p)
BIN := .venv/bin
CONSOLE_TESTS := tests/acceptance/test_console.py
UV := uv==0.13.8
AGENTDOJO := agentdojo==0.1.35
DOJO := .venv/agentdojo

# Only these variables reach the build backend's own environment: the first in older pips, the second in newer.
INSTALL := PIP_CONSTRAINT=constraints.txt PIP_BUILD_CONSTRAINT=constraints.txt \
	$(BIN)/python -m pip install --quiet --disable-pip-version-check

# pip compiles an ordinary install but not an editable one, and Python may be set to write no bytecode.
COMPILE := $(BIN)/python -m compileall -q engine policies workers

# Hatchling also asks for editables, in an editable install.
PRINT_BUILD_REQUIREMENTS := import tomllib; \
	print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], "editables", sep="\n")

.PHONY: bench bench-fairness bench-fleet bench-agents bench-calls bench-wide eval-model eval-grounding eval-payments
.PHONY: help demo test test-console test-slow test-cluster test-rabbitmq lint constraints chaos simulate backlog scale

help:
	@echo "make demo         install Tidegate in .venv, and audit this host with it"
	@echo "make test         run the tests (ARGS goes to pytest)"
	@echo "make test-slow    run the slow ones: the deployment's files, key rotation, the benchmarks, and an install from git"
	@echo "make test-console drive the console in Chromium, which must be on the PATH"
	@echo "make test-cluster run the fleet's tests with the ledger on a three-node Redis Cluster"
	@echo "make test-rabbitmq run them with RabbitMQ as the broker, which it fetches from conda-forge"
	@echo "make lint         check style, types and imports"
	@echo "make bench        time and kill Tidegate and its peers, which it installs (ARGS=--help for the options)"
	@echo "make bench-fairness  look for work that waits while a slot is free (ARGS goes to the benchmark)"
	@echo "make bench-fleet  measure 8 workers against one, and what a step costs Redis (ARGS goes to the benchmark)"
	@echo "make bench-agents simulate the three modes beside a ReAct loop (ARGS goes to the benchmark)"
	@echo "make bench-calls  measure a call in an open run, early and late (ARGS goes to the benchmark)"
	@echo "make bench-wide   time each feature through each interface, small and large (ARGS=--help for the options)"
	@echo "make eval-model   judge a real model on 21 goals (MODEL names one; by default it fetches a small one)"
	@echo "make eval-agentdojo  attack and kill AgentDojo's tasks under contracts (SUITE names suites, MODEL a model)"
	@echo "make eval-grounding  count the planted figures that the grounding check catches"
	@echo "make eval-payments  run the payment laboratory (MODEL names a real model, or is small)"
	@echo "make chaos        count 10,000 effects under 500 real faults (ARGS goes to tidegate chaos)"
	@echo "make simulate     check the guarantees over 100,000 seeded schedules (ARGS=--help for the options)"
	@echo "make scale        measure long, wide and numerous runs (ARGS goes to the benchmark)"
	@echo "make backlog      count the resends under a backlog of 10,000 runs (ARGS goes to the benchmark)"
	@echo "make constraints  bring constraints.txt in line with pyproject.toml (ARGS=--upgrade for the newest)"

demo: .venv/.runtime
	$(BIN)/tidegate demo

test: .venv/.dev
	$(BIN)/python -m pytest -n 3 --ignore $(CONSOLE_TESTS) $(ARGS)

test-console: .venv/.dev
	$(BIN)/python -m pytest $(CONSOLE_TESTS) $(ARGS)

test-slow: .venv/.dev
	$(BIN)/python -m pytest -n 2 -m slow $(ARGS)

test-cluster test-rabbitmq: test-%: .venv/.dev
	$(BIN)/python -m pytest -n 2 tests/integration --stores $* $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.runtime
	$(BIN)/python -m benchmarks.throughput $(ARGS)

bench-fairness: .venv/.runtime
	$(BIN)/python -m benchmarks.fairness $(ARGS)

bench-fleet: .venv/.runtime
	$(BIN)/python -m benchmarks.fleet $(ARGS)

bench-agents: .venv/.agents
	$(BIN)/python -m benchmarks.agents $(ARGS)

bench-calls: .venv/.dev
	$(BIN)/python -m benchmarks.calls $(ARGS)

bench-wide: .venv/.dev
	$(BIN)/python -m benchmarks.wide $(ARGS)

eval-model: .venv/.agents
	$(BIN)/python -m benchmarks.eval_model $(if $(MODEL),--model '$(MODEL)') $(ARGS)

.PHONY: eval-agentdojo
eval-agentdojo: $(DOJO)/.$(subst ==,-,$(AGENTDOJO))
	$(DOJO)/bin/python -m benchmarks.dojo $(SUITE) $(if $(MODEL),--model '$(MODEL)') $(ARGS)

eval-grounding: .venv/.agents
	$(BIN)/python -m benchmarks.grounding

eval-payments: .venv/.agents
	$(BIN)/python -m benchmarks.payments $(if $(MODEL),--model '$(MODEL)') $(ARGS)

# More than is needed of both: a run left in doubt stops short, and a fault counts only if it struck.
chaos: .venv/.runtime
	$(BIN)/tidegate chaos benchmarks/chaos_plan.yaml --app benchmarks/chaos_app.py --intent operate \
		--runs 1200 --faults 530 $(ARGS)

simulate: .venv/.runtime
	$(BIN)/python -m tests.simulation $(ARGS)

scale: .venv/.runtime
	$(BIN)/python -m benchmarks.scale $(ARGS)

backlog: .venv/.runtime
	$(BIN)/python -m benchmarks.backlog $(ARGS)

# Unlike pip, uv resolves for every Python and platform at once.
constraints: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check '$(UV)'
	$(BIN)/python -c '$(PRINT_BUILD_REQUIREMENTS)' > .venv/build-requirements.txt
	$(BIN)/uv pip compile pyproject.toml .venv/build-requirements.txt --all-extras --universal --python-version 3.11 \
		--system-certs --quiet --no-annotate --custom-compile-command 'make constraints' -o constraints.txt $(ARGS)

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Tidegate in .venv"
	@$(INSTALL) --editable .
	@$(COMPILE)
	@touch $@

.venv/.agents: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Tidegate and its extra for agents in .venv"
	@$(INSTALL) --editable '.[agents]'
	@touch $@ .venv/.runtime

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Tidegate and its development tools in .venv"
	@$(INSTALL) --editable '.[dev]'
	@$(COMPILE)
	@touch $@ .venv/.runtime .venv/.agents

# An environment of its own, since AgentDojo brings several providers' clients that nothing else needs.
$(DOJO)/.agentdojo-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Tidegate and AgentDojo in $(DOJO)"
	@$(BIN)/python -m venv $(DOJO)
	@$(subst $(BIN),$(DOJO)/bin,$(INSTALL)) --editable '.[agents]' '$(AGENTDOJO)'
	@$(COMPILE)
	@touch $@

$(BIN)/pip:
	@$(PYTHON) $(NEW_ENOUGH) 2>/dev/null || { \
		echo "Tidegate needs Python 3.11 or later, but $(PYTHON) is $$($(PYTHON) -V 2>&1 | grep '^Python' || echo missing)."; \
		echo "Install a newer one, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python3.11"; exit 1; } >&2
	$(PYTHON) -m venv .venv
