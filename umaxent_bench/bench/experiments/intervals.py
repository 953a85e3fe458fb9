"""Intervals over whole trials. They are seeded, so the same table gives the same interval."""

from functools import lru_cache

import numpy as np

from umaxent_bench.kernels.types import Floats

_RESAMPLES = 2000
# With fewer trials the bootstrap's interval is far too short. With more, Student's is as good and far
# cheaper.
_RESAMPLED_TRIALS = range(10, 5001)
_LEAST_FOR_A_MEDIAN = 6  # The range of five values holds the median only 94% of the time.


@lru_cache(maxsize=4)
def _resampling(trials: int) -> Floats:
    draws = np.random.default_rng(0).multinomial(trials, np.full(trials, 1 / trials), _RESAMPLES)
    return draws / trials


def mean_interval(values: Floats, level: float = 0.95) -> tuple[float, float]:
    """Return the mean's percentile bootstrap interval, or Student's; NaN with under two finite values."""
    if len(values) < 2 or not np.isfinite(values).all():
        return np.nan, np.nan
    if values.min() == values.max():
        return float(values[0]), float(values[0])
    if len(values) not in _RESAMPLED_TRIALS:
        from scipy.special import stdtrit

        reach = stdtrit(len(values) - 1, (1 + level) / 2) * values.std(ddof=1) / np.sqrt(len(values))
        return values.mean() - reach, values.mean() + reach
    means = np.sort(_resampling(len(values)) @ values)
    tail = round((1 - level) / 2 * _RESAMPLES)
    return float(means[tail]), float(means[-1 - tail])


def median_interval(values: Floats) -> tuple[float, float]:
    """Return the 95% interval of the median from order statistics."""
    if len(values) < _LEAST_FOR_A_MEDIAN:
        return np.nan, np.nan
    ordered = np.sort(values)
    rank = max(int(len(values) / 2 - 0.98 * np.sqrt(len(values))) - 1, 0)
    return float(ordered[rank]), float(ordered[-1 - rank])


def binomial_interval(shares: Floats, trials: Floats) -> tuple[Floats, Floats]:
    """Return Wilson's 95% interval for each share of successes."""
    pull = 1.96**2 / trials
    reach = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4)
    return (shares + pull / 2 - reach) / (1 + pull), (shares + pull / 2 + reach) / (1 + pull)


def skewed_mean_interval(values: Floats) -> tuple[Floats, Floats]:
    """Return 95% intervals for the means along the last axis, or NaN where a value is not finite.

    Scores that are mostly small and sometimes large make Student's interval too short on one side. This
    takes the wider of that and the studentised bootstrap's, on each side.
    """
    from scipy.special import stdtrit

    n = values.shape[-1]
    finite = np.asarray(np.isfinite(values).all(axis=-1))
    values = np.where(finite[..., None], values, 0.0)
    mean = values.mean(axis=-1)
    error = values.std(axis=-1, ddof=1) / n**0.5
    again = values[..., np.random.default_rng(0).integers(n, size=(1000, n))]
    # A resample that misses every large score has almost no spread, and would stretch it without bound.
    errors = np.maximum(again.std(axis=-1, ddof=1) / n**0.5, 0.1 * error[..., None] + 1e-300)
    least, most = np.quantile((again.mean(axis=-1) - mean[..., None]) / errors, [0.025, 0.975], axis=-1)
    student = stdtrit(n - 1, 0.975)
    mean = np.where(finite, mean, np.nan)
    return mean - error * np.maximum(most, student), mean + error * np.maximum(-least, student)
