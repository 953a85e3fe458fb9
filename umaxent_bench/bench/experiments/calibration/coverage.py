"""The calibration suite's table, with a row for each fit and condition."""

from typing import TYPE_CHECKING

import numpy as np

from ..intervals import binomial_interval

if TYPE_CHECKING:
    import pandas as pd

WATCHED = 1, 2, 3
_LEAST = {"ample": 0.90, "scarce": 0.90, "wrong": 0.88, "contaminated": 0.88}
_MOST_IF_AMPLE = 0.99  # Above this, the intervals are too wide.


def coverage_table(summary: "pd.DataFrame") -> "pd.DataFrame":
    """A failed fit counts as a miss. The interval counts each data set once, whatever it watches."""
    keys = ["fit", "condition", "method"]
    first = summary[summary["metric"] == "coverage"].set_index(keys)
    means, medians = (
        summary.pivot(index=keys, columns="metric", values=statistic).reindex(first.index)
        for statistic in ("mean", "median")
    )
    table = first[["n", "trials"]].assign(failed=first["failed"] / first["trials"])
    for column in ("coverage", *(f"covers_{number}" for number in WATCHED)):
        table[column] = means[column].fillna(0.0) * (1 - table["failed"])
    table["low"], table["high"] = binomial_interval(table["coverage"].to_numpy(), table["trials"].to_numpy())
    z_scores = means[[f"z_{number}" for number in WATCHED]].fillna(0.0).to_numpy()
    table["z"] = z_scores[np.arange(len(table)), np.abs(z_scores).argmax(axis=1)]
    table = table.assign(worse_peak=means["worse_peak"], warned=means["warned"], scale=medians["scale_ratio"])
    table = table.reset_index()
    table["least"] = table["condition"].map(_LEAST)
    table["most"] = np.where(table["condition"] == "ample", _MOST_IF_AMPLE, 1.0)
    return table


def readable(table: "pd.DataFrame") -> "pd.DataFrame":
    def shown(values: "pd.Series", form: str) -> "pd.Series":
        return values.map(lambda value: "" if np.isnan(value) else format(value, form))

    coverage = table["coverage"]
    meets = (coverage >= table["least"] - 1e-9) & ((coverage < table["most"]) | (table["most"] == 1))
    names = ["fit", "condition", *(["method"] if table["method"].nunique() > 1 else [])]
    columns = {
        "N": table["n"],
        "repeats": table["trials"],
        "coverage": shown(coverage, ".1%"),
        "interval": shown(100 * table["low"], ".0f") + " to " + shown(100 * table["high"], ".0f"),
        "lowest": shown(table[[f"covers_{number}" for number in WATCHED]].min(axis=1), ".1%"),
        "mean z": shown(table["z"], "+.2f"),
        "scale": shown(table["scale"], ".2f"),
        "worse peak": shown(table["worse_peak"], ".2%"),
        "warned": shown(table["warned"], ".1%"),
        "failed": shown(table["failed"], ".1%"),
        "aim": np.where(meets, "met", "missed"),
    }
    return table[names].assign(**columns)
