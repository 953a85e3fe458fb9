"""A cheap approximation of a posterior that is nearly a standard normal, and Hamiltonian paths over it."""

import math
from typing import NamedTuple

from .extensions.jit import in_place
from .extensions.lanes import exp, lanes_of, load, splat, store, total
from .types import Floats

WIDTH = 8  # Points at a time.
_ONES = (1.0,) * WIDTH


class Surrogate(NamedTuple):
    """Its energy is  |z|² / 2 + sum_j pull_j · (z - point_j) exp(-|z - point_j|² / (2 spread)) / spread.

    The points come in C chunks, and those that fill the last have no pull.
    """

    points: Floats  # (C * D, WIDTH)
    pulls: Floats  # (C * D, WIDTH)
    spread: float


@in_place
def leapfrog(
    surrogate: Surrogate, place: Floats, momentum: Floats, step: float, n_steps: int, forces: Floats
) -> None:
    """Move `place` and `momentum` along a path that is reversible and keeps volume.

    The normal part turns them exactly, for half a step on each side of a kick from the rest. `forces` is
    (D, WIDTH) scratch.
    """
    points, pulls, spread = surrogate
    size = len(place)
    zero = splat(0.0, lanes_of(_ONES))
    for leap in range(n_steps + 1):
        angle = step if 0 < leap < n_steps else step / 2
        cosine, sine = math.cos(angle), math.sin(angle)
        for d in range(size):
            place[d], momentum[d] = (
                cosine * place[d] + sine * momentum[d],
                cosine * momentum[d] - sine * place[d],
            )
            store(forces, d, zero)
        for first in range(0, len(points) if leap < n_steps else 0, size):
            distance = along = zero
            for d in range(size):
                offset = splat(place[d], zero) - load(points, first + d, zero)
                distance = distance + offset * offset
                along = along + offset * load(pulls, first + d, zero)
            nearness = exp(-0.5 / spread * distance)
            along = 1 / spread * along
            for d in range(size):
                offset = splat(place[d], zero) - load(points, first + d, zero)
                pull = load(pulls, first + d, zero) - along * offset
                store(forces, d, load(forces, d, zero) + nearness * pull)
        for d in range(size):
            momentum[d] -= step / spread * total(load(forces, d, zero))
