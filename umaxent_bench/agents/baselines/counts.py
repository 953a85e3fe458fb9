"""Expected counts of states and actions: those of some noisy tracks, and those of a policy."""

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.kernels.types import Floats

from ..inference.expectation import EStep
from ..inference.smoothing import Agent
from ..inference.tasks import refuse_impossible
from ..model.mdp import MDP, checked_mdp
from ..model.population import read_tasks
from ..model.recordings import read_tracks
from ..planning.policies import plan_of_policy, read_policy, uniform_policy


def smoothed_counts(
    mdp: MDP, observations: object, channel: object, actions: object, policy: ArrayLike | None
) -> Floats:
    """Return (T, S, A) sums over the tracks. One that ends before the horizon runs on under the policy."""
    (task,) = read_tasks(checked_mdp(mdp), channel)
    tracks = read_tracks(task, observations, actions, may_be_blank=True)
    agent = Agent(
        mdp, plan_of_policy(mdp, uniform_policy(mdp) if policy is None else read_policy(mdp, policy))
    )
    value, counts, _ = EStep(tracks, unit=1.0, shortest=mdp.horizon or 0).expect(agent, task.sensors)
    if value == -np.inf:
        refuse_impossible(agent, task.sensors, tracks)
    return counts.taken
