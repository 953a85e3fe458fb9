"""The distinct labels of a term of effects, and how they are found again in another domain."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from umaxent_bench.core.archives import Archive
from umaxent_bench.core.inputs import Document
from umaxent_bench.core.spelling import as_label, places_among
from umaxent_bench.kernels.types import Integers

if TYPE_CHECKING:
    import pandas as pd

Column = NDArray[np.generic]  # A label for each entry of a domain.


class LabelSet(NamedTuple):
    """Distinct labels, each made of a value from every level."""

    levels: Sequence["pd.Index"]
    codes: Integers  # (levels, labels)

    @classmethod
    def of(cls, columns: Sequence[Column]) -> "LabelSet":
        import pandas as pd

        levels, codes = [], []
        for column in columns:
            of_entries, distinct = _factorised(column)
            if distinct.dtype.kind == "O":
                merged, distinct = _factorised(as_column([as_label(one) for one in distinct]))
                of_entries = merged[of_entries]
            levels.append(distinct)
            codes.append(of_entries)
        every = np.array(codes, np.int32)
        return cls(levels, every[:, ~pd.DataFrame(every.T).duplicated().to_numpy()])

    def find(self, name: str, columns: Sequence[Column]) -> Integers:
        """Return the number of each entry's label, or -1."""
        import pandas as pd

        size = self.codes.shape[1]
        keys = np.zeros(size + len(columns[0]), np.int64)
        for level, known, column in zip(self.levels, self.codes, columns, strict=True):
            of_entries, distinct = _factorised(column)
            missing = [None] * bool(of_entries.min() < 0)  # Its code is -1, so it goes last.
            places = places_among(name, level.tolist(), distinct.tolist() + missing)
            keys = pd.factorize(keys * (len(level) + 1) + np.concatenate([known, places[of_entries]]) + 1)[0]
        return np.where(keys[size:] < size, keys[size:], -1).astype(np.int32)  # The known come first.

    def as_index(self, names: Sequence[str]) -> "pd.Index":
        import pandas as pd

        if len(names) == 1:
            return self.levels[0].take(self.codes[0]).rename(names[0])
        return pd.MultiIndex(self.levels, self.codes, names=names)

    def write(self, archive: Archive) -> Document:
        return {
            "levels": [archive.put_labels(level) for level in self.levels],
            "codes": archive.put(self.codes),
        }

    @classmethod
    def read(cls, entry: Document, archive: Archive) -> "LabelSet":
        levels = [_index(archive.labels(level)) for level in entry["levels"]]
        codes = archive[entry["codes"]].astype(np.int32, casting="same_kind")
        for level, own in zip(levels, codes, strict=True):
            if level.has_duplicates or own.min() < 0 or own.max() >= len(level):
                raise ValueError("a term's labels do not fit one another")
        return cls(levels, codes)


def as_column(labels: Sequence[Hashable]) -> Column:
    """NumPy would otherwise make a second axis of tuples."""
    return np.fromiter(labels, object, len(labels))


def _factorised(column: Column) -> tuple[Integers, "pd.Index"]:
    """Return each entry's place among the distinct labels, or -1 if it has none; and those labels."""
    import pandas as pd

    if column.dtype == object and not all(issubclass(kind, Hashable) for kind in set(map(type, column))):
        column = as_column([one if isinstance(one, Hashable) else as_label(one) for one in column])
    codes, distinct = pd.factorize(column)
    return codes, _index(distinct.tolist() if distinct.dtype == object else distinct)


def _index(values: Sequence[Hashable] | Column) -> "pd.Index":
    import pandas as pd

    return pd.Index(values, tupleize_cols=False)
