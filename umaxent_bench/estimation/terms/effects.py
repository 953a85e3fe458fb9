"""A term with one number for each label."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays
from umaxent_bench.core.archives import Archive, labels
from umaxent_bench.core.inputs import Document
from umaxent_bench.kernels.types import Floats, Integers, Mask

from ..model.likelihood import Domain
from .contract import AUTO, Basis, Design, Scale, Term, checked_flag, checked_scale
from .label_sets import Column, LabelSet
from .numbering import Numbering, labels_in, numbering_of, renumbered

if TYPE_CHECKING:
    import pandas as pd

_PASS_LABELS = "Pass the new map's labels to on, as labels={name: array}"
_LEAVE_IT = "To leave the term behind, pass labels={name: None} to on"


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Effects(Term):
    """A term of the reward with one number for each distinct label, such as a link or a state.

    The numbers have a Gaussian prior around 0, so a label that the data say little of stays near 0. On a new
    map a known label keeps its number, and a new one gets 0. A grid's states are known by their cells.

    Parameters
    ----------
    by
        Columns of `city.turns`; or "state", "action" or "element". With several, a label is each combination.
        Or one array of labels: (turns,); (S,) or (S, A); or (X,).
    prior_std
        The prior's standard deviation. "auto" chooses it by the marginal likelihood.
    per_kind
        In a mixture, whether each kind has its own. By default they share the term.

    References
    ----------
    MacKay (1992). Bayesian Interpolation. Neural Computation, 4(3).

    Examples
    --------
    The features know of B, but the walkers also like the second cell:

    >>> mdp = ub.grid("A . . . B").mdp({"b": "B"}, horizon=12)
    >>> tracks = ub.simulate(mdp, None, 300, reward=[0, 1.5, 0, 0, 1], seed=0).states
    >>> fit = ub.fit_irl(mdp, tracks, prior_std=2, terms={"place": ub.Effects("state")})
    >>> int(fit.terms["place"].values.idxmax())
    1
    """

    by: tuple[str | ArrayLike, ...]
    prior_std: Scale
    per_kind: bool

    def __init__(self, *by: str | ArrayLike, prior_std: Scale = AUTO, per_kind: bool = False) -> None:
        if not by:
            raise ValueError(
                "Effects needs the name of a column, such as 'state' or 'to', or an array of labels"
            )
        if all(isinstance(one, str) for one in by):
            if len(set(by)) < len(by):
                raise ValueError(f"Effects names a column twice: {by}")
        elif len(by) > 1 or not (arrays.is_sequence("by", by[0]) and hasattr(by[0], "__len__")):
            raise ValueError("Effects takes the names of columns, or else a single array of labels")
        vars(self).update(by=by, prior_std=checked_scale(prior_std), per_kind=checked_flag(per_kind))

    def __repr__(self) -> str:
        by = ", ".join(map(repr, self.by)) if isinstance(self.by[0], str) else "<labels>"
        return f"Effects({by}, prior_std={self.prior_std!r}, per_kind={self.per_kind})"

    def basis(self, name: str, domains: Sequence[Domain]) -> EffectsBasis:
        """For use inside the package.

        :meta private:
        """
        if isinstance(self.by[0], str):
            names = tuple(map(str, self.by))
            numbering = numbering_of(domains, names)
            columns = [
                np.concatenate([_complete(name, one, by, numbering) for one in domains]) for by in names
            ]
            return EffectsBasis(names, LabelSet.of(columns), numbering)
        given = [_complete(name, domain, self.by[0], {}) for domain in domains]  # Each must take them.
        return EffectsBasis(("label",), LabelSet.of(given[:1]), {}).relabelled(name, domains, self.by[0])


def _complete(name: str, domain: Domain, by: str | ArrayLike, numbering: Numbering) -> Column:
    column = labels_in(name, domain, by, numbering)
    _refuse_missing(name, domain, by, column)
    return column


def _refuse_missing(
    name: str, domain: Domain, by: str | ArrayLike, column: Column, among: Mask | bool = True
) -> None:
    import pandas as pd

    if (missing := pd.isna(column) & among).any():
        entry = int(missing.argmax())
        where = ", ".join(
            f"{key} {domain.labels(name, key)[entry : entry + 1].tolist()[0]!r}" for key in domain.key
        )
        source = f"the column {by!r}" if isinstance(by, str) else "its array"
        raise ValueError(
            f"{name}: {source} is missing {missing.sum():,} labels, such as that of {where}. Give those a "
            "label, as with fillna('none')"
        )


class _Assignment(NamedTuple):
    """A user's own labels, kept by the key of each entry so that they can follow it to another domain."""

    entries: LabelSet
    effects: Integers  # For each of those.


@dataclass(frozen=True, eq=False)
class EffectsBasis(Basis):
    columns: Sequence[str]
    known: LabelSet
    numbering: Numbering  # In the present domains.
    assignment: _Assignment | None = None
    is_left_behind: bool = False  # Whether `on` was told that every label is new.

    @property
    def size(self) -> int:
        return int(self.known.codes.shape[1])

    def design(self, name: str, domain: Domain) -> Design:
        if self.is_left_behind:
            return Design(self.size, np.full(math.prod(domain.shape), -1, np.int32))
        if self.assignment is None:
            return Design(self.size, self._effects_of(name, domain, self.columns))
        entries, effects = self.assignment
        places = entries.find(name, [labels_in(name, domain, key, self.numbering) for key in domain.key])
        if domain.numbered(domain.key[0]) is not None and places.min() < 0:
            raise ValueError(
                f"{name} was given an array of labels, and this map has other cells. {_PASS_LABELS}"
            )
        return Design(self.size, np.append(effects, -1)[places])

    def relabelled(self, name: str, domains: Sequence[Domain], given: ArrayLike) -> Self:
        """Return the same effects, for domains whose entries all have these labels, in this order."""
        first = domains[0]
        numbering = {
            column: names or range(len(first.numbered(column) or ()))
            for column, names in numbering_of(domains, first.key).items()
        }
        entries = LabelSet.of([labels_in(name, first, key, numbering) for key in first.key])
        assignment = _Assignment(entries, self._effects_of(name, first, [given]))
        return replace(self, numbering=numbering, assignment=assignment, is_left_behind=False)

    def moved(self, name: str, old: Sequence[Domain], new: Sequence[Domain]) -> Self:
        """Return the same effects for the `new` domains, or say why their labels mean other things there."""
        columns, advice = (self.columns, _LEAVE_IT) if self.assignment is None else (new[0].key, _PASS_LABELS)
        try:
            numbering = renumbered(self.numbering, columns, () if self.is_left_behind else old, new)
        except ValueError as error:
            raise ValueError(f"{name} {error}. {advice}") from None
        return replace(self, numbering=numbering, is_left_behind=False)

    def refuse_if_all_new(self, name: str, designs: Sequence[Design]) -> None:
        if not self.is_left_behind and all(design.rows.max() < 0 for design in designs):
            label = self.known.as_index(self.columns)[:1].tolist()[0]
            raise ValueError(
                f"{name}: this map has none of the fit's labels, such as {label!r} ({type(label).__name__}), "
                f"so every effect would be 0. Check the labels and their type. {_LEAVE_IT}"
            )

    def _effects_of(self, name: str, domain: Domain, by: Sequence[str | ArrayLike]) -> Integers:
        """A missing label is refused, unless the fit was to a file whose cells were empty there too."""
        columns = [labels_in(name, domain, one, self.numbering) for one in by]
        effects = self.known.find(name, columns)
        for one, column in zip(by, columns, strict=True):
            _refuse_missing(name, domain, one, column, effects < 0)
        return effects

    def shown(self, coefficients: Floats, values: Sequence[Floats]) -> pd.Series | pd.DataFrame:
        import pandas as pd

        levels, is_here = list(self.known.levels), np.ones(self.size, bool)
        for place, column in enumerate(self.columns):
            if (names := self.numbering.get(column)) and not isinstance(names, range):
                numbers = pd.Index(names, tupleize_cols=False).get_indexer(levels[place])
                is_here &= numbers[self.known.codes[place]] >= 0
                # The levels of an index must be distinct, even where they are not used.
                levels[place] = pd.Index(np.where(numbers < 0, -1 - np.arange(len(numbers)), numbers))
        index = LabelSet(levels, self.known.codes[:, is_here]).as_index(self.columns)
        if coefficients.ndim == 1:
            return pd.Series(coefficients[is_here], index, name="effect")
        return pd.DataFrame(coefficients[is_here], index).rename_axis(columns="kind")

    def write(self, archive: Archive) -> Document:
        assignment = self.assignment and [
            self.assignment.entries.write(archive),
            archive.put(self.assignment.effects),
        ]
        return {
            "columns": self.columns,
            "labels": self.known.write(archive),
            "assignment": assignment,
            "numbering": {
                column: len(own) if isinstance(own, range) else own for column, own in self.numbering.items()
            },
            "is_left_behind": self.is_left_behind,
        }

    @classmethod
    def read(cls, entry: Document, archive: Archive) -> Self:
        numbering = {  # Before format 5, every state was known by its number.
            column: range(own) if isinstance(own, int) else labels(own)
            for column, own in entry.get("numbering", {}).items()
        }
        columns, known = tuple(map(str, labels(entry["columns"]))), LabelSet.read(entry["labels"], archive)
        if len(columns) != len(known.levels):
            raise ValueError("a term's labels do not fit one another")
        basis = cls(columns, known, numbering, is_left_behind=bool(entry.get("is_left_behind")))
        if entry["assignment"] is None:
            return basis
        entries = LabelSet.read(entry["assignment"][0], archive)
        effects = archive[entry["assignment"][1]].astype(np.int32, casting="same_kind")
        if effects.shape != entries.codes.shape[1:] or effects.min() < -1 or effects.max() >= basis.size:
            raise ValueError("a term's labels do not fit one another")
        return replace(basis, assignment=_Assignment(entries, effects))
