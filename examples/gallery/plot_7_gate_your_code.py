"""
Catch a slowdown in your own code
=================================

A new repository has one module and one benchmark. We slow a function down, and ask the tracker what changed.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt

METHOD = """
def plan():
    return sum(range({steps}))

def smooth():
    return sum(range(50_000))

def fit():
    return plan() + smooth()
"""
BENCHMARK = """
from method import fit

def test_fit(benchmark):
    assert benchmark(fit) > 0
"""
GIT = "git", "-c", "user.name=example", "-c", "user.email=example@example.org", "-c", "commit.gpgsign=false"

with TemporaryDirectory() as folder:
    Path(folder, "method.py").write_text(METHOD.format(steps=50_000))
    Path(folder, "test_fit.py").write_text(BENCHMARK)
    for command in (["init"], ["add", "."], ["commit", "--message=Start"]):
        subprocess.run([*GIT, *command], cwd=folder, check=True, capture_output=True)

    Path(folder, "method.py").write_text(METHOD.format(steps=100_000))
    check = sys.executable, "-m", "umaxent_bench", "track", "check", "--report=report"
    print(subprocess.run(check, cwd=folder, capture_output=True, text=True).stdout)
    (found,) = json.loads(Path(folder, "report/gate.json").read_text())["benchmarks"].values()

plt.figure(figsize=(5, 2), layout="constrained")
plt.barh(["Last commit", "Working tree"], [1, found["ratio"]], color=["0.6", "C3"])
plt.title(f"test_fit: {found['verdict']}")
plt.xlabel("Time, as a multiple of the last commit's")
