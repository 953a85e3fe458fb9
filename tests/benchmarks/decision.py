"""The gate's rule: a regression needs both size and significance, and "same" must rule one out."""

from dataclasses import dataclass, field

import numpy as np
from scipy import stats

SIZE = 1.10
LEVEL = 0.99
MOST_ROUNDS = 12
LEAST_SPREAD = 0.005  # Of log ratios. Two or three rounds can agree more closely by luck.
MEMORY_SIZE, MEMORY_SLACK = 1.25, 10**6  # Peak memory has no noise; the slack is in bytes.
UNDECIDED = "too noisy to tell"
_OBJECTIONS = {
    "regression": "Speed regression",
    "more memory": "Memory regression",
    "failing": "Failing benchmark",
    "not compared": "Not compared, though both sides should have it",
}


@dataclass
class Evidence:
    """One benchmark's results. A round is a fresh pair of processes, and gives one ratio.

    Calls within a process share its memory layout, so they are not independent samples.
    """

    ratios: list[float] = field(default_factory=list)
    base_seconds: list[float] = field(default_factory=list)
    new_seconds: list[float] = field(default_factory=list)
    # For each side: its peak_bytes, iterations, error and tolerance, as far as it has them.
    answers: dict[str, dict] = field(default_factory=dict)
    call_seconds: float = 0.0  # Roughly, on the quicker side.
    failures: dict[str, str] = field(default_factory=dict)
    in_base: bool = True
    in_new: bool = True

    def add_round(self, base_seconds, new_seconds):
        self.ratios.append(float(np.exp(np.median(np.log(np.divide(new_seconds, base_seconds))))))
        self.base_seconds.append(float(np.median(base_seconds)))
        self.new_seconds.append(float(np.median(new_seconds)))

    def by_side(self, quantity):
        return {
            side: found[quantity] for side, found in self.answers.items() if found.get(quantity) is not None
        }

    def interval(self):
        """Return the ratio of new time to base time, and its bounds. One round gives no bounds."""
        logs = np.log(self.ratios)
        if len(logs) == 1:
            return np.array([self.ratios[0], np.nan, np.nan])
        spread = max(logs.std(ddof=1), LEAST_SPREAD)
        reach = stats.t.ppf((1 + LEVEL) / 2, len(logs) - 1) * spread / np.sqrt(len(logs))
        return np.exp(logs.mean() + np.array([0, -reach, reach]))

    @property
    def compared(self):
        return len(self.ratios) > 1 and not self.failures

    def wants_another_round(self):
        if self.failures or not (self.in_new and self.in_base) or len(self.ratios) >= MOST_ROUNDS:
            return False
        return not self.compared or self.verdict() == UNDECIDED

    def verdict(self):
        if not self.in_new:
            return "removed"
        if "new" in self.failures:
            return "failing"
        if not self.compared:
            return "not compared" if self.in_base else "new"
        ratio, low, high = self.interval()
        if ratio > SIZE and low > 1:
            return "regression"
        peaks = self.by_side("peak_bytes")
        if takes_more_memory(peaks.get("base", np.inf), peaks.get("new", 0)):
            return "more memory"
        if high >= SIZE:
            return UNDECIDED
        return "faster" if ratio < 1 / SIZE and high < 1 else "same"


def takes_more_memory(before, after):
    return after > MEMORY_SIZE * before + MEMORY_SLACK


def objections(evidence):
    """Return the reasons for the gate to fail."""
    verdicts = {name: found.verdict() for name, found in evidence.items()}
    reasons = [
        f"{_OBJECTIONS[verdict]}: {name}" for name, verdict in verdicts.items() if verdict in _OBJECTIONS
    ]
    return (
        reasons
        if any(found.compared for found in evidence.values())
        else [*reasons, "Nothing could be compared"]
    )
