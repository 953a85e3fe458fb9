import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from umaxent_bench.methods import extrapolation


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
