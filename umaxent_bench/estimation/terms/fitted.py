"""Terms after a fit: what a user sees of them, how they move to another domain, and how they are saved."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays
from umaxent_bench.core.archives import Archive
from umaxent_bench.core.inputs import Document, Pandas
from umaxent_bench.kernels.types import Floats

from ..model.likelihood import Domain
from .contract import Basis, BoundTerm, Design, add_to
from .effects import EffectsBasis
from .smooth import SmoothBasis

_BASES: dict[str, type[Basis]] = {"effects": EffectsBasis, "smooth": SmoothBasis}


@dataclass(frozen=True, eq=False, repr=False)
class FittedTerm:
    """One entry of `fit.terms`.

    Attributes
    ----------
    prior_std
        The term's scale: as it was given, or as the data chose it. A term that they do not need gets 1e-6.
    effective_parameters
        How many of its parameters the data determine, which `aic` and `bic` count.
    values
        For `Effects`, a Series by label. For `Smooth`, an array with its value at each row of the features;
        with several tables of features, a list of those. A term that is per kind has a column for each.

    Examples
    --------
    >>> own = {"own": ub.Effects("element", prior_std=1)}
    >>> term = ub.fit_maxent([[0], [0]], [100, 400], prior_std=1, terms=own).terms["own"]
    >>> term.values.round(1).tolist()
    [-0.7, 0.7]
    """

    prior_std: float
    effective_parameters: float
    basis: Basis
    coefficients: Floats  # (size,), or (size, kinds).
    rewards: Sequence[Floats]  # Its design's values in each domain, with the same last axis.

    @property
    def values(self) -> Floats | list[Floats] | Pandas:
        return self.basis.shown(self.coefficients, [reward.copy() for reward in self.rewards])

    def suits(self, term: BoundTerm) -> bool:
        """Say whether its coefficients mean the same in a term of another fit.

        :meta private:
        """
        if (
            term.size != self.coefficients.size
            or term.basis.size != self.basis.size
            or len(term.designs) != len(self.rewards)
        ):
            return False
        pairs = zip(rewards_of(term.designs, self.coefficients), self.rewards, strict=True)
        return all(new.shape == old.shape and np.allclose(new, old) for new, old in pairs)

    def __repr__(self) -> str:
        return (
            f"prior_std {self.prior_std:.3g}, {self.effective_parameters:,.1f} effective parameters "
            f"of {self.coefficients.size:,}"
        )


FittedTerms = Mapping[str, FittedTerm]
NO_TERMS: FittedTerms = {}


def rewards_of(designs: Sequence[Design], coefficients: Floats) -> list[Floats]:
    if coefficients.ndim == 1:
        return [design.values(coefficients) for design in designs]
    return [np.stack([design.values(own) for own in coefficients.T], axis=-1) for design in designs]


def fitted_term(term: BoundTerm, x: Floats, prior_std: float, effective_parameters: float) -> FittedTerm:
    coefficients = (x.reshape(term.copies, -1).T if term.per_kind else x).copy()
    return FittedTerm(
        prior_std, effective_parameters, term.basis, coefficients, rewards_of(term.designs, coefficients)
    )


def add_terms(reward: Floats, terms: FittedTerms, domain: int, kind: int) -> Floats:
    """Add to a linear reward, in place, what the terms give in the domain of this number."""
    for term in terms.values():
        values = term.rewards[domain]
        add_to(reward, values if term.coefficients.ndim == 1 else values[..., kind])
    return reward


def check_sizes(terms: FittedTerms, domains: Sequence[Domain], kinds: int) -> None:
    """Refuse saved terms that are not of these domains."""
    for name, term in terms.items():
        last = term.coefficients.shape[1:]
        sizes = [reward.size / math.prod(last) for reward in term.rewards]
        fits = len(sizes) == len(domains) and all(
            size in (domain.shape[0], math.prod(domain.shape))
            for size, domain in zip(sizes, domains, strict=True)
        )
        features = term.basis.columns if isinstance(term.basis, SmoothBasis) else [0]
        if not fits or last not in ((), (kinds,)) or max(features) >= len(domains[0].feature_names):
            raise ValueError(f"the term {name!r} and the model do not fit one another")


def moved(
    terms: FittedTerms,
    old: Sequence[Domain],
    new: Sequence[Domain],
    labels: Mapping[str, ArrayLike | None] | None,
) -> FittedTerms:
    """Return the same terms in other domains. `labels` has a new array of labels, or None, for some terms."""
    if not isinstance(labels, Mapping | None):
        raise ValueError(
            f"labels must be a dict from the name of a term to its labels, not {type(labels).__name__}"
        )
    bases = dict[str, Basis]()
    for name, given in (labels or {}).items():
        basis = terms[name].basis if name in terms else None
        if not isinstance(basis, EffectsBasis) or (basis.assignment is None and given is not None):
            raise ValueError(
                f"labels has the key {name!r}, which is not a term that was given an array of labels"
            )
        if given is None:
            bases[name] = replace(basis, is_left_behind=True)
        else:
            bases[name] = basis.relabelled(f"labels[{name!r}]", new, given)
    found = {}
    for name, term in terms.items():
        title, basis = f"terms[{name!r}]", bases.get(name, term.basis)
        if isinstance(basis, EffectsBasis) and name not in bases:
            basis = basis.moved(title, old, new)
        designs = [basis.design(title, domain) for domain in new]
        if isinstance(basis, EffectsBasis):
            basis.refuse_if_all_new(title, designs)
        found[name] = replace(term, basis=basis, rewards=rewards_of(designs, term.coefficients))
    return found


def write(terms: FittedTerms, archive: Archive) -> Document:
    kinds = {kind: name for name, kind in _BASES.items()}
    return {
        name: {
            "type": kinds[type(term.basis)],
            "prior_std": term.prior_std,
            "effective_parameters": term.effective_parameters,
            "basis": term.basis.write(archive),
            "coefficients": archive.put(term.coefficients),
            "rewards": [archive.put(reward) for reward in term.rewards],
        }
        for name, term in terms.items()
    }


def read(entries: Document, archive: Archive) -> FittedTerms:
    def finite(name: str, shapes: dict[int, str]) -> Floats:
        return arrays.require_finite("a term", arrays.floats("a term", archive[name], shapes))

    terms = {}
    for name, entry in entries.items():
        terms[name] = term = FittedTerm(
            arrays.positive_number("a term's prior_std", entry["prior_std"]),
            float(entry["effective_parameters"]),
            _BASES[entry["type"]].read(entry["basis"], archive),
            finite(entry["coefficients"], {1: "(size,)", 2: "(size, kinds)"}),
            [finite(reward, {1: "(rows,)", 2: "(S, A)", 3: "(S, A, kinds)"}) for reward in entry["rewards"]],
        )
        if len(term.coefficients) != term.basis.size:
            raise ValueError(f"the term {name!r} and its coefficients do not fit one another")
    return terms
