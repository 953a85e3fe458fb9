"""Every figure of a run, as files."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from ..experiments import figures
from .coverage import draw_coverage
from .curves import draw_accuracy_against_time, draw_curves, draw_drift
from .fonts import lettering
from .grids import draw_grids, draw_map
from .pictures import draw_bars, draw_picture, draw_sketches
from .rankings import RANKINGS, draw_scores_and_times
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
    figures.Coverage: draw_coverage,
    figures.Bars: draw_bars,
    figures.Picture: draw_picture,
    figures.Sketches: draw_sketches,
    figures.Figure: lambda _, results: draw_accuracy_against_time(results),
}


class Drawing(NamedTuple):
    name: str
    caption: str
    png: bytes
    pdf: bytes


def drawings(results: Results) -> Iterator[Drawing]:
    specs = [*results.experiment.figures(results.summary), TIME_FIGURE]
    painters = [(spec, partial(_PAINTERS[type(spec)], spec, results)) for spec in specs]
    if results.standings:
        painters[:0] = [(spec, partial(draw, results.standings)) for spec, draw in RANKINGS]
        times = figures.Figure(
            TIME_FIGURE.name, "Each method's score and its time, with the best score first."
        )
        painters[-1] = times, partial(draw_scores_and_times, results.standings)
    with lettering():
        for spec, paint in painters:
            png = io.BytesIO()
            pdf = io.BytesIO()
            figure = paint()
            # While it has an engine, saving a figure draws it twice and lays it out afresh.
            if engine := figure.get_layout_engine():
                figure.set_dpi(RC["savefig.dpi"])
                engine.execute(figure)
                figure.set_layout_engine(None)
            figure.savefig(png, format="png", metadata={"Software": None})
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            yield Drawing(spec.name, spec.caption, png.getvalue(), pdf.getvalue())
