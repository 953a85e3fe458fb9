"""What a fit found, as plain data."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from umaxent_bench.core.inputs import Document
from umaxent_bench.core.probabilities import Layout
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats

from .terms.fitted import NO_TERMS, FittedTerms


class Record(NamedTuple):
    """What every kind of fit has. Nothing in it refers to the data, or to a user's function."""

    weights: Floats
    converged: bool
    iterations: int
    residual: float
    log_likelihood: float | None
    prior_std: float | Floats | None
    n_free: float  # Parameters, the terms' effective ones included, for `aic` and `bic`.
    n: float  # Trajectories, trips or observations.
    names: Sequence[Iterable[Hashable]]  # End to end, those of the weights and of each learned number.
    fixed: Sequence[int]  # The numbers of those weights.
    learned: Mapping[str, Floats]
    parametric: Sequence[str]  # Those of `learned` that are a Parametric's vector.
    labels: Document | None = None  # What the command line calls the states, actions, symbols and tasks.
    terms: FittedTerms = NO_TERMS


class EntryNames:
    """The names of a table's entries, which are too many to spell out before they are wanted."""

    def __init__(self, name: str, layout: Layout, rows: Rows) -> None:
        self._name = name
        self._layout = layout
        self._rows = rows

    def __iter__(self) -> Iterator[str]:
        return (f"{self._name}[{place}]" for place in self._layout.entries(self._rows))
