"""Every figure of a run, as files."""

import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from ..experiments import figures
from .curves import draw_accuracy_against_time, draw_curves, draw_drift
from .grids import draw_grids, draw_map
from .results import Results
from .styles import RC

TIME_FIGURE = figures.Figure(
    "accuracy_against_time",
    "Each method's score against its time, as N grows. The large marker is the largest N.",
)
_PAINTERS: dict[type, Callable[[Any, Results], Figure]] = {
    figures.Curves: draw_curves,
    figures.Drift: draw_drift,
    figures.Grids: draw_grids,
    figures.Map: draw_map,
    figures.Figure: lambda _, results: draw_accuracy_against_time(results),
}


class Drawing(NamedTuple):
    name: str
    caption: str
    png: bytes
    pdf: bytes


def drawings(results: Results) -> Iterator[Drawing]:
    for spec in [*results.experiment.figures(results.summary, results.claims), TIME_FIGURE]:
        png, pdf = io.BytesIO(), io.BytesIO()
        with rc_context(RC):
            figure = _PAINTERS[type(spec)](spec, results)
            figure.savefig(png, format="png", metadata={"Software": None})
            figure.set_layout_engine("none")  # The layout is done, and is the slow part.
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        yield Drawing(spec.name, spec.caption, png.getvalue(), pdf.getvalue())
