"""Figures that show a thing itself: bars, free-form panels, and sketches of worlds."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from umaxent_bench.core.inputs import Document

from ..experiments.figures import Bars, Panel, Picture, Sketches
from .results import Results
from .styles import BLUE, VERMILION

_LOOKS: list[Document] = [
    {"color": "black", "marker": "^"},
    {"color": BLUE},
    {"color": VERMILION, "linestyle": "--"},
]


def _in_rows(count: int, most: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    columns = min(count, most)
    figure = Figure((width * columns + 0.6, height * math.ceil(count / columns) + 0.4), layout="constrained")
    return figure, [
        figure.add_subplot(math.ceil(count / columns), columns, number + 1) for number in range(count)
    ]


def draw_bars(spec: Bars, results: Results) -> Figure:
    summary, methods = results.summary, results.methods
    means = (
        summary[summary["n"] == summary["n"].max()]
        .pivot(index="method", columns="metric", values="mean")
        .loc[methods]
    )
    figure, panels = _in_rows(len(spec.panels), 2, 5.2, 0.6 + 0.4 * len(methods))
    for axes, (metric, label) in zip(panels, spec.panels.items(), strict=True):
        reach = np.abs(means[[f"{metric}_low", f"{metric}_high"]].to_numpy().T - means[metric].to_numpy())
        bars = axes.barh(range(len(methods)), means[metric], xerr=reach, color=BLUE, capsize=3, height=0.6)
        axes.bar_label(bars, [f"{value:.2f}" for value in means[metric]], padding=4)
        axes.set_yticks(range(len(methods)), methods)
        axes.margins(x=0.15)
        axes.set(xlabel=label, ylim=(len(methods) - 0.5, -0.5))
    return figure


def draw_picture(spec: Picture, _: object) -> Figure:
    lone = len(spec.panels) == 1
    figure, panels = _in_rows(len(spec.panels), 3, 6.0 if lone else 3.5, 3.8 if lone else 3.2)
    peak = max((np.max(panel.shades) for panel in spec.panels if panel.shades is not None), default=None)
    for axes, panel in zip(panels, spec.panels, strict=True):
        _draw_panel(axes, panel, peak)
    if peak is not None:
        figure.colorbar(panels[-1].images[0], ax=panels, label=spec.shade_label, shrink=0.7)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=1 if lone else 3)
    return figure


def _draw_panel(axes: Axes, panel: Panel, peak: float | None) -> None:
    if panel.shades is not None:
        axes.imshow(panel.shades, "Blues", vmin=0, vmax=peak, extent=panel.extent)  # type: ignore[arg-type]
    for line, look in zip(panel.lines, _LOOKS, strict=False):
        x, y = np.transpose(line.points)
        axes.plot(
            x, y, **(look if line.joined else look | {"linestyle": "none", "markersize": 5}), label=line.label
        )
        if line.band is not None:
            axes.fill_between(x, *np.transpose(line.band), color=look["color"], alpha=0.15, linewidth=0)
    axes.set(
        title=panel.title,
        xlabel=panel.labels[0],
        ylabel=panel.labels[1],
        aspect="equal" if panel.to_scale else "auto",
    )


def draw_sketches(spec: Sketches, _: object) -> Figure:
    figure, panels = _in_rows(len(spec.worlds), 4, 2.5, 2.3)
    for axes, (name, world) in zip(panels, spec.worlds.items(), strict=True):
        places, reward = np.array(world["places"]), np.array(world["reward"])
        axes.add_collection(
            LineCollection(list(places[world["links"]]), colors="0.75", linewidths=0.5, zorder=1)
        )
        size = min(120, 4000 / len(places), 14000 / len(np.unique(places[:, 0])) ** 2 + 15)
        dots = axes.scatter(
            places[:, 0],
            places[:, 1],
            size,
            reward,
            cmap="cividis",
            edgecolors="0.2",
            linewidths=0.4,
            zorder=2,
        )
        figure.colorbar(dots, ax=axes, shrink=0.6, aspect=15).ax.tick_params(labelsize=7)
        axes.margins(0.08)
        axes.set_aspect("equal", "datalim")
        axes.set_title(name)
        axes.set_axis_off()
    return figure
