"""Hamiltonian Monte Carlo, for an energy that is nearly |z|² / 2.

Neal (2011) describes the sampler, and Rasmussen (2003) the use of a Gaussian process as its surrogate.

Gradients are the expensive part. So where a surrogate learned in the warm-up is close enough, paths follow
that, and the true energy only accepts or refuses their ends. Either kind of move leaves the posterior exact.
Such paths seldom reach a long tail, so each draw also makes the proposals of redraws.py.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.surrogate import WIDTH, Surrogate, leapfrog
from umaxent_bench.kernels.types import Floats
from umaxent_bench.kernels.vectors import dot

from .redraws import Redraw
from .surrogate import fitted_pulls, surrogate_of

_ACCEPTANCE = 0.85
_MOST_LEAPFROG_STEPS = 64
_MOST_DIMENSIONS = 64
_SURROGATE_STEP = 0.3
_QUARTER_TURN = math.pi / 2  # After this time, a trajectory on a standard normal is independent of its start.
# Most posteriors are a little wider than their Hessian says, and a longer trajectory on the surrogate costs
# next to nothing.
_SURROGATE_DURATION = 1.15 * _QUARTER_TURN
_STAYING = 0.1  # Each draw makes enough moves that all are rejected with only this probability.
# Below this acceptance rate, exact moves do more for their cost than moves on the surrogate.
_LEAST_PROBABILITY, _MOST_MOVES = 0.15, 4
_ROUND = 8  # The fewest gradients between two fits of the surrogate.
# One draw in so many makes an exact move, to reach regions that the surrogate has never seen.
_EXACT_EVERY = 100
# A distant proposal whose acceptance probability exceeds this shows that the posterior has a long tail.
_TAIL_PROBABILITY = 1e-3
# Once a tail has shown, each draw makes `_REDRAWS` independent proposals. If the early draws show none, only
# one draw in `_REDRAWS` makes one.
_EARLY_DRAWS, _REDRAWS = 200, 8


class Energy(NamedTuple):
    """Minus the log posterior. It is infinite where the model does not exist."""

    value: Callable[[Floats], float]
    with_gradient: Callable[[Floats], tuple[float, Floats]]


def run_chain(
    energy: Energy, size: int, kept: int, n: int, rng: np.random.Generator, redraws: Sequence[Redraw] = ()
) -> Floats:
    """Warm up, and then draw the first `kept` coordinates."""
    chain = _Chain(energy, size, rng, redraws)
    surrogate, probability = _learn(chain, n) if size <= _MOST_DIMENSIONS else (None, 0.0)
    places = np.empty((n, kept))
    if surrogate is None or probability < _LEAST_PROBABILITY:
        chain.tune(min(max(n // 2, 40), 500))
        for number in range(n):
            chain.exact_move(chain.step)
            chain.redraw(number)
            places[number] = chain.place[:kept]
        return places
    moves = min(math.log(_STAYING) / math.log(max(1 - probability, _STAYING)), _MOST_MOVES)
    for number in range(n):
        for _ in range(int(moves * (number + 1)) - int(moves * number)):
            chain.surrogate_move(surrogate)
        if number % _EXACT_EVERY == _EXACT_EVERY // 2:
            chain.exact_move(_SURROGATE_STEP)
        chain.redraw(number)
        places[number] = chain.place[:kept]
    return places


def _learn(chain: "_Chain", n: int) -> tuple[Surrogate, float]:
    """Take the gradient wherever the surrogate leads, and refit it. Return it, and its acceptance rate.

    The more draws are wanted, the more a good one is worth.
    """
    pulls = np.empty((0, len(chain.place)))
    surrogate = surrogate_of(pulls, pulls)
    seen = [(chain.place, np.zeros(len(chain.place)))]
    spent = 0
    while True:
        moves = max(_ROUND, spent // 2)
        probability = sum(chain.surrogate_move(surrogate, seen) for _ in range(moves)) / moves
        spent += moves
        points, gradients = map(np.array, zip(*seen, strict=True))
        # A low acceptance rate means steep edges in the posterior, which only a fit with a larger nugget can
        # smooth over.
        nugget = max(0.03 * (1 - probability) ** 2, 1e-4)
        pulls = fitted_pulls(points, gradients, pulls, nugget, steps=min(max(spent // 2, 8), 60))
        surrogate = surrogate_of(points, pulls)
        if (1 - probability) * n < _ROUND or spent >= min(max(n // 4, 48), 200):
            return surrogate, probability


class _Chain:
    """Each move returns the probability with which it was accepted."""

    def __init__(
        self, energy: Energy, size: int, rng: np.random.Generator, redraws: Sequence[Redraw]
    ) -> None:
        self._redraws = list(redraws)
        self._has_a_tail = False
        self._energy = energy
        self._rng = rng
        self.step = size**-0.25  # This is the leapfrog step of an exact move.
        self.place = np.zeros(size)
        self._gradient: Floats | None
        self._value, self._gradient = energy.with_gradient(self.place)
        self._ceiling = self._value + size + 6  # The posterior has next to no mass above this energy.
        self._forces = np.empty((size, WIDTH))

    def tune(self, moves: int) -> None:
        for number in range(moves):
            excess = self.exact_move(self.step) - _ACCEPTANCE
            self.step = min(self.step * math.exp(2 * excess / math.sqrt(number + 4)), 1.5)

    def exact_move(self, longest_step: float) -> float:
        momentum, step, n_steps = self._launch(longest_step, _QUARTER_TURN)
        before = self._value + momentum @ momentum / 2
        if self._gradient is None:
            self._gradient = self._energy.with_gradient(self.place)[1]
        place, value, gradient = self.place, self._value, self._gradient
        for _ in range(n_steps):
            momentum = momentum - step / 2 * gradient
            place = place + step * momentum
            value, gradient = self._energy.with_gradient(place)
            if not value < before + 1e3:  # The model does not exist here, or the path has diverged.
                return 0.0
            momentum = momentum - step / 2 * gradient
        return self._settle(place, value, gradient, float(before - value - momentum @ momentum / 2))

    def surrogate_move(self, surrogate: Surrogate, seen: list[tuple[Floats, Floats]] | None = None) -> float:
        """`seen` gains the path's end, with its gradient."""
        momentum, step, n_steps = self._launch(_SURROGATE_STEP, _SURROGATE_DURATION)
        before = self._value + dot(momentum, momentum) / 2
        place = self.place.copy()
        leapfrog(surrogate, place, momentum, step, n_steps, self._forces)
        if seen is None:
            value, gradient = self._energy.value(place), None
        else:
            value, gradient = self._energy.with_gradient(place)
            if value < self._ceiling:
                seen.append((place, gradient))
        return self._settle(place, value, gradient, before - value - dot(momentum, momentum) / 2)

    def redraw(self, number: int) -> None:
        """Make the proposals for the draw of this number: many if one has shown a tail, and else few."""
        is_due = number < _EARLY_DRAWS or number % _REDRAWS == 0
        for _ in range(_REDRAWS if self._has_a_tail else is_due and bool(self._redraws)):
            which = int(self._rng.integers(len(self._redraws)))
            redraw = self._redraws[which]
            place, log_ratio = redraw.propose(self.place, self._rng)
            value = self._energy.value(place)
            if self._settle(place, value, None, self._value - value + log_ratio) > _TAIL_PROBABILITY:
                self._has_a_tail |= redraw.is_in_the_tail(place)
                if redraw.is_too_narrow_for(place):
                    self._redraws[which] = redraw.in_full()

    def _launch(self, longest_step: float, duration: float) -> tuple[Floats, float, int]:
        duration *= 0.7 + 0.6 * self._rng.random()  # Varying it avoids resonance.
        n_steps = min(math.ceil(duration / longest_step), _MOST_LEAPFROG_STEPS)
        return self._rng.standard_normal(len(self.place)), min(longest_step, duration / n_steps), n_steps

    def _settle(self, place: Floats, value: float, gradient: Floats | None, log_odds: float) -> float:
        probability = math.exp(min(log_odds, 0.0)) if math.isfinite(log_odds) else 0.0
        if self._rng.random() < probability:
            self.place, self._value, self._gradient = place, value, gradient
        return probability
