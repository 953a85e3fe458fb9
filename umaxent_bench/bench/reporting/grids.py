"""Figures made of cells: coloured tables, and the fugitive's map."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from umaxent_bench.core.inputs import Document

from ..experiments.figures import Grids, Map
from ..worlds.pings import MOUNTAIN, OTHER_HOUSE, REAL_HOUSE, TOWER
from .curves import plain_ticks

_MOST_LABELLED_CELLS = 400
_LANDMARKS = {TOWER: "Tower", REAL_HOUSE: "Safe house 1\n(the goal)", OTHER_HOUSE: "Safe house 2"}


def _ink(colour: Sequence[float]) -> str:
    return "black" if np.dot(colour[:3], (0.3, 0.59, 0.11)) > 0.5 else "white"


def _cell_text(value: float, scale: str) -> str:
    if scale == "score":
        return f"{value:.2f}".removeprefix("0")
    if scale == "log" and 1000 <= value < math.inf:
        return f"{value / 1000:.0f}k"
    if scale == "log":
        return (
            f"{value:.0f}"
            if value >= 10
            else f"{value:.1f}"
            if value >= 1
            else f"{value:.1g}".removeprefix("0")
        )
    return (
        f"{value:.2f}".removeprefix("0").removesuffix(".00") if value >= 0.005 else "0" if value == 0 else ""
    )


def draw_grids(spec: Grids, _: object) -> Figure:
    values = np.array(list(spec.panels.values()), dtype=float)
    norm = Normalize(0, 1)
    palette = colormaps["Blues"]
    if spec.scale == "log":
        usable = values[np.isfinite(values) & (values > 0)]
        norm = LogNorm(usable.min(initial=0.1), usable.max(initial=1), clip=True)
        palette = colormaps["cividis"]
    columns = min(len(values), max(1, 26 // len(spec.columns)))
    rows = math.ceil(len(values) / columns)
    size = (
        1.6 + 0.07 * max(12, *map(len, spec.rows)) + 0.38 * columns * min(len(spec.columns), 26),
        rows * (1.2 + 0.3 * min(len(spec.rows), 26)),
    )
    figure = Figure(size, layout="constrained")
    all_axes = list(figure.subplots(rows, columns, squeeze=False, sharey=True).flat)
    for spare in all_axes[len(values) :]:
        spare.remove()
    for axes, title, panel in zip(all_axes, spec.panels, values, strict=False):
        image = axes.imshow(
            panel, palette.with_extremes(bad="0.9"), norm, aspect="auto", interpolation="nearest"
        )
        for axis, labels in ((axes.xaxis, spec.columns), (axes.yaxis, spec.rows)):
            stride = math.ceil(len(labels) / 26)
            axis.set_ticks(range(len(labels))[::stride], labels[::stride])
        axes.set(title=title, xlabel=spec.column_label, ylabel=spec.row_label)
        axes.tick_params(length=0, labelsize=9)
        if max(map(len, spec.columns)) > 4:
            axes.set_xticks(
                axes.get_xticks(),
                spec.columns[:: math.ceil(len(spec.columns) / 26)],
                rotation=40,
                ha="right",
                rotation_mode="anchor",
            )
        axes.spines[:].set_visible(False)
        for (row, column), value in np.ndenumerate(panel if panel.size <= _MOST_LABELLED_CELLS else []):
            if not np.isnan(value):
                ink = _ink(palette(norm(value)))
                text = axes.text(
                    column, row, _cell_text(value, spec.scale), ha="center", va="center", size=7.5, color=ink
                )
                text.set_in_layout(False)
    plain_ticks(figure.colorbar(image, ax=all_axes[: len(values)], label=spec.label, pad=0.02).ax.yaxis)
    return figure


def draw_map(spec: Map, _: object) -> Figure:
    terrain = spec.terrain
    height = len(terrain.rows)
    width = len(terrain.rows[0])
    missed = np.full((height, width), np.nan)
    missed[tuple(np.transpose(terrain.cells))] = terrain.missed
    inches = min(1.25, 12 / max(height, width))  # Of one cell.
    figure = Figure((inches * width + 1.2, max(inches * height + 0.2, 2.5)), layout="constrained")
    axes = figure.subplots()
    palette = colormaps["Oranges"].with_extremes(bad="white")
    mesh = axes.pcolormesh(missed, cmap=palette, vmin=0, vmax=1, edgecolors="white", linewidth=2)
    axes.set(aspect="equal", ylim=(height, 0))
    axes.set_axis_off()
    for state, (r, c) in enumerate(terrain.cells):
        look: Document = {"color": _ink(palette(missed[r, c])), "size": 7.5 * inches, "va": "center"}
        axes.text(c + 0.07, r + 0.12, str(state), **look)
        axes.text(c + 0.93, r + 0.88, f"{missed[r, c]:.0%}", ha="right", **look)
        axes.text(
            c + 0.5, r + 0.5, _LANDMARKS.get(terrain.rows[r][c], ""), ha="center", weight="bold", **look
        )
    for r, c in np.argwhere(np.array([list(row) for row in terrain.rows]) == MOUNTAIN):
        peaks = np.array([(0.1, 0.72), (0.42, 0.15), (0.58, 0.45), (0.68, 0.33), (0.9, 0.72)])
        axes.add_patch(Polygon(np.add(peaks, (c, r)), color="0.4"))
        axes.text(c + 0.5, r + 0.86, "Mountain", ha="center", va="center", size=7.5 * inches, weight="bold")
    figure.colorbar(mesh, label="Probability of no ping")
    return figure
