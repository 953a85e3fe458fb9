"""Everything that a fit learns, as one vector of blocks."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.kernels.types import Floats, Integers, Mask

from ..model.unknown import TableValues
from .blocks import Block, Tilt, Weights
from .table_blocks import Function

# A term's automatic scale starts so small that the term changes nothing, where its first evaluation is cheap.
FIRST_SCALE = 1e-3


class Parameters:
    """The weights come first, then each `Parametric`, `Unknown` and term. `n` counts the units."""

    def __init__(
        self, weights: Weights, others: Sequence[Block], n: float, terms: Sequence[Weights] = ()
    ) -> None:
        self.terms = terms
        self.weights = weights
        self.others = others
        self.n = n
        self.ranges = (
            np.concatenate([block.ranges for block in (weights, *others, *terms)])
            if others or terms
            else weights.ranges
        )
        self.size = len(self.ranges)

    @property
    def reported_size(self) -> int:
        """The number of coordinates that come before the terms'."""
        return self.size - sum(block.size for block in self.terms) if self.terms else self.size

    @cached
    def blocks(self) -> dict[Block, slice]:
        """Each block's place in the vector."""
        places = {}
        first = 0
        for block in (self.weights, *self.others, *self.terms):
            places[block] = slice(first, first + block.size)
            first = first + block.size
        return places

    @property
    def calls_a_function(self) -> bool:
        return any(isinstance(block, Function) for block in self.others)

    def tables(self, x: Floats) -> TableValues:
        if not (self.others or self.terms):
            return self.weights.tables(x)
        return {
            key: table for block, part in self.blocks.items() for key, table in block.tables(x[part]).items()
        }

    def penalty(self, x: Floats) -> float:
        if not (self.others or self.terms):
            return self.weights.penalty(x)
        return sum(block.penalty(x[part]) for block, part in self.blocks.items())

    def has_prior(self) -> Mask:
        return np.concatenate([block.has_prior for block in self.blocks])

    def free(self, x: Floats) -> Integers:
        return np.concatenate([part.start + block.free(x[part]) for block, part in self.blocks.items()])

    def telling(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the coordinates whose ties would show a symmetry, and their ranges."""
        if not self.others:
            return x, self.ranges
        chosen = np.concatenate([block.telling(x[part]) for block, part in self.blocks.items()])
        return x[chosen], self.ranges[chosen]

    def start(self, reported: Mapping[str, Floats]) -> Floats:
        """Start from these weights, and from whichever of an earlier fit's other values apply."""
        x = np.zeros(self.size)
        for block, part in self.blocks.items():
            if block is self.weights or (
                block in self.others and len(reported.get(block.name, ())) == block.size
            ):
                x[part] = block.coordinates(reported[block.name])
        return x

    def scattered(self, rng: np.random.Generator) -> Floats:
        """Return a random start. A function that has no table there starts from its guess."""
        x = np.empty(self.size)
        for block, part in self.blocks.items():
            x[part] = rng.normal(scale=block.scatter())
            try:
                block.at(x[part])
            except arrays.OutOfRangeError:
                x[part] = 0
        return x

    def with_scales(self, scales: Mapping[Hashable, float]) -> "Parameters":
        """Return the same under other priors. `scales` is by the key of the weights or of a term."""
        weights, *terms = (
            block.with_scale(scales[block.key]) if block.key in scales else block
            for block in (self.weights, *self.terms)
        )
        return Parameters(weights, self.others, self.n, terms)

    def with_tilt(self, tilt: Tilt | None) -> "Parameters":
        return Parameters(self.weights.with_tilt(tilt), self.others, self.n, self.terms)

    def without_terms(self) -> "Parameters":
        return Parameters(self.weights, self.others, self.n)
