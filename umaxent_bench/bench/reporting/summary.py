"""From one row a fit to one row for each setting, size, method and metric."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..experiments.intervals import mean_interval, median_interval

_STATISTICS = ["mean", "mean_low", "mean_high", "median", "median_low", "median_high"]


def failed_in(trials: pd.DataFrame, metric: str) -> pd.Series:
    """Say which rows failed in this metric. One metric's own failure spoils that metric alone."""
    errors = trials["error"].astype(object).where(trials["error"].notna(), "").astype(str)
    only_others = errors.str.startswith("metric ") & ~errors.str.contains(f"metric {metric!r}:", regex=False)
    return (trials["error"].notna() & ~only_others).to_numpy()


def summarise(trials: pd.DataFrame, setting_columns: list[str], metrics: list[str]) -> pd.DataFrame:
    """Failed fits and scores that do not apply are left out. Unconverged fits are counted and kept."""
    keys = [*setting_columns, "n", "method"]
    measures = [*metrics, "seconds"]
    values = trials[measures].to_numpy().T
    failures = [failed_in(trials, measure) for measure in measures]
    unconverged = ~trials["converged"].to_numpy() & trials["error"].isna().to_numpy()
    rows = []
    for key, group in sorted(trials.groupby(keys).indices.items(), key=lambda item: item[1][0]):
        for measure, column, failed in zip(measures, values, failures, strict=True):
            counts = (len(group), unconverged[group].sum(), failed[group].sum())
            scores = column[group]
            statistics = [np.nan] * len(_STATISTICS)
            scores = scores[~np.isnan(scores) & ~failed[group]]
            if len(scores):
                statistics = [
                    scores.mean(),
                    *mean_interval(scores),
                    np.median(scores),
                    *median_interval(scores),
                ]
            rows.append((*key, measure, *statistics, *counts))
    return pd.DataFrame(rows, columns=[*keys, "metric", *_STATISTICS, "trials", "unconverged", "failed"])
