"""A plain model meets the tracks of all its tasks, with one task's plans in memory at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from umaxent_bench.core.sequences import number_of
from umaxent_bench.estimation.model.kinds import joint_logs, log_shares, mixed
from umaxent_bench.estimation.model.likelihood import Logs
from umaxent_bench.kernels.types import Floats

from ..kernels.tracks import running_shares
from ..model.mdp import MDP
from ..model.population import Population
from ..model.sensors import Sensors
from ..model.switching import JointChain, Switches, joint_sensors
from ..model.tracks import ImpossibleTrackError, Sample, Tracks
from ..planning.catalogue import planner_for
from ..planning.contract import Planner
from .expectation import EStep
from .smoothing import Agent


class Scores(NamedTuple):
    log_likelihood: Floats  # (N,)
    membership: Floats  # (kinds, N); 0 for an impossible track


def planner_in(model: Population, mdp: MDP) -> Planner:
    planner: Planner = model.planner() if model.planner else planner_for(mdp)
    return planner


def agents_of(model: Population, task: int) -> list[Agent]:
    """Plan for each kind of agent in one task."""
    kinds = zip(model.tasks[task].mdps, log_shares(model.shares.values).tolist(), strict=True)
    return [
        Agent(mdp, planner_in(model, mdp).plan(mdp, model.reward(task, kind) + mdp.action_mask), log_share)
        for kind, (mdp, log_share) in enumerate(kinds)
    ]


def as_they_explain_tracks(
    agents: list[Agent], sensors: Sensors, switches: Switches | None
) -> tuple[list[Agent], Sensors]:
    """Kinds that switch are one agent, whose states are the pairs of a kind and a state."""
    if switches is None:
        return agents, sensors
    mdps, plans, logs = zip(*agents, strict=True)
    joint = JointChain(mdps, len(switches.table)).joined(mdps, plans, np.exp(logs), switches.table)
    return [Agent(*joint)], joint_sensors(sensors, mdps[0].n_states, len(agents))


def explanation_of(model: Population, task: int) -> tuple[list[Agent], Sensors]:
    return as_they_explain_tracks(agents_of(model, task), model.tasks[task].sensors, model.switches)


def scores(model: Population, sample: Sample) -> Scores:
    n_agents = 1 if model.switches else model.n_kinds
    joint = np.empty((n_agents, sample.size))
    shared = np.empty(sample.size)
    for task, tracks, numbers in sample.parts:
        own = slice(None) if numbers is None else numbers
        e_steps = for_each_kind(EStep(tracks), n_agents)
        joint[:, own], shared[own] = track_logs(*explanation_of(model, task), e_steps)
    logs, membership = mixed(joint)
    return Scores(logs + shared, membership)


def track_logs(agents: Sequence[Agent], sensors: Sensors, e_steps: Sequence[EStep]) -> Logs:
    """Return the (kinds, tracks) logs of each kind's share, times the track's probability under it."""
    found = [e_step.log_likelihoods(agent, sensors) for agent, e_step in zip(agents, e_steps, strict=True)]
    return joint_logs(found, np.exp([agent.log_share for agent in agents]))


def step_logs(agents: Sequence[Agent], sensors: Sensors, e_steps: Sequence[EStep]) -> Logs:
    """Return the same for each step, with the kinds' shares given the steps before it."""
    found = [e_step.step_logs(agent, sensors) for agent, e_step in zip(agents, e_steps, strict=True)]
    if len(agents) == 1:
        return Logs(found[0].own[None], found[0].shared)
    logs = np.array([one.own for one in found])
    joint = np.empty(logs.shape)
    running_shares(logs, np.array([agent.log_share for agent in agents]), e_steps[0].tracks.offsets, joint)
    return Logs(joint, found[0].shared)


def for_each_kind(e_step: EStep, kinds: int) -> list[EStep]:
    return [e_step, *(e_step.sibling() for _ in range(kinds - 1))]


def impossible_steps(agents: Sequence[Agent], sensors: Sensors, tracks: Tracks) -> list[tuple[int, int]]:
    """Return each impossible trajectory that has any weight, and its first impossible step."""
    joint, shared = step_logs(agents, sensors, for_each_kind(EStep(tracks), len(agents)))
    steps = np.flatnonzero(mixed(joint)[0] + shared == -np.inf)
    numbers, firsts = np.unique(np.searchsorted(tracks.offsets, steps, side="right") - 1, return_index=True)
    places = zip(numbers.tolist(), (steps[firsts] - tracks.offsets[numbers]).tolist(), strict=True)
    weights = tracks.sample_weights
    return [(track, step) for track, step in places if not len(weights) or weights[track] > 0]


def refuse_impossible(agent: Agent, sensors: Sensors, tracks: Tracks) -> None:
    if places := impossible_steps([agent], sensors, tracks):
        raise ImpossibleTrackError(places)


def refuse_impossible_in(model: Population, sample: Sample) -> None:
    places = [
        (number_of(track, numbers), step)
        for task, tracks, numbers in sample.parts
        for track, step in impossible_steps(*explanation_of(model, task), tracks)
    ]
    if places:
        raise ImpossibleTrackError(sorted(places))
