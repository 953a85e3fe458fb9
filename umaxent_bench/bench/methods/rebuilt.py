"""For methods that fit a problem under other features, or another discount."""

from __future__ import annotations

import numpy as np

import umaxent_bench as ub
from umaxent_bench import MDP, IRLFit
from umaxent_bench.agents.model.features import read_features
from umaxent_bench.agents.model.mdp import changed
from umaxent_bench.core import arrays
from umaxent_bench.core.inputs import Document, Matrix
from umaxent_bench.kernels.types import Floats

from .contract import IRLProblem


def rebuilt(mdp: MDP, **changes: object) -> MDP:
    """Return the MDP with some of its constructor's arguments changed."""
    names = "transitions", "start", "features", "horizon", "discount", "available", "terminal"
    arguments: Document = {name: changes[name] if name in changes else getattr(mdp, name) for name in names}
    return ub.MDP(**arguments)


def with_features(mdp: MDP, features: Matrix | None) -> MDP:
    return changed(mdp, feature_table=read_features(features, mdp.n_states, mdp.n_actions))


def with_discount(mdp: MDP, discount: float) -> MDP:
    """A discount below 1 suits every MDP, which then keeps what it has worked out about its moves."""
    return changed(mdp, discount=float(discount)) if 0 <= discount < 1 else rebuilt(mdp, discount=discount)


def fitted(problem: IRLProblem, mdp: MDP, **options: object) -> IRLFit:
    """Fit the problem's data in this MDP."""
    arguments: Document = {"actions": problem.actions, "prior_std": problem.prior_std} | options
    return ub.fit_irl(mdp, problem.observations, problem.channel, **arguments)


class FeatureRows:
    """Features in any of their forms, as dense rows: one for each state, or each state and action."""

    def __init__(self, mdp: MDP) -> None:
        features = mdp.features
        self.own = self.of(np.eye(mdp.n_states) if features is None else features)
        self._shape = (-1,) if len(self.own) == mdp.n_states else (-1, mdp.n_actions)

    def of(self, features: Matrix | None) -> Floats:
        if features is None:
            return self.own
        dense = np.asarray(features.toarray() if arrays.is_sparse(features) else features, float)
        return dense.reshape(-1, dense.shape[-1])

    def shaped(self, values: Floats) -> Floats:
        """From a leading axis of rows to (S, ...) or (S, A, ...)."""
        return values.reshape(*self._shape, *values.shape[1:])
