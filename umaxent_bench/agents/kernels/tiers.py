"""Probabilities that cannot underflow, at nearly the speed of plain ones.

One is held as a pair (mass, tier), and means  mass * TINY**tier.  Nearly all are in tier 0, so sums and
products seldom need more than a comparison. Zero is (0, inf).
"""

import math

import numpy as np

from umaxent_bench.kernels.extensions.jit import inlined

Tiered = tuple[float, float]

TINY = 1e-60  # A product of four masses above this is still a normal float.
ZERO: Tiered = 0.0, math.inf
_NATS = -math.log(TINY)


@inlined
def shrinkage(tiers: float) -> float:
    """Return TINY**tiers, or 0 where that is too small to matter beside any mass."""
    if tiers < 2:
        return 1.0 if tiers < 1 else TINY
    return TINY**2 if tiers < 3 else TINY**3 if tiers < 4 else TINY**4 if tiers < 5 else 0.0


@inlined
def tidy(mass: float, tier: float) -> Tiered:
    """Return the same number with a mass between TINY and 1, so that tiers can be compared."""
    if mass == 0:
        return ZERO
    while mass < TINY:
        mass = mass / TINY
        tier = tier + 1
    while mass > 1 and tier > 0:
        mass = mass * TINY
        tier = tier - 1
    return mass, tier


@inlined
def plus(left: Tiered, right: Tiered) -> Tiered:
    if left[1] == right[1]:
        return left[0] + right[0], left[1]
    if left[1] < right[1]:
        return left[0] + right[0] * shrinkage(right[1] - left[1]), left[1]
    return right[0] + left[0] * shrinkage(left[1] - right[1]), right[1]


@inlined
def from_log(log: float) -> Tiered:
    if log > -_NATS:
        return math.exp(log), 0.0
    if not log > -math.inf:
        return ZERO
    tier = np.floor(-log / _NATS)
    return math.exp(min(max(log + tier * _NATS, -_NATS), 0.0)), tier  # A huge log leaves only rounding.


@inlined
def to_log(number: Tiered) -> float:
    return math.log(number[0]) - number[1] * _NATS if number[0] > 0 else -math.inf
