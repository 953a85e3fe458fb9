"""Tables as CSV, Markdown and LaTeX, in which people's text stays text."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import pandas as pd

from umaxent_bench.core.tables import ARMED

_IF_UNICODE = r"\ifdefined\Umathchar"
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "†": r"\dag{}",
    "×": r"$\times$",
    "ς": r"$\varsigma$",
    **{special: "\\" + special for special in "&%$#_{}"},
}


def number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"


def _disarmed(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(ARMED) else cell


def to_csv(table: pd.DataFrame, float_format: str | None = None, exact: Iterable[str] = ()) -> bytes:
    """An apostrophe disarms text, and is itself escaped. The `exact` columns keep every digit."""
    safe = table.astype(dict.fromkeys(exact, object)).rename(columns=_disarmed)
    for column in safe:
        if not pd.api.types.is_numeric_dtype(safe[column]):
            safe[column] = pd.Series([_disarmed(cell) for cell in safe[column].tolist()], safe.index, object)
    return str(safe.to_csv(index=False, lineterminator="\n", float_format=float_format)).encode()


def from_csv(path: Path, text_columns: Iterable[str]) -> pd.DataFrame:
    """Read what `to_csv` wrote. Names such as NA and 007 stay names."""
    types = dict.fromkeys(text_columns, str)
    table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
    table = table.rename(columns=lambda name: name.removeprefix("'"))
    for column in table.columns.intersection(list(types)):
        table[column] = table[column].str.removeprefix("'")
    return table


class Bold(str):
    """A cell to be shown in bold."""


def _rows(table: pd.DataFrame, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    rows = [table.columns, *table.fillna("").itertuples(index=False)]
    return [
        [(bold if isinstance(cell, Bold) else "%s") % escape(" ".join(str(cell).split())) for cell in row]
        for row in rows
    ]


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text)


def _latex_letter(letter: str) -> str:
    if (
        letter in _LATEX
        or letter.isascii()
        or ("À" <= letter <= "ÿ" and letter.isalpha() and letter not in "ÐÞðþ")
    ):
        return _LATEX.get(letter, letter)
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(letter, "")):
        name = greek[2].lower().replace("lamda", "lambda")
        small = greek[1] == "SMALL"
        if letter in "ΑΒΕΖΗΙΚΜΝΟΡΤΧο":  # These look Latin, and have no command.
            return "ABEZHIKMNOPTXo"["ΑΒΕΖΗΙΚΜΝΟΡΤΧο".index(letter)]
        if "Α" <= letter <= "ω":
            return f"$\\{name if small else name.title()}$"
    return rf"{{{_IF_UNICODE} {letter}\else{{}}[U+{ord(letter):04X}]\fi}}"


def _latex_text(text: str) -> str:
    return "".join(map(_latex_letter, " ".join(text.split())))


def no_legend(table: pd.DataFrame) -> str:
    return ""


def to_markdown(
    tables: Mapping[str, pd.DataFrame], legend: Callable[[pd.DataFrame], str] = no_legend
) -> bytes:
    parts = []
    for title, table in tables.items():
        header, *body = _rows(table, _markdown_text, "**%s**")
        lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))
        parts.append("\n".join([f"## {_markdown_text(title)}", "", *lines, ""]))
        if note := legend(table):
            parts.append(_markdown_text(note) + "\n")
    return "\n".join(parts).encode()


def to_latex(
    tables: Mapping[str, pd.DataFrame],
    floating: bool = False,
    legend: Callable[[pd.DataFrame], str] = no_legend,
) -> bytes:
    """A `floating` table fits one page, and shrinks to its width."""
    parts = []
    labels = Counter[str]()
    for title, table in tables.items():
        header, *body = (" & ".join(row) + r" \\" for row in _rows(table, _latex_text, r"\textbf{%s}"))
        rules = [r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
        caption = rf"\caption{{{_latex_text('. '.join(filter(None, [title, legend(table)])))}}}"
        # The last brackets say which run it is, and a label must outlast that.
        name = "-".join(re.findall(r"[a-z0-9]+", re.sub(r" \([^(]*\)$", "", title).lower())) or "table"
        labels[name] += 1
        caption += rf"\label{{tab:{name}{f'-{labels[name]}' * (labels[name] > 1)}}}"
        if floating:
            top = [
                r"\begin{table}",
                r"\centering",
                caption,
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            ]
            lines = [
                *top,
                rf"\begin{{tabular}}{{l{'c' * (table.shape[1] - 1)}}}",
                *rules,
                r"\end{tabular}}",
                r"\end{table}",
            ]
        else:
            lines = [
                rf"\begin{{longtable}}{{{'l' * table.shape[1]}}}",
                caption + r" \\",
                *rules,
                r"\end{longtable}",
            ]
        parts.append("\n".join([*lines, ""]))
    notes = [f"% Needs \\usepackage{{booktabs,{'graphicx' if floating else 'longtable'}}}"]
    if any(_IF_UNICODE in part for part in parts):
        notes.append(
            "% pdfLaTeX shows some letters as code points. Use XeLaTeX or LuaLaTeX, "
            "with a font that has them, such as Noto Sans CJK."
        )
    return "\n".join([*notes, "", *parts]).encode()
