"""A fitted MaxEnt model, as plain data."""

from typing import NamedTuple

import numpy as np

from umaxent_bench.core.probabilities import Layout
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats


class Distribution(NamedTuple):
    """A fitted MaxEnt model."""

    scores: Floats  # (X,) log-probabilities, up to a constant. They stay finite where one underflows.
    channel: Rows | None
    layout: Layout | None

    def probabilities(self) -> Floats:
        odds = np.exp(self.scores - self.scores.max())
        return np.asarray(odds / odds.sum())
