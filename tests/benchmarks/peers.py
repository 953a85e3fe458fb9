"""Time the solvers beside their peers: one core, float64, warm, in alternation, answers checked.

Where a peer has several reasonable settings, each is timed and its fastest counts. Each race
is run on several drawn problems, and the table has the median and the range of their ratios.
"""

import os

os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
if CORES := os.sched_getaffinity(0) if hasattr(os, "sched_setaffinity") else set():
    os.sched_setaffinity(0, {min(CORES)})

import sys
import tempfile
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import torch
from dynamax.hidden_markov_model import hmm_smoother, hmm_two_filter_smoother
from hmmlearn.hmm import CategoricalHMM
from imitation.algorithms.mce_irl import MCEIRL, mce_occupancy_measures, mce_partition_fh
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util.logger import configure
from numpy.testing import assert_allclose
from seals.base_envs import TabularModelPOMDP

import umaxent_bench as ub
from tests.benchmarks import commands, jax_peers, problems, references
from tests.benchmarks.references import PRIOR_STD, lbfgs
from tests.support import parts_of
from umaxent_bench.agents.inference.expectation import EStep
from umaxent_bench.agents.inference.smoothing import Agent
from umaxent_bench.agents.model.mdp import reward_from
from umaxent_bench.agents.planning.behaviour import planned
from umaxent_bench.agents.planning.policies import state_visits

torch.set_default_dtype(torch.float64)

N, TOL, ROUNDS, PROBLEMS = 1024, 1e-6, 5, 5
RIDGE = 1 / N / PRIOR_STD**2
MODEL, ZERO = problems.small_world(1)[0], np.zeros(12)


def seconds(function):
    """The median of a short burst. Its first call, which does not count, meets what the last side left.

    That is cold caches and, after JAX, a thread that is still freeing memory on the same core.
    """
    times, end = [], time.perf_counter() + 0.05
    while len(times) < 2 or time.perf_counter() < end:
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return np.median(times[1:])


def race(work, peer, ours, variants, atol, per=1, rounds=ROUNDS):
    expected = ours()
    for variant in variants.values():
        assert_allclose(variant(), expected, rtol=0, atol=atol, err_msg=f"{work}: {peer}")
    times = pd.DataFrame(
        [{name: seconds(run) for name, run in {"ours": ours, **variants}.items()} for _ in range(rounds)]
    )
    best = times.drop(columns="ours").median().idxmin()
    ratios = times[best] / times["ours"]
    row = {"work": work, "peer": peer, "its best settings": best, "peer_us": 1e6 * times[best].median() / per}
    row |= {"ours_us": 1e6 * times["ours"].median() / per, "ratio": ratios.median()}
    return row | {"difference": np.abs(variants[best]() - expected).max()}


def summary(rows):
    table = pd.DataFrame(rows).groupby(["work", "peer"], sort=False)
    medians = {column: (column, "median") for column in ("peer_us", "ours_us", "ratio")}
    ranges = {"least": ("ratio", "min"), "most": ("ratio", "max"), "difference": ("difference", "max")}
    return table.agg(**medians, **ranges, settings=("its best settings", lambda names: names.mode()[0]))


def drawn(seed):
    _, states, _, pings = problems.small_world(N, seed=seed)
    return states, pings


def small_mdp():
    return ub.MDP(MODEL.transitions, MODEL.start, horizon=10)


def fit_noisy(pings, estimator):
    return ub.fit_irl(
        small_mdp(), pings, MODEL.channel, prior_std=PRIOR_STD, estimator=estimator, tol=TOL
    ).weights


def likelihood_fit(seed):
    _, pings = drawn(seed)

    def fit(objective):
        evidence = jnp.asarray(references.evidence_of(MODEL.channel, pings))
        return lbfgs(lambda w: tuple(map(np.asarray, objective(w, evidence))), ZERO, TOL, 30)

    variants = {
        f"rescale every {every}, unroll={unroll}": partial(
            fit, jax_peers.dense_objective(MODEL, RIDGE, every, unroll)
        )
        for every in (2, 5, 10)
        for unroll in (1, 10)
    }
    yield race(
        "Noisy IRL fit, likelihood",
        "JAX under L-BFGS-B",
        partial(fit_noisy, pings, "likelihood"),
        variants,
        2e-3,
    )


def large_problem(seed):
    (moves, start, features, _), channel = problems.large_world(32), problems.dense_blur(32)
    mdp, truth = ub.MDP(moves, start, features, horizon=64), problems.large_truth(seed)
    return mdp, ub.simulate(mdp, truth, 256, channel, seed=seed).observations, channel, truth


def large_evaluation(seed):
    mdp, pings, channel, weights = large_problem(seed)
    objective = ub.fit_irl(mdp, pings, channel, prior_std=None, tol=1e3)._training.problem.objective()
    evidence, model = (
        jnp.asarray(references.evidence_of(channel, pings)),
        (mdp.transitions, mdp.start, mdp.features, 64),
    )
    compiled = {
        f"rescale every 4, {'gathers' if gathers else 'autodiff'}": jax_peers.sparse_objective(
            *model, 4, gathers
        )
        for gathers in (False, True)
    }
    variants = {name: lambda f=f: np.hstack(f(weights, evidence)) for name, f in compiled.items()}
    work = "One evaluation, 32×32, 256 × 64 steps"
    yield race(
        work,
        "JAX, sparse moves",
        lambda: np.hstack(objective.evaluate(weights)),
        variants,
        1e-9,
        rounds=3,
    )


def two_cores(seed):
    data = large_problem(seed)[:3]

    def fit(cores):
        os.sched_setaffinity(0, sorted(CORES)[:cores])
        try:
            return ub.fit_irl(*data, prior_std=PRIOR_STD).weights
        finally:
            os.sched_setaffinity(0, {min(CORES)})

    if len(CORES) > 1:
        yield race(
            "That fit, on two cores",
            "Ourselves on one",
            partial(fit, 2),
            {"": partial(fit, 1)},
            0,
            rounds=3,
        )


def em_fit(seed):
    _, pings = drawn(seed)
    variants = {
        f"M-step to {inner} of the residual": partial(references.plain_em, MODEL, pings, TOL, inner)
        for inner in (0.3, 0.1, 0.01)
    }
    yield race(
        "Noisy IRL fit, EM",
        "Plain EM in batched NumPy",
        partial(fit_noisy, pings, "em"),
        variants,
        2e-3,
    )


def our_e_step(mdp, truth, pings):
    plan, (sensors, tracks) = planned(mdp, truth).latest, parts_of(mdp, pings, MODEL.channel)
    e_step = EStep(tracks)

    def run():
        mean, counts, _ = e_step.expect(Agent(mdp, plan), sensors)
        return np.append(mean, counts.taken.sum(axis=(0, 2)))

    return run, plan


def e_step(seed):
    truth, pings = problems.small_truth(seed), drawn(seed)[1]
    ours, plan = our_e_step(small_mdp(), truth, pings)

    @partial(jax.jit, static_argnums=2)
    def smoothed(moves, logs, smoother):
        posterior = jax.vmap(lambda track: smoother(jnp.asarray(MODEL.start), moves, track))(logs)
        return jnp.append(posterior.marginal_loglik.mean(), posterior.smoothed_probs.sum(axis=1).mean(axis=0))

    inputs = jnp.asarray(references.chains(MODEL, plan.policy)[:-1]), jnp.log(MODEL.channel.T)[pings]
    variants = {
        f.__name__: lambda f=f: np.asarray(smoothed(*inputs, f))
        for f in (hmm_smoother, hmm_two_filter_smoother)
    }
    # dynamax drops probabilities below 1e-8. It is spared the transition counts, which ours computes.
    yield race("E-step, a step", "dynamax", ours, variants, 1e-5, per=pings.size)

    endless = ub.MDP(MODEL.transitions, MODEL.start, horizon=None, discount=0.9)  # hmmlearn needs this.
    for n, steps in ((N, 10), (1, 10_000)):
        pings = ub.simulate(endless, truth, n, MODEL.channel, seed=seed, steps=steps).observations
        ours, plan = our_e_step(endless, truth, pings)
        variants = {
            name: partial(hmm_scores, name, references.chains(MODEL, plan.policy)[0], pings)
            for name in ("scaling", "log")
        }
        yield race(f"E-step, a step of {n:,} × {steps:,}", "hmmlearn", ours, variants, 1e-6, per=pings.size)


def hmm_scores(implementation, moves, pings):
    hmm = CategoricalHMM(12, n_features=13, implementation=implementation)
    hmm.startprob_, hmm.emissionprob_, hmm.transmat_ = MODEL.start, MODEL.channel, moves
    total, posteriors = hmm.score_samples(pings.reshape(-1, 1), np.full(len(pings), pings.shape[1]))
    return np.append(total, posteriors.sum(axis=0)) / len(pings)


def environment(transitions, start, horizon):
    size = len(start)
    return TabularModelPOMDP(
        transition_matrix=transitions,
        observation_matrix=np.eye(size),
        reward_matrix=np.zeros(size),
        horizon=horizon,
        initial_state_dist=start,
    )


def imitation_passes(env, reward):
    values, _, policy = mce_partition_fh(env, reward=reward)
    return values[0], mce_occupancy_measures(env, pi=policy)[0][:-1]  # Its last row is after the deadline.


def observed_fit(seed):
    env, target = environment(MODEL.transitions, MODEL.start, 10), np.bincount(drawn(seed)[0].ravel()) / N

    def ours():
        return ub.match_features(small_mdp(), target, N, prior_std=PRIOR_STD, tol=TOL).weights

    def dual(weights):
        values, visits = imitation_passes(env, weights)
        value = MODEL.start @ values - weights @ target + RIDGE * weights @ weights / 2
        return value, visits.sum(axis=0) - target + RIDGE * weights

    variants = {f"maxcor={memory}": partial(lbfgs, dual, ZERO, TOL, memory) for memory in (10, 30)}
    yield race("Fully observed fit", "imitation's functions under L-BFGS-B", ours, variants, 1e-4)

    def visits(reward):
        return imitation_passes(env, reward)[1].sum(axis=0)

    def defaults():
        torch.manual_seed(0)
        net = BasicRewardNet(env.observation_space, env.action_space, use_action=False, hid_sizes=[])
        # MCEIRL counts T + 1 states a trajectory, so its horizon is one less.
        learner = MCEIRL(
            target, shorter, net, np.random.default_rng(0), log_interval=None, custom_logger=logger
        )
        return learner.train()

    shorter = environment(MODEL.transitions, MODEL.start, 9)
    with tempfile.TemporaryDirectory() as folder:
        logger, fitted = configure(folder, []), visits(ours())
        torch.set_default_dtype(torch.float32)
        # Its defaults have no prior, float32 weights and a tolerance of 1e-3, so visits are compared.
        variants = {"defaults, a looser fit": defaults}
        yield race(
            "Fully observed fit",
            "imitation's MCEIRL",
            lambda: (ours(), fitted)[1],
            variants,
            0.1,
            rounds=1,
        )


def grid_passes(seed):
    moves, start, features, _ = problems.large_world(32)
    reward, mdp = features @ (10 * problems.large_truth(seed)), ub.MDP(moves, start, horizon=64)
    env = environment(moves.toarray().reshape(1024, 4, 1024), start, 64)
    planner = planned(mdp, reward)

    def ours():
        return state_visits(mdp, planner.plan(mdp, reward_from(mdp, reward)))

    work = "Backward and forward pass, 32×32, T = 64"
    yield race(work, "imitation", ours, {"as shipped": lambda: imitation_passes(env, reward)[1]}, 1e-12)
    yield race(
        work,
        "SciPy sparse",
        ours,
        {"CSR": lambda: problems.sparse_passes(moves, start, reward, 64)[1]},
        1e-12,
    )


def maxent_fit(seed):
    data = problems.program(1000, seed)

    def fit(memory):
        return lbfgs(references.maxent_objective(*data), np.zeros(8), 1e-8, memory)

    variants = {f"maxcor={memory}": partial(fit, memory) for memory in (10, 30)}
    yield race(
        "Uncertain MaxEnt fit",
        "NumPy under L-BFGS-B",
        lambda: ub.fit_maxent(*data, prior_std=PRIOR_STD).weights,
        variants,
        1e-4,
    )


if __name__ == "__main__":
    races = likelihood_fit, large_evaluation, two_cores, em_fit, e_step, observed_fit, grid_passes, maxent_fit
    names = commands.chosen([rows.__name__ for rows in races], required=False)
    found = [
        row for rows in races if rows.__name__ in names for seed in range(PROBLEMS) for row in rows(seed)
    ]
    if not found:
        sys.exit()
    table = summary(found).reset_index()
    print(table.to_string(index=False, float_format="{:.4g}".format, na_rep=""))
