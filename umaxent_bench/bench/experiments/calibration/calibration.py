"""Do the default intervals cover the truth? Each row repeats one kind of fit on simulated data.

This is simulation-based calibration (Cook, Gelman and Rubin, 2006), reduced to the coverage of 95% intervals.
"""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple

import numpy as np
from pydantic import Field, field_validator

from umaxent_bench.kernels.types import Floats

from ...methods.contract import Method
from ..contract import Better, Experiment, Scored, Section, Setting, Trial, digest
from ..figures import Coverage, Figure
from . import agent_cases, program_cases, route_cases
from .cases import AnyFit, Case, Condition, Draw
from .coverage import WATCHED, coverage_table, readable

if TYPE_CHECKING:
    import pandas as pd

FITS: Mapping[str, Callable[[Draw], Case]] = {
    "program": program_cases.program,
    "noisy IRL": agent_cases.noisy_irl,
    "learned sensor": agent_cases.learned_sensor,
    "mixture": agent_cases.mixture,
    "switching": agent_cases.switching,
    "draws": agent_cases.posterior_draws,
    "sparse counts": program_cases.sparse_counts,
    "state effects": agent_cases.state_effects,
    "link effects": route_cases.link_effects,
    "exact routes": route_cases.exact_routes,
    "route mixture": route_cases.route_mixture,
    "GPS routes": route_cases.gps_routes,
    "strays": route_cases.strays,
    "short stops": route_cases.short_stops,
}
_DRAWS = 400
_NORMAL_QUANTILE = 1.959964
_WORSE_BY = 1.0  # Nats of the log posterior.


class Row(Section):
    fit: str
    condition: Condition
    n: Annotated[int, Field(ge=5, le=10**6)]
    repeats: Annotated[int, Field(ge=1)] = 200
    limit_factor: Annotated[int, Field(ge=1, le=10**6)] = 100

    @field_validator("fit")
    @classmethod
    def _known(cls, fit: str) -> str:
        if fit not in FITS:
            raise ValueError(f"there is no {fit!r}; the choices are {', '.join(FITS)}")
        return fit


class Scenario(Section):
    rows: Annotated[list[Row], Field(min_length=1)]

    @field_validator("rows")
    @classmethod
    def _distinct(cls, rows: list[Row]) -> list[Row]:
        if len({(row.fit, row.condition) for row in rows}) < len(rows):
            raise ValueError("two rows have the same fit and condition")
        return rows


class Answer(NamedTuple):
    """A fit, and what it says of each watched parameter."""

    fit: AnyFit
    estimates: Floats
    errors: Floats
    lows: Floats
    highs: Floats
    warned: bool

    @property
    def converged(self) -> bool:
        return self.fit.converged

    @property
    def iterations(self) -> int:
        return self.fit.iterations


def default_fit(case: Case, errors: bool | str = True) -> Answer:
    """Fit with default settings. `errors` is as for `to_frame`, so that a suite can compare its kinds."""
    with _without_notes(), warnings.catch_warnings(record=True, action="always") as caught:
        fit = case.fit()
        rows = case.rows_in(fit)
        if case.by_draws:
            draws = fit.draws(_DRAWS, seed=0)[:, rows]
            estimates, spreads = draws.mean(axis=0), draws.std(axis=0)
            lows, highs = np.quantile(draws, [0.025, 0.975], axis=0, method="weibull")
        else:
            table = fit.to_frame(errors=errors).iloc[rows]
            estimates, spreads = table["weight"].to_numpy(), table["standard_error"].to_numpy()
            lows, highs = estimates - _NORMAL_QUANTILE * spreads, estimates + _NORMAL_QUANTILE * spreads
    return Answer(fit, estimates, spreads, lows, highs, bool(caught))


@contextmanager
def _without_notes() -> Iterator[None]:
    """Every simulated log drops some rows, and a note for each would bury the progress."""
    logger = logging.getLogger("umaxent_bench.routes.gps.splitting")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@cache
def _limit(draw: Draw) -> Floats:
    """Return the watched parameters as a very large fit finds them, from its better start."""
    case = FITS[draw.fit](draw)
    fits = [case.fit()] + ([] if case.true_weights is None else [case.fit(init=case.true_weights)])
    fit = max(fits, key=_log_posterior)
    return np.asarray(fit.to_frame()["weight"].to_numpy()[case.rows_in(fit)])


def _log_posterior(fit: AnyFit) -> float:
    """Every `Parametric` here has a standard normal prior."""
    assert fit.log_likelihood is not None
    assert fit.prior_std is not None
    standardised = np.concatenate([fit.weights.ravel() / fit.prior_std, *fit.parameters.values()])
    return fit.log_likelihood - float(standardised @ standardised) / 2


class _Trial(Trial):
    def __init__(self, draw: Draw, limit_factor: int) -> None:
        self._case = FITS[draw.fit](draw)
        # With effects, the weights stay uncertain however large the sample, so their target is the truth.
        if draw.condition == "wrong" and self._case.true_scale is None:
            self._case = replace(self._case, truth=_limit(draw.enlarged(limit_factor)))

    def problem(self, n: int, seed: object, perfect: bool) -> Case:
        return self._case

    def digest(self, n: int) -> str:
        return digest(self._case.data)

    def score(self, answer: Answer, n: int = 0) -> Scored:
        """An infinite interval says nothing, so it counts as a miss."""
        case = self._case
        covered = (answer.lows <= case.truth) & (case.truth <= answer.highs) & np.isfinite(answer.errors)
        scores: dict[str, float | None] = {"coverage": covered.mean(), "warned": answer.warned}
        for place, number in enumerate(WATCHED):
            error = answer.errors[place]
            scores[f"covers_{number}"] = covered[place]
            miss = answer.estimates[place] - case.truth[place]
            scores[f"z_{number}"] = miss / error if 0 < error < np.inf else None
        if case.true_weights is not None:
            rival = case.fit(init=case.true_weights)
            scores["worse_peak"] = _log_posterior(rival) > _log_posterior(answer.fit) + _WORSE_BY
        if case.true_scale is not None:
            (term,) = answer.fit.terms.values()
            scores["scale_ratio"] = term.prior_std / case.true_scale
        return scores


class Calibration(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = {"Default": default_fit}
    metrics: ClassVar[Mapping[str, Better]] = {
        "coverage": "higher",
        "worse_peak": "lower",
        "warned": None,
        "scale_ratio": None,
        **{f"covers_{number}": "higher" for number in WATCHED},
        **{f"z_{number}": None for number in WATCHED},
    }
    size_label = "Tracks, trips or counts, N"
    provenance = "All the data is synthetic, and every parameter is ours."
    compares_each_setting = True

    def settings(self) -> list[Setting]:
        return [{"fit": row.fit, "condition": row.condition} for row in self.scenario.rows]

    def default_sizes(self) -> Sequence[int]:
        return sorted({row.n for row in self.scenario.rows})

    def sizes_of(self, setting: Setting, sizes: Sequence[int]) -> Sequence[int]:
        return [self._row(setting).n]

    def trials_of(self, setting: Setting, trials: range) -> range:
        return trials[: self._row(setting).repeats]

    def draw(self, seed: int, setting: Setting, trial: int) -> Trial:
        row = self._row(setting)
        return _Trial(Draw(seed, row.fit, row.condition, trial, row.n), row.limit_factor)

    def own_table(self, summary: "pd.DataFrame") -> tuple[str, "pd.DataFrame"]:
        return "Coverage of 95% intervals", readable(coverage_table(summary))

    def figures(self, summary: "pd.DataFrame") -> Iterator[Figure]:
        caption = (
            "How often the 95% intervals cover their target. A dot is the mean of three parameters, with its "
            "binomial interval, and each tick is one of them. The shaded band is the aim."
        )
        yield Coverage("calibration", caption, coverage_table(summary))

    def _row(self, setting: Setting) -> Row:
        key = setting["fit"], setting["condition"]
        return next(row for row in self.scenario.rows if (row.fit, row.condition) == key)


EXPERIMENT = Calibration
