"""Finding fonts for the letters in people's names for things."""

import logging
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

from matplotlib import font_manager, rc_context, rcParamsDefault

from .styles import RC

_USUAL = "DejaVu Sans"


@lru_cache(maxsize=8)
def _fonts_for(letters: frozenset[str]) -> tuple[list[str], set[str]]:
    """Return the installed families that cover these letters, and the letters that none has."""
    families = list[str]()
    lacking = {letter for letter in letters if not letter.isascii() and letter.isprintable()}
    for font in sorted(
        font_manager.fontManager.ttflist,
        key=lambda font: (font.name != _USUAL, "Sans" not in font.name, font.name),
    ):
        if not lacking:
            break
        if font.style == "normal" and font.weight in (400, "normal") and "Last Resort" not in font.name:
            with suppress(OSError, RuntimeError):
                known = font_manager.get_font(font.fname).get_charmap()
                if covered := {letter for letter in lacking if ord(letter) in known}:
                    families = [*families, font.name]
                    lacking = lacking - covered
    return list(dict.fromkeys([_USUAL, *families])), lacking


def missing_font_note(text: str) -> str | None:
    if not (lacking := sorted(_fonts_for(frozenset(text))[1])):
        return None
    script = unicodedata.name(lacking[0], "Symbols").split()[0]
    font = (
        "Noto Sans CJK"
        if script in ("CJK", "HIRAGANA", "KATAKANA", "HANGUL")
        else f"Noto Sans {script.title()}"
    )
    return (
        f"No installed font has {' '.join(lacking[:8])}, so figures show boxes there. Install one such as "
        f"{font}, delete Matplotlib's font cache, and draw them again."
    )


@contextmanager
def lettering(text: str) -> Iterator[None]:
    """Draw in our own style, whatever a plug-in has set, and in fonts that have the letters of `text`."""
    defaults = {key: value for key, value in rcParamsDefault.items() if key not in ("backend", "interactive")}
    with (
        rc_context(defaults | RC | {"font.family": _fonts_for(frozenset(text))[0]}),
        warnings.catch_warnings(),
    ):
        if note := missing_font_note(text):
            logging.getLogger(__name__).warning("Note: %s", note)
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield
