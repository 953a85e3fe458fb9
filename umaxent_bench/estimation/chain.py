"""Hamiltonian Monte Carlo, for an energy that is nearly |z|² / 2.

Gradients are the dear part. So where a surrogate learned in the warm-up is close enough, paths follow that,
and the true energy only accepts or refuses their ends. Either kind of move leaves the posterior exact.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.surrogate import Surrogate, glide
from umaxent_bench.kernels.types import Floats

from .surrogate import fit_surrogate

_ACCEPTANCE = 0.85
_MOST_LEAPS = 64
_MOST_DIMENSIONS, _MOST_POINTS = 64, 250
# From the surrogate's chance of acceptance, the moves that make a draw as good as one true move does.
_MOVES_A_DRAW = (0.85, 1), (0.6, 2), (0.45, 3)
_TRUE_EVERY = 50  # So that the chain can reach, and leave, what the surrogate has never seen.


class Energy(NamedTuple):
    """Minus the log posterior. It is infinite where the model does not exist."""

    value: Callable[[Floats], float]
    with_gradient: Callable[[Floats], tuple[float, Floats]]


def run_chain(energy: Energy, size: int, kept: int, n: int, rng: np.random.Generator) -> Floats:
    """Warm up, and then draw the first `kept` coordinates."""
    chain = _Chain(energy, size, rng)
    surrogate, moves = _warm_up(chain, n)
    places = np.empty((n, kept))
    for number in range(n):
        if surrogate is None or (number + 1) % _TRUE_EVERY == 0:
            chain.true_move()
        else:
            for _ in range(moves):
                chain.cheap_move(surrogate)
        places[number] = chain.place[:kept]
    return places


def _warm_up(chain: "_Chain", n: int) -> tuple[Surrogate | None, int]:
    """Tune the step. Return a surrogate, if one is worth using, and how many of its moves make a draw."""
    whole = min(max(n // 2, 40), 500)
    first = min(max(n // 8, 30), 80)
    seen: list[tuple[Floats, Floats]] | None = [] if len(chain.place) <= _MOST_DIMENSIONS else None
    chain.tune(first, seen)
    if seen:
        points, gradients = zip(*seen[:: -(-len(seen) // _MOST_POINTS)], strict=True)
        surrogate = fit_surrogate(np.array(points), np.array(gradients))
        chance = np.mean([chain.cheap_move(surrogate) for _ in range(first // 2)])
        for least, moves in _MOVES_A_DRAW:
            if chance >= least:
                return surrogate, moves
    chain.tune(whole - first)
    return None, 0


class _Chain:
    """Each move returns the chance with which it was accepted."""

    def __init__(self, energy: Energy, size: int, rng: np.random.Generator) -> None:
        self._energy = energy
        self._rng = rng
        self._step = size**-0.25
        self._tunings = 0
        self.place = np.zeros(size)
        self._gradient: Floats | None
        self._value, self._gradient = energy.with_gradient(self.place)

    def tune(self, moves: int, seen: list[tuple[Floats, Floats]] | None = None) -> None:
        for _ in range(moves):
            excess = self.true_move(seen) - _ACCEPTANCE
            self._step = min(self._step * math.exp(2 * excess / math.sqrt(self._tunings + 4)), 1.5)
            self._tunings += 1

    def true_move(self, seen: list[tuple[Floats, Floats]] | None = None) -> float:
        """`seen` gains the places along the path, with their gradients."""
        momentum, step, leaps = self._launch(self._step)
        before = self._value + momentum @ momentum / 2
        if self._gradient is None:
            self._gradient = self._energy.with_gradient(self.place)[1]
        place, value, gradient = self.place, self._value, self._gradient
        for _ in range(leaps):
            momentum = momentum - step / 2 * gradient
            place = place + step * momentum
            value, gradient = self._energy.with_gradient(place)
            if not value < before + 1e3:  # The model does not exist here, or the path has diverged.
                return 0.0
            momentum = momentum - step / 2 * gradient
            if seen is not None and value < before + 3:
                seen.append((place, gradient))
        return self._settle(place, value, gradient, float(before - value - momentum @ momentum / 2))

    def cheap_move(self, surrogate: Surrogate) -> float:
        momentum, step, leaps = self._launch(self._step / 2)
        before = self._value + momentum @ momentum / 2
        place = self.place.copy()
        glide(surrogate, place, momentum, step, leaps, np.empty(len(place)))
        value = self._energy.value(place)
        return self._settle(place, value, None, float(before - value - momentum @ momentum / 2))

    def _launch(self, longest_step: float) -> tuple[Floats, float, int]:
        # A quarter turn of a round posterior forgets where it began. Varying it avoids resonance.
        duration = math.pi / 2 * self._rng.uniform(0.7, 1.3)
        leaps = min(math.ceil(duration / longest_step), _MOST_LEAPS)
        return self._rng.normal(size=len(self.place)), min(longest_step, duration / leaps), leaps

    def _settle(self, place: Floats, value: float, gradient: Floats | None, log_odds: float) -> float:
        chance = math.exp(min(log_odds, 0.0)) if math.isfinite(log_odds) else 0.0
        if self._rng.random() < chance:
            self.place, self._value, self._gradient = place, value, gradient
        return chance
