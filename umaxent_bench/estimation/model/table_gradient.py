"""The gradient of a log-likelihood in one table."""

from typing import NamedTuple

import numpy as np

from umaxent_bench.kernels.sparse import Rows, share_out
from umaxent_bench.kernels.types import Floats


class TableGradient(NamedTuple):
    """Of the log-likelihood, for each entry of a table; for probabilities, in their logarithm."""

    gradient: Floats
    information: Floats  # The curvature that complete data would give.

    @classmethod
    def of_counts(cls, rows: Rows, counts: Floats) -> "TableGradient":
        information = np.empty(len(counts))
        share_out(rows.starts, rows.values, counts, information)
        return cls(counts, information)

    def plus(self, other: "TableGradient | None") -> "TableGradient":
        if other is None:
            return self
        return TableGradient(self.gradient + other.gradient, self.information + other.information)
