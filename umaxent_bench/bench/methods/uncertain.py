"""Baselines that treat the readings as evidence, through the channel."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from umaxent_bench import Gaussian, IRLFit, Parametric, Unknown, fit_irl
from umaxent_bench.agents.baselines.em_variants import by_em
from umaxent_bench.agents.baselines.observed import Observed
from umaxent_bench.agents.baselines.totals import matched
from umaxent_bench.agents.model.sensors import Channel
from umaxent_bench.core import arrays
from umaxent_bench.estimation.problem import MAX_ITER

from .contract import TOL, IRLProblem, NotApplicableError, require_horizon
from .rebuilt import rebuilt


def uncertain_em(
    problem: IRLProblem, tol: float = TOL, causal: bool = True, max_iter: int = MAX_ITER
) -> IRLFit:
    """The paper's EM. On the non-causal model it is RobustIRL, as we read Shahryari and Doshi (2017)."""
    require_horizon(problem, causal)
    return by_em(problem, tol, causal, max_iter)


def uncertain_likelihood(problem: IRLProblem, tol: float = TOL) -> IRLFit:
    """Maximum likelihood, which is `fit_irl`."""
    data = problem.mdp, problem.observations, problem.channel
    return fit_irl(*data, actions=problem.actions, prior_std=problem.prior_std, tol=tol)


def learned_channel(
    problem: IRLProblem, strength: float = 10.0, uniform: float = 0.0, tol: float = TOL
) -> IRLFit:
    """Learn the whole channel too, from a guess that is the given one with a share of `uniform`."""

    def unknown(channel: Channel) -> Channel:
        if isinstance(channel, dict):
            return {key: unknown(sensor) for key, sensor in channel.items()}
        if isinstance(channel, Gaussian):
            raise NotApplicableError("this method learns tables, and a Gaussian sensor has none")
        if channel is None or isinstance(channel, (Unknown, Parametric)):
            return channel
        if uniform:
            table = channel.toarray() if arrays.is_sparse(channel) else np.asarray(channel)
            channel = (1 - uniform) * table + uniform / table.shape[-1]
        return Unknown(channel, strength=strength)

    return uncertain_likelihood(replace(problem, channel=unknown(problem.channel)), tol)


def learned_parameter(problem: IRLProblem, tol: float = TOL) -> IRLFit:
    """Learn the sensor's own parameter too, such as its σ."""
    if problem.channel_family is None:
        raise NotApplicableError("this method needs the problem's channel_family")
    return uncertain_likelihood(replace(problem, channel=problem.channel_family), tol)


def learned_moves(problem: IRLProblem, strength: float = 10.0, tol: float = TOL) -> IRLFit:
    """Learn the transitions too, from the given ones as a guess."""
    mdp = rebuilt(problem.mdp, transitions=Unknown(problem.mdp.transitions, strength=strength))
    return uncertain_likelihood(replace(problem, mdp=mdp), tol)


def one_pass(problem: IRLProblem, tol: float = TOL) -> IRLFit:
    """One E-step under the uniform policy, and one M-step."""
    require_horizon(problem)
    data = Observed(problem)
    target, first = data.totals_under_uniform()
    return matched(
        problem.mdp, target, len(data), problem.prior_std, tol, first=first if problem.own_starts else None
    )
