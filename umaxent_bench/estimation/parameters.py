"""Everything that a fit learns, as one vector of blocks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.core.caching import cached
from umaxent_bench.kernels.types import Floats, Integers

from .blocks import Block, Weights, read_fixed
from .table_blocks import Function, Logits
from .unknown import WEIGHTS, LearnedTable, Parametric, TableValues, precisions

AUTO = "auto"


class Parameters:
    """The weights come first, then each `Parametric`, then each `Unknown`. `n` counts the trajectories."""

    def __init__(self, weights: Weights, others: Sequence[Block], n: float) -> None:
        self.weights = weights
        self.others = others
        self.n = n
        self.ranges = (
            np.concatenate([block.ranges for block in (weights, *others)]) if others else weights.ranges
        )
        self.size = len(self.ranges)

    @cached
    def blocks(self) -> dict[Block, slice]:
        """Each block's place in the vector."""
        places = {}
        first = 0
        for block in (self.weights, *self.others):
            places[block] = slice(first, first + block.size)
            first = first + block.size
        return places

    @property
    def calls_a_function(self) -> bool:
        return any(isinstance(block, Function) for block in self.others)

    def tables(self, x: Floats) -> TableValues:
        if not self.others:
            return self.weights.tables(x)
        return {
            key: table for block, part in self.blocks.items() for key, table in block.tables(x[part]).items()
        }

    def penalty(self, x: Floats) -> float:
        if not self.others:
            return self.weights.penalty(x)
        return sum(block.penalty(x[part]) for block, part in self.blocks.items())

    def has_prior(self) -> Any:
        return np.concatenate([block.has_prior for block in self.blocks])

    def free(self, x: Floats) -> Integers:
        return np.concatenate([part.start + block.free(x[part]) for block, part in self.blocks.items()])

    def start(self, reported: Mapping[str, Floats]) -> Floats:
        """Start from these weights, and from whichever of an earlier fit's other values apply."""
        x = np.zeros(self.size)
        for block, part in self.blocks.items():
            if block.name == WEIGHTS or len(reported.get(block.name, ())) == block.size:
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

    def with_prior_std(self, prior_std: float) -> "Parameters":
        old = self.weights
        ranges = old.ranges if old.held is None else old.reported(old.ranges)
        weights = Weights(old.names(), ranges, np.full(len(ranges), prior_std**-2), self.n, old.held)
        return Parameters(weights, self.others, self.n)


def is_auto(prior_std: Any) -> bool:
    return isinstance(prior_std, str) and prior_std == AUTO


def read_parameters(
    names: Sequence[Any],
    ranges: Floats,
    n: float,
    prior_std: Any,
    fixed: Any = None,
    learned_tables: Sequence[LearnedTable] = (),
    kinds: int | None = None,
) -> Parameters:
    """`ranges` is each feature's range. Given `kinds`, each has weights of its own, under one `fixed`."""
    if isinstance(prior_std, str):
        if prior_std != AUTO:
            raise ValueError(
                f"prior_std must be a positive number, one for each weight, None or 'auto', not {prior_std!r}"
            )
        prior_std = 2 / float(np.median(ranges))  # Where the search for it begins.
    precision = precisions(prior_std, names, "features")
    held = read_fixed(fixed, names)
    if kinds is not None:
        names = [f"kind {kind}: {name}" for kind in range(kinds) for name in names]
        ranges, precision = np.tile(ranges, kinds), np.tile(precision, kinds)
        held = None if held is None else np.tile(held, kinds)
    return Parameters(
        Weights(names, ranges, precision, n, held),
        _table_blocks(learned_tables, n) if learned_tables else (),
        n,
    )


def _table_blocks(learned_tables: Sequence[LearnedTable], n: float) -> list[Block]:
    places: dict[Any, list[LearnedTable]] = {}
    for learned_table in learned_tables:
        places.setdefault(learned_table.given, []).append(learned_table)
    blocks = list[Block]()
    earlier = Counter[str]()
    for given in sorted(places, key=lambda given: not isinstance(given, Parametric)):
        name = places[given][0].name
        kind = Function if isinstance(given, Parametric) else Logits
        blocks.append(kind(places[given], f"{name} {earlier[name]}" if earlier[name] else name, n))
        earlier[name] += 1
    return blocks
