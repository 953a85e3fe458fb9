"""Figures as data. Experiments describe them, and `reporting` draws them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..kernels.jit import Floats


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


@dataclass(frozen=True)
class Grids(Figure):
    """A coloured table for each panel."""

    panels: dict[str, Floats]
    rows: Sequence[str]
    columns: Sequence[str]
    row_label: str
    column_label: str
    label: str
    scale: Literal["share", "log", "verdict"] = "share"


@dataclass(frozen=True)
class Map(Figure):
    world: Any  # A fugitive.World


@dataclass(frozen=True)
class Drift(Figure):
    """Metrics against a numeric setting at the largest N, a panel for each, with a reference."""

    setting: str
    setting_label: str
    panels: dict[str, tuple[str, float]]  # For each metric: its label, and the reference value.
    reference_label: str
