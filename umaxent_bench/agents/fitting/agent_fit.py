"""What the fits of agents in MDPs share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.core.inputs import Observations, PerTrack, Sequences
from umaxent_bench.core.spelling import places_among
from umaxent_bench.estimation.fit import Fit
from umaxent_bench.estimation.saving import Codec
from umaxent_bench.estimation.terms import fitted
from umaxent_bench.estimation.uncertainty.diagnostics import Groups
from umaxent_bench.estimation.uncertainty.reward_errors import Reference
from umaxent_bench.kernels.types import Floats

from ..files import saving as saved_agents
from ..inference.beliefs import Inference
from ..inference.tasks import agents_of
from ..model import sensors
from ..model.domain import StatesAndActions
from ..model.mdp import MDP, reward_from, with_features_as
from ..model.population import Population, Task, is_list_of_mdps, read_listed_kinds, read_tasks
from ..model.recordings import read_sample
from ..model.sensors import Channel
from ..model.switching import Switches
from ..planning.behaviour import shown_policy
from .track_problem import TrackProblem

Value = TypeVar("Value")


class ByTask(Sequence[Value]):
    """One value for each task, worked out when it is indexed, so that memory need not hold them all."""

    def __init__(self, size: int, value_of: Callable[[int], Value]) -> None:
        self._tasks = range(size)
        self._value_of = value_of

    def __len__(self) -> int:
        return len(self._tasks)

    @overload
    def __getitem__(self, index: int) -> Value: ...

    @overload
    def __getitem__(self, index: slice) -> list[Value]: ...

    def __getitem__(self, index: int | slice) -> Value | list[Value]:
        if isinstance(index, slice):
            return [self._value_of(task) for task in self._tasks[index]]
        return self._value_of(self._tasks[index])

    def __repr__(self) -> str:
        return f"<one for each of {len(self):,} tasks>"


@dataclass(frozen=True, eq=False, repr=False)
class AgentFit(Fit[Population]):
    """A fitted model of agents and their sensors, which can meet any data."""

    _codec = Codec(saved_agents.write, saved_agents.read)

    @property
    def mdp(self) -> MDP | Sequence[MDP] | Sequence[Sequence[MDP]]:
        """The MDP in plain tables, learned where they were unknown."""
        return cast(MDP | Sequence[MDP], self._for_each_task(self._mdp_of))

    @cached
    def reward(self) -> Floats | Sequence[Floats]:
        """The (S, A) fitted reward; in a mixture, (kinds, S, A)."""
        return self._for_each_task(self._reward_of)

    @cached
    def policy(self) -> Floats | Sequence[Floats]:
        """The fitted soft policy: (T, S, A), or (S, A) with no horizon; in a mixture, for each kind."""
        return self._for_each_task(self._policy_of)

    @property
    def channel(self) -> Channel | Sequence[Channel]:
        """The sensor in plain tables, learned where it was unknown; a sequence, if the tasks' differ."""
        tasks = self._model.tasks
        if all(task.sensors is tasks[0].sensors for task in tasks) or all(map(_is_exact, tasks)):
            return sensors.public(tasks[0].sensors)
        return ByTask(len(tasks), lambda task: sensors.public(tasks[task].sensors))

    def infer(
        self, observations: Observations, *, actions: Sequences | None = None, task: PerTrack | None = None
    ) -> Inference:
        """Apply the fit to any tracks, given as to `fit_irl`: score, locate, decode and forecast them.

        Parameters
        ----------
        observations, actions, task
            As for `fit_irl`.

        Returns
        -------
        Inference
            The score of each track, and its beliefs on request.

        References
        ----------
        Rabiner (1989). A tutorial on hidden Markov models and selected applications in speech recognition.
        Proceedings of the IEEE, 77(2).

        Examples
        --------
        >>> mdp = ub.grid("A . B").mdp({"b": "B"}, horizon=6, start="A")
        >>> fit = ub.fit_irl(mdp, ub.simulate(mdp, [2.0], 100, seed=0).states, prior_std=2)
        >>> fit.infer([[0, -1, 2]]).path(0).tolist()
        [0, 1, 2]
        """
        model = self._model
        check_task(model.has_tasks, len(model.tasks), task)
        sample = read_sample(
            model.tasks,
            observations,
            actions,
            task=task,
            may_be_blank=True,
            may_be_impossible=True,
            is_scored=True,
        )
        return Inference(model, sample)

    def reward_errors(
        self, reference: Reference = None, *, kind: str = "auto", groups: Groups = None
    ) -> Floats | Sequence[Floats]:
        """Return the standard errors of `reward`, terms included.

        A constant can be added to a reward, so they are of the reward less its mean.

        Parameters
        ----------
        reference
            A state, or a pair of a state and an action, to subtract in place of the mean.
        kind, groups
            As for `covariance`.

        Returns
        -------
        array
            In the shape of `reward`. Past 2,000 coefficients of terms they are estimated, to about 7%.

        Examples
        --------
        >>> mdp = ub.grid("A . B").mdp(horizon=8)
        >>> fit = ub.fit_irl(mdp, ub.simulate(mdp, [0, 0, 1], 500, seed=0).states, prior_std=2)
        >>> fit.standard_errors().round(1), fit.reward_errors(reference=0)[:, 0].round(1)
        (array([1.2, 1.2, 1.2]), array([0. , 0.1, 0.1]))
        """
        errors, model, domains = self._errors(kind, groups), self._model, self._domains()

        def of_kind(task: int, number: int) -> Floats:
            domain = domains[model.domain_of(task, number)]
            return errors.of_reward(domain, partial(reward_from, domain.mdp), number, reference, True)

        return self._for_each_task(
            lambda task: self._stacked([of_kind(task, number) for number in range(model.n_kinds)])
        )

    def posterior(self, trajectory: int) -> Floats:
        """Return the (steps, S) posterior of the states along a training trajectory.

        Parameters
        ----------
        trajectory : int
            The track's position among those given, from 0.

        Returns
        -------
        (steps, S) array
            The probability of each state at each step, given the whole trajectory.

        Examples
        --------
        >>> mdp = ub.grid("A . B").mdp({"b": "B"}, horizon=6, start="A")
        >>> fit = ub.fit_irl(mdp, ub.simulate(mdp, [2.0], 100, seed=0).states, prior_std=2)
        >>> fit.posterior(0)[0]
        array([1., 0., 0.])
        """
        problem, _, tables, terms = self._trained()
        if not isinstance(problem, TrackProblem):
            raise ValueError("a posterior needs trajectories, and match_features has none")
        return Inference(problem.model(tables, terms), problem.data.sample).smoothed(trajectory)

    def on(
        self,
        mdp: MDP | Sequence[MDP],
        channel: Channel | Sequence[Channel] = None,
        *,
        labels: Mapping[str, ArrayLike | None] | None = None,
    ) -> Self:
        """Return the same weights and terms in another MDP, or list of tasks.

        Its log-likelihood and errors stay those of its training. Effects follow a grid's cells, and
        otherwise the numbers of the states.

        Parameters
        ----------
        mdp : MDP or list of MDP
            With plain tables, and the same features.
        channel : (S, Ω) array, Gaussian, dict or None
            The sensor in that MDP.
        labels : dict, optional
            By a term's name: an array of labels for the new map, or None to leave that term behind.

        Returns
        -------
        IRLFit or MixtureFit
            Of the same type as this fit.

        Examples
        --------
        >>> mdp = ub.grid("A . B").mdp({"b": "B"}, horizon=6, start="A")
        >>> fit = ub.fit_irl(mdp, ub.simulate(mdp, [2.0], 100, seed=0).states, prior_std=2)
        >>> fit.on(ub.grid("A . . . B").mdp({"b": "B"}, horizon=6)).reward.shape
        (5, 4)
        """
        model = self._model
        try:
            sensor = self.channel if channel is None else channel
            of_kinds = self._lists_kinds()
            tasks = [self._kinds_on(mdp, sensor)] if of_kinds else read_tasks(mdp, sensor, model.n_kinds)
        except ValueError as error:
            kept = channel is None and any(word in str(error) for word in ("channel", "means"))
            raise ValueError(
                f"{error}. The fit's own sensor does not suit this MDP; pass a channel" if kept else error
            ) from None
        names = model.feature_names
        if {one.copies > 1 for task in tasks for one in task.mdps} != {model.mdps[0].copies > 1}:
            raise ValueError("mdp must have memory, from with_memory, if and only if the fit's own has")
        tasks = [
            task._replace(mdps=[with_features_as(one, names, "mdp", "the fit") for one in task.mdps])
            for task in tasks
        ]
        moved = model._replace(tasks=tasks, has_tasks=is_list_of_mdps(mdp) and not of_kinds)
        if learned_tables := moved.learned_tables():
            raise ValueError(
                f"on takes plain tables, but {learned_tables[0].name} is to be learned. The learned ones "
                "are in fit.mdp and fit.channel"
            )
        if model.planner and any(one.horizon is None or one.ends is not None for one in moved.mdps):
            raise ValueError(
                "this fit is of the non-causal model, whose mdp needs a horizon and no terminal state"
            )
        _refuse_renumbered_weights(model.mdps, moved.mdps)
        moved = moved._replace(switches=_moved_switches(model, moved))
        terms = fitted.moved(model.terms, model.domains(), moved.domains(), labels)
        return type(self)(
            self._record._replace(labels=None, terms=terms), moved._replace(terms=terms), self._training
        )

    def _domains(self) -> list[StatesAndActions]:
        return self._model.domains()

    def _lists_kinds(self) -> bool:
        return False

    def _kinds_on(self, mdp: MDP | Sequence[MDP], channel: Channel | Sequence[Channel]) -> Task:
        if not is_list_of_mdps(mdp) or len(mdp) != self._model.n_kinds:
            raise ValueError(
                f"mdp must be a list of {self._model.n_kinds} MDPs, one for each kind of this mixture"
            )
        return read_listed_kinds(mdp, channel)

    def _for_each_task(self, value_of: Callable[[int], Value]) -> Value | Sequence[Value]:
        return ByTask(len(self._model.tasks), value_of) if self._model.has_tasks else value_of(0)

    def _mdp_of(self, task: int) -> MDP | list[MDP]:
        mdps = self._model.tasks[task].mdps
        return list(mdps) if self._lists_kinds() else mdps[0]

    def _reward_of(self, task: int) -> Floats:
        return self._stacked([self._model.reward(task, kind) for kind in range(self._model.n_kinds)])

    def _policy_of(self, task: int) -> Floats:
        return self._stacked([shown_policy(agent.mdp, agent.plan) for agent in agents_of(self._model, task)])

    def _stacked(self, of_each_kind: list[Floats]) -> Floats:
        return np.asarray(arrays.read_only(of_each_kind[0]))


def _moved_switches(old: Population, new: Population) -> Switches | None:
    """Switches follow a grid's cells, and a new cell gets the usual table."""
    if old.switches is None or old.switches.by_state is None:
        return old.switches
    known, states, *others = (own.numbered("state") or () for own in (old.domains()[0], *new.domains()))
    has_cells = not (isinstance(known, range) or isinstance(states, range))
    if any(own != states for own in others) or not (has_cells or len(known) == len(states)):
        raise ValueError(
            f"mdp: the fit's switches are by state, so every MDP must have its {len(known):,} states"
        )
    places = places_among("mdp", known, states) if has_cells else np.arange(len(known))
    usual = old.switches.usual
    return Switches(usual, np.concatenate([old.switches.table, usual[None]])[places])


def _refuse_renumbered_weights(old: Sequence[MDP], new: Sequence[MDP]) -> None:
    grids = [mdp.cells for mdp in old if mdp.cells is not None and mdp.feature_table.layout is None]
    for mdp in new if grids else ():
        if mdp.cells is not None and not any(np.array_equal(mdp.cells, cells) for cells in grids):
            raise ValueError(
                "mdp: the fit has a weight for each state's number, and this grid numbers its cells in "
                "another way. Fit Effects('state'), whose numbers follow the cells"
            )


def _is_exact(task: Task) -> bool:
    return all(isinstance(one, sensors.SymbolSensor) and one.layout is None for one in task.sensors.values())


def check_task(has_tasks: bool, n_tasks: int, task: PerTrack | None) -> None:
    if task is None and n_tasks > 1:
        raise ValueError(f"task is needed: for each trajectory, which of the {n_tasks} MDPs it is in")
    if task is not None and not has_tasks:
        raise ValueError("task needs a list of MDPs, one for each task, but there is a single MDP")
