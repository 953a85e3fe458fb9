"""The stored history: a JSON file for each commit. docs/benchmarks.md describes its formats."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, TypedDict, cast

from umaxent_bench.core.inputs import Document
from umaxent_bench.core.writing import write_file

from .evidence import NEW, Answer, Comparison
from .repository import Commit

FORMAT = 2


class Entry(TypedDict, total=False):
    """One benchmark at one commit, timed beside its `reference`; or the reason for a `gap`."""

    reference: str
    machine: str
    ratios: list[float]
    seconds: list[float]
    base_seconds: list[float]
    peak_bytes: int
    iterations: float
    error: float
    tolerance: float
    gap: str


class Record:
    """One commit's file, which is replaced whole after every round."""

    def __init__(self, folder: Path, commit: Commit) -> None:
        self.commit = commit
        self._path = folder / f"{commit.id[:12]}.json"
        stored = _read(self._path) if self._path.exists() else {}
        self.versions: dict[str, str] = stored.get("versions", {})
        self.benchmarks: dict[str, Entry] = stored.get("benchmarks", {})
        # By an earlier commit: the benchmarks that were timed directly beside it.
        self.confirmations: dict[str, dict[str, Entry]] = stored.get("confirmations", {})

    def save(self) -> None:
        content = {
            "format": FORMAT,
            "commit": asdict(self.commit),
            "versions": self.versions,
            "benchmarks": self.benchmarks,
            "confirmations": self.confirmations,
        }
        self._path.parent.mkdir(parents=True, exist_ok=True)
        write_file(self._path, (json.dumps(content, indent=1) + "\n").encode())


class PlainTiming(NamedTuple):
    """A benchmark in a run of format 1, which had no reference."""

    benchmark: str
    time: str
    commit: str
    is_dirty: bool
    machine: str
    median: float
    fastest: float
    iterations: int | None


def entry_of(evidence: Comparison, reference: Commit, machine: str) -> Entry:
    """Return what is stored of a comparison, in which this commit is the new side."""
    answer = vars(evidence.answers.get(NEW, Answer()))
    entry = {
        "reference": reference.id,
        "machine": machine,
        "ratios": [_short(ratio) for ratio in evidence.ratios],
        "seconds": [_short(seconds) for seconds in evidence.new_seconds],
        "base_seconds": [_short(seconds) for seconds in evidence.base_seconds],
        **{key: _short(value) for key, value in answer.items() if isinstance(value, int | float)},
    }
    return cast(Entry, entry)


def evidence_of(entry: Entry) -> Comparison:
    if not entry.get("ratios"):
        return Comparison()
    answer = Answer(
        entry.get("peak_bytes"), entry.get("iterations"), entry.get("error"), entry.get("tolerance")
    )
    return Comparison(
        list(entry["ratios"]),
        list(entry["base_seconds"]),
        list(entry["seconds"]),
        answers={NEW: answer},
        call_seconds=min(entry["seconds"] + entry["base_seconds"]),
        is_busy=False,  # That is not stored, and taking turns suits any call.
    )


def records(folder: Path) -> list[Record]:
    """Return the records of format 2, oldest commit first."""
    stored = map(_read, folder.glob("*.json"))
    commits = [Commit(**found["commit"]) for found in stored if found["format"] == FORMAT]
    return [Record(folder, commit) for commit in sorted(commits, key=lambda commit: commit.order)]


def plain_timings(folder: Path) -> list[PlainTiming]:
    runs = [found for found in map(_read, folder.glob("*.json")) if found["format"] == 1]
    found = []
    for run in runs:
        about = run["time"], run["commit"], run["dirty"], str(run["machine"])
        for name, own in run["benchmarks"].items():
            found.append(PlainTiming(name, *about, own["median"], own["min"], own.get("iterations")))
    return sorted(found, key=lambda timing: (timing.benchmark, timing.time))


def _read(path: Path) -> Document:
    try:
        stored = dict(json.loads(path.read_bytes()))
        version = stored["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a file of the history: {error!r}") from error
    if version not in (1, FORMAT):
        raise ValueError(f"{path} has format {version!r}, but this release reads formats 1 to {FORMAT}")
    return stored


def _short(number: float) -> float:
    return number if isinstance(number, int) else float(f"{number:.5g}")
