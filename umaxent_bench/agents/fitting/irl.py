"""Maximum causal entropy IRL, from noisy trajectories."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from umaxent_bench.core.inputs import Fixed, Observations, PerTrack, PriorStd, Sequences
from umaxent_bench.estimation.fit import Init, model_of, starting_point
from umaxent_bench.estimation.problem import MAX_ITER, Callback
from umaxent_bench.estimation.search.driver import search
from umaxent_bench.estimation.terms.contract import Terms

from ..inference.expectation import EStep
from ..inference.smoothing import Agent
from ..inference.tasks import agents_of, refuse_impossible
from ..kernels.planning import Plan
from ..model.mdp import MDP
from ..model.population import Population, is_list_of_mdps, read_tasks
from ..model.recordings import read_sample, read_tracks
from ..model.sensors import Channel
from ..planning.behaviour import planned
from .agent_fit import AgentFit, check_task
from .em import EMProblem, read_em_problem
from .track_problem import TrackProblem, read_tracks_problem


@dataclass(frozen=True, eq=False, repr=False)
class IRLFit(AgentFit):
    """A fitted reward, with the MDP and the sensor that go with it. It is frozen.

    Attributes
    ----------
    weights
        (K,), the weight of each feature.
    reward, policy, mdp
        (S, A); (T, S, A), or (S, A) with no horizon; and the MDP. With tasks, a sequence of each.
    channel
        The sensor, in the form that it was given.
    converged, log_likelihood, aic, bic
        How well the fit went.

    Examples
    --------
    >>> mdp = ub.grid("A . . B").mdp({"b": "B"}, horizon=8)
    >>> fit = ub.fit_irl(mdp, ub.simulate(mdp, [1.0], 500, seed=0).states, prior_std=2)
    >>> fit.weights.round(1), fit.reward.shape, fit.policy.shape
    (array([1.]), (4, 4), (8, 4, 4))
    >>> fit.on(ub.grid("A . . . . B").mdp({"b": "B"}, horizon=8)).policy.shape
    (8, 6, 4)
    """


def plan_of(fit: IRLFit, task: int = 0) -> Plan:
    """Return the plan behind `fit.policy`, whose logs stay finite where that underflows."""
    return agents_of(model_of(fit), task)[0].plan


def fit_irl(
    mdp: MDP | Sequence[MDP],
    observations: Observations,
    channel: Channel | Sequence[Channel] = None,
    *,
    actions: Sequences | None = None,
    prior_std: PriorStd,
    terms: Terms = None,
    task: PerTrack | None = None,
    fixed: Fixed = None,
    estimator: str = "likelihood",
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    callback: Callback | None = None,
    sample_weight: PerTrack | None = None,
    init: Init = None,
    restarts: int = 0,
    seed: int = 0,
) -> IRLFit:
    """Fit the reward of a soft-optimal agent to trajectories seen through a noisy sensor.

    Each `Unknown` or `Parametric`, in the MDP or the channel, is learned along with the reward.

    Prefer the default estimator, unless you are reproducing the paper. With random moves EM does not find
    the likeliest reward, and for an expert who seldom errs it can end far from it.

    Parameters
    ----------
    mdp
        An MDP; or a list of them, the tasks, which share one set of weights and may differ in all else.
    observations : (N, T) array or list of sequences
        An (N, T) array of symbols, or a list of sequences of any lengths; -1, NaN or None means that
        nothing was recorded. For a `Gaussian`, each trajectory is (steps, D). With no channel, it may
        be (steps, S) log-likelihoods. For a dict of sensors, a dict under the same keys.
    channel
        (S, Ω), dense or sparse: `channel[s, w]` is the probability of symbol `w` in state `s`. Or
        (S, A, Ω), if it depends on the action; a `Gaussian`; or a dict of sensors. None means that
        states are seen exactly. With tasks, one for all, or a list.
    actions : (N, T) array or list of sequences, optional
        The recorded actions, step for step with `observations`, with gaps where there is none.
    prior_std : float, (K,) array, "auto" or None
        Standard deviation of a Gaussian prior on the weights: one number, one for each, or None.
        "auto" chooses one number, by the marginal likelihood.
    terms : dict, optional
        A dict of named `Effects` and `Smooth` terms, which are added to the linear reward.
    task : (N,) array, optional
        (N,), the number of the MDP that each trajectory is in.
    fixed : dict, optional
        A dict from the names or numbers of weights to the values at which they are held.
    estimator : {"likelihood", "em"}
        "likelihood" maximises the likelihood. "em" is the paper's uMaxCausalEntIRL, which matches the
        posterior's expected features; it needs one MDP with a horizon and no end, and learns no table.
    tol, max_iter
        Stop when no entry of the residual exceeds `tol`, or after `max_iter` evaluations of it.
    callback : callable, optional
        Called as `callback(iterations, residual)` after each evaluation.
    sample_weight : (N,) array, optional
        (N,). A weight of 2 equals the trajectory given twice.
    init : array or fit, optional
        Weights, or an earlier fit, to start from instead of zero.
    restarts, seed
        How many more, random starts to try. The best fit is returned.

    Returns
    -------
    IRLFit
        The weights, with the reward, the policy and whatever else was learned. A fit that did not converge
        also issues a `ConvergenceWarning`.

    References
    ----------
    Bogert, Gui and Doshi (2022). IRL with Partial Observations using the Principle of Uncertain Maximum
    Entropy. arXiv:2208.06988.

    Ziebart, Bagnell and Dey (2010). Modeling Interaction via the Principle of Maximum Causal Entropy.
    ICML.

    Examples
    --------
    Trips to either end of a corridor, where each step costs 2:

    >>> line = ub.grid("A . . . B")
    >>> mdps = [line.mdp({"step": [1] * 5}, horizon=None, terminal=goal) for goal in "AB"]
    >>> trips = [trip for mdp in mdps for trip in ub.simulate(mdp, [-2.0], 200, seed=0).states]
    >>> ub.fit_irl(mdps, trips, task=[0] * 200 + [1] * 200, prior_std=5).weights.round()
    array([-2.])
    """
    population = Population(read_tasks(mdp, channel), is_list_of_mdps(mdp))
    check_task(population.has_tasks, len(population.tasks), task)
    sample = read_sample(population.tasks, observations, actions, sample_weight, task)
    problem: TrackProblem
    if isinstance(estimator, str) and estimator == "em":
        problem = EMProblem(*read_em_problem(population, sample, prior_std, fixed, tol, max_iter, terms))
    else:
        problem = TrackProblem(
            *read_tracks_problem(population, sample, prior_std, fixed, estimator, tol, max_iter, terms=terms)
        )
    return IRLFit(*search(problem, starting_point(init, problem), restarts, seed, callback))


def log_likelihood(
    mdp: MDP,
    weights: ArrayLike,
    observations: Observations,
    channel: Channel | Sequence[Channel] = None,
    *,
    actions: Sequences | None = None,
    sample_weight: PerTrack | None = None,
) -> float:
    """Return the log-probability of the data under (K,) weights, summed over trajectories.

    It includes the start state and the transitions, not only the agent's choices. The other arguments
    are those of `fit_irl`; an unknown table is taken at its guess.

    Parameters
    ----------
    mdp : MDP
        The decision process.
    weights : (K,) array
        One for each feature.
    observations, channel, actions, sample_weight
        As for `fit_irl`.

    Returns
    -------
    float
        In nats. An impossible track raises a `ValueError` that names it.

    Examples
    --------
    >>> mdp = ub.grid("A . B").mdp({"b": "B"}, horizon=3, start="A")
    >>> round(ub.log_likelihood(mdp, [0.0], [[0, 1, 2]]), 3)  # Twice a probability of 1 / 4.
    -2.773
    """
    agent = Agent(mdp, planned(mdp, weights).latest)
    (task,) = read_tasks(mdp, channel)
    tracks = read_tracks(task, observations, actions, sample_weight=sample_weight, is_scored=True)
    total = EStep(tracks).log_likelihood(agent, task.sensors)
    if total == -float("inf"):
        refuse_impossible(agent, task.sensors, tracks)
    return total
