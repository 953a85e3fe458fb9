"""Stand-ins for the tables of a model that are to be learned."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from umaxent_bench.core import arrays, limits
from umaxent_bench.core.inputs import Labels, Matrix, PriorStd
from umaxent_bench.core.probabilities import Layout
from umaxent_bench.kernels.sparse import Rows
from umaxent_bench.kernels.types import Floats, Integers, Mask

Values = Rows | Floats  # A table of probabilities, or a flat one of real numbers.
Read = TypeVar("Read", bound=Values)
Reader: TypeAlias = "Callable[[Matrix], tuple[Read, Layout]]"


@dataclass(frozen=True, eq=False)
class Unknown:
    """A table of probabilities to be learned, entry by entry. The guess's zeros stay zero.

    Parameters
    ----------
    guess
        A channel, transitions or a start, in its usual form.
    strength
        How many observations the guess of each row counts for: one number, or one for each row.
        The log prior is  sum strength * guess * log(table).

    Examples
    --------
    >>> rough = ub.Unknown([[0.8, 0.2], [0.2, 0.8]], strength=100)
    >>> ub.fit_maxent([[0], [1]], [30, 70], rough, prior_std=1).channel.round(1)
    array([[0.8, 0.2],
           [0.2, 0.8]])
    """

    guess: Matrix
    _: KW_ONLY
    strength: ArrayLike

    def __post_init__(self) -> None:
        if isinstance(self.guess, (Unknown, Parametric)) or self.guess is None:
            raise ValueError("the guess of an Unknown must be a table of probabilities")
        given = arrays.floats("strength", self.strength, {0: "()", 1: "(rows,)", 2: "(S, A)"})
        if not np.all(arrays.require_finite("strength", given) >= 0):
            raise ValueError(f"strength must be 0 or more, not {given.min()}")


@dataclass(frozen=True, eq=False)
class Parametric:
    """A table that is `function(parameters)`, for a short vector of parameters to be learned.

    Parameters
    ----------
    function
        Takes the vector, and returns the table in its usual form. It is differentiated numerically,
        so it must be smooth. Where it returns an invalid table, the fit steps back.
    guess
        The vector to start from.
    prior_std
        Standard deviation of a Gaussian prior around the guess: one number, one for each
        parameter, or None for no prior.

    Examples
    --------
    >>> line = ub.grid("A . . B")
    >>> mdp = line.mdp({"b": "B"}, horizon=8)
    >>> tracks = ub.simulate(mdp, [1.0], 500, line.blur(0.5), seed=0).observations
    >>> blur = ub.Parametric(lambda x: line.blur(x[0]), [1.0], prior_std=1)
    >>> ub.fit_irl(mdp, tracks, blur, prior_std=2).parameters["channel"].round(1)
    array([0.5])
    """

    function: Callable[[Floats], Matrix]
    guess: ArrayLike
    _: KW_ONLY
    prior_std: PriorStd

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(
                f"the function of a Parametric must be callable, not {type(self.function).__name__}"
            )
        vector = np.atleast_1d(arrays.floats("guess", self.guess, {0: "()", 1: "(parameters,)"}))
        limits.check("the number of a Parametric's parameters", len(vector), limits.PARAMETRIC)
        vars(self)["guess"] = arrays.read_only(arrays.require_finite("guess", vector))
        precisions(self.prior_std, range(len(vector)), "parameters")

    def table_at(self, parameters: Floats) -> Matrix:
        """Return the function's table, or raise `OutOfRangeError` where it has none.

        :meta private:
        """
        try:
            with np.errstate(all="ignore"):
                return self.function(parameters.copy())
        except (ArithmeticError, ValueError) as error:
            raise arrays.OutOfRangeError(f"the function raised {error!r}") from error


Learned = Unknown | Parametric
Learnable: TypeAlias = "Matrix | Learned"  # A table, or a stand-in for one that is to be learned.
# The values of each learned table by its `LearnedTable`, each term's by itself, and the weights by `WEIGHTS`.
TableValues = Mapping[Any, Any]
WEIGHTS = "weights"


def precisions(prior_std: PriorStd, labels: Labels, of: str) -> Floats:
    """Return 1 / prior_std² for each label. None, or infinity among several, is no prior."""
    if prior_std is None:
        return np.zeros(len(labels))
    widths: float | Floats
    if isinstance(prior_std, (float, int)) or np.ndim(prior_std) == 0:
        least = widths = arrays.positive_number("prior_std", prior_std)
    else:
        given = (
            arrays.aligned("prior_std", prior_std, labels, of) if arrays.is_pandas(prior_std) else prior_std
        )
        widths = arrays.floats("prior_std", given, {1: f"({of},)"})
        if len(widths) != len(labels):
            raise ValueError(f"prior_std has {len(widths)} entries, but there are {len(labels)} {of}")
        if not np.all(widths > 0):
            k = int(np.argmin(widths > 0))
            raise ValueError(f"prior_std[{labels[k]!r}] is {widths[k]}, but must be positive")
        least = widths.min()
    if least < 1e-100:
        raise ValueError(f"prior_std is {least}, which is too small to compute with")
    if type(widths) is not float:
        return np.asarray(1 / widths / widths)
    precision = np.empty(len(labels))
    precision.fill(1 / widths / widths)
    return precision


@dataclass(frozen=True, eq=False)
class LearnedTable:
    """A stand-in, and the place in a model where it stands."""

    name: str
    given: Learned
    read: Reader[Values]
    guess: Any  # `Rows` or flat real numbers, as its place needs.
    layout: Layout
    unit: Floats | None = None  # For real numbers: the change in each that would matter.
    ignored: Mask | None = None  # The rows that this place does not take from the stand-in.
    # If it repeats the rows of a table in a smaller MDP: that table, and its entry behind each of these.
    copy_of: tuple[LearnedTable, Integers] | None = None

    def values_of(self, table: Matrix, parameters: Floats) -> Values:
        """Read what a Parametric's function returned, as this place needs it."""
        values, layout = _checked(self.name, self.read, table, parameters)
        if layout.shape != self.layout.shape:
            raise ValueError(
                f"{self.name}: the Parametric's function returned shape {layout.shape} at "
                f"{parameters.tolist()}, but {self.layout.shape} at its guess"
            )
        return values

    def strengths(self) -> Floats:
        """Return an Unknown's strength for each row."""
        assert isinstance(self.given, Unknown)
        strength = self.given.strength
        name = f"the strength of {self.name}"
        shape = self.layout.shape[:-1]
        if arrays.is_pandas(strength):
            rows = self.layout.labels[0] if self.layout.labels else range(shape[0] if shape else 1)
            strength = arrays.aligned(name, strength, rows, "rows")
        given = np.asarray(strength, float)
        if given.shape not in ((), shape, (n_rows := int(np.prod(shape)),)):
            raise ValueError(f"{name} has shape {given.shape}, but must be one number or have shape {shape}")
        return np.broadcast_to(given.ravel(), n_rows).copy()


def _checked(name: str, read: Reader[Read], table: Matrix, parameters: Floats) -> tuple[Read, Layout]:
    try:
        return read(table)
    except ValueError as error:
        kind = arrays.OutOfRangeError if isinstance(error, arrays.OutOfRangeError) else ValueError
        raise kind(
            f"{name}: the Parametric's function returned a bad table at {parameters.tolist()}: {error}"
        ) from None


def bound(name: str, given: Learnable, read: Reader[Read]) -> tuple[Read, Layout, LearnedTable | None]:
    """Read a table, or the guess of a stand-in for one."""
    if isinstance(given, Unknown):
        values, layout = read(given.guess)
    elif isinstance(given, Parametric):
        guess = np.asarray(given.guess, float)
        values, layout = _checked(name, read, given.function(guess.copy()), guess)
    else:
        return *read(given), None
    learned_table = LearnedTable(name, given, read, values, layout)
    if isinstance(given, Unknown):
        learned_table.strengths()
    return values, layout, learned_table


def guessed(name: str, table: Matrix, strengths: Mapping[str, float]) -> Learnable:
    return Unknown(table, strength=strengths[name]) if name in strengths else table
