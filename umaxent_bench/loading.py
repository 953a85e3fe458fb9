"""Opening a saved fit."""

import os

from .agents.fitting.irl import IRLFit
from .agents.fitting.mixture import MixtureFit
from .estimation.fit import load_one_of
from .maxent.fit import MaxEntFit
from .routes.fitting.route_fit import RouteFit


def load(path: str | os.PathLike[str]) -> MaxEntFit | IRLFit | MixtureFit | RouteFit:
    """Read a fit that `fit.save` wrote. No code in the file is run.

    It can do all that needs no training data, so not `covariance`, `identifiability`, `restarts`
    or `posterior`.

    Parameters
    ----------
    path : str or Path
        An .npz file from this release or an earlier one.

    Returns
    -------
    MaxEntFit, IRLFit, MixtureFit or RouteFit
        Of the type that was saved.

    Examples
    --------
    >>> ub.fit_maxent([[0], [1]], [3, 7], prior_std=None).save("coin.npz")
    >>> ub.load("coin.npz").distribution.round(2)
    array([0.3, 0.7])
    """
    fit = load_one_of([MaxEntFit, IRLFit, MixtureFit, RouteFit], path)
    assert isinstance(fit, MaxEntFit | IRLFit | MixtureFit | RouteFit)
    return fit
