"""Fail if the working tree is slower or less accurate than a git ref. See docs/benchmarks.md."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd

from tests.benchmarks.cases import CASES, COMPILE
from tests.benchmarks.decision import Evidence, objections
from tests.benchmarks.timing import ROOT, time_both

SCRATCH = ROOT / ".bench"
ACCURACY_TRIALS = {"kld": 40, "ile": 5}
# Drawing would be half of such a short run. Where this name is no longer in use, setting it does no harm.
WITHOUT_FIGURES = """
import runpy, umaxent_bench.workflow
umaxent_bench.workflow.report_files = lambda results: {}
runpy.run_module("umaxent_bench", run_name="__main__")
"""


def check_out(ref):
    """Return a copy of `ref`, which keeps its own compiled kernels from one run to the next."""
    found = subprocess.run(
        ["git", "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    if found.returncode:
        print(f"Error: BASE={ref} is not a commit of this repository", file=sys.stderr)
        sys.exit(2)
    tree = SCRATCH / found.stdout.strip()
    if not tree.exists():
        SCRATCH.mkdir(exist_ok=True)
        archive, draft = tree.with_suffix(".zip"), tree.with_suffix(".draft")
        subprocess.run(["git", "archive", "--output", archive, tree.name], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, draft)
        archive.unlink()
        draft.rename(tree)
    return tree


def names_in(tree):
    if not (tree / "tests/benchmarks/cases.py").exists():
        return []
    code = "from tests.benchmarks.cases import CASES; print(*CASES, sep='\\n')"
    return subprocess.run(
        [sys.executable, "-c", code], cwd=tree, capture_output=True, text=True
    ).stdout.splitlines()


def table(evidence):
    def row(name, found):
        cells = {
            "benchmark": name,
            "base ms": "",
            "new / base": "",
            "99% interval": "",
            "rounds": len(found.ratios),
        }
        if found.compared:
            ratio, low, high = found.interval()
            cells |= {"base ms": f"{1000 * np.median(found.base_seconds):.4g}", "new / base": f"{ratio:.2f}"}
            cells["99% interval"] = f"{low:.2f} to {high:.2f}"
        counts = " to ".join(map(str, dict.fromkeys(filter(None, found.iterations.values()))))
        memory = " to ".join(f"{peak / 1e6:.1f}" for peak in found.peak_bytes.values())
        return cells | {"iterations": counts, "peak MB": memory, "verdict": found.verdict()}

    errors = [
        f"{name}, {side}: {error}"
        for name, found in evidence.items()
        for side, error in found.errors.items()
        if found.in_base or side == "new"
    ]
    return "\n".join(
        [pd.DataFrame([row(*item) for item in evidence.items()]).to_string(index=False), *errors]
    )


def accuracy_objections(trees):
    """Run the base's suite files on both sides, since newer code must read older files."""
    for suite, trials in ACCURACY_TRIALS.items():
        print(f"Comparing accuracy on {suite}", file=sys.stderr)
        folders = {side: tree / ".bench" / "runs" / suite for side, tree in trees.items()}
        arguments = ["run", trees["base"] / "suites" / f"{suite}.toml", f"--trials={trials}", "--jobs=1"]
        runs = {
            side: started(tree, *arguments, "--out", folders[side])
            for side, tree in trees.items()
            if side == "new" or not (folders[side] / "manifest.json").exists()
        }
        messages = {side: run.communicate()[0] for side, run in runs.items()}
        if broken := [side for side, run in runs.items() if run.returncode not in (0, 3)]:
            for side in broken:
                yield f"The {suite} suite does not run on the {side} side: {messages[side][-500:]}"
            continue
        comparing = started(trees["new"], "compare", *folders.values())
        print(f"\nAccuracy on {suite}, {trials} trials\n{comparing.communicate()[0]}")
        if comparing.returncode == 3:
            yield f"Accuracy regression: {suite}"
        elif comparing.returncode:
            yield f"Accuracy on {suite} could not be compared"


def started(tree, *arguments):
    command = [sys.executable, "-c", WITHOUT_FIGURES, *arguments]
    return subprocess.Popen(command, cwd=tree, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def main(ref, new=ROOT):
    trees = {"base": check_out(ref), "new": new}
    if not (trees["base"] / "umaxent_bench").is_dir():
        print(f"Nothing could be compared: {ref} has no package")
        return 3
    reasons, before = list(accuracy_objections(trees)), names_in(trees["base"])
    names = [name for name in dict.fromkeys([*CASES, *before]) if name != COMPILE]
    evidence = {name: Evidence(in_new=name in CASES) for name in names}
    time_both(trees, evidence)
    print(f"{table(evidence)}\n{COMPILE}: too slow to repeat here; make bench records it\n")
    reasons += objections(evidence)
    print("\n".join(reasons) or f"Passed: as fast and as accurate as {ref}")
    return 3 if reasons else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
