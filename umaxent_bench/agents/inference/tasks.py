"""A plain model meets the tracks of all its tasks, with one task's plans in memory at a time."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from umaxent_bench.core.sequences import number_of
from umaxent_bench.kernels.types import Floats

from ..model.population import Population
from ..model.sensors import Sensors
from ..model.tracks import ImpossibleTrackError, Part, Sample
from ..planning.catalogue import plan_for_weights, planner_for
from ..planning.contract import Planner
from .expectation import EStep, Scores
from .smoothing import Agent


def planners_for(model: Population, task: int) -> list[Planner]:
    return [model.planner() if model.planner else planner_for(mdp) for mdp in model.tasks[task].mdps]


def agents_of(model: Population, task: int, planners: Sequence[Planner] | None = None) -> list[Agent]:
    """Plan for each kind of agent in one task."""
    planners = planners or planners_for(model, task)
    mdps = model.tasks[task].mdps
    if len(mdps) == 1:
        return [Agent(mdps[0], plan_for_weights(planners[0], mdps[0], model.weights))]
    return [
        Agent(
            mdp, plan_for_weights(planners[kind], mdp, model.weights_of(kind)), math.log(max(share, 1e-300))
        )
        for kind, (mdp, share) in enumerate(zip(mdps, model.shares.values.tolist(), strict=True))
    ]


def _each_task(model: Population, sample: Sample) -> Iterator[tuple[Part, list[Agent], Sensors]]:
    for part in sample.parts:
        yield part, agents_of(model, part.task), model.tasks[part.task].sensors


def scores(model: Population, sample: Sample) -> Scores:
    found = [
        EStep(part.tracks).scores(agents, sensors) for part, agents, sensors in _each_task(model, sample)
    ]
    if len(found) == 1:
        return found[0]
    logs = np.empty(sample.size)
    membership = np.empty((model.n_kinds, sample.size))
    for part, own in zip(sample.parts, found, strict=True):
        logs[part.numbers], membership[:, part.numbers] = own
    return Scores(logs, membership)


def total_log_likelihood(model: Population, sample: Sample) -> float:
    """Return the weighted sum, or say which trajectories are impossible."""
    total = sum(
        EStep(part.tracks).log_likelihood(agents, sensors)
        for part, agents, sensors in _each_task(model, sample)
    )
    if total == -math.inf:
        places = [
            (number_of(track, part.numbers), step)
            for part, agents, sensors in _each_task(model, sample)
            for track, step in EStep(part.tracks).impossible_steps(agents, sensors)
        ]
        refuse_impossible(sorted(places))
    return total


def refuse_impossible(places: list[tuple[int, int]]) -> None:
    if places:
        raise ImpossibleTrackError(places)


def track_weights(sample: Sample) -> Floats:
    """Return each trajectory's sample weight, in the caller's order."""
    weights = np.ones(sample.size)
    for part in sample.parts:
        if len(part.tracks.sample_weights):
            weights[slice(None) if part.numbers is None else part.numbers] = part.tracks.sample_weights
    return weights
