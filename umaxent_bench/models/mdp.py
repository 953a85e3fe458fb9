"""A Markov decision process whose reward is unknown."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..kernels.block_smoothing import Edges
from ..kernels.jit import Floats
from ..kernels.matching import feature_totals, linear_reward
from ..kernels.sparse import Rows, compress, identity, row_of_entry
from . import arrays, limits


@dataclass(frozen=True, init=False, eq=False, repr=False)
class MDP:
    """States, actions and features. The reward is `features @ weights`.

    Parameters
    ----------
    transitions
        A dense (S, A, S) array, or a SciPy sparse (S * A, S) array with row `s * A + a`.
    start
        (S,) distribution of the first state.
    features
        (S, K), (S, A, K), or None for one indicator per state.
    horizon
        The agent's deadline in steps. None, with a discount below 1, means no deadline.
    discount
        In (0, 1].
    """

    n_states: int
    n_actions: int
    n_features: int
    horizon: int | None
    discount: float
    _transitions: Rows
    _start: Floats
    _features: Rows
    _feature_shape: tuple[int, ...] | None
    _feature_names: Sequence[Any]
    _spread: Floats

    def __init__(
        self,
        transitions: Any,
        start: Any,
        features: Any = None,
        *,
        horizon: int | None,
        discount: float = 1.0,
    ) -> None:
        discount = arrays.positive_number("discount", discount)
        if discount > 1:
            raise ValueError(f"discount must be at most 1, not {discount}")
        if horizon is not None:
            horizon = arrays.whole_number("horizon", horizon)
            limits.check("horizon", horizon, limits.HORIZON)
        elif discount == 1:
            raise ValueError("with no horizon, discount must be below 1, or values are infinite")
        rows, n_states, n_actions = _transition_rows(transitions)
        limits.check("horizon * states * actions", (horizon or 1) * n_states * n_actions, limits.CELLS)
        first = arrays.vector("start", start, range(n_states), "states", fill=0)
        arrays.distributions(compress(first[None]), lambda _: "start")
        vars(self).update(
            n_states=n_states,
            n_actions=n_actions,
            horizon=horizon,
            discount=discount,
            _transitions=rows,
            _start=first / first.sum(),
            **_feature_fields(features, n_states, n_actions),
        )

    @classmethod
    def from_gymnasium(
        cls, env: Any, features: Any = None, *, horizon: int | None, discount: float = 1.0
    ) -> "MDP":
        """Read a Gymnasium toy-text environment. A state that ends an episode becomes absorbing."""
        from scipy import sparse

        inner = getattr(env, "unwrapped", env)
        if not (hasattr(inner, "P") and hasattr(inner, "initial_state_distrib")):
            raise ValueError("env must list its transitions and starts, as `P` and `initial_state_distrib`")
        n_states, n_actions = len(inner.P), len(inner.P[0])
        outcomes = [(s, a, *outcome) for s in inner.P for a in inner.P[s] for outcome in inner.P[s][a]]
        ends = {successor for _, _, chance, successor, _, done in outcomes if done and chance > 0}
        entries = [
            (p, s * n_actions + a, successor) for s, a, p, successor, _, _ in outcomes if s not in ends
        ]
        entries += [(1.0, s * n_actions + a, s) for s in ends for a in range(n_actions)]
        chances, pairs, successors = map(np.array, zip(*entries, strict=True))
        transitions = sparse.coo_array((chances, (pairs, successors)), shape=(n_states * n_actions, n_states))
        return cls(transitions, inner.initial_state_distrib, features, horizon=horizon, discount=discount)

    @property
    def transitions(self) -> Any:
        """A copy of the transitions, as a SciPy sparse (S * A, S) array."""
        return arrays.to_scipy(self._transitions, self.n_states)

    @property
    def start(self) -> Floats:
        """A copy of the (S,) start distribution."""
        return self._start.copy()

    @property
    def features(self) -> Floats | None:
        """A dense copy of the features, or None for one indicator per state."""
        if self._feature_shape is None:
            return None
        dense: Floats = arrays.to_scipy(self._features, self.n_features).toarray()
        return dense.reshape(self._feature_shape)

    def __repr__(self) -> str:
        return (
            f"MDP({self.n_states} states, {self.n_actions} actions, {self.n_features} features, "
            f"horizon={self.horizon}, discount={self.discount})"
        )

    def _per_feature(self, name: str, values: Any) -> Floats:
        return arrays.vector(name, values, self._feature_names, "features")

    def _reward(self, weights: Floats) -> Floats:
        return linear_reward(self._features, weights, self.n_states, self.n_actions)

    def _feature_totals(self, mass: Floats) -> Floats:
        return feature_totals(self._features, mass, self.n_features)

    @cached_property
    def _edges(self) -> Edges:
        sources = row_of_entry(self._transitions) // self.n_actions
        pairs, of_entry = np.unique(sources * self.n_states + self._transitions.columns, return_inverse=True)
        sources, targets = np.divmod(pairs, self.n_states)
        order = np.argsort(targets, kind="stable")
        states = np.arange(self.n_states + 1)
        return Edges(
            np.searchsorted(sources, states).astype(np.uint64),
            targets.astype(np.uint32),
            np.searchsorted(targets[order], states).astype(np.uint64),
            order.astype(np.uint32),
            sources[order].astype(np.uint32),
            of_entry.astype(np.uint32),
        )


def require_mdp(mdp: object) -> None:
    if not isinstance(mdp, MDP):
        raise ValueError(f"mdp must be an MDP, not {type(mdp).__name__}")


def _transition_rows(transitions: Any) -> tuple[Rows, int, int]:
    hint = ""
    if arrays.is_sparse(transitions):
        rows = arrays.sparse_rows("transitions", transitions)
        pairs, n_states = transitions.shape
        if not pairs or not n_states or pairs % n_states:
            raise ValueError(f"sparse transitions must have shape (S * A, S), not {transitions.shape}")
        n_actions = pairs // n_states
    else:
        dense = arrays.floats("transitions", transitions, {3: "(S, A, S)"})
        n_states, n_actions, successors = dense.shape
        if n_states != successors:
            hint = ". For (A, S, S), pass its transpose(1, 0, 2)" if n_actions == successors else ""
            raise ValueError(f"transitions must have shape (S, A, S), not {dense.shape}{hint}")
        if arrays.sums_to_one(dense, axis=0):
            hint = ". It sums to 1 along its first axis, so pass its transpose"
        rows = compress(dense.reshape(-1, n_states))
    arrays.distributions(
        rows,
        lambda row: f"transitions row for state {row // n_actions}, action {row % n_actions}",
        lambda: hint,
    )
    return rows, n_states, n_actions


def _feature_fields(features: Any, n_states: int, n_actions: int) -> dict[str, Any]:
    names: Sequence[Any] = range(n_states)
    rows, spread, shape = identity(n_states), np.ones(n_states), None
    if features is not None:
        labelled = arrays.is_pandas(features)
        if labelled:
            features = arrays.aligned("features", features, range(n_states), "states")
        dense = arrays.require_finite(
            "features", arrays.floats("features", features, {2: "(S, K)", 3: "(S, A, K)"})
        )
        shape = dense.shape
        if shape[:-1] not in ((n_states,), (n_states, n_actions)):
            raise ValueError(
                f"features must have shape ({n_states}, K) or ({n_states}, {n_actions}, K), not {shape}"
            )
        names = features.columns.tolist() if labelled else range(shape[-1])
        flat = dense.reshape(-1, shape[-1])
        rows, spread = compress(flat), np.ptp(flat, axis=0)
        spread = np.where(spread > 0, spread, np.maximum(np.abs(flat[0]), 1.0))
    return {
        "n_features": len(names),
        "_features": rows,
        "_feature_shape": shape,
        "_feature_names": names,
        "_spread": spread,
    }
