"""A quicker way to the commonest likelihood: known moves, a horizon, one sensor of symbols, no actions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from umaxent_bench.estimation.likelihood import Gradient, Likelihood, Logs
from umaxent_bench.estimation.unknown import TableValues
from umaxent_bench.kernels.extensions.lanes import buffer
from umaxent_bench.kernels.types import NO_VECTOR, Floats

from ..inference.evidence import evidence_of, has_symbols
from ..inference.scaled import ScaledPass
from ..inference.smoothing import Smoother
from ..kernels.chain_planning import WIDTH, plan_chain, pull_back_chain
from ..kernels.hessian import hessian
from ..kernels.matching import feature_variances
from ..model.mdp import MDP
from ..model.population import Task
from ..model.tracks import Tracks
from ..planning.contract import bare_plan


def scaled_pass_for_chain(mdp: MDP, task: Task, tracks: Tracks) -> ScaledPass | None:
    """Return the pass that a `ChainLikelihood` needs, or None if that does not suit these tracks."""
    is_plain = mdp.horizon is not None and mdp.ends is None and not mdp.learned_tables
    if not (is_plain and tracks.actions is None and has_symbols(task.sensors, tracks)):
        return None
    if not mdp.pattern.suits_slots:
        return None
    return Smoother(tracks).scaled_pass(mdp, evidence_of(mdp, task.sensors, tracks))


class ChainLikelihood(Likelihood):
    """It plans only as far as the scaled pass needs. Where that sets a track aside, `general` takes over."""

    def __init__(
        self,
        task: Task,
        mdp: MDP,
        filled: Callable[[TableValues], Task],
        tracks: Tracks,
        unit: float,
        scaled: ScaledPass,
        general: Likelihood,
        full_hessian: bool,
    ) -> None:
        self._mdp = mdp
        self._filled = filled
        self._tracks = tracks
        self._unit = unit
        self._scaled = scaled
        self._general = general
        self._full_hessian = full_hessian
        ((self._key, sensor),) = task.sensors.items()
        self._channel = sensor.learned_tables.get("rows")
        self._evidence = evidence_of(mdp, task.sensors, tracks)
        self._emitted = buffer(len(self._evidence.table), 1).ravel() if self._channel else NO_VECTOR
        # Numba takes a plain tuple sooner than a named one.
        self._slots: Any = tuple(mdp.pattern.slots(mdp.transition_rows, scaled.is_banded))
        chunks = -(-mdp.n_states // WIDTH)
        steps = len(scaled.moves)
        self._scratch = mdp.pattern.slot_scratch()
        self._policy = buffer(steps * chunks * mdp.n_actions, WIDTH)
        self._visits = buffer(steps * chunks, WIDTH)
        scaled.moves.fill(0.0)

    def set_reward(self, reward: Floats, tables: TableValues) -> None:
        self._point = reward, tables
        self._is_scored = self._is_general = False
        if self._channel:
            self._evidence = evidence_of(self._mdp, self._filled(tables).sensors, self._tracks)
        if self._scaled.sets_aside:
            self._hand_over()
        else:
            plan_chain(
                self._slots, reward, self._mdp.discount, self._scratch, self._policy, self._scaled.moves
            )

    def log_likelihoods(self) -> Logs:
        if not self._is_general:
            logs = np.empty(len(self._tracks))
            start = self._mdp.start_vector
            if self._scaled.smooth(start, self._evidence, NO_VECTOR, 1.0, True, track_logs=logs)[1] is None:
                self._is_scored = True
                return Logs(logs)
            self._hand_over()
        return self._general.log_likelihoods()

    def gradient(self, membership: Floats | None) -> Gradient:
        if self._is_general:
            return self._general.gradient(membership)
        mdp, scaled, weights = self._mdp, self._scaled, self._tracks.sample_weights
        if membership is not None:
            weights = weights * membership if len(weights) else membership
        value, left = scaled.smooth(
            mdp.start_vector, self._evidence, weights, self._unit, False, self._is_scored, self._emitted
        )
        if left is not None:
            self._hand_over()
            return self._general.gradient(membership)
        in_reward = np.empty(mdp.action_mask.shape)
        pull_back_chain(
            self._slots, mdp.discount, self._scratch, self._policy, *scaled.sums, self._visits, in_reward
        )
        if not self._channel:
            return Gradient(value, in_reward)
        (in_channel,) = self._evidence.table_gradients(self._emitted, [self._key]).values()
        return Gradient(value, in_reward, {self._channel: in_channel})

    def curvature(self) -> Floats:
        if self._is_general:
            return self._general.curvature()
        policy, visits = self._by_state()
        return np.asarray(np.einsum("ts,tsa->sa", visits, policy))

    def weight_curvature(self) -> Floats | None:
        if self._is_general:
            return self._general.weight_curvature()
        mdp = self._mdp
        no_ridge = np.zeros(mdp.n_features)
        if not self._full_hessian:
            return feature_variances(mdp.feature_table.rows, self.curvature(), no_ridge)
        policy, visits = self._by_state()
        plan = bare_plan(mdp, policy)
        return hessian(mdp.transition_rows, mdp.feature_table.rows, plan, visits, mdp.discount, 1.0, no_ridge)

    def _by_state(self) -> tuple[Floats, Floats]:
        """Return the (T, S, A) policy and the (T, S) counts."""
        steps = len(self._scaled.moves)
        n_states, n_actions = self._mdp.action_mask.shape
        policy = self._policy.reshape(-1, n_actions, WIDTH).swapaxes(1, 2).reshape(steps, -1, n_actions)
        visits = self._visits.reshape(steps, -1)
        return np.ascontiguousarray(policy[:, :n_states]), np.ascontiguousarray(visits[:, :n_states])

    def _hand_over(self) -> None:
        self._is_general = True
        self._general.set_reward(*self._point)
