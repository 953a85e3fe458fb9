"""`make bench-power`: how often the tracker, asv and pytest-benchmark catch a slowdown.

The code under test is soft value iteration in plain Python, and a slowdown is that many more sweeps.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from tests.tracking.toy import Toy

DEFAULT = 0.1
# For each slowdown in percent: the tries, and a threshold that suits it.
CASES = {0: (40, 0.025), 5: (20, 0.025), 10: (20, 0.05), 15: (20, 0.075)}
METHOD = """
import math

def plan(states=60):
    values = [0.0] * states
    for _ in range({sweeps}):
        values = [
            s / states + math.log(math.exp(0.9 * values[s - 1]) + math.exp(0.9 * values[(s + 1) % states]))
            for s in range(states)
        ]
    return values
"""
ASV = {
    "version": 1,
    "project": "method",
    "repo": ".",
    "branches": ["main"],
    "environment_type": "virtualenv",
    "build_command": [],
    "install_command": [
        """python -c "import shutil, sys; shutil.copy(r'{build_dir}/method.py', sys.path[-1])" """
    ],
    "uninstall_command": [],
}
FILES = {
    "method.py": METHOD.format(sweeps=200),
    "test_plan.py": "from method import plan\n\ndef test_plan(benchmark):\n    benchmark(plan)\n",
    "benchmarks/__init__.py": "from method import plan\n\ndef time_plan():\n    plan()\n",
    "asv.conf.json": json.dumps(ASV),
    ".gitignore": "env\nresults\n.benchmarks\n__pycache__\n*.out\n",
}


def run(toy, *command):
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # The others only slow the start.
    return subprocess.run(command, cwd=toy.root, env=environment, capture_output=True, text=True)


def tracker(toy, threshold):
    options = "--base=HEAD~1", f"--threshold={threshold}", "test_plan.py"
    done = run(toy, sys.executable, "-m", "umaxent_bench", "track", "check", *options)
    assert done.returncode in (0, 1), done
    return done.returncode == 1


def pytest_benchmark(toy, thresholds, seconds):
    """One pair of runs serves every threshold, by the rule of --benchmark-compare-fail=min:X%."""
    fastest = []
    for commit in ("main~1", "main"):
        toy.git("checkout", "--quiet", commit)
        options = (
            f"--benchmark-max-time={seconds / 2:.2f}",
            "--benchmark-json=timing.out",
            "--benchmark-warmup=on",
            "--benchmark-warmup-iterations=5",
        )
        run(toy, sys.executable, "-m", "pytest", "-p", "pytest_benchmark.plugin", *options).check_returncode()
        fastest.append(json.loads((toy.root / "timing.out").read_text())["benchmarks"][0]["stats"]["min"])
    return [fastest[1] / fastest[0] > 1 + threshold for threshold in thresholds]


def asv_continuous(toy, asv, thresholds, seconds):
    """Its rounds are interleaved, and `asv compare` then applies its own test at each threshold."""
    options = (
        "--attribute=rounds=4",
        f"--attribute=repeat=(5, 1000, {seconds / 8:.2f})",
        "--attribute=warmup_time=0.02",
    )
    done = run(toy, asv, "continuous", "--interleave-rounds", *options, "HEAD~1", "HEAD")
    assert "time_plan" in done.stdout, done
    tables = [
        run(toy, asv, "compare", "--split", f"--factor={1 + one}", "HEAD~1", "HEAD") for one in thresholds
    ]
    return ["have got worse" in table.stdout for table in tables]


def tries_on(core, asv, tries):
    os.sched_setaffinity(0, {core})
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        toy = Toy(Path(folder, "toy"))
        base = toy.commit(FILES)
        run(toy, asv, "machine", "--yes").check_returncode()
        for number, slowdown in tries:
            toy.git("reset", "--quiet", "--hard", base)
            toy.commit({"method.py": METHOD.format(sweeps=200 + 2 * slowdown) + f"# {number}\n"})
            thresholds, seconds = (DEFAULT, CASES[slowdown][1]), []
            for threshold in thresholds:
                began = time.perf_counter()
                rows.append(("track check", slowdown, threshold, tracker(toy, threshold)))
                seconds.append(time.perf_counter() - began)
            # A peer may spend on timing alone as long as the tracker's quicker command took, start-up and
            # all.
            peers = {
                "pytest-benchmark": pytest_benchmark(toy, thresholds, min(seconds)),
                "asv continuous": asv_continuous(toy, asv, thresholds, min(seconds)),
            }
            for tool, alarms in peers.items():
                rows += [(tool, slowdown, *found) for found in zip(thresholds, alarms, strict=True)]
            print(
                f"{slowdown}%: {seconds[0]:.1f} s and {seconds[1]:.1f} s;",
                *(int(row[3]) for row in rows[-6:]),
                flush=True,
            )
    return rows


def main(asv):
    tries = sorted((number, slowdown) for slowdown, (count, _) in CASES.items() for number in range(count))
    cores = sorted(os.sched_getaffinity(0))[:2]
    with ProcessPoolExecutor(len(cores)) as pool:
        shares = pool.map(
            tries_on, cores, [asv] * len(cores), [tries[k :: len(cores)] for k in range(len(cores))]
        )
        rows = pd.DataFrame(
            [row for share in shares for row in share], columns=["tool", "slowdown", "threshold", "alarm"]
        )
    print(
        rows.groupby(["slowdown", "threshold", "tool"])["alarm"]
        .agg(lambda own: f"{own.sum()} of {len(own)}")
        .unstack()
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
