"""A fitted model meets some tracks: how likely each is, where it was, and where it will go."""

from typing import NamedTuple

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.caching import cached
from umaxent_bench.estimation.model.kinds import mixed
from umaxent_bench.kernels.sparse import multiply_left
from umaxent_bench.kernels.types import Floats, Integers

from ..kernels.planning import visit
from ..kernels.viterbi import best_path
from ..model.population import Population
from ..model.sensors import Sensors
from ..model.tracks import NO_ACTIONS, ImpossibleTrackError, Sample, Tracks
from .evidence import Evidence, evidence_of
from .shortlists import quickest_evidence
from .smoothing import Agent, Smoother
from .tasks import Scores, explanation_of, scores


class _Case(NamedTuple):
    """One trajectory, ready to be decoded."""

    track: Tracks
    evidence: Evidence
    agents: list[Agent]
    shares: Floats  # (kinds, 1 + steps), before the first step and after each


class Inference:
    """What a fit says of some tracks, which are numbered from 0 in the order given.

    Beliefs are worked out for one trajectory at a time, when asked for. An impossible one has none.

    Examples
    --------
    >>> line = ub.grid("A . . B")
    >>> mdp, sensor = line.mdp({"b": "B"}, horizon=6, start="A"), line.blur(0.5)
    >>> fit = ub.fit_irl(mdp, ub.simulate(mdp, [2.0], 100, sensor, seed=0).observations, sensor, prior_std=2)
    >>> seen = fit.infer([[0, -1, 2, 3]])
    >>> seen.path(0), seen.smoothed(0).shape, seen.forecast(0, 2).shape
    (array([0, 1, 2, 3]), (4, 4), (2, 4))
    """

    def __init__(self, model: Population, sample: Sample) -> None:
        self._model = model
        self._sample = sample
        self._latest: tuple[int, list[Agent], Sensors] = -1, [], {}  # The last task that was planned.

    def __len__(self) -> int:
        return self._sample.size

    def __repr__(self) -> str:
        return f"Inference({len(self):,} trajectories)"

    @property
    def log_likelihood(self) -> Floats:
        """(N,) log-probability of each trajectory; -inf for an impossible one."""
        return self._scores.log_likelihood

    @property
    def membership(self) -> Floats:
        """(N, kinds) probability that each trajectory is of each kind; NaN for an impossible one.

        Where kinds switch, it is the expected share of the trajectory's steps.
        """
        is_possible = self.log_likelihood > -np.inf
        if not self._model.switches:
            return np.where(is_possible, self._scores.membership, np.nan).T
        found = np.full((len(self), self._model.n_kinds), np.nan)
        for trajectory in np.flatnonzero(is_possible).tolist():
            kinds = self.kinds(trajectory)
            found[trajectory] = kinds.mean(axis=0) if len(kinds) else self._model.shares.values
        return found

    def kinds(self, trajectory: int) -> Floats:
        """Return the (steps, kinds) probability of each kind at each step, given the whole trajectory.

        Parameters
        ----------
        trajectory : int
            The track's position among those given, from 0.

        Returns
        -------
        (steps, kinds) array
            Each row sums to 1. Unless the kinds switch, all the rows are the same.

        Examples
        --------
        >>> mdp = ub.grid("A . B").mdp({"b": "B"}, horizon=6, start="A")
        >>> fit = ub.fit_irl(mdp, ub.simulate(mdp, [2.0], 100, seed=0).states, prior_std=2)
        >>> seen = fit.infer([[0, -1, 2]])
        >>> seen.kinds(0).shape
        (3, 1)
        """
        if self._model.switches:
            return np.asarray(self._by_kind(self._smoothed(trajectory)).sum(axis=2))
        case = self._case(trajectory)
        return np.tile(case.shares[:, -1], (case.track.longest, 1))

    def smoothed(self, trajectory: int) -> Floats:
        """Return the (steps, S) probability of each state at each step, given the whole trajectory.

        Parameters
        ----------
        trajectory : int
            The track's position among those given, from 0.

        Returns
        -------
        (steps, S) array
            Each row sums to 1.

        Examples
        --------
        >>> mdp = ub.grid("A . B").mdp({"b": "B"}, horizon=6, start="A")
        >>> fit = ub.fit_irl(mdp, ub.simulate(mdp, [2.0], 100, seed=0).states, prior_std=2)
        >>> seen = fit.infer([[0, -1, 2]])
        >>> seen.smoothed(0)[1]
        array([0., 1., 0.])
        """
        return self._by_state(self._smoothed(trajectory))

    def _smoothed(self, trajectory: int) -> Floats:
        track, evidence, agents, shares = self._case(trajectory)
        if track.longest == 0:
            return np.empty((0, evidence.n_states))
        beliefs = None
        for agent, share in zip(agents, shares[:, -1], strict=True):
            if share > 0:
                own = Smoother(track).smoothed(agent, evidence)
                own *= share
                beliefs = own if beliefs is None else beliefs + own
        assert beliefs is not None
        return beliefs

    def filtered(self, trajectory: int) -> Floats:
        """Return the (steps, S) probability of each state at each step, given that step and those before.

        Parameters
        ----------
        trajectory : int
            The track's position among those given, from 0.

        Returns
        -------
        (steps, S) array
            Each row sums to 1.

        Examples
        --------
        >>> mdp = ub.grid("A . B").mdp({"b": "B"}, horizon=6, start="A")
        >>> fit = ub.fit_irl(mdp, ub.simulate(mdp, [2.0], 100, seed=0).states, prior_std=2)
        >>> seen = fit.infer([[0, -1, 2]])
        >>> seen.filtered(0)[-1]
        array([0., 0., 1.])
        """
        case = track, evidence, agents, shares = self._case(trajectory)
        beliefs = np.zeros((track.longest, evidence.n_states))
        for agent, share in zip(agents, shares, strict=True):
            logs = Smoother(track).filtered_logs(agent, evidence)
            own = np.exp(logs)
            if track.actions is not None or len(evidence.by_action):
                for t in np.flatnonzero(share[1:]):
                    own[t] = _with_action(logs[t], agent, case, int(t)).sum(axis=1)
            beliefs += own * share[1:, None]
        return self._by_state(beliefs)

    def path(self, trajectory: int) -> Integers:
        """Return the (steps,) most probable sequence of states; in a mixture, jointly with the kinds.

        Parameters
        ----------
        trajectory : int
            The track's position among those given, from 0.

        Returns
        -------
        (steps,) array
            The states, by Viterbi's algorithm.

        Examples
        --------
        >>> mdp = ub.grid("A . B").mdp({"b": "B"}, horizon=6, start="A")
        >>> fit = ub.fit_irl(mdp, ub.simulate(mdp, [2.0], 100, seed=0).states, prior_std=2)
        >>> seen = fit.infer([[0, -1, 2]])
        >>> seen.path(0).tolist()
        [0, 1, 2]
        """
        track, agents, sensors = self._find(trajectory)
        limits.check("a path's steps * states", track.longest * agents[0].mdp.n_states, limits.CELLS)
        evidence = evidence_of(agents[0].mdp, sensors, track)
        actions = NO_ACTIONS if track.actions is None else track.actions
        data = evidence.log_rows, evidence.by_action, evidence.symbols, actions
        paths, logs = [], []
        for mdp, plan, log_share in agents:
            path, log_probability = best_path(
                mdp.transition_rows, plan.outcomes, mdp.start_vector, plan.log_policy, *data
            )
            paths.append(path)
            logs.append(log_share + log_probability)
        if max(logs) == -np.inf:
            self._case(trajectory)  # It names the first impossible step.
        n_states = agents[0].mdp.n_states // (self._model.n_kinds if self._model.switches else 1)
        return paths[logs.index(max(logs))] % n_states

    def forecast(self, trajectory: int, steps: int) -> Floats:
        """Return the (steps, S) probability of each state at the steps after the trajectory's last.

        Parameters
        ----------
        trajectory : int
            The track's position among those given, from 0.
        steps : int
            How far to look ahead. It cannot pass the horizon.

        Returns
        -------
        (steps, S) array
            Each row sums to 1.

        Examples
        --------
        >>> mdp = ub.grid("A . B").mdp({"b": "B"}, horizon=6, start="A")
        >>> fit = ub.fit_irl(mdp, ub.simulate(mdp, [2.0], 100, seed=0).states, prior_std=2)
        >>> seen = fit.infer([[0, -1, 2]])
        >>> seen.forecast(0, 2).argmax(axis=1).tolist()
        [2, 2]
        """
        steps = arrays.whole_number("steps", steps, least=0)
        case = self._case(trajectory)
        length = case.track.longest
        horizon = case.agents[0].mdp.horizon
        if horizon is not None and length + steps > horizon:
            raise ValueError(
                f"steps is {steps}, but trajectory {trajectory} has {length} steps and the horizon is "
                f"{horizon}, so at most {horizon - length} are left"
            )
        limits.check("a forecast's steps * states", steps * case.evidence.n_states, limits.CELLS)
        forecast, visits = np.zeros((2, steps, case.evidence.n_states))
        for agent, share in zip(case.agents, case.shares[:, -1], strict=True):
            if share == 0 or steps == 0:
                continue
            mdp, plan, first = agent.mdp, agent.plan, agent.mdp.start_vector
            if length:
                last = Smoother(case.track).filtered_logs(agent, case.evidence)[-1]
                leaving = _with_action(last, agent, case, length - 1).ravel()
                moves = mdp.transition_rows._replace(values=_from(plan.outcomes, length - 1)[0])
                first = multiply_left(leaving, moves, mdp.n_states)
            rest = plan._replace(policy=_from(plan.policy, length), outcomes=_from(plan.outcomes, length))
            visit(mdp.transition_rows, first, rest, 1.0, visits)
            forecast += share * visits
        return self._by_state(forecast)

    @cached
    def _scores(self) -> Scores:
        found = scores(self._model, self._sample)
        arrays.read_only(found.log_likelihood)
        return found

    def _find(self, trajectory: int) -> tuple[Tracks, list[Agent], Sensors]:
        part, place = self._sample.locate(trajectory)
        task, agents, sensors = self._latest
        if task != part.task:
            self._latest = _, agents, sensors = part.task, *explanation_of(self._model, part.task)
        return part.tracks.between(place, place + 1), agents, sensors

    def _by_kind(self, beliefs: Floats) -> Floats:
        """Return (steps, kinds, S) where kinds switch, and otherwise (steps, 1, S)."""
        kinds = self._model.n_kinds if self._model.switches else 1
        return beliefs.reshape(len(beliefs), kinds, beliefs.shape[1] // kinds)

    def _by_state(self, beliefs: Floats) -> Floats:
        return np.asarray(self._by_kind(beliefs).sum(axis=1)) if self._model.switches else beliefs

    def _case(self, trajectory: int) -> _Case:
        track, agents, sensors = self._find(trajectory)
        evidence = quickest_evidence(agents[0].mdp, sensors, track)[0](track)
        logs = [[agent.log_share, *Smoother(track).step_logs(agent, evidence)] for agent in agents]
        so_far, shares = mixed(np.cumsum(logs, axis=1))
        if so_far[-1] == -np.inf:
            raise ImpossibleTrackError([(int(trajectory), int(np.argmax(so_far == -np.inf)) - 1)])
        return _Case(track, evidence, agents, shares)


def _from(by_step: Floats, t: int) -> Floats:
    return by_step[min(t, len(by_step) - 1) :]


def _with_action(log_belief: Floats, agent: Agent, case: _Case, t: int) -> Floats:
    """Return the (S, A) belief at step `t`, heeding whatever was recorded of its action."""
    logs = log_belief[:, None] + _from(agent.plan.log_policy, t)[0]
    actions = case.track.actions
    if len(case.evidence.by_action):
        logs += case.evidence.by_action[t].reshape(logs.shape)
    if actions is not None and actions[t] >= 0:
        logs[:, np.arange(logs.shape[1]) != actions[t]] = -np.inf
    odds = np.exp(logs - logs.max())
    return np.asarray(odds / odds.sum())
