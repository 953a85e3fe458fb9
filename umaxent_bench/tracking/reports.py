"""What `track check` found, as text, Markdown and JSON."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from .evidence import BASE, NEW, Comparison, Verdict
from .repository import Commit

FORMAT = 2
REGRESSIONS = {
    Verdict.slower: "Speed regression",
    Verdict.more_memory: "Memory regression",
    Verdict.less_accurate: "Accuracy regression",
}
_OBJECTIONS = REGRESSIONS | {
    Verdict.failing: "Failing benchmark",
    Verdict.not_compared: "Not compared, though both sides should have it",
}
_UNCOMPARED = Verdict.failing, Verdict.not_compared, Verdict.new, Verdict.skipped

Table = Sequence[Mapping[str, str]]


@dataclass(frozen=True)
class Report:
    base: Commit
    base_versions: Mapping[str, str]
    new_versions: Mapping[str, str]
    evidence: Mapping[str, Comparison]

    @property
    def has_a_regression(self) -> bool:
        return any(found.verdict() in REGRESSIONS for found in self.evidence.values())

    def objections(self) -> list[str]:
        """Return the reasons for the check to fail."""
        verdicts = {name: found.verdict() for name, found in self.evidence.items()}
        reasons = [f"{_OBJECTIONS[one]}: {name}" for name, one in verdicts.items() if one in _OBJECTIONS]
        is_empty = all(verdict in _UNCOMPARED for verdict in verdicts.values())
        return reasons + ["Nothing could be compared"] * is_empty

    def as_text(self) -> str:
        tables = [f"{title}\n{as_columns(table)}\n" for title, table in self._tables().items()]
        return "\n".join([*tables, *self._conclusion()])

    def as_markdown(self) -> str:
        lines = [f"# The gate {'failed' if self.objections() else 'passed'}", ""]
        lines += [f"- {escaped(line)}" for line in self._conclusion()]
        for title, table in self._tables().items():
            header, *body = ([*map(escaped, row)] for row in (table[0], *(own.values() for own in table)))
            rows = header, ["---"] * len(header), *body
            lines += ["", f"## {title}", "", *(f"| {' | '.join(row)} |" for row in rows)]
        return "\n".join(lines) + "\n"

    def as_json(self) -> str:
        content = {
            "format": FORMAT,
            "base": asdict(self.base),
            "passed": not self.objections(),
            "objections": self.objections(),
            "versions": {BASE: self.base_versions, NEW: self.new_versions},
            "benchmarks": {name: _entry(found) for name, found in self.evidence.items()},
        }
        return json.dumps(content, indent=1) + "\n"

    def _conclusion(self) -> list[str]:
        undecided = sum(found.verdict() == Verdict.undecided for found in self.evidence.values())
        doubt = f", though {undecided} of the benchmarks were too noisy to tell" if undecided else ""
        return self.objections() or [f"Passed: no regression since {self.base.short}{doubt}"]

    def _tables(self) -> dict[str, Table]:
        before, after, every = self.base_versions, self.new_versions, self.evidence.items()
        tables: dict[str, Table] = {
            "Libraries that differ": [
                {"library": name, "base": before.get(name, ""), "new": version}
                for name, version in after.items()
                if before.get(name) != version
            ],
            "Benchmarks": [_row(name, found) for name, found in every],
            "Where the time grew": [
                {"benchmark": name, **row} for name, found in every for row in function_rows(found)
            ],
            "Losses that grew": [
                {
                    "benchmark": name,
                    "loss": loss,
                    "by": f"{mean:.1%}",
                    "99% interval": f"{low:.1%} to {high:.1%}",
                }
                for name, found in every
                for loss, (mean, low, high) in found.worse_losses().items()
            ],
            "Failures": [
                {"benchmark": name, "side": side, "message": message}
                for name, found in every
                for side, message in found.failures.items()
            ],
        }
        return {title: table for title, table in tables.items() if table}


def function_rows(evidence: Comparison) -> Iterator[dict[str, str]]:
    for function, (before, after) in evidence.functions.items():
        yield {"function": function, "base ms": f"{1000 * before:.4g}", "new ms": f"{1000 * after:.4g}"}


def as_columns(table: Table) -> str:
    rows = [list(table[0]), *(list(row.values()) for row in table)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def escaped(text: str) -> str:
    """Keep text as text in Markdown."""
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text)


def _by_side(evidence: Comparison, quantity: str) -> dict[str, float]:
    found = {side: getattr(evidence.answers.get(side), quantity, None) for side in (BASE, NEW)}
    return {side: value for side, value in found.items() if value is not None}


def _row(name: str, found: Comparison) -> dict[str, str]:
    timing = dict.fromkeys(["base ms", "new / base", "99% interval"], "")
    if found.is_timed:
        ratio, low, high = found.interval()
        cells = f"{1000 * np.median(found.base_seconds):.4g}", f"{ratio:.2f}", f"{low:.2f} to {high:.2f}"
        timing = dict(zip(timing, cells, strict=True))
    return {
        "benchmark": name,
        **timing,
        "rounds": str(len(found.ratios)),
        "iterations": " to ".join(map(str, dict.fromkeys(_by_side(found, "iterations").values()))),
        "peak MB": " to ".join(f"{peak / 1e6:.1f}" for peak in _by_side(found, "peak_bytes").values()),
        "verdict": found.verdict(),
    }


def _entry(found: Comparison) -> dict[str, object]:
    return {
        "verdict": found.verdict(),
        **(found.interval()._asdict() if found.is_timed else dict.fromkeys(["ratio", "low", "high"])),
        "rounds": len(found.ratios),
        "base_seconds": np.median(found.base_seconds) if found.is_timed else None,
        **{quantity: _by_side(found, quantity) for quantity in ("iterations", "peak_bytes", "error")},
        "failures": found.failures,
        "functions": found.functions,
        "losses": {loss: change.ratio for loss, change in found.loss_changes().items()},
    }
