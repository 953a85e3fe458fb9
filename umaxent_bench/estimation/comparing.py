"""Comparing fitted models by their log-likelihood on the same held-out data."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays
from umaxent_bench.kernels.types import Floats

if TYPE_CHECKING:
    import pandas as pd


@runtime_checkable
class Scored(Protocol):
    @property
    def log_likelihood(self) -> ArrayLike: ...


def compare(models: Mapping[Hashable, Scored | ArrayLike]) -> pd.DataFrame:
    """Rank models by their mean log-likelihood on the same held-out tracks or trips.

    Parameters
    ----------
    models : dict
        By name: what `fit.infer(held_out)` returns, or (N,) log-likelihoods from a model of your own.

    Returns
    -------
    DataFrame
        A row for each model, the best first. `log_likelihood` is its mean for a track, in nats, and
        `difference` is that less the best model's. `standard_error` is that of the difference, with the
        tracks paired: a difference within two of it may be chance. `impossible` counts the tracks that the
        model rules out, any of which makes its mean -inf. Tracks that every model rules out are counted, but
        not scored.

    Examples
    --------
    >>> ub.compare({"rough": [-3.0, -5.0, -4.0], "fine": [-2.0, -3.0, -4.0]}).round(2).iloc[:, :3]
           log_likelihood  difference  standard_error
    model
    fine             -3.0         0.0            0.00
    rough            -4.0        -1.0            0.58
    """
    import pandas as pd

    if not (isinstance(models, Mapping) and models):
        raise ValueError("models must be a dict from names to what fit.infer(held_out) returns")
    logs = _paired(models)
    impossible = logs == -np.inf
    logs = logs[:, ~impossible.all(axis=0)]
    if not logs.size:
        raise ValueError("models: every track is impossible under every model")
    means, count = logs.mean(axis=1), logs.shape[1]
    with np.errstate(invalid="ignore"):  # A model that rules a track out has no standard error.
        differences = logs - logs[means.argmax()]
        errors = differences.std(axis=1, ddof=1) / np.sqrt(count) if count > 1 else np.nan
        table = {"log_likelihood": means, "difference": means - means.max(), "standard_error": errors}
    names = pd.Index(list(models), name="model", tupleize_cols=False)
    frame = pd.DataFrame(table, names).assign(impossible=impossible.sum(axis=1))
    return frame.sort_values("log_likelihood", ascending=False, kind="stable")


def _paired(models: Mapping[Hashable, Scored | ArrayLike]) -> Floats:
    """Return (models, tracks). Labelled tracks are matched by their labels."""
    given: dict[Hashable, ArrayLike] = {
        name: own.log_likelihood if isinstance(own, Scored) and not arrays.is_pandas(own) else own
        for name, own in models.items()
    }
    labels = next((own.index.tolist() for own in given.values() if arrays.is_pandas(own)), None)
    rows = list[Floats]()
    for name, own in given.items():
        title = f"models[{name!r}]"
        if np.ndim(own) == 0:
            raise ValueError(
                f"{title} needs a log-likelihood for each track: pass fit.infer(held_out), not the fit"
            )
        if labels is not None and arrays.is_pandas(own):
            own = arrays.aligned(title, own, labels, "tracks")
        rows.append(row := arrays.floats(title, own, {1: "(N,)"}))
        if len(row) != len(rows[0]):
            raise ValueError(
                f"{title} has {len(row)} tracks, but the first has {len(rows[0])}; use the same ones"
            )
        if not np.all(row < np.inf):
            raise ValueError(f"{title} holds {row[~(row < np.inf)][0]}, which is not a log-likelihood")
    return np.array(rows)
