"""Three baselines that make the agent's visits match the expert's: IQ-Learn, AIRL and f-IRL.

Each is tabular, with exact expectations in place of samples. Their authors assume exact demonstrations.
Giving them the counts that `OnePass` uses, smoothed under the uniform policy, is our adaptation.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from umaxent_bench import MDP, soft_policy
from umaxent_bench.agents.model.mdp import reward_from
from umaxent_bench.agents.planning.catalogue import planner_for
from umaxent_bench.agents.planning.policies import follow, state_visits, uniform_policy
from umaxent_bench.core import arrays
from umaxent_bench.kernels.types import NO_VECTOR, Floats

from .contract import Estimate, IRLProblem, require_horizon

_TINY = 1e-300
_MOST_STEPS = 500
_MOMENTUM, _SMOOTHING = 0.5, 0.99  # Adam's. Little momentum is usual in adversarial training.


def iq_learn(problem: IRLProblem, alpha: float = 0.5, discount: float = 0.9) -> Estimate:
    """IQ-Learn (Garg and others, 2021) learns a table of soft Q-values, with the reward Q - discount * E V'.

    It maximises the expert's mean of  reward - (V - discount * E V'),  less the χ² penalty  reward² / (4
    alpha). As in the authors' online setting, the penalty is taken half over the expert's steps and half over
    a replay buffer, which here holds the uniform policy's. The table has no features, so it knows nothing of
    a new map.
    """
    require_horizon(problem)
    mdp, alpha = problem.mdp, arrays.positive_number("alpha", alpha)
    expert = problem.counts().sum(axis=0)
    n_steps = expert.sum()
    replay = follow(mdp, uniform_policy(mdp)[None])[1]
    penalised = (expert + n_steps * replay / replay.sum()) / (8 * alpha)
    visits, moves = expert.sum(axis=1), mdp.transitions
    arrivals = moves.T.tocsr()
    unit = 1 / np.sqrt(1 + visits[:, None] / mdp.n_actions + 2 * penalised)  # This preconditions the search.

    def implied(scaled: Floats) -> tuple[Floats, Floats, Floats]:
        q = scaled.reshape(unit.shape) * unit
        allowed = q + mdp.action_mask
        peak = allowed.max(axis=1)
        values = peak + np.log(np.exp(allowed - peak[:, None]).sum(axis=1))
        reward = q - discount * (moves @ values).reshape(q.shape)
        return q - values[:, None], np.exp(allowed - values[:, None]), reward

    def loss(scaled: Floats) -> tuple[float, Floats]:
        advantages, policy, reward = implied(scaled)
        pull = 2 * penalised * reward
        in_values = visits - discount * (arrivals @ pull.ravel())
        gradient = pull - expert + in_values[:, None] * policy
        return float(np.sum(pull * reward / 2 - expert * advantages)), (gradient * unit).ravel()

    best, converged, iterations = _minimised(loss, unit.size)
    _, policy, reward = implied(best)
    return Estimate(reward=reward, policy=policy, converged=converged, iterations=iterations)


def f_irl(problem: IRLProblem) -> Estimate:
    """f-IRL (Ni and others, 2020) minimises the forward KL divergence between the two marginals of the state.

    The paper estimates the gradient by a covariance over sampled trajectories, which is exact if the moves
    are certain. Here it is exact for any moves, by the policy gradient theorem. The reward is linear, with
    our prior.
    """
    require_horizon(problem)
    mdp, planner = problem.mdp, planner_for(problem.mdp)
    expert = problem.counts().sum(axis=(0, 2))
    unit = 1 / mdp.feature_table.ranges / np.sqrt(expert.sum() / len(mdp.discounts))

    def loss(scaled: Floats) -> tuple[float, Floats]:
        weights = scaled * unit
        plan = planner.plan(mdp, reward_from(mdp, weights) + mdp.action_mask)
        visits = state_visits(mdp, plan)
        marginal = visits.sum(axis=0) + _TINY
        taken = visits[..., None] * plan.policy * _action_values(mdp, plan.policy, expert / marginal)
        gradient = _precision(problem) * weights - mdp.feature_table.totals(
            planner.pull_back(taken, NO_VECTOR)
        )
        divergence = expert @ np.log((expert + _TINY) / marginal * marginal.sum() / expert.sum())
        return float(divergence + _precision(problem) * weights @ weights / 2), gradient * unit

    best, converged, iterations = _minimised(loss, mdp.n_features)
    weights = best * unit
    return Estimate(
        weights=weights, policy=soft_policy(mdp, weights), converged=converged, iterations=iterations
    )


def airl(problem: IRLProblem, steps: int = 300, rate: float = 0.3) -> Estimate:
    """AIRL (Fu, Luo and Levine, 2018) trains a discriminator with the logit  g + E h' - h - log policy.

    The reward g is linear, with our prior, and the shaping term h is a table by step and state, since the
    agent has a deadline. Before each step of Adam on the discriminator, the policy becomes soft-optimal for
    g. The rate falls to 0 over a fixed number of steps, so there is no test of convergence.
    """
    require_horizon(problem)
    mdp, planner = problem.mdp, planner_for(problem.mdp)
    expert = problem.counts()
    n_tracks, horizon, size = expert[0].sum(), len(expert), mdp.n_features
    moves = mdp.transitions
    arrivals, ranges = moves.T.tocsr(), mdp.feature_table.ranges
    # The shaping term is learned as its difference from the policy's soft value, which it equals at the
    # optimum.
    x = np.zeros(size + horizon * mdp.n_states)
    mean, square = np.zeros((2, len(x)))
    for step in range(1, arrays.whole_number("steps", steps) + 1):
        weights, shaping = x[:size] / ranges, x[size:].reshape(horizon, -1)
        plan = planner.plan(mdp, reward_from(mdp, weights) + mdp.action_mask)
        generated = n_tracks * state_visits(mdp, plan)[..., None] * plan.policy
        logits = np.zeros(expert.shape) - shaping[..., None]
        logits[:-1] += mdp.discount * (moves @ shaping[1:].T).T.reshape(logits[:-1].shape)
        ascent = expert - (expert + generated) * expit(logits)
        in_shaping = -ascent.sum(axis=2)
        in_shaping[1:] += mdp.discount * (arrivals @ ascent[:-1].reshape(horizon - 1, -1).T).T
        in_weights = mdp.feature_table.totals(ascent.sum(axis=0)) - _precision(problem) * weights / 2
        gradient = np.concatenate([in_weights / ranges, in_shaping.ravel()])
        mean += (1 - _MOMENTUM) * (gradient - mean)
        square += (1 - _SMOOTHING) * (gradient**2 - square)
        direction = (
            mean / (1 - _MOMENTUM**step) / (np.sqrt(square / (1 - _SMOOTHING**step)) + 1e-8 * n_tracks)
        )
        x += rate * (1 - step / steps) * direction
    weights = x[:size] / ranges
    return Estimate(weights=weights, policy=soft_policy(mdp, weights), iterations=steps)


def _precision(problem: IRLProblem) -> float:
    return 0.0 if problem.prior_std is None else problem.prior_std**-2


def _action_values(mdp: MDP, policy: Floats, of_states: Floats) -> Floats:
    """Return the (T, S, A) expected sum of `of_states` over the later steps."""
    found, moves = np.zeros(policy.shape), mdp.transitions
    for step in range(len(policy) - 1, 0, -1):
        values = of_states + np.einsum("sa,sa->s", policy[step], found[step])
        found[step - 1] = (moves @ values).reshape(found.shape[1:])
    return found


def _minimised(loss: Callable[[Floats], tuple[float, Floats]], size: int) -> tuple[Floats, bool, int]:
    from scipy.optimize import minimize

    options = {"maxfun": _MOST_STEPS, "gtol": 1e-3}
    found = minimize(loss, np.zeros(size), jac=True, method="L-BFGS-B", options=options)
    return found.x, bool(found.success), int(found.nfev)
