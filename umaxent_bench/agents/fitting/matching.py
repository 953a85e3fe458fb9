"""Maximum causal entropy IRL, from feature totals."""

from typing import Any

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.estimation.estimation import (
    MAX_ITER,
    Estimation,
    Report,
    checked_settings,
    null_directions,
)
from umaxent_bench.estimation.objective import Likelihood
from umaxent_bench.estimation.parameters import is_auto, read_parameters
from umaxent_bench.estimation.search import search
from umaxent_bench.estimation.unknown import TableValues
from umaxent_bench.kernels.optimise import Descent
from umaxent_bench.kernels.types import Floats, Integers

from ..inference.tasks import agents_of
from ..kernels.matching import Matching, hessian
from ..model.mdp import MDP, checked_mdp
from ..model.population import Population, read_tasks
from ..planning.policies import state_visits
from .duals import dual_of, require_plain_horizon, solve_dual
from .irl import IRLFit
from .track_estimation import rounding_over


class TargetEstimation(Estimation):
    """`first` replaces the MDP's start."""

    maximises_likelihood = False

    def __init__(
        self,
        mdp: MDP,
        target: Floats,
        n: float,
        prior_std: Any,
        tol: float,
        max_iter: int,
        planner: Any = None,
        first: Floats | None = None,
    ) -> None:
        self._population = Population(read_tasks(mdp, None), planner=planner)
        self._mdp = mdp
        self._target = target
        self._first = first
        self.parameters = read_parameters(mdp.feature_table.names, mdp.feature_table.ranges, n, prior_std)
        self.settings = checked_settings("likelihood", tol, max_iter, prior_std, self.parameters)
        self.rounding = rounding_over(mdp.horizon or 0)

    def likelihood(self) -> Likelihood:
        raise ValueError("feature totals have no likelihood")

    def objective(self) -> Matching:
        return dual_of(
            self._mdp, self._target, self.parameters.weights.ridge, self._population.planner, self._first
        )

    def model(self, tables: TableValues) -> Population:
        return self._population.filled(tables)

    def solve(self, start: Floats, tol: float, max_iter: int, report: Report | None = None) -> Descent:
        return solve_dual(self.objective(), start, self.parameters.ranges, tol, max_iter)

    def log_likelihood(self, x: Floats, value: float) -> None:
        return None

    def refuse(self, x: Floats) -> None:
        """Totals rule nothing out, so the fit only warns."""

    def flat_directions(self, x: Floats, free: Integers) -> Floats:
        ((mdp, plan, _),) = agents_of(self.model(self.parameters.tables(x)), 0)
        ranges = self.parameters.ranges
        visits = state_visits(mdp, plan)
        fisher = hessian(
            mdp.transition_rows, mdp.feature_table.rows, plan, visits, mdp.discount, 1.0, np.zeros(len(x))
        )
        return null_directions(self.parameters.n * fisher / ranges / ranges[:, None], self.parameters.n)


def match_features(
    mdp: MDP, target: Any, n: float, *, prior_std: Any, tol: float = 1e-6, max_iter: int = MAX_ITER
) -> IRLFit:
    """Find the weights whose soft policy has given feature totals: MaxCausalEntIRL.

    Minimises  start · V_0 - weights · target + |weights|² / (2 n prior_std²),  which is convex.

    Parameters
    ----------
    target
        (K,) mean over trajectories of the discounted sum of features.
    n
        The number of trajectories behind `target`, which sets the prior's strength.

    Examples
    --------
    >>> mdp = ub.grid("A . B").mdp({"b": "B"}, horizon=5)
    >>> steps_at_b = ub.occupancy(mdp, [1.5])[:, 2].sum()
    >>> ub.match_features(mdp, [steps_at_b], 1000, prior_std=None).weights.round(3)
    array([1.5])
    """
    require_plain_horizon(checked_mdp(mdp), "match_features", "use fit_irl")
    if mdp.learned_tables:
        name = next(iter(mdp.learned_tables.values())).name
        raise ValueError(f"match_features cannot learn {name}, since totals say nothing of it; use fit_irl")
    if is_auto(prior_std):
        raise ValueError(
            "match_features does not take prior_std='auto', which needs a likelihood; use fit_irl"
        )
    totals = mdp.feature_table.vector("target", target)
    n = arrays.positive_number("n", n)
    return IRLFit(*search(TargetEstimation(mdp, totals, n, prior_std, tol, max_iter)))
