"""What a term is: some functions over a domain, whose coefficients have one Gaussian prior."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.archives import Archive
from umaxent_bench.core.inputs import Document, Pandas
from umaxent_bench.kernels.types import Floats, Integers

from ..model.kinds import ONE_KIND, Kinds
from ..model.likelihood import Domain

Scale: TypeAlias = float | Literal["auto"]
Terms: TypeAlias = "Mapping[str, Term] | None"

AUTO: Final = "auto"
LEAST_SCALE, MOST_SCALE = 1e-6, 1e6


def is_auto(prior_std: object) -> bool:
    return isinstance(prior_std, str) and prior_std == AUTO


def checked_flag(per_kind: object) -> bool:
    if not isinstance(per_kind, (bool, np.bool_)):
        raise ValueError(f"per_kind must be True or False, not {per_kind!r}")
    return bool(per_kind)


def checked_scale(prior_std: Scale) -> Scale:
    if is_auto(prior_std):
        return AUTO
    if not (arrays.is_number(prior_std) and 1e-100 <= prior_std <= MOST_SCALE):
        raise ValueError(
            f"a term's prior_std must be 'auto' or a positive number up to {MOST_SCALE:g}, not {prior_std!r}"
        )
    return float(prior_std)


class Design(NamedTuple):
    """A term's functions at one domain's entries, of which many may be alike.

    Entry `i` has the row `rows[i]` of `table`. With no table it has that coefficient alone, or none for -1.
    `rows` may lack the reward's last axis, along which the term is then constant.
    These sums avoid BLAS, whose rounding depends on its number of threads.
    """

    size: int
    rows: Integers
    table: Floats | None = None

    def values(self, coefficients: Floats) -> Floats:
        if self.table is None:
            return np.asarray(np.append(coefficients, 0.0)[self.rows])
        return np.asarray(np.einsum("rc,c->r", self.table, coefficients)[self.rows])

    def pull_back(self, gradient: Floats) -> Floats:
        """From a gradient in the reward to one in the coefficients."""
        if self.table is None:
            return self._by_row(gradient, self.size)
        return np.asarray(np.einsum("rc,r->c", self.table, self._by_row(gradient, len(self.table))))

    def curvature(self, of_entries: Floats) -> Floats:
        if self.table is None:
            return self.pull_back(of_entries)
        of_rows = self._by_row(of_entries, len(self.table))
        return np.asarray(np.einsum("rc,rc,r->c", self.table, self.table, of_rows))

    def unexplained(self) -> Floats:
        """Return the share of each entry's prior variance that no coefficient holds, as for a new label."""
        if self.table is None:
            return np.asarray(self.rows < 0, float)
        return np.asarray(np.maximum(1 - np.einsum("rc,rc->r", self.table, self.table), 0)[self.rows])

    def _by_row(self, of_entries: Floats, size: int) -> Floats:
        if of_entries.size > self.rows.size:
            of_entries = of_entries.sum(axis=-1)
        return np.asarray(np.bincount(self.rows.ravel() + 1, of_entries.ravel(), size + 1)[1:], float)


def add_to(reward: Floats, values: Floats) -> None:
    """Add a design's values to a contiguous reward."""
    by_row = reward.reshape(values.size, -1)
    by_row += values.reshape(-1, 1)


class Basis(ABC):
    """A term's functions, fixed by the training domains, which can then meet any other."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def design(self, name: str, domain: Domain) -> Design:
        """`name` is the term's, for messages."""

    @abstractmethod
    def shown(self, coefficients: Floats, values: Sequence[Floats]) -> Floats | list[Floats] | Pandas:
        """Return the fitted term as a user sees it. `values` are its design's in each domain.

        For a term that is per kind, each array has a last axis of kinds.
        """

    @abstractmethod
    def write(self, archive: Archive) -> Document: ...

    @classmethod
    @abstractmethod
    def read(cls, entry: Document, archive: Archive) -> Self: ...


class Term(ABC):
    """What a user lists in `terms`."""

    prior_std: Scale
    per_kind: bool

    @abstractmethod
    def basis(self, name: str, domains: Sequence[Domain]) -> Basis: ...


@dataclass(frozen=True, eq=False)
class BoundTerm:
    """A term in one fit."""

    name: str
    prior_std: Scale
    basis: Basis
    designs: Sequence[Design]  # For each domain.
    copies: int = 1  # Of the coefficients, end to end: one that all kinds share, or one for each.
    per_kind: bool = False

    @property
    def size(self) -> int:
        return self.copies * self.basis.size

    def part_of(self, kind: int) -> slice:
        first = kind * self.basis.size if self.per_kind else 0
        return slice(first, first + self.basis.size)

    def placed(self, of_one_kind: Floats, kind: int) -> Floats:
        """Lay out something of one kind's coefficients among all of them."""
        if not self.per_kind:
            return of_one_kind
        every = np.zeros(self.size)
        every[self.part_of(kind)] = of_one_kind
        return every


def bind(terms: Terms, domains: Sequence[Domain], kinds: Kinds = ONE_KIND) -> list[BoundTerm]:
    if not isinstance(terms, Mapping):
        raise ValueError(
            f"terms must be a dict from names to terms, such as {{'shape': Smooth()}}, not "
            f"{type(terms).__name__}"
        )
    found = []
    for name, term in terms.items():
        if not isinstance(name, str):
            raise ValueError(f"terms has the key {name!r}, but a term's name must be text")
        if not isinstance(term, Term):
            raise ValueError(f"terms[{name!r}] must be Effects(...) or Smooth(...), not {term!r:.60}")
        if term.per_kind and kinds.learned_shares is None:
            raise ValueError(f"terms[{name!r}] is per_kind, but this fit has no kinds")
        basis = term.basis(f"terms[{name!r}]", domains)
        designs = [basis.design(f"terms[{name!r}]", domain) for domain in domains]
        copies = kinds.number if term.per_kind else 1
        limits.check(f"the number of parameters of terms[{name!r}]", copies * basis.size, limits.STATES)
        found.append(BoundTerm(name, term.prior_std, basis, designs, copies, term.per_kind))
    return found
