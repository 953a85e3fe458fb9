"""An oracle for plain tables: every path of a track, listed. It imports nothing from the package.

The tables need not be normalised, so that they can be differentiated entry by entry.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import logsumexp
from scipy.stats import norm

from tests.oracles import stochastic


@dataclass(frozen=True)
class Tables:
    reward: np.ndarray  # (S, A); -inf where unavailable
    transitions: np.ndarray
    start: np.ndarray
    horizon: int | None
    discount: float
    terminal: tuple = ()  # Their rows of the transitions must lead back to themselves.

    def policy(self):
        values, steps = np.zeros(len(self.start)), []
        for _ in range(self.horizon or 100_000):
            q = self.reward + self.discount * self.transitions @ values
            before, values = values, np.logaddexp.reduce(q, axis=1)
            steps.append(np.exp(q - values[:, None]))
            for end in self.terminal:
                allowed = np.isfinite(self.reward[end])
                values[end], steps[-1][end] = self.reward[end, allowed].mean(), allowed / allowed.sum()
            if not self.horizon and np.abs(values - before).max() < 1e-14:
                break
        return np.array(steps[::-1][: self.horizon or 1])

    def joint(self, evidence, policy=None):
        """Return every path's states, and its chance together with the (steps, S, A) evidence."""
        policy, steps = self.policy() if policy is None else policy, np.arange(len(evidence))
        pairs = np.array(list(product(range(self.reward.size), repeat=len(evidence))))
        states, actions = np.divmod(pairs, self.reward.shape[1])
        moves = self.transitions[states[:, :-1], actions[:, :-1], states[:, 1:]].prod(axis=1)
        choices = (
            policy[np.minimum(steps, len(policy) - 1), states, actions] * evidence[steps, states, actions]
        )
        return states, self.start[states[:, 0]] * moves * choices.prod(axis=1)

    def log_likelihoods(self, evidences):
        policy = self.policy()
        with np.errstate(divide="ignore"):
            return np.log([self.joint(evidence, policy)[1].sum() for evidence in evidences])


def evidence(shape, actions=None, **sensors):
    """Return one track's (steps, S, A) evidence. A sensor is (channel, symbols) or (means, std, readings)."""
    steps = len(next(iter(sensors.values()))[-1])
    table = np.ones((steps, *shape))
    for t in range(steps):
        for *sensor, readings in sensors.values():
            if len(sensor) == 2:
                table[t] *= np.exp(np.nansum(norm.logpdf(readings[t], *sensor), axis=1))[:, None]
            elif readings[t] >= 0:
                table[t] *= sensor[0][..., readings[t]].reshape(shape[0], -1)
        if actions is not None and actions[t] >= 0:
            table[t] *= np.arange(shape[1]) == actions[t]
    return table


def beliefs(kinds, shares, table):
    """Return the (steps, S) posterior, and the chance of each kind, under a mixture of `Tables`."""
    found = [kind.joint(table) for kind in kinds]
    states, chances = (
        found[0][0],
        np.array([share * one for share, (_, one) in zip(shares, found, strict=True)]),
    )
    marginals = [np.bincount(step, chances.sum(axis=0), table.shape[1]) for step in states.T]
    return np.array(marginals) / chances.sum(), chances.sum(axis=1) / chances.sum()


def best_path(kinds, shares, table):
    scores = {}
    for number, (kind, share) in enumerate(zip(kinds, shares, strict=True)):
        for path, chance in zip(*kind.joint(table), strict=True):
            scores[number, *path] = scores.get((number, *path), 0) + share * chance
    return list(max(scores, key=scores.get)[1:])


def mixed_log_likelihoods(kinds, shares, evidences):
    return logsumexp([kind.log_likelihoods(evidences) for kind in kinds], axis=0, b=np.array(shares)[:, None])


def random_tables(seed, horizon=4, discount=0.9, states=3, actions=2):
    rng = np.random.default_rng(seed)
    tables = (
        rng.normal(size=(states, actions)),
        stochastic(rng, states, actions, states),
        stochastic(rng, states),
    )
    return Tables(*tables, horizon, discount)


def drawn(tables, channel, n, rng, longest=3, with_actions=True):
    """Return ragged tracks of states, symbols and actions, the last two with gaps."""
    policy, tracks = tables.policy(), []
    for _ in range(n):
        state, steps = rng.choice(len(tables.start), p=tables.start), []
        for t in range(rng.integers(1, longest + 1)):
            action = rng.choice(policy.shape[2], p=policy[min(t, len(policy) - 1), state])
            symbol = rng.choice(
                channel.shape[-1], p=channel[state] if channel.ndim == 2 else channel[state, action]
            )
            steps.append(
                (
                    state,
                    symbol if rng.random() < 0.8 else -1,
                    action if with_actions and rng.random() < 0.5 else -1,
                )
            )
            state = rng.choice(len(tables.start), p=tables.transitions[state, action])
        tracks.append(np.array(steps).T)
    return [list(part) for part in zip(*tracks, strict=True)]


def log_slope(function, table, step=1e-5):
    """Central differences with respect to the log of each entry."""
    slopes = np.zeros(table.shape)
    for place in zip(*np.nonzero(table), strict=True):
        nudge = np.zeros(table.shape)
        nudge[place] = step
        slopes[place] = (function(table * np.exp(nudge)) - function(table * np.exp(-nudge))) / (2 * step)
    return slopes
