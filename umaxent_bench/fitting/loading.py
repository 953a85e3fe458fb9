"""Opening a saved fit."""

import os
from typing import Any

from .fit import load_one_of
from .irl import IRLFit
from .maxent import MaxEntFit
from .mixture import MixtureFit
from .routes import RouteFit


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
    return load_one_of([MaxEntFit, IRLFit, MixtureFit, RouteFit], path)
