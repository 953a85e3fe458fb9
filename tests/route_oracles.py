"""Dense references for route choice. They import nothing from the package."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from scipy.stats import norm

OUTLIER = 1e-3 / 4e6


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

    def gps_log_likelihood(self, lines, fixes, std, spacing, tilt=None):
        """`lines` is each link's two ends.

        `tilt` adds to the log of each link's weight, above the line only.
        """
        lengths = np.linalg.norm(lines[:, 1] - lines[:, 0], axis=1)
        shares, masses = np.polynomial.legendre.leggauss(200)
        points = lines[:, :1] + (shares[:, None] + 1) / 2 * (lines[:, 1:] - lines[:, :1])
        seen = [norm.pdf(points, fix, std).prod(axis=2) @ masses * lengths / 2 for fix in fixes]
        odds = np.exp(0 * lengths if tilt is None else tilt)
        unseen = np.linalg.inv(np.eye(len(lengths)) - self.m * np.exp(-lengths / spacing) * odds)
        product = np.diag(seen[0] / lengths * odds)
        for density in seen[1:-1]:
            product = product @ (unseen * density / spacing + OUTLIER * np.eye(len(lengths)))
        return np.log(np.sum(product @ unseen * seen[-1] / lengths / self.g))
