"""Simulated counts, for `fit_maxent`."""

from functools import partial

import numpy as np
from scipy.special import softmax

import umaxent_bench as ub

from .cases import CONTAMINATED, Case, Draw, drawn_effects

_ELEMENTS, _MISREAD = 20, 0.4
_MANY_ELEMENTS, _WIDE_EFFECTS = 200, 4.0


def program(draw: Draw) -> Case:
    """Three normal features, and a channel that misreads. The wrong model omits a fourth feature."""
    rng = draw.truth_rng()
    features, weights = rng.normal(size=(_ELEMENTS, 3)), rng.normal(size=3)
    confusions = rng.dirichlet(np.ones(_ELEMENTS), _ELEMENTS)
    channel = (1 - _MISREAD) * np.eye(_ELEMENTS) + _MISREAD * confusions
    omitted = rng.normal(size=_ELEMENTS) * (draw.condition == "wrong")
    symbols = softmax(features @ weights + omitted) @ channel
    counts = draw.data_rng().multinomial(draw.n, symbols)
    if draw.condition == "contaminated":
        counts[symbols.argmin()] += CONTAMINATED
    fit = partial(ub.fit_maxent, features, counts, channel, prior_std=1.0)
    return Case(data=counts, fit=fit, truth=weights, true_weights=weights)


def sparse_counts(draw: Draw) -> Case:
    """Each element has a large effect of its own, so most are never counted."""
    rng = draw.truth_rng()
    features, weights = rng.normal(size=(_MANY_ELEMENTS, 3)), rng.normal(size=3)
    effects = drawn_effects(draw, _WIDE_EFFECTS, _MANY_ELEMENTS)
    counts = draw.data_rng().multinomial(draw.n, softmax(features @ weights + effects))
    fit = partial(ub.fit_maxent, features, counts, prior_std=1.0, terms={"own": ub.Effects("element")})
    return Case(data=counts, fit=fit, truth=weights, true_scale=_WIDE_EFFECTS)
