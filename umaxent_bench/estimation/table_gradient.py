"""The gradient of a log-likelihood in one table."""

from typing import NamedTuple

from umaxent_bench.kernels.sparse import Rows, row_sums
from umaxent_bench.kernels.types import Floats


class Slope(NamedTuple):
    """Of the log-likelihood, for each entry of a table; for probabilities, in their logarithm."""

    gradient: Floats
    information: Floats  # The curvature that complete data would give.

    @classmethod
    def of_counts(cls, rows: Rows, counts: Floats) -> "Slope":
        return cls(counts, row_sums(rows.starts, counts) * rows.values)

    def plus(self, other: "Slope | None") -> "Slope":
        if other is None:
            return self
        return Slope(self.gradient + other.gradient, self.information + other.information)
