"""The style of every figure, with fonts for the letters in people's names for things."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib import font_manager, rc_context, rcParamsDefault

from .styles import RC

# Matplotlib takes each letter from the first of these that has it, and warns of a letter that none has.
_FAMILIES = (
    "DejaVu Sans",
    "Noto Sans CJK JP",
    "Noto Sans CJK SC",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Nirmala UI",
)


@contextmanager
def lettering() -> Iterator[None]:
    """Draw in our own style, whatever a plug-in has set."""
    defaults = {key: value for key, value in rcParamsDefault.items() if key not in ("backend", "interactive")}
    installed = set(font_manager.get_font_names())
    families = [family for family in _FAMILIES if family in installed]
    with rc_context(defaults | RC | {"font.family": families}), warnings.catch_warnings():
        # Even where warnings are errors, a missing letter must not cost a finished run its report.
        warnings.filterwarnings("default", "Glyph .* missing from")
        yield
