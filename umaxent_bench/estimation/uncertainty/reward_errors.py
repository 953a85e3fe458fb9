"""Standard errors of a whole reward, and of each term.

A reward is linear in the weights and the terms' coefficients. Their covariance is held as *deviations*:
vectors whose outer products add up to it. An entry's variance is then the sum of the squares of what each
deviation adds to it, so no matrix over the entries is ever formed.
"""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from umaxent_bench.core import limits
from umaxent_bench.core.threads import in_parallel
from umaxent_bench.kernels.types import Floats, Integers

from ..derivatives import axes
from ..hessian import Hessian, movable
from ..model.likelihood import Domain
from ..problem import Problem
from ..terms.contract import Design, add_to
from ..terms.fitted import FittedTerm, FittedTerms

Reference = int | tuple[int, ...] | None
_Origin = tuple[int, ...] | EllipsisType | None  # The entries whose mean is subtracted, if any.
_RANDOM_DEVIATIONS = 100  # Each error is then itself uncertain by at most 7%.


class Deviations(NamedTuple):
    """Each row has an entry for every coordinate of the fit."""

    finite: Sequence[Floats]
    unbounded: Sequence[Floats]  # Directions of which nothing is known.


def conditional_deviations(problem: Problem, x: Floats, kept: Integers) -> Floats:
    """Return deviations of the terms given the `kept` coordinates: exact if they are few, or else random.

    They are NaN if the fit is not at a peak.
    """
    parameters = problem.parameters
    among = movable(problem, x)
    among[kept] = False
    others = np.flatnonzero(among)
    if not among[parameters.reported_size :].any():
        return np.empty((0, parameters.size))
    if len(others) * parameters.size <= limits.CELLS and len(others) <= limits.DIAGNOSED_WEIGHTS:
        directions = axes(parameters, others)
        information = problem.derivatives(x, directions).information()
        try:
            return np.asarray(
                np.linalg.solve(np.linalg.cholesky((information + information.T) / 2), directions)
            )
        except np.linalg.LinAlgError:
            return directions * np.nan

    def drawn(seeds: Integers) -> list[Floats]:
        hessian = Hessian(problem, problem.objective(), x, among)
        return [hessian.draw(np.random.default_rng(seed)) for seed in seeds]

    # A user's own function need not be safe to call from two threads.
    shares = np.array_split(np.arange(_RANDOM_DEVIATIONS), 1 if parameters.calls_a_function else 10)
    return np.asarray(np.vstack(in_parallel(drawn, shares)) / np.sqrt(_RANDOM_DEVIATIONS))


class RewardErrors:
    """`terms` are the fit's own. `is_moved` says that `on` has taken them to other domains."""

    def __init__(self, problem: Problem, deviations: Deviations, terms: FittedTerms, is_moved: bool) -> None:
        self._parameters = problem.parameters
        self._kinds = problem.pool.kinds
        self._deviations = deviations
        self._terms = terms
        self._is_moved = is_moved
        self._blocks = {block.term.name: block for block in problem.parameters.terms}

    def of_reward(
        self,
        domain: Domain,
        linear: Callable[[Floats], Floats],
        kind: int,
        reference: Reference,
        is_centred: bool,
    ) -> Floats:
        """Return one kind's errors in this domain. `linear` gives the weights' reward."""
        origin = _origin(reference, domain.shape, is_centred)
        designs = {name: term.basis.design(f"terms[{name!r}]", domain) for name, term in self._terms.items()}
        weights = self._parameters.weights
        fixed = weights.reported(np.zeros(weights.size))

        def change(deviation: Floats) -> Floats:
            every = weights.reported(deviation[: weights.size]) - fixed
            reward = linear(every.reshape(self._kinds.number, -1)[kind] if self._kinds.own_weights else every)
            for name, design in designs.items():
                add_to(reward, self._term_change(name, kind, design, deviation))
            return reward

        unknown = np.zeros(domain.shape)
        for name, design in designs.items() if self._is_moved else ():
            add_to(unknown, self._terms[name].prior_std ** 2 * design.unexplained())
        if isinstance(origin, tuple):
            unknown += unknown[origin].mean()
            unknown[origin] = 0
        return np.sqrt(self._variances(change, origin) + unknown)

    def of_term(self, name: str, domains: Sequence[Domain], is_centred: bool) -> FittedTerm:
        """Return the term with a standard error in place of each of its numbers."""
        term = self._terms[name]

        def errors(design: Design) -> Floats:
            of_kinds = [
                np.sqrt(self._variances(partial(self._term_change, name, kind, design), origin))
                for kind in range(self._blocks[name].term.copies)
            ]
            return np.stack(of_kinds, axis=-1) if term.coefficients.ndim == 2 else of_kinds[0]

        origin = ... if is_centred else None
        designs = [term.basis.design(f"terms[{name!r}]", domain) for domain in domains]
        each_alone = Design(term.basis.size, np.arange(term.basis.size))
        return replace(term, coefficients=errors(each_alone), rewards=[errors(one) for one in designs])

    def _term_change(self, name: str, kind: int, design: Design, deviation: Floats) -> Floats:
        block = self._blocks[name]
        return design.values(deviation[self._parameters.blocks[block]][block.term.part_of(kind)])

    def _variances(self, change: Callable[[Floats], Floats], origin: _Origin) -> Floats:
        def total(deviations: Sequence[Floats]) -> Floats:
            squares = change(np.zeros(self._parameters.size))
            for values in map(change, deviations):
                squares += (values if origin is None else values - values[origin].mean()) ** 2
            return squares

        # An unbounded direction has length 1 in standardised units, so rounding leaves far less than this.
        return np.where(total(self._deviations.unbounded) > 1e-8, np.inf, total(self._deviations.finite))


def _origin(reference: Reference, shape: tuple[int, ...], is_centred: bool) -> _Origin:
    if reference is None:
        return ... if is_centred else None
    place = reference if isinstance(reference, tuple) else (reference,)
    are_whole = all(isinstance(one, numbers.Integral) and not isinstance(one, bool) for one in place)
    if not (
        are_whole
        and 0 < len(place) <= len(shape)
        and all(0 <= one < size for one, size in zip(place, shape, strict=False))
    ):
        raise ValueError(
            f"reference is {reference!r}, but must be the position of an entry in a reward of shape {shape}"
        )
    return place
