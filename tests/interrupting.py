"""Interrupt long public calls at random moments, and print what came of each. A crash ends this process."""

import json
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import umaxent_bench as ub
from tests.routes.town import CITY, FEATURES, LINKS, NODES, fitted, routes_and_trips

INTERRUPTS = 25


def agents():
    rng = np.random.default_rng(0)
    features, counts = rng.normal(size=(1000, 150)), rng.poisson(3, 1000)
    room = ub.grid(["A....", ".#.#.", "....B"], slip=0.1)
    mdp, blur = room.mdp({"a": "A", "b": "B"}, horizon=12), room.blur(0.7)
    endless = room.mdp({"a": "A", "b": "B"}, horizon=None, discount=0.9)
    tracks = ub.simulate(mdp, [0.5, 1.5], 60, blur, seed=0).observations
    terms = {"place": ub.Effects("state")}
    fit = ub.fit_irl(mdp, tracks, blur, prior_std=2)
    return {
        "fit_maxent": lambda: ub.fit_maxent(features, counts, prior_std=1).weights,
        "fit_irl": lambda: ub.fit_irl(mdp, tracks, blur, prior_std=2).weights,
        "em": lambda: ub.fit_irl(mdp, tracks, blur, prior_std=2, estimator="em").weights,
        "no horizon": lambda: ub.fit_irl(endless, tracks, blur, prior_std=2).weights,
        "terms": lambda: ub.fit_irl(mdp, tracks, blur, prior_std=2, terms=terms).reward_errors(),
        "fit_mixture": lambda: ub.fit_mixture(mdp, tracks, blur, kinds=2, prior_std=2).weights,
        "simulate": lambda: ub.simulate(mdp, [0.5, 1.5], 5000, blur, seed=0).observations,
        "infer": lambda: fit.infer(tracks).log_likelihood,
        "identifiability": lambda: ub.fit_irl(mdp, tracks, blur, prior_std=2).identifiability(),
        "draws": lambda: fit.draws(20, seed=0),
    }


def routes():
    exact, trips = routes_and_trips(20)
    fit = fitted(trips)
    ends = [[route[end] for route in exact] for end in (0, -1)]
    log = pd.concat([trip.assign(taxi=taxi) for taxi, trip in enumerate(trips)])
    path = Path(tempfile.mkdtemp(), "fit.npz")
    fit.save(path)
    return {
        "network": lambda: ub.network(LINKS, NODES).turns["angle"],
        "fit_routes": lambda: fitted(exact, None).standard_errors(),
        "gps": lambda: fitted(trips).weights,
        "matching": lambda: fit.infer(trips).to_frame()["link"],
        "check": lambda: fit.check(trips, seed=0).fillna(0),
        "flows": lambda: fit.on(CITY, FEATURES).flows(*ends),
        "predict": lambda: np.concatenate(fit.predict(*ends)),
        "split_trips": lambda: pd.concat(ub.split_trips(log, by="taxi", time="time")),
        "save": lambda: fit.save(path) or ub.load(path).weights,
    }


def outcomes(call):
    usual = np.array(call())
    began = time.perf_counter()
    call()
    seconds, found = time.perf_counter() - began, Counter()
    for _ in range(INTERRUPTS):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, seconds))
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                call()
            found["lost"] += 1
        except BaseException as error:
            found[type(error).__name__] += 1
    return {**found, "same": np.array_equal(call(), usual)}


if __name__ == "__main__":
    random.seed(0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    print(json.dumps({name: outcomes(call) for name, call in globals()[sys.argv[1]]().items()}))
