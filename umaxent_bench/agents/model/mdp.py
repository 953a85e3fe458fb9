"""A Markov decision process whose reward is unknown."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.caching import cached
from umaxent_bench.core.inputs import Labels, Matrix, Sparse
from umaxent_bench.core.labels import order_of
from umaxent_bench.core.probabilities import Layout, read_start
from umaxent_bench.estimation.model.unknown import Learnable, LearnedTable, TableValues, bound
from umaxent_bench.kernels.sparse import Rows, row_of_entry, same_pattern
from umaxent_bench.kernels.types import Floats, Integers, Mask

from ..kernels.matching import linear_reward
from .features import Features, read_features
from .moves import read_action_mask, read_ends, read_transitions
from .pattern import Pattern
from .toy_text import toy_text_tables

if TYPE_CHECKING:
    import gymnasium
    from scipy import sparse


@dataclass(frozen=True, init=False, eq=False, repr=False)
class MDP(arrays.Portable):
    """States, actions and features. The reward is `features @ weights`.

    Parameters
    ----------
    transitions
        A dense (S, A, S) array; a SciPy sparse (S * A, S) array with row `s * A + a`; or a list of
        sparse (S, S) arrays, one for each action. An `Unknown` or `Parametric` is learned by a fit.
    start
        (S,) distribution of the first state, or an `Unknown` or `Parametric`.
    features
        (S, K) or (S, A, K); sparse or a DataFrame, (S, K) or (S * A, K), whose columns name the
        weights; or None for one indicator per state.
    horizon
        The agent's deadline in steps. None means no deadline, and needs `terminal` or a discount below 1.
    discount
        From 0, for an agent that ignores the future, to 1.
    available
        (S, A) booleans. An unavailable action is never taken, and its transitions may be all zero.
    terminal
        The states at which an episode ends, by number or as (S,) booleans. Such a state's reward, the
        mean over its actions, is collected once. The agent then stays there, whatever its transitions.

    Attributes
    ----------
    n_states, n_actions, n_features : int
        S, A and K.

    Examples
    --------
    Wait in state 0, or leave for state 1, where the episode ends:

    >>> moves = [[[1, 0], [0, 1]], [[0, 0], [0, 0]]]
    >>> mdp = ub.MDP(moves, [1, 0], [[1], [0]], horizon=None, terminal=[1])
    >>> ub.soft_policy(mdp, [-1.0])[0].round(2)
    array([0.37, 0.63])
    """

    n_states: int
    n_actions: int
    horizon: int | None
    discount: float
    # The rest is internal, in the form that kernels take. Every layer may read it, and none may write to
    # it. A learned table holds its guess.
    transition_rows: Rows  # Row s * A + a.
    transition_layout: Layout  # In which they were given.
    pattern: Pattern
    start_rows: Rows  # One row.
    action_mask: Floats  # (S, A), to add to a reward: -inf for an unavailable action, or else 0.
    ends: Mask | None  # (S,), the terminal states, if there are any
    feature_table: Features
    learned_tables: Mapping[str, LearnedTable]  # The fields that are to be learned.
    cells: Integers | None  # (S, 2), each original state's row and column, if it is a grid's.
    copies: int  # Of each original state: 1, or A + 1 for an agent that remembers its last action.

    def __init__(
        self,
        transitions: Learnable,
        start: Learnable,
        features: Matrix | None = None,
        *,
        horizon: int | None,
        discount: float = 1.0,
        available: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
    ) -> None:
        if isinstance(discount, bool) or not (isinstance(discount, numbers.Real) and float(discount) >= 0):
            raise ValueError(f"discount must be a number from 0 to 1, not {discount!r}")
        if discount > 1:
            raise ValueError(f"discount must be at most 1, not {discount}")
        if horizon is not None:
            horizon = arrays.whole_number("horizon", horizon)
            limits.check("horizon", horizon, limits.HORIZON)
        moves, layout, learned_moves = bound(
            "transitions", transitions, partial(read_transitions, available, terminal)
        )
        n_states, n_actions, _ = layout.shape
        limits.check("horizon * states * actions", (horizon or 1) * n_states * n_actions, limits.CELLS)
        ends = read_ends(terminal, n_states)
        if horizon is None and discount == 1 and not ends.any():
            raise ValueError(
                "with no horizon, discount must be below 1, or values are infinite. For episodes that end, "
                "list the end states in terminal="
            )
        action_mask = read_action_mask(available, ends, n_actions)
        if (
            learned_moves
        ):  # A Parametric is read again at each evaluation, by when the caller's arrays may differ.
            read = partial(read_transitions, action_mask == 0, ends if ends.any() else None)
            learned_moves = replace(learned_moves, read=read, ignored=ends.repeat(n_actions))
        first, _, learned_start = bound("start", start, partial(read_start, n_states))
        learned_tables = {"transition_rows": learned_moves, "start_rows": learned_start}
        vars(self).update(
            n_states=n_states,
            n_actions=n_actions,
            horizon=horizon,
            discount=float(discount),
            transition_rows=moves,
            transition_layout=layout,
            pattern=Pattern(moves, n_states),
            start_rows=first,
            action_mask=action_mask,
            ends=ends if ends.any() else None,
            cells=None,
            copies=1,
            feature_table=read_features(features, n_states, n_actions),
            learned_tables={
                field: learned_table for field, learned_table in learned_tables.items() if learned_table
            },
        )
        if horizon is None and discount == 1:
            self._refuse_traps()

    @classmethod
    def from_gymnasium(
        cls, env: gymnasium.Env, features: Matrix | None = None, *, horizon: int | None, discount: float = 1.0
    ) -> MDP:
        """Read a Gymnasium toy-text environment. A state that ends an episode becomes absorbing.

        Parameters
        ----------
        env : gymnasium.Env
            It must list its transitions in `P`.
        features
            As for `MDP`.
        horizon : int or None
            As for `MDP`.
        discount : float
            As for `MDP`.

        Returns
        -------
        MDP
            An environment whose table omits some of its behaviour is refused.

        Examples
        --------
        >>> import gymnasium
        >>> ub.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"), horizon=20).n_states
        16
        """
        return cls(*toy_text_tables(env), features, horizon=horizon, discount=discount)

    @property
    def n_original_states(self) -> int:
        return self.n_states // self.copies

    @property
    def n_features(self) -> int:
        return len(self.feature_table.names)

    @property
    def transitions(self) -> sparse.csr_array:
        """A copy of the transitions, or of their guess, as a SciPy sparse (S * A, S) array."""
        return arrays.to_scipy(self.transition_rows, self.n_states)

    @property
    def start(self) -> Floats:
        """A copy of the (S,) start distribution, or of its guess."""
        return self.start_vector.copy()

    @property
    def features(self) -> Floats | Sparse | None:
        """A copy of the features, sparse if they came so; or None for one indicator per state."""
        features = self.feature_table
        return None if features.layout is None else features.layout.present(features.rows)

    @property
    def available(self) -> Mask:
        """(S, A) booleans: the actions that each state allows."""
        return np.asarray(self.action_mask == 0)

    @property
    def terminal(self) -> Integers:
        """The numbers of the states at which an episode ends."""
        return np.flatnonzero(False if self.ends is None else self.ends)

    def __repr__(self) -> str:
        ends = "" if self.ends is None else f", {self.ends.sum()} terminal"
        return (
            f"MDP({self.n_states} states, {self.n_actions} actions, {self.n_features} features, "
            f"horizon={self.horizon}, discount={self.discount}{ends})"
        )

    @cached
    def start_vector(self) -> Floats:
        start = np.zeros(self.n_states)
        start[self.start_rows.columns] = self.start_rows.values
        return start

    @cached
    def discounts(self) -> Floats:
        """The weight of each step up to the horizon.

        :meta private:
        """
        return self.discount ** np.arange(float(self.horizon or 1))

    @cached
    def moves_to_an_end(self) -> Floats:
        """(S,), the fewest; infinite where no terminal state can be reached.

        :meta private:
        """
        assert self.ends is not None
        return self.pattern.moves_needed(self._usable_entries(), self.ends, backwards=True)

    def _usable_entries(self) -> Mask:
        return np.asarray(self.action_mask.ravel()[row_of_entry(self.transition_rows)] == 0)

    def _refuse_traps(self) -> None:
        reached = self.pattern.moves_needed(self._usable_entries(), self.start_vector > 0, backwards=False)
        trapped = np.isfinite(reached) & np.isinf(self.moves_to_an_end)
        if trapped.any():
            raise ValueError(
                f"terminal: the agent can be in state {trapped.argmax()}, from which it can never reach a "
                "terminal state. Add that state to terminal, keep the start and the available actions out "
                "of it, or give a horizon or a discount below 1"
            )


_FIELDS = [field.name for field in fields(MDP)]


def changed(mdp: MDP, **changes: object) -> MDP:
    """Return a new MDP with other values for some internal fields, which are trusted."""
    moves = changes.get("transition_rows")
    if isinstance(moves, Rows) and not same_pattern(moves, mdp.transition_rows):
        changes["pattern"] = Pattern(moves, mdp.n_states)
    new = object.__new__(MDP)
    vars(new).update({name: getattr(mdp, name) for name in _FIELDS}, **changes)
    return new


def filled(mdp: MDP, tables: TableValues) -> MDP:
    """Return a plain MDP, with these values for its learned tables."""
    if not mdp.learned_tables:
        return mdp
    return changed(
        mdp,
        learned_tables={},
        **{field: tables[learned_table] for field, learned_table in mdp.learned_tables.items()},
    )


def with_features_as(mdp: MDP, names: Labels, name: str, other: str) -> MDP:
    """Return the MDP with its features in the order of `names`, which are those of `other`."""
    order = order_of(mdp.feature_table.names, names, name, other)
    return mdp if order is None else changed(mdp, feature_table=mdp.feature_table.picked(order))


def checked_mdp(mdp: object, name: str = "mdp") -> MDP:
    if not isinstance(mdp, MDP):
        raise ValueError(f"{name} must be an MDP, not {type(mdp).__name__}")
    return mdp


def reward_from(mdp: MDP, weights: Floats) -> Floats:
    """Return the (S, A) linear reward, which is finite even for an unavailable action."""
    return linear_reward(mdp.feature_table.rows, weights, np.zeros(mdp.action_mask.shape))


def read_reward(mdp: MDP, reward: ArrayLike, name: str = "reward") -> Floats:
    """Return an (S, A) table, from one of that shape or (S,)."""
    shape = mdp.n_states, mdp.n_actions
    if arrays.is_pandas(reward):
        reward = arrays.aligned(name, reward, range(shape[0]), "states")
        if np.ndim(reward) == 2:
            reward = arrays.aligned(name, reward, range(shape[1]), "actions", axis=1)
    table = arrays.require_finite(name, arrays.floats(name, reward, {1: "(S,)", 2: "(S, A)"}))
    if table.shape not in (shape, shape[:1]):
        raise ValueError(f"{name} must have shape {shape[:1]} or {shape}, not {table.shape}")
    return table if table.ndim == 2 else table[:, None].repeat(shape[1], axis=1)
