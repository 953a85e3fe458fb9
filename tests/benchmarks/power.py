"""Measure the whole gate on copies of HEAD: unchanged, or with a 15% slowdown written in.

Usage: python -m tests.benchmarks.calibrate unchanged|slowed RUNS [FIRST_RUN]
"""

import io
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from tests.benchmarks.trees import Repository, imported

import umaxent_bench
from tests.benchmarks import gate

# A public function to slow, and a benchmark that spends all its time in it.
TARGETS = [
    ("fit_irl", "fit/uMaxCausalEntIRL-MLE/N=2048"),
    ("fit_maxent", "fit/maxent-likelihood/N=100"),
    ("log_likelihood", "log_likelihood/N=1024"),
    ("soft_policy", "soft_policy/32x32"),
    ("fit_mixture", "fit/mixture"),
]
SLOWED = """
from time import perf_counter

def _slowed(function):
    def slowed(*arguments, **options):
        began = perf_counter()
        answer = function(*arguments, **options)
        until = began + 1.15 * (perf_counter() - began)
        while perf_counter() < until:
            pass
        return answer
    return slowed
"""


def run(number, slowed):
    repository = Repository()
    head = repository.commit("HEAD")
    base = repository.build(head)
    function, target = TARGETS[number % len(TARGETS)]
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as output:
        copy, began = shutil.copytree(base.folder, Path(folder) / "copy"), time.perf_counter()
        if slowed:
            module = getattr(umaxent_bench, function).__module__.replace(".", "/")
            with (copy / f"{module}.py").open("a") as source:
                print(SLOWED, f"{function} = _slowed({function})", sep="\n", file=source)
        status = gate.check(head, base, imported(copy, base.python, "The copy"), gate.NAMES, Path(folder))
    lines = output.getvalue().splitlines()
    alarms, undecided = (
        lines[len(lines) - lines[::-1].index("") :],
        sum("too noisy" in line for line in lines),
    )
    caught = f"{target} {'caught' if f'Speed regression: {target}' in alarms else 'MISSED'}; " * slowed
    print(
        f"Run {number}, {time.perf_counter() - began:.0f} s: {caught}status {status}, "
        f"{undecided} undecided, {alarms}",
        flush=True,
    )


if __name__ == "__main__":
    first = int(sys.argv[3]) if len(sys.argv) > 3 else 0
    for number in range(first, first + int(sys.argv[2])):
        run(number, {"unchanged": False, "slowed": True}[sys.argv[1]])
