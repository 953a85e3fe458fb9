"""Forecasts that know nothing of rewards: a Kalman filter, and a mixture of straight lines."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from umaxent_bench.kernels.types import Floats

from .forecasting import ForecastProblem, Forecasts

_LINE_STARTS = 5
_LINE_STEPS = 500
_LINE_TOL = 1e-5


class _Lines(NamedTuple):
    """Gaussians over a line's x, y and their speeds."""

    shares: Floats  # (kinds,)
    means: Floats  # (kinds, 4)
    covariances: Floats  # (kinds, 4, 4)


def straight_lines(problem: ForecastProblem, kinds: int = 2) -> Forecasts:
    """Each track is a straight line at one speed, drawn from a mixture of Gaussians that EM fits."""
    rng = problem.rng
    training = _line_evidence(problem.training, problem.noise)
    _, converged, lines = max(
        (_fit_lines(training, kinds, rng) for _ in range(_LINE_STARTS)), key=lambda found: found[0]
    )

    def expected(tracks: list[Floats]) -> Floats:
        _, membership, means, _ = _line_posterior(lines, _line_evidence(tracks, problem.noise))
        return np.asarray(np.einsum("kn,kni->ni", membership, means))

    whole = expected(problem.held_out)
    begun = expected([track[: problem.seen] for track in problem.held_out])
    positions = [
        line[:2] + np.arange(len(track))[:, None] * line[2:]
        for line, track in zip(whole, problem.held_out, strict=True)
    ]
    return Forecasts(positions, begun[:, :2] + (problem.seen + problem.ahead - 1) * begun[:, 2:], converged)


def _line_evidence(tracks: list[Floats], noise: float) -> tuple[Floats, Floats]:
    """Return what each track says of its line: (N, 4, 4) precisions, and those times its best line."""
    precisions, pulls = [], []
    for track in tracks:
        steps = np.flatnonzero(~np.isnan(track).any(axis=1))
        design = np.kron(np.column_stack([np.ones(len(steps)), steps]), np.eye(2)) / noise
        precisions.append(design.T @ design)
        pulls.append(design.T @ track[steps].ravel() / noise)
    return np.array(precisions), np.array(pulls)


def _line_posterior(lines: _Lines, evidence: tuple[Floats, Floats]) -> tuple[float, Floats, Floats, Floats]:
    """Return the mean log-likelihood less a constant, and by kind and track: shares, means, covariances."""
    prior = np.linalg.inv(lines.covariances)
    drawn = np.einsum("kij,kj->ki", prior, lines.means)
    covariances = np.linalg.inv(prior[:, None] + evidence[0])
    pulls = drawn[:, None] + evidence[1]
    means = np.einsum("knij,knj->kni", covariances, pulls)
    before = (drawn * lines.means).sum(axis=1) + np.linalg.slogdet(lines.covariances)[1]
    after = (pulls * means).sum(axis=2) + np.linalg.slogdet(covariances)[1]
    joint = np.log(lines.shares)[:, None] + (after - before[:, None]) / 2
    totals = logsumexp(joint, axis=0)
    return float(totals.mean()), np.exp(joint - totals), means, covariances


def _fit_lines(
    evidence: tuple[Floats, Floats], kinds: int, rng: np.random.Generator
) -> tuple[float, bool, _Lines]:
    own = np.linalg.solve(evidence[0] + 1e-3 * np.eye(4), evidence[1][..., None])[..., 0]
    scale = np.tile(np.cov(own.T) + 1e-3 * np.eye(4), (kinds, 1, 1))
    lines = _Lines(np.full(kinds, 1 / kinds), rng.choice(own, kinds, replace=False), scale)
    best = -np.inf
    for _ in range(_LINE_STEPS):
        value, membership, means, covariances = _line_posterior(lines, evidence)
        if value - best < _LINE_TOL:
            return value, True, lines
        best = value
        sizes = membership.sum(axis=1) + 1e-12
        centres = np.einsum("kn,kni->ki", membership, means) / sizes[:, None]
        apart = means - centres[:, None]
        scatter = np.einsum("kn,knij->kij", membership, covariances + apart[..., None] * apart[..., None, :])
        lines = _Lines(sizes / sizes.sum(), centres, scatter / sizes[:, None, None] + 1e-9 * np.eye(4))
    return best, False, lines


def kalman(problem: ForecastProblem) -> Forecasts:
    """A constant-velocity Kalman filter. Each axis's acceleration noise and first state are tuned
    on the training tracks, by maximum likelihood.
    """
    training, held_out = _padded(problem.training), _padded(problem.held_out)
    positions = np.empty(held_out.shape)
    forecasts = np.empty((held_out.shape[1], 2))
    converged = True
    for axis in range(2):
        readings = training[..., axis]
        guess = [np.nanmean(readings[0]), 0.0, np.log(np.nanstd(readings)), np.log(0.5), 0.0, np.log(0.05)]
        tuned = minimize(
            lambda x, y=readings: -_filter(y, x, problem.noise)[0] / y.shape[1], guess, method="L-BFGS-B"
        )
        _, means, covariances = _filter(held_out[..., axis], tuned.x, problem.noise)
        forecasts[:, axis] = means[problem.seen - 1] @ [1, problem.ahead]
        positions[..., axis] = _smoothed(means, covariances, tuned.x)[..., 0]
        converged = converged and tuned.success
    return Forecasts(
        [positions[: len(track), i] for i, track in enumerate(problem.held_out)], forecasts, converged
    )


_DRIFT = np.array([[1.0, 1.0], [0.0, 1.0]])
_SHAKE = np.array([[1 / 3, 1 / 2], [1 / 2, 1.0]])


def _padded(tracks: list[Floats]) -> Floats:
    padded = np.full((max(map(len, tracks)), len(tracks), 2), np.nan)
    for number, track in enumerate(tracks):
        padded[: len(track), number] = track
    return padded


def _filter(readings: Floats, x: Floats, noise: float) -> tuple[float, Floats, Floats]:
    """Filter (T, N) readings. `x` is the first mean, its log spreads, their tilt and log acceleration."""
    root = np.array([[np.exp(x[2]), 0], [x[4] * np.exp(x[3]), np.exp(x[3])]])
    mean = np.tile(x[:2], (readings.shape[1], 1))
    covariance = np.tile(root @ root.T, (readings.shape[1], 1, 1))
    log_likelihood = 0.0
    means = []
    covariances = []
    for reading in readings:
        seen = ~np.isnan(reading)
        variance = covariance[:, 0, 0] + noise**2
        surprise = np.where(seen, reading - mean[:, 0], 0.0)
        gain = seen[:, None] * covariance[:, 0] / variance[:, None]
        log_likelihood -= float(seen @ (np.log(2 * np.pi * variance) + surprise**2 / variance)) / 2
        means.append(mean + gain * surprise[:, None])
        covariances.append(covariance - gain[..., None] * covariance[:, :1])
        mean = means[-1] @ _DRIFT.T
        covariance = _DRIFT @ covariances[-1] @ _DRIFT.T + np.exp(2 * x[5]) * _SHAKE
    return log_likelihood, np.array(means), np.array(covariances)


def _smoothed(means: Floats, covariances: Floats, x: Floats) -> Floats:
    """The Rauch-Tung-Striebel smoother."""
    smoothed = means.copy()
    for t in reversed(range(len(means) - 1)):
        ahead = _DRIFT @ covariances[t] @ _DRIFT.T + np.exp(2 * x[5]) * _SHAKE
        gain = covariances[t] @ _DRIFT.T @ np.linalg.inv(ahead)
        smoothed[t] += (gain @ (smoothed[t + 1] - means[t] @ _DRIFT.T)[..., None])[..., 0]
    return smoothed
