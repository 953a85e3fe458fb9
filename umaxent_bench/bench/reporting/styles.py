"""One look for each method, in every figure."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from umaxent_bench.core.inputs import Document

# Okabe and Ito's palette, and some of Paul Tol's, which stay distinct under colour blindness.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
_INDIGO, _WINE, _OLIVE, _GREY = "#332288", "#882255", "#999933", "#777777"

RC: dict[Any, Any] = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 150,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # A $ in a method's name is a dollar sign.
    "text.usetex": False,
}


class Style(NamedTuple):
    colour: str
    marker: str
    line: str = "-"
    note: str = ""

    def arguments(self) -> Document:
        fill = self.colour if self.line == "-" else "white"
        return {"color": self.colour, "marker": self.marker, "linestyle": self.line, "markerfacecolor": fill}


_ADDED = " (not in the paper)"
_KNOWN = {
    "TRUE": Style("black", "x"),
    "ML": Style(VERMILION, "s"),
    "WOERR": Style(ORANGE, "^"),
    "cHiddenDataEM": Style(PURPLE, "D"),
    "uMaxCausalEntIRL": Style(BLUE, "o"),
    "uMaxCausalEntIRL-MLE": Style(GREEN, "P", "--", _ADDED),
    "OnePass": Style(SKY, "v", "--", _ADDED),
    "ML (argmax)": Style(VERMILION, "s", ":"),
    "WOERR (argmax)": Style(ORANGE, "^", ":"),
    "cHiddenDataEM (argmax)": Style(PURPLE, "D", ":"),
    "MaxEntIRL": Style(_GREY, "+"),
    "HiddenDataEM": Style(_OLIVE, "d"),
    "uMaxCausalEntIRL-Learned": Style(_INDIGO, "s", "--", _ADDED),
    "Viterbi": Style(_WINE, "v", "-", _ADDED),
    "RobustIRL": Style(_OLIVE, "o", ":", _ADDED),
    "Cloning": Style(_WINE, "^", "--", _ADDED),
    "Projection": Style(_GREY, "D", "--", _ADDED),
    "Zero weights": Style(_GREY, "|", ":", _ADDED),
    "uMaxEnt": Style(BLUE, "o"),
    "ML MaxEnt": Style(VERMILION, "s"),
    "Inf Obs": Style("black", "x"),
    "MaxEnt (complete data)": Style("black", "x"),
    "Latent MaxEnt": Style(ORANGE, "^"),
    "Counting predictions": Style(VERMILION, "s"),
    "Noise modelled": Style(BLUE, "o"),
    "Noise ignored": Style(VERMILION, "s"),
}
_SPARE = [Style((_INDIGO, _WINE, _OLIVE)[i % 3], "*Xph<>8"[i % 7], "-.") for i in range(21)]


def styles(methods: Sequence[str], beside_the_paper: bool) -> dict[str, Style]:
    """A user's method gets the spare style that its name picks, or the next that is free."""
    chosen = {method: _KNOWN[method] for method in methods if method in _KNOWN}
    for method in methods:
        first = zlib.crc32(method.encode()) % len(_SPARE)
        free = [style for style in _SPARE[first:] + _SPARE[:first] if style not in chosen.values()]
        chosen.setdefault(method, free[0] if free else _SPARE[first])
    return (
        chosen if beside_the_paper else {method: style._replace(note="") for method, style in chosen.items()}
    )
