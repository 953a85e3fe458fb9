"""Finding weights under which every trip ends, where never ending could pay without bound.

This is a cutting-plane method (Kelley, 1960).

Those weights form a convex set. Each point outside it comes with a loop that pays there, and so with a
plane that the set lies behind. We move to the nearest point behind all the planes met so far.
"""

from collections.abc import Callable

import numpy as np

from umaxent_bench.core.arrays import DivergenceError, OutOfRangeError
from umaxent_bench.kernels.types import Floats

from ..model.unknown import TableValues
from ..parameters.vector import Parameters

_MOST_PLANES, _PLAIN_TRIES, _STRETCH = 300, 3, 2.0
_MARGINS = (1.0, 0.3, 0.1, 0.01, 1e-3, 1e-5)  # What each loop must cost, in nats.
_FURTHEST = 1e5  # Beyond this distance in standardised units, a cutting plane's slope is rounding error.


def feasible_point(
    parameters: Parameters, attempt: Callable[[TableValues], object], start: Floats
) -> Floats | None:
    """Return a point near `start` whose tables `attempt` accepts; or None, if the planes leave no room.

    Where many loops overlap, each plane moves the point only a little. So every other try goes further.
    """
    weights = parameters.weights
    x = start.copy()
    normals, gains = [], []  # Of each loop, in standardised units and at the start.
    for number in range(_MOST_PLANES):
        try:
            attempt(parameters.tables(x))
            return x
        except DivergenceError as loop:
            normal = weights.coordinates(loop.gradient)
            normals.append(normal / weights.ranges)
            gains.append(loop.gain + normal @ (start - x)[: weights.size])
        except OutOfRangeError:
            return None
        moves = [_nearest(np.array(normals), np.array(gains) + margin) for margin in _MARGINS]
        possible = [move for move in moves if move is not None]
        if not possible:
            return None
        affordable = 1 + 2 * np.linalg.norm(possible[-1])
        move = next(move for move in possible if np.linalg.norm(move) <= affordable)
        stretch = _STRETCH if number >= _PLAIN_TRIES and number % 2 else 1.0
        x[: weights.size] = start[: weights.size] + stretch * move / weights.ranges
    raise ValueError(
        f"no feasible weights were found in {_MOST_PLANES} tries, though there may be some. Give init, with "
        "weights under which every loop costs something"
    )


def _nearest(normals: Floats, gains: Floats) -> Floats | None:
    """Return the shortest move that makes every `gains + normals @ move` at most 0, by least squares."""
    from scipy.optimize import nnls

    system = np.vstack([-normals.T, gains])
    target = np.eye(len(system))[-1]
    left = system @ nnls(system, target, maxiter=100 * len(gains) + 100)[0] - target
    return np.asarray(-left[:-1] / left[-1]) if left[-1] < -(_FURTHEST**-2) else None
