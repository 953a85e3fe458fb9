"""Measure the gate's timing half on copies of HEAD: unchanged, or with a 25% slowdown written in.

Usage: python -m tests.benchmarks.calibrate unchanged|slowed RUNS [FIRST_RUN]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import gate
from tests.benchmarks.cases import CASES, COMPILE
from tests.benchmarks.decision import Evidence

# A module of solvers/, the functions to slow, and a benchmark that spends all its time in them.
TARGETS = [
    ("smoothing", ["Smoother.run"], "kernel/e_step/N=1024"),
    ("maxent", ["fit_maxent"], "fit/maxent-likelihood/N=100"),
    ("irl", ["fit_irl"], "fit/uMaxCausalEntIRL-MLE/N=2048"),
    ("planning", ["replan", "state_visits"], "kernel/passes/32x32"),
    ("irl", ["match_features"], "fit/match_features/32x32"),
]
SLOWED = """
from time import perf_counter

def _slowed(function):
    def slowed(*arguments, **options):
        began = perf_counter()
        answer = function(*arguments, **options)
        until = began + 1.25 * (perf_counter() - began)
        while perf_counter() < until:
            pass
        return answer
    return slowed
"""


def run(number, slowed):
    base, (module, functions, target) = gate.check_out("HEAD"), TARGETS[number % len(TARGETS)]
    evidence = {name: Evidence() for name in CASES if name != COMPILE}
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(base, Path(folder) / "copy")
        if slowed:
            with (copy / f"umaxent_bench/solvers/{module}.py").open("a") as source:
                print(SLOWED, *(f"{name} = _slowed({name})" for name in functions), sep="\n", file=source)
        gate.time_both({"base": base, "new": copy}, evidence)
    alarms = [name for name, found in evidence.items() if found.verdict() in ("regression", "failing")]
    outcome = f"{target} {evidence[target].verdict()} {evidence[target].interval().round(2)}; " * slowed
    print(f"Run {number}: {outcome}{len(alarms)} alarms {alarms}", flush=True)


if __name__ == "__main__":
    first = int(sys.argv[3]) if len(sys.argv) > 3 else 0
    for number in range(first, first + int(sys.argv[2])):
        run(number, {"unchanged": False, "slowed": True}[sys.argv[1]])
