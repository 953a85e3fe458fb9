"""The statistics of a leaderboard.

Methods are ranked by the mean over settings and trials, in which every division counts alike. The
interquartile mean of Agarwal et al. (2021) is kept beside it; its interval resamples whole trials within
each world. A fit that failed, timed out or did not apply counts as the worst score.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pandas as pd

from umaxent_bench.kernels.types import Floats, Integers, Mask

from ..experiments.intervals import skewed_mean_interval
from .summary import failed_in

_RESAMPLES = 1000
SETTING = ["division", "world", "sensor", "level", "knowledge", "expert"]
RANKED = "ranked_regret"  # Each division's own metric.
LEAST_TRIALS = 10  # With fewer, no score has an interval, and no one leads.
RANKED_BY = "ranked_by"  # In place of a column: the divisions that one metric ranks.
_TWINS, _ALIKE = {"ML": "WOERR", "Mixture": "uMaxCausalEntIRL-MLE"}, 0.9
_PROBABILITY_IS_ONE = ("regret", "transfer", "new_map", RANKED)


def interquartile_mean(scores: Floats, repeats: Integers) -> Floats:
    """Return the mean of the middle half of `scores`, counted as in each column of `repeats`.

    As in rliable, a quarter of the count is rounded down, so that only whole scores are trimmed.
    """
    order = np.argsort(scores)
    passed = np.cumsum(repeats[order], axis=0, dtype=repeats.dtype)
    trimmed = passed[-1] // 4
    middle = np.diff(passed.clip(trimmed, passed[-1] - trimmed), axis=0, prepend=trimmed[None])
    scores = scores[order]
    is_finite = np.isfinite(scores)
    sums = np.einsum("i,ij->j", np.where(is_finite, scores, 0.0), middle)
    with np.errstate(invalid="ignore"):  # An infinite score outside the middle counts for nothing.
        sums += np.where(middle[~is_finite] > 0, scores[~is_finite, None], 0.0).sum(axis=0)
    return np.asarray(sums / (passed[-1] - 2 * trimmed))


def _interval(resampled: Floats) -> Floats:
    return np.asarray(np.quantile(resampled, [0.025, 0.975], axis=-1, method="nearest"))


class Standings:
    """`divisions` gives the metric that ranks each, or None for one that is only shown.

    In a suite that has none, each size is one.
    """

    def __init__(
        self,
        trials: pd.DataFrame,
        methods: Sequence[str],
        controls: Sequence[str],
        directions: Mapping[str, str | None],
        divisions: Mapping[str, str | None] | None = None,
        edition: str = "",
        title: str = "",
        entrants: Sequence[str] = (),
        shown: Sequence[str] = (),
    ) -> None:
        if not divisions:
            trials = trials.assign(division=trials["n"].map("N = {:,}".format))
            divisions = dict.fromkeys(trials.sort_values("n")["division"].unique(), "regret")
        self.trials = trials
        self.methods = list(methods)
        self.controls = list(controls)
        self.divisions = dict(divisions)
        self.ranked_divisions = [name for name, metric in divisions.items() if metric]
        self.edition = edition
        self.title = title  # The edition, the trials and the seed.
        self.entrants = list(entrants)
        self._shown = set(shown or methods)
        self.with_failures = set(trials.loc[trials["error"].notna(), "method"])
        self.signs = {RANKED: 1} | {
            metric: 1 if better == "lower" else -1 for metric, better in directions.items() if better
        }
        self.scores = cache(self._scores)
        self.ranking = cache(self._ranking)

    def groups(self, column: str) -> list[str | float]:
        return list(self.trials[column].unique())

    def order(self) -> list[str]:
        """Return the methods that are shown, best first."""
        means = self.ranking(RANKED)["mean"]
        return [name for name in means.sort_values(kind="stable").index if name in self._shown]

    def twins(self) -> dict[str, tuple[str, float]]:
        """Return each baseline that nearly always scores as another does, with that one and how often."""
        found: dict[str, tuple[str, float]] = {}
        for name, twin in _TWINS.items():
            if {name, twin} <= self._shown - set(self.entrants):
                scores = self._chosen(RANKED)[0]
                share = np.isclose(scores[name], scores[twin], rtol=0, atol=1e-6).mean() if len(scores) else 0
                found |= {name: (twin, float(share))} if share >= _ALIKE else {}
        return found

    def worst_worlds(self) -> pd.DataFrame:
        """Return each method's worst ranked `world`, and its row of that world's ranking."""
        worlds = self._chosen(RANKED)[0].index.get_level_values("world").unique()
        if worlds.empty:
            return self.ranking(RANKED).assign(world="")
        rows = pd.concat([self.ranking(RANKED, "world", world).assign(world=world) for world in worlds])
        rows = rows.sort_values("mean", ascending=False, kind="stable")
        # A world where it did not apply at all has no mean, and must not go unmentioned.
        applied = self.ranking(RANKED)["applied"]
        return rows[~rows.index.duplicated()].loc[self.methods].assign(applied=applied)

    def _values(self, rows: pd.DataFrame, metric: str) -> tuple[pd.Series, Mask]:
        if metric != RANKED:
            return rows[metric], failed_in(rows, metric)
        on_new_maps = (rows["division"].map(self.divisions) == "new_map").to_numpy()
        values, failed = self._values(rows, "regret")
        if on_new_maps.any():
            values = values.mask(on_new_maps, rows["new_map"])
            failed = np.where(on_new_maps, failed_in(rows, "new_map"), failed)
        return values, failed

    def _scores(self, metric: str) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """Return a column for each method: its scores, lower being better, and where it applied and
        failed.
        """
        rows = self.trials
        values, failed = self._values(rows, metric)
        table = rows[[*SETTING, "n", "trial", "method"]].assign(
            score=(self.signs[metric] * values).mask(failed), applied=values.notna() | failed, failed=failed
        )
        scores, applied, failures = (
            table.pivot(index=[*SETTING, "n", "trial"], columns="method", values=name)[self.methods]
            for name in ("score", "applied", "failed")
        )
        # Where no method has a score, as when a world has no transfer task, none is at fault.
        ranked = scores.notna().any(axis=1)
        floor = 1.0 if metric in (*_PROBABILITY_IS_ONE, "starc") else -np.inf
        if metric in (RANKED, "regret"):
            ranked |= failures.any(axis=1)
        scores = scores[ranked]
        worst = scores.max(axis=1)  # Of the same trial, so that an outlier elsewhere is not the score.
        filled = scores.mask(scores.isna(), np.fmax(worst, floor), axis=0)
        return filled, applied[ranked].astype(bool), failures[ranked].astype(bool)

    def _chosen(
        self, metric: str, column: str | None = None, group: str | float | None = None
    ) -> list[pd.DataFrame]:
        """A division that is only shown counts in its own tables and its worlds', and in no other."""
        tables = self.scores(metric)
        index = tables[0].index
        chosen = np.ones(len(tables[0]), bool)
        if column == RANKED_BY:
            chosen = index.get_level_values("division").map(self.divisions) == group
        elif column is not None:
            chosen = index.get_level_values(column) == group
        ranked = index.get_level_values("division").isin(self.ranked_divisions)
        if column not in ("division", "world") or (chosen & ranked).any():
            chosen = chosen & ranked
        return [table[chosen] for table in tables]

    def _trial_means(self, scores: pd.DataFrame) -> Floats:
        """Return (methods, trials). Trials are independent, and the settings within one are not."""
        scores = scores.groupby(level=["division", "trial"]).mean()
        return np.asarray(scores.groupby(level="trial").mean().to_numpy().T)

    def _resampling(self, index: pd.MultiIndex) -> Integers:
        """Return a first column of ones, then how often each resample holds each row."""
        worlds, trials = (pd.factorize(index.get_level_values(name))[0] for name in ("world", "trial"))
        rng = np.random.default_rng(0)
        repeats = np.ones((len(index), 1 + _RESAMPLES), np.int32)
        for world in np.unique(worlds):
            own, which = np.unique(trials[worlds == world], return_inverse=True)
            drawn = rng.multinomial(len(own), np.full(len(own), 1 / len(own)), _RESAMPLES)
            repeats[worlds == world, 1:] = drawn.T[which]
        return repeats

    def _ranking(
        self, metric: str, column: str | None = None, group: str | float | None = None
    ) -> pd.DataFrame:
        """Return a row for each method.

        `mean` and `score`, the interquartile mean, each have an interval. `applied` is a share of the fits,
        and `failed` a count. `bold` marks the best by the mean and those not distinguishable from it.
        Controls that see the truth cannot be the best.
        """
        scores, applied, failed = self._chosen(metric, column, group)
        numbers = ["score", "low", "high", "mean", "mean_low", "mean_high"]
        table = pd.DataFrame(np.nan, self.methods, numbers).assign(applied=0.0, failed=0, bold=False)
        if scores.empty:
            return table
        table["applied"] = applied.mean()
        table["failed"] = failed.sum()
        sign = self.signs[metric]
        rivals = ~table.index.isin(self.controls) & (applied & ~failed).any().to_numpy()
        repeats, by_trial = self._resampling(scores.index), self._trial_means(scores)
        middles = np.array(
            [interquartile_mean(scores[method].to_numpy(), repeats) for method in self.methods]
        )
        table["score"] = sign * middles[:, 0]
        table["mean"] = sign * by_trial.mean(axis=1)
        n_trials = by_trial.shape[1]
        if n_trials >= LEAST_TRIALS:
            table["low"], table["high"] = _interval(sign * middles[:, 1:])
            low, table["mean_high"] = skewed_mean_interval(sign * by_trial)
            table["mean_low"] = (
                np.maximum(low, 0) if metric in (*_PROBABILITY_IS_ONE, "policy_kl", "starc") else low
            )
        with np.errstate(invalid="ignore"):  # Scores may be infinite.
            if rivals.any() and n_trials >= LEAST_TRIALS:
                behind = by_trial - by_trial[rivals][by_trial[rivals].mean(axis=1).argmin()]
                table["bold"] = rivals & (skewed_mean_interval(behind)[0] <= 1e-9)
        table.loc[table["applied"] == 0, numbers] = np.nan
        return table

    def wins(self) -> pd.DataFrame:
        """Return how often the row's method beats the column's on the same trial; a tie is half."""
        order = self.order()
        scores = self._chosen(RANKED)[0][order].to_numpy()
        tied = np.isclose(scores[:, :, None], scores[:, None], rtol=0, atol=1e-9)
        shares = np.where(tied, 0.5, scores[:, :, None] < scores[:, None])
        return pd.DataFrame(shares.mean(axis=0) if len(scores) else np.nan, order, order)

    def profile(self, method: str, thresholds: Floats) -> tuple[Floats, Floats]:
        """Return the share of fits whose score is within each threshold, and its (2, ·) band."""
        scores = self._chosen(RANKED)[0][method]
        repeats = self._resampling(scores.index).T.astype(float)
        within = repeats @ (scores.to_numpy()[:, None] <= thresholds)
        shares = within / np.maximum(repeats.sum(axis=1, keepdims=True), 1)
        has_a_band = scores.index.get_level_values("trial").nunique() >= LEAST_TRIALS
        return shares[0], _interval(shares[1:].T) if has_a_band else np.full((2, len(thresholds)), np.nan)
