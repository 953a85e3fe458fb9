"""Judging a claim by a fixed rule, on measured trials."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

HOLDS, IN_PART, FAILS, UNDECIDED = VERDICTS = ("holds", "in part", "does not hold", "undecided")
_ANSWERS = {True: "yes", False: "no", None: "unclear"}
_DETAILS = ". Measured: "


class Claim(NamedTuple):
    number: int
    claim: str
    case: str
    rule: str
    measured: str
    verdict: str


class Finding(NamedTuple):
    met: bool | None  # None where the trials allow either answer.
    measured: str


class ClaimPart(NamedTuple):
    """One thing that a claim says, such as "it levels off"."""

    name: str
    rule: str
    otherwise: str  # What is so if it fails, such as "it gets worse".
    test: Callable[[], Finding]


class TooSmallError(Exception):
    """The run lacks something that a rule needs."""


def judged(number: int, claim: str, parts: Sequence[ClaimPart], case: str = "") -> Claim:
    """A claim holds if every part does, and holds in part if one does and another fails."""
    rule = " ".join(f"{_sentence(part.name)}: {part.rule}." for part in parts)
    try:
        findings = {part: part.test() for part in parts}
    except TooSmallError as lack:
        return Claim(number, claim, case, rule, f"It needs {lack}{_DETAILS}nothing", UNDECIDED)
    failures = [part.otherwise for part, found in findings.items() if found.met is False]
    unclear = [part.name for part, found in findings.items() if found.met is None]
    if failures:
        verdict = IN_PART if any(found.met for found in findings.values()) else FAILS
        reason = "; ".join(failures)
    elif unclear:
        verdict = UNDECIDED
        reason = f"too few trials to tell whether {' or '.join(unclear)}"
    else:
        verdict = HOLDS
        reason = "every part is met"
    details = "; ".join(
        f"{part.name}: {_ANSWERS[found.met]} ({found.measured})" for part, found in findings.items()
    )
    return Claim(number, claim, case, rule, _sentence(reason) + _DETAILS + details, verdict)


def reason_in(measured: str) -> str:
    """Return the words of a claim's `measured` that say why it got its verdict."""
    reason, found, _ = measured.partition(_DETAILS)
    return reason if found else ""


def _sentence(text: str) -> str:
    first_word = text.partition(" ")[0]
    return text[0].upper() + text[1:] if first_word.islower() else text
