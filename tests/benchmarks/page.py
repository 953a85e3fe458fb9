"""`make bench-history`: the history as one self-contained page."""

import base64
import io
from collections import defaultdict
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from tests.benchmarks import commands, history, steps
from tests.benchmarks.trees import ROOT, UsageError
from umaxent_bench.bench.reporting.styles import BLUE, GREEN, ORANGE, PURPLE, RC, VERMILION

PAGE = ROOT / "runs" / "history.html"
MARKERS = list(zip("osD^vP*X", [BLUE, ORANGE, PURPLE, "#555555"] * 2, strict=True))
SIGNS = "●■◆▲▼✚★✖"
_MOST_LABELS = 12
# For each kind of step: its column, the panel's title, and the unit.
_PANELS = {
    "time": ("ratio", "Time", 1),
    "memory": ("peak_bytes", "Peak memory (MB)", 1e6),
    "iterations": ("iterations", "Iterations", 1),
    "accuracy": ("error", "Error of the answer", 1),
}


def plot(rows, commits, machines, found):
    """Draw one benchmark. A commit that did not run it leaves a gap."""
    rows = rows.set_index("commit").reindex(commits)
    figure = Figure((13, 2.5))
    figure.subplots_adjust(0.05, 0.25, 0.99, 0.88, wspace=0.27)
    places = np.arange(len(commits))
    panels = figure.subplots(1, len(_PANELS), width_ratios=[1.7, 1, 1, 1])
    for axes, (quantity, (column, title, unit)) in zip(panels, _PANELS.items(), strict=True):
        values = rows[column].to_numpy(float) / unit
        if np.isnan(values).all():
            axes.remove()
            continue
        axes.plot(places, values, color="0.65", linewidth=1)
        for number, machine in enumerate(machines):
            marker, colour = MARKERS[number % len(MARKERS)]
            own = (rows["machine"] == machine).to_numpy()
            axes.plot(places[own], values[own], marker, color=colour, markersize=4.5, clip_on=False)
        for step in found:
            if step.quantity == quantity:
                ends = [commits.index(commit.id) for commit in (step.before, step.after)]
                axes.plot(
                    ends, values[ends], color=VERMILION if step.worse else GREEN, linewidth=2.5, zorder=1
                )
        if quantity == "time":
            title = f"Time, as a multiple of {rows['reference'].dropna().iloc[-1][:7]}'s"
            _as_ratios(axes, places, rows)
        elif quantity == "accuracy":
            allowed = rows["tolerance"].max()
            title = f"{title} (at most {allowed:.2g})"
            axes.set_ylim(0, allowed)
            axes.yaxis.set_major_formatter("{x:.2g}")
        else:
            axes.set_ylim(0, 1.15 * np.nanmax(values) or 1)
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=quantity == "iterations"))
        stride = -(-len(commits) // _MOST_LABELS)
        axes.set_xticks(places[::-stride], [one[:7] for one in commits[::-stride]], rotation=50, ha="right")
        axes.set(title=title, xlim=(-0.5, len(commits) - 0.5))
        axes.tick_params(labelsize=8)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=90)
    return base64.b64encode(png.getvalue()).decode()


def _as_ratios(axes, places, rows):
    axes.vlines(places, rows["low"], rows["high"], color="0.3", linewidth=1)
    axes.axhline(1, color="0.8", linestyle=":", zorder=0)
    low = min(rows["ratio"].min() / 1.2, 0.7)
    high = max(rows["ratio"].max() * 1.2, 1.45)
    axes.set(yscale="log", ylim=(low, high))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 6 * low else (1, 1.4, 2, 3, 5, 7)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def changed_libraries(before, after):
    return [
        f"{name} {before[name]} to {version}"
        for name, version in after.items()
        if before.get(name, version) != version
    ]


def page_of(folder):
    """Return the page, and the steps that it shows."""
    table = history.load(folder)
    if table.empty:
        raise UsageError(f"{folder} holds no records; run make bench-record first")
    names = commands.chosen(table["benchmark"].unique().tolist())
    table = table[table["benchmark"].isin(names)]
    records = history.records(folder)
    versions = {record.commit: record.versions for record in records}
    found = [step for step in steps.find(records) if step.benchmark in names]
    found.sort(key=lambda step: (-step.after.depth, -step.before.depth, not step.worse))
    grouped = defaultdict(list)
    for step in found:
        grouped[step.before, step.after].append(step)
    ratios = table[table["depth"].notna()]
    machines = ratios["machine"].dropna().unique().tolist()
    commits = [record.commit.id for record in records]
    benchmarks = dict(list(ratios.groupby("benchmark", sort=False)))
    with rc_context(RC):
        plots = {
            name: plot(rows, commits, machines, [step for step in found if step.benchmark == name])
            for name, rows in benchmarks.items()
        }
    loader = FileSystemLoader(Path(__file__).parent)
    template = Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template(
        "history.html.jinja"
    )
    page = template.render(
        groups=[(*pair, changed_libraries(*map(versions.get, pair)), own) for pair, own in grouped.items()],
        records=records,
        signs={
            machine: (SIGNS[n % len(SIGNS)], MARKERS[n % len(SIGNS)][1]) for n, machine in enumerate(machines)
        },
        numbers={name: number for number, name in enumerate(benchmarks)},
        plots=plots,
        rows={
            name: [row.dropna().to_dict() for _, row in rows.iterrows()] for name, rows in benchmarks.items()
        },
        without_ratios=[row.dropna().to_dict() for _, row in table[table["depth"].isna()].iterrows()],
    )
    return page, found


def main():
    page, found = page_of(history.HISTORY)
    for step in found:
        where = f"{step.before.id[:7]}..{step.after.id[:7]}"
        print(f"{where} {'worse ' if step.worse else 'better'} {step.benchmark}: {step.size}")
    PAGE.parent.mkdir(exist_ok=True)
    PAGE.write_text(page, encoding="utf-8")
    print(f"{len(found)} steps. Page: {PAGE.relative_to(ROOT)}")


if __name__ == "__main__":
    commands.run(main)
