"""Opening a saved fit."""

import os
from typing import Any

from ..files import saved_fits
from .fit import Fit
from .irl import IRLFit
from .maxent import MaxEntFit
from .mixture import MixtureFit
from .routes import RouteFit

_TYPES: dict[str, type[Fit[Any]]] = {
    kind.__name__: kind for kind in (MaxEntFit, IRLFit, MixtureFit, RouteFit)
}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a fit that `fit.save` wrote. No code in the file is run.

    It can do all that needs no training data, so not `covariance`, `identifiability`, `restarts`
    or `posterior`.

    Examples
    --------
    >>> ub.fit_maxent([[0], [1]], [3, 7], prior_std=None).save("coin.npz")
    >>> ub.load("coin.npz").distribution.round(2)
    array([0.3, 0.7])
    """
    kind, record, model = saved_fits.load(path)
    return _TYPES[kind](record, model, None)
