"""The gate's rule: a regression needs both size and significance."""

from dataclasses import dataclass, field

import numpy as np
from scipy import stats

SIZE = 1.10
LEVEL = 0.99
FIRST_ROUNDS, ALL_ROUNDS = 3, 10
SUSPICIOUS = 1.07  # After the first rounds, a ratio above this earns the rest.


@dataclass
class Evidence:
    """One benchmark's results. A round is a fresh pair of processes, and gives one ratio.

    Calls within a process share its memory layout, so they are not independent samples.
    """

    ratios: list[float] = field(default_factory=list)
    base_seconds: list[float] = field(default_factory=list)
    iterations: dict[str, int | None] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    in_base: bool = True
    in_new: bool = True

    def add_round(self, base_seconds, new_seconds):
        self.ratios.append(float(np.exp(np.median(np.log(np.divide(new_seconds, base_seconds))))))
        self.base_seconds += base_seconds

    def interval(self):
        """Return the ratio of new time to base time, and its bounds."""
        logs = np.log(self.ratios)
        reach = stats.t.ppf((1 + LEVEL) / 2, len(logs) - 1) * logs.std(ddof=1) / np.sqrt(len(logs))
        return np.exp(logs.mean() + np.array([0, -reach, reach]))

    @property
    def compared(self):
        return len(self.ratios) > 1 and not self.errors

    def wants_another_round(self):
        if self.errors or not self.in_new or len(self.ratios) >= ALL_ROUNDS:
            return False
        return len(self.ratios) < FIRST_ROUNDS or self.interval()[0] > SUSPICIOUS

    def verdict(self):
        if not self.in_new:
            return "removed"
        if "new" in self.errors:
            return "failing"
        if not self.compared:
            return "failing in base" if self.in_base else "new"
        ratio, low, high = self.interval()
        if ratio > SIZE:
            return "regression" if low > 1 else "too noisy to tell"
        return "faster" if ratio < 1 / SIZE and high < 1 else "same"


def objections(evidence):
    """Return the reasons for the gate to fail."""
    reasons = [
        f"Speed regression: {name}" for name, found in evidence.items() if found.verdict() == "regression"
    ]
    reasons += [
        f"Failing benchmark: {name}" for name, found in evidence.items() if found.verdict() == "failing"
    ]
    return reasons + (
        [] if any(found.compared for found in evidence.values()) else ["Nothing could be compared"]
    )
