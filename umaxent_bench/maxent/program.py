"""A MaxEnt program with its data."""

from __future__ import annotations

from dataclasses import is_dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.inputs import Labels, Matrix
from umaxent_bench.core.probabilities import Layout, read_channel
from umaxent_bench.estimation.model.unknown import Learnable, Learned, LearnedTable, bound
from umaxent_bench.kernels.sparse import Rows, identity
from umaxent_bench.kernels.types import Floats

from .kernels.objective import centre, to_shares


class ObservedProgram(NamedTuple):
    features: Floats  # Centred, so that a large offset costs no precision.
    ranges: Floats
    channel: Rows
    frequencies: Floats
    n: float
    exact: bool
    feature_names: Labels
    elements: Labels
    symbols: Labels
    layout: Layout | None  # The channel's.
    learned_table: LearnedTable | None

    def refuse_impossible_symbols(self) -> None:
        emitted = np.bincount(self.channel.columns, minlength=len(self.symbols)) > 0
        impossible = ~emitted & (self.frequencies > 0)
        if impossible.any():
            symbol = self.symbols[int(impossible.argmax())]
            raise ValueError(f"counts has symbol {symbol!r}, which no element of the channel emits")


def observed_program(features: Matrix, counts: ArrayLike, channel: Learnable | None) -> ObservedProgram:
    matrix = arrays.floats("features", features, {2: "(elements, features)"})
    elements: Labels = range(matrix.shape[0])
    names: Labels = range(matrix.shape[1])
    if arrays.is_pandas(features):
        elements, names = features.index.tolist(), features.columns.tolist()
        arrays.aligned("features", features, elements, "elements")
    ranges = np.empty(len(names))
    if not centre(matrix, ranges) <= limits.MAGNITUDE:
        arrays.require_finite("features", arrays.floats("features", features, {2: ""}))

    if channel is None:
        rows = identity(len(elements))
        layout = None
        learned_table = None
        symbols = elements
        of = "elements"
    elif not isinstance(channel, (np.ndarray, Learned)) and (
        isinstance(channel, dict) or is_dataclass(channel)
    ):
        raise ValueError("channel must be one table here, since counts are of one sensor's symbols")
    else:
        rows, layout, learned_table = bound(
            "channel", channel, partial(read_channel, "channel", elements, "elements", None)
        )
        symbols = layout.labels[1] if layout.labels else range(layout.shape[1])
        of = "symbols"
    if not (isinstance(symbols, range) or arrays.is_pandas(counts)):
        arrays.refuse_shuffled("counts", symbols, of)
    tally = arrays.vector("counts", counts, symbols, of, fill=0)
    if (n := to_shares(tally)) < 0:
        raise ValueError(f"counts[{symbols[int(tally.argmin())]!r}] is {tally.min()}, which is negative")
    if n == 0:
        raise ValueError("counts are all zero: there is no data to fit")
    program = ObservedProgram(
        matrix, ranges, rows, tally, n, channel is None, names, elements, symbols, layout, learned_table
    )
    if len(rows.values) < len(elements) * len(symbols) and channel is not None:
        program.refuse_impossible_symbols()
    return program
