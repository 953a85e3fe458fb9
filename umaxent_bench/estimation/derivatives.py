"""Second derivatives and scores at a fit, by central differences along a few directions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from umaxent_bench.core.arrays import DivergenceError
from umaxent_bench.core.caching import cached
from umaxent_bench.core.threads import in_parallel
from umaxent_bench.kernels.optimise import Objective
from umaxent_bench.kernels.types import Floats, Integers

from .model.kinds import mixed
from .model.likelihood import Logs
from .parameters.vector import Parameters
from .pool import Pool

if TYPE_CHECKING:
    import pandas as pd

Varying = Callable[[Floats], Floats]
Difference = Callable[[Varying, Floats, Floats, Floats | None], Floats]

# A standardised unit of a parameter is the reciprocal of its range: a change that moves the reward by about
# 1.
STEP = 1e-5
_SHARE = 16  # Directions of a Jacobian that one thread takes at a time.


def axes(parameters: Parameters, coordinates: Integers) -> Floats:
    """Return a row for each of these coordinates, which moves it by its standardised unit."""
    directions = np.zeros((len(coordinates), parameters.size))
    directions[np.arange(len(coordinates)), coordinates] = 1 / parameters.ranges[coordinates]
    return directions


def difference(function: Varying, x: Floats, nudge: Floats, here: Floats | None) -> Floats:
    """Return the change in `function` over one `nudge`: forwards from its value `here`, or else centrally."""
    ahead = function(x + nudge)
    return (ahead - function(x - nudge)) / 2 if here is None else ahead - here


def inner_difference(function: Varying, x: Floats, nudge: Floats, here: Floats | None) -> Floats:
    """Return the `difference`, or the one on the inner side if `x` rests against the feasibility boundary."""

    def if_feasible(point: Floats) -> Floats | None:
        try:
            values = function(point)
        except DivergenceError:
            return None
        return None if values.size and np.isnan(values).all() else values

    ahead = if_feasible(x + nudge)
    if ahead is not None and here is not None:
        return ahead - here
    behind = if_feasible(x - nudge)
    if ahead is not None and behind is not None:
        return (ahead - behind) / 2
    here = function(x) if here is None else here
    if behind is not None:
        return here - behind
    return np.full_like(here, np.nan) if ahead is None else ahead - here


def difference_rule(pool: Pool, parameters: Parameters) -> Difference:
    """Choose how every derivative of a fit, large or small, treats the edge of the feasible parameters.

    A kind that has lost its share may rest against the boundary, and harms nothing there. Any other fit on an
    edge, such as that of a user's function's range, is not at a peak, so its derivatives are NaN.
    """
    may_rest = pool.kinds.number > 1 and not parameters.calls_a_function
    return inner_difference if may_rest else difference


@dataclass(eq=False)
class Derivatives:
    """Every result has a row for each of `directions`. A subject may replace a method by a closed form."""

    objective: Callable[[], Objective]
    pool: Pool
    parameters: Parameters
    x: Floats
    directions: Floats
    labels: pd.Index | None = None  # These are the labels of the tracks or trips.
    # One-sided differences need half the evaluations, and give five digits in place of ten.
    one_sided: bool = field(default=False, init=False)

    def information(self) -> Floats:
        """Return the observed information, the priors' share included."""
        if self.by_kind is None:
            return self._information(None)
        # Between two kinds' weights it is the outer product of the units' scores. The rest is within a kind.
        together, others = self.by_kind
        size = self.parameters.weights.size
        kinds = self.pool.kinds.number
        information = np.empty((len(self.directions),) * 2)
        if len(others):
            information[size:] = self._information(others)
            information[:size, size:] = information[size:, :size].T
        scores = self._weight_scores(together)
        kind_of = np.arange(kinds).repeat(size // kinds)
        same_kind = kind_of[:, None] == kind_of
        between = np.where(same_kind, 0.0, (scores * self.sample_weights()) @ scores.T)
        within = self._information(together)[:, :size] - together[:, :size] @ between
        information[:size, :size] = np.where(same_kind, np.tile(within, (kinds, 1)), between)
        return information

    def prior_information(self) -> Floats:
        total = np.zeros((len(self.directions),) * 2)
        for block, part in self.parameters.blocks.items():
            total += block.times_prior(self.x[part], self.directions[:, part]) @ self.directions[:, part].T
        return total

    def outer_products(self, of: Literal["steps", "units"]) -> Floats:
        """Return the sum of the outer products of the scores. By default, a unit is one step."""
        roots = np.sqrt(self.sample_weights())
        scores = self.unit_scores(lambda logs: roots * logs)
        return scores @ scores.T

    def flat_directions(self) -> Floats:
        """Return orthonormal mixes of the directions, along which the likelihood does not change."""
        information = self.information() - self.prior_information()
        sizes, mixes = np.linalg.eigh((information + information.T) / 2)
        return np.asarray(mixes.T[np.abs(sizes) <= 1e-9 * (np.abs(sizes).max() + self.parameters.n)])

    def sample_weights(self) -> Floats:
        """Return each unit's, in the caller's order."""
        return self._in_order([task.sample_weights for task in self.pool.tasks])

    def scores_along(self, along: Floats) -> tuple[Floats, Floats]:
        """Return the (mixes, units) scores along these mixes of the directions, and each unit's weight."""
        return self.unit_scores(lambda logs: logs, along), self.sample_weights()

    def unit_scores(self, combine: Varying, along: Floats | None = None) -> Floats:
        """Return the Jacobian of any linear function of the units' log-likelihoods."""
        counted = self.sample_weights() > 0

        def combined(x: Floats) -> Floats:
            joint, shared = self._joint_logs(x)
            return combine(np.where(counted, mixed(joint)[0] + shared, 0.0))

        if self.by_kind is None or along is not None:
            return self.jacobian(lambda: combined, along)
        together, others = self.by_kind
        return np.array(
            [*map(combine, self._weight_scores(together)), *self.jacobian(lambda: combined, others)]
        )

    def jacobian(self, make: Callable[[], Varying], along: Floats | None = None) -> Floats:
        """Differentiate along each direction, or along each mix of them that is a row of `along`.

        Many rows are shared among threads, and each share calls `make` for a function of its own.
        """
        change = difference_rule(self.pool, self.parameters)

        def changes(directions: Floats) -> list[Floats]:
            function = make()
            here = function(self.x) if self.one_sided else None
            return [change(function, self.x, STEP * direction, here) / STEP for direction in directions]

        directions = self.directions if along is None else along @ self.directions
        # A user's own function need not be safe to call from two threads.
        alone = len(directions) < 4 * _SHARE or self.parameters.calls_a_function
        shares = np.array_split(directions, 1 if alone else len(directions) // _SHARE)
        return np.array([row for share in in_parallel(changes, shares) for row in share])

    @cached
    def by_kind(self) -> tuple[Floats, Floats] | None:
        """Mixes that move one weight of every kind at once, and those of the other directions; or None.

        A kind's weights move only its own likelihood. So where the first directions are the weights' own, the
        cost of a Jacobian grows with the number of kinds, and not with its square.
        """
        size = self.parameters.weights.size
        kinds = self.pool.kinds
        first = self.directions[:size]
        if kinds.learned_switches or not (
            kinds.own_weights and np.count_nonzero(first) == np.count_nonzero(first.diagonal()) == size > 0
        ):
            return None
        each = np.eye(len(self.directions))
        return each[:size].reshape(kinds.number, size // kinds.number, -1).sum(axis=0), each[size:]

    def _information(self, along: Floats | None) -> Floats:
        def gradients() -> Varying:
            objective = self.objective()
            return lambda x: objective.evaluate(x)[1][moved]

        moved = np.flatnonzero(self.directions.any(axis=0))
        return np.asarray(self.parameters.n * self.jacobian(gradients, along) @ self.directions[:, moved].T)

    def _weight_scores(self, together: Floats) -> Floats:
        """Return the (weights, units) derivatives of the units' log-likelihoods."""
        membership = mixed(self._joint_logs(self.x).own)[1]
        matters = membership > 1e-100
        scores = membership * self.jacobian(
            lambda: lambda x: np.where(matters, self._joint_logs(x).own, 0.0), together
        )
        return scores.swapaxes(0, 1).reshape(-1, membership.shape[1])

    def _joint_logs(self, x: Floats) -> Logs:
        tables = self.parameters.tables(x)
        parts = []
        for task in self.pool.tasks:
            likelihoods = task.likelihoods()
            self.pool.set_rewards(task, likelihoods, tables)
            parts.append(self.pool.joint_logs(likelihoods, tables))
        shared = [np.broadcast_to(part.shared, part.own.shape[1]) for part in parts]
        return Logs(self._in_order([part.own for part in parts]), self._in_order(shared))

    def _in_order(self, of_each_task: list[Floats]) -> Floats:
        every = np.concatenate(of_each_task, axis=-1)
        numbers = [task.numbers for task in self.pool.tasks if task.numbers is not None]
        return every[..., np.argsort(np.concatenate(numbers))] if numbers else every


def null_directions(products: Floats, n: float) -> Floats:
    """Return orthonormal rows along which these outer products of `n` units' scores vanish."""
    squares, directions = np.linalg.eigh(products)
    return np.asarray(directions.T[squares <= 1e-12 * squares[-1] + 1e-17 * n])
