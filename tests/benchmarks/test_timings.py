"""The benchmarks that are quick enough for the gate. Their names are those of the stored history."""

import pytest

from tests.benchmarks.cases import CASES as PLAIN_CASES
from tests.benchmarks.richer_cases import CASES as RICHER_CASES

CASES = PLAIN_CASES | RICHER_CASES


@pytest.mark.benchmark(warmup=True, warmup_iterations=1)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.benchmark_name(name)) for name in CASES]
)
def test(benchmark, name):
    run, check = CASES[name]()
    benchmark.extra_info.update(check(benchmark(run)))
