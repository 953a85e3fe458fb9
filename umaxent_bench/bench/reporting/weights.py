"""Plots of a fit, for the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from umaxent_bench.core.inputs import Pandas
from umaxent_bench.estimation.terms.effects import EffectsBasis
from umaxent_bench.estimation.terms.fitted import FittedTerm, FittedTerms
from umaxent_bench.routes.network.network import Network

from .fonts import lettering
from .saving import write_figure
from .styles import BLUE

_MOST_WEIGHTS, _MOST_EFFECTS = 60, 15


def plot_weights(table: pd.DataFrame, terms: FittedTerms, term_errors: FittedTerms, path: Path) -> None:
    """Draw the largest weights of `Fit.to_frame`, and the largest effects, with any 95% intervals."""
    panels = {"weights": _largest(table, _MOST_WEIGHTS)}
    counts = {"weights": len(table)}
    for name, term in terms.items():
        if isinstance(term.basis, EffectsBasis):
            effects = pd.DataFrame({"weight": _in_one_column(term)})
            if name in term_errors:
                effects["standard_error"] = _in_one_column(term_errors[name]).to_numpy()
            panels[name], counts[name] = _largest(effects, _MOST_EFFECTS), len(effects)
    with lettering():
        heights = [1.3 + 0.3 * len(shown) for shown in panels.values()]
        figure = Figure((6.5, sum(heights)), layout="constrained")
        column = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (name, shown) in zip(column, panels.items(), strict=True):
            _draw(axes, shown, "Weight" if name == "weights" else name.capitalize())
            if len(shown) < counts[name]:
                axes.set_title(f"The {len(shown)} largest of {counts[name]:,} {name}")
        write_figure(figure, path)


def _in_one_column(term: FittedTerm) -> pd.Series:
    values: Pandas = term.values
    return values if values.ndim == 1 else values.add_prefix("kind ").stack()


def _largest(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return the rows to show, with their labels as text."""
    shown = table[table["weight"].abs().rank(ascending=False, method="first") <= count]
    undetermined = ~shown["determined"] if "determined" in shown else np.zeros(len(shown), bool)
    names = [", ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in shown.index]
    return shown.set_axis(
        [name + " (undetermined)" * free for name, free in zip(names, undetermined.tolist(), strict=True)]
    )


def _draw(axes: Axes, shown: pd.DataFrame, label: str) -> None:
    errors = shown.get("standard_error")
    bars = None if errors is None else 1.96 * errors.replace(np.inf, np.nan)
    axes.axvline(0, color="0.7", linewidth=1)
    axes.errorbar(shown["weight"], range(len(shown)), xerr=bars, fmt="o", color=BLUE, capsize=3)
    axes.set_yticks(range(len(shown)), shown.index)
    axes.set(
        ylim=(len(shown) - 0.5, -0.5), xlabel=label + ("" if bars is None else ", ± 1.96 standard errors")
    )


def plot_flows(network: Network, flows: pd.Series, path: Path) -> None:
    with lettering():
        figure = Figure((7.5, 6.5), layout="constrained")
        network.plot(flows, ax=figure.subplots(), label="Expected trips")
        write_figure(figure, path)
