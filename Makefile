PYTHON ?= python3
BASE ?= HEAD
BIN := .venv/bin
READY := .venv/installed
PUBLISHED := summary.csv claims.csv manifest.json *.png

.PHONY: help reproduce explore real-data test lint bench bench-history bench-check bench-peers bench-growth

help:  ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' Makefile

reproduce: publish-kld publish-ile  ## Regenerate the paper's figures, tables and verdicts

explore: publish-sensitivity publish-latent  ## Run the suites that go beyond the paper

real-data: $(READY)  ## Run the real-data suites on the files in DATA=<folder>
	$(if $(DATA),,$(error set DATA to the folder that holds the files; see docs/real-data.md))
	$(MAKE) publish-bus OPTIONS='--data "$(DATA)/bus_engines.csv"'
	$(MAKE) publish-classifier OPTIONS='--data "$(DATA)/cifar10_predictions.csv"'

test: $(READY)  ## Run the tests
	$(BIN)/python -m pytest

lint: $(READY)  ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(READY)  ## Time the benchmarks, and add the run to results/history
	mkdir -p .bench
	$(BIN)/python -m pytest tests/benchmarks/test_timings.py --benchmark-json=.bench/latest.json \
		--benchmark-columns=min,median,iqr,rounds --benchmark-sort=name --benchmark-time-unit=ms
	$(BIN)/python -m tests.benchmarks.history record .bench/latest.json

bench-history: $(READY)  ## Plot the recorded runs, and mark the steps
	$(BIN)/python -m tests.benchmarks.history plot

bench-check: $(READY)  ## Fail if the working tree is slower or less accurate than BASE=<git ref>
	$(BIN)/python -m tests.benchmarks.gate "$(BASE)"

bench-peers: .venv-peers/installed  ## Time the solvers beside their peers
	.venv-peers/bin/python -m tests.benchmarks.peers

bench-growth: $(READY)  ## Plot time and memory against the size of the problem
	$(BIN)/python -m tests.benchmarks.growth

# Two at once would fight over the cores, and over the one compile.
.NOTPARALLEL:

publish-%: $(READY)
	$(BIN)/umaxent-bench run $* $(OPTIONS)
	mkdir -p results/$*
	cd runs/$* && cp $(PUBLISHED) ../../results/$*/

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# torch goes in first, so that imitation does not choose a build of several GB.
.venv-peers/installed: tests/benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet torch==2.13.0
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	touch $@
