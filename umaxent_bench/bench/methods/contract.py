"""What a method is given, and what it returns."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench import MDP, Parametric
from umaxent_bench.agents.baselines.counts import smoothed_counts
from umaxent_bench.agents.model.sensors import Channel
from umaxent_bench.core.caching import cached
from umaxent_bench.core.inputs import Observations, Sequences, Sparse
from umaxent_bench.kernels.types import Floats, Integers

Answer: TypeAlias = Any  # Whatever a method returned. It may be anyone's code, so each trial checks it.
Method = Callable[..., Answer]
Seed: TypeAlias = object  # Anything that JSON can hold, such as a tuple of a seed, a trial and a name.
TOL = 1e-6


class NotApplicableError(ValueError):
    """A method's assumptions rule this problem out. In the arena, that is not a failure."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimate:
    """A method's answer, when it is not a vector of weights or a fit.

    Parameters
    ----------
    weights : (K,) array, optional
        They stand in for a distribution or a reward.
    distribution : (X,) array, optional
        For a MaxEnt problem.
    reward : (S,) or (S, A) array
        For an IRL problem.
    policy : (T, S, A) or (S, A) array, optional
        Give it if it is not the reward's soft policy. In the arena, a policy alone will do.
    converged : bool
        Whether the method met its own tolerance.
    iterations : int, optional
        How many it took.
    reward_of : callable, optional
        From features in the form of `mdp.features` to the reward of that map. The `new_map` score needs it,
        or `weights`. It can stand in for `reward`.

    Examples
    --------
    >>> def count_visits(problem):
    ...     visits = np.bincount(problem.observations.ravel(), minlength=problem.mdp.n_states)
    ...     return ub.Estimate(reward=np.log(visits + 1))
    >>> mdp = ub.grid("A B").mdp(horizon=3)
    >>> problem = ub.IRLProblem(mdp=mdp, observations=np.array([[0, 1, 1]]), prior_std=2)
    >>> count_visits(problem).reward.round(1)
    array([0.7, 1.1])
    """

    weights: ArrayLike | None = None
    distribution: ArrayLike | None = None
    reward: ArrayLike | None = None
    policy: ArrayLike | None = None
    converged: bool = True
    iterations: int | None = None
    reward_of: Callable[[Floats | Sparse], ArrayLike] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    prior_std: float | None
    seed: Seed = 0

    @cached
    def rng(self) -> np.random.Generator:
        """The method's own generator. Seeding one takes longer than some fits, so it is lazy."""
        return stream(self.seed)


@dataclass(frozen=True, kw_only=True, eq=False)
class MaxEntProblem(Problem):
    features: Floats
    counts: Floats
    channel: Floats | None
    visible: Integers | None = None  # Where elements have a hidden part: each one's visible part.
    channel_counts: Floats | None = None  # Where the channel is an estimate: each row's sample size.


@dataclass(frozen=True, kw_only=True, eq=False)
class IRLProblem(Problem):
    """What an IRL method is given. Make one to call `baselines` on data of your own.

    Parameters
    ----------
    mdp, observations, channel, actions, prior_std
        As for `fit_irl`. In a suite, `observations` is an (N, T) array with -1 for a gap.
    unseen
        The symbol that means "out of sight", which the methods that decode treat as a gap.
    named_symbols
        Whether symbol s names state s and the last is "no ping", as in the paper's scenario.
    own_starts
        Whether feature matching should start from the data's first states.
    channel_family
        Where the sensor's form is known but not its parameter: the channel as a `Parametric`.
    seed
        For `rng`, the method's own generator.

    Examples
    --------
    >>> line = ub.grid("A . . B")
    >>> mdp, sensor = line.mdp({"b": "B"}, horizon=8), line.blur(1)
    >>> tracks = ub.simulate(mdp, [1.0], 500, sensor, seed=0).observations
    >>> problem = ub.IRLProblem(mdp=mdp, observations=tracks, channel=sensor, prior_std=2)
    >>> [ub.baselines[name](problem).weights.round(1) for name in ("ML", "uMaxCausalEntIRL")]
    [array([0.4]), array([1.])]
    """

    mdp: MDP
    observations: Observations
    channel: Channel = None
    actions: Sequences | None = None
    unseen: int | None = None
    named_symbols: bool = False
    own_starts: bool = False
    channel_family: Parametric | None = None

    def counts(self, policy: ArrayLike | None = None) -> Floats:
        """Return the expected counts of each step, state and action, given the readings.

        A method that assumes exact demonstrations can take these in their place.

        Parameters
        ----------
        policy
            (T, S, A) or (S, A): how the agent is assumed to act. By default it is uniform.

        Returns
        -------
        (T, S, A) array
            Summed over the tracks. One that ends early is run on to the horizon, so each step adds up to N.
            With no horizon, T is 1, and all the steps are counted together.

        Examples
        --------
        >>> problem = ub.IRLProblem(mdp=ub.grid("A B").mdp(horizon=2), observations=[[0, 1]] * 3, prior_std=2)
        >>> problem.counts()[0].round(2)  # Only the last action, right, leads from A to B.
        array([[0., 0., 0., 3.],
               [0., 0., 0., 0.]])
        """
        return smoothed_counts(self.mdp, self.observations, self.channel, self.actions, policy)


def sees_truth(method: Method) -> Method:
    """Mark a control that the truth defines. Its problem holds perfect data in place of the sample."""
    vars(method)["sees_truth"] = True
    return method


def stream(*names: Seed) -> np.random.Generator:
    """Return a generator that depends on these values alone, never on a position in a list."""
    text = json.dumps(names, sort_keys=True).encode()
    return np.random.default_rng(int.from_bytes(hashlib.sha256(text).digest()[:16]))


def require_horizon(problem: IRLProblem, causal: bool = True) -> None:
    if problem.mdp.horizon is None:
        raise NotApplicableError("this method needs an MDP with a horizon")
    if problem.mdp.ends is not None:
        raise NotApplicableError("this method does not take an MDP with terminal states")
    if not causal and problem.mdp.discount != 1:
        raise NotApplicableError("the non-causal model needs discount = 1")
