"""`make bench-check`: fail if the working tree is slower or less accurate than BASE."""

import json
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pandas as pd

from tests.benchmarks import accuracy, commands
from tests.benchmarks.cases import CASES, COMPILE
from tests.benchmarks.decision import Evidence, objections
from tests.benchmarks.timing import time_both
from tests.benchmarks.trees import ROOT, Repository, UsageError
from umaxent_bench.bench.reporting.exports import to_markdown

FORMAT = 1
NAMES = [*(name for name in CASES if name != COMPILE), *accuracy.CHECKS]
_OBJECTIONS = {"regression": "Accuracy regression", "failing": "Failing", "not compared": "Not compared"}


def names_in(tree):
    code = "from tests.benchmarks.cases import CASES; print(*CASES, sep='\\n')"
    listing = subprocess.run([tree.python, "-c", code], cwd=tree.folder, capture_output=True, text=True)
    return [name for name in listing.stdout.splitlines() if name != COMPILE]


def report_of(commit, versions, evidence, outcomes):
    """Return all that the gate found, as JSON would hold it."""

    def benchmark(found):
        ratio, low, high = found.interval() if found.compared else [None] * 3
        return {
            "verdict": found.verdict(),
            **{"ratio": ratio, "low": low, "high": high, "rounds": len(found.ratios)},
            "base_seconds": np.median(found.base_seconds) if found.compared else None,
            **{key: found.by_side(key) for key in ("iterations", "peak_bytes", "error")},
            "failures": {side: why for side, why in found.failures.items() if found.in_base or side == "new"},
        }

    reasons = [
        f"{_OBJECTIONS[one.verdict]}: {name}" for name, one in outcomes.items() if one.verdict in _OBJECTIONS
    ]
    if evidence:
        reasons += objections(evidence)
    elif all(one.verdict == "new" for one in outcomes.values()):
        reasons.append("Nothing could be compared")
    return {
        "format": FORMAT,
        "base": asdict(commit),
        "passed": not reasons,
        "objections": reasons,
        "versions": versions,
        "benchmarks": {name: benchmark(found) for name, found in evidence.items()},
        "accuracy": {name: outcome._asdict() for name, outcome in outcomes.items()},
    }


def tables_of(report):
    def row(name, found):
        timed = found["ratio"] is not None
        return {
            "benchmark": name,
            "base ms": f"{1000 * found['base_seconds']:.4g}" if timed else "",
            "new / base": f"{found['ratio']:.2f}" if timed else "",
            "99% interval": f"{found['low']:.2f} to {found['high']:.2f}" if timed else "",
            "rounds": str(found["rounds"]),
            "iterations": " to ".join(map(str, dict.fromkeys(found["iterations"].values()))),
            "peak MB": " to ".join(f"{peak / 1e6:.1f}" for peak in found["peak_bytes"].values()),
            "verdict": found["verdict"],
        }

    base, new = report["versions"]["base"], report["versions"]["new"]
    rows = {
        "Libraries that differ": [
            {"library": name, "base": base[name], "new": new[name]} for name in new if base[name] != new[name]
        ],
        "Speed and memory": [row(*item) for item in report["benchmarks"].items()],
        "Failures": [
            {"benchmark": name, "side": side, "message": message}
            for name, found in report["benchmarks"].items()
            for side, message in found["failures"].items()
        ],
        "Accuracy": [
            {"check": name, "verdict": found["verdict"]} for name, found in report["accuracy"].items()
        ],
    }
    return {title: pd.DataFrame(found) for title, found in rows.items() if found}


def conclusion(report):
    return report["objections"] or [f"Passed: as fast and as accurate as {report['base']['id'][:7]}"]


def write(report, folder):
    folder.mkdir(exist_ok=True)
    (folder / "gate.json").write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    head = f"# The gate {'passed' if report['passed'] else 'failed'}\n\n"
    head += "".join(f"- {line}\n" for line in conclusion(report)) + "\n"
    (folder / "gate.md").write_bytes(head.encode() + to_markdown(tables_of(report)))


def check(commit, base, new, names, folder):
    outcomes = {}
    for name in names:
        if name in accuracy.CHECKS:
            print(f"Comparing {name}", file=sys.stderr)
            outcomes[name] = accuracy.CHECKS[name](base, new)
            print(f"{name}: {outcomes[name].verdict}\n{outcomes[name].details.rstrip()}\n")
    evidence = {name: Evidence(in_new=name in CASES) for name in names if name not in accuracy.CHECKS}
    time_both(base, new, evidence)
    report = report_of(commit, {"base": base.versions, "new": new.versions}, evidence, outcomes)
    write(report, folder)
    for title, table in tables_of(report).items():
        print(f"{title}\n{table.to_string(index=False)}\n")
    print(*conclusion(report), sep="\n")
    return 0 if report["passed"] else 3


def main():
    folder = ROOT / "runs"
    for stale in folder.glob("gate.*"):
        stale.unlink()
    repository = Repository()
    try:
        commit = repository.commit(commands.option("BASE") or "HEAD", "BASE")
        commands.chosen(NAMES)  # Before any long work.
        base = repository.build(commit)
        names = commands.chosen(list(dict.fromkeys([*NAMES, *names_in(base)])))
        return check(commit, base, repository.working_tree(), names, folder)
    except UsageError as error:
        folder.mkdir(exist_ok=True)
        message = to_markdown({"The gate could not run": pd.DataFrame({"reason": [str(error)]})})
        (folder / "gate.md").write_bytes(message)
        raise


if __name__ == "__main__":
    commands.run(main)
