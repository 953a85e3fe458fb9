"""Line and scatter figures, drawn from a run's summary."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator

from umaxent_bench.core.inputs import Document

from ..experiments.figures import Curves, Drift
from .results import Results
from .styles import Style, styles
from .tables import setting_name, within

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MOST_TIME_PANELS = 4


def tick_label(value: float, _: object = None) -> str:
    """Plain text, since mathtext is switched off to keep people's names literal."""
    power = math.log10(value) if value > 0 else 0.0
    if abs(power) >= 4 and abs(power - round(power)) < 1e-9:
        return f"10{str(round(power)).translate(_SUPERSCRIPTS)}"
    return f"{value:g}"


def plain_ticks(axis: Axis) -> None:
    axis.set_major_formatter(tick_label)
    axis.set_minor_locator(NullLocator())


def _more_ticks_if_narrow(axis: Axis, values: pd.Series) -> None:
    if values.max() < 200 * values.min():
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))


def _panels(
    count: int, methods: Sequence[str], looks: dict[str, Style], share: bool, *extra: Line2D
) -> tuple[Figure, list[Axes]]:
    columns = min(count, 2)
    rows = math.ceil(count / columns)
    handles = [
        Line2D([], [], label=method + looks[method].note, **looks[method].arguments()) for method in methods
    ]
    handles += extra
    width = 4.7 * columns if columns > 1 else 6.5
    legend_columns = max(
        1, min(len(handles), 4, int(width * 12 / (8 + max(len(str(h.get_label())) for h in handles))))
    )
    figure = Figure(
        (width, 3.5 * rows + 0.24 * math.ceil(len(handles) / legend_columns)), layout="constrained"
    )
    axes = list(figure.subplots(rows, columns, squeeze=False, sharey=share).flat)
    for spare in axes[count:]:
        spare.remove()
    for used in axes[:count]:
        used.grid(color="0.92")
        used.set_axisbelow(True)
        used.tick_params(labelleft=True)
    figure.legend(
        handles,
        [str(h.get_label()) for h in handles],
        loc="outside lower center",
        ncols=legend_columns,
        handlelength=3,
    )
    return figure, axes[:count]


def _band(axes: Axes, rows: pd.DataFrame, x: str, statistic: str, look: Style) -> None:
    rows = rows.replace([np.inf, -np.inf], np.nan)
    axes.plot(rows[x], rows[statistic], markersize=5, linewidth=1.4, **look.arguments())
    axes.fill_between(
        rows[x],
        rows[f"{statistic}_low"],
        rows[f"{statistic}_high"],
        color=look.colour,
        alpha=0.15,
        linewidth=0,
    )


def _log_y(axes: Axes, values: pd.Series, linear_below: float | None) -> None:
    if linear_below is not None:
        axes.set_yscale("symlog", linthresh=linear_below, linscale=0.6)
        axes.set_ylim(
            -linear_below / 10, 1.5 * max(values[np.isfinite(values)].to_numpy().max(initial=0), linear_below)
        )
    elif values.between(0, np.inf, inclusive="neither").any():
        axes.set_yscale("log")
        _more_ticks_if_narrow(axes.yaxis, values)
    plain_ticks(axes.yaxis)


def draw_curves(spec: Curves, results: Results) -> Figure:
    methods = spec.methods or results.methods
    looks = styles(results.methods, results.experiment.is_the_papers)
    summary = results.summary[results.summary["metric"] == spec.metric]
    panels = [
        (shown, statistic, setting)
        for shown in filter(None, (methods, spec.close_up))
        for statistic in spec.statistics
        for setting in results.manifest["settings"]
    ]
    share = len(spec.statistics) == 1 and not spec.close_up
    floor_look: Document = {"color": "0.4", "linestyle": ":", "linewidth": 1.2}
    extra = [Line2D([], [], label=spec.floor[1], **floor_look)] if spec.floor else []
    figure, all_axes = _panels(len(panels), methods, looks, share, *extra)
    doubling = all(n & (n - 1) == 0 for n in summary["n"].unique())
    for place, (axes, (shown, statistic, setting)) in enumerate(zip(all_axes, panels, strict=True)):
        rows = summary[summary["method"].isin(shown)]
        for method in shown:
            _band(axes, within(rows, {**setting, "method": method}), "n", statistic, looks[method])
        if spec.floor:
            axes.axhline(spec.floor[0], **floor_look)
        axes.set_xlim(summary["n"].min() / 1.3, summary["n"].max() * 1.3)
        axes.set_xscale("log", base=4 if doubling else 10)
        plain_ticks(axes.xaxis)
        if not spec.linear:
            _log_y(axes, rows[statistic], spec.linear_below)
        what = f"{statistic} of {results.manifest['suite']['trials']:,} trials, 95% bands"
        if spec.close_up and place >= len(panels) / 2:
            what = "the controls, close up"
        axes.set_title(f"{setting_name(setting)} ({what})" if setting else what.capitalize())
        scale = "" if spec.linear_below is None else f" (linear below {spec.linear_below:g})"
        axes.set(xlabel=results.experiment.size_label, ylabel=spec.label + scale)
    return figure


def draw_drift(spec: Drift, results: Results) -> Figure:
    looks = styles(results.methods, results.experiment.is_the_papers)
    summary = results.summary
    last = summary[summary["n"] == summary["n"].max()].sort_values(spec.setting)
    reference: Document = {"color": "black", "linestyle": ":", "linewidth": 1}
    key = Line2D([], [], label=spec.reference_label, **reference)
    figure, all_axes = _panels(len(spec.panels), results.methods, looks, False, key)
    for axes, (metric, (label, value)) in zip(all_axes, spec.panels.items(), strict=True):
        for method in results.methods:
            _band(
                axes, within(last, {"metric": metric, "method": method}), spec.setting, "mean", looks[method]
            )
        axes.axhline(value, **reference)
        axes.set(
            xlabel=spec.setting_label,
            ylabel=label,
            title=f"Mean of {results.manifest['suite']['trials']:,} trials, 95% bands",
        )
    return figure


def draw_accuracy_against_time(results: Results) -> Figure:
    """One point for each method and size. Many settings are averaged into one panel."""
    metric = results.headline_metric
    looks = styles(results.methods, results.experiment.is_the_papers)
    settings = results.manifest["settings"]
    if results.manifest["metrics"][metric] is None:
        metric = next(name for name, better in results.manifest["metrics"].items() if better)
    better = results.manifest["metrics"][metric]
    pooled = len(settings) > _MOST_TIME_PANELS
    figure, all_axes = _panels(1 if pooled else len(settings), results.methods, looks, share=True)
    panels: list[Document] = [{}] if pooled else settings
    for axes, setting in zip(all_axes, panels, strict=True):
        table = within(results.summary, setting).groupby(["metric", "method", "n"])[["mean", "median"]].mean()
        scores = table.loc[metric, "mean"].replace(np.inf, np.nan)
        seconds = 1000 * table.loc["seconds", "median"]
        for method in results.methods:
            if method not in scores or scores[method].isna().all():
                continue
            style = looks[method].arguments()
            axes.plot(seconds[method], scores[method], markersize=3, linewidth=0.8, alpha=0.6, **style)
            axes.plot(seconds[method].iloc[-1], scores[method].iloc[-1], markersize=9, **style)
        if seconds.notna().any():
            axes.set_xscale("log")
        plain_ticks(axes.xaxis)
        _more_ticks_if_narrow(axes.xaxis, seconds)
        if better == "lower":
            _log_y(axes, scores, None)
        title = f"Mean over {len(settings)} settings" if pooled else setting_name(setting)
        axes.set(
            xlabel="Median milliseconds a fit", ylabel=f"Mean {metric} ({better} is better)", title=title
        )
    return figure
