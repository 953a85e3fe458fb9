"""Plots of a fit, for the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from umaxent_bench.routes.network.network import Network

from .fonts import lettering
from .saving import write_figure
from .styles import BLUE

_MOST_SHOWN = 60


def plot_weights(table: pd.DataFrame, path: Path) -> None:
    """Draw the largest weights of `Fit.to_frame`, with 95% intervals where there are any."""
    shown = table[table["weight"].abs().rank(ascending=False, method="first") <= _MOST_SHOWN]
    errors = shown.get("standard_error")
    bars = None if errors is None else 1.96 * errors.replace(np.inf, np.nan)
    undetermined = ~shown["determined"] if "determined" in shown else np.zeros(len(shown), bool)
    labels = [
        f"{name} (undetermined)" if free else str(name)
        for name, free in zip(shown.index, undetermined, strict=True)
    ]
    with lettering("".join(labels)):
        figure = Figure((6.5, 1.3 + 0.3 * len(shown)), layout="constrained")
        axes = figure.subplots()
        axes.axvline(0, color="0.7", linewidth=1)
        axes.errorbar(shown["weight"], range(len(shown)), xerr=bars, fmt="o", color=BLUE, capsize=3)
        axes.set_yticks(range(len(shown)), labels)
        axes.set(
            ylim=(len(shown) - 0.5, -0.5),
            xlabel="Weight" + ("" if bars is None else ", ± 1.96 standard errors"),
        )
        if len(shown) < len(table):
            axes.set_title(f"The {len(shown)} largest of {len(table):,} weights")
        write_figure(figure, path)


def plot_flows(network: Network, flows: pd.Series, path: Path) -> None:
    with lettering(""):
        figure = Figure((7.5, 6.5), layout="constrained")
        network.plot(flows, ax=figure.subplots(), label="Expected trips")
        write_figure(figure, path)
