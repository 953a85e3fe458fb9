"""Classic, latent and uncertain maximum entropy."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.core.inputs import Fixed, Matrix, PriorStd
from umaxent_bench.estimation.fit import Fit, Init, starting_point
from umaxent_bench.estimation.model.unknown import Learnable
from umaxent_bench.estimation.problem import MAX_ITER, Callback
from umaxent_bench.estimation.saving import Codec
from umaxent_bench.estimation.search.driver import search
from umaxent_bench.estimation.terms.contract import Terms
from umaxent_bench.estimation.uncertainty.diagnostics import Groups
from umaxent_bench.estimation.uncertainty.reward_errors import Reference
from umaxent_bench.kernels.types import Floats

from . import saving as saved_programs
from .distribution import Distribution
from .problem import program_problem
from .program import observed_program


@dataclass(frozen=True, eq=False, repr=False)
class MaxEntFit(Fit[Distribution]):
    """A fitted distribution over X elements. It is frozen.

    Attributes
    ----------
    weights
        (K,), the weight of each feature.
    distribution
        (X,) probabilities.
    channel
        The (X, Ω) sensor, learned if it was unknown; or None.

    Examples
    --------
    >>> fit = ub.fit_maxent([[0], [1]], [30, 70], prior_std=None)
    >>> fit.distribution.round(2), fit.standard_errors().round(2)
    (array([0.3, 0.7]), array([0.22]))
    """

    _codec = Codec(saved_programs.write, saved_programs.read)

    @cached
    def distribution(self) -> Floats:
        """(X,) fitted probabilities, in the order of the rows of `features`."""
        return np.asarray(arrays.read_only(self._model.probabilities()))

    @property
    def channel(self) -> Matrix | None:
        """The channel as a plain table, learned if it was unknown; or None."""
        _, rows, layout = self._model
        return None if rows is None or layout is None else layout.present(rows)

    def reward_errors(
        self, reference: Reference = None, *, kind: str = "auto", groups: Groups = None
    ) -> Floats:
        """Return the standard errors of the log-probabilities less their mean, terms included.

        Parameters
        ----------
        reference
            The position of an element, to subtract in place of the mean.
        kind, groups
            As for `covariance`.

        Returns
        -------
        (X,) array
            One for each element.

        Examples
        --------
        >>> ub.fit_maxent([[0], [1]], [30, 70], prior_std=None).reward_errors(reference=0).round(2)
        array([0.  , 0.22])
        """
        (elements,) = self._domains()
        return self._errors(kind, groups).of_reward(elements, elements.reward, 0, reference, True)


def fit_maxent(
    features: Matrix,
    counts: ArrayLike,
    channel: Learnable | None = None,
    *,
    prior_std: PriorStd,
    terms: Terms = None,
    fixed: Fixed = None,
    estimator: str = "likelihood",
    tol: float = 1e-8,
    max_iter: int = MAX_ITER,
    callback: Callback | None = None,
    init: Init = None,
    restarts: int = 0,
    seed: int = 0,
) -> MaxEntFit:
    """Fit  p(x) ∝ exp(weights · features[x])  to counts of the symbols that a sensor reported.

    Solves  E_posterior[features] - E_p[features] = weights / (N prior_std²).

    Parameters
    ----------
    features
        (X, K), the features of each element.
    counts
        (Ω,) times that each symbol was seen; they need not be whole numbers.
    channel
        (X, Ω), dense or sparse: `channel[x, w]` is the probability of symbol `w` from element `x`.
        An `Unknown` or `Parametric` is learned. None means that elements are seen exactly.
    prior_std : float, (K,) array, "auto" or None
        Standard deviation of a Gaussian prior on the weights: one number, one for each, or None.
        "auto" chooses one number, by the marginal likelihood.
    terms : dict, optional
        A dict of named `Effects` and `Smooth` terms, which are added to the linear reward.
    fixed : dict, optional
        A dict from the names or numbers of weights to the values at which they are held.
    estimator : {"likelihood", "em"}
        "likelihood" solves the equation directly; "em" is the paper's algorithm.
    tol, max_iter
        Stop when no entry of the residual exceeds `tol`, or after `max_iter` evaluations of it.
    callback : callable, optional
        Called as `callback(iterations, residual)` after each evaluation.
    init : array or fit, optional
        Weights, or an earlier fit, to start from instead of zero.
    restarts, seed
        How many more, random starts to try. The best fit is returned.

    Returns
    -------
    MaxEntFit
        The weights, and the distribution that they give.

    References
    ----------
    Bogert, Gui and Doshi (2022). IRL with Partial Observations using the Principle of Uncertain Maximum
    Entropy. arXiv:2208.06988.

    Examples
    --------
    A coin is misread one time in five, and 62 readings in 100 say heads:

    >>> ub.fit_maxent([[0], [1]], [38, 62], [[0.8, 0.2], [0.2, 0.8]], prior_std=None).distribution.round(2)
    array([0.3, 0.7])
    """
    data = observed_program(features, counts, channel)
    problem = program_problem(data, terms, prior_std, fixed, estimator, tol, max_iter)
    return MaxEntFit(*search(problem, starting_point(init, problem), restarts, seed, callback))
