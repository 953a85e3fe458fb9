"""Route choice against SciPy's sparse LU, and whole fits on a large city. See docs/speed.md."""

import os
import resource
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

import umaxent_bench as ub
from tests.benchmarks import commands
from tests.support import peak_bytes
from umaxent_bench.bench.datasets import MissingDataError
from umaxent_bench.bench.datasets.roads import read_borlange, read_sydney
from umaxent_bench.bench.worlds.driving import drive
from umaxent_bench.core.threads import one_thread
from umaxent_bench.estimation.pool import PooledLikelihood

SYDNEY_WEIGHTS = np.array([-2.0, -4.0, -1.0, -0.8])
BLOCKS = (8, 16, 64)  # Destinations that SciPy solves for at a time. Its fastest counts.
PEER_TRIPS = 256  # On Sydney it solves for this many, and that part of its time is scaled up.
WARM_TRIPS = 64  # An untimed fit to these compiles the kernels.


def seconds(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


class SciPy:
    """One factorisation on a stored minimum degree order, and two solves for each block of destinations."""

    def __init__(self, city, features, trips):
        self.size, self.features, turns = len(city.links), features.to_numpy(), city.turns
        before, after = (city.links.index.get_indexer(turns[end]) for end in ("from", "to"))
        pattern = sparse.csc_array((np.ones(len(before)), (before, after)), shape=(self.size,) * 2)
        self.options = {"diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
        rank = splu(
            100 * sparse.eye_array(self.size, format="csc") - pattern, "MMD_AT_PLUS_A", **self.options
        ).perm_c
        self.before, self.after = rank[before], rank[after]
        routes = [city.links.index.get_indexer(trip) for trip in trips]
        self.origins, self.destinations = rank[[[route[0], route[-1]] for route in routes]].T
        number = sparse.csr_array((np.arange(len(before)), (before, after)), shape=pattern.shape)
        taken = number[np.concatenate([r[:-1] for r in routes]), np.concatenate([r[1:] for r in routes])]
        self.observed = self.features[taken].sum(axis=0)

    def factor(self, weights):
        odds = np.exp(self.features @ weights)
        chain = sparse.csc_array((odds, (self.before, self.after)), shape=(self.size,) * 2)
        return odds, splu(sparse.eye_array(self.size, format="csc") - chain, "NATURAL", **self.options)

    def solve(self, weights, odds, factors, block):
        ends, which = np.unique(self.destinations, return_inverse=True)
        value, expected = self.observed @ weights, np.zeros(len(odds))
        for first in range(0, len(ends), block):
            own, right = (which >= first) & (which < first + block), np.zeros((self.size, block), order="F")
            right[ends[first : first + block], np.arange(len(ends[first : first + block]))] = 1
            onward, places = (
                np.ascontiguousarray(factors.solve(right)),
                (self.origins[own], which[own] - first),
            )
            right[:] = 0
            np.add.at(right, places, 1 / onward[places])
            arriving = np.ascontiguousarray(factors.solve(right, "T"))
            expected += np.einsum("tb,tb->t", arriving[self.before], onward[self.after])
            value -= np.log(onward[places]).sum()
        return np.append(value, self.observed - (expected * odds) @ self.features) / len(which)


def ours(city, features, trips, weights):
    fixed = ub.fit_routes(city, features, trips, prior_std=None, fixed=dict(enumerate(weights)))
    likelihood = PooledLikelihood(fixed._training.problem.pool)

    def evaluate():
        with one_thread():
            value, gradients = likelihood.evaluate({"weights": weights})
        return np.append(value, gradients["weights"].gradient)

    return evaluate


def ratio(city, features, trips, weights, peer_trips):
    peer, run = SciPy(city, features, trips[:peer_trips]), ours(city, features, trips, weights)
    scale = len({trip[-1] for trip in trips}) / len({trip[-1] for trip in trips[:peer_trips]})
    expected = ours(city, features, trips[:peer_trips], weights)()
    theirs, own = [], []
    for block in BLOCKS * 2:
        factors, factoring = seconds(lambda: peer.factor(weights))
        found, solving = seconds(lambda: peer.solve(weights, *factors, block))  # noqa: B023
        assert_allclose(found, expected, rtol=1e-8, atol=1e-8)
        theirs.append(factoring + scale * solving)
        own.append(seconds(run)[1])
    return min(theirs), min(own)


def report(work, times):
    ratios = [theirs / own for theirs, own in times]
    theirs, own = np.median(times, axis=0)
    print(
        f"{work}: SciPy {theirs:.3g} s, ours {own:.3g} s; {np.median(ratios):.3g}x ({min(ratios):.3g} to "
        f"{max(ratios):.3g})"
    )


def borlange(folder):
    city, features, trips, *_ = read_borlange(folder)
    draws = [
        np.array([-2.494, -0.933, -0.411, -4.459]) * np.random.default_rng(k).uniform(1, 1.5, 4)
        for k in range(3)
    ]
    report(
        "Borlänge, one evaluation", [ratio(city, features, trips, weights, len(trips)) for weights in draws]
    )


def sydney_model(folder):
    """Synthetic preferences, and the links between which they can draw trips."""
    city, features, *_ = read_sydney(folder)
    turn = city.turns[["from", "to"]].iloc[0].tolist()
    truth = ub.fit_routes(city, features, [turn], prior_std=None, fixed=dict(enumerate(SYDNEY_WEIGHTS)))
    _, pieces = connected_components(city.graph(np.ones(len(features))), connection="strong")
    return city, features, truth, np.flatnonzero(pieces == np.bincount(pieces).argmax())


def sydney(folder):
    city, features, truth, core = sydney_model(folder)
    drawn, times = truth.simulate(*np.random.default_rng(0).choice(core, (2, 10_000)), seed=0), []
    for seed in range(3):  # A part of a drawn route is a drawn route too, with other ends.
        cuts = np.random.default_rng(seed).integers(0, 10, (len(drawn), 2))
        trips = [trip[a : len(trip) - b] or trip for trip, (a, b) in zip(drawn, cuts, strict=True)]
        times.append(ratio(city, features, trips, SYDNEY_WEIGHTS, PEER_TRIPS))
    report("Sydney, 10,000 trips, one evaluation", times)
    ub.fit_routes(city, features, drawn[:WARM_TRIPS], prior_std=5)
    fit, taken = seconds(lambda: ub.fit_routes(city, features, drawn, prior_std=None))
    print(
        f"That whole fit, on every core: {taken:.1f} s, {fit.iterations} evaluations, weights "
        f"{fit.weights.round(2)}"
    )

    rng, fixes = np.random.default_rng(0), []
    while sum(map(len, fixes)) < 10_000:
        fixes.append(drive(city, drawn[len(fixes)], 60, 10, 20, rng))
    ub.fit_routes(city, features, fixes[:WARM_TRIPS], ub.GPS(20), prior_std=5)
    fit, taken = seconds(lambda: ub.fit_routes(city, features, fixes, ub.GPS(20), prior_std=None))
    print(
        f"A GPS fit of {sum(map(len, fixes)):,} fixes in {len(fixes)} trips: {taken:.1f} s, {fit.iterations} "
        f"evaluations, weights {fit.weights.round(2)}, converged {fit.converged}"
    )
    print(f"Peak memory of this process, the peer included: {resource.getrusage(0).ru_maxrss / 1e6:.2f} GB")


def sydney_terms(folder):
    city, features, truth, core = sydney_model(folder)
    rng = np.random.default_rng(0)
    ends = rng.choice(core, (2, 10_000))
    reward = (
        truth.reward + 0.1 * rng.normal(size=len(city.ids))[city.after] + 0.1 * rng.normal(size=len(features))
    )
    turn = city.turns[["from", "to"]].iloc[0].tolist()
    with_effects = ub.fit_routes(city, reward, [turn], prior_std=None, fixed={0: 1.0})
    for name, model in {"a linear truth": truth, "a truth with effects": with_effects}.items():
        cost_of_terms(name, city, features, model.simulate(*ends, seed=0))


def cost_of_terms(name, city, features, trips):
    def fitted(terms):
        return peak_bytes(lambda: ub.fit_routes(city, features, trips, prior_std=None, terms=terms))

    (linear, memory), (fit, more_memory) = (
        fitted(None),
        fitted({"link": ub.Effects("to"), "turn": ub.Effects("from", "to")}),
    )
    problem, x, *_ = fit._training
    both_in_play = replace(
        problem, parameters=problem.parameters.with_scales(dict.fromkeys(problem.pool.terms, 0.1))
    )
    runs = [
        partial(linear._training.problem.objective().evaluate, linear._training.x),
        partial(both_in_play.objective().evaluate, x),
    ]
    plain, with_terms = np.min([[seconds(run)[1] for run in runs] for _ in range(5)], axis=0)
    print(
        f"Sydney, {name}, link and turn effects over the linear fit: an evaluation "
        f"{with_terms / plain:.3g}x, evaluations {fit.iterations / linear.iterations:.3g}x, memory "
        f"{more_memory / memory:.3g}x; the weights move by at most "
        f"{np.abs(fit.weights - linear.weights).max():.2g}",
        flush=True,
    )


if __name__ == "__main__":
    races = {"routes/borlange": borlange, "routes/sydney": sydney, "routes/terms": sydney_terms}
    for city_race in map(races.get, commands.chosen(races, required=False)):
        try:
            city_race(Path(sys.argv[1]))
        except (MissingDataError, FileNotFoundError) as error:
            print(f"Skipped {city_race.__name__}: {error}")
