"""CSV files as people save them. Every cell stays text until a caller asks for more."""

import csv
import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from umaxent_bench.kernels.types import Floats, Integers, Mask

from . import limits
from .caching import cached
from .sequences import MISSING_WORDS

_SEPARATORS = ",;\t|"
_TITLE_LINES = 100
_CHUNK_ROWS = 10**6
_DIGITS = re.compile(r"(\d+)")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_LAST_STOP = re.compile(r"(\w)[.,;:]$")
_ADDED_ZEROS = re.compile(r"^(-?\d+)[.,]0+$")  # Spreadsheets add the ".0".
_TWO_NUMBERS = re.compile(r"-?\d+[.,]\s?-?\d*[1-9]\d*")
_TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
# A spreadsheet runs a cell that starts with one of these, so we write an apostrophe before it.
ARMED = ("=", "+", "-", "@", "\t", "\r", "'")
_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"


class Names:
    """The names of one kind of thing. One that is spelled a little differently still matches."""

    def __init__(self, kind: str, labels: Iterable[str]) -> None:
        self.kind = kind
        self.labels = list(labels)
        self._codes = {label: code for code, label in enumerate(self.labels)}

    def __len__(self) -> int:
        return len(self.labels)

    def __str__(self) -> str:
        return f"the {self.kind} ({', '.join(self.labels[:8])}{', ...' if len(self) > 8 else ''})"

    def code(self, text: str) -> int | None:
        return self._codes[text] if text in self._codes else self._loose_codes.get(self.loosely(text))

    @cached
    def _loose_codes(self) -> dict[str, int]:
        alike = Counter(map(self.loosely, self.labels))
        return {
            self.loosely(label): code
            for label, code in self._codes.items()
            if alike[self.loosely(label)] == 1
        }

    def loosely(self, text: str) -> str:
        """Beside a name such as 1,1, the name 1,0 is no spelling of 1."""
        loose = _loosely(text)
        return loose if loose.isalnum() or self._has_pairs else _ADDED_ZEROS.sub(r"\1", loose)

    @cached
    def _has_pairs(self) -> bool:
        return any(_TWO_NUMBERS.fullmatch(label) for label in self.labels if not label.isalnum())


def _loosely(name: str) -> str:
    """Drop what a reader would not notice: case, Unicode form, spacing, unseen marks and a last stop."""
    if name.isascii() and name.isalnum():  # The same as below, and quick.
        return name.lower()
    spaced = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    visible = "".join(filter(str.isprintable, _COLOUR_CODE.sub("", spaced)))
    return _LAST_STOP.sub(r"\1", visible)


def natural_order(name: str) -> str:
    if name.isdecimal():  # The same as below, and quick for a million numbered tracks.
        return f"\1{name.zfill(30)}\1\0{name}"
    parts = _DIGITS.split(name.casefold())
    parts[1::2] = [digits.zfill(30) for digits in parts[1::2]]
    return "\1".join(parts) + "\0" + name


@dataclass(frozen=True)
class Table:
    path: Path
    # Categorical, so that work is done once for each distinct text; indexed by row of the file.
    cells: pd.DataFrame
    separator: str
    whole: "Table | None" = None  # That these are some rows of.

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def rows(self, kept: Mask) -> "Table":
        """Return some of the rows. What the whole file shows of its decimal marks still holds."""
        cells = {column: _in_use(self.cells[column].array[kept]) for column in self.cells}
        return Table(
            self.path, pd.DataFrame(cells, index=self.cells.index[kept], copy=False), self.separator, self
        )

    def without_repeated_rows(self) -> "Table":
        repeated = self.cells.duplicated().to_numpy()
        return self.rows(~repeated) if repeated.any() else self

    def others(self, *known: str) -> list[str]:
        """Return the other columns, less those that hold remarks and no digit at all."""
        others = [column for column in self.cells if column not in known]
        remarks = [
            column
            for column in others
            if not (self._texts(column).str.contains(r"\d").any() or self._holds_truths(column))
        ]
        for column in remarks:
            logging.getLogger(__name__).warning(
                "Note: %s: column %r has no numbers, and is ignored", self.path, column
            )
        return [column for column in others if column not in remarks]

    def refuse(self, wrong: "pd.Series | np.ndarray", column: str, cause: str) -> None:
        """Raise for the first row that is `wrong`, if there is one."""
        if np.any(wrong):
            position = int(np.argmax(wrong))
            row = self.cells.index[position]
            text = self.cells[column].iloc[position]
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
        distinct = texts.drop_duplicates().astype(object)
        if {"step", "time", "timestamp"} & set(other_keys):
            self._refuse_missing_numbers(column, distinct)
        loose = distinct.map(Names(kind, distinct.tolist()).loosely)
        for _, twins in distinct[loose.duplicated(keep=False)].groupby(loose):
            rows = self.cells.loc[texts.isin(twins), [column, *other_keys]].drop_duplicates()
            if other_keys and not rows.duplicated(list(other_keys)).any():
                cause = f"but {twins.iloc[0]!r} in row {twins.index[0]}; spell them alike, or rename one"
                self.refuse(texts == twins.iloc[1], column, cause)
        return Names(kind, sorted(distinct.tolist(), key=natural_order))

    def _refuse_missing_numbers(self, column: str, distinct: "pd.Series") -> None:
        """Among numbered tracks, a mark such as n/a, or a slip, would begin a track of its own."""
        words = distinct[~distinct.str.fullmatch(r"-?\d+")]
        marks = words[words.str.casefold().isin(MISSING_WORDS) | words.str.fullmatch(r"#[A-Z/0]+[!?]")]
        if 0 < len(marks) == len(words) < len(distinct):
            cause = "which marks a missing value, where the others are numbers"
            self.refuse(self.cells[column].isin(marks), column, cause)
        if len(words) == 1 < len(distinct) - 1 and (stray := self.cells[column].isin(words)).sum() == 1:
            self.refuse(stray, column, "which is in this row alone, where all the others are numbers")

    def codes(self, column: str, names: Names, empty: int | None = None) -> Integers:
        """Given a code for an `empty` cell, a word such as NA gets it too, unless it is one of the names."""

        def code(text: str) -> int | None:
            found = names.code(text) if text else None
            return empty if found is None and text.casefold() in MISSING_WORDS else found

        codes = np.array([code(text) for text in self._texts(column).tolist()], dtype=float)
        self._refuse_texts(np.isnan(codes), column, f"which is not one of {names}")
        return np.asarray(codes.astype(np.int64)[self.cells[column].cat.codes])

    def numbers(self, column: str, gaps: bool = False) -> Floats:
        """With `gaps`, an empty cell or a word such as NA is NaN. True and False are 1 and 0."""
        texts = self._texts(column).str.replace("\N{MINUS SIGN}", "-")
        if self._holds_truths(column):
            texts = texts.map(lambda text: _TRUTHS.get(text.casefold(), text))
        for mark in ",.":
            if (
                texts.str.contains(mark, regex=False).any()
                and self._decimal_marks != {mark}
                and (mark == "," or self.separator == ";" or "," in self._decimal_marks)
            ):
                cause = (
                    f"where {mark!r} could mark decimals or thousands; write it without a thousands "
                    "mark, or add a 0"
                )
                self._refuse_texts(texts.str.fullmatch(_could_be_thousands(mark)), column, cause)
        texts = texts.str.replace(",", ".")
        empty = texts.str.casefold().isin(MISSING_WORDS) & gaps
        self._refuse_texts(~texts.str.fullmatch(_NUMBER) & ~empty, column, "which is not a plain number")
        numbers = texts.mask(empty, "nan").to_numpy(dtype=str).astype(float)
        self._refuse_texts(
            np.abs(numbers) > limits.MAGNITUDE, column, f"above the limit of {limits.MAGNITUDE:g}"
        )
        return np.asarray(numbers[self.cells[column].cat.codes])

    def _holds_truths(self, column: str) -> bool:
        words = {text.casefold() for text in self._texts(column).iloc[:100]} - {""}
        return bool(words & _TRUTHS.keys()) and words <= {*_TRUTHS, *_TRUTHS.values(), *MISSING_WORDS}

    def _texts(self, column: str) -> pd.Series:
        return pd.Series(self.cells[column].cat.categories, dtype=object)

    def _refuse_texts(self, wrong: Mask, column: str, cause: str) -> None:
        if np.any(wrong):
            self.refuse(np.asarray(wrong, bool)[self.cells[column].cat.codes], column, cause)

    def refuse_repeats(self, what: str, *keys: Integers) -> None:
        ordered = np.sort(np.ravel_multi_index(keys, [int(key.max()) + 1 for key in keys]))
        if not np.any(ordered[1:] == ordered[:-1]):
            return
        table = pd.DataFrame(dict(enumerate(keys)), index=self.cells.index)
        row = table.duplicated().idxmax()
        self.fail(
            f"row {row}: it has the same {what} as row {(table == table.loc[row]).all(axis=1).idxmax()}"
        )

    @cached
    def _decimal_marks(self) -> set[str]:
        """The marks that some cell of this file can only be using for decimals."""
        if self.whole is not None:
            return self.whole._decimal_marks
        texts = pd.concat([self._texts(column) for column in self.cells])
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


def read_table(path: Path, required: Sequence[str | tuple[str, ...]], optional: Sequence[str] = ()) -> Table:
    """Read the table under the first line that names every required column, or one of each tuple of them."""
    choices = [(one,) if isinstance(one, str) else one for one in required]
    try:
        content = path.read_text(encoding="utf-8-sig").encode()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    if (place := content.find(0)) >= 0:  # pandas 2 would silently end the cell there.
        row = content.count(b"\n", 0, place) + 1
        raise ValueError(f"{path}, row {row}: a NUL byte shows that the file is damaged, or is not UTF-8")
    first_lines = list(islice(io.BytesIO(content), _TITLE_LINES))
    top, separator = _find_header(path, [line.decode().rstrip("\n") for line in first_lines], choices)
    cells = _cells(path, content[sum(map(len, first_lines[:top])) :], separator)
    cells.index += top + 1
    wanted = {_heading(name): name for name in chain(*choices, optional)}
    headings = [wanted.get(_heading(text), text) for text in cells.iloc[0]]
    cells = cells.iloc[1:]
    for position, heading in enumerate(headings):
        # A first column with no heading is the row numbers that pandas and R write.
        if position and not heading and (cells[position] != "").any():
            row = (cells[position] != "").idxmax()
            raise ValueError(
                f"{path}, row {row}: column {position + 1} holds {cells.at[row, position]!r}, but "
                "has no heading"
            )
        if heading and headings.count(heading) > 1:
            raise ValueError(f"{path}, row {top + 1}: two columns are headed {heading!r}")
    cells = cells.set_axis(headings, axis=1).drop(columns="", errors="ignore")
    filled = np.any([cells[column] != "" for column in cells], axis=0)
    if not filled.any():
        raise ValueError(f"{path} has no data under its header")
    kept = {column: _in_use(cells[column].array[filled]) for column in cells}
    return Table(path, pd.DataFrame(kept, index=cells.index[filled], copy=False), separator)


def _in_use(column: pd.Categorical) -> pd.Categorical:
    used = np.bincount(column.codes, minlength=len(column.categories)) > 0
    return pd.Categorical.from_codes((used.cumsum(dtype=np.int32) - 1)[column.codes], column.categories[used])


def _cells(path: Path, content: bytes, separator: str) -> pd.DataFrame:
    """Return a categorical column for each position, however many cells each line has."""
    marks = np.frombuffer(
        content.translate(None, bytes(set(range(256)) - {10, ord(separator)})) + b"\n", np.uint8
    )
    ends = np.flatnonzero(marks == 10)
    width = int(np.diff(ends, prepend=-1).max())
    limits.check(f"the number of cells in {path}", width * len(ends), limits.CELLS)
    numbering: list[dict[str, int]] = [{} for _ in range(width)]
    codes: list[list[Integers]] = [[] for _ in range(width)]
    # Not dtype="category", with which pandas turns "007" into 7 in every chunk but the first.
    options = {"dtype": object, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        for chunk in pd.read_csv(
            io.BytesIO(content), sep=separator, names=range(width), chunksize=_CHUNK_ROWS, **options
        ):
            for position, known in enumerate(numbering):
                found, texts = pd.factorize(chunk[position].to_numpy())
                numbers = [known.setdefault(_cleaned(text), len(known)) for text in texts.tolist()]
                codes[position].append(np.array(numbers, np.int32)[found])
    except pd.errors.ParserError as error:
        raise ValueError(f"{path} is not a well-formed table; look for an unclosed quote ({error})") from None
    columns = (
        pd.Categorical.from_codes(np.concatenate(parts), pd.Index(list(known), dtype=object))
        for parts, known in zip(codes, numbering, strict=True)
    )
    return pd.DataFrame(dict(enumerate(columns)), copy=False)


def _cleaned(cell: str) -> str:
    text = unicodedata.normalize("NFC", cell).strip()
    return text[1:] if text[:1] == "'" and text[1:].startswith(ARMED) else text


def _find_header(path: Path, lines: list[str], required: Sequence[tuple[str, ...]]) -> tuple[int, str]:
    closest: set[tuple[str, ...]] = set()
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            fields = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
            )
            headings = set(map(_heading, fields))
            found = {names for names in required if not headings.isdisjoint(map(_heading, names))}
            if len(found) == len(set(required)):
                return number, separator
            closest = max(closest, found, key=len)
    missing = ", ".join(names[0] for names in required if names not in closest)
    wanted = ", ".join(names[0] for names in required)
    raise ValueError(f"{path} needs a header row with the columns {wanted}; it lacks {missing}")
