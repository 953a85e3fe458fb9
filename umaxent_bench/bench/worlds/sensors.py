"""Sensors that any world can have, each set to a level so that they can be compared.

A sensor's level is H(state | reading) / H(state), for uniform states and actions: the share of the state's
entropy that one reading leaves.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from umaxent_bench.kernels.types import Floats

_UNIFORM_SHARE = 0.05


class Sensing(NamedTuple):
    channel: Floats
    gaps: float = 0.0  # The probability that a step has no reading.
    unseen: int | None = None  # The symbol that says "out of sight".

    @property
    def level(self) -> float:
        table = self.channel if self.channel.ndim == 2 else self.channel.mean(axis=1)
        joint = table / len(table)
        left = (entr(joint).sum() - entr(joint.sum(axis=0)).sum()) / np.log(max(len(joint), 2))
        return float(self.gaps + (1 - self.gaps) * max(left, 0.0))


Family = Callable[[float], Sensing]  # From the sensor's own parameter, which raises the level.


def _exact(distances: Floats, rng: np.random.Generator) -> tuple[Family, float]:
    return lambda _: Sensing(np.eye(len(distances))), 1.0


def _blur(distances: Floats, rng: np.random.Generator | None) -> tuple[Family, float]:
    def of_width(sigma: float) -> Sensing:
        odds = np.exp(-((distances / sigma) ** 2) / 2)
        return Sensing(odds / odds.sum(axis=1, keepdims=True))

    return of_width, 10 * distances.max() or 1.0


def _confusion(distances: Floats, rng: np.random.Generator) -> tuple[Family, float]:
    size = len(distances)
    muddle = rng.dirichlet(np.ones(size), size)
    return lambda probability: Sensing(
        (1 - min(probability, 1)) * np.eye(size) + min(probability, 1) * muddle
    ), 1.0


def _occlusion(distances: Floats, rng: np.random.Generator) -> tuple[Family, float]:
    size = len(distances)
    nearness = np.lexsort((rng.random(size), distances[rng.integers(size)])).argsort()

    def hiding(count: float) -> Sensing:
        return Sensing(
            np.eye(size + 1)[np.where(nearness < round(count), size, np.arange(size))], unseen=size
        )

    return hiding, size


def _dropout(distances: Floats, rng: np.random.Generator) -> tuple[Family, float]:
    return lambda probability: Sensing(np.eye(len(distances)), gaps=min(probability, 1)), 1.0


def _aliasing(distances: Floats, rng: np.random.Generator) -> tuple[Family, float]:
    size = len(distances)
    order = rng.permutation(size)

    def in_groups_of(count: float) -> Sensing:
        groups = (np.arange(size) / max(count, 1)).astype(int)  # Each reads as its first member.
        return Sensing(np.eye(size)[order[np.searchsorted(groups, groups)][order.argsort()]])

    return in_groups_of, size


SENSORS = {
    "exact": _exact,
    "blur": _blur,
    "confusion": _confusion,
    "occlusion": _occlusion,
    "dropout": _dropout,
    "aliasing": _aliasing,
}


def _by_action(distances: Floats, rng: np.random.Generator, n_actions: int) -> tuple[Family, float]:
    """A blur that is four times as wide under a random half of the actions as under the others."""
    blur, high = _blur(distances, rng)
    factors = np.where(rng.permutation(n_actions) < n_actions / 2, 2.0, 0.5)
    return lambda sigma: Sensing(np.stack([blur(sigma * one).channel for one in factors], axis=1)), high


def at_level(
    name: str, level: float, distances: Floats, rng: np.random.Generator, n_actions: int = 1
) -> tuple[Family, float]:
    """Return a random sensor of this kind, and the parameter that comes nearest to `level`."""
    family, high = (
        _by_action(distances, rng, n_actions) if name == "by action" else SENSORS[name](distances, rng)
    )
    if name == "blur":  # It draws nothing, so worlds of one shape share the search.
        return family, _blur_at_level(level, distances.astype(float).tobytes(), len(distances))
    return family, _nearest(family, high, level, halvings=0 if name == "exact" else 30)


@lru_cache(maxsize=4)
def _blur_at_level(level: float, distances: bytes, size: int) -> float:
    return _nearest(*_blur(np.frombuffer(distances).reshape(size, size), None), level, halvings=30)


def _nearest(family: Family, high: float, level: float, halvings: int) -> float:
    low = 1e-9 * high
    for _ in range(halvings):
        middle = (low + high) / 2
        low, high = (middle, high) if family(middle).level < level else (low, middle)
    return min((low, high), key=lambda parameter: abs(family(parameter).level - level))


def roughened(channel: Floats) -> Floats:
    """A learner who is unsure of a sensor rules no reading out."""
    return np.asarray((1 - _UNIFORM_SHARE) * channel + _UNIFORM_SHARE / channel.shape[-1])
