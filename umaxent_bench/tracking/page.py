"""`track history`: the history as one page, which needs no network."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from . import history, steps
from .graphs import Graph, graphs_of
from .processes import containing
from .repository import Commit


class _Benchmark(NamedTuple):
    name: str
    graphs: list[Graph]
    behind: tuple[float, Commit] | None  # How much slower it is now than at its best, and where that was.
    failure: str | None  # At the last commit that tried it.


def page_of(folder: Path, only: str = "") -> tuple[str, list[steps.Step]]:
    """Return the page, and the steps that it shows."""
    records, plain = history.records(folder), history.plain_timings(folder)
    if not (every := list(dict.fromkeys([*steps.names_in(records), *(own.benchmark for own in plain)]))):
        raise ValueError(f"{folder} holds no records; run umaxent-bench track record first")
    names = containing(only, every)
    found = [step for step in steps.find(records) if step.benchmark in names]
    found.sort(key=lambda step: (step.after.order, step.before.order, step.is_worse), reverse=True)
    groups = defaultdict(list)
    for step in found:
        groups[step.before, step.after].append(step)
    benchmarks = [
        _Benchmark(
            name,
            graphs_of(name, records, [step for step in found if step.benchmark == name]),
            steps.behind_its_best(records, name),
            [record.benchmarks[name] for record in records if name in record.benchmarks][-1].get("gap"),
        )
        for name in steps.names_in(records)
        if name in names
    ]
    versions = {record.commit: record.versions for record in records}
    machines = (entry.get("machine") for record in records for entry in record.benchmarks.values())
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("history.html.jinja").render(
        benchmarks=sorted(benchmarks, key=lambda one: (not one.failure, -one.behind[0] if one.behind else 0)),
        groups=[(*pair, _changed(versions[pair[0]], versions[pair[1]]), own) for pair, own in groups.items()],
        records=records,
        machines=list(dict.fromkeys(filter(None, machines))),
        plain=[own for own in plain if own.benchmark in names],
        evidence_of=history.evidence_of,
    )
    return page, found


def _changed(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return [f"{name} {before[name]} to {own}" for name, own in after.items() if before.get(name, own) != own]
