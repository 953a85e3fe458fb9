"""Planning and the E-step in one pass, for the commonest fit: known moves, a horizon and one channel.

It computes the same soft value iteration (Ziebart, 2010) and scaled forward-backward pass (Rabiner, 1989) as
the general code. It is quicker because it writes the Markov chain of states straight from the reward, for 16
states at a time, and never builds the policy's tables.
"""

from typing import cast

import numpy as np

from umaxent_bench.kernels.extensions.lanes import buffer
from umaxent_bench.kernels.types import NO_VECTOR, Floats

from ..kernels.chain_planning import WIDTH, Slots, plan_chain, pull_back_chain
from ..model.mdp import MDP
from ..model.sensors import Sensors
from ..model.tracks import Tracks
from .evidence import evidence_of, has_symbols
from .scaled import ScaledPass
from .sensor_gradients import Gradients
from .smoothing import Smoother


def fused_pass(mdp: MDP, sensors: Sensors, tracks: Tracks, unit: float) -> "FusedPass | None":
    """Return the pass for these tracks, or None if it does not suit them."""
    is_plain = mdp.horizon is not None and mdp.ends is None and not mdp.learned_tables
    if not (is_plain and tracks.actions is None and has_symbols(sensors, tracks) and mdp.pattern.suits_slots):
        return None
    scaled = Smoother(tracks).scaled_pass(mdp, evidence_of(mdp, sensors, tracks))
    return None if scaled is None else FusedPass(mdp, sensors, tracks, unit, scaled)


class FusedPass:
    """Each method gives up, by returning False or None, if scaled arithmetic might underflow on a track."""

    def __init__(self, mdp: MDP, sensors: Sensors, tracks: Tracks, unit: float, scaled: ScaledPass) -> None:
        self._mdp = mdp
        self._tracks = tracks
        self._unit = unit
        self._scaled = scaled
        self._learned = [key for key, sensor in sensors.items() if sensor.learned_tables]
        self._evidence = evidence_of(mdp, sensors, tracks)
        self._emitted = buffer(len(self._evidence.table), 1).ravel() if self._learned else NO_VECTOR
        # Numba is quicker to call with a plain tuple than with a named one.
        self._slots = cast(Slots, tuple(mdp.pattern.slots(mdp.transition_rows, scaled.is_banded)))
        chunks = -(-mdp.n_states // WIDTH)
        steps = len(scaled.moves)
        self._scratch = mdp.pattern.slot_scratch()
        self._policy = buffer(steps * chunks * mdp.n_actions, WIDTH)
        self._visits = buffer(steps * chunks, WIDTH)
        scaled.moves.fill(0.0)

    def plan(self, reward: Floats, sensors: Sensors) -> bool:
        if self._scaled.sets_aside:
            return False
        self._is_scored = False
        if self._learned:
            self._evidence = evidence_of(self._mdp, sensors, self._tracks)
        plan_chain(self._slots, reward, self._mdp.discount, self._scratch, self._policy, self._scaled.moves)
        return True

    def log_likelihoods(self) -> Floats | None:
        logs = np.empty(len(self._tracks))
        start = self._mdp.start_vector
        _, set_aside = self._scaled.smooth(start, self._evidence, NO_VECTOR, 1.0, True, track_logs=logs)
        self._is_scored = set_aside is None
        return logs if self._is_scored else None

    def gradient(self, membership: Floats | None) -> tuple[float, Floats, Gradients] | None:
        """Return the weighted log-likelihood, and its gradients in the (S, A) reward and in the channel."""
        mdp, scaled, weights = self._mdp, self._scaled, self._tracks.sample_weights
        if membership is not None:
            weights = weights * membership if len(weights) else membership
        value, set_aside = scaled.smooth(
            mdp.start_vector, self._evidence, weights, self._unit, False, self._is_scored, self._emitted
        )
        if set_aside is not None:
            return None
        in_reward = np.empty(mdp.action_mask.shape)
        pull_back_chain(
            self._slots, mdp.discount, self._scratch, self._policy, *scaled.sums, self._visits, in_reward
        )
        in_channel = self._evidence.table_gradients(self._emitted, self._learned) if self._learned else {}
        return value, in_reward, in_channel

    def policy_and_visits(self) -> tuple[Floats, Floats]:
        """Return the (T, S, A) policy, and the (T, S) posterior counts of the latest `gradient`."""
        steps = len(self._scaled.moves)
        n_states, n_actions = self._mdp.action_mask.shape
        policy = self._policy.reshape(-1, n_actions, WIDTH).swapaxes(1, 2).reshape(steps, -1, n_actions)
        visits = self._visits.reshape(steps, -1)
        return np.ascontiguousarray(policy[:, :n_states]), np.ascontiguousarray(visits[:, :n_states])
