"""Maximum causal entropy IRL, from feature totals or from noisy trajectories."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..kernels.jit import Floats, interpreted
from ..kernels.matching import Matching
from ..kernels.optimise import QUASI_NEWTON, Solution, minimise, squarem
from ..kernels.planning import Plan
from ..models import arrays
from ..models.mdp import MDP, require_mdp
from ..models.tracks import Tracks, observed_tracks
from .estimation import Callback, Estimation, Settings, checked_settings, watched
from .fit import Fit
from .objectives import ExpectationMaximisation, Likelihood, match, matching
from .planning import plan_for, state_visits
from .smoothing import Smoother

MAX_ITER = 10_000


@dataclass(frozen=True)
class Variant:
    """Departures from the public estimators, which the suites' baselines need."""

    causal: bool = True
    leak: float = 0.0
    own_starts: bool = False


class _IRLEstimation(Estimation):
    def __init__(self, mdp: MDP, n: float, settings: Settings, variant: Variant) -> None:
        self.mdp, self.n, self.settings, self.variant = mdp, n, settings, variant
        self.spread, self.names = mdp._spread, mdp._feature_names

    def plan(self, weights: Floats) -> Plan:
        return plan_for(self.mdp, self.mdp._reward(weights), self.variant.causal)


class TargetEstimation(_IRLEstimation):
    maximises_likelihood = False

    def __init__(
        self,
        mdp: MDP,
        target: Floats,
        n: float,
        settings: Settings,
        variant: Variant,
        start: Floats | None = None,
    ) -> None:
        super().__init__(mdp, n, settings, variant)
        self._target, self._start = target, start

    def objective(self) -> Matching:
        return matching(self.mdp, self._target, self.settings.ridge, self.variant.causal, self._start)

    def solve(self, start: Floats, tol: float, max_iter: int, callback: Callback | None = None) -> Solution:
        return match(self.objective(), start, self.spread, tol, max_iter)

    def log_likelihood(self, weights: Floats) -> None:
        return None

    def predictions(self, weights: Floats) -> Floats:
        plan = self.plan(weights)
        return 2 * np.sqrt(state_visits(self.mdp, plan)[..., None] * plan.policy).ravel()


class TrackEstimation(_IRLEstimation):
    def __init__(self, mdp: MDP, tracks: Tracks, settings: Settings, variant: Variant) -> None:
        super().__init__(mdp, len(tracks), settings, variant)
        self.tracks, self.maximises_likelihood = tracks, settings.estimator == "likelihood"

    def smoother(self, padded: bool = False) -> Smoother:
        return Smoother(self.mdp, self.tracks, padded, self.variant.leak)

    def objective(self) -> Likelihood:
        return Likelihood(self.smoother(), self.settings.ridge)

    def solve(self, start: Floats, tol: float, max_iter: int, callback: Callback | None = None) -> Solution:
        if self.maximises_likelihood:
            objective = watched(self.objective(), callback)
            return interpreted(minimise)(objective, start, self.spread, QUASI_NEWTON, tol, max_iter)
        variant = self.variant
        em = ExpectationMaximisation(
            self.smoother(padded=True), self.settings.ridge, variant.causal, variant.own_starts
        )
        return interpreted(squarem)(watched(em, callback), start, self.spread, tol, max_iter)

    def log_likelihood(self, weights: Floats) -> float:
        return self.smoother().run(self.plan(weights))

    def predictions(self, weights: Floats) -> Floats:
        return self.smoother().step_logs(self.plan(weights))


@dataclass(frozen=True, eq=False, repr=False)
class IRLFit(Fit):
    """What `fit_irl` and `match_features` return."""

    _estimation: _IRLEstimation

    @cached_property
    def reward(self) -> Floats:
        """The (S, A) fitted reward."""
        reward: Floats = arrays.read_only(self._estimation.mdp._reward(self.weights.copy()))
        return reward

    @cached_property
    def policy(self) -> Floats:
        """The fitted soft policy: (T, S, A), or (S, A) with no horizon."""
        steps = self._plan.policy
        policy: Floats = arrays.read_only(steps.view() if self._estimation.mdp.horizon else steps[0])
        return policy

    def posterior(self, trajectory: int) -> Floats:
        """Return the (steps, S) chance of each state along one trajectory, given all its steps."""
        estimation = self._estimation
        if not isinstance(estimation, TrackEstimation):
            raise ValueError("a posterior needs trajectories, and match_features has none")
        if arrays.whole_number("trajectory", trajectory, least=0) >= len(estimation.tracks):
            raise ValueError(
                f"trajectory is {trajectory}, but they are numbered 0 to {len(estimation.tracks) - 1}"
            )
        return self._smoother.posterior(self._plan, int(trajectory))

    @cached_property
    def _smoother(self) -> Smoother:
        assert isinstance(self._estimation, TrackEstimation)
        return self._estimation.smoother()

    @cached_property
    def _plan(self) -> Plan:
        return self._estimation.plan(self.weights.copy())


def fit_irl(
    mdp: MDP,
    observations: Any,
    channel: Any = None,
    *,
    actions: Any = None,
    prior_std: float | None,
    estimator: str = "likelihood",
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    callback: Callback | None = None,
) -> IRLFit:
    """Fit the reward of a soft-optimal agent to trajectories seen through a noisy sensor.

    Parameters
    ----------
    observations
        An (N, T) array of symbols, or a list of sequences of any lengths; -1 means that nothing
        was recorded. Or, with no channel, one (steps, S) array of log-likelihoods a trajectory.
    channel
        (S, Ω), dense or sparse: `channel[s, w]` is the chance of symbol `w` in state `s`.
        None means that states are seen exactly.
    actions
        The recorded actions, step for step with `observations`; -1 where there is none.
    prior_std
        Standard deviation of a Gaussian prior on each weight, or None for no prior.
    estimator
        "likelihood" maximises the likelihood. "em" is the paper's uMaxCausalEntIRL, which matches
        the posterior's expected features, and needs a horizon.
    tol, max_iter
        Stop when no entry of the residual exceeds `tol`, or after `max_iter` evaluations of it.
    callback
        Called as `callback(iterations, residual)` after each evaluation.
    """
    require_mdp(mdp)
    tracks = observed_tracks(mdp, observations, channel, actions)
    settings = checked_settings(len(tracks), prior_std, estimator, tol, max_iter)
    if estimator == "em" and mdp.horizon is None:
        raise ValueError("estimator='em' needs an MDP with a horizon; use estimator='likelihood'")
    return IRLFit._solving(TrackEstimation(mdp, tracks, settings, Variant()), callback)


def match_features(
    mdp: MDP, target: Any, n: float, *, prior_std: float | None, tol: float = 1e-6, max_iter: int = MAX_ITER
) -> IRLFit:
    """Find the weights whose soft policy has given feature totals: MaxCausalEntIRL.

    Minimises  start · V_0 - weights · target + |weights|² / (2 n prior_std²),  which is convex.

    Parameters
    ----------
    target
        (K,) mean over trajectories of the discounted sum of features.
    n
        The number of trajectories behind `target`, which sets the prior's strength.
    """
    require_mdp(mdp)
    if mdp.horizon is None:
        raise ValueError("match_features needs an MDP with a horizon; without one, use fit_irl")
    n = arrays.positive_number("n", n)
    settings = checked_settings(n, prior_std, "em", tol, max_iter)
    return IRLFit._solving(TargetEstimation(mdp, mdp._per_feature("target", target), n, settings, Variant()))


def log_likelihood(
    mdp: MDP, weights: Any, observations: Any, channel: Any = None, *, actions: Any = None
) -> float:
    """Return the log-probability of the data, summed over trajectories; see `fit_irl` for its form.

    It includes the start state and the transitions, not only the agent's choices.
    """
    require_mdp(mdp)
    reward = mdp._reward(mdp._per_feature("weights", weights))
    return Smoother(mdp, observed_tracks(mdp, observations, channel, actions)).run(plan_for(mdp, reward))
