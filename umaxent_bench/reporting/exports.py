"""Tables as CSV, Markdown and LaTeX, in which people's text stays text."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

# A spreadsheet runs a cell that starts with one of these. An apostrophe disarms it, and is
# itself escaped so that reading can undo this exactly.
_ARMED = ("=", "+", "-", "@", "\t", "\r", "'")
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "σ": r"$\sigma$",
    **{special: "\\" + special for special in "&%$#_{}"},
}


def _disarmed(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_ARMED) else cell


def to_csv(table: pd.DataFrame, float_format: str | None = None) -> bytes:
    safe = table.rename(columns=_disarmed)
    for column in safe.select_dtypes(["object", "str"]):
        safe[column] = safe[column].map(_disarmed)
    return str(safe.to_csv(index=False, lineterminator="\n", float_format=float_format)).encode()


def from_csv(path: Path, text_columns: Iterable[str]) -> pd.DataFrame:
    """Read what `to_csv` wrote. Names such as NA and 007 stay names."""
    types = dict.fromkeys(text_columns, str)
    table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
    for column in table.columns.intersection(list(types)):
        table[column] = table[column].str.removeprefix("'")
    return table


def _rows(table: pd.DataFrame, escape: Callable[[str], str]) -> list[list[str]]:
    rows = [table.columns, *table.fillna("").itertuples(index=False)]
    return [[escape(" ".join(str(cell).split())) for cell in row] for row in rows]


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text)


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))


def to_markdown(tables: dict[str, pd.DataFrame]) -> bytes:
    parts = []
    for title, table in tables.items():
        header, *body = _rows(table, _markdown_text)
        lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))
        parts.append("\n".join([f"## {_markdown_text(title)}", "", *lines, ""]))
    return "\n".join(parts).encode()


def to_latex(tables: dict[str, pd.DataFrame]) -> bytes:
    parts = ["% Needs \\usepackage{booktabs,longtable}\n"]
    for title, table in tables.items():
        header, *body = (" & ".join(row) + r" \\" for row in _rows(table, _latex_text))
        top = [rf"\begin{{longtable}}{{{'l' * table.shape[1]}}}", rf"\caption{{{_latex_text(title)}}} \\"]
        lines = [*top, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{longtable}", ""]
        parts.append("\n".join(lines))
    return "\n".join(parts).encode()
