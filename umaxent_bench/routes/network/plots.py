"""A map of a network's links."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from umaxent_bench.kernels.types import Floats

from .geometry import Geometry

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FAINT = 0.005  # A link with less than this share of the largest value is left grey.


def plot_links(geometry: Geometry, values: Floats | None, ax: Axes | None, label: str | None) -> Axes:
    """The larger values are wider, and on top."""
    from matplotlib.collections import LineCollection

    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    lines = geometry.lines()
    thinnest = float(np.clip(25 / len(geometry.lengths) ** 0.5, 0.15, 0.8))
    ax.add_collection(LineCollection(lines, colors="0.8", linewidths=thinnest, zorder=1))
    if values is not None and values.any():
        sizes = np.abs(values) / np.abs(values).max()
        signed = values.min() < 0 < values.max()
        shown = np.argsort(sizes, kind="stable")[np.count_nonzero(sizes < _FAINT) :]
        coloured = LineCollection(
            [lines[link] for link in shown],
            array=values[shown],
            cmap="coolwarm" if signed else "viridis_r",
            linewidths=thinnest + 3 * sizes[shown],
            capstyle="round",
            zorder=2,
        )
        most = np.abs(values).max()
        coloured.set_clim(-most if values.min() < 0 else 0, most if values.max() > 0 else 0)
        ax.add_collection(coloured)
        ax.figure.colorbar(coloured, ax=ax, shrink=0.7).set_label(
            "" if label is None else str(label), parse_math=False
        )
    ax.autoscale_view()
    is_as_given = geometry.projection is None or geometry.projection.source == geometry.projection.plane
    east, north = ("x (m)", "y (m)") if is_as_given else ("East (m)", "North (m)")
    ax.set(aspect="equal", xlabel=east, ylabel=north)
    return ax
