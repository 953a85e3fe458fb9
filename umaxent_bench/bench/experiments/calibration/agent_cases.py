"""Simulated tracks on small maps, for `fit_irl` and `fit_mixture`."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

import umaxent_bench as ub
from umaxent_bench.agents.grids import Grid
from umaxent_bench.kernels.types import Floats, Integers

from .cases import CONTAMINATED, Case, Draw, drawn_effects, mixture_rows, seed_from

_SIDE, _STEPS, _SLIP = 6, 12, 0.1
_SHARES = 0.7, 0.3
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


def state_effects(draw: Draw) -> Case:
    area, rng = _square(), draw.truth_rng()
    features, weights = rng.normal(size=(area.n_states, 3)), rng.normal(size=3)
    reward = features @ weights + drawn_effects(draw, _EFFECT_STD, area.n_states)
    mdp, blur = area.mdp(features, horizon=_STEPS), area.blur(0.7)
    tracks = _tracks(draw, mdp, blur, [reward], [1.0])
    fit = partial(ub.fit_irl, mdp, tracks, blur, prior_std=1.0, terms={"place": ub.Effects("state")})
    return Case(data=tracks, fit=fit, truth=weights, true_scale=_EFFECT_STD)
