PYTHON ?= python3
BASE ?= HEAD
BAD ?= HEAD
THRESHOLD ?= 0.1
DATA ?= $(or $(UMAXENT_BENCH_DATA),data)
BIN := .venv/bin
READY := .venv/installed
TRACK := $(BIN)/umaxent-bench track
TIMINGS := tests/benchmarks/test_timings.py
COMPILING := tests/benchmarks/test_compiling.py
ACCURACY := tests/benchmarks/test_accuracy.py
copy = mkdir -p results/$(1) && (cd runs/$(1) && cp summary.csv claims.csv manifest.json *.png ../../results/$(1)/)
# The Bluetooth notes hold positions from the data set, which are not ours to publish.
drop_notes = $(BIN)/python -c 'import json, pathlib; file = pathlib.Path("$(1)"); \
	file.write_text(json.dumps((found := json.loads(file.read_bytes())) | {"notes": {"impossible_readings": found["notes"].get("impossible_readings")}}, indent=1) + "\n")'

.PHONY: help reproduce robustness calibration explore arena real-data test test-quick test-lowest test-wheel lint docs test-docs
.PHONY: bench bench-check bench-record bench-history bench-bisect bench-power bench-paths bench-peers bench-release bench-gps bench-growth
export BASE ONLY RANGE STEPS GOOD BAD

help:  ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' Makefile
	@echo "  ONLY=<text> limits a bench target to the benchmarks whose names contain the text"

reproduce: $(READY)  ## Regenerate the paper's figures and verdicts in runs/, and check them against results/
	$(BIN)/umaxent-bench run kld $(OPTIONS)
	$(BIN)/umaxent-bench run ile $(OPTIONS)
	@$(BIN)/umaxent-bench verify runs/kld runs/ile

robustness: $(READY)  ## Judge the paper's claims on 200 scenarios that vary every value that we reconstructed
	$(BIN)/umaxent-bench robustness $(OPTIONS)
	$(if $(OPTIONS),,mkdir -p results/robustness && cp runs/robustness/*.* results/robustness/)

calibration: $(READY)  ## Measure how often the default intervals cover the truth, on simulated data
	$(BIN)/umaxent-bench run calibration $(OPTIONS)
	$(if $(OPTIONS),,$(call copy,calibration) && cp runs/calibration/tables.md results/calibration/)

explore: publish-sensitivity publish-latent  ## Run the suites that go beyond the paper

arena: publish-arena publish-arena-routes  ## Rank every baseline in four divisions, and the route models
	cd runs/arena && cp trials.csv leaderboard.csv tables.md tables.tex ../../results/arena/

real-data: $(READY)  ## Run the real-data suites whose files are in DATA=<folder>
	@mkdir -p "$(DATA)"
	@for suite in borlange shanghai porto matching bluetooth pedestrians mice bus classifier; do \
		group_4=$$([ $$suite = bus ] && find "$(DATA)" -iname a530875.asc | head -1); \
		$(BIN)/umaxent-bench run $$suite --data "$${group_4:-$(DATA)}"; status=$$?; \
		if [ $$status = 0 ]; then $(call copy,$$suite); \
		elif [ $$status = 4 ]; then echo "Skipped $$suite: its data is not there"; else failed=1; fi; \
	done; $(call drop_notes,results/bluetooth/manifest.json); [ -z "$$failed" ]

test: $(READY)  ## Run the tests
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile -p no:benchmark

test-quick: $(READY)  ## Run the tests that are not marked slow
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile -p no:benchmark -m "not slow"

docs: .venv/docs-installed  ## Build the manual as a site, in build/site
	$(BIN)/python -m sphinx --quiet --fail-on-warning --doctree-dir build/doctrees docs build/site

test-docs: docs  ## Try the site in Chromium or Chrome, which must be on the PATH
	$(BIN)/python -m pip install --quiet --constraint constraints.txt playwright
	$(BIN)/python -m pytest -p no:benchmark tests/site

test-lowest: .venv-lowest/installed  ## Run the tests with the oldest versions that we support
	.venv-lowest/bin/python -m pytest

test-wheel:  ## Install the wheel with its declared dependencies alone, and use it as a slim container would
	rm -rf .venv-wheel
	$(PYTHON) -m venv .venv-wheel
	.venv-wheel/bin/python -m pip wheel --quiet --no-deps --wheel-dir .venv-wheel/dist .
	.venv-wheel/bin/python -m pip install --quiet --constraint constraints.txt .venv-wheel/dist/*.whl
	.venv-wheel/bin/python -I tests/use_the_wheel.py

lint: $(READY)  ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(READY)  ## Time the benchmarks on the working tree
	BENCH_ONLY="$$ONLY" $(BIN)/python -m pytest $(TIMINGS) $(COMPILING) \
		--benchmark-columns=min,median,iqr,rounds --benchmark-sort=name --benchmark-time-unit=ms

bench-check: $(READY)  ## Fail if the working tree is slower or less accurate than BASE=<git ref>
	$(TRACK) check --base "$$BASE" --only "$$ONLY" --threshold $(THRESHOLD) --report runs $(TIMINGS) $(ACCURACY)

bench-record: $(READY)  ## Add the commits of RANGE=<a..b> to results/history, or STEPS=<n> of them
	$(TRACK) record --range "$$RANGE" $(if $(STEPS),--steps "$$STEPS") --only "$$ONLY" $(TIMINGS) $(COMPILING)

bench-history: $(READY)  ## Write the history, and the steps in it, to runs/history.html
	$(TRACK) history --only "$$ONLY"

bench-bisect: $(READY)  ## Find the commit between GOOD=<ref> and BAD=<ref> that changed a benchmark
	$(TRACK) bisect --good "$$GOOD" --bad "$$BAD" --only "$$ONLY" --threshold $(THRESHOLD) \
		$(if $(filter compile,$(ONLY)),$(COMPILING),$(TIMINGS))

bench-power: $(READY) .venv-asv/installed  ## Measure which slowdowns the tracker catches, beside asv and pytest-benchmark
	$(BIN)/python -m tests.benchmarks.power .venv-asv/bin/asv

bench-paths: $(READY)  ## Time each fast path of the solvers, beside the same jobs without it
	NUMBA_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.benchmarks.fast_paths

bench-peers: $(READY) .venv-peers/installed  ## Time the solvers beside their peers; routes need DATA=<folder>
	$(BIN)/python -m tests.benchmarks.route_peers "$(DATA)"
	.venv-peers/bin/python -m tests.benchmarks.peers

bench-release: $(READY)  ## Time jobs too long for the gate, beside BASE=<git ref>
	$(BIN)/python -m tests.benchmarks.release

bench-gps: $(READY)  ## Time GPS fits to the Porto data in DATA=<folder>, beside BASE=<git ref>
	$(BIN)/python -m tests.benchmarks.gps_speed "$(DATA)"

bench-growth: $(READY)  ## Plot time and memory against the size of the problem
	$(BIN)/python -m tests.benchmarks.growth

# Two at once would fight over the cores, and over the one compile.
.NOTPARALLEL:

publish-%: $(READY)
	$(BIN)/umaxent-bench run $* $(OPTIONS)
	$(call copy,$*)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv/docs-installed: $(READY)
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.[docs]'
	touch $@

.venv-lowest/installed: pyproject.toml constraints-lowest.txt
	$(PYTHON) -m venv .venv-lowest
	.venv-lowest/bin/python -m pip install --quiet --constraint constraints-lowest.txt --editable '.[dev]'
	touch $@

.venv-asv/installed:
	$(PYTHON) -m venv .venv-asv
	.venv-asv/bin/python -m pip install --quiet asv==0.6.6 asv_runner==0.3.2 virtualenv==21.19.0
	touch $@

# torch goes in first, so that imitation does not choose a build of several GB.
.venv-peers/installed: tests/benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet torch==2.13.0
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	touch $@
