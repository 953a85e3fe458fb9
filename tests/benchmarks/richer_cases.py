"""Benchmarks of terms, uncertainty, raw logs, and each of the solvers' fast paths. See cases.py."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from tests.benchmarks import problems
from tests.benchmarks.cases import near, noisy_fit, package, within
from tests.benchmarks.references import PRIOR_STD
from tests.route_oracles import logged, town, town_features

ROUTE_WEIGHTS = np.array([-1.2, 0.3, -3.0])


def drawn_routes(ub, side, n, effect_std=0.0):
    """Return a town, its features, each link's two ends, and routes of more than four links."""
    rng, (links, nodes) = np.random.default_rng(0), town(side)
    city = ub.network(links, nodes)
    features, effects = (
        town_features(city.turns),
        pd.Series(rng.normal(0, effect_std, len(links)), links.index),
    )
    every = features.assign(effect=effects[city.turns["to"]].to_numpy())
    held = dict(zip(every, [*ROUTE_WEIGHTS, 1.0], strict=True))
    model = ub.fit_routes(
        city, every, [city.turns[["from", "to"]].iloc[0].tolist()], prior_std=None, fixed=held
    )
    routes = [route for route in model.simulate(*rng.choice(links.index, (2, n)), seed=0) if len(route) > 4]
    lines = {link: nodes.loc[[source, target]].to_numpy() for link, source, target, _ in links.itertuples()}
    return city, features, lines, routes


def length_is_right(fit):
    assert fit.converged
    return within(0.25, fit.weights[0] / ROUTE_WEIGHTS[0] - 1, fit.iterations)


def link_effects(side, scale):
    ub = package("Effects")
    city, features, _, routes = drawn_routes(ub, side, 300, effect_std=0.4)
    terms = {"link": ub.Effects("to", prior_std=scale)}
    return partial(ub.fit_routes, city, features, routes, prior_std=PRIOR_STD, terms=terms), length_is_right


def raw_log():
    """Six taxis with five fares each, and one that circles a block."""
    ub, rng = package("split_trips"), np.random.default_rng(0)
    city, features, lines, routes = drawn_routes(ub, 8, 45)
    routes = [*routes[:30], ["n0-n1", "n1-n9", "n9-n8", "n8-n0"] * 6]
    fares = [
        logged(np.array([lines[route[0]][0], *(lines[link][1] for link in route)]), 15, rng)
        for route in routes
    ]
    log = pd.concat(
        fare.assign(taxi=k // 5, time=fare["time"] + 3600 * (k % 5)) for k, fare in enumerate(fares)
    )

    def run():
        trips = ub.split_trips(log, by="taxi", time="time")
        return ub.fit_routes(city, features, trips, ub.GPS(), prior_std=PRIOR_STD)

    def check(fit):
        if "stray" not in fit.left_out:  # Before strays, that taxi moved the weights.
            return {"iterations": fit.iterations}
        assert fit.left_out["stray"].iloc[-1] > 0.9
        return length_is_right(fit)

    return run, check


def smooth():
    ub, rng = package("Smooth"), np.random.default_rng(0)
    features = rng.random((300, 2))
    truth = np.sin(5 * features[:, 0]) + np.cos(4 * features[:, 1])
    counts, terms = rng.poisson(300 * np.exp(truth)), {"shape": ub.Smooth()}

    def check(fit):
        return within(0.05, np.std(np.log(fit.distribution) - truth), fit.iterations)

    return partial(ub.fit_maxent, features, counts, prior_std=PRIOR_STD, terms=terms), check


def blurred_map(ub, side, sigma, n, horizon=12):
    moves, start, features, _ = problems.large_world(side)
    truth, blur = 5 * problems.large_truth(0), problems.dense_blur(side, sigma)
    pings = problems.sample_large_world(moves, start, features @ truth, sparse.csr_array(blur), horizon, n)
    return (ub.MDP(moves, start, features, horizon=horizon), pings, blur), truth


def plain_fit(side, sigma, n, prior_std=PRIOR_STD):
    ub = package(*["Effects"] * (prior_std == "auto"))  # They came in one release.
    data, truth = blurred_map(ub, side, sigma, n)
    return partial(ub.fit_irl, *data, prior_std=prior_std), partial(near, truth=truth)


def draws():
    ub = package("Effects")
    fit = ub.fit_irl(*blurred_map(ub, 8, 0.8, 128)[0], prior_std=PRIOR_STD)

    def check(drawn):
        return within(0.3, np.std(np.asarray(drawn), axis=0) / fit.standard_errors("hessian") - 1)

    return partial(fit.draws, 200, seed=0), check


def reward_errors():
    ub, (model, _, _, pings) = package("Effects"), problems.small_world(256)
    mdp = ub.MDP(model.transitions, model.start, problems.PLACES, horizon=10)
    if not hasattr(ub.IRLFit, "reward_errors"):
        package("reward_errors")

    def run():
        fit = ub.fit_irl(mdp, pings, model.channel, prior_std=PRIOR_STD, terms={"place": ub.Effects("state")})
        return fit, fit.reward_errors()

    def check(answer):
        fit, errors = answer
        misses = fit.reward[:, 0] - problems.small_truth(0)
        return within(4, (misses - misses.mean()) / errors[:, 0], fit.iterations)

    return run, check


def large_table():
    """A channel of 4,096 entries, which the search takes in their square roots."""
    ub = package("Unknown")
    (mdp, pings, blur), truth = blurred_map(ub, 8, 0.8, 128)

    def check(fit):
        assert fit.converged
        return within(0.3, fit.weights - truth, fit.iterations)

    return partial(ub.fit_irl, mdp, pings, ub.Unknown(blur, strength=10), prior_std=PRIOR_STD), check


def narrowed():
    """On a large map, the search keeps to the states that its first evaluation found probable."""
    ub, (moves, start, features, _) = package("Gaussian"), problems.large_world(48)
    mdp, truth = ub.MDP(moves, start, features, horizon=30), problems.large_truth(0)
    cells = problems.sample_large_world(
        moves, start, features @ truth, sparse.eye_array(48 * 48).tocsr(), 30, 60
    )
    fixes = problems.cell_places(48)[cells] + np.random.default_rng(0).normal(size=(60, 30, 2))
    gps = ub.Gaussian(problems.cell_places(48), 1.0)
    return partial(ub.fit_irl, mdp, fixes, gps, prior_std=PRIOR_STD), partial(near, truth=truth)


def endless(world):
    ub, (moves, start, features, *_) = package("simulate"), world()
    mdp, truth = ub.MDP(moves, start, features, horizon=None, discount=0.9), 5 * problems.large_truth(0)
    tracks = ub.simulate(mdp, truth, 100, steps=20, seed=0).states
    return partial(ub.fit_irl, mdp, tracks, prior_std=PRIOR_STD), partial(near, truth=truth)


CASES = {
    "fit/effects": partial(link_effects, 8, "auto"),
    "fit/effects/1,088_links": partial(link_effects, 17, 0.4),
    "fit/smooth": smooth,
    "fit/auto_prior": partial(plain_fit, 8, 0.8, 128, "auto"),
    "fit/raw_log": raw_log,
    "fit/N=8192": partial(noisy_fit, 8192),
    "fit/wide_blur/16x16": partial(plain_fit, 16, 2.0, 64),
    "fit/learned_table/8x8": large_table,
    "fit/narrowed/48x48": narrowed,
    "fit/no_horizon/32x32": partial(endless, partial(problems.large_world, 32)),
    "fit/no_horizon/random_1000": partial(endless, partial(problems.tangled_world, 1000, 4, 4)),
    "draws": draws,
    "reward_errors": reward_errors,
}
