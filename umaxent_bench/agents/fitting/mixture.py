"""Tracks from several hidden kinds of agent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.core.inputs import Fixed, Observations, PerTrack, PriorStd, Sequences
from umaxent_bench.estimation.fit import Init, starting_point
from umaxent_bench.estimation.model.kinds import read_kinds
from umaxent_bench.estimation.model.switches import LearnedSwitches
from umaxent_bench.estimation.problem import MAX_ITER, Callback
from umaxent_bench.estimation.search.driver import search
from umaxent_bench.estimation.terms.contract import Terms
from umaxent_bench.kernels.types import Floats

from ..model.domain import StatesAndActions
from ..model.mdp import MDP
from ..model.population import Population, Task, is_list_of_mdps, read_listed_kinds, read_tasks
from ..model.recordings import read_sample
from ..model.sensors import Channel
from ..model.switching import Switches
from .agent_fit import AgentFit, check_task
from .track_problem import TrackProblem, read_tracks_problem


@dataclass(frozen=True, eq=False, repr=False)
class MixtureFit(AgentFit):
    """Several fitted kinds of agent. It is frozen, and has all that an `IRLFit` has.

    Attributes
    ----------
    shares
        (kinds,), the share of the trajectories that each kind makes; or, where kinds switch, begins.
    switches
        (kinds, kinds), or (S, kinds, kinds): the probability that the row's kind is next the column's.
    weights
        (kinds, K), or (K,) where the kinds share them.
    reward, policy
        As for an `IRLFit`, with a first axis of kinds.

    Examples
    --------
    >>> mdp = ub.grid("A . . . B").mdp({"a": "A", "b": "B"}, horizon=8)
    >>> tracks = [*ub.simulate(mdp, [2, 0], 140, seed=0).states, *ub.simulate(mdp, [0, 2], 60, seed=1).states]
    >>> fit = ub.fit_mixture(mdp, tracks, kinds=2, prior_std=2)
    >>> fit.shares.round(1), fit.weights.argmax(axis=1), fit.policy.shape
    (array([0.7, 0.3]), array([0, 1]), (2, 8, 5, 4))
    """

    @property
    def shares(self) -> Floats:
        """(kinds,) share of the trajectories that each kind makes."""
        return self._model.shares.values.copy()

    @property
    def switches(self) -> Floats:
        """(kinds, kinds) probability of each kind at the next step, given this step's in the row.

        With switching="state" it is (S, kinds, kinds), by the state arrived in. With none, it is the
        identity.
        """
        found = self._model.switches or Switches(np.eye(self._model.n_kinds))
        return (found.usual if found.by_state is None else found.by_state).copy()

    def _lists_kinds(self) -> bool:
        return not self._model.own_weights

    def _stacked(self, of_each_kind: list[Floats]) -> Floats:
        return np.asarray(arrays.read_only(np.array(of_each_kind)))


def fit_mixture(
    mdp: MDP | Sequence[MDP],
    observations: Observations,
    channel: Channel | Sequence[Channel] = None,
    *,
    kinds: int | None = None,
    switching: bool | Literal["state"] = False,
    actions: Sequences | None = None,
    prior_std: PriorStd,
    terms: Terms = None,
    task: PerTrack | None = None,
    fixed: Fixed = None,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    callback: Callback | None = None,
    sample_weight: PerTrack | None = None,
    init: Init = None,
    restarts: int = 0,
    seed: int = 0,
) -> MixtureFit:
    """Fit tracks that each come from one hidden kind of agent, seen through one sensor.

    It maximises `sum_i log sum_k share_k Pr(track i | kind k)`, plus the log priors.

    Parameters
    ----------
    mdp
        One MDP, on which each of `kinds` kinds has its own weights; they are returned in order of
        share. With `task`, a list of MDPs is the tasks, likewise. Without, such a list is the kinds, such
        as one for each destination, which share their weights and keep their order.
    kinds : int
        How many kinds there are. It is not needed where `mdp` lists them.
    switching
        True lets the kind change from step to step, by one learned table of switches. With "state", the table
        depends on the state that a step arrives in, under a prior that pulls it towards one table. Each kind
        plans as if it would last.
    terms : dict, optional
        The kinds share any that is not `per_kind`.
    fixed : dict, optional
        A fixed weight has that value for every kind.
    seed : int
        Also sets the different weights from which the kinds start.
    observations, channel, actions, prior_std, task, tol
        As for `fit_irl`.
    max_iter, callback, sample_weight, init, restarts
        As for `fit_irl`.

    Returns
    -------
    MixtureFit
        The weights and the share of each kind, and any table of switches.

    References
    ----------
    Babeş-Vroman, Marivate, Subramanian and Littman (2011). Apprenticeship Learning About Multiple
    Intentions. ICML.

    Examples
    --------
    Nobody recorded which end each walker was heading for:

    >>> line = ub.grid("A . . . B")
    >>> mdps = [line.mdp({"goal": goal}, horizon=8) for goal in "AB"]
    >>> tracks = [*ub.simulate(mdps[0], [2], 30, seed=0).states]
    >>> tracks += [*ub.simulate(mdps[1], [2], 70, seed=1).states]
    >>> ub.fit_mixture(mdps, tracks, prior_std=2, init=[1]).shares.round(1)
    array([0.3, 0.7])
    """
    listed = is_list_of_mdps(mdp)
    own_weights = not listed or task is not None
    if is_list_of_mdps(mdp) and not own_weights:
        tasks = [read_listed_kinds(mdp, channel)]
        hidden = read_kinds(len(mdp), own_weights=False)
        if kinds not in (None, len(mdp)):
            raise ValueError(f"kinds is {kinds}, but mdp lists {len(mdp)}, one for each kind")
    else:
        hidden = read_kinds(kinds)
        tasks = read_tasks(mdp, channel, hidden.number)
        check_task(listed, len(tasks), task)
    hidden = hidden._replace(learned_switches=_read_switching(switching, hidden.number, tasks))
    population = Population(tasks, listed and own_weights, own_weights)
    sample = read_sample(tasks, observations, actions, sample_weight, task)
    problem = TrackProblem(
        *read_tracks_problem(population, sample, prior_std, fixed, "likelihood", tol, max_iter, hidden, terms)
    )
    return MixtureFit(*search(problem, starting_point(init, problem), restarts, seed, callback))


def _read_switching(switching: object, kinds: int, tasks: Sequence[Task]) -> LearnedSwitches | None:
    if not (isinstance(switching, bool | np.bool_) or (isinstance(switching, str) and switching == "state")):
        raise ValueError(f"switching must be False, True or 'state', not {switching!r}")
    if not switching:
        return None
    if kinds < 2:
        raise ValueError("switching needs at least two kinds")
    if not isinstance(switching, str):
        return LearnedSwitches.of(kinds, 0)
    first, *others = (StatesAndActions(mdp, ()).numbered("state") for task in tasks for mdp in task.mdps)
    if any(states != first for states in others):
        raise ValueError("switching='state' needs the same states in every MDP")
    return LearnedSwitches.of(kinds, tasks[0].mdps[0].n_original_states)
