"""A method for the arena: fit by likelihood, but allow that any reading may be noise."""

import umaxent_bench as ub


def doubting(problem, doubt):
    channel = (1 - doubt) * problem.channel + doubt / problem.channel.shape[-1]
    return ub.fit_irl(problem.mdp, problem.observations, channel, actions=problem.actions, prior_std=1.0)
