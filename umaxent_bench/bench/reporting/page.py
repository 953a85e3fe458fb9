"""The report: one self-contained page, and the files beside it."""

import base64
import json
from collections.abc import Iterator

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from . import exports, leaderboard, tables
from .drawing import drawings
from .results import Results

REPORT = "report.html"


def report_files(results: Results) -> dict[str, bytes]:
    figures = list(drawings(results))
    readable = tables.exported(results)
    differences = tables.paired_differences(results)
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
        "is_bold": lambda cell: isinstance(cell, exports.Bold),
        "literal": lambda value: json.dumps(value, ensure_ascii=False),
    }
    page = environment.get_template("report.html.jinja").render(
        results=results,
        manifest=results.manifest,
        figures=figures[:-1],
        time_figure=figures[-1],
        verdicts=readable.get("Verdicts"),
        tables={title: table for title, table in readable.items() if title != "Verdicts"},
        matrices=list(_matrices(results, differences)),
        provenance=results.experiment.provenance
        if results.experiment.is_the_papers or not results.experiment.from_the_paper
        else "The scenario is this suite file's own, not the built-in one.",
        failures=tables.failures(results),
        legend=leaderboard.LEGEND if results.standings else None,
        leaders=leaderboard.leaders(results.standings) if results.standings else None,
    )
    legend = leaderboard.legend_of if results.standings else exports.no_legend
    files = {
        REPORT: page.encode(),
        "tables.md": exports.to_markdown(readable, legend),
        "tables.tex": exports.to_latex(readable, bool(results.standings), legend),
    }
    if results.standings:
        files["leaderboard.csv"] = exports.to_csv(leaderboard.long_form(results.standings), "%.7g")
    elif results.trials is not None:
        files["differences.csv"] = exports.to_csv(differences, "%.7g", results.setting_columns)
    for figure in figures:
        files |= {f"{figure.name}.png": figure.png, f"{figure.name}.pdf": figure.pdf}
    return files


def _matrices(
    results: Results, differences: pd.DataFrame
) -> Iterator[tuple[str, dict[tuple[str, str], tuple[str, ...]]]]:
    """Yield a title, and row minus column for each pair of methods, in the leading metric."""
    if differences.empty:
        return
    metric = differences["metric"].iloc[0]
    sign = 1 if results.manifest["metrics"][metric] == "higher" else -1
    leading = differences[differences["metric"] == metric]
    for (*setting, n), pairs in leading.groupby([*results.setting_columns, "n"], sort=False):
        cells = {}
        for pair in pairs.itertuples():
            for key, flip in (((pair.method, pair.minus), 1), ((pair.minus, pair.method), -1)):
                low, high = sorted((flip * pair.low + 0.0, flip * pair.high + 0.0))
                outcome = "" if not (low > 0 or high < 0) else "better" if sign * low > 0 else "worse"
                cells[key] = *map(exports.number, (flip * pair.difference + 0.0, low, high)), outcome
        name = tables.setting_name(dict(zip(results.setting_columns, setting, strict=True)))
        yield f"{metric}, {name}{', ' if name else ''}N = {n:,}", cells
