"""The leaderboard's figures. Position tells the methods apart, so none depends on colour."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from ..experiments import figures
from .curves import plain_ticks
from .grids import draw_grids
from .leaderboard import marked
from .standings import RANKED, Standings
from .styles import BLUE

_MOST_PANELS = 6
_SHOWN = "division", "world", "sensor"


def _draw_scores(standings: Standings) -> Figure:
    order = standings.order()
    parts = {"Overall": (), **{name: ("division", name) for name in standings.ranked_divisions}}
    shown = list(parts.items())[:_MOST_PANELS]
    figure = Figure((2.4 + 2.0 * len(shown), 1.2 + 0.3 * len(order)), layout="constrained")
    all_axes = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    rows = np.arange(len(order))
    for axes, (name, part) in zip(all_axes, shown, strict=True):
        table = standings.ranking(RANKED, *part).loc[order].replace([np.inf, -np.inf], np.nan)
        axes.hlines(rows, table["mean_low"], table["mean_high"], color=BLUE, linewidth=2)
        axes.plot(table["mean"], rows, "o", color=BLUE, markersize=5)
        axes.grid(color="0.92")
        axes.set(xlabel=f"{name}\n(lower is better)", ylim=(len(order) - 0.3, -0.6), axisbelow=True)
        axes.set_yticks(rows, [marked(standings, method) for method in order])
    figure.suptitle(f"Mean regret ({standings.title})", size=10)
    return figure


def _draw_profiles(standings: Standings) -> Figure:
    order = standings.order()
    thresholds = np.geomspace(1e-3, 2, 80)
    columns = min(len(order), 4)
    figure = Figure((0.8 + 2.3 * columns, 0.6 + 1.6 * math.ceil(len(order) / columns)), layout="constrained")
    panels = list(
        figure.subplots(
            math.ceil(len(order) / columns), columns, sharex=True, sharey=True, squeeze=False
        ).flat
    )
    profiles = {method: standings.profile(method, thresholds) for method in order}
    for axes, method in zip(panels, order, strict=False):
        axes.plot(
            thresholds, np.transpose([shares for shares, _ in profiles.values()]), color="0.85", linewidth=0.7
        )
        axes.fill_between(thresholds, *profiles[method][1], color=BLUE, alpha=0.25, linewidth=0, zorder=3)
        axes.plot(thresholds, profiles[method][0], color="black", linewidth=1.5, zorder=4)
        axes.set(xscale="log", ylim=(0, 1.02))
        axes.set_title(marked(standings, method), size=9)
        plain_ticks(axes.xaxis)
    for spare in range(len(order), len(panels)):
        panels[spare].remove()
        panels[spare - columns].tick_params(labelbottom=True)
    figure.supxlabel("Threshold of regret", size=10)
    figure.supylabel("Share of fits within it", size=10)
    figure.suptitle(standings.title, size=10)
    return figure


def _draw_parts(standings: Standings) -> Figure:
    order = standings.order()
    parts = [(column, group) for column in _SHOWN for group in standings.groups(column)]
    scores = [standings.ranking(RANKED, *part).loc[order, "mean"] for part in parts]
    rows = [marked(standings, method) for method in order]
    columns = [str(group) for _, group in parts]
    panels = {f"Mean regret ({standings.title})": np.transpose(scores)}
    return draw_grids(figures.Grids("", "", panels, rows, columns, "", "", "regret", "score"), None)


def draw_scores_and_times(standings: Standings) -> Figure:
    """A row for each method. Among so many, labelled points would hide each other."""
    order = standings.order()
    figure = Figure((8.5, 1.2 + 0.3 * len(order)), layout="constrained")
    of_scores, of_times = figure.subplots(1, 2, sharey=True)
    rows = np.arange(len(order))
    of_scores.plot(
        standings.ranking(RANKED).loc[order, "mean"].replace(np.inf, np.nan), rows, "o", color=BLUE
    )
    milliseconds = (1000 * standings.trials["seconds"]).groupby(standings.trials["method"])
    low, median, high = (milliseconds.quantile(share).reindex(order) for share in (0.1, 0.5, 0.9))
    of_times.hlines(rows, low, high, color=BLUE, linewidth=2)
    of_times.plot(median, rows, "o", color=BLUE)
    if median.notna().any():
        of_times.set_xscale("log")
        plain_ticks(of_times.xaxis)
    of_scores.set(xlabel="Mean regret (lower is better)", ylim=(len(order) - 0.3, -0.6))
    of_scores.set_yticks(rows, [marked(standings, method) for method in order])
    of_times.set(xlabel="Milliseconds a fit: the median, and the middle 80%")
    for axes in (of_scores, of_times):
        axes.grid(color="0.92")
        axes.set_axisbelow(True)
    figure.suptitle(standings.title, size=10)
    return figure


RANKINGS: list[tuple[figures.Figure, Callable[[Standings], Figure]]] = [
    (
        figures.Figure(
            "leaderboard",
            "Means, with 95% intervals. † sees the true states, ‡ is an entrant, and ! has a failed fit.",
        ),
        _draw_scores,
    ),
    (
        figures.Figure(
            "by_part",
            "Where each method loses: its regret by division, world and sensor. ! has a failed fit.",
        ),
        _draw_parts,
    ),
    (
        figures.Figure(
            "profiles",
            "Performance profiles: each method in black with a 95% band, "
            "over the others in grey. Higher is better.",
        ),
        _draw_profiles,
    ),
]
