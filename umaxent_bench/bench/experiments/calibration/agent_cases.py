"""Simulated tracks on small maps, for `fit_irl` and `fit_mixture`."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

import umaxent_bench as ub
from umaxent_bench.agents.grids import Grid
from umaxent_bench.kernels.types import Floats, Integers

from .cases import CONTAMINATED, AnyFit, Case, Draw, drawn_effects, mixture_rows, nearest_kinds, seed_from

_SIDE, _STEPS, _SLIP = 6, 12, 0.1
_SHARES = 0.7, 0.3
_SWITCHES = np.array([[0.93, 0.07], [0.15, 0.85]])
_EFFECT_STD = 0.5


@cache
def _square() -> Grid:
    return ub.grid(["." * _SIDE] * _SIDE, slip=_SLIP)


def _tracks(
    draw: Draw, mdp: ub.MDP, blur: Floats, rewards: Sequence[Floats], shares: Sequence[float]
) -> Integers:
    """Each track follows one of the (S,) rewards. A contaminated one follows the opposite of the first."""
    rng = draw.data_rng()
    odd = CONTAMINATED * (draw.condition == "contaminated")
    counts = [*rng.multinomial(draw.n - odd, shares), odd]
    of_kinds = [
        ub.simulate(mdp, None, int(count), blur, reward=reward, seed=seed_from(rng)).observations
        for reward, count in zip([*rewards, -rewards[0]], counts, strict=True)
        if count
    ]
    return rng.permutation(np.concatenate(of_kinds))


def _one_kind(draw: Draw, area: Grid, std: float, sigma: float) -> tuple[ub.MDP, Floats, Integers]:
    """Return an MDP with three normal features, weights drawn with this `std`, and blurred tracks.

    Under the wrong model, three tracks in ten are of a second agent with weights of its own.
    """
    rng = draw.truth_rng()
    features, weights = rng.normal(size=(area.n_states, 3)), rng.normal(scale=std, size=(2, 3))
    mdp = area.mdp(features, horizon=_STEPS)
    shares = _SHARES if draw.condition == "wrong" else (1.0, 0.0)
    return mdp, weights[0], _tracks(draw, mdp, area.blur(sigma), list(weights @ features.T), shares)


def noisy_irl(draw: Draw) -> Case:
    """Sharp agents under a wide blur, for whom the likelihood may have several peaks."""
    mdp, weights, tracks = _one_kind(draw, _square(), std=3.0, sigma=2.0)
    fit = partial(ub.fit_irl, mdp, tracks, _square().blur(2.0), prior_std=3.0)
    return Case(data=tracks, fit=fit, truth=weights, true_weights=weights)


def learned_sensor(draw: Draw) -> Case:
    """Two weights are watched, and the log of the blur's width."""
    area, sigma = _square(), 0.7
    mdp, weights, tracks = _one_kind(draw, area, std=1.0, sigma=sigma)
    blur = ub.Parametric(lambda x: area.blur(np.exp(x[0])), [0.0], prior_std=1.0)
    return Case(
        data=tracks,
        fit=partial(ub.fit_irl, mdp, tracks, blur, prior_std=1.0),
        truth=np.append(weights[:2], np.log(sigma)),
        rows_in=lambda _: [0, 1, 3],
        true_weights=weights,
    )


def posterior_draws(draw: Draw) -> Case:
    mdp, weights, tracks = _one_kind(draw, _square(), std=3.0, sigma=1.0)
    fit = partial(ub.fit_irl, mdp, tracks, _square().blur(1.0), prior_std=3.0)
    return Case(data=tracks, fit=fit, truth=weights, true_weights=weights, by_draws=True)


def mixture(draw: Draw) -> Case:
    """Two kinds of agent. The wrong model omits a feature that both heed."""
    area, rng = _square(), draw.truth_rng()
    features, weights = rng.normal(size=(area.n_states, 3)), rng.normal(size=(2, 3))
    omitted = rng.normal(scale=_EFFECT_STD, size=area.n_states) * (draw.condition == "wrong")
    mdp, blur = area.mdp(features, horizon=_STEPS), area.blur(0.7)
    tracks = _tracks(draw, mdp, blur, list(weights @ features.T + omitted), _SHARES)
    return Case(
        data=tracks,
        fit=partial(ub.fit_mixture, mdp, tracks, blur, kinds=2, prior_std=1.0),
        truth=np.append(weights[:, 0], _SHARES[0]),
        rows_in=partial(mixture_rows, true_weights=weights),
        true_weights=weights,
    )


def switching(draw: Draw) -> Case:
    """Two goals that switch along a track. The wrong model omits a feature that both heed."""
    area, rng = _square(), draw.truth_rng()
    features, weights = rng.normal(size=(area.n_states, 3)), rng.normal(size=(2, 3))
    omitted = rng.normal(scale=_EFFECT_STD, size=(area.n_states, 1)) * (draw.condition == "wrong")
    mdp, blur = area.mdp(features, horizon=None, discount=0.8), area.blur(0.7)
    true_mdp = area.mdp(np.hstack([features, omitted]), horizon=None, discount=0.8)
    true_weights, seed = np.column_stack([weights, [1, 1]]), seed_from(draw.data_rng())
    tracks = ub.simulate(
        true_mdp, true_weights, draw.n, blur, switches=_SWITCHES, shares=_SHARES, steps=2 * _STEPS, seed=seed
    ).observations

    def rows_in(fit: AnyFit) -> list[int]:
        """Watch the first weight of each kind, and the probability that the first becomes the second."""
        first, second = nearest_kinds(fit, weights)
        return [3 * first, 3 * second, weights.size + 2 * first + second]

    return Case(
        data=tracks,
        fit=partial(ub.fit_mixture, mdp, tracks, blur, kinds=2, switching=True, prior_std=1.0),
        truth=np.append(weights[:, 0], _SWITCHES[0, 1]),
        rows_in=rows_in,
        true_weights=weights,
    )


def state_effects(draw: Draw) -> Case:
    area, rng = _square(), draw.truth_rng()
    features, weights = rng.normal(size=(area.n_states, 3)), rng.normal(size=3)
    reward = features @ weights + drawn_effects(draw, _EFFECT_STD, area.n_states)
    mdp, blur = area.mdp(features, horizon=_STEPS), area.blur(0.7)
    tracks = _tracks(draw, mdp, blur, [reward], [1.0])
    fit = partial(ub.fit_irl, mdp, tracks, blur, prior_std=1.0, terms={"place": ub.Effects("state")})
    return Case(data=tracks, fit=fit, truth=weights, true_scale=_EFFECT_STD)
