"""What makes two labels the same, whether they come from Python, from a CSV file or from a saved fit.

Labels are the same if they are equal. A file holds only text, so a text also stands for the number, tuple or
other object that it spells: "7" for 7, and "(1, 2, 0)" for (1, 2, 0). Two texts are the same only if they are
equal. A list, which OSMnx gives a merged street in no fixed order, is its sorted tuple, even if it is in
text.
"""

import ast
import numbers
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from decimal import Context, Decimal

import numpy as np

from umaxent_bench.kernels.types import Integers

from .sequences import MISSING_WORDS

_EXACT = Context(prec=100)  # The default would round long ids.


def as_label(value: object) -> Hashable:
    if isinstance(value, str) and value.startswith("["):
        value = _parsed(value)
    if isinstance(value, (list, set, np.ndarray)):
        members = value.tolist() if isinstance(value, np.ndarray) else value
        return tuple(sorted(map(as_label, members), key=str))
    return value


def places_among(name: str, known: Sequence[Hashable], given: Sequence[Hashable]) -> Integers:
    """Return the place of each given label among the known ones, or -1. None is a label that is missing."""
    place_of = {label: place for place, label in enumerate(known)}
    places = np.array([place_of.get(label, place_of.get(as_label(label), -1)) for label in given], np.int64)
    if len(unknown := np.flatnonzero(places < 0)):
        spelled = defaultdict[str, list[Hashable]](list)
        for label in known:
            spelled[_spelling(label)].append(label)
        for number in unknown.tolist():
            label = as_label(given[number])
            alike = spelled.get(_spelling(label), [])
            if isinstance(label, str):
                alike = [one for one in alike if not isinstance(one, str)]
            if len(alike) > 1:
                raise ValueError(f"{name}: the label {label!r} could be {alike[0]!r} or {alike[1]!r}")
            places[number] = place_of[alike[0]] if alike else -1
    return places


def _parsed(text: str) -> object:
    """Return the list or tuple that Python prints as this text; or else the text."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError):
        if isinstance(value := ast.literal_eval(text), (list, tuple)):
            return value
    return text


def _spelling(label: object) -> str:
    if isinstance(label, str):
        text = label.strip()
        if text.casefold() in MISSING_WORDS:
            return ""
        if text.casefold() in ("true", "false"):
            return text.capitalize()
        with suppress(ArithmeticError):
            return _spelling(Decimal(text))
        label = as_label(_parsed(text)) if text.startswith(("(", "[")) else text
    if isinstance(label, tuple):
        return f"({', '.join(map(_spelling, label))})"
    if isinstance(label, (numbers.Integral, float, Decimal)) and not isinstance(label, bool):
        return str(Decimal(str(label)).normalize(_EXACT))
    return "" if label is None else str(label)
