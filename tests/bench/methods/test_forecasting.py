import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from umaxent_bench.bench.methods import extrapolation
from umaxent_bench.bench.methods.forecasting import ForecastProblem


def test_the_kalman_filter_against_one_large_gaussian():
    x, times = np.array([1.0, 0.5, 0.3, -0.7, 0.4, -1.5]), np.arange(6.0)
    readings = np.array([1.2, np.nan, 2.9, 2.4, np.nan, 4.0])
    root = np.array([[np.exp(0.3), 0], [0.4 * np.exp(-0.7), np.exp(-0.7)]])
    line, least, most = (
        np.c_[np.ones(6), times],
        np.minimum.outer(times, times),
        np.maximum.outer(times, times),
    )
    mean, covariance = (
        line @ x[:2],
        line @ root @ root.T @ line.T + np.exp(-3) * least**2 * (3 * most - least) / 6,
    )
    seen = ~np.isnan(readings)
    noisy = covariance[np.ix_(seen, seen)] + 1.5**2 * np.eye(4)
    value, means, covariances = extrapolation._filter(readings[:, None], x, 1.5)
    assert_allclose(value, stats.multivariate_normal(mean[seen], noisy).logpdf(readings[seen]), atol=1e-12)
    expected = mean + covariance[:, seen] @ np.linalg.solve(noisy, (readings - mean)[seen])
    assert_allclose(extrapolation._smoothed(means, covariances, x)[:, 0, 0], expected, atol=1e-12)


@pytest.mark.slow
def test_straight_lines_find_two_streams():
    rng = np.random.default_rng(0)
    speeds = rng.choice([-0.5, 0.5], (260, 1, 1)) * [1, 0]
    truth = rng.normal(-10 * speeds, 0.3) + np.arange(20)[:, None] * speeds
    noisy = list(np.where(rng.random((260, 20, 1)) < 0.2, np.nan, rng.normal(truth, 1.0)))
    given = {"noise": 1.0, "seen": 4, "ahead": 16, "discount": 0.0, "prior_std": None}
    problem = ForecastProblem(grid=None, exits=None, training=noisy[:200], held_out=noisy[200:], **given)
    one, two = (extrapolation.straight_lines(problem, kinds).forecasts - truth[200:, -1] for kinds in (1, 2))
    assert np.linalg.norm(two, axis=1).mean() < 0.45 < np.linalg.norm(one, axis=1).mean()
