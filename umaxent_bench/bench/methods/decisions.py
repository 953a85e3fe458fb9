"""Models of a mouse's next move. Each returns something whose `infer` scores exact held-out tracks."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

import umaxent_bench as ub
from umaxent_bench.kernels.types import Floats, Integers

from ..worlds import maze

_UNSEEN = -1
_PRIOR_COUNTS = np.geomspace(0.01, 100, 41)
_N_ACTIONS = maze.NEXT_PLACE.shape[1]


@dataclass(frozen=True)
class MazeProblem:
    places: Integers  # (tracks, steps), as are the next two.
    actions: Integers
    readings: Integers  # The places, as seen through the channel.
    channel: Floats  # (places, places)
    discount: float
    prior_std: float


class TrackScores(NamedTuple):
    log_likelihood: Floats


class PolicyTable(NamedTuple):
    probabilities: Floats  # (places, last actions, actions). The last row is for a track's first step.

    def infer(self, places: Integers, actions: Integers) -> TrackScores:
        return TrackScores(np.log(self.probabilities[places, _last(actions), actions]).sum(axis=1))


def count_table(problem: MazeProblem, backed_off: bool = False) -> PolicyTable:
    """Count the actions taken at each place after each last action.

    The counts have a Dirichlet prior whose strength maximises the marginal likelihood. Its mean is uniform
    or, if `backed_off`, the frequencies after that last action at all junctions or at all dead ends.
    """
    counts = _counts(problem.places, problem.actions)
    return _smoothed(counts, _pooled(counts) if backed_off else np.full(counts.shape, 1 / _N_ACTIONS))


def count_readings(problem: MazeProblem) -> PolicyTable:
    """Take the readings as places, and count those pairs of moves that the maze allows."""
    places = problem.readings
    fits = (maze.NEXT_PLACE[places[:, :-1]] == places[:, 1:, None]) & maze.EXISTS[places[:, :-1]]
    actions = np.where(fits.any(axis=2), fits.argmax(axis=2), _UNSEEN)
    counts = _counts(places[:, :-1], actions)
    return _smoothed(counts, _pooled(counts))


def _last(actions: Integers) -> Integers:
    return np.insert(actions[:, :-1], 0, _N_ACTIONS, axis=1)


def _counts(places: Integers, actions: Integers) -> Floats:
    last = _last(actions)
    known = (actions != _UNSEEN) & (last != _UNSEEN)
    counts = np.zeros((maze.N_PLACES, _N_ACTIONS + 1, _N_ACTIONS))
    np.add.at(counts, (places[known], last[known], actions[known]), 1)
    return counts


def _pooled(counts: Floats) -> Floats:
    totals = np.array([counts[alike == maze.IS_DEAD_END].sum(axis=0) for alike in (False, True)]) + 0.5
    return np.asarray((totals / totals.sum(axis=2, keepdims=True))[maze.IS_DEAD_END.astype(int)])


def _smoothed(counts: Floats, prior_mean: Floats) -> PolicyTable:
    def log_evidence(strength: float) -> float:
        prior = strength * prior_mean
        of_totals = gammaln(strength) - gammaln(strength + counts.sum(axis=2))
        return float(of_totals.sum() + (gammaln(counts + prior) - gammaln(prior)).sum())

    posterior = counts + max(_PRIOR_COUNTS, key=log_evidence) * prior_mean
    return PolicyTable(posterior / posterior.sum(axis=2, keepdims=True))


def no_reward(problem: MazeProblem) -> ub.IRLFit:
    mdp = maze.maze_mdp(problem.discount)
    return ub.fit_irl(mdp, problem.places, actions=problem.actions, prior_std=problem.prior_std, fixed={0: 0})


def fit_decisions(
    problem: MazeProblem, memory: bool = False, switching: bool = False
) -> ub.IRLFit | ub.MixtureFit:
    """Fit the exact tracks, with an effect for each place."""
    mdp = maze.maze_mdp(problem.discount)
    mdp, sensor = ub.with_memory(mdp) if memory else (mdp, None)
    fit = partial(ub.fit_mixture, kinds=2, switching="state") if switching else ub.fit_irl
    terms = _terms(memory, per_kind=switching)
    return fit(mdp, problem.places, sensor, actions=problem.actions, prior_std=problem.prior_std, terms=terms)


def fit_readings(problem: MazeProblem, noise_modelled: bool = True) -> ub.IRLFit:
    """Fit the model with memory to the noisy readings alone.

    Readings cannot tell a move that does not exist from staying, so such moves are ruled out.
    """
    plain = maze.maze_mdp(problem.discount, only_real_moves=True)
    mdp, exact = ub.with_memory(plain)
    if noise_modelled:
        readings, sensor = problem.readings, ub.with_memory(plain, problem.channel)[1]
    else:
        readings, sensor = _without_jumps(problem.readings), exact
    fit = ub.fit_irl(mdp, readings, sensor, prior_std=problem.prior_std, terms=_terms(True, False))
    return fit.on(mdp, exact)


def _without_jumps(readings: Integers) -> Integers:
    """Drop each reading that cannot be reached from the last one kept, since it has no likelihood."""
    kept, moves = readings.copy(), maze.IS_ADJACENT | np.eye(maze.N_PLACES, dtype=bool)
    for track in kept:
        reachable = maze.PLACES == maze.HOME
        for step, place in enumerate(track):
            if reachable[place]:
                reachable = place == maze.PLACES
            else:
                track[step] = _UNSEEN
            reachable = moves[reachable].any(axis=0)
    return kept


def _terms(memory: bool, per_kind: bool) -> dict[str, ub.Effects]:
    """Every term's prior is chosen by the marginal likelihood of the training tracks."""
    terms = {"place": ub.Effects("state", per_kind=per_kind)}
    if not memory:
        return terms
    at_dead_end = np.repeat(maze.IS_DEAD_END, _N_ACTIONS + 1)[:, None]
    return terms | {
        "habit": ub.Effects("last_action", "action", per_kind=per_kind),
        "dead end": ub.Effects(np.where(at_dead_end, np.arange(_N_ACTIONS), -1), per_kind=per_kind),
        "turn": ub.Effects("state", "last_action", "action"),
    }
