"""The tables that people read."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from umaxent_bench.core.inputs import Document

from ..experiments.claims import HOLDS, reason_in
from ..experiments.intervals import mean_interval
from . import leaderboard
from .exports import number
from .results import Results


def setting_name(setting: Document) -> str:
    return ", ".join(f"{key}: {value}" for key, value in setting.items())


def within(table: pd.DataFrame, setting: Document) -> pd.DataFrame:
    for key, value in setting.items():
        table = table[table[key] == value]
    return table


def shown_sizes(results: Results, most: int) -> list[int]:
    sizes = sorted(results.summary["n"].unique().tolist())
    return sizes[::-1][:: -(-len(sizes) // most)][::-1]


def metric_table(results: Results, metric: str, most_sizes: int = 7, statistic: str = "mean") -> pd.DataFrame:
    """A row for each setting and method, and a column for each of a few sizes."""
    keys = [*results.setting_columns, "method"]
    summary = results.summary
    chosen = summary[(summary["metric"] == metric) & summary["n"].isin(shown_sizes(results, most_sizes))]
    table = chosen.pivot(index=keys, columns="n", values=statistic).reindex(
        chosen.set_index(keys).index.unique()
    )
    return table.map(number).rename(columns=lambda n: f"N = {n:,}").rename_axis(columns=None).reset_index()


def short_table(results: Results) -> pd.DataFrame:
    """The headline metric for a terminal. Many settings are folded into columns at the largest N."""
    table = metric_table(results, results.headline_metric, 4)
    keys = [*results.setting_columns, "method"]
    if len(results.manifest["settings"]) <= 4:
        return table.set_index(keys)
    rows = [key for key in keys if key != results.setting_columns[-1]]
    folded = table.pivot(index=rows, columns=results.setting_columns[-1], values=table.columns[-1:])
    return folded.reindex(table.set_index(rows).index.unique()).fillna("")


def headline(results: Results) -> str:
    if results.standings:
        title, table = next(iter(leaderboard.tables(results.standings).items()))
        return f"{title}\n{table.to_string(index=False)}"
    if own := results.experiment.own_table(results.summary):
        return f"{own[0]}\n{own[1].to_string(index=False)}"
    return f"Mean {results.headline_metric}\n{short_table(results).to_string()}"


def verdicts(results: Results) -> pd.DataFrame:
    """One row for each claim and case, with the reason where it does not hold in full."""
    claims = results.claims
    reasons = claims["measured"].map(reason_in).where(claims["verdict"] != HOLDS, "")
    return claims[["number", "claim", "case", "verdict"]].assign(why=reasons)


def paired_differences(results: Results) -> pd.DataFrame:
    """For each pair of methods, the mean difference on the same trials, at a few sizes."""
    columns = [
        *results.setting_columns,
        "n",
        "metric",
        "method",
        "minus",
        "pairs",
        "difference",
        "low",
        "high",
    ]
    return pd.DataFrame(_differences(results), columns=columns)


def _differences(results: Results) -> Iterator[tuple[object, ...]]:
    if results.trials is None or results.experiment.ranks:
        return
    metrics = [metric for metric, better in results.manifest["metrics"].items() if better]
    sizes = shown_sizes(results, 3 if len(results.manifest["settings"]) <= 4 else 1)
    trials = results.trials[results.trials["n"].isin(sizes)]
    for key, cell in trials.groupby([*results.setting_columns, "n"], sort=False):
        for metric in metrics:
            scores = (
                cell.pivot(index="trial", columns="method", values=metric)
                .reindex(columns=results.methods)
                .to_numpy()
                .T
            )
            for (other, theirs), (method, ours) in combinations(zip(results.methods, scores, strict=True), 2):
                both = ~np.isnan(ours) & ~np.isnan(theirs)
                with np.errstate(invalid="ignore"):  # Scores may be infinite.
                    change = (ours - theirs)[both]
                    mean = change.mean() if len(change) else np.nan
                yield *key, metric, method, other, len(change), mean, *mean_interval(change)


def failures(results: Results) -> pd.DataFrame:
    if results.trials is None:
        return pd.DataFrame(columns=["method", "error", "count"])
    return results.trials[["method", "error"]].value_counts().reset_index()


def exported(results: Results) -> dict[str, pd.DataFrame]:
    if results.standings:
        return leaderboard.tables(results.standings)
    if own := results.experiment.own_table(results.summary):
        return dict([own])
    tables = {"Verdicts": verdicts(results)} if len(results.claims) else {}
    tables |= {f"Mean {metric}": metric_table(results, metric) for metric in results.manifest["metrics"]}
    headline = results.headline_metric
    return tables | {
        f"Median {headline}": metric_table(results, headline, statistic="median"),
        "Median seconds a fit": metric_table(results, "seconds", statistic="median"),
    }
