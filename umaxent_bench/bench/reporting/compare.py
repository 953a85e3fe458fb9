"""Is one run less accurate than another?

Each difference is divided by the size of its two scores, so that an error which grows from
1e-5 to 1e-3 in one fit is not hidden by an error of 0.4 in another.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..experiments.intervals import mean_interval
from .results import Results

REGRESSION = "regression"
_LEVEL = 0.99  # There is a test for every method and metric.
_NEGLIGIBLE = 1e-6  # Scores below this are solver tolerance, not accuracy.
_INFINITE = 1e100


class Comparison(NamedTuple):
    table: pd.DataFrame
    notes: list[str]

    @property
    def regressions(self) -> pd.DataFrame:
        return self.table[self.table["verdict"] == REGRESSION]


def compare(base: Results, new: Results, tolerance: float) -> Comparison:
    if not 0 <= tolerance < math.inf:
        raise ValueError(f"tolerance must be 0 or more, not {tolerance}")
    experiments = [results.manifest["suite"]["experiment"] for results in (base, new)]
    if experiments[0] != experiments[1]:
        raise ValueError(
            f"nothing can be compared: these are runs of different experiments, {' and '.join(experiments)}"
        )
    notes = [f"{method} is only in the base run" for method in base.methods if method not in new.methods]
    notes += [f"{method} is only in the new run" for method in new.methods if method not in base.methods]
    scenarios = [results.experiment.scenario.model_dump() for results in (base, new)]
    if changed := [
        key for key in scenarios[0] | scenarios[1] if scenarios[0].get(key) != scenarios[1].get(key)
    ]:
        notes.append(f"the scenarios differ in {', '.join(changed)}")
    signs = {
        metric: 1 if better == "lower" else -1 for metric, better in new.manifest["metrics"].items() if better
    }
    signs = {metric: sign for metric, sign in signs.items() if metric in base.manifest["metrics"]}
    cell = [*new.setting_columns, "n"]

    if base.trials is None or new.trials is None:
        notes.append(
            "a folder has no trials.csv, so summaries are compared, unpaired; only large changes can show"
        )
        both = base.summary.merge(new.summary, on=[*cell, "method", "metric"], suffixes=("_base", "_new"))
        changes = _unpaired(_named_by_setting(both, new), signs)
    else:
        both = base.trials.merge(
            new.trials, on=[*cell, "trial", "method", "digest"], suffixes=("_base", "_new")
        )
        for name, trials in (("base", base.trials), ("new", new.trials)):
            if len(trials) > len(both):
                notes.append(
                    f"{len(trials) - len(both):,} rows of the {name} run have no partner with the same data"
                )
        changes = _paired(_named_by_setting(both, new), signs)
    if both.empty:
        raise ValueError(
            "nothing can be compared: no rows share a setting, size, method and data. Use the "
            "same seed and scenario"
        )

    table = pd.DataFrame(changes, columns=["method", "metric", "base", "new", "worse_by", "low", "high"])
    worse = (table["worse_by"] > tolerance) & (table["low"] > 0)
    better = (table["worse_by"] < -tolerance) & (table["high"] < 0)
    unknown = table["low"].isna() & (table["worse_by"] != 0)
    table["verdict"] = np.select([worse, better, unknown], [REGRESSION, "better", "too few trials"], "same")
    if not worse.any() and (table.empty or table["worse_by"].isna().all()):
        raise ValueError("nothing can be compared: every shared fit failed")
    return Comparison(table, notes)


def _named_by_setting(both: pd.DataFrame, results: Results) -> pd.DataFrame:
    """Where each setting is judged apart, make it part of the method's name."""
    if not results.experiment.compares_each_setting or both.empty:
        return both
    return both.assign(method=both[["method", *results.setting_columns]].astype(str).agg(", ".join, axis=1))


def _more_trouble(method: str, kind: str, before: int, after: int) -> Iterator[tuple[object, ...]]:
    """One more failure is a regression; so is one more unconverged fit."""
    if after > before:
        yield method, f"{kind} fits", before, after, math.inf, math.inf, math.inf


def _paired(both: pd.DataFrame, signs: dict[str, int]) -> Iterator[tuple[object, ...]]:
    for method, rows in both.groupby("method", sort=False):
        failed = [rows[f"error_{side}"].notna() for side in ("base", "new")]
        yield from _more_trouble(method, "failed", failed[0].sum(), failed[1].sum())
        rows = rows[~failed[0] & ~failed[1]]
        yield from _more_trouble(
            method, "unconverged", (~rows["converged_base"]).sum(), (~rows["converged_new"]).sum()
        )
        for metric, sign in signs.items():
            before, after = (rows[f"{metric}_{side}"].clip(-_INFINITE, _INFINITE) for side in ("base", "new"))
            size = (before.abs() + after.abs()) / 2
            by_trial = (sign * (after - before) / (size + _NEGLIGIBLE)).groupby(rows["trial"]).mean().dropna()
            if by_trial.empty and len(rows):  # The metric does not apply to this method.
                continue
            yield (
                method,
                metric,
                before.mean(),
                after.mean(),
                by_trial.mean(),
                *mean_interval(by_trial.to_numpy(), _LEVEL),
            )


def _unpaired(both: pd.DataFrame, signs: dict[str, int]) -> Iterator[tuple[object, ...]]:
    for method, cells in both.groupby("method", sort=False):
        first = cells[cells["metric"] == cells["metric"].iloc[0]]
        if first["trials_base"].equals(first["trials_new"]):
            for kind in ("failed", "unconverged"):
                yield from _more_trouble(
                    method, kind, first[f"{kind}_base"].sum(), first[f"{kind}_new"].sum()
                )
        for metric, sign in signs.items():
            rows = cells[cells["metric"] == metric]
            before, after = (rows[f"mean_{side}"].clip(-_INFINITE, _INFINITE) for side in ("base", "new"))
            size = (before.abs() + after.abs()) / 2 + _NEGLIGIBLE
            widths = [(rows[f"mean_high_{side}"] - rows[f"mean_low_{side}"]) / 2 for side in ("base", "new")]
            # Sizes share their trials, so their uncertainties are averaged, not pooled.
            change = (sign * (after - before) / size).mean()
            reach = (np.hypot(*widths) / size).mean()
            yield method, metric, before.mean(), after.mean(), change, change - reach, change + reach
