"""What is known of one benchmark on two trees, and the verdict on it.

A regression needs both size and significance, and "same" must rule one out. Intervals are Student's, over the
logs of the rounds' ratios. Calls within a process share its memory layout, so only rounds are independent.
"""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

BASE, NEW = "base", "new"
THRESHOLD = 0.10
MOST_ROUNDS = 12
_LEVEL = 0.99
_LEAST_SPREAD = 0.005  # Of log ratios. Two or three rounds can agree more closely by luck.
_MEMORY_FACTOR, _MEMORY_SLACK = 1.25, 10**6  # Peak memory has no noise. The slack is in bytes.
_LOSS_TOLERANCE = 0.02  # Relative, as in `umaxent-bench compare`.
_HUGE, _NEGLIGIBLE = 1e100, 1e-9  # Of a loss.

Losses = Mapping[str, Mapping[str, Sequence[float]]]  # By measure, and then by trial.


class Verdict(StrEnum):
    same = "same"
    faster = "faster"
    undecided = "too noisy to tell"
    slower = "regression"
    more_memory = "more memory"
    less_accurate = "less accurate"
    failing = "failing"
    not_compared = "not compared"
    new = "new"
    skipped = "skipped"


class Interval(NamedTuple):
    ratio: float
    low: float
    high: float


@dataclass
class Answer:
    """What one side's benchmark gave, apart from its time."""

    peak_bytes: int | None = None
    iterations: float | None = None
    error: float | None = None
    tolerance: float | None = None
    losses: Losses = field(default_factory=dict)

    def note(self, extra_info: Mapping[str, object]) -> None:
        """Take what the tracker knows from `benchmark.extra_info`, which may hold anything else too."""
        for key in ("iterations", "error", "tolerance"):
            if isinstance(value := extra_info.get(key), numbers.Real) and math.isfinite(value):
                setattr(self, key, value)
        if isinstance(losses := extra_info.get("losses"), dict):
            self.losses = {measure: _by_trial(measure, trials) for measure, trials in losses.items()}


def _by_trial(measure: str, trials: object) -> dict[str, list[float]]:
    try:
        keyed = trials.items() if isinstance(trials, dict) else enumerate(np.array(trials, float))
        return {str(key): np.array(values, float).ravel().tolist() for key, values in keyed}
    except (TypeError, ValueError):
        raise ValueError(f"extra_info['losses'][{measure!r}] must have a number for each trial") from None


@dataclass
class Comparison:
    ratios: list[float] = field(default_factory=list)  # For each round: the new time over the base's,
    base_seconds: list[float] = field(default_factory=list)  # and each side's seconds for a call.
    new_seconds: list[float] = field(default_factory=list)
    threshold: float = THRESHOLD
    answers: dict[str, Answer] = field(default_factory=dict)  # These three are by side.
    failures: dict[str, str] = field(default_factory=dict)
    skipped: set[str] = field(default_factory=set)
    call_seconds: float = 0.0  # Roughly, on the quicker side.
    is_repeatable: bool = True  # Whether one process may make several calls.
    is_busy: bool = True  # Whether a call keeps the processor busy, and does not mostly wait.
    has_no_timing: bool = False  # Whether the test ended without one, as when it only reports losses.
    is_new: bool = False  # Whether the base's own tests lack it, so that the base may fail it.
    functions: dict[str, tuple[float, float]] = field(default_factory=dict)  # Seconds before and after.

    def add_round(self, base_seconds: Sequence[float], new_seconds: Sequence[float]) -> None:
        self.ratios.append(float(np.exp(np.median(np.log(np.divide(new_seconds, base_seconds))))))
        self.base_seconds.append(float(np.median(base_seconds)))
        self.new_seconds.append(float(np.median(new_seconds)))

    def interval(self) -> Interval:
        """One round gives no bounds."""
        return Interval(*map(math.exp, _mean_and_bounds(np.log(self.ratios).tolist(), _LEAST_SPREAD)))

    @property
    def can_be_timed(self) -> bool:
        return not (self.failures or self.skipped or self.has_no_timing)

    @property
    def is_timed(self) -> bool:
        return len(self.ratios) > 1 and not self.failures

    @property
    def is_a_step(self) -> bool:
        """Whether the time has clearly changed, either way, by more than the threshold."""
        ratio, low, high = self.interval()
        return max(ratio, 1 / ratio) > 1 + self.threshold and not low <= 1 <= high

    @property
    def peaks(self) -> tuple[int, int]:
        """Each side's peak bytes; or zeros, unless both are known."""
        before, after = (self.answers.get(side, Answer()).peak_bytes for side in (BASE, NEW))
        return (0, 0) if before is None or after is None else (before, after)

    def loss_changes(self) -> dict[str, Interval]:
        """Return each measure's mean relative change, over the trials that both sides have."""
        before, after = (self.answers.get(side, Answer()).losses for side in (BASE, NEW))
        found = {}
        for measure in after:
            old, new = before.get(measure, {}), after[measure]
            paired = [key for key in new if len(old.get(key, ())) == len(new[key]) > 0]
            if paired:
                changes = [_relative_change(old[key], new[key]) for key in paired]
                found[measure] = Interval(*_mean_and_bounds(changes, 0.0))
        return found

    def worse_losses(self) -> dict[str, Interval]:
        return {
            name: one
            for name, one in self.loss_changes().items()
            if one.ratio > _LOSS_TOLERANCE and one.low > 0
        }

    def wants_another_round(self) -> bool:
        return len(self.ratios) < MOST_ROUNDS and (not self.is_timed or self._speed() == Verdict.undecided)

    def verdict(self) -> Verdict:
        if NEW in self.failures:
            return Verdict.failing
        if NEW in self.skipped:
            return Verdict.skipped
        if BASE in self.skipped or (self.failures and self.is_new):
            return Verdict.new
        if not (self.is_timed or self.loss_changes()):
            has_nothing = not (self.failures or self.answers.get(NEW, Answer()).losses)
            return Verdict.skipped if has_nothing else Verdict.not_compared
        speed = self._speed() if self.is_timed else Verdict.same
        if speed != Verdict.slower and self.worse_losses():
            return Verdict.less_accurate
        return Verdict.more_memory if speed != Verdict.slower and takes_more_memory(*self.peaks) else speed

    def _speed(self) -> Verdict:
        ratio, low, high = self.interval()
        limit = 1 + self.threshold
        if ratio > limit and low > 1:
            return Verdict.slower
        if high >= limit:
            return Verdict.undecided
        return Verdict.faster if ratio < 1 / limit and high < 1 else Verdict.same


def takes_more_memory(before: float, after: float) -> bool:
    return after > _MEMORY_FACTOR * before + _MEMORY_SLACK


def _relative_change(old: Sequence[float], new: Sequence[float]) -> float:
    """A loss that is not a number, as from a fit that failed, counts as the worst."""
    before, after = (np.nan_to_num(own, nan=_HUGE).clip(-_HUGE, _HUGE) for own in (old, new))
    return float(np.mean((after - before) / ((np.abs(before) + np.abs(after)) / 2 + _NEGLIGIBLE)))


def _mean_and_bounds(values: Sequence[float], least_spread: float) -> tuple[float, float, float]:
    mean, count = float(np.mean(values)), len(values)
    if count == 1:
        return mean, math.nan, math.nan
    spread = max(float(np.std(values, ddof=1)), least_spread)
    reach = stdtrit(count - 1, (1 + _LEVEL) / 2) * spread / math.sqrt(count)
    return mean, mean - reach, mean + reach
