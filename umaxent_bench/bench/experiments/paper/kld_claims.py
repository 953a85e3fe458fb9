"""The paper's claims 1 to 3. It does not say which statistic Figure 1 plots, so both are judged."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

from ..claims import Claim, ClaimPart, Finding, TooSmallError, judged
from .curve_claims import Curves, all_of

if TYPE_CHECKING:
    import pandas as pd

_OURS = "uMaxEnt"
_CONTROL = "ML MaxEnt"
_LIMIT = "Inf Obs"
FLOOR = 1e-3  # A difference of fewer nats does not count, however small the errors are.
_MARGIN = f"the margin (10%, or {FLOOR:g} nats if that is more)"


def judge(trials: "pd.DataFrame") -> Iterator[Claim]:
    for statistic in ("mean", "median"):
        yield from _judge(Curves(trials, "kld", statistic, lambda error: max(0.1 * error, FLOOR)), statistic)


def _judge(curves: Curves, case: str) -> Iterator[Claim]:
    def decades() -> list[tuple[int, int]]:
        marks = curves.sizes[:1]
        for n in curves.sizes:
            if n >= 9.5 * marks[-1]:
                marks.append(n)
        if len(marks) < 3:
            raise TooSmallError("three sizes, each about ten times the last")
        return list(pairwise(marks))

    def falls_or_has_arrived(start: int, end: int) -> Finding:
        change = curves.difference((_OURS, end), (_OURS, start))
        level = [curves.level_with(_OURS, _LIMIT, n).met for n in (start, end)]
        if change.high < 0 or all(level):
            return Finding(True, str(change))
        stalls = level[1] is False and change.low > -curves.margin(_OURS, start)
        return Finding(False if stalls else None, str(change))

    def keeps_on() -> Finding:
        steps = decades()[1:]
        return all_of([falls_or_has_arrived(*step) for step in steps], [f"to {end:,}:" for _, end in steps])

    def plateau() -> int:
        return curves.size_in(300, 1000)

    parts = [
        ClaimPart(
            "it improves at first",
            "it falls within the first tenfold of N",
            "it does not improve at first",
            lambda: curves.improves(_OURS, *decades()[0]),
        ),
        ClaimPart(
            "it keeps on",
            "it falls over each later tenfold of N, until it is level with Inf Obs",
            "it stalls short of Inf Obs",
            keeps_on,
        ),
    ]
    yield judged(1, "uMaxEnt keeps improving with N", parts, case)

    level = ClaimPart(
        "the two are level",
        f"at the largest N they differ by less than {_MARGIN}",
        "they still differ at the largest N",
        lambda: curves.level_with(_OURS, _LIMIT, curves.sizes[-1]),
    )
    yield judged(2, "uMaxEnt ends level with Inf Obs", [level], case)

    parts = [
        ClaimPart(
            "it ends higher",
            f"at the largest N it is above uMaxEnt by {_MARGIN}",
            "it ends no higher",
            lambda: curves.ends_above(_CONTROL, _OURS),
        ),
        ClaimPart(
            "it improves no further",
            "after N = 1,000 it never falls by the margin",
            "it improves further",
            lambda: curves.never_falls(_CONTROL, plateau()),
        ),
        ClaimPart(
            "it levels off",
            "after N = 1,000 it never rises by the margin",
            "it gets worse",
            lambda: curves.never_rises(_CONTROL, plateau()),
        ),
    ]
    yield judged(3, "ML MaxEnt converges to a higher divergence, and more data does not help", parts, case)
