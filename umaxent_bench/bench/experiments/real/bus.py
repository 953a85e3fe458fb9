"""Rust's bus engines: the estimates, how noise moves them, and the demand for engines."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

import umaxent_bench as ub
from umaxent_bench.agents.model.tracks import GAP, ImpossibleTrackError
from umaxent_bench.core import arrays
from umaxent_bench.core.inputs import Document
from umaxent_bench.kernels.types import Floats

from ...datasets.zurcher import Fleet, read_fleet
from ...methods.contract import IRLProblem, Method, Seed, stream
from ...methods.uncertain import uncertain_likelihood
from ...worlds.replacement import engine_features, engine_moves
from ..claims import Claim, ClaimPart, Finding, TooSmallError, judged
from ..contract import Better, Experiment, Scored, Section, Setting, Trial, digest
from ..experts import read_answer
from ..figures import Drift, Figure, Line, Panel, Picture

if TYPE_CHECKING:
    import pandas as pd

_MODELLED = "Noise modelled"
_GROUP_4 = {"buses": 37, "months": 4292, "replacements": 33}
_RESAMPLES, _MONTHS_A_YEAR = 100, 12


class Published(Section):
    replacement_cost: float
    maintenance_cost: float
    choice_log_likelihood: float


class Scenario(Section):
    states: Annotated[int, Field(ge=2, le=2000)]
    advance_counts: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1)] | None = None
    discount: Annotated[float, Field(gt=0, lt=1)]
    maintenance_scale: Annotated[float, Field(gt=0)]
    blurs: Annotated[list[Annotated[float, Field(ge=0, le=1e6)]], Field(min_length=1)]
    published: Published

    def mdp(self, advance_counts: Sequence[int]) -> ub.MDP:
        moves = engine_moves(self.states, np.array(advance_counts) / sum(advance_counts))
        features = engine_features(self.states, self.maintenance_scale)
        start = np.full(self.states, 1 / self.states)
        return ub.MDP(moves, start, features, horizon=None, discount=self.discount)

    def channel(self, blur: float) -> Floats:
        """A discrete Gaussian around the true mileage state."""
        if blur == 0:
            return np.eye(self.states)
        weights = np.exp(-((np.subtract.outer(*[np.arange(self.states)] * 2) / blur) ** 2) / 2)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def noise_ignored(problem: IRLProblem, tol: float = 1e-8) -> ub.IRLFit:
    """Take each reading as the state. Readings can move impossibly, so fit the choices alone."""
    readings, actions = np.asarray(problem.observations), np.asarray(problem.actions)
    kept = readings != GAP
    months, choices = readings[kept][:, None], actions[kept][:, None]
    return ub.fit_irl(problem.mdp, months, actions=choices, prior_std=problem.prior_std, tol=tol)


class _Trial(Trial):
    def __init__(self, experiment: BusEngines, blur: float, key: Seed) -> None:
        self._scenario = experiment.scenario
        self._reference = experiment.notes["reference"]
        self._mdp = self._scenario.mdp(experiment.notes["advance_counts"])
        self._states = experiment.data.states
        self._actions = arrays.read_only(experiment.data.actions)
        self._channel = arrays.read_only(self._scenario.channel(blur))
        draws = stream(key, "blur").random((*self._states.shape, 1))
        readings = (draws >= self._channel.cumsum(axis=1)[self._states, :-1]).sum(axis=2)
        self._readings = arrays.read_only(np.where(self._states == GAP, GAP, readings))

    def problem(self, n: int, seed: Seed, perfect: bool) -> IRLProblem:
        data = {"observations": self._readings[:n], "actions": self._actions[:n], "channel": self._channel}
        return IRLProblem(mdp=self._mdp, **data, prior_std=None, seed=seed)

    def digest(self, n: int) -> str:
        return digest(self._readings[:n], self._actions[:n])

    def score(self, answer: object, n: int = 0) -> Scored:
        reward, log_policy = read_answer(self._mdp, answer)
        if reward is None:
            raise ValueError("the method returned neither weights nor a reward")
        replacement = reward[0, 0] - reward[0, 1]
        maintenance = (reward[0, 0] - reward[1, 0]) / self._scenario.maintenance_scale
        kept = (self._states != GAP) & (self._actions != GAP)
        return {
            "replacement_cost": replacement,
            "maintenance_cost": maintenance,
            "replacement_error": abs(replacement - self._reference[0]),
            "maintenance_error": abs(maintenance - self._reference[1]),
            "choice_log_likelihood": log_policy[0, self._states[kept], self._actions[kept]].sum(),
        }


def _demand(mdp: ub.MDP, fleet: Fleet, fit: ub.IRLFit) -> Document:
    """Return the long-run replacements a bus and year at each cost, with a band from resampling buses."""
    rng = np.random.default_rng(0)
    buses = len(fleet.states)
    costs = fit.weights[0] * np.linspace(0.25, 1.5, 9)

    def curve(maintenance: float, scale: float = 1.0) -> list[float]:
        return [_MONTHS_A_YEAR * ub.occupancy(mdp, [scale * cost, maintenance])[:, 1].sum() for cost in costs]

    curves = []
    for copies in rng.multinomial(buses, np.full(buses, 1 / buses), _RESAMPLES):
        # The wide prior only keeps a resample with no replacement finite.
        again = ub.fit_irl(
            mdp, fleet.states, actions=fleet.actions, sample_weight=copies, init=fit, prior_std=100.0
        ).weights
        curves.append(curve(again[1], again[0] / fit.weights[0]))
    points = np.column_stack([costs, curve(fit.weights[1])])
    band = np.quantile(curves, [0.025, 0.975], axis=0).T
    return {"points": points.round(5).tolist(), "band": band.round(5).tolist()}


class BusEngines(Experiment[Scenario]):
    scenario_type = Scenario
    methods: ClassVar[Mapping[str, Method]] = {
        _MODELLED: uncertain_likelihood,
        "Noise ignored": noise_ignored,
    }
    metrics: ClassVar[Mapping[str, Better]] = {
        "replacement_cost": None,
        "maintenance_cost": None,
        "replacement_error": "lower",
        "maintenance_error": "lower",
        "choice_log_likelihood": "higher",
    }
    size_label = "Buses, N"
    provenance = (
        "The model and the published estimates are John Rust's (Econometrica, 1987), for group 4 of Harold "
        "Zurcher's records. For any other fleet, errors are measured from the fit to its exact mileage. The "
        "blur on the mileage is synthetic, and ours."
    )
    data_needed = (
        "Rust's raw .asc files, or a CSV file with the columns trajectory, step, observation and action"
    )
    data_source = "get them from data/original_data in github.com/OpenSourceEconomics/zurcher-data"

    def load(self, path: Path) -> Sequence[Path]:
        self.data = fleet = read_fleet(path, self.scenario.states)
        facts = {
            "buses": len(fleet.states),
            "months": int(np.sum(fleet.states != GAP)),
            "replacements": int(np.sum(fleet.actions == 1)),
        }
        if not facts["replacements"]:
            raise ValueError(f"{path} records no replacement, so it says nothing of the cost of one")
        advances = self.scenario.advance_counts or fleet.advance_counts()
        published = self.scenario.published
        mdp = self.scenario.mdp(advances)
        try:
            fit = ub.fit_irl(mdp, fleet.states, actions=fleet.actions, prior_std=None, tol=1e-8)
        except ImpossibleTrackError as error:
            bus, month = error.places[0]
            raise ValueError(
                f"{path}: bus number {bus + 1} makes a move at step {month} that the advance counts "
                f"{advances} rule out"
            ) from None
        reference = (
            [published.replacement_cost, published.maintenance_cost]
            if facts == _GROUP_4
            else fit.weights.tolist()
        )
        self.notes |= {
            "fleet": facts,
            "files": fleet.described(),
            "advance_counts": advances,
            "reference": reference,
            "cost": float(fit.weights[0]),
        }
        self.notes["demand"] = _demand(mdp, fleet, fit)
        return fleet.files

    def remark(self) -> str:
        return (
            f"These are the {self.notes['fleet']['buses']} buses of {self.notes['files']}."
            if "files" in self.notes
            else ""
        )

    def default_sizes(self) -> Sequence[int]:
        return [len(self.data.states)]

    def check_sizes(self, sizes: Sequence[int]) -> None:
        if max(sizes) > len(self.data.states):
            raise ValueError(f"sizes asks for {max(sizes)} buses, but the data has {len(self.data.states)}")

    def settings(self) -> list[Setting]:
        return [{"blur": blur} for blur in dict.fromkeys(self.scenario.blurs)]

    def draw(self, seed: int, setting: Setting, trial: int) -> Trial:
        return _Trial(self, float(setting["blur"]), (seed, trial))

    def claims(self, trials: pd.DataFrame) -> Iterator[Claim]:
        def recovered() -> Finding:
            if self.notes["fleet"] != _GROUP_4:
                raise TooSmallError("Rust's group 4, and no other bus")
            published = self.scenario.published.model_dump()
            rows = trials[(trials["blur"] == 0) & (trials["method"] == _MODELLED)].dropna(
                subset=list(published)
            )
            if rows.empty:
                raise TooSmallError(f"a fit by {_MODELLED} with no blur")
            found = rows.loc[rows["n"] == rows["n"].max(), list(published)].mean()
            close = all(abs(found[name] - value) <= 0.001 for name, value in published.items())
            values = (f"{name} {found[name]:.5f}, published {value}" for name, value in published.items())
            return Finding(close, "; ".join(values))

        rule = "both costs and the choice log-likelihood are within 0.001"
        part = ClaimPart("the estimates agree", rule, "an estimate differs", recovered)
        yield judged(1, "With no blur, the fit is Rust's published one", [part])

    def figures(self, summary: pd.DataFrame) -> Iterator[Figure]:
        published = self.scenario.published
        replacement, maintenance = self.notes.get(
            "reference", [published.replacement_cost, published.maintenance_cost]
        )
        yield Drift(
            "bus_estimates",
            "Estimates from real records whose mileage has been blurred by synthetic noise.",
            "blur",
            "Synthetic blur (standard deviation, in mileage states)",
            {
                "replacement_cost": ("Replacement cost", replacement),
                "maintenance_cost": ("Maintenance cost", maintenance),
            },
            "Published, from exact mileage"
            if self.notes.get("fleet", _GROUP_4) == _GROUP_4
            else "From exact mileage",
        )
        if demand := self.notes.get("demand"):
            fleet, cost = self.notes["fleet"], self.notes["cost"]
            lines = [
                Line(
                    "The records' own rate, at the fitted cost",
                    [[cost, _MONTHS_A_YEAR * fleet["replacements"] / fleet["months"]]],
                    joined=False,
                ),
                Line("Long-run demand, with a 95% band over buses", demand["points"], band=demand["band"]),
            ]
            panel = Panel(
                "", lines, labels=("Cost of an engine", "Replacements a bus and year"), to_scale=False
            )
            yield Picture(
                "bus_demand",
                "How many engines would be replaced at another price, from the exact mileage.",
                [panel],
            )


EXPERIMENT = BusEngines
