"""Baselines that take states as exact: the true ones, or ones decoded from the readings."""

from dataclasses import replace

import numpy as np

from umaxent_bench import IRLFit
from umaxent_bench.agents.baselines.em_variants import by_em, by_em_with_jumps
from umaxent_bench.agents.baselines.observed import Observed
from umaxent_bench.agents.baselines.totals import matched, totals_of_states
from umaxent_bench.agents.model.tracks import GAP
from umaxent_bench.core import arrays
from umaxent_bench.estimation.problem import MAX_ITER
from umaxent_bench.kernels.types import Floats, Integers

from .contract import TOL, IRLProblem, NotApplicableError, require_horizon, sees_truth

_EPSILON = 1e-6


@sees_truth
def true_states(problem: IRLProblem, tol: float = TOL, causal: bool = True) -> IRLFit | Floats:
    """Match the features of the observations, which must be the states themselves."""
    if problem.channel is not None:
        raise NotApplicableError("this control needs the true states as its observations, with no channel")
    return _match_states(problem, *_read(problem, None, drop_unseen=False), tol, causal)


@sees_truth
def noncausal_true_states(problem: IRLProblem, tol: float = TOL) -> IRLFit | Floats:
    """The same, under Ziebart's non-causal model."""
    fit: IRLFit | Floats = true_states(problem, tol, causal=False)
    return fit


def most_likely(problem: IRLProblem, reading: str | None = None, tol: float = TOL) -> IRLFit | Floats:
    """Read every symbol as one state, and match features."""
    return _match_states(problem, *_read(problem, reading, drop_unseen=False), tol)


def without_errors(
    problem: IRLProblem, reading: str | None = None, tol: float = TOL, rescale: bool = True
) -> IRLFit | Floats:
    """The same, without the steps that were out of sight. Unless `rescale`, nothing makes up for them."""
    return _match_states(problem, *_read(problem, reading, drop_unseen=True), tol, rescale=rescale)


def hidden_data_em(
    problem: IRLProblem,
    reading: str | None = None,
    epsilon: float = _EPSILON,
    causal: bool = True,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
) -> IRLFit | Floats:
    """Take the decoded states as exact, and fill in the steps out of sight by EM.

    A first state that the start rules out is dropped. Later ones can imply an impossible move, so each
    move may jump anywhere with probability `epsilon`. A jump would ignore a recorded action, so with those
    it is the reading that may err.
    """
    if not 0 < epsilon < 1:
        raise ValueError(f"epsilon must lie between 0 and 1, not {epsilon}")
    require_horizon(problem, causal)
    states, actions = _read(problem, reading, drop_unseen=True)
    mdp = problem.mdp
    if not (start := mdp.start).all():
        states = np.column_stack([np.where(start[states[:, :1]] > 0, states[:, :1], GAP), states[:, 1:]])
    if actions is None and np.all(states == GAP):
        return np.zeros(mdp.n_features)
    if actions is None:
        return by_em_with_jumps(
            replace(problem, observations=states, channel=None, actions=None), epsilon, tol, causal, max_iter
        )
    erring = (1 - epsilon) * np.eye(mdp.n_states) + epsilon / mdp.n_states
    return by_em(
        replace(problem, observations=states, channel=erring, actions=actions), tol, causal, max_iter
    )


def viterbi(problem: IRLProblem, tol: float = TOL) -> IRLFit | Floats:
    """Decode each track under the uniform policy, and match features."""
    require_horizon(problem)
    data = Observed(problem)
    return _match_states(problem, data.best_paths(), data.padded_actions(), tol)


def _read(problem: IRLProblem, reading: str | None, drop_unseen: bool) -> tuple[Integers, Integers | None]:
    """Replace each symbol by the state that it names, or by the state most likely to send it."""
    reading = reading or ("named" if problem.named_symbols else "argmax")
    arrays.one_of("reading", reading, ("named", "argmax"))
    data = Observed(problem)
    if (symbols := data.padded_symbols()) is None:
        return data.likeliest_states(), data.padded_actions()
    if (table := data.symbol_table()) is None:
        return symbols, data.padded_actions()
    n_states, n_symbols = table.shape
    meaning = np.empty(n_symbols + 1, np.int32)  # The last is a gap's.
    meaning[:-1] = table.argmax(axis=0)
    meaning[-1] = GAP
    if reading == "named":
        if n_symbols < n_states:
            raise NotApplicableError("reading='named' needs a symbol for each state")
        meaning[:n_states] = np.arange(n_states)
    if drop_unseen and (unseen := n_symbols - 1 if problem.named_symbols else problem.unseen) is not None:
        meaning[unseen] = GAP
    states = meaning.take(symbols)
    # The first of some equally likely states would be a bias, so draw one, except in the paper's scenario.
    if reading == "argmax" and not problem.named_symbols:
        best = table == table.max(axis=0)
        picks = (problem.rng.random(symbols.shape) * best.sum(axis=0)[symbols]).astype(int)
        states = np.where(states == GAP, GAP, np.argsort(~best, axis=0, kind="stable")[picks, symbols])
    return states.astype(np.int32, copy=False), data.padded_actions()


def _match_states(
    problem: IRLProblem,
    states: Integers,
    actions: Integers | None,
    tol: float,
    causal: bool = True,
    rescale: bool = True,
) -> IRLFit | Floats:
    """Match the mean features of the recorded steps, scaled up to a whole trajectory."""
    require_horizon(problem, causal)
    mdp = problem.mdp
    first = None
    target = totals_of_states(problem.mdp, states, actions)
    if target is None:
        return np.zeros(mdp.n_features)
    if not rescale:
        target = target * np.mean(states != GAP)
    if problem.own_starts and len(firsts := states[states[:, 0] != GAP, 0]):
        first = np.bincount(firsts, minlength=mdp.n_states) / len(firsts)
    return matched(mdp, target, len(states), problem.prior_std, tol, causal, first)
