"""The rules by which a search stops, and by which it reports its progress."""

import math
from collections.abc import Callable

from umaxent_bench.kernels.optimise import FixedPoint, SmallGradient, StoppingRule
from umaxent_bench.kernels.types import Floats

from ..parameters.vector import Parameters
from ..problem import Problem, Report

_WINDOW, _WINDOW_WITH_TERMS = 3, 6  # The number of improvements over which a rough search measures its gain.
_LEAST_NATS = 0.1
_LEAST_SHARE = 1e-3  # This share of the priors' penalty is added, which grows with the effective parameters.


def small_gradient(problem: Problem, tol: float) -> SmallGradient:
    return SmallGradient(problem.parameters.ranges, problem.settings.rounding, tol)


def reporting(rule: StoppingRule, report: Report | None) -> StoppingRule:
    """Return the same rule, which also reports the residual of each evaluation."""
    return rule if report is None else _Reporting(rule, report)


class _Reporting:
    def __init__(self, rule: StoppingRule, report: Callable[[float], object]) -> None:
        self._rule = rule
        self._report = report
        self.tol = rule.tol

    def residual_of(self, weights: Floats, value: float, gradient: Floats) -> float:
        residual = self._rule.residual_of(weights, value, gradient)
        self._report(residual)
        return residual


class SmallGain:
    """The rule of a rough search, which is also met once the last few improvements gained next to nothing."""

    def __init__(self, rule: StoppingRule, parameters: Parameters) -> None:
        self._rule = rule
        self._parameters = parameters
        self._window = _WINDOW_WITH_TERMS if parameters.terms else _WINDOW
        self._lows = [math.inf]
        self.tol = rule.tol

    def residual_of(self, weights: Floats, value: float, gradient: Floats) -> float:
        residual = self._rule.residual_of(weights, value, gradient)
        if not value < self._lows[-1]:
            return residual
        self._lows.append(value)
        least_gain = _LEAST_NATS / self._parameters.n + _LEAST_SHARE * self._parameters.penalty(weights)
        return 0.0 if self._lows[-1 - self._window :][0] - value < least_gain else residual


class ReportingSteps:
    """An EM iteration that reports the residual of each step."""

    def __init__(self, steps: FixedPoint, report: Report) -> None:
        self._steps = steps
        self._report = report

    def em_step(self, weights: Floats) -> tuple[Floats, float]:
        after, residual = self._steps.em_step(weights)
        self._report(residual)
        return after, residual
