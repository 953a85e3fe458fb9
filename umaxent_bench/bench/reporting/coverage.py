"""The calibration suite's picture."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ..experiments.figures import Coverage
from .styles import BLUE, VERMILION


def draw_coverage(spec: Coverage, _: object) -> Figure:
    table = spec.table
    places = range(len(table))
    labels = table["fit"] + ", " + table["condition"]
    if table["method"].nunique() > 1:
        labels += ", " + table["method"]
    figure = Figure((7.5, 1.2 + 0.23 * len(table)), layout="constrained")
    axes = figure.subplots()
    axes.barh(places, table["most"] - table["least"], 1.0, table["least"], color="0.92", label="Aim")
    axes.axvline(0.95, color="0.4", linewidth=0.8)
    axes.hlines(places, table["low"], table["high"], color=BLUE)
    each = table.filter(like="covers_")
    for number, column in enumerate(each):
        label = None if number else "One parameter"
        axes.plot(each[column], places, "|", color=VERMILION, markersize=8, label=label)
    axes.plot(table["coverage"], places, "o", color=BLUE, markersize=5, label="All three")
    axes.set_yticks(places, labels)
    axes.xaxis.set_major_formatter(PercentFormatter(1.0, decimals=0))
    axes.set(
        xlim=(min(0.8, each.min(axis=None) - 0.02, table["low"].min() - 0.02), 1.005),
        ylim=(len(table) - 0.5, -0.5),
        xlabel="Share of 95% intervals that cover their target",
    )
    axes.grid(False)
    figure.legend(loc="outside lower center", ncols=3)
    return figure
