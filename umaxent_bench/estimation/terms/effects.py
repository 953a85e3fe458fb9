"""A term with one number for each label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from umaxent_bench.core import arrays
from umaxent_bench.core.archives import Archive, labels
from umaxent_bench.kernels.types import Floats, Integers

from ..likelihood import Domain
from .contract import AUTO, Basis, Design, Term, checked_flag, checked_scale

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Effects(Term):
    """A term of the reward with one number for each distinct label, such as a link or a state.

    The numbers have a Gaussian prior around 0, so a label that the data say little of stays near 0. On a new
    map a known label keeps its number, and a new one gets 0.

    Parameters
    ----------
    by
        Columns of `city.turns`; or "state", "action" or "element". With several, a label is each combination.
        Or one array of labels: (turns,); (S,) or (S, A); or (X,).
    prior_std
        The prior's standard deviation. "auto" chooses it by the marginal likelihood.
    per_kind
        In a mixture, whether each kind has its own. By default they share the term.

    Examples
    --------
    The features know of B, but the walkers also like the second cell:

    >>> mdp = ub.grid("A . . . B").mdp({"b": "B"}, horizon=12)
    >>> tracks = ub.simulate(mdp, None, 300, reward=[0, 1.5, 0, 0, 1], seed=0).states
    >>> fit = ub.fit_irl(mdp, tracks, prior_std=2, terms={"place": ub.Effects("state")})
    >>> int(fit.terms["place"].values.idxmax())
    1
    """

    by: tuple[Any, ...]
    prior_std: Any
    per_kind: bool

    def __init__(self, *by: Any, prior_std: Any = AUTO, per_kind: bool = False) -> None:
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

    def basis(self, name: str, domains: Sequence[Domain]) -> "EffectsBasis":
        if isinstance(self.by[0], str):
            columns = [np.concatenate([_column(name, domain, by) for domain in domains]) for by in self.by]
            return EffectsBasis(self.by, _LabelSet.of(columns))
        given = [_column(name, domain, self.by[0]) for domain in domains]  # Each must take them.
        return EffectsBasis(("label",), _LabelSet.of(given[:1])).relabelled(name, domains[0], self.by[0])


def _column(name: str, domain: Domain, by: Any) -> Any:
    import pandas as pd

    column = domain.labels(name, by)
    missing = pd.isna(column)
    if missing.any():
        entry = int(missing.argmax())
        where = ", ".join(
            f"{key} {domain.labels(name, key)[entry : entry + 1].tolist()[0]!r}" for key in domain.key
        )
        source = f"the column {by!r}" if isinstance(by, str) else "its array"
        raise ValueError(
            f"{name}: {source} is missing {missing.sum():,} labels, such as that of {where}. Give those a "
            "label, as with fillna('none')"
        )
    if column.dtype == object and any(isinstance(label, list) for label in column):
        # OSMnx gives a merged street a list of names, in no fixed order.
        column = pd.Series(column).map(
            lambda one: tuple(sorted(one, key=str)) if isinstance(one, list) else one
        )
        return column.to_numpy()
    return column


class _LabelSet(NamedTuple):
    """Distinct labels, each made of a value from every level."""

    levels: Sequence["pd.Index"]
    codes: Integers  # (levels, labels)

    @classmethod
    def of(cls, columns: Sequence[Any]) -> "_LabelSet":
        import pandas as pd

        found = [pd.factorize(column) for column in columns]
        codes = np.array([codes for codes, _ in found], np.int32)
        distinct = ~pd.DataFrame(codes.T).duplicated().to_numpy()
        return cls([_index(level) for _, level in found], codes[:, distinct])

    def find(self, columns: Sequence[Any]) -> Integers:
        """Return the number of each label, or -1."""
        import pandas as pd

        size = self.codes.shape[1]
        keys = np.zeros(size + len(columns[0]), np.int64)
        for level, known, column in zip(self.levels, self.codes, columns, strict=True):
            both = np.concatenate([known, level.get_indexer(_index(column))])
            keys = pd.factorize(keys * (len(level) + 1) + both + 1)[0]
        return np.where(keys[size:] < size, keys[size:], -1).astype(np.int32)  # The known come first.

    def as_index(self, names: Sequence[str]) -> "pd.Index":
        import pandas as pd

        if len(names) == 1:
            return self.levels[0].take(self.codes[0]).rename(names[0])
        return pd.MultiIndex(self.levels, self.codes, names=names)

    def write(self, archive: Archive) -> dict[str, Any]:
        return {
            "levels": [archive.put_labels(level) for level in self.levels],
            "codes": archive.put(self.codes),
        }

    @classmethod
    def read(cls, entry: Mapping[str, Any], archive: Archive) -> "_LabelSet":
        levels = [_index(archive.labels(level)) for level in entry["levels"]]
        codes = archive[entry["codes"]].astype(np.int32, casting="same_kind")
        for level, own in zip(levels, codes, strict=True):
            if level.has_duplicates or own.min() < 0 or own.max() >= len(level):
                raise ValueError("a term's labels do not fit one another")
        return cls(levels, codes)


def _index(values: Any) -> "pd.Index":
    import pandas as pd

    return pd.Index(values, tupleize_cols=False)


class _Assignment(NamedTuple):
    """A user's own labels, kept by the key of each entry so that they can follow it to another domain."""

    entries: _LabelSet
    effects: Integers  # For each of those.


@dataclass(frozen=True, eq=False)
class EffectsBasis(Basis):
    columns: Sequence[str]
    known: _LabelSet
    assignment: _Assignment | None = None

    @property
    def size(self) -> int:
        return int(self.known.codes.shape[1])

    def design(self, name: str, domain: Domain) -> Design:
        if self.assignment is None:
            return Design(self.size, self.known.find([_column(name, domain, by) for by in self.columns]))
        entries, effects = self.assignment
        places = entries.find([domain.labels(name, key) for key in domain.key])
        if domain.is_numbered and (len(places) != len(effects) or places.min() < 0):
            raise ValueError(
                f"{name} was given an array of labels, which does not suit a map of another size. Pass the "
                "new "
                "map's labels to on, as labels={name: array}"
            )
        return Design(self.size, np.append(effects, -1)[places])

    def relabelled(self, name: str, domain: Domain, given: Any) -> "EffectsBasis":
        """Return the same effects, for a domain whose entries have these labels."""
        entries = _LabelSet.of([domain.labels(name, key) for key in domain.key])
        return replace(self, assignment=_Assignment(entries, self.known.find([_column(name, domain, given)])))

    def shown(self, coefficients: Floats, values: Sequence[Floats]) -> "pd.Series | pd.DataFrame":
        import pandas as pd

        index = self.known.as_index(self.columns)
        if coefficients.ndim == 1:
            return pd.Series(coefficients, index, name="effect", copy=True)
        return pd.DataFrame(coefficients, index, copy=True).rename_axis(columns="kind")

    def write(self, archive: Archive) -> dict[str, Any]:
        assignment = self.assignment and [
            self.assignment.entries.write(archive),
            archive.put(self.assignment.effects),
        ]
        return {"columns": self.columns, "labels": self.known.write(archive), "assignment": assignment}

    @classmethod
    def read(cls, entry: Mapping[str, Any], archive: Archive) -> Self:
        basis = cls(tuple(labels(entry["columns"])), _LabelSet.read(entry["labels"], archive))
        if len(basis.columns) != len(basis.known.levels):
            raise ValueError("a term's labels do not fit one another")
        if entry["assignment"] is None:
            return basis
        entries = _LabelSet.read(entry["assignment"][0], archive)
        effects = archive[entry["assignment"][1]].astype(np.int32, casting="same_kind")
        if effects.shape != entries.codes.shape[1:] or effects.min() < -1 or effects.max() >= basis.size:
            raise ValueError("a term's labels do not fit one another")
        return replace(basis, assignment=_Assignment(entries, effects))
