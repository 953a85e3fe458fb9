"""Maximum causal entropy IRL, from feature totals."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays
from umaxent_bench.core.inputs import PriorStd
from umaxent_bench.estimation.arguments import checked_settings, read_parameters
from umaxent_bench.estimation.derivatives import Derivatives, null_directions
from umaxent_bench.estimation.model.unknown import WEIGHTS, TableValues
from umaxent_bench.estimation.pool import Pool
from umaxent_bench.estimation.problem import MAX_ITER, Problem, Report
from umaxent_bench.estimation.search.driver import search
from umaxent_bench.estimation.terms.contract import is_auto
from umaxent_bench.estimation.terms.fitted import FittedTerms
from umaxent_bench.kernels.optimise import Descent
from umaxent_bench.kernels.types import Floats

from ..inference.tasks import agents_of
from ..kernels.hessian import hessian
from ..kernels.matching import Matching
from ..model.mdp import MDP, checked_mdp
from ..model.population import Population, read_tasks
from ..planning.horizon import HorizonPlanner
from ..planning.policies import state_visits
from .duals import dual_of, require_plain_horizon, solve_dual
from .irl import IRLFit
from .track_problem import rounding_over


@dataclass(eq=False)
class TotalsProblem(Problem):
    population: Population
    target: Floats
    first: Floats | None  # In place of the MDP's start.

    maximises_likelihood = False

    def model(self, tables: TableValues, terms: FittedTerms) -> Population:
        return self.population._replace(weights=tables[WEIGHTS])

    def objective(self) -> Matching:
        mdp = self.population.tasks[0].mdps[0]
        return dual_of(mdp, self.target, self.parameters.weights.ridge, self.population.planner, self.first)

    def own_search(self, start: Floats, tol: float, max_iter: int, report: Report | None) -> Descent:
        return solve_dual(self.objective(), start, self.parameters.ranges, tol, max_iter)

    def log_likelihood(self, x: Floats, value: float) -> None:
        return None

    def refuse(self, tables: TableValues) -> None:
        """Totals rule nothing out, so the fit only warns."""

    def derivatives(self, x: Floats, directions: Floats) -> Derivatives:
        model = self.model(self.parameters.tables(x), {})
        return _TotalsDerivatives(self.objective, self.pool, self.parameters, x, directions, model=model)


@dataclass(eq=False)
class _TotalsDerivatives(Derivatives):
    model: Population = field(kw_only=True)

    def flat_directions(self) -> Floats:
        ((mdp, plan, _),) = agents_of(self.model, 0)
        ranges = self.parameters.ranges
        visits = state_visits(mdp, plan)
        fisher = hessian(
            mdp.transition_rows,
            mdp.feature_table.rows,
            plan,
            visits,
            mdp.discount,
            1.0,
            np.zeros(len(self.x)),
            None,
        )
        return null_directions(self.parameters.n * fisher / ranges / ranges[:, None], self.parameters.n)


def totals_problem(
    mdp: MDP,
    target: Floats,
    n: float,
    prior_std: PriorStd,
    tol: float,
    max_iter: int,
    planner: type[HorizonPlanner] | None = None,
    first: Floats | None = None,
) -> TotalsProblem:
    population = Population(read_tasks(mdp, None), planner=planner)
    pool = Pool(population.domains(), (), n)
    parameters = read_parameters(pool, mdp.feature_table.ranges, prior_std)
    settings = checked_settings(
        "likelihood", tol, max_iter, prior_std, parameters, rounding_over(mdp.horizon or 0)
    )
    return TotalsProblem(pool, parameters, settings, population, target, first)


def match_features(
    mdp: MDP, target: ArrayLike, n: float, *, prior_std: PriorStd, tol: float = 1e-6, max_iter: int = MAX_ITER
) -> IRLFit:
    """Find the weights whose soft policy has given feature totals: MaxCausalEntIRL.

    It minimises `start · V_0 - weights · target + |weights|² / (2 n prior_std²)`, which is convex.

    Parameters
    ----------
    mdp : MDP
        It must have a horizon, and no terminal state.
    target
        (K,) mean over trajectories of the discounted sum of features.
    n : int
        The number of trajectories behind `target`, which sets the prior's strength.
    prior_std, tol, max_iter
        As for `fit_irl`.

    Returns
    -------
    IRLFit
        It has no log-likelihood and no standard errors, since totals give none.

    References
    ----------
    Ziebart, Bagnell and Dey (2010). Modeling Interaction via the Principle of Maximum Causal Entropy.
    ICML.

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
    return IRLFit(*search(totals_problem(mdp, totals, n, prior_std, tol, max_iter)))
