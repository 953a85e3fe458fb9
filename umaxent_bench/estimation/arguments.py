"""Reading the arguments that every fitting function has: its priors, fixed weights and tolerances."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Literal, cast

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.core.inputs import Fixed, PriorStd
from umaxent_bench.kernels.types import Floats

from .model.unknown import LearnedTable, Parametric, precisions
from .parameters.blocks import Block, Weights, read_fixed
from .parameters.table_blocks import Function, Logits, SwitchOffsets
from .parameters.vector import FIRST_SCALE, Parameters
from .pool import Pool
from .problem import Settings
from .terms.contract import AUTO, BoundTerm, is_auto


def checked_settings(
    estimator: str,
    tol: float,
    max_iter: int,
    prior_std: PriorStd,
    parameters: Parameters,
    rounding: float = 1e-13,
    dimensions: int | None = None,
) -> Settings:
    if estimator != "likelihood":
        arrays.one_of("estimator", estimator, ("likelihood", "em"))
        if parameters.others:
            names = " and ".join(block.name for block in parameters.others)
            raise ValueError(
                f"estimator='em' cannot learn a table, and was asked to learn {names}; use "
                f"estimator='likelihood'"
            )
        if parameters.terms:
            raise ValueError("estimator='em' does not take terms; use estimator='likelihood'")
    if not (prior_std is None or isinstance(prior_std, (float, int)) or is_auto(prior_std)):
        given = prior_std
        if arrays.is_pandas(given) and set(given.index) == set(parameters.weights.names()):
            given = given.reindex(list(parameters.weights.names()))
        prior_std = arrays.read_only(np.array(given, float))[()]
    if (max_iter := arrays.whole_number("max_iter", max_iter)) > 2**62:
        max_iter = 2**62
    scale = cast('float | Floats | Literal["auto"] | None', prior_std)
    return Settings(estimator, arrays.positive_number("tol", tol), max_iter, scale, rounding, dimensions)


def read_parameters(
    pool: Pool,
    ranges: Floats,
    prior_std: PriorStd,
    fixed: Fixed = None,
    learned_tables: Sequence[LearnedTable] = (),
) -> Parameters:
    """`ranges` has each feature's range. Kinds with weights of their own share one `fixed`."""
    names = pool.domains[0].feature_names
    kinds = pool.kinds
    if isinstance(prior_std, str):
        if prior_std != AUTO:
            raise ValueError(
                f"prior_std must be a positive number, one for each weight, None or 'auto', not {prior_std!r}"
            )
        prior_std = 2 / float(np.median(ranges))  # Where the search for it begins.
    precision = precisions(prior_std, names, "features")
    values = read_fixed(fixed, names)
    if kinds.own_weights:
        names = [f"kind {kind}: {name}" for kind in range(kinds.number) for name in names]
        ranges = np.tile(ranges, kinds.number)
        precision = np.tile(precision, kinds.number)
        values = None if values is None else np.tile(values, kinds.number)
    weights = Weights(names, ranges, precision, pool.n, values)
    others = _table_blocks(learned_tables, pool.n) if learned_tables else []
    if switches := kinds.learned_switches:
        others += _table_blocks([switches.usual], pool.n)
        others += [SwitchOffsets(switches, pool.n)] if switches.n_states else []
    if kinds.learned_shares:  # They come last.
        others += _table_blocks([kinds.learned_shares], pool.n)
    terms = [_term_block(term, pool.n) for term in pool.terms] if pool.terms else ()
    return Parameters(weights, others, pool.n, terms)


def _term_block(term: BoundTerm, n: float) -> Weights:
    size = term.size
    scale = FIRST_SCALE if is_auto(term.prior_std) else float(term.prior_std)
    return Weights(range(size), np.broadcast_to(1.0, size), np.full(size, scale**-2), n, key=term)


def _table_blocks(learned_tables: Sequence[LearnedTable], n: float) -> list[Block]:
    places: dict[Hashable, list[LearnedTable]] = {}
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
