"""What every fit has."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.caching import cached
from umaxent_bench.core.inputs import Document
from umaxent_bench.kernels.types import Floats

from . import saving as saved_fits
from .model.likelihood import Domain
from .model.unknown import WEIGHTS
from .problem import Problem
from .record import Record
from .search.driver import ConvergenceWarning, Start, Training, rival_solutions
from .terms.contract import LEAST_SCALE
from .terms.fitted import FittedTerm
from .uncertainty.diagnostics import KINDS, Diagnosis, Groups, unchanged
from .uncertainty.reward_errors import RewardErrors
from .uncertainty.sampling import for_sampling

if TYPE_CHECKING:
    import pandas as pd

Model = TypeVar("Model")
Init: TypeAlias = "ArrayLike | AnyFit | None"  # Weights, or an earlier fit.
_PRINTED_WEIGHTS = 20
_LEAST_EFFECTIVE = 0.05  # As a share of the draws.


@dataclass(frozen=True, eq=False, repr=False)
class Fit(arrays.Portable, Generic[Model]):
    """The weights that a fitting function found, and how well it found them. It is frozen."""

    _record: Record
    _model: Model
    _training: Training | None  # A loaded fit has none.
    _codec: ClassVar[saved_fits.Codec]
    _ignores_a_constant: ClassVar[bool] = True  # Added to the reward, so that errors are about its mean.

    @property
    def weights(self) -> Floats:
        """(K,), read-only; those that were fixed included."""
        return self._record.weights

    @property
    def converged(self) -> bool:
        """Whether `residual` is at most `tol`."""
        return self._record.converged

    @property
    def iterations(self) -> int:
        """Evaluations of the residual."""
        return self._record.iterations

    @property
    def residual(self) -> float:
        """The largest absolute entry of the estimator's equation at the solution."""
        return self._record.residual

    @property
    def log_likelihood(self) -> float | None:
        """The log-likelihood of all the training data, without any prior. None for `match_features`."""
        return self._record.log_likelihood

    @property
    def prior_std(self) -> float | Floats | None:
        """The prior's scale: as it was given, or the number that "auto" chose."""
        return self._record.prior_std

    @property
    def terms(self) -> dict[str, FittedTerm]:
        """Each term by name, with its `prior_std`, `effective_parameters` and `values`."""
        return dict(self._record.terms)

    @property
    def aic(self) -> float | None:
        """Akaike's criterion, 2 k - 2 log-likelihood for k free parameters. Lower is better."""
        return None if self.log_likelihood is None else 2 * self._record.n_free - 2 * self.log_likelihood

    @property
    def bic(self) -> float | None:
        """Schwarz's criterion, k log N - 2 log-likelihood for N trajectories or observations."""
        if self.log_likelihood is None:
            return None
        if (penalty := math.log(self._record.n)) < 2:
            warnings.warn(
                f"bic charges log N for each parameter, and N is only {self._record.n:g}, so it favours "
                "large models however long the tracks are. Compare by aic, or on held-out data",
                stacklevel=2,
            )
        return self._record.n_free * penalty - 2 * self.log_likelihood

    @property
    def parameters(self) -> dict[str, Floats]:
        """The learned vector of each `Parametric`, by the argument that it stood in."""
        return {name: self._record.learned[name].copy() for name in self._record.parametric}

    def covariance(self, kind: str = "auto", *, groups: Groups = None) -> Floats:
        """Return the covariance of every parameter, in the order of `to_frame`: weights first.

        Parameters
        ----------
        kind : str
            "hessian" inverts the observed information, and "opg" the outer products of each step's score.
            "sandwich" does not assume a correct model, but needs more data. "auto" is the sandwich given 50
            tracks, trips or counts, and 10 for each parameter, and the Hessian otherwise. Where a few weights
            have a posterior far wider than those say, it is the spread of `draws` about the fit.
        groups : (N,) array, optional
            (N,) labels, such as the person, within which trajectories need not be independent. With G
            groups, use Student's t with G - 1 degrees of freedom.

        Returns
        -------
        (parameters, parameters) array
            The priors' information counts. A fixed weight's variance is 0. With no prior, an undetermined
            parameter's is infinite. The terms' own parameters are not listed, but what is unknown of them
            counts.

        References
        ----------
        White (1982). Maximum Likelihood Estimation of Misspecified Models. Econometrica, 50(1).

        Examples
        --------
        >>> ub.fit_maxent([[0], [1]], [30, 70], prior_std=None).covariance().round(3)
        array([[0.048]])
        """
        return self._diagnosis.covariance(kind, groups)

    def standard_errors(self, kind: str = "auto", *, groups: Groups = None) -> Floats:
        """Return the square roots of the diagonal of `covariance`.

        Where learned tables are too large for that matrix, the weights have theirs, and the rest are NaN.

        Parameters
        ----------
        kind : str
            As for `covariance`.
        groups : (N,) array, optional
            As for `covariance`.

        Returns
        -------
        (parameters,) array
            In the order of `to_frame`.

        Examples
        --------
        >>> fit = ub.fit_maxent([[0], [1]], [30, 70], prior_std=None)
        >>> fit.standard_errors().round(2)
        array([0.22])
        """
        return self._diagnosis.standard_errors(kind, groups)

    def term_errors(
        self, name: str, *, kind: str = "auto", groups: Groups = None
    ) -> Floats | pd.Series | pd.DataFrame:
        """Return the standard errors of one term.

        Parameters
        ----------
        name : str
            Its key in `terms`.
        kind, groups
            As for `covariance`.

        Returns
        -------
        array, Series or DataFrame
            In the form of `terms[name].values`. They are of those values less their mean; or, in a route
            model, of the values themselves. Past 2,000 coefficients they are estimated, to about 7%.

        Examples
        --------
        >>> own = {"own": ub.Effects("element", prior_std=1)}
        >>> fit = ub.fit_maxent([[0], [0], [0]], [100, 400, 400], prior_std=1, terms=own)
        >>> fit.term_errors("own").round(2).tolist()
        [0.07, 0.05, 0.05]
        """
        return errors_of_term(self, name, kind, groups).values

    def draws(self, n: int, *, seed: int) -> Floats:
        """Return (n, parameters) draws from the posterior, in the order of `to_frame`.

        They come from one Markov chain that starts at the fit, so they may miss a far-off second peak.
        It warns if they did not mix.

        Parameters
        ----------
        n : int
            How many to draw.
        seed : int
            The same seed gives the same result.

        Returns
        -------
        (n, parameters) array
            A row for each draw, with columns in the order of `to_frame`.

        References
        ----------
        Neal (2011). MCMC using Hamiltonian dynamics. In the Handbook of Markov Chain Monte Carlo.

        Examples
        --------
        >>> fit = ub.fit_maxent([[0], [1]], [300, 700], prior_std=2)
        >>> np.quantile(fit.draws(1000, seed=0), [0.025, 0.975]).round(1)
        array([0.7, 1. ])
        """
        n = arrays.whole_number("n", n)
        seed = arrays.whole_number("seed", seed, least=0)
        limits.check(
            "n * parameters",
            n * sum(map(np.size, [self.weights, *self._record.learned.values()])),
            limits.CELLS,
        )
        values, effective = Diagnosis(for_sampling(unchanged(self._trained()))).draws(n, seed)
        if effective < _LEAST_EFFECTIVE * n:
            warnings.warn(
                f"the draws did not mix: {n:,} of them are worth about {effective:.0f} independent ones. "
                "Draw more, or narrow the priors",
                ConvergenceWarning,
                stacklevel=2,
            )
        return values

    def identifiability(self) -> str:
        """Say which parameters the data cannot determine, whatever the priors do about it.

        Returns
        -------
        str
            A sentence or two. It is judged near the fit.

        Examples
        --------
        >>> ub.fit_maxent([[0, 1], [1, 0], [0, 0]], [3, 7, 5], prior_std=1).identifiability()
        'The data determine all 2 weights.'
        """
        return self._diagnosis.describe()

    def restarts(self, count: int = 10, *, seed: int = 0) -> pd.DataFrame:
        """Fit again from `count` random points. Row 0 is this fit.

        Rows with the same `solution` reached the same one. `objective` is the log-likelihood
        plus the priors' terms, so higher is better. With terms, each row is a joint peak of the weights and
        the terms, so its weights lack the fit's correction for them.

        Parameters
        ----------
        count : int
            How many random starts to try.
        seed : int
            The same seed gives the same result.

        Returns
        -------
        DataFrame
            A row for each start, with `solution`, `converged`, `objective`, `log_likelihood` and `weights`.

        Examples
        --------
        >>> fit = ub.fit_maxent([[0], [1]], [30, 70], prior_std=None)
        >>> fit.restarts(2)["solution"].tolist()
        [0, 0, 0]
        """
        import pandas as pd

        limits.check("count", arrays.whole_number("count", count), limits.RESTARTS)
        problem, x, *_ = unchanged(self._trained())
        rows = rival_solutions(problem, x, count, arrays.whole_number("seed", seed, least=0))
        return pd.DataFrame(rows).astype({"solution": "Int64"}).rename_axis("restart")

    def to_frame(self, *, errors: bool | str = False, groups: Groups = None) -> pd.DataFrame:
        """Return a row for each weight, then for each other learned parameter or probability.

        The value is in `weight`. With `errors`, which is True or a kind of `covariance`, there are also
        `standard_error` and `determined`. The kind that was used heads the table, and is in
        `attrs["errors"]`.

        Parameters
        ----------
        errors : bool or str
            Whether to add standard errors, or of which kind.
        groups : (N,) array, optional
            As for `covariance`.

        Returns
        -------
        DataFrame
            Indexed by the name of each parameter.

        Examples
        --------
        >>> fit = ub.fit_maxent([[0], [1]], [30, 70], prior_std=None)
        >>> fit.to_frame(errors=True).round(2).to_numpy().tolist()
        [[0.85, 0.22, True]]
        """
        import pandas as pd

        values = np.concatenate([self.weights.ravel(), *self._record.learned.values()])
        frame = pd.DataFrame(
            {"weight": values}, index=pd.Index(list(chain(*self._record.names)), name="feature")
        )
        if errors or groups is not None:
            kind = arrays.one_of("errors", errors, KINDS) if isinstance(errors, str) else "auto"
            frame["standard_error"] = self.standard_errors(kind, groups=groups)
            frame["determined"] = ~self._diagnosis.undetermined() & np.isfinite(frame["standard_error"])
            frame.attrs["errors"] = self._diagnosis.kind_used(kind, groups)
            frame.columns.name = f"errors: {frame.attrs['errors']}"
        return frame

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, without its training data, to one .npz file that `load` reads.

        Parameters
        ----------
        path : str or Path
            A failed write leaves an existing file whole.

        Examples
        --------
        >>> fit = ub.fit_maxent([[0], [1]], [30, 70], prior_std=None)
        >>> fit.save("coin.npz")
        >>> ub.load("coin.npz").weights.round(2)
        array([0.85])
        """
        saved_fits.save(path, type(self).__name__, self._record, self._model, self._codec)

    def __repr__(self) -> str:
        record = self._record
        outcome = "converged" if self.converged else "did not converge"
        lines = [
            f"{type(self).__name__}: {outcome} in {self.iterations} iterations, residual {self.residual:.2g}"
        ]
        if self.log_likelihood is not None:
            lines.append(f"log-likelihood {self.log_likelihood:.4f}")
        weights = self.weights.ravel()
        names = [str(name) for name in islice(chain(*record.names), min(len(weights), _PRINTED_WEIGHTS))]
        width = max(map(len, names))
        for k, name in enumerate(names):
            lines.append(f"  {name:<{width}}  {weights[k]:>11.6g}{'  (fixed)' if k in record.fixed else ''}")
        if len(weights) > len(names):
            lines.append(f"  and {len(weights) - len(names)} more weights")
        for name, values in record.learned.items():
            shown = np.array2string(values, precision=4, threshold=_PRINTED_WEIGHTS)
            is_short = name in record.parametric or name in ("shares", "switches")
            lines.append(f"learned {name}: {shown if is_short else 'the whole table'}")
        lines += [f"term {name}: {term!r}" for name, term in record.terms.items()]
        return "\n".join(lines)

    def _trained(self) -> Training:
        if self._training is None:
            raise ValueError(
                "this needs the training data, which a saved fit does not hold; fit again with init=<this "
                "fit>"
            )
        return self._training

    def _domains(self) -> Sequence[Domain]:
        """Those that the fit now applies to."""
        return self._trained().problem.pool.domains

    def _errors(self, kind: str, groups: Groups) -> RewardErrors:
        training, terms = self._trained(), self._record.terms
        deviations = self._diagnosis.deviations(kind, groups)
        return RewardErrors(training.problem, deviations, terms, is_moved=terms is not training.terms)

    @cached
    def _diagnosis(self) -> Diagnosis:
        return Diagnosis(self._trained())


AnyFit = Fit[Any]


def load_one_of(kinds: Sequence[type[AnyFit]], path: str | os.PathLike[str]) -> AnyFit:
    by_name = {kind.__name__: kind for kind in kinds}
    name, record, model = saved_fits.load(path, {name: kind._codec for name, kind in by_name.items()})
    return by_name[name](record, model, None)


def model_of(fit: Fit[Model]) -> Model:
    """For the layers above, which need what a fit shows only after rounding."""
    return fit._model


def errors_of_term(fit: Fit[Model], name: str, kind: str, groups: Groups = None) -> FittedTerm:
    """Return a term with a standard error in place of each of its numbers."""
    if name not in fit.terms:
        raise ValueError(f"name is {name!r}, but this fit's terms are {list(fit.terms)}")
    return fit._errors(kind, groups).of_term(name, fit._domains(), fit._ignores_a_constant)


def labels_of(fit: AnyFit) -> Document | None:
    return fit._record.labels


def with_labels(fit: Fit[Model], labels: Document | None) -> Fit[Model]:
    """Return the fit with the command line's names for its states, actions and symbols."""
    return type(fit)(fit._record._replace(labels=labels), fit._model, fit._training)


def starting_point(init: Init, problem: Problem) -> Start | None:
    """Read `init`, which is weights or an earlier fit."""
    if init is None:
        return None
    parameters = problem.parameters
    kinds = problem.pool.kinds.number if problem.pool.kinds.own_weights else 1
    weights, learned, terms = (
        (init.weights, init._record.learned, init.terms) if isinstance(init, Fit) else (init, {}, {})
    )
    if np.ndim(weights) == 2 and np.shape(weights)[0] == kinds and not arrays.is_pandas(weights):
        weights = np.ravel(weights)
    elif kinds > 1:
        raise ValueError(
            f"init must be an earlier mixture, or an array of weights for each of the {kinds} kinds"
        )
    x = parameters.start(
        {**learned, WEIGHTS: arrays.vector("init", weights, parameters.weights.names(), "weights")}
    )
    scales = {}
    for block in parameters.terms:
        earlier = terms.get(block.term.name)
        if earlier is not None and earlier.prior_std > LEAST_SCALE and earlier.suits(block.term):
            x[parameters.blocks[block]] = earlier.coefficients.T.ravel()
            scales[block.key] = earlier.prior_std
    return Start(x, scales)
