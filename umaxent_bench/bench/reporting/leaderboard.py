"""The leaderboard as tables that can go into a paper."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np
import pandas as pd

from .exports import Bold
from .standings import LEAST_TRIALS, RANKED, RANKED_BY, SETTING, Standings

_MOST_COLUMNS = 4
LEGEND = (
    f"Each cell is the mean over settings and trials, with a 95% interval if there are {LEAST_TRIALS} "
    "trials or more. Bold then marks the best method, and those not distinguishable from it on the same "
    "trials. IQM is the interquartile mean. † marks a control, which sees the true states or how "
    "the world is drawn, and is not ranked. ‡ marks an entrant's own method. "
    "A fit that failed, timed out or did not apply counts as the worst score; ! marks a cell with "
    "a failed fit, * one with some that did not apply, and n/a one with no others. ML takes the most "
    "likely reading as the truth, and -MLE maximises the likelihood under a prior."
)


_ML = "ML takes the most likely reading as the truth."
_MARKS = {
    "[": "Brackets hold a 95% interval.",
    "†": "† is a control, which is told what no method is, and is not ranked.",
    "!": "! has a failed fit, which counts as the worst score.",
    "*": "* has fits that did not apply, which count as the worst score.",
    "‡": "‡ is an entrant's own method.",
    "n/a": "n/a did not apply at all.",
}


def legend_of(table: pd.DataFrame) -> str:
    """Explain the marks that this table has."""
    cells = table.to_numpy().ravel().tolist()
    bold = ["Bold is the best, and those that the trials cannot tell from it."] * any(
        isinstance(cell, Bold) for cell in cells
    )
    marked = [text for mark, text in _MARKS.items() if any(mark in str(cell) for cell in cells)]
    has_ml = any(re.search(r"(^|\. )ML\b", str(cell)) for cell in cells)
    return " ".join([*bold, *marked, *[_ML] * has_ml, *table.attrs.get("notes", ())])


def _text(value: float) -> str:
    return (
        f"{value:.3f}"
        if abs(value) < 1
        else f"{value:.0f}"
        if 1000 <= abs(value) < 1e6
        else f"{value:#.3g}".removesuffix(".")
    )


def marks(row: pd.Series) -> str:
    return "*" * bool(row.applied < 1) + "!" * bool(row.failed)


def _with_interval(value: float, low: float, high: float) -> str:
    return _text(value) + ("" if np.isnan(low) else f" [{_text(low)}, {_text(high)}]")


def _cell(row: pd.Series) -> str:
    text = _with_interval(row.mean, row.mean_low, row.mean_high) + marks(row)
    return Bold(text) if row.bold else text


def _quartile_cell(row: pd.Series) -> str:
    return _with_interval(row.score, row.low, row.high) + marks(row)


def _world_cell(row: pd.Series) -> str:
    return f"{_text(row.mean)}{marks(row)} ({row.world})"


def label(standings: Standings, method: str) -> str:
    return method + " †" * (method in standings.controls) + " ‡" * (method in standings.entrants)


def marked(standings: Standings, method: str) -> str:
    """The label, for where no cell can show that the method has a failed fit."""
    return label(standings, method) + " !" * (method in standings.with_failures)


def _table(
    standings: Standings,
    columns: Mapping[str, tuple[pd.DataFrame, Callable[[pd.Series], str]]],
    left_out: Collection[str] = (),
) -> pd.DataFrame:
    order = [method for method in standings.order() if method not in left_out]
    cells = [
        [show(row) if row.applied else "n/a" for row in ranking.loc[order].itertuples()]
        for ranking, show in columns.values()
    ]
    names = [label(standings, method) for method in order]
    return pd.DataFrame(list(zip(names, *cells, strict=True)), columns=["Method", *columns], dtype=object)


def _parts(standings: Standings) -> Iterator[tuple[str, pd.DataFrame]]:
    for column in SETTING:
        if len(groups := standings.groups(column)) > 1 or column in ("division", "world", "sensor"):
            yield from ((column, group) for group in groups)


def _overall(standings: Standings) -> dict[str, pd.DataFrame]:
    overall = standings.ranking(RANKED)
    divisions = {
        name: (standings.ranking(RANKED, "division", name), _cell) for name in standings.ranked_divisions
    }
    others = {
        name + " (higher is better)" * (sign < 0): (standings.ranking(name), _cell)
        for name, sign in standings.signs.items()
        if name != RANKED
    }
    first: dict[str, tuple[pd.DataFrame, Callable[[pd.Series], str]]] = {"Overall": (overall, _cell)}
    if {"regret", "new_map"} <= set(
        standings.divisions.values()
    ):  # There, a method with no reward must fail.
        first["Without new maps"] = standings.ranking(RANKED, RANKED_BY, "regret"), _cell
    first["Worst world"] = standings.worst_worlds(), _world_cell
    main = _table(standings, first | divisions, twins := standings.twins())
    main.attrs["notes"] = [
        f"{name} is left to the later tables: it scores as {twin} does in {share:.0%} of the fits."
        for name, (twin, share) in twins.items()
    ]
    return {
        "Mean regret, overall and in each division": main,
        "Other metrics": _table(standings, {"IQM of regret": (overall, _quartile_cell), **others}),
    }


def leaders(standings: Standings) -> pd.DataFrame:
    """Who leads each division, and by how much."""
    rows = []
    parts = [("division", name) for name in standings.ranked_divisions]
    for column, name in [(None, "Overall"), *parts]:
        ranking = standings.ranking(RANKED, column, name if column else None)
        ranking = ranking.drop(standings.controls).dropna(subset="mean").sort_values("mean", kind="stable")
        if not ranking["bold"].any():
            rows.append((name, "No one: too few trials, or no scores", "", "", ""))
            continue
        best, *level = ranking[ranking["bold"]].itertuples()
        behind = ranking[~ranking["bold"]].head(1)
        gaps = [f"{row.Index}{marks(row)}, by {_text(row.mean - best.mean)}" for row in behind.itertuples()]
        ties = ", ".join(f"{row.Index}{marks(row)}" for row in level)
        rows.append(
            (name, best.Index, _text(best.mean) + marks(best), ties or "none", "".join(gaps) or "none")
        )
    return pd.DataFrame(
        rows, columns=["Division", "Leader", "Regret", "Level with it", "First clearly behind"]
    )


def tables(standings: Standings) -> dict[str, pd.DataFrame]:
    """The overall table first, then by each part of the setting, then head to head."""
    found = _overall(standings)
    for column in dict(_parts(standings)):
        groups = standings.groups(column)
        count = -(-len(groups) // _MOST_COLUMNS)
        for number, chunk in enumerate(np.array_split(np.array(groups, object), count), 1):
            title = f"By {column}{f' ({number} of {count})' * (count > 1)}: regret"
            found[title] = _table(
                standings,
                {str(group): (standings.ranking(RANKED, column, group), _cell) for group in chunk},
            )
    wins = standings.wins().map("{:.2f}".format)
    wins = wins.set_axis([str(number) for number in range(1, len(wins) + 1)], axis=1)
    names = [f"{number}. {marked(standings, method)}" for number, method in enumerate(wins.index, 1)]
    wins.insert(0, "Method", names)
    found["The probability that the row's method has the lower regret on one trial"] = wins
    return {f"{title} ({standings.title})": table for title, table in found.items()}


def long_form(standings: Standings) -> pd.DataFrame:
    """A row for each part of the arena, metric and method."""
    frames = []
    trials = standings.trials
    for column, group in [(None, "all"), *_parts(standings)]:
        sizes = (trials if column is None else trials[trials[column] == group])["n"].unique()
        part = {"by": column or "all", "part": str(group), "n": sizes[0] if len(sizes) == 1 else 0}
        for metric in standings.signs if column in (None, "division") else [RANKED]:
            ranking = standings.ranking(metric, column, group).rename_axis("method").reset_index()
            frames.append(ranking.assign(**part, metric=metric))
    table = pd.concat(frames).assign(version=standings.edition).rename(columns={"bold": "leads"})
    keys = ["by", "part", "n", "metric", "method"]
    return table[
        [
            *keys,
            "score",
            "low",
            "high",
            "applied",
            "leads",
            "mean",
            "mean_low",
            "mean_high",
            "failed",
            "version",
        ]
    ]
