"""The stored history: a file for each commit. docs/benchmarks.md describes its formats."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd

from tests.benchmarks.decision import Evidence
from tests.benchmarks.trees import ROOT, Commit, UsageError

FORMAT = 2
HISTORY = ROOT / "results" / "history"
_ANSWER = ("peak_bytes", "iterations", "error", "tolerance")
_COLUMNS = [
    *("benchmark", "commit", "subject", "date", "depth", "machine", "versions", "reference"),
    *("ratio", "low", "high", "seconds", *_ANSWER, "gap"),
]


class Record:
    """One commit's file. Every change is written at once, and the file is replaced whole."""

    def __init__(self, folder, commit):
        self.commit = commit
        self._path = folder / f"{commit.id[:12]}.json"
        stored = _read(self._path) if self._path.exists() else {}
        self.versions = stored.get("versions", {})
        self.benchmarks = stored.get("benchmarks", {})
        self.confirmations = stored.get("confirmations", {})

    def save(self):
        content = {
            "format": FORMAT,
            "commit": asdict(self.commit),
            "versions": self.versions,
            "benchmarks": self.benchmarks,
            "confirmations": self.confirmations,
        }
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_suffix(".draft")
        draft.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
        draft.replace(self._path)


def entry_of(evidence, machine):
    """Return what is stored of a comparison, in which this commit is the new side."""
    answer = evidence.answers.get("new", {})
    return {
        "machine": machine,
        "ratios": [_short(ratio) for ratio in evidence.ratios],
        "seconds": [_short(seconds) for seconds in evidence.new_seconds],
        "base_seconds": [_short(seconds) for seconds in evidence.base_seconds],
        **{key: _short(answer[key]) for key in _ANSWER if answer.get(key) is not None},
    }


def evidence_of(entry):
    if not entry.get("ratios"):
        return Evidence()
    return Evidence(
        ratios=list(entry["ratios"]),
        base_seconds=list(entry["base_seconds"]),
        new_seconds=list(entry["seconds"]),
        answers={"new": {key: entry[key] for key in _ANSWER if key in entry}},
        call_seconds=min(entry["seconds"] + entry["base_seconds"]),
    )


def records(folder=HISTORY):
    """Return the records of format 2, oldest commit first."""
    stored = map(_read, folder.glob("*.json"))
    commits = [Commit(**found["commit"]) for found in stored if found["format"] == FORMAT]
    return [Record(folder, commit) for commit in sorted(commits, key=lambda one: (one.depth, one.date))]


def load(folder=HISTORY):
    """Return a row for each benchmark of each commit, in order. Format 1 has seconds but no ratios."""
    runs = [found for found in map(_read, sorted(folder.glob("*.json"))) if found["format"] == 1]
    rows = [row for run in sorted(runs, key=lambda run: run["time"]) for row in _format_1_rows(run)]
    rows += [row for record in records(folder) for row in _rows(record)]
    return pd.DataFrame(rows).reindex(columns=list(dict.fromkeys([*_COLUMNS, *(rows[0] if rows else ())])))


def _rows(record):
    about = asdict(record.commit)
    about["commit"] = about.pop("id")
    for name, entry in record.benchmarks.items():
        row = about | entry | {"benchmark": name, "versions": record.versions}
        if "gap" not in entry:
            row["ratio"], row["low"], row["high"] = evidence_of(entry).interval()
            row["seconds"] = np.median(entry["seconds"])
        yield {column: row.get(column, np.nan) for column in _COLUMNS}


def _format_1_rows(run):
    about = {"commit": run["commit"], "dirty": run["dirty"], "date": run["time"], "machine": run["machine"]}
    for name, found in run["benchmarks"].items():
        yield about | found | {"benchmark": name, "seconds": found["median"]}


def _read(path):
    try:
        stored = json.loads(path.read_bytes())
        version = stored["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is not a file of the history: {error!r}") from error
    if version not in (1, FORMAT):
        raise UsageError(f"{path} has format {version!r}, but this release reads formats 1 to {FORMAT}")
    return stored


def _short(number):
    return number if isinstance(number, int) else float(f"{number:.5g}")
