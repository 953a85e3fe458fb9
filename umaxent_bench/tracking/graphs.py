"""The geometry of the history's graphs, which its page draws as SVG. Coordinates run from 0 to 100."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .history import Entry, Record, evidence_of
from .steps import Quantity, Step

_LEAST_SPAN = 1.4  # Of the time's axis, as a factor, so that noise looks small.


class Point(NamedTuple):
    x: float
    y: float
    bar: tuple[float, float] | None  # The ends of its interval.
    machine: str
    hint: str


class Segment(NamedTuple):
    start: Point
    end: Point
    kind: str  # "plain", "worse", "better" or "break"


class Graph(NamedTuple):
    title: str
    points: list[Point]
    segments: list[Segment]
    top: str  # The values at the ends of the vertical axis.
    bottom: str


def graphs_of(name: str, records: Sequence[Record], steps: Sequence[Step]) -> list[Graph]:
    """Return one of time, and one of each other quantity that the benchmark has."""
    entries = {
        place: record.benchmarks[name]
        for place, record in enumerate(records)
        if record.benchmarks.get(name, {}).get("ratios")
    }
    if not entries:
        return []
    reference = entries[max(entries)]["reference"][:7]
    panels: dict[Quantity, tuple[str, Callable[[Entry], float | None]]] = {
        "time": (f"Time, as a multiple of {reference}'s", lambda entry: evidence_of(entry).interval().ratio),
        "memory": (
            "Peak memory (MB)",
            lambda entry: entry["peak_bytes"] / 1e6 if "peak_bytes" in entry else None,
        ),
        "iterations": ("Iterations", lambda entry: entry.get("iterations")),
        "accuracy": ("Error of the answer", lambda entry: entry.get("error")),
    }
    found = []
    for quantity, (title, value_of) in panels.items():
        values = {place: value for place, entry in entries.items() if (value := value_of(entry)) is not None}
        if not values:
            continue
        axis = _Axis.around(list(values.values()), quantity, entries[max(entries)].get("tolerance", 0.0))
        points = {
            place: Point(
                100 * (place + 0.5) / len(records),
                axis.height(value),
                _bar(entries[place], axis) if quantity == "time" else None,
                entries[place]["machine"],
                f"{records[place].commit}: {value:.3g}",
            )
            for place, value in values.items()
        }
        segments = [
            Segment(points[start], points[end], _kind(steps, quantity, records[end]))
            for start, end in zip(points, list(points)[1:], strict=False)
            if not any("gap" in record.benchmarks.get(name, {}) for record in records[start:end])
        ]
        found.append(Graph(title, list(points.values()), segments, f"{axis.top:.3g}", f"{axis.bottom:.3g}"))
    return found


class _Axis(NamedTuple):
    bottom: float
    top: float
    is_logarithmic: bool

    @classmethod
    def around(cls, values: Sequence[float], quantity: Quantity, tolerance: float) -> "_Axis":
        low, high = min(values), max(values)
        if quantity != "time":
            return cls(
                min(low, 0), max(1.1 * high, tolerance if quantity == "accuracy" else 0, 0) or 1, False
            )
        margin = max(math.sqrt(_LEAST_SPAN * low / high), 1.1)
        return cls(low / margin, high * margin, True)

    def height(self, value: float) -> float:
        """SVG counts downwards."""
        bottom, top, own = (
            math.log(one) if self.is_logarithmic else one for one in (self.bottom, self.top, value)
        )
        return min(max(100 * (top - own) / (top - bottom), 0), 100)


def _bar(entry: Entry, axis: _Axis) -> tuple[float, float] | None:
    _, low, high = evidence_of(entry).interval()
    return None if math.isnan(low) else (axis.height(low), axis.height(high))


def _kind(steps: Sequence[Step], quantity: Quantity, end: Record) -> str:
    own = {step.quantity: step for step in steps if step.after == end.commit}
    if quantity == "time" and "reference" in own:
        return "break"
    return "plain" if quantity not in own else "worse" if own[quantity].is_worse else "better"
