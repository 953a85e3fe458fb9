"""Whatever is passed gives the right answer or a ValueError, never a crash."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import umaxent_bench as ub
from tests.oracles import random_model
from tests.support import mdp_of

STEP = st.tuples(st.sampled_from([-1, -1, 0, 0, 0, 1, 1, 2, -2]), st.sampled_from([-1, -1, -1, 0, 0, 1, 2]))


@settings(max_examples=150, suppress_health_check=[HealthCheck.too_slow])
@given(st.integers(0, 99), *[st.integers(1, 3)] * 4, st.lists(st.lists(STEP, max_size=3), max_size=2))
def test_arbitrary_tracks(seed, states, actions, symbols, horizon, tracks):
    model, weights = random_model(seed, states, actions, 2, symbols, horizon), np.array([0.5, -1])
    seen, taken = ([[step[part] for step in track] for track in tracks] for part in (0, 1))
    steps = [step for track in tracks for step in track]
    valid = (
        any(step != (-1, -1) for step in steps)
        and all(-1 <= symbol < symbols and action < actions for symbol, action in steps)
        and max(map(len, tracks)) <= horizon
    )
    with np.errstate(invalid="ignore"):
        expected = model.infer(weights, seen, taken)[0] if valid else -np.inf
    if expected > -np.inf:
        assert ub.log_likelihood(mdp_of(model), weights, seen, model.channel, actions=taken) == pytest.approx(
            expected, abs=1e-11
        )
    else:
        with pytest.raises(ValueError, match=r"observations|actions"):
            ub.log_likelihood(mdp_of(model), weights, seen, model.channel, actions=taken)
