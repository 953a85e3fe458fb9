"""After Wulfmeier, Ondrúška and Posner (2015): a small network from features to reward."""

import numpy as np
from scipy.optimize import minimize

import umaxent_bench as ub
from umaxent_bench.agents.baselines.observed import Observed
from umaxent_bench.kernels.types import Floats

from .contract import Estimate, IRLProblem
from .rebuilt import FeatureRows


def deep_maxent(problem: IRLProblem, hidden: int = 16, tol: float = 1e-5, max_iter: int = 300) -> Estimate:
    """One layer of tanh units. Every weight has the problem's prior, and L-BFGS maximises the posterior."""
    mdp = problem.mdp
    rows = FeatureRows(problem.mdp)
    data = Observed(problem)
    likelihood = data.likelihood()
    ridge = (problem.prior_std or np.inf) ** -2 / len(data)
    centre = rows.own.mean(axis=0)
    scale = np.where(np.ptp(rows.own, axis=0) > 0, rows.own.std(axis=0), 1)

    def inputs_of(features: Floats) -> Floats:
        return np.column_stack([(features - centre) / scale, np.ones(len(features))])

    def forward(x: Floats, inputs: Floats) -> tuple[Floats, Floats]:
        units = np.tanh(inputs @ x[hidden:].reshape(-1, hidden))
        return units @ x[:hidden], units

    inputs = inputs_of(rows.own)

    def objective(x: Floats) -> tuple[float, Floats]:
        reward, units = forward(x, inputs)
        mean, in_reward = likelihood(reward.reshape(mdp.n_states, -1))
        in_rows = in_reward.reshape(len(reward), -1).sum(axis=1)
        in_first = inputs.T @ (in_rows[:, None] * x[:hidden] * (1 - units**2))
        gradient = np.concatenate([in_rows @ units, in_first.ravel()])
        return float(ridge * x @ x) / 2 - mean, ridge * x - gradient

    first = problem.rng.normal(scale=inputs.shape[1] ** -0.5, size=inputs.shape[1] * hidden)
    start = np.concatenate([problem.rng.normal(scale=0.1, size=hidden), first])
    options = {"maxiter": max_iter, "ftol": tol, "maxcor": 20}
    best = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    reward = rows.shaped(forward(best.x, inputs)[0])
    return Estimate(
        reward=reward,
        policy=ub.soft_policy(problem.mdp, reward=reward),
        reward_of=lambda features: rows.shaped(forward(best.x, inputs_of(rows.of(features)))[0]),
        converged=bool(best.success),
        iterations=int(best.nfev),
    )
