"""What the readers share: finding a file, and reading its numbers."""

import io
from pathlib import Path

import numpy as np

from umaxent_bench.kernels.types import Floats

from . import MissingDataError


def find(path: Path, pattern: str) -> list[Path]:
    """Return the matching files in a folder or, at any depth, below it."""
    path.stat()
    found = sorted(file for file in path.rglob(pattern) if not file.name.startswith("."))
    if not found:
        raise MissingDataError(f"{path} holds no {pattern}")
    return found


def only(path: Path, name: str) -> Path:
    first, *others = find(path, name)
    if others:
        raise ValueError(
            f"{path} holds more than one {name}, such as {first} and {others[0]}; name the folder of one"
        )
    return first


def text_of(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig").rstrip("\x1a")  # DOS's end-of-file mark.
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not a text file") from None
    if not text.strip():
        raise ValueError(f"{path} is empty")
    return text


def numbers(path: Path, columns: int, what: str) -> Floats:
    text = text_of(path)
    try:
        table = np.loadtxt(io.StringIO(text), ndmin=2)
    except ValueError as error:
        raise ValueError(f"{path} is truncated, or is not {what}: {str(error).partition(';')[0]}") from None
    if table.shape[1] != columns or not np.isfinite(table).all():
        raise ValueError(f"{path} is not {what}: each line should have {columns} finite numbers")
    return table
