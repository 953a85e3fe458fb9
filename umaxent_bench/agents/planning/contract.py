"""What a planner does, and what all of them share: the ends of episodes."""

from abc import ABC, abstractmethod

import numpy as np

from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import NO_MATRIX, Floats, Mask

from ..kernels.planning import Plan
from ..model.mdp import MDP


class Planner(ABC):
    """Finds the soft-optimal plan for a reward, and pulls a gradient in that plan back to the reward.

    It holds its latest plan, which the next overwrites. The other methods only read it.
    """

    mdp: MDP
    latest: Plan
    _stops: Mask | None  # The states with no future.
    _onward: Rows  # The transitions, with zeros in those states' rows.

    def plan(self, mdp: MDP, reward: Floats) -> Plan:
        """`reward` is (S, A), and -inf for an unavailable action."""
        self.mdp, self._stops, self._onward = mdp, self._stops_of(mdp), mdp.transition_rows
        if self._stops is not None:
            self._onward = onward_rows(mdp, self._stops)
            reward = collected_once(mdp, reward, self._stops)
            # Take back the entropy that the backup would credit for a choice of action.
            reward[self._stops] -= np.log(np.sum(mdp.action_mask[self._stops] == 0, axis=1, keepdims=True))
        self.latest = self._solve(reward)
        return self.latest

    def pull_back(self, taken: Floats, in_moves: Floats) -> Floats:
        """Return the gradient of  sum taken * log policy  in the (S, A) reward.

        `in_moves`, unless empty, gains its gradient in the log of each transition.
        """
        gradient = self._pull_back(taken, in_moves)
        if self._stops is not None:
            stops = self._stops
            gradient[stops] = gradient[stops].sum(axis=1, keepdims=True) * self.latest.policy[0, stops]
        return gradient

    def information(self, taken: Floats) -> Floats:
        """Return the (K, K) information about the weights that these (T, S, A) counts would hold."""
        visits = taken @ np.ones(taken.shape[2])  # Several times as fast as a sum over a short last axis.
        return self._information(visits if self._stops is None else visits * ~self._stops)

    def forget(self) -> None:
        """Free the latest plan. A planner may keep a little, to start the next from."""
        del self.latest, self._onward

    def _stops_of(self, mdp: MDP) -> Mask | None:
        return mdp.ends

    @abstractmethod
    def occupancy(self) -> Floats: ...

    @abstractmethod
    def _solve(self, reward: Floats) -> Plan: ...

    @abstractmethod
    def _pull_back(self, taken: Floats, in_moves: Floats) -> Floats: ...

    @abstractmethod
    def _information(self, visits: Floats) -> Floats: ...


def empty_plan(mdp: MDP) -> Plan:
    steps = mdp.horizon or 1
    shape = (steps, mdp.n_states, mdp.n_actions)
    outcomes = mdp.transition_rows.values[None]
    return Plan(np.empty(shape), np.empty(shape), np.zeros((steps + 1, mdp.n_states)), outcomes)


def bare_plan(mdp: MDP, policy: Floats) -> Plan:
    """Wrap a (T, S, A) policy for a kernel that reads neither its logs nor its values."""
    return Plan(policy, policy[:0], NO_MATRIX, mdp.transition_rows.values[None])


def onward_rows(mdp: MDP, stops: Mask) -> Rows:
    starts, successors, probabilities = mdp.transition_rows
    entries_of_state = np.diff(starts.view(np.int64)[:: mdp.n_actions])
    return Rows(starts, successors, probabilities * ~stops.repeat(entries_of_state))


def collected_once(mdp: MDP, reward: Floats, stops: Mask) -> Floats:
    """Return the reward, with each stop's replaced by the mean over its available actions."""
    reward = reward.copy()
    allowed = mdp.action_mask[stops] == 0
    reward[stops] = mdp.action_mask[stops] + reward[stops].mean(axis=1, keepdims=True, where=allowed)
    return reward
