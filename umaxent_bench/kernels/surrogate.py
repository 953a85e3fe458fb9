"""A cheap stand-in for a posterior that is nearly a standard normal, and Hamiltonian paths over it."""

import math
from typing import NamedTuple

from .extensions.jit import in_place
from .types import Floats


class Surrogate(NamedTuple):
    """Its energy is  |z|² / 2 + sum_j pull_j · (z - point_j) exp(-|z - point_j|² / (2 spread)) / spread."""

    points: Floats  # (M, D)
    pulls: Floats  # (M, D)
    spread: float


@in_place
def glide(
    surrogate: Surrogate, place: Floats, momentum: Floats, step: float, leaps: int, force: Floats
) -> None:
    """Move `place` and `momentum` along a path that is reversible and keeps volume. `force` is scratch.

    The normal part turns them exactly, for half a step on each side of a kick from the rest.
    """
    points, pulls, spread = surrogate
    size = len(place)
    for leap in range(leaps + 1):
        angle = step if 0 < leap < leaps else step / 2
        cosine, sine = math.cos(angle), math.sin(angle)
        for d in range(size):
            place[d], momentum[d] = (
                cosine * place[d] + sine * momentum[d],
                cosine * momentum[d] - sine * place[d],
            )
            force[d] = 0.0
        for j in range(len(points) if leap < leaps else 0):
            distance = along = 0.0
            for d in range(size):
                offset = place[d] - points[j, d]
                distance += offset * offset
                along += offset * pulls[j, d]
            nearness = math.exp(-distance / (2 * spread)) / spread
            along = along / spread
            for d in range(size):
                force[d] -= nearness * (pulls[j, d] - along * (place[d] - points[j, d]))
        for d in range(size):
            momentum[d] += step * force[d]
