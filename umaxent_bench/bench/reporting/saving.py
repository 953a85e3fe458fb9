"""A figure as a file that the user named."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from umaxent_bench.core.writing import write_file


def write_figure(figure: Figure, path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].casefold())
    write_file(path, content.getvalue())
