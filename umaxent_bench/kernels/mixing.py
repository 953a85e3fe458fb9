"""Sharing each unit of the data among the kinds of a mixture."""

import math

from .extensions.jit import in_place
from .types import Floats

LEAST_SHARE = 1e-300


@in_place
def add_log_shares(shares: Floats, logs: Floats) -> None:
    for kind in range(len(logs)):
        log_share = math.log(max(shares[kind], LEAST_SHARE))
        for unit in range(logs.shape[1]):
            logs[kind, unit] += log_share


@in_place
def mix(joint: Floats, logs: Floats, membership: Floats) -> None:
    """From the (kinds, units) logs of share times likelihood, fill the units' logs and their memberships."""
    kinds, units = joint.shape
    for unit in range(units):
        peak = -math.inf
        for kind in range(kinds):
            peak = max(peak, joint[kind, unit])
        total = 0.0
        for kind in range(kinds):
            gap = joint[kind, unit] - (peak if peak > -math.inf else 0.0)
            membership[kind, unit] = math.exp(gap) if gap else 1.0
            total += membership[kind, unit]
        total = total or 1.0
        logs[unit] = peak + math.log(total)
        for kind in range(kinds):
            membership[kind, unit] /= total
