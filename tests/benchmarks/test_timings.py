import pytest

from tests.benchmarks.cases import CASES, COMPILE
from tests.benchmarks.commands import chosen


@pytest.mark.parametrize("name", chosen(CASES))
def test(benchmark, name):
    run, check = CASES[name]()
    if name == COMPILE:
        answer = benchmark.pedantic(run, rounds=1)
    else:
        run()  # Compiles or loads the kernels, untimed.
        answer = benchmark(run)
    benchmark.extra_info.update(check(answer))
