"""The range of each reconstructed value, and the suite that a draw of them makes."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from umaxent_bench.core.inputs import Document

from ..experiments.paper.irl_claims import OURS, READINGS
from ..methods.catalogue import CONTROLS
from ..methods.contract import stream
from ..worlds.pings import MOUNTAIN, OTHER_HOUSE, REAL_HOUSE, random_rows, shadowed

Values = Document
Draw = Callable[[np.random.Generator], object]


class Scenario(NamedTuple):
    values: Values  # One for each range.
    suite: Document  # As a suite file would hold it.


def _even(low: float, high: float) -> Draw:
    return lambda rng: float(f"{rng.uniform(low, high):.3g}")


def _even_in_logs(low: float, high: float) -> Draw:
    return lambda rng: float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.3g}")


def _one_of(*choices: object) -> Draw:
    return lambda rng: choices[rng.integers(len(choices))]


_BUILT_IN_MAP = ("...2", ".^..", "T..1")
_MAPS = _BUILT_IN, _GOAL_IN_VIEW, _GOAL_HIDDEN = (
    "built in",
    "random, goal in view",
    "random, goal in shadow",
)
RANGES: Mapping[str, Mapping[str, Draw]] = {
    "kld": {
        "prior": _even_in_logs(0.2, 100),
        "most elements": _one_of(*range(8, 41)),
        "features per element": _even(0.25, 1),
        "symbols per element": _even(1, 4),
        "weight limit": _even_in_logs(1, 10),
        "concentration": _even_in_logs(0.1, 3),
        "N of Inf Obs": _even_in_logs(1e7, 1e12),
        "tolerance": _even_in_logs(1e-7, 1e-5),
        "largest N": _one_of(10**4, 10**5, 10**6),
    },
    "ile": {
        "prior": _even_in_logs(0.2, 100),
        "horizon": _one_of(*range(5, 21)),
        "goal reward": _even_in_logs(0.5, 5),
        "discount": _even(0.9, 1),
        "low σ": _even(0.3, 0.8),
        "high σ": _even(1, 2.5),
        "no ping in view": _even(0, 0.25),
        "no ping in shadow": _even(0.4, 0.9),
        "expert": _one_of("soft", "greedy"),
        "starts": _one_of("known", "data"),
        "ε": _even_in_logs(1e-9, 1e-2),
        "reading": _one_of(*READINGS),
        "WOERR's steps": _one_of("rescaled", "as seen"),
        "scoring discount": _even(0.8, 0.99),
        "map": _one_of(*_MAPS),
        "largest N": _one_of(1024, 2048, 4096),
    },
}
# Under a wide prior a few EM fits circle or crawl, and would take most of the time. These stop them.
_CONTROL_ITERATIONS, _EM_ITERATIONS = 200, 1000
TRIALS = {"kld": 200, "ile": 100}


def draw(experiment: str, seed: int, number: int, trials: int) -> Scenario:
    key = (seed, "robustness", experiment, number)
    values = {name: one(stream(key, name)) for name, one in RANGES[experiment].items()}
    rng = stream(key)
    suite = {"format": 1, "experiment": experiment, "seed": int(rng.integers(2**31)), "trials": trials}
    if experiment == "kld":
        return Scenario(values, suite | _programs(values))
    return Scenario(values, suite | _fugitive(values, rng))


def _programs(values: Values) -> Document:
    return {
        "sizes": [10**power for power in range(1, 7) if 10**power <= values["largest N"]],
        "scenario": {
            "elements": [5, values["most elements"]],
            "features_per_element": values["features per element"],
            "symbols_per_element": values["symbols per element"],
            "weight_limit": values["weight limit"],
            "channel_concentration": values["concentration"],
            "prior_std": values["prior"],
            "infinite_observations": values["N of Inf Obs"],
        },
        "methods": [
            {"name": name, "options": {"tol": values["tolerance"]}}
            for name in ("uMaxEnt", "ML MaxEnt", "Inf Obs")
        ],
    }


def _fugitive(values: Values, rng: np.random.Generator) -> Document:
    rows = _BUILT_IN_MAP if values["map"] == _BUILT_IN else _random_map(rng, values["map"] == _GOAL_HIDDEN)
    options = {
        "WOERR": {"rescale": values["WOERR's steps"] == "rescaled"},
        "cHiddenDataEM": {"epsilon": values["ε"], "max_iter": _CONTROL_ITERATIONS},
    }
    controls = [
        {"name": name + READINGS[values["reading"]], "options": options.get(name, {})} for name in CONTROLS
    ]
    return {
        "sizes": [1, 8, 32, 256, values["largest N"]],
        "scenario": {
            "map": list(rows),
            "no_ping": _no_ping(rows, values["no ping in view"], values["no ping in shadow"]),
            "noise": {"low": values["low σ"], "high": values["high σ"]},
            "move_success": 0.9,
            "goal_reward": values["goal reward"],
            "horizon": values["horizon"],
            "discount": values["discount"],
            "expert": values["expert"],
            "starts": values["starts"],
            "prior_std": values["prior"],
            "ile_discount": values["scoring discount"],
        },
        "methods": [*controls, {"name": OURS, "options": {"max_iter": _EM_ITERATIONS}}],
    }


def _random_map(rng: np.random.Generator, goal_hidden: bool) -> tuple[str, ...]:
    """Eleven states, with the second safe house behind the mountain, as in the paper."""
    while True:
        rows = random_rows(rng, 3, 4)
        shadow = shadowed(rows, in_view=0, in_shadow=1)
        if (
            shadow.missed[shadow.state(OTHER_HOUSE)]
            and shadow.missed[shadow.state(REAL_HOUSE)] == goal_hidden
        ):
            return rows


def _no_ping(rows: tuple[str, ...], in_view: float, in_shadow: float) -> list[list[float]]:
    """The paper reads a missed ping as the second safe house, so that must be its likeliest source."""
    terrain = shadowed(rows, in_view, 0.75 * in_shadow)
    probabilities = dict(zip(terrain.cells, terrain.missed, strict=True))
    probabilities[terrain.cells[terrain.state(OTHER_HOUSE)]] = in_shadow
    return [
        [0.0 if mark == MOUNTAIN else probabilities[r, c] for c, mark in enumerate(row)]
        for r, row in enumerate(rows)
    ]
