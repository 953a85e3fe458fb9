"""The gradient of a log-likelihood in one table."""

from typing import NamedTuple

from umaxent_bench.kernels.sparse import Rows, row_sums
from umaxent_bench.kernels.types import Floats


class TableGradient(NamedTuple):
    """Of the log-likelihood, for each entry of a table; for probabilities, in their logarithm."""

    gradient: Floats
    information: Floats  # The curvature that complete data would give.

    @classmethod
    def of_counts(cls, rows: Rows, counts: Floats) -> "TableGradient":
        return cls(counts, row_sums(rows.starts, counts) * rows.values)

    def plus(self, other: "TableGradient | None") -> "TableGradient":
        if other is None:
            return self
        return TableGradient(self.gradient + other.gradient, self.information + other.information)
