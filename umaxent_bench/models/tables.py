"""CSV files as people save them. Every cell stays text until a caller asks for more."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from ..kernels.jit import Floats, Integers
from . import limits

_SEPARATORS = ",;\t|"
_TITLE_LINES = 100
_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"


class Names:
    """The names of one kind of thing. Case, or the ".0" that spreadsheets add, may differ."""

    def __init__(self, kind: str, labels: Iterable[str]) -> None:
        self.kind, self.labels = kind, list(labels)
        alike = Counter(map(_loosely, self.labels))
        self._codes = {label: code for code, label in enumerate(self.labels)}
        self._loose_codes = {
            _loosely(label): code for label, code in self._codes.items() if alike[_loosely(label)] == 1
        }

    def __len__(self) -> int:
        return len(self.labels)

    def __str__(self) -> str:
        return f"the {self.kind} ({', '.join(self.labels[:8])}{', ...' if len(self) > 8 else ''})"

    def code(self, text: str) -> int | None:
        return self._codes.get(text, self._loose_codes.get(_loosely(text)))


def _loosely(name: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", name.casefold())


def natural_order(name: str) -> tuple[list[str], str]:
    return [part.zfill(30) if part.isdigit() else part for part in re.split(r"(\d+)", name.casefold())], name


@dataclass(frozen=True)
class Table:
    path: Path
    cells: pd.DataFrame  # Indexed by row of the file.
    separator: str

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def others(self, *known: str) -> list[str]:
        """Return the other columns, less those that hold remarks and no digit at all."""
        others = [column for column in self.cells if column not in known]
        remarks = [column for column in others if not self.cells[column].str.contains(r"\d").any()]
        for column in remarks:
            logging.getLogger(__name__).warning(
                "Note: %s: column %r has no numbers, and is ignored", self.path, column
            )
        return [column for column in others if column not in remarks]

    def refuse(self, wrong: "pd.Series | np.ndarray", column: str, cause: str) -> None:
        """Raise for the first row that is `wrong`, if there is one."""
        for row, text in self.cells.loc[wrong, column].head(1).items():
            self.fail(f"row {row}: {column} is {repr(text) if text else 'empty'}, {cause}")

    def fail(self, message: str) -> NoReturn:
        raise ValueError(f"{self.path}, {message}")

    def names(self, kind: str, column: str, *other_keys: str) -> Names:
        """Return a column's names, sorted so that the order of the rows cannot change a result.

        Two that look alike are distinct if both occur with the same `other_keys`, as one name
        could not. Otherwise they may be a slip, so they are refused.
        """
        texts = self.cells[column]
        self.refuse(texts == "", column, "but needs a name")
        distinct = texts.drop_duplicates()
        loose = distinct.map(_loosely)
        for _, twins in distinct[loose.duplicated(keep=False)].groupby(loose):
            rows = self.cells.loc[texts.isin(twins), [column, *other_keys]].drop_duplicates()
            if other_keys and not rows.duplicated(list(other_keys)).any():
                cause = f"but {twins.iloc[0]!r} in row {twins.index[0]}; spell them alike, or rename one"
                self.refuse(texts == twins.iloc[1], column, cause)
        return Names(kind, sorted(distinct, key=natural_order))

    def codes(self, column: str, names: Names, empty: int | None = None) -> Integers:
        positions, texts = pd.factorize(self.cells[column])
        codes = np.array([names.code(text) if text else empty for text in texts], dtype=float)[positions]
        self.refuse(np.isnan(codes), column, f"which is not one of {names}")
        return np.asarray(codes, np.int64)

    def numbers(self, column: str) -> Floats:
        texts = self.cells[column].str.replace("\N{MINUS SIGN}", "-")
        for mark in ",.":
            if self._decimal_marks != {mark} and (
                mark == "," or self.separator == ";" or "," in self._decimal_marks
            ):
                cause = (
                    f"where {mark!r} could mark decimals or thousands; write it without a thousands "
                    "mark, or add a 0"
                )
                self.refuse(texts.str.fullmatch(_could_be_thousands(mark)), column, cause)
        texts = texts.str.replace(",", ".")
        self.refuse(~texts.str.fullmatch(_NUMBER), column, "which is not a plain number")
        numbers = texts.to_numpy(dtype=str).astype(float)
        self.refuse(np.abs(numbers) > limits.MAGNITUDE, column, f"above the limit of {limits.MAGNITUDE:g}")
        return np.asarray(numbers)

    def refuse_repeats(self, what: str, *keys: Integers) -> None:
        table = pd.DataFrame(dict(enumerate(keys)), index=self.cells.index)
        for row in table.index[table.duplicated()]:
            self.fail(
                f"row {row}: it has the same {what} as row {(table == table.loc[row]).all(axis=1).idxmax()}"
            )

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that some cell of this file can only be using for decimals."""
        texts = pd.Series(pd.unique(self.cells.to_numpy().ravel()), dtype=str)
        return {
            mark
            for mark in ",."
            if (
                texts.str.fullmatch(rf"[+-]?\d*[{mark}]\d+([eE].+)?")
                & ~texts.str.fullmatch(_could_be_thousands(mark))
            ).any()
        }


def _could_be_thousands(mark: str) -> str:
    return rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"


def _heading(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.strip().casefold())


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Read the table under the first line that names every required column."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    top, separator = _find_header(path, lines, required)
    width = 1 + max(line.count(separator) for line in lines[top:])
    limits.check(f"the number of cells in {path}", width * len(lines), limits.CELLS)
    body = io.StringIO("\n" * top + "\n".join(lines[top:]))
    try:
        cells = pd.read_csv(
            body,
            sep=separator,
            names=range(width),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise ValueError(f"{path} is not a well-formed table; look for an unclosed quote ({error})") from None
    cells = cells.fillna("").apply(lambda column: column.str.strip()).set_axis(cells.index + 1)
    headings, cells = cells.iloc[top].tolist(), cells.iloc[top + 1 :]
    headings = [_heading(text) if _heading(text) in (*required, *optional) else text for text in headings]
    for position, heading in enumerate(headings):
        # A first column with no heading is the row numbers that pandas and R write.
        for row in cells.index[cells[position] != ""] if position and not heading else ():
            raise ValueError(
                f"{path}, row {row}: column {position + 1} holds {cells.at[row, position]!r}, but "
                "has no heading"
            )
        if heading and headings.count(heading) > 1:
            raise ValueError(f"{path}, row {top + 1}: two columns are headed {heading!r}")
    cells = cells.set_axis(headings, axis=1).drop(columns="", errors="ignore")
    cells = cells[(cells != "").any(axis=1)]
    if cells.empty:
        raise ValueError(f"{path} has no data under its header")
    return Table(path, cells, separator)


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str]:
    closest: set[str] = set()
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            fields = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
            )
            found = set(required) & set(map(_heading, fields))
            if len(found) == len(required):
                return number, separator
            closest = max(closest, found, key=len)
    missing = ", ".join(column for column in required if column not in closest)
    raise ValueError(f"{path} needs a header row with the columns {', '.join(required)}; it lacks {missing}")
