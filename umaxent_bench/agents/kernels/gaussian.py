"""The evidence of real-valued readings with Gaussian noise. NaN is a missing value."""

import math

import numpy as np

from umaxent_bench.kernels.extensions.jit import kernel
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats


@kernel
def add_log_densities(readings: Floats, means: Floats, std: Floats, logs: Floats, peaks: Floats) -> None:
    """Add the log-density of (steps, D) readings to `logs` (steps, S) and `peaks` (steps,), between them.

    `means` and `std` are (D, S). Each reading's largest density goes to `peaks`, so that one wild
    reading cannot round away what the others say.
    """
    dimensions, n_states = means.shape
    sharpness, constant, costs = np.empty(n_states), np.empty(n_states), np.empty(n_states)
    for d in range(dimensions):
        for s in range(n_states):
            sharpness[s] = 1 / std[d, s]
            constant[s] = math.log(std[d, s]) + math.log(2 * math.pi) / 2
        for t in range(len(readings)):
            reading = readings[t, d]
            least = math.inf
            if math.isnan(reading):
                continue
            for s in range(n_states):
                z = (reading - means[d, s]) * sharpness[s]
                costs[s] = z * z / 2 + constant[s]
                least = costs[s] if costs[s] < least else least
            if least < math.inf:
                peaks[t] -= least
            for s in range(n_states):
                logs[t, s] -= costs[s] - least if least < math.inf else least


@kernel
def moments(readings: Floats, means: Floats, std: Floats, posterior: Rows) -> Floats:
    """Return (3, D, S): the posterior's sums of 1, z and z², where z is the standardised error."""
    dimensions, n_states = means.shape
    starts, states, masses = posterior
    sums = np.zeros((3, dimensions, n_states))
    sharpness = np.empty(n_states)
    for d in range(dimensions):
        for s in range(n_states):
            sharpness[s] = 1 / std[d, s]
        for t in range(len(readings)):
            reading = readings[t, d]
            for j in range(starts[t], starts[t if math.isnan(reading) else t + 1]):
                s = states[j]
                mass = masses[j]
                z = (reading - means[d, s]) * sharpness[s]
                sums[0, d, s] += mass
                sums[1, d, s] += mass * z
                sums[2, d, s] += mass * z * z
    return sums


@kernel
def unexplained(readings: Floats, means: Floats, std: Floats, limit: float) -> Floats:
    """Return each step's least sum of squared standard scores, or 0 if it is within `limit`.

    The search spreads out from the state that explained the step before, so it is usually short.
    """
    dimensions, n_states = means.shape
    least = np.empty(len(readings))
    latest = 0
    for t in range(len(readings)):
        least[t] = math.inf
        middle = latest
        for k in range(2 * max(middle, n_states - 1 - middle) + 1):
            s = middle + (k + 1) // 2 * (1 if k & 1 else -1)
            squares = 0.0
            if 0 <= s < n_states:
                for d in range(dimensions):
                    z = (readings[t, d] - means[d, s]) / std[d, s]
                    squares += z * z if z == z else 0.0
                least[t] = min(least[t], squares)
                if squares <= limit:
                    least[t] = 0.0
                    latest = s
                    break
    return least
