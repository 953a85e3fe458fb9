import pytest

from tests.benchmarks.cases import CASES, COMPILE


@pytest.mark.parametrize("name", CASES)
def test(benchmark, name):
    run, check = CASES[name]()
    if name == COMPILE:
        answer = benchmark.pedantic(run, rounds=1)
    else:
        run()  # Compiles or loads the kernels, untimed.
        answer = benchmark(run)
    benchmark.extra_info["iterations"] = check(answer)
