"""The paper's claims 4 to 8, judged on the mean inverse learning error. U is the error of zero weights."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from ...methods.catalogue import ARGMAX, CONTROLS
from ..claims import Claim, ClaimPart, Finding, TooSmallError, judged
from .curve_claims import Curves, all_of, negated

if TYPE_CHECKING:
    import pandas as pd

OURS = "uMaxCausalEntIRL"
INACCURATE = f"{OURS} is not accurate"
READINGS = {"named": "", "argmax": ARGMAX}
_MARGIN, _ACCURATE = 0.1, 0.05  # Shares of U. An error above the margin is high.
_FEW, _PLATEAU = (4, 8), (64, 256)  # Trajectories.


def judge(trials: "pd.DataFrame", low: str, high: str, zero_error: float) -> Iterator[Claim]:
    """Judge each claim at the noise levels so named, under each reading of a ping that was run."""

    def curves(noise: str) -> Curves:
        rows = trials[trials["noise"] == noise]
        return Curves(rows, "ile", "mean", lambda _: _MARGIN * zero_error, rare=zero_error)

    levels = {"low": curves(low)} | ({"high": curves(high)} if high != low else {})
    methods = set(trials["method"])
    run = [name for name, suffix in READINGS.items() if methods & {control + suffix for control in CONTROLS}]
    for reading in run or ["named"]:
        yield from _judge_reading(levels, zero_error, reading)


def _judge_reading(levels: dict[str, Curves], zero_error: float, reading: str) -> Iterator[Claim]:
    ml, woerr, hidden = controls = [control + READINGS[reading] for control in CONTROLS]
    low = levels["low"]
    case = f"{reading} reading"

    def high() -> Curves:
        if "high" not in levels:
            raise TooSmallError("two levels of noise")
        return levels["high"]

    def first() -> int:
        return low.size_in(1, min(low.sizes[0], 2))

    def few() -> int:
        return low.size_in(*_FEW)

    def plateau() -> int:
        return low.size_in(*_PLATEAU)

    def stops(method: str, start: Callable[[], int], words: str) -> list[ClaimPart]:
        return [
            ClaimPart(
                "it improves no further",
                f"after {words} it never falls by 0.1 U",
                "it improves further",
                lambda: low.never_falls(method, start()),
            ),
            ClaimPart(
                "it levels off",
                f"after {words} it never rises by 0.1 U",
                "it gets worse",
                lambda: low.never_rises(method, start()),
            ),
        ]

    def stalls_at_high_noise(method: str) -> Finding:
        return high().never_falls(method, few())

    def accurate(method: str) -> Finding:
        findings = [curves.ends_below(method, _ACCURATE * zero_error) for curves in (low, high())]
        return all_of(findings, ["low noise", "high"])

    parts = [
        ClaimPart(
            "it improves at first",
            "by N = 256 it has been below its first value",
            "it does not improve at first",
            lambda: low.improves(hidden, first(), plateau()),
        ),
        *stops(hidden, plateau, "N = 256"),
        ClaimPart(
            "its error stays high",
            f"it is never below 0.1 U, where U = {zero_error:.4g}",
            "its error gets low",
            lambda: low.stays_above(hidden, _MARGIN * zero_error),
        ),
    ]
    yield judged(4, "Low noise: cHiddenDataEM improves at first, then stops at a high error", parts, case)

    never = ClaimPart(
        "it never improves",
        "it never falls 0.1 U below its first value",
        "it improves",
        lambda: low.never_falls(ml, first()),
    )
    yield judged(5, "Low noise: ML never improves", [never], case)

    parts = stops(woerr, few, "N = 8")
    yield judged(6, "Low noise: WOERR stops improving after very few trajectories", parts, case)

    parts = [
        ClaimPart(
            f"{name} improves little",
            "after N = 8 it never falls by 0.1 U",
            f"{name} improves further",
            partial(stalls_at_high_noise, method),
        )
        for name, method in zip(CONTROLS, controls, strict=True)
    ]
    yield judged(7, "High noise: the controls improve little after the first few trajectories", parts, case)

    parts = [
        ClaimPart(
            f"{OURS} is accurate",
            "at the largest N it is below 0.05 U at both levels",
            INACCURATE,
            partial(accurate, OURS),
        ),
        ClaimPart(
            "no control is",
            "each is above that at one level or both",
            "a control is accurate too",
            lambda: all_of(
                [negated(accurate(control)) for control in controls], [f"{one}:" for one in CONTROLS]
            ),
        ),
    ]
    yield judged(8, f"Only {OURS} learns accurately at both levels", parts, case)
