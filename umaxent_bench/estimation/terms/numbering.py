"""What the numbers of states and actions stand for, so that an effect stays with its cell on another map."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..model.likelihood import Domain
from .label_sets import Column, as_column

# For each column of numbers, such as "state", what they stand for; see `Domain.numbered`. The list is empty
# where several grids number their cells in different ways.
Numbering = Mapping[str, Sequence[Hashable]]
_UNKNOWN = range(0)


def numbering_of(domains: Sequence[Domain], columns: Sequence[str]) -> Numbering:
    found = dict[str, Sequence[Hashable]]()
    for column in columns:
        every = [own for domain in domains if (own := domain.numbered(column)) is not None]
        if any(isinstance(own, range) for own in every):
            found[column] = range(max(map(len, every)))
        elif every:
            found[column] = every[0] if all(own == every[0] for own in every) else []
    return found


def renumbered(
    numbering: Numbering, columns: Sequence[str], old: Sequence[Domain], new: Sequence[Domain]
) -> Numbering:
    """Return that of the `new` domains. If either side has only numbers, their counts must agree."""
    found = dict(numbering)
    for column, names in numbering_of(new, columns).items():
        known = numbering.get(column, _UNKNOWN)
        if not (isinstance(known, range) or isinstance(names, range)):
            found[column] = names
            continue
        allowed = {len(known)} | (_counts(old, column) if isinstance(known, range) else set())
        if others := _counts(new, column) - allowed:
            raise ValueError(
                f"can match each {column} only by its number, which does not suit a map of another size: "
                f"this one has {min(others):,} {column}s"
            )
    return found


def labels_in(name: str, domain: Domain, by: str | ArrayLike, numbering: Numbering) -> Column:
    """Return each entry's label. A state's is its cell if that is known, and otherwise its number."""
    column: Column = domain.labels(name, by)
    if not isinstance(by, str) or isinstance(known := numbering.get(by, _UNKNOWN), range):
        return column
    own = domain.numbered(by)
    return np.take(as_column(known if own is None or isinstance(own, range) else own), column.astype(int))


def _counts(domains: Sequence[Domain], column: str) -> set[int]:
    return {len(domain.numbered(column) or ()) for domain in domains}
