"""The tables of a Gymnasium toy-text environment."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from umaxent_bench.core.inputs import Sparse
from umaxent_bench.kernels.types import Floats

if TYPE_CHECKING:
    import gymnasium

# Gymnasium's wrappers that leave the moves and the starts as they are.
_HARMLESS = (
    *("Wrapper", "ObservationWrapper", "RewardWrapper", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker"),
    *("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering", "NormalizeReward"),
    *("TimeAwareObservation", "FrameStackObservation"),
)


def toy_text_tables(env: gymnasium.Env) -> tuple[Sparse, Floats]:
    """Return the transitions and the start. A state that ends an episode becomes absorbing."""
    from scipy import sparse

    inner = getattr(env, "unwrapped", env)
    if not (hasattr(inner, "P") and hasattr(inner, "initial_state_distrib")):
        raise ValueError("env must list its transitions and starts, as `P` and `initial_state_distrib`")
    if getattr(inner, "fickle_passenger", False):
        raise ValueError(
            "env has fickle_passenger=True, and its table `P` omits the passenger's changes of mind, so "
            "the model would be wrong; make it with fickle_passenger=False"
        )
    _refuse_changes_by_wrappers(env, inner)
    n_states = len(inner.P)
    n_actions = len(inner.P[0])
    outcomes = [(s, a, *outcome) for s in inner.P for a in inner.P[s] for outcome in inner.P[s][a]]
    ends = {successor for _, _, probability, successor, _, done in outcomes if done and probability > 0}
    entries = [(p, s * n_actions + a, successor) for s, a, p, successor, _, _ in outcomes if s not in ends]
    entries += [(1.0, s * n_actions + a, s) for s in ends for a in range(n_actions)]
    probabilities, pairs, successors = map(np.array, zip(*entries, strict=True))
    transitions = sparse.coo_array(
        (probabilities, (pairs, successors)), shape=(n_states * n_actions, n_states)
    )
    return transitions, inner.initial_state_distrib


def _refuse_changes_by_wrappers(env: gymnasium.Env, inner: gymnasium.Env) -> None:
    while env is not inner and hasattr(env, "env"):
        for method in ("step", "reset"):
            owner = next((kind for kind in type(env).__mro__ if method in vars(kind)), type(env))
            if owner.__name__ not in _HARMLESS or not owner.__module__.startswith("gym"):
                raise ValueError(
                    f"env is wrapped in {type(env).__name__}, which has its own {method}, and so may change "
                    "its actions, moves or starts in a way that its table `P` omits; pass env.unwrapped to "
                    "model it without"
                )
        env = env.env
