"""Figures as data. Experiments describe them, and `reporting` draws them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from numpy.typing import ArrayLike

from umaxent_bench.core.inputs import Document
from umaxent_bench.kernels.types import Floats

from ..worlds.pings import Terrain

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Figure:
    name: str  # Of the file, without its suffix.
    caption: str


@dataclass(frozen=True)
class Curves(Figure):
    """A metric against N, a line for each method, and a panel for each setting and statistic."""

    metric: str
    label: str
    methods: Sequence[str] | None = None
    statistics: Sequence[str] = ("mean",)
    linear_below: float | None = None  # For a metric that can be exactly 0.
    linear: bool = False  # Otherwise the scale is logarithmic.
    close_up: Sequence[str] = ()  # Methods to show again, alone, in a second row.
    floor: tuple[float, str] | None = None  # A level to rule across each panel, and what it means.


@dataclass(frozen=True)
class Grids(Figure):
    """A coloured table for each panel."""

    panels: dict[str, Floats]
    rows: Sequence[str]
    columns: Sequence[str]
    row_label: str
    column_label: str
    label: str
    scale: Literal["share", "score", "log"] = "share"


@dataclass(frozen=True)
class Map(Figure):
    terrain: Terrain  # A pings.Terrain


@dataclass(frozen=True)
class Drift(Figure):
    """Metrics against a numeric setting at the largest N, a panel for each, with a reference."""

    setting: str
    setting_label: str
    panels: dict[str, tuple[str, float]]  # For each metric: its label, and the reference value.
    reference_label: str


@dataclass(frozen=True)
class Bars(Figure):
    """A panel for each metric, and a bar for each method. `<metric>_low` and `_high` are its interval."""

    panels: dict[str, str]  # The label of each metric.


@dataclass(frozen=True)
class Coverage(Figure):
    """How often intervals cover their target, with a line for each row of the calibration suite's table."""

    table: pd.DataFrame


@dataclass(frozen=True)
class Line:
    label: str
    points: ArrayLike  # (n, 2)
    joined: bool = True
    band: ArrayLike | None = None  # (n, 2) lower and upper y


@dataclass(frozen=True)
class Panel:
    title: str
    lines: Sequence[Line] = ()
    shades: ArrayLike | None = None  # A table, as seen from above, that covers `extent`.
    extent: Sequence[float] | None = None
    labels: tuple[str, str] = ("x (m)", "y (m)")
    to_scale: bool = True


@dataclass(frozen=True)
class Picture(Figure):
    """Free-form panels of lines, points and shading."""

    panels: Sequence[Panel]
    shade_label: str = ""


@dataclass(frozen=True)
class Sketches(Figure):
    """A small picture of each world: its states' `places` and `reward`, and the `links` between them."""

    worlds: Document
