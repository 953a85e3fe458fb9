"""The result of a fit."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from ..kernels.jit import Floats
from ..models import arrays, limits
from . import diagnostics
from .estimation import Callback, Estimation

if TYPE_CHECKING:
    import pandas as pd

_PRINTED_WEIGHTS = 20


class ConvergenceWarning(UserWarning):
    """A fit stopped short of its tolerance, or the data do not bound its weights."""


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The weights that a fitting function found, and how well it found them.

    Attributes
    ----------
    weights
        (K,), read-only.
    converged
        Whether `residual` is at most `tol`.
    iterations
        Evaluations of the residual.
    residual
        The largest absolute entry of the estimator's equation at `weights`.
    """

    weights: Floats
    converged: bool
    iterations: int
    residual: float
    _estimation: Estimation

    @classmethod
    def _solving(cls, estimation: Estimation, callback: Callback | None = None) -> Self:
        ridge, _, tol, max_iter = estimation.settings
        start = np.zeros(len(estimation.spread))
        weights, residual, iterations = estimation.solve(start, tol, max_iter, callback)
        trouble = None
        if not residual <= tol:
            advice = "raise max_iter" if iterations >= max_iter else "rescale the features, or raise tol"
            trouble = (
                f"the fit did not converge: its residual is {residual:.3g} after {iterations} "
                f"iterations, and tol is {tol:g}; {advice}{'' if ridge else ', or set prior_std'}"
            )
        elif not ridge and diagnostics.is_unbounded(estimation, weights, residual):
            trouble = "the data do not bound the weights: the fit keeps improving as they grow. Set prior_std"
        if trouble:
            warnings.warn(trouble, ConvergenceWarning, stacklevel=3)
        return cls(arrays.read_only(weights), bool(residual <= tol), iterations, residual, estimation)

    @cached_property
    def log_likelihood(self) -> float | None:
        """The log-likelihood of all the data, without the prior. None for `match_features`."""
        return self._estimation.log_likelihood(self.weights.copy())

    def standard_errors(self) -> Floats:
        """Return (K,) standard errors from the inverse of the observed information.

        A prior adds its own information. With none, an undetermined weight's error is infinite.
        """
        if not self._estimation.maximises_likelihood:
            raise ValueError("standard errors need a likelihood fit: use fit_irl with estimator='likelihood'")
        flat = np.empty((0, len(self.weights))) if self._estimation.settings.ridge else self._flat_directions
        return diagnostics.standard_errors(self._estimation, self.weights.copy(), flat)

    def identifiability(self) -> str:
        """Say which weights the data cannot determine, whatever the prior does about it."""
        return diagnostics.describe(self._estimation, self._flat_directions)

    def restarts(self, count: int = 10, *, seed: int = 0) -> "pd.DataFrame":
        """Fit again from `count` random points. Row 0 is this fit.

        Rows with the same `solution` reached the same one. `objective` is the log-likelihood
        plus the prior's term, so higher is better.
        """
        import pandas as pd

        limits.check("count", arrays.whole_number("count", count), limits.RESTARTS)
        seed = arrays.whole_number("seed", seed, least=0)
        rows = diagnostics.restarts(self._estimation, self.weights.copy(), count, seed)
        return pd.DataFrame(rows).astype({"solution": "Int64"}).rename_axis("restart")

    def to_frame(self, *, errors: bool = False) -> "pd.DataFrame":
        """Return a row for each feature: `weight`, and on request `standard_error` and `determined`."""
        import pandas as pd

        frame = pd.DataFrame({"weight": self.weights}, index=pd.Index(self._estimation.names, name="feature"))
        if errors:
            frame["standard_error"] = self.standard_errors()
            frame["determined"] = ~diagnostics.is_undetermined(self._flat_directions)
        return frame

    def __repr__(self) -> str:
        outcome = "converged" if self.converged else "did not converge"
        lines = [
            f"{type(self).__name__}: {outcome} in {self.iterations} iterations, residual {self.residual:.2g}"
        ]
        if self.log_likelihood is not None:
            lines.append(f"log-likelihood {self.log_likelihood:.4f}")
        names = [str(name) for name in self._estimation.names[:_PRINTED_WEIGHTS]]
        width = max(map(len, names))
        lines += [
            f"  {name:<{width}}  {weight:>11.6g}" for name, weight in zip(names, self.weights, strict=False)
        ]
        if len(self.weights) > len(names):
            lines.append(f"  and {len(self.weights) - len(names)} more weights")
        return "\n".join(lines)

    @cached_property
    def _flat_directions(self) -> Floats:
        return diagnostics.flat_directions(self._estimation, self.weights.copy())
