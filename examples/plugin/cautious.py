"""A method of your own: soften the channel, in case it is wrong, and fit the likelihood."""

import umaxent_bench as ub


def fit(problem, doubt=0.1):
    channel = (1 - doubt) * problem.channel + doubt / problem.channel.shape[1]
    return ub.fit_irl(problem.mdp, problem.observations, channel, prior_std=problem.prior_std)
