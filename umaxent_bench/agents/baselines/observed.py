"""A problem's data, and what they say before any reward is known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from umaxent_bench.core.caching import cached
from umaxent_bench.core.inputs import Observations, Sequences
from umaxent_bench.estimation.problem import MAX_ITER
from umaxent_bench.kernels.extensions.jit import interpreted
from umaxent_bench.kernels.optimise import squarem
from umaxent_bench.kernels.sparse import fill_transposed
from umaxent_bench.kernels.types import Floats, Integers

from ..fitting.track_problem import TrackData
from ..inference.evidence import StepEvidence, evidence_of, has_symbols
from ..inference.expectation import EStep
from ..inference.smoothing import Agent, Counts
from ..inference.tasks import refuse_impossible
from ..kernels.planning import Plan
from ..kernels.viterbi import best_path
from ..model.mdp import MDP, checked_mdp
from ..model.population import Population, read_tasks
from ..model.recordings import read_tracks
from ..model.sensors import Channel, SymbolSensor
from ..model.tracks import GAP, NO_ACTIONS, Sample
from ..planning.policies import plan_of_policy, uniform_policy
from .totals import totals_of_visits


class ObservedTracks(Protocol):
    """What an estimator is given. The benchmark's `IRLProblem` is one."""

    @property
    def mdp(self) -> MDP: ...

    @property
    def observations(self) -> Observations: ...

    @property
    def channel(self) -> Channel: ...

    @property
    def actions(self) -> Sequences | None: ...

    @property
    def prior_std(self) -> float | None: ...

    @property
    def own_starts(self) -> bool: ...


class Observed:
    def __init__(self, problem: ObservedTracks) -> None:
        self.mdp = checked_mdp(problem.mdp)
        (self.task,) = read_tasks(self.mdp, problem.channel)
        self.sensors = self.task.sensors
        self.tracks = read_tracks(self.task, problem.observations, problem.actions, may_be_blank=True)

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
        if not isinstance(sensor, SymbolSensor) or sensor.layout is None:
            return None
        table = np.zeros((sensor.n_symbols, self.mdp.n_states))
        fill_transposed(sensor.rows, table.ravel())
        return table.T

    def likeliest_states(self) -> Integers:
        """Return the (N, T) state that best explains each step alone; a gap where all do equally."""
        evidence = StepEvidence(self.mdp, self.sensors, self.tracks)
        probabilities = evidence.unpadded(evidence.table)
        if len(evidence.by_action):
            probabilities = probabilities * np.exp(evidence.by_action).reshape(*probabilities.shape, -1).mean(
                axis=2
            )
        return self._padded(np.where(np.ptp(probabilities, axis=1) > 0, probabilities.argmax(axis=1), GAP))

    def best_paths(self) -> Integers:
        """Return (N, T) Viterbi paths under the uniform policy."""
        mdp = self.mdp
        plan = self._uniform_plan
        paths = []
        for batch in self.tracks.batches(10**7 / mdp.action_mask.size):
            evidence = evidence_of(mdp, self.sensors, batch)
            actions = batch.actions
            model = (
                mdp.transition_rows,
                plan.outcomes,
                mdp.start_vector,
                plan.log_policy[:1],
                evidence.log_rows,
            )
            for steps in map(slice, batch.offsets[:-1], batch.offsets[1:]):
                taken = NO_ACTIONS if actions is None else actions[steps]
                path, log_probability = best_path(
                    *model, evidence.by_action[steps], evidence.symbols[steps], taken
                )
                if log_probability == -np.inf:
                    self._refuse_impossible()
                paths.append(path)
        return self._padded(np.concatenate(paths))

    def totals_under_uniform(self) -> tuple[Floats, Floats]:
        """Return the feature totals and the first states that the data imply under the uniform policy."""
        counts = self._expect(EStep(self.tracks, shortest=self.mdp.horizon or 0), self._uniform_plan)
        return totals_of_visits(self.mdp, counts.taken), counts.first

    def likelihood(self) -> Callable[[Floats], tuple[float, Floats]]:
        """Return the mean log-likelihood and its gradient, as a function of an (S, A) or (S, 1) reward.

        An unknown table is taken at its guess.
        """
        population = Population([self.task])
        guesses = {table: table.guess for table in population.learned_tables()}
        data = TrackData(Population(population.filled_tasks(guesses)), Sample.of(self.tracks))
        ((likelihood,),) = (task.likelihoods() for task in data.tasks(data.parts, len(self)))

        def at(reward: Floats) -> tuple[float, Floats]:
            likelihood.set_reward(reward + self.mdp.action_mask, {})
            value, gradient, *_ = likelihood.gradient(None)
            if value == -np.inf:
                self._refuse_impossible()
            return value, gradient

        return at

    def baum_welch(self, pseudocount: float, tol: float) -> tuple[Floats, bool, int]:
        """Return the (S, A) policy at EM's fixed point, whether it converged, and the iterations."""
        mdp = self.mdp
        e_step = EStep(self.tracks.compacted())
        allowed = self.mdp.action_mask == 0
        imagined = allowed * pseudocount / len(self)
        expect = self._expect

        def policy_of(logits: Floats) -> Floats:
            odds = mdp.action_mask.copy()
            odds[allowed] = logits
            odds = np.exp(odds - odds.max(axis=1, keepdims=True))
            return np.asarray(odds / odds.sum(axis=1, keepdims=True))

        class Steps:
            def em_step(self, logits: Floats) -> tuple[Floats, float]:
                policy = policy_of(logits)
                counts = expect(e_step, plan_of_policy(mdp, policy)).taken.sum(axis=0) + imagined
                totals = counts.sum(axis=1, keepdims=True)
                return np.log((counts / totals)[allowed]), float(np.abs(counts - totals * policy).max())

        start = np.log(uniform_policy(mdp)[allowed])
        logits, left, iterations, *_ = interpreted(squarem)(
            Steps(), start, np.ones(len(start)), tol, MAX_ITER
        )
        return policy_of(logits), bool(left <= tol), iterations

    @cached
    def _uniform_plan(self) -> Plan:
        return plan_of_policy(self.mdp, uniform_policy(self.mdp))

    def _expect(self, e_step: EStep, plan: Plan) -> Counts:
        value, counts, _ = e_step.expect(Agent(self.mdp, plan), self.sensors)
        if value == -np.inf:
            self._refuse_impossible()
        return counts

    def _refuse_impossible(self) -> None:
        refuse_impossible(Agent(self.mdp, self._uniform_plan), self.sensors, self.tracks)

    def _padded(self, flat: Integers) -> Integers:
        tracks = self.tracks
        if len(flat) == len(tracks) * tracks.longest:
            return flat.reshape(len(tracks), -1)
        padded = np.full((len(tracks), tracks.longest), GAP)
        padded[np.arange(tracks.longest) < tracks.lengths[:, None]] = flat
        return padded
