"""One trial of the arena: a world, a sensor, what the learner is told, and the scores."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

import numpy as np

from umaxent_bench import MDP
from umaxent_bench.agents.model.mdp import changed
from umaxent_bench.agents.model.sensors import SymbolSensor, read_sensors
from umaxent_bench.agents.model.tracks import GAP, SensorKey
from umaxent_bench.agents.planning.policies import follow, greedy_policy, uniform_policy
from umaxent_bench.agents.planning.simulation import readings
from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.core.inputs import Document
from umaxent_bench.kernels.types import Array, Floats, Integers

from ...methods.contract import Answer, Estimate, IRLProblem, Seed, stream
from ...worlds.sensors import Sensing, at_level, roughened
from ...worlds.world import World, distances
from ..contract import BlameError, Extension, MetricError, Scored, Setting, Trial, digest
from ..experts import Expert, read_answer, reward_in
from .no_data import ControlProblem, MeanReward
from .starc import MOST_STATES, DistanceFrom

OWN = "own"
_NO_TRACKS = np.empty((0, 0), np.int64)


def drawn_world(source: Extension, seed: Seed, trial: int) -> World:
    world = source.function(stream(seed, trial, "world", source.family))
    if not isinstance(world, World):
        raise ValueError(f"it returned {type(world).__name__}, not a World")
    return world


def own_table(world: World) -> Floats | None:
    """Return the world's own sensor as a dense (S, Ω) channel, if it is one."""
    sensor = read_sensors(world.channel, world.mdp).get(None)
    if not isinstance(sensor, SymbolSensor) or sensor.per_action or sensor.layout is None:
        return None
    return np.asarray(sensor.layout._replace(sparse=False, labels=None).present(sensor.rows))


class RegretScale:
    """Puts a true return on a scale from the optimum, 0, to the uniform policy's, 1."""

    def __init__(self, mdp: MDP, reward: Floats) -> None:
        self._mdp = mdp
        self._reward = reward
        self._best = self._return(greedy_policy(self._mdp, reward))
        self.span = self._best - self._return(uniform_policy(self._mdp)[None])

    def of_reward(self, reward: Floats) -> float:
        return self.of_policy(greedy_policy(self._mdp, reward))

    def of_policy(self, policy: Floats) -> float:
        return max(self._best - self._return(policy), 0.0) / self.span

    def _return(self, policy: Floats) -> float:
        return float(np.vdot(follow(self._mdp, policy)[1], self._reward))


def with_slipping_scaled(mdp: MDP, factor: float) -> MDP:
    """To slip is to miss an action's likeliest outcome. Its probability can rise at most half-way to 1."""
    moves = mdp.transition_rows
    rows = mdp.transitions.tocoo().row
    order = np.lexsort((-moves.values, rows))
    is_main = np.zeros(len(rows), bool)
    is_main[order[np.flatnonzero(np.diff(rows[order], prepend=-1))]] = True
    slip = np.bincount(rows, moves.values * ~is_main)[rows]
    believed = np.minimum(factor * slip, (1 + slip) / 2)
    probabilities = np.where(is_main, 1 - believed, moves.values * believed / np.maximum(slip, 1e-300))
    return changed(mdp, transition_rows=moves._replace(values=probabilities))


class ArenaTrial(Trial):
    """Every setting of one world and trial shares the world, and for one expert the journeys too."""

    def __init__(
        self,
        source: Extension,
        expert: Extension,
        setting: Setting,
        metrics: Mapping[str, Extension],
        prior_std: float,
        seed: int,
        trial: int,
        mean_reward: Callable[[], MeanReward],
        steps: int | None = None,
    ) -> None:
        self._mean_reward = mean_reward
        self._key = (seed, trial, source.family)
        self._steps = steps
        self.world = world = drawn_world(source, seed, trial)
        self._metrics = metrics
        self._prior_std = prior_std
        self._kind = str(setting["sensor"])
        self._regret_scale = RegretScale(world.mdp, world.reward)
        if not self._regret_scale.span > 1e-9 * np.abs(world.reward).max():
            raise ValueError("every policy earns the same, so there is nothing to learn")
        if (world.channel is not None) != (self._kind == OWN):
            raise ValueError("it has a channel in some draws but not in others")
        elsewhere = world.transfer and RegretScale(world.transfer, world.reward)
        self._elsewhere = (
            elsewhere if elsewhere and elsewhere.span > 1e-9 * np.abs(world.reward).max() else None
        )
        self._new_maps = [(other.mdp, RegretScale(other.mdp, other.reward)) for other in world.elsewhere]
        self._new_maps = [pair for pair in self._new_maps if pair[1].span > 1e-9 * np.abs(world.reward).max()]
        try:
            behaviour = expert.function(world, stream(self._key, "expert", expert.family))
            self._expert = Expert(world.mdp, behaviour, self._key)
        except (Exception, SystemExit) as error:
            raise BlameError(f"expert {setting['expert']!r}: {type(error).__name__}: {error}") from error

        factor = 2.0 if trial % 2 else 0.5
        self._believed = (
            with_slipping_scaled(world.mdp, factor) if setting["knowledge"] == "rough moves" else world.mdp
        )
        self._sense(float(setting["level"]), factor if setting["knowledge"] == "rough sensor" else None)
        self._drawn: tuple[int, Integers, Integers, dict[SensorKey, Array]] = 0, _NO_TRACKS, _NO_TRACKS, {}
        self._digests = dict[int, str]()

    def _sense(self, level: float, factor: float | None) -> None:
        if self._kind == OWN:
            table = own_table(self.world)
            if table is None and factor:
                raise ValueError("a rough sensor needs a channel that is one (S, symbols) table")
            self._sensing = Sensing(cast(Floats, self.world.channel) if table is None else table)
            self._level = None if table is None else self._sensing.level
            self._channel = self._sensing.channel
            if table is not None and factor:  # For a blur, this power scales σ by the factor.
                tempered = (table / table.max(axis=1, keepdims=True)) ** factor**-2
                self._channel = roughened(tempered / tempered.sum(axis=1, keepdims=True))
        else:
            rng = stream(self._key, "sensor", self._kind)
            n_actions = self.world.mdp.n_actions
            family, parameter = at_level(self._kind, level, distances(self.world), rng, n_actions)
            self._sensing = family(parameter)
            self._level = self._sensing.level
            self._channel = roughened(family(factor * parameter).channel) if factor else self._sensing.channel
        if isinstance(self._channel, np.ndarray):
            arrays.read_only(self._channel)

    def problem(self, n: int, seed: Seed, perfect: bool) -> IRLProblem:
        states, actions, seen = self._sample(n)
        if perfect:
            return ControlProblem(
                mdp=self._believed,
                observations=states,
                actions=actions,
                prior_std=self._prior_std,
                seed=seed,
                mean_reward=self._mean_reward,
            )
        return IRLProblem(
            mdp=self._believed,
            observations=seen,
            channel=self._channel,
            actions=actions if self.world.records_actions else None,
            unseen=self._sensing.unseen,
            prior_std=self._prior_std,
            seed=seed,
        )

    def digest(self, n: int) -> str:
        if n not in self._digests:
            self._digests[n] = digest(*self._sample(n))
        return self._digests[n]

    def score(self, answer: Answer, n: int = 0) -> Scored:
        reward, log_policy = read_answer(self._believed, answer)
        scores = {
            "regret": self._regret_scale.of_policy(_likeliest(log_policy))
            if reward is None
            else self._regret_scale.of_reward(reward),
            "policy_kl": self._expert.divergence(log_policy),
            "transfer": None
            if reward is None or self._elsewhere is None
            else self._elsewhere.of_reward(reward),
            "starc": None if reward is None or self._distance is None else self._distance.to(reward),
            "level_reached": self._level,
        }
        measures: dict[str, Callable[[], float | None]] = {"new_map": partial(self._on_new_maps, answer)}
        if self._metrics:
            estimate = _as_estimate(answer, reward, log_policy)
            measures |= {name: partial(self._measured, one, estimate) for name, one in self._metrics.items()}
        faults: dict[str, BaseException] = {}
        for name, measure in measures.items():
            try:
                scores[name] = measure()
            except (Exception, SystemExit) as error:
                faults[name] = error
        if faults:
            raise MetricError(faults, scores)
        return scores

    @cached
    def _distance(self) -> DistanceFrom | None:
        world = self.world
        return DistanceFrom(world.mdp, world.reward) if world.mdp.n_states <= MOST_STATES else None

    def _on_new_maps(self, answer: Answer) -> float | None:
        regrets = []
        for mdp, scale in self._new_maps:
            if (reward := reward_in(mdp, answer)) is None:
                return None
            regrets.append(scale.of_reward(reward))
        return float(np.mean(regrets)) if regrets else None

    def _measured(self, metric: Extension, estimate: Estimate) -> float | None:
        try:
            value = metric.function(self.world, estimate)
        except (Exception, SystemExit) as error:
            if estimate.reward is None and "NoneType" in str(error):  # It needed the reward.
                return None
            raise
        if value is NotImplemented or (value is None and estimate.reward is None):
            return None
        value = value.item() if getattr(value, "shape", None) == () else value
        if not isinstance(value, numbers.Real) or math.isnan(value):
            raise ValueError(f"it returned {value!r:.80}, not a number")
        return float(value)

    def _sample(self, n: int) -> tuple[Integers, Integers, Array | dict[SensorKey, Array]]:
        if n > self._drawn[0]:
            states, actions = (
                arrays.read_only(np.ascontiguousarray(steps[:, : self._steps]))
                for steps in self._expert.demonstrate(n)[:2]
            )
            pairs = states * self.world.mdp.n_actions + actions
            seen = {}
            for key, sensor in read_sensors(self._sensing.channel, self.world.mdp).items():
                seen[key] = readings(sensor, states, pairs, stream(self._key, "readings", str(key)))
                if self._sensing.gaps:
                    seen[key][stream(self._key, "gaps").random(states.shape) < self._sensing.gaps] = GAP
            self._drawn = n, states, actions, {key: arrays.read_only(values) for key, values in seen.items()}
        _, states, actions, seen = self._drawn
        seen = {key: values[:n] for key, values in seen.items()}
        return states[:n], actions[:n], seen.get(None, seen)


def _likeliest(log_policy: Floats) -> Floats:
    best = log_policy >= log_policy.max(axis=2, keepdims=True) - 1e-9
    return np.ascontiguousarray(best / best.sum(axis=2, keepdims=True))


def _as_estimate(answer: Answer, reward: Floats | None, log_policy: Floats) -> Estimate:
    """Return any form of answer as a metric is given it, with tables that it cannot change."""
    weights = answer if np.ndim(answer) == 1 else getattr(answer, "weights", None)
    tables: Document = {"weights": weights, "reward": reward, "policy": np.exp(log_policy)}
    frozen: Document = {
        name: arrays.read_only(np.array(table, float)) for name, table in tables.items() if table is not None
    }
    return Estimate(
        **frozen,
        converged=getattr(answer, "converged", True),
        iterations=getattr(answer, "iterations", None),
        reward_of=getattr(answer, "reward_of", None),
    )
