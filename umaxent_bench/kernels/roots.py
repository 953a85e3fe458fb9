"""A table of distributions in square-root coordinates: each row is x², normalised."""

import math

import numpy as np

from .extensions.jit import in_place, kernel
from .extensions.lanes import lanes_of, larger, log, splat, total
from .extensions.runs import ONES, RUN, load_run
from .sparse import entries_of
from .types import Floats, Integers, Mask
from .vectors import residual

LEAST = 1e-300


@in_place
def fill_table(starts: Integers, roots: Floats, guess: Floats, imagined: Floats, table: Floats) -> float:
    """Fill `table`, and return the log prior:  sum imagined * log(table / guess)."""
    for row in range(len(starts) - 1):
        squares = 0.0
        for j in entries_of(starts, row):
            table[j] = max(roots[j] * roots[j], LEAST)
            squares += table[j]
        share = 1 / squares
        for j in entries_of(starts, row):
            table[j] *= share
    whole = len(table) - len(table) % RUN
    sums = splat(0.0, lanes_of(ONES))
    least = splat(LEAST, sums)
    for k in range(0, whole, RUN):
        ratios = larger(load_run(table, k), least) / larger(load_run(guess, k), least)
        sums = sums + load_run(imagined, k) * log(ratios)
    log_prior = total(sums)
    for k in range(whole, len(table)):
        log_prior += imagined[k] * math.log(max(table[k], LEAST) / max(guess[k], LEAST))
    return log_prior


@in_place
def fill_gradient(
    starts: Integers, roots: Floats, table: Floats, counts: Floats, imagined: Floats, gradient: Floats
) -> None:
    """Fill `gradient` with that of  -sum (counts + imagined) * log(table)  in the roots."""
    for row in range(len(starts) - 1):
        whole = 0.0
        for j in entries_of(starts, row):
            whole += counts[j] + imagined[j]
        for j in entries_of(starts, row):
            gradient[j] = 2 * (table[j] * whole - (counts[j] + imagined[j])) / roots[j]


@kernel
def residual_in_logits(gradient: Floats, x: Floats, is_root: Mask, ranges: Floats, rounding: float) -> float:
    """Return the `residual` that the gradient would have, if the roots among `x` were logits."""
    in_logits = np.empty(len(x))
    for k in range(len(x)):
        in_logits[k] = gradient[k] * (x[k] / 2 if is_root[k] else 1.0)
    return residual(in_logits, ranges, rounding)
