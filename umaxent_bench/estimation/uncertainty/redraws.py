"""Proposals that let a Markov chain reach a posterior's long, flat tail, and return from it.

Where the likelihood levels off, the posterior is a narrow peak beside a plateau as wide as the prior. Some
parameters are redrawn from their prior half of the time, and otherwise from the peak's Gaussian. This is an
independence sampler (Tierney, 1994) whose proposal is a defensive mixture (Hesterberg, 1995).
"""

import numpy as np

from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import dot

MOST_TOGETHER = 6  # A redraw of more parameters would hardly ever be accepted.
# In standardised units. Huge weights are slow to evaluate, so a wider prior is narrowed until a tail shows.
_WIDEST = 20.0
_TAIL = 6.0  # Standard deviations of the peak's Gaussian, in any one direction.


class Redraw:
    """Redraws some parameters that have Gaussian priors, in a chain whose peak is about a standard normal.

    Those parameters are `offsets + rows @ place`, in their priors' standard deviations. Each row of `steps`
    is the move that adds 1 to one of them, and changes no other parameter. The true prior is
    `narrowing` times as wide.
    """

    def __init__(self, offsets: Floats, rows: Floats, steps: Floats, narrowing: float = 1.0) -> None:
        self._narrowing = narrowing
        self._offsets = offsets
        self._rows = rows
        self._steps = steps
        self._basis = np.linalg.qr(steps.T)[0].T  # Orthonormal rows that span the steps.
        self._log_jacobian = float(np.linalg.slogdet(rows @ self._basis.T)[1])

    def propose(self, place: Floats, rng: np.random.Generator) -> tuple[Floats, float]:
        """Return a new place, and the log of the proposal's density at the old one over that at the new."""
        normal = rng.standard_normal(len(self._offsets))
        if rng.random() < 0.5:
            new = place + (normal - self._offsets - self._rows.dot(place)).dot(self._steps)
        else:
            new = place + (normal - self._basis.dot(place)).dot(self._basis)
        return new, self._log_density(place) - self._log_density(new)

    def is_too_narrow_for(self, place: Floats) -> bool:
        """Say whether its prior was narrowed, and this place lies beyond that prior's standard deviation."""
        return self._narrowing > 1 and bool(np.abs(self._offsets + self._rows.dot(place)).max() > 1)

    def in_full(self) -> "Redraw":
        """Return the proposal from the true prior."""
        return Redraw(
            self._offsets / self._narrowing, self._rows / self._narrowing, self._steps * self._narrowing
        )

    def is_in_the_tail(self, place: Floats) -> bool:
        return bool(np.abs(self._basis.dot(place)).max() > _TAIL)

    def _log_density(self, place: Floats) -> float:
        from_peak, from_prior = self._basis.dot(place), self._offsets + self._rows.dot(place)
        of_prior = self._log_jacobian - dot(from_prior, from_prior) / 2
        return float(np.logaddexp(-dot(from_peak, from_peak) / 2, of_prior))


def redraws_of(precisions: Floats, ranges: Floats, mode: Floats, to_x: Floats, size: int) -> list[Redraw]:
    """Return proposals to choose from evenly: of each parameter alone, and as often of all together.

    The parameters are `mode + to_x @ place[:len(mode)]`, for a place of `size` coordinates. A precision of 0
    marks one with no Gaussian prior.
    """
    chosen = np.flatnonzero(precisions)
    roots = np.maximum(np.sqrt(precisions), ranges / _WIDEST)[chosen]
    padding = (0, 0), (0, size - len(mode))
    offsets = mode[chosen] * roots
    rows = np.pad(to_x[chosen] * roots[:, None], padding)
    steps = np.pad(np.linalg.inv(to_x).T[chosen] / roots[:, None], padding)
    narrowings = roots / np.sqrt(precisions[chosen])
    singly = [Redraw(offsets[[k]], rows[[k]], steps[[k]], narrowings[k]) for k in range(len(chosen))]
    if not 1 < len(chosen) <= MOST_TOGETHER:
        return singly
    return singly + [Redraw(offsets, rows, steps)] * len(singly)
