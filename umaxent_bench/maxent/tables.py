"""A MaxEnt program and its counts, from CSV tables."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from umaxent_bench.core.inputs import Matrix
from umaxent_bench.core.model_tables import amounts_in, feature_matrix, read_channel_table
from umaxent_bench.core.tables import Names, read_table
from umaxent_bench.kernels.types import Floats


def read_program(
    features: Path, counts: Path, channel: Path | None
) -> tuple[pd.DataFrame, Floats, Matrix | None, Names, Names]:
    """Return `fit_maxent`'s features, counts and channel, and the names of the elements and symbols."""
    table = read_table(features, ["element"])
    elements = table.names("elements", "element")
    matrix = feature_matrix(table, ["element"], table.codes("element", elements), len(elements), str)
    emissions, symbols = (
        (None, elements) if channel is None else read_channel_table(channel, "element", elements)
    )

    table = read_table(counts, ["observation"], ["count"])
    seen = table.codes("observation", symbols)
    if "count" in table:
        table.refuse_repeats("observation", seen)
    elif table.others("observation"):
        table.fail("header: it needs a count column; or, for one row a sighting, no column but observation")
    amounts = amounts_in(table, "count") if "count" in table else np.ones(len(seen))
    if emissions is not None:
        table.refuse(
            (emissions.sum(axis=0)[seen] == 0) & (amounts > 0), "observation", "which no element emits"
        )
    return matrix, np.bincount(seen, amounts, len(symbols)).astype(float), emissions, elements, symbols
