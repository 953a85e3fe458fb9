name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      # An entry is used only if its kernel's source, Numba and the processor are the same.
      - uses: actions/cache@v4
        with:
          path: umaxent_bench/**/*.kernel
          key: kernels-${{ matrix.python }}-${{ github.sha }}
          restore-keys: kernels-${{ matrix.python }}-
      - run: make lint test test-wheel

  docs:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: make test-docs
      - uses: actions/upload-pages-artifact@v4
        with:
          path: build/site

  lowest:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints-lowest.txt
      - run: make test-lowest

  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      # A pull request is checked out as a merge into the base branch as it is now.
      - run: make bench-check BASE=HEAD^1
      - if: ${{ !cancelled() }}
        run: cat runs/gate.md >> "$GITHUB_STEP_SUMMARY"

  history:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    permissions:
      contents: write
    concurrency: history
    steps:
      - uses: actions/checkout@v6
        with:
          ref: main  # With whatever the last run of this job added.
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      # A push that comes while this job waits replaces it, so each run starts at the last stored commit.
      - run: make bench-record RANGE="..$GITHUB_SHA" STEPS=6 bench-history
      - uses: actions/upload-artifact@v4
        with:
          name: history
          path: runs/history.html
      # A push with the job's own token starts no workflow.
      - run: |
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          git add results/history
          git diff --cached --quiet || git commit --message "Record the benchmarks of ${GITHUB_SHA::7}"
          git pull --rebase
          git push
