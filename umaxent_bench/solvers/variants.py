"""What the baselines need beyond the public estimators.

`causal=False` is Ziebart's 2008 model. With `own_starts`, feature matching starts from the data's
first states instead of the MDP's. A `leak` is the chance that a move leads anywhere at all.
"""

from functools import cached_property
from typing import Any

import numpy as np

from ..kernels.extensions.jit import interpreted
from ..kernels.optimise import squarem
from ..kernels.planning import Plan
from ..kernels.sparse import fill_transposed, row_of_entry
from ..kernels.tracks import best_path, state_totals
from ..kernels.types import Floats, Integers
from ..models.mdp import MDP, process_of
from ..models.process import Process
from ..models.sensors import Channel, read_sensors
from ..models.tracks import GAP, NO_ACTIONS, read_tracks
from .core import Agent, Core
from .estimation import MAX_ITER
from .evidence import StepEvidence, evidence_of, has_symbols
from .irl import IRLFit
from .irl_estimation import TargetEstimation, TrackEstimation
from .planning import greedy_plan, plan_of_policy, state_visits, uniform_policy
from .population import Population
from .search import best_solution
from .smoothing import Counts


def matched(
    mdp: MDP,
    target: Floats,
    n: int,
    prior_std: Any,
    tol: float,
    causal: bool = True,
    first: Floats | None = None,
) -> IRLFit:
    process = process_of(mdp)
    population = Population([process], read_sensors(None, process), causal=causal)
    estimation = TargetEstimation(population, target, n, prior_std, tol, MAX_ITER, first)
    return IRLFit._of(estimation, best_solution(estimation))


def by_em(
    mdp: MDP,
    observations: Any,
    channel: Any,
    actions: Any,
    prior_std: Any,
    tol: float,
    causal: bool = True,
    **options: Any,
) -> IRLFit:
    data = Observed(mdp, observations, channel, actions)
    population = Population([data.process], data.sensors, causal=causal)
    estimation = TrackEstimation(population, data.tracks, prior_std, "em", tol, MAX_ITER, **options)
    return IRLFit._of(estimation, best_solution(estimation))


def _totals(process: Process, visits: Floats) -> Floats:
    return process.features.totals(
        (process.discounts @ visits.reshape(len(visits), -1)).reshape(visits.shape[1:])
    )


def best_response(mdp: MDP, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return the (T, S, A) visits and feature totals of the optimal policy, or else the uniform one."""
    process = process_of(mdp)
    plan = (
        plan_of_policy(process, uniform_policy(process))
        if weights is None
        else greedy_plan(process, process.reward(weights))
    )
    visits = state_visits(process, plan)[..., None] * plan.policy
    return visits, _totals(process, visits)


def totals_of_states(mdp: MDP, states: Integers, actions: Integers | None) -> Floats | None:
    """Return the mean features of any steps that are not gaps, scaled up to a whole trajectory.

    An action that was not recorded is shared among those that could have led to the next state.
    """
    process = process_of(mdp)
    discounts = process.discounts
    mass, stretch = state_totals(states, discounts, process.n_states, process.n_actions)
    if stretch and len(process.features.rows.starts) > process.n_states + 1:
        kept = states != GAP
        weights = np.broadcast_to(discounts[: states.shape[1]], states.shape)[kept]
        following = np.pad(states[:, 1:], [(0, 0), (0, 1)], constant_values=GAP)
        taken = np.full(states.shape, GAP) if actions is None else actions
        steps, which = np.unique(
            np.column_stack([states[kept], taken[kept], following[kept]]), axis=0, return_inverse=True
        )
        mass = np.zeros(process.barrier.shape)
        np.add.at(
            mass,
            steps[:, 0],
            np.bincount(which.ravel(), weights)[:, None] * _action_shares(process, *steps.T),
        )
    return stretch * process.features.totals(mass) if stretch else None


def _action_shares(process: Process, states: Integers, taken: Integers, following: Integers) -> Floats:
    size, actions = process.n_states, np.arange(process.n_actions)
    keys = row_of_entry(process.transitions) * size + process.transitions.columns
    wanted = (states[:, None] * len(actions) + actions) * size + following[:, None]
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    allowed = process.barrier[states] == 0
    odds = process.transitions.values[places] * (
        (keys[places] == wanted) & (following != GAP)[:, None] & allowed
    )
    odds = np.where(odds.any(axis=1, keepdims=True), odds, allowed)
    odds = np.where((taken != GAP)[:, None], actions == taken[:, None], odds)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


class Observed:
    """Checked data, and what they say before any reward is known."""

    def __init__(self, mdp: MDP, observations: Any, channel: Any, actions: Any) -> None:
        self.process = process_of(mdp)
        self.sensors = read_sensors(channel, self.process)
        self.tracks = read_tracks(self.process, self.sensors, observations, actions, may_be_blank=True)

    def __len__(self) -> int:
        return len(self.tracks)

    def padded_actions(self) -> Integers | None:
        return None if self.tracks.actions is None else self._padded(self.tracks.actions)

    def padded_symbols(self) -> Integers | None:
        """Return (N, T) symbols, if there is one sensor and it reports symbols."""
        return (
            self._padded(*self.tracks.readings.values()) if has_symbols(self.sensors, self.tracks) else None
        )

    def symbol_table(self) -> Floats | None:
        """Return that sensor's dense (S, Ω) channel, or None if it is exact."""
        (sensor,) = self.sensors.values()
        if not isinstance(sensor, Channel) or sensor.layout is None:
            return None
        table = np.zeros((sensor.n_symbols, self.process.n_states))
        fill_transposed(sensor.rows, table.ravel())
        return table.T

    def likeliest_states(self) -> Integers:
        """Return the (N, T) state that best explains each step alone; a gap where all do equally."""
        evidence = StepEvidence(self.process, self.sensors, self.tracks)
        chances = evidence.from_table(evidence.table)
        if len(evidence.by_action):
            chances = chances * np.exp(evidence.by_action).reshape(*chances.shape, -1).mean(axis=2)
        return self._padded(np.where(np.ptp(chances, axis=1) > 0, chances.argmax(axis=1), GAP))

    def best_paths(self) -> Integers:
        """Return (N, T) Viterbi paths under the uniform policy."""
        process, plan, paths = self.process, self._chance, []
        for batch in self.tracks.batches(10**7 / process.barrier.size):
            evidence, actions = evidence_of(process, self.sensors, batch), batch.actions
            model = process.transitions, plan.outcomes, process.start, plan.log_policy, evidence.log_rows
            for steps in map(slice, batch.offsets[:-1], batch.offsets[1:]):
                taken = NO_ACTIONS if actions is None else actions[steps]
                path, score = best_path(*model, evidence.by_action[steps], evidence.symbols[steps], taken)
                if score == -np.inf:
                    self._refuse_impossible()
                paths.append(path)
        return self._padded(np.concatenate(paths))

    def totals_under_chance(self) -> tuple[Floats, Floats]:
        """Return the feature totals and the first states that the data imply under the uniform policy."""
        counts = self._expect(Core(self.tracks, shortest=self.process.horizon), self._chance)
        return _totals(self.process, counts.taken), counts.first

    def baum_welch(self, pseudocount: float, tol: float) -> tuple[Floats, bool, int]:
        """Return the (S, A) policy at EM's fixed point, whether it converged, and the iterations."""
        process, core, allowed = self.process, Core(self.tracks.compacted()), self.process.barrier == 0
        imagined, expect = allowed * pseudocount / len(self), self._expect

        def policy_of(logits: Floats) -> Floats:
            odds = process.barrier.copy()
            odds[allowed] = logits
            odds = np.exp(odds - odds.max(axis=1, keepdims=True))
            return np.asarray(odds / odds.sum(axis=1, keepdims=True))

        class Steps:
            def em_step(self, logits: Floats) -> tuple[Floats, float]:
                policy = policy_of(logits)
                counts = expect(core, plan_of_policy(process, policy)).taken.sum(axis=0) + imagined
                totals = counts.sum(axis=1, keepdims=True)
                return np.log((counts / totals)[allowed]), float(np.abs(counts - totals * policy).max())

        start = np.log(uniform_policy(process)[allowed])
        logits, left, iterations, _ = interpreted(squarem)(Steps(), start, np.ones(len(start)), tol, MAX_ITER)
        return policy_of(logits), bool(left <= tol), iterations

    @cached_property
    def _chance(self) -> Plan:
        return plan_of_policy(self.process, uniform_policy(self.process))

    def _expect(self, core: Core, plan: Plan) -> Counts:
        value, (counts,), _ = core.expect([Agent(self.process, plan)], self.sensors)
        if value == -np.inf:
            self._refuse_impossible()
        return counts

    def _refuse_impossible(self) -> None:
        Core(self.tracks).refuse_impossible([Agent(self.process, self._chance)], self.sensors)

    def _padded(self, flat: Integers) -> Integers:
        tracks = self.tracks
        if len(flat) == len(tracks) * tracks.longest:
            return flat.reshape(len(tracks), -1)
        padded = np.full((len(tracks), tracks.longest), GAP)
        padded[np.arange(tracks.longest) < tracks.lengths[:, None]] = flat
        return padded
