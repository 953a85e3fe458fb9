"""Names for the kinds of input that the public functions accept.

pandas and SciPy are slow to import, so their types are named in quotes.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import pandas as pd
    from scipy import sparse

Labels: TypeAlias = Sequence[Hashable]  # The names of some features, states or symbols, in order.
Pandas: TypeAlias = "pd.Series | pd.DataFrame"
Sparse: TypeAlias = "sparse.sparray | sparse.spmatrix"

# An array, nested lists, a DataFrame or a SciPy sparse matrix.
Matrix: TypeAlias = "ArrayLike | Pandas | Sparse"
# One entry for each track or trip. If those are labelled, a Series or a dict is matched to them by label.
PerTrack: TypeAlias = "ArrayLike | pd.Series | Mapping[Hashable, Hashable]"
# An (N, T) array or a list of sequences of any lengths, in which -1, NaN or None marks a gap.
Sequences: TypeAlias = "ArrayLike | Pandas | Iterable[Iterable[object]]"
# The sequences of one sensor, or a dict of them by sensor.
Observations: TypeAlias = "Sequences | Mapping[str, Sequences]"
# One number, one for each weight, "auto", or None for no prior.
PriorStd: TypeAlias = "float | ArrayLike | Literal['auto'] | None"
# The values at which some weights are held, by their names or numbers.
Fixed: TypeAlias = "Mapping[str, float] | Mapping[int, float] | pd.Series | None"

# What a JSON or TOML parser gives, or an untyped library takes as keywords. Only a reader can check it.
Document: TypeAlias = dict[str, Any]
