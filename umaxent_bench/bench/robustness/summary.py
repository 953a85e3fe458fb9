"""The share of scenarios that gets each verdict, as a table and as a picture."""

import io
from collections.abc import Iterator, Mapping
from textwrap import fill

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from umaxent_bench.core.inputs import Document

from ..experiments.claims import FAILS, HOLDS, IN_PART, UNDECIDED, VERDICTS, reason_in
from ..reporting.styles import BLUE, ORANGE, RC, VERMILION
from .deciders import deciders

EVERY = "all"
_COLOURS = {HOLDS: BLUE, IN_PART: ORANGE, FAILS: VERMILION, UNDECIDED: "0.8"}
_TITLES = ("All scenarios", "The value that matters most", "The next")


def summarise(claims: pd.DataFrame, values: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return a row for all the scenarios of each claim, and one for each side of each deciding value."""
    return pd.DataFrame(
        {"number": number, "claim": claim, "case": case} | row
        for (experiment, number, claim, case), rows in claims.groupby(
            ["experiment", "number", "claim", "case"], sort=False
        )
        for row in _rows(rows, values[experiment].loc[rows["scenario"]])
    )


def _rows(claims: pd.DataFrame, values: pd.DataFrame) -> Iterator[Document]:
    groups = [(0, EVERY, claims)]
    for rank, split in enumerate(deciders(values, claims["verdict"] == HOLDS), 1):
        groups += [(rank, split.inside, claims[split.members]), (rank, split.outside, claims[~split.members])]
    for rank, where, group in groups:
        failed = group[group["verdict"].isin([IN_PART, FAILS])]
        reasons = failed["measured"].map(reason_in).value_counts().sort_index().sort_values(kind="stable")
        yield {
            "rank": rank,
            "where": where,
            "scenarios": len(group),
            **{verdict: (group["verdict"] == verdict).mean() for verdict in VERDICTS},
            "commonest failure": f"{reasons.index[-1]} ({reasons.iloc[-1]})" if len(reasons) else "",
        }


def in_words(summary: pd.DataFrame) -> Iterator[str]:
    for (number, claim, case), rows in summary.groupby(["number", "claim", "case"], sort=False):
        every = rows.iloc[0]
        yield f"Claim {number}. {claim}" + (f" ({case})" if case else "")
        shares = ", ".join(f"{verdict} {every[verdict]:.0%}" for verdict in VERDICTS)
        yield f"    Of {every['scenarios']} scenarios: {shares}"
        for _, sides in rows[1:].groupby("rank"):
            yield "    Holds in " + ", and ".join(
                f"{side[HOLDS]:.0%} with {side['where']}" for _, side in sides.iterrows()
            )
        if len(rows) == 1:
            yield "    No one value decides it"


def picture(summary: pd.DataFrame) -> bytes:
    claims = summary.groupby(["number", "claim", "case"], sort=False)
    with rc_context(RC):
        figure = Figure((13, 1 + 0.72 * len(claims)), layout="constrained")
        columns = figure.subplots(1, len(_TITLES), sharey=True)
        labels = []
        for place, ((number, claim, case), rows) in enumerate(claims):
            labels.append(_label(number, claim, case))
            _bar(columns[0], rows.iloc[0], place, 0.6)
            for rank, sides in rows[1:].groupby("rank"):
                for offset, (_, side) in zip((-0.2, 0.2), sides.iterrows(), strict=True):
                    _bar(columns[rank], side, place + offset, 0.34)
                    columns[rank].text(1.03, place + offset, side["where"], va="center", size=8.5)
            if len(rows) == 1:
                columns[1].text(0, place, "No one value decides it", va="center", size=8.5, color="0.4")
        for axes, title in zip(columns, _TITLES, strict=True):
            axes.set(xlim=(0, 1.04 if axes is columns[0] else 2.1), ylim=(len(claims) - 0.5, -0.5))
            axes.set_title(title, loc="left")
            axes.set_xticks([0, 0.5, 1], ["0", "50", "100%"])
            axes.spines["bottom"].set_bounds(0, 1)
            axes.spines["left"].set_visible(False)
            axes.tick_params(axis="y", length=0)
        columns[0].set_yticks(range(len(labels)), labels, size=9)
        columns[0].set_xlabel(f"Share of {summary['scenarios'].max()} scenarios")
        keys = [Patch(color=colour, label=verdict) for verdict, colour in _COLOURS.items()]
        figure.legend(handles=keys, loc="outside upper center", ncols=len(keys))
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=120, metadata={"Software": None})
    return png.getvalue()


def _label(number: int, claim: str, case: str) -> str:
    return fill(f"{number}. {claim}" + (f" ({case})" if case else ""), 44)


def _bar(axes: Axes, shares: pd.Series, place: float, height: float) -> None:
    start = 0.0
    for verdict, colour in _COLOURS.items():
        share = shares[verdict]
        axes.barh(place, share, height, start, color=colour)
        if share >= 0.1:
            ink = "white" if verdict in (HOLDS, FAILS) else "black"
            axes.text(
                start + share / 2, place, f"{100 * share:.0f}", ha="center", va="center", size=8, color=ink
            )
        start += share
