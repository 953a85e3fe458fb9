"""Dense references for route choice. They import nothing from the package."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from scipy.stats import norm


def town(side=3, block=300.0, seed=0):
    """Links and nodes of a jittered grid of two-way streets, with text ids.

    Every third street is a main road.
    """
    rng = np.random.default_rng(seed)
    names = np.array([f"n{k}" for k in range(side * side)]).reshape(side, side)
    places = block * (np.indices((side, side)).reshape(2, -1).T + rng.uniform(-0.2, 0.2, (side * side, 2)))
    streets = [
        (a, b, k % 3 == 1)
        for grid in (names, names.T)
        for k, row in enumerate(grid)
        for a, b in pairwise(row)
    ]
    rows = [(str(a), str(b), main) for one, other, main in streets for a, b in [(one, other), (other, one)]]
    links = pd.DataFrame(rows, [f"{a}-{b}" for a, b, _ in rows], ["source", "target", "main"])
    return links, pd.DataFrame(places, names.ravel().tolist(), ["x", "y"])


def town_features(turns):
    length = turns["length"] / 100
    return pd.DataFrame({"length": length, "main": length * turns["main"], "u_turn": turns["u_turn"]}).astype(
        float
    )


class Dense:
    def __init__(self, ids, turns, rewards):
        self.number = {link: k for k, link in enumerate(ids)}
        self.logs = np.full((len(ids),) * 2, -np.inf)
        self.logs[[self.number[a] for a in turns["from"]], [self.number[b] for b in turns["to"]]] = rewards
        self.m = np.exp(self.logs)
        self.g = np.linalg.inv(np.eye(len(ids)) - self.m)

    def log_likelihood(self, route):
        seen = [(place, self.number[link]) for place, link in enumerate(route) if link is not None]
        steps = [(self.m if j == i + 1 else self.m @ self.g)[a, b] for (i, a), (j, b) in pairwise(seen)]
        return np.log(steps).sum() - np.log(self.g[seen[0][1], seen[-1][1]])

    def flows(self, origin, destination):
        o, d = self.number[origin], self.number[destination]
        return self.g[o] * self.g[:, d] / self.g[o, d]

    def log_sums_from(self, origin, steps):
        """Add up routes by their length, in logs."""
        here = np.where(np.arange(len(self.m)) == self.number[origin], 0.0, -np.inf)
        total = here
        for _ in range(steps):
            here = logsumexp(here[:, None] + self.logs, axis=0)
            total = np.logaddexp(total, here)
        return total


def logged(corners, seconds, rng, std=10.0, tails=0.0, bad_first=0.0):
    """Drive through these points at about 10 m/s, from part of the way along the first leg to the last."""
    legs = np.linalg.norm(np.diff(corners, axis=0), axis=1)
    clock = np.r_[0, (legs / 10 * rng.lognormal(0, 0.3, len(legs))).cumsum()]
    begin, end = sorted([rng.uniform(*clock[:2]), rng.uniform(*clock[-2:])])
    times = np.r_[np.arange(begin, end, seconds), end]
    places = np.column_stack([np.interp(times, clock, axis) for axis in corners.T])
    places = rng.normal(places, np.where(rng.random((len(times), 1)) < tails, 4 * std, std))
    places[0] += rng.normal(0, 300, 2) * (rng.random() < bad_first)
    return pd.DataFrame({"x": places[:, 0], "y": places[:, 1], "time": times})


class Enumeration:
    """The GPS model of docs/maths.md, summed over every route of up to `longest` links, one by one.

    `lines` is each link's two ends, and `sensor` has the mixtures' numbers. The trip has times.
    """

    MEANS = np.r_[0, 0, 1, 1, 2 ** (np.arange(-9, 10) / 3)]
    STDS = np.r_[0, 1 / 16, 0.02, 0.06, 0.12 * MEANS[4:]]
    OUTLIER_STDS = 50 * 3.0 ** np.arange(6)

    def __init__(self, model, lines, sensor, trip, longest):
        self.model, self.sensor, self.longest = model, sensor, longest
        fixes, self.times = trip[["x", "y"]].to_numpy(), trip["time"].to_numpy()
        self.opposite = np.abs(lines[:, None] - lines[:, ::-1]).sum(axis=(2, 3)).argmin(axis=1)
        spans = lines[:, 1] - lines[:, 0]
        self.lengths = np.linalg.norm(spans, axis=1)
        self.offsets = np.clip(
            ((fixes[:, None] - lines[:, 0]) * spans).sum(axis=2) / self.lengths, 0, self.lengths
        )
        shares, masses = np.polynomial.legendre.leggauss(300)
        points = lines[:, :1] + (shares[:, None] + 1) / 2 * spans[:, None]
        errors = norm.pdf(points, fixes[:, None, None, None], sensor.error_stds[:, None, None, None]).prod(
            axis=4
        )
        outliers = sensor.outlier_shares[(np.arange(len(fixes)) == 0).astype(int)]
        self.seen = (
            sensor.error_shares @ (errors @ masses * self.lengths / 2) * (1 - outliers.sum(axis=1))[:, None]
        )
        middles = np.vstack([fixes[1], (fixes[2:] + fixes[:-2]) / 2, fixes[-2]])
        densities = norm.pdf((fixes - middles)[:, None], 0, self.OUTLIER_STDS[:, None]).prod(axis=2)
        self.skipped = (outliers * densities).sum(axis=1)
        self.joint = {route: self._density(route) for route in self._routes()}

    def log_likelihood(self):
        return np.log(sum(self.joint.values()))

    def use(self):
        counts = [np.bincount(route, minlength=len(self.lengths)) for route in self.joint]
        return np.average(counts, axis=0, weights=list(self.joint.values()))

    def _routes(self):
        routes = [(link,) for link in np.flatnonzero(self.seen[:2].max(axis=0) > 1e-12)]
        for route in routes:
            if len(route) < self.longest:
                routes += [(*route, link) for link in np.flatnonzero(self.model.m[route[-1]])]
        return [route for route in routes if self.seen[-2:, route[-1]].max() > 1e-12]

    def _travel(self, distances, seconds):
        typical, blur, shares = (
            self.sensor.speeds[0] * seconds,
            self.sensor.blur,
            self.sensor.travel_shares[0],
        )
        stds = np.hypot(self.STDS * typical, blur)
        gaussians = np.exp(-(((distances[..., None] - self.MEANS * typical) / stds) ** 2) / 2) / stds
        tail = (distances >= 0) * (typical + blur) / (typical + blur + np.abs(distances)) ** 2
        return gaussians @ shares[:-1] / np.sqrt(2 * np.pi) + shares[-1] * tail

    def _density(self, route):
        links = list(route)
        along = np.r_[0, self.lengths[links].cumsum()[:-1]] + self.offsets[:, links]
        in_order, first = np.triu(np.ones((len(links),) * 2)), np.eye(len(links))[0]
        reached = [first * self.seen[0, links]]
        for fix in range(1, len(self.times)):
            arriving = first * self.skipped[0] * (fix == 1)
            for before, odds in [(fix - 1, 1.0), (fix - 2, self.skipped[fix - 1])][:fix]:
                travel = self._travel(
                    along[fix] - along[before][:, None], self.times[fix] - self.times[before]
                )
                arriving = arriving + odds * reached[before] @ (travel * in_order)
            reached.append(arriving * self.seen[fix, links])
        g, origin, end = self.model.g, links[0], links[-1]
        prior = self.model.m[links[:-1], links[1:]].prod() / g[origin, end]
        turned = g[self.opposite[origin], end], g[origin, self.opposite[end]]
        for passing, other in zip(self.sensor.passing_shares, turned, strict=True):
            prior *= 1 - passing + passing * 2 * g[origin, end] / (g[origin, end] + other)
        return prior * (reached[-1][-1] + reached[-2][-1] * self.skipped[-1])
