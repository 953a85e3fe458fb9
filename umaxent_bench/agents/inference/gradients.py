"""The log-likelihood of any reward table, with its gradients, for models that are fitted elsewhere."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core.caching import cached
from umaxent_bench.core.inputs import Matrix, Observations, PerTrack, Sequences
from umaxent_bench.core.probabilities import Layout
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats

from ..model.mdp import MDP, checked_mdp, read_reward
from ..model.population import Task, read_tasks
from ..model.recordings import read_tracks
from ..model.sensors import Channel, GaussianSensor
from ..model.tracks import SensorKey, Tracks
from ..planning.catalogue import planner_for
from ..planning.contract import Planner
from .evidence import StepEvidence
from .expectation import EStep, Expectations, table_gradients
from .smoothing import Agent, Smoother
from .tasks import refuse_impossible


class Gradients:
    """The log-likelihood of each track, and the gradients of their weighted sum.

    Each is worked out when first read, from buffers of its own. Those of probabilities are with respect
    to their logarithms, with the rows left free to stop summing to 1.

    Examples
    --------
    >>> found = ub.gradients(ub.grid("A B").mdp(horizon=2), [0.0, 0.0], [[0, 1]])
    >>> found.log_likelihood.shape, found.reward.shape
    ((1,), (2, 4))
    """

    def __init__(self, planner: Planner, task: Task, tracks: Tracks) -> None:
        self._planner = planner
        self._sensors = task.sensors
        self._tracks = tracks
        self._agent = Agent(planner.mdp, planner.latest)
        self.sample_weight = tracks.sample_weights.copy() if len(tracks.sample_weights) else None

    @cached
    def log_likelihood(self) -> Floats:
        """(N,), for each trajectory, without its sample weight; -inf for an impossible one."""
        return EStep(self._tracks).log_likelihoods(self._agent, self._sensors).total

    @cached
    def reward(self) -> Floats:
        """(S, A)."""
        return table_gradients(self._planner, self._expect().counts)[0]

    @cached
    def start(self) -> Floats:
        """(S,): the expected number of trajectories that began in each state."""
        return self._expect().counts.first

    @cached
    def transitions(self) -> Matrix:
        """In the form that the MDP was given them: dense (S, A, S), or sparse (S * A, S)."""
        mdp = self._agent.mdp
        _, gradient = table_gradients(self._planner, self._expect(moves=True).counts)
        assert gradient is not None
        return _table(mdp.transition_layout, mdp.transition_rows, gradient.gradient)

    @cached
    def channel(self) -> Matrix | dict[SensorKey, Matrix | None] | None:
        """In the channel's own form. For a `Gaussian`, a dict of those in `means` and in log `std`."""
        learned = [key for key, one in self._sensors.items() if isinstance(one, GaussianSensor) or one.layout]
        gradients = self._expect(learned=learned).sensor_gradients
        found: dict[SensorKey, Matrix | None] = dict.fromkeys(self._sensors)
        for key in learned:
            sensor = self._sensors[key]
            if isinstance(sensor, GaussianSensor):
                found[key] = {
                    "means": sensor.shaped(gradients[key, "means"].gradient),
                    "std": sensor.shaped(gradients[key, "std"].gradient * sensor.std),
                }
            else:
                assert sensor.layout is not None
                found[key] = _table(sensor.layout, sensor.rows, gradients[key, "rows"].gradient)
        return found.get(None, found)

    @cached
    def evidence(self) -> list[Floats]:
        """For each trajectory, (steps, S): the posterior of each state, times the sample weight."""
        tracks = self._tracks
        evidence = StepEvidence(self._agent.mdp, self._sensors, tracks)
        log_likelihood, posterior = Smoother(tracks).posteriors(self._agent, evidence)
        self._require_possible(log_likelihood)
        return np.split(posterior, tracks.offsets[1:-1])

    def _expect(self, moves: bool = False, learned: Sequence[SensorKey] = ()) -> Expectations:
        found = EStep(self._tracks, unit=1.0, beam_only=moves).expect(
            self._agent, self._sensors, moves, learned
        )
        self._require_possible(found.log_likelihood)
        return found

    def _require_possible(self, log_likelihood: float) -> None:
        if log_likelihood == -np.inf:
            refuse_impossible(self._agent, self._sensors, self._tracks)


def _table(layout: Layout, rows: Rows, values: Floats) -> Matrix:
    return layout.present(rows._replace(values=values))


def gradients(
    mdp: MDP,
    reward: ArrayLike,
    observations: Observations,
    channel: Channel = None,
    *,
    actions: Sequences | None = None,
    sample_weight: PerTrack | None = None,
) -> Gradients:
    """Return the log-likelihood of tracks under an (S, A) or (S,) reward, which need not be linear.

    The result has `log_likelihood` (N,), and the gradients of its weighted sum: `reward`, `channel`,
    `transitions`, `start` and `evidence`. The other arguments are those of `fit_irl`; an unknown
    table is taken at its guess.

    Parameters
    ----------
    mdp : MDP
        The decision process.
    reward : (S,) or (S, A) array
        It need not be linear in any features.
    observations, channel, actions, sample_weight
        As for `fit_irl`.

    Returns
    -------
    Gradients
        Each part is worked out when it is first read.

    Examples
    --------
    >>> mdp = ub.grid("A . B").mdp(horizon=3, start="A")
    >>> ub.gradients(mdp, [0, 0, 0], [[0, 1, 2]]).reward.sum(axis=1).round(2)
    array([-1.38,  0.44,  0.94])
    """
    (task,) = read_tasks(checked_mdp(mdp), channel)
    planner = planner_for(mdp)
    tracks = read_tracks(task, observations, actions, sample_weight=sample_weight, is_scored=True)
    planner.plan(mdp, read_reward(mdp, reward) + mdp.action_mask)
    return Gradients(planner, task, tracks)
