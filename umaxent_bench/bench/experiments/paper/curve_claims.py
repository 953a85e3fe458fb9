"""What a claim can say of a curve of error against N, each judged with an interval over paired trials.

A statement is met if its 95% interval lies on its side. It fails if an interval lies on the other side,
which is widened for the number of sizes that were looked at. Otherwise the trials cannot tell.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from umaxent_bench.core.caching import cached
from umaxent_bench.kernels.types import Floats

from ..claims import Finding, TooSmallError

if TYPE_CHECKING:
    import pandas as pd

Cell = tuple[str, int]  # A method and a size.
FEWEST_TRIALS = 20
_RESAMPLES = 2000
_INFINITE = 1e100


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3g} [{self.low:.3g}, {self.high:.3g}]"


class Curves:
    """A statistic of each method's error at each size, on the trials and on resamples of whole trials.

    `margin` gives the least change from an error that counts. `rare` is the size of a failure that is too
    rare to have shown in any trial: a bootstrap cannot see it, so every interval is widened to allow for it.
    """

    def __init__(
        self,
        trials: "pd.DataFrame",
        metric: str,
        statistic: str,
        margin: Callable[[float], float],
        rare: float = 0.0,
    ) -> None:
        self._table = trials.pivot(index="trial", columns=["method", "n"], values=metric).clip(
            upper=_INFINITE
        )
        self._statistic = statistic
        self._margin = margin
        self._rare = rare
        self._failed = trials.loc[trials[metric].isna(), "method"].value_counts()
        self.sizes: list[int] = sorted(trials["n"].unique().tolist())

    def size_in(self, least: int, most: int) -> int:
        """Return the largest size in a range, which larger ones must follow."""
        found = [n for n in self.sizes if least <= n <= most and 4 * n <= self.sizes[-1]]
        if not found:
            raise TooSmallError(f"a size from {least:,} to {most:,}, and one at least 4 times as large")
        return found[-1]

    def improves(self, method: str, start: int, until: int) -> Finding:
        sizes = [n for n in self.sizes if start < n <= until]
        changes = {n: self.difference((method, n), (method, start), len(sizes)) for n in sizes}
        best = min(changes, key=lambda n: changes[n].high)
        ruled_out = all(change.low > -self.margin(method, start) for change in changes.values())
        met = _answer(changes[best].high < 0, ruled_out)
        return Finding(met, self._change(method, start, best, changes[best]))

    def never_falls(self, method: str, start: int) -> Finding:
        return self._never_moves(method, start, -1)

    def never_rises(self, method: str, start: int) -> Finding:
        return self._never_moves(method, start, 1)

    def stays_above(self, method: str, level: float) -> Finding:
        lowest = min(self.sizes, key=lambda n: self._at(method, n)[0])
        plain = self._interval((method, lowest))
        widened = self._interval((method, lowest), looks=len(self.sizes))
        return Finding(_answer(plain.low > level, widened.high < level), f"least {plain}, at N = {lowest:,}")

    def ends_below(self, method: str, level: float) -> Finding:
        last = self._interval((method, self.sizes[-1]))
        return Finding(_answer(last.high < level, last.low > level), f"{last}{self._failures(method)}")

    def level_with(self, method: str, other: str, n: int) -> Finding:
        gap = self.difference((method, n), (other, n))
        margin = self.margin(other, n)
        met = _answer(-margin < gap.low and gap.high < margin, gap.low > margin or gap.high < -margin)
        return Finding(met, self._gap(method, other, n, gap))

    def ends_above(self, method: str, other: str) -> Finding:
        last = self.sizes[-1]
        gap = self.difference((method, last), (other, last))
        margin = self.margin(other, last)
        return Finding(_answer(gap.low > margin, gap.high < margin), self._gap(method, other, last, gap))

    def difference(self, cell: Cell, minus: Cell, looks: int = 1) -> Interval:
        return self._interval(cell, minus, looks)

    def margin(self, method: str, n: int) -> float:
        return self._margin(self._at(method, n)[0])

    def _never_moves(self, method: str, start: int, sign: int) -> Finding:
        """Any later size can fail it. If none does, the last must be shown to lie within the margin."""
        later = [n for n in self.sizes if n > start]
        margin = self.margin(method, start)
        changes = {n: self.difference((method, n), (method, start), len(later)) for n in later}
        moved = [n for n, one in changes.items() if sign * one.value > margin and one.low * one.high > 0]
        if moved:
            furthest = max(moved, key=lambda n: sign * changes[n].value)
            return Finding(False, self._change(method, start, furthest, changes[furthest]))
        last = self.difference((method, later[-1]), (method, start))
        met = _answer(max(sign * last.low, sign * last.high) < margin, False)
        return Finding(met, self._change(method, start, later[-1], last))

    def _interval(self, cell: Cell, minus: Cell | None = None, looks: int = 1) -> Interval:
        values = self._at(*cell) - (self._at(*minus) if minus else 0)
        least_reach = 3 * self._rare / self._table[cell].count()  # The rule of three.
        tail = 0.025 / looks
        low, high = np.quantile(values[1:], [tail, 1 - tail])
        value = values[0]
        return Interval(value, min(low, value - least_reach), max(high, value + least_reach))

    def _at(self, method: str, n: int) -> Floats:
        """Return the statistic of the trials, and then of each resample."""
        if (method, n) not in self._table or self._table[method, n].count() < FEWEST_TRIALS:
            raise TooSmallError(f"{FEWEST_TRIALS} or more trials of {method} at N = {n:,}")
        return self._resampled[:, self._table.columns.get_loc((method, n))]

    @cached
    def _resampled(self) -> Floats:
        enough = self._table.count().to_numpy() >= FEWEST_TRIALS
        scores = np.where(enough, self._table.to_numpy(), 0.0)
        statistic = getattr(np, "nan" * bool(np.isnan(scores).any()) + self._statistic)
        rng = np.random.default_rng(0)
        again = (scores[rng.integers(len(scores), size=len(scores))] for _ in range(_RESAMPLES))
        return np.array([statistic(scores, axis=0), *(statistic(sample, axis=0) for sample in again)])

    def _change(self, method: str, start: int, end: int, change: Interval) -> str:
        values = (
            f"{self._at(method, start)[0]:.3g} at N = {start:,}, {self._at(method, end)[0]:.3g} at {end:,}"
        )
        return f"{values}, change {change}{self._failures(method)}"

    def _gap(self, method: str, other: str, n: int, gap: Interval) -> str:
        values = f"{self._at(method, n)[0]:.3g} against {self._at(other, n)[0]:.3g} at N = {n:,}"
        return f"{values}, gap {gap}{self._failures(method)}{self._failures(other)}"

    def _failures(self, method: str) -> str:
        failed = self._failed.get(method, 0)
        return f", without {failed:,} failed fits of {method}" if failed else ""


def all_of(findings: Sequence[Finding], labels: Sequence[str]) -> Finding:
    met = _answer(all(one.met for one in findings), any(one.met is False for one in findings))
    measured = (f"{label} {one.measured}" for label, one in zip(labels, findings, strict=True))
    return Finding(met, ", ".join(measured))


def negated(finding: Finding) -> Finding:
    return Finding(None if finding.met is None else not finding.met, finding.measured)


def _answer(met: bool, failed: bool) -> bool | None:
    return True if met else False if failed else None
