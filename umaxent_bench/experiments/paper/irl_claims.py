"""The paper's claims 4 to 8, and the rules that judge them on mean inverse learning error."""

from collections.abc import Iterator, Mapping

from ...methods.catalogue import ARGMAX, CONTROLS
from ..claims import Claim, Finding, Scores, TooSmallError, judged
from ..intervals import mean_interval

READINGS = {"named": "", "argmax": ARGMAX}


def case_name(reading: str, setting: str = "") -> str:
    return f"{setting}{'; ' if setting else ''}{reading} reading"


def judge(
    low: Scores, high: Scores, every: Mapping[str, Scores], zero_error: float, setting: str = ""
) -> Iterator[Claim]:
    """Judge each claim under both readings of a ping. U, `zero_error`, is the error of zero weights."""
    for reading, suffix in READINGS.items():
        yield from _judge_reading(low, high, every, zero_error, suffix, case_name(reading, setting))


def _stalls(scores: Scores, method: str, n: int) -> Finding:
    last, early = scores.last(method, beyond=n).mean(), scores.at(method, n).mean()
    return last > 0.9 * early, f"{method}: last {last:.3g}, N = {n} {early:.3g}"


def _judge_reading(
    low: Scores, high: Scores, every: Mapping[str, Scores], zero_error: float, suffix: str, case: str
) -> Iterator[Claim]:
    ml, woerr, hidden = controls = [control + suffix for control in CONTROLS]

    def improves_then_stalls() -> Finding:
        change = (low.at(hidden, 64) - low.at(hidden, 1)).dropna()
        if len(change) < 2:
            raise TooSmallError("two or more paired trials")
        least, most = mean_interval(change.to_numpy())
        stalls, measured = _stalls(low, hidden, 256)
        met = most < 0 and stalls and low.last(hidden).mean() > 0.1 * zero_error
        return met, f"{measured}; change from N = 1 to 64 [{least:.3g}, {most:.3g}]; U {zero_error:.4g}"

    def all_stall() -> Finding:
        outcomes = [_stalls(high, control, 4) for control in controls]
        return all(met for met, _ in outcomes), "; ".join(measured for _, measured in outcomes)

    def alone_accurate() -> Finding:
        lasts = {
            method: [scores.last(method).mean() for scores in every.values()]
            for method in ("uMaxCausalEntIRL", *controls)
        }
        accurate = [method for method, means in lasts.items() if max(means) < 0.05 * zero_error]
        listed = "; ".join(
            f"{method} {' / '.join(f'{mean:.3g}' for mean in means)}" for method, means in lasts.items()
        )
        return accurate == ["uMaxCausalEntIRL"], f"last at {' / '.join(every)}: {listed}; U {zero_error:.4g}"

    yield judged(
        4,
        "Low noise: cHiddenDataEM improves at first, then stops at a high error",
        "N = 64 is below N = 1 (paired 95% interval); last is over 0.1 U and over 90% of N = 256",
        improves_then_stalls,
        case,
    )
    yield judged(
        5, "Low noise: ML does not improve", "Last is over 90% of N = 1", lambda: _stalls(low, ml, 1), case
    )
    yield judged(
        6,
        "Low noise: WOERR stops improving early",
        "Last is over 90% of N = 16",
        lambda: _stalls(low, woerr, 16),
        case,
    )
    yield judged(
        7,
        "High noise: the controls barely improve after the first few trajectories",
        "For each of the three, last is over 90% of N = 4",
        all_stall,
        case,
    )
    yield judged(
        8,
        "Only uMaxCausalEntIRL learns accurately in both settings",
        "Its last is under 0.05 U in both; no control's is",
        alone_accurate,
        case,
    )
