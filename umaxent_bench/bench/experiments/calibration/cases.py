"""What one row of the calibration suite repeats: simulated data, its fit, and what that should find."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

import umaxent_bench as ub
from umaxent_bench.kernels.types import Floats, Integers

from ...methods.contract import stream

AnyFit = ub.MaxEntFit | ub.IRLFit | ub.MixtureFit | ub.RouteFit
Condition = Literal["ample", "scarce", "wrong", "contaminated"]

CONTAMINATED = 3  # Tracks, trips or counts in a contaminated data set that do not follow the model.
WORLDS = 4  # A wrong model's trials take turns among this many truths, since each needs a large fit.


class Draw(NamedTuple):
    """Names one simulated data set."""

    seed: int
    fit: str
    condition: Condition
    trial: int
    n: int

    def truth_rng(self) -> np.random.Generator:
        world = self.trial % WORLDS if self.condition == "wrong" else self.trial
        return stream(self.seed, self.fit, self.condition, world, "truth")

    def data_rng(self) -> np.random.Generator:
        return stream(*self, "data")

    def enlarged(self, factor: int) -> "Draw":
        """Return a far larger data set from the same truth, whose fit stands in for the limit."""
        return self._replace(trial=self.trial % WORLDS, n=self.n * factor)


@dataclass(frozen=True, kw_only=True)
class Case:
    """One simulated data set. Up to three parameters are watched."""

    data: Floats | Integers  # Only for its digest.
    fit: Callable[..., AnyFit]  # It takes `init`.
    truth: Floats  # Of the watched parameters.
    rows_in: Callable[[AnyFit], list[int]] = lambda _: [0, 1, 2]  # Their rows in `to_frame`.
    true_weights: Floats | None = None  # Where there may be several peaks, a start near the right one.
    true_scale: float | None = None  # Of the only term.
    by_draws: bool = False  # Whether the intervals are quantiles of `draws`.


def seed_from(rng: np.random.Generator) -> int:
    return int(rng.integers(2**32))


def drawn_effects(draw: Draw, scale: float, size: int) -> Floats:
    """Under a wrong model, three labels in four have no effect. The variance is the same."""
    rng = stream(*draw, "effects")
    if draw.condition == "wrong":
        return np.asarray(scale * rng.choice([-2.0, 0.0, 2.0], size, p=[1 / 8, 3 / 4, 1 / 8]))
    return scale * rng.normal(size=size)


def nearest_kinds(fit: AnyFit, true_weights: Floats) -> tuple[int, int]:
    """Match two fitted kinds to the true ones, since a mixture's order means nothing."""
    scale = np.abs(true_weights).max(axis=0)
    kept, swapped = (np.sum(((fit.weights[::step] - true_weights) / scale) ** 2) for step in (1, -1))
    return (0, 1) if kept <= swapped else (1, 0)


def mixture_rows(fit: AnyFit, true_weights: Floats) -> list[int]:
    """Watch the first weight of each kind, and the share of the first kind."""
    first, second = nearest_kinds(fit, true_weights)
    n_features = true_weights.shape[1]
    return [first * n_features, second * n_features, 2 * n_features + first]
