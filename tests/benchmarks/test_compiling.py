"""The first fits with no compiled code. This is too slow for the gate, so only the history tracks it."""

import pytest

from tests.benchmarks.cases import FIRST_FITS, process


@pytest.mark.benchmark_name("compile")
def test(benchmark):
    run, check = process(["-c", FIRST_FITS], "0.7500", cold=True)
    check(benchmark.pedantic(run, rounds=1))
