"""Estimating route preferences from GPS: match the fixes, optimise, check the match, and repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from umaxent_bench.core.arrays import OutOfRangeError
from umaxent_bench.estimation.solutions import Descending
from umaxent_bench.estimation.terms.fitted import FittedTerms
from umaxent_bench.estimation.unknown import Parametric, TableValues
from umaxent_bench.kernels.types import Floats, Integers

from ..gps.candidates import matchable, typical_spacing
from ..gps.trips import DETOURS
from ..inference import LEFT_OUT, left_out_counts
from ..model import RouteModel
from ..network.network import Network
from ..trips import GPS, Fixes, read_metres
from .gps_likelihood import GPSLikelihood, MatchedFixes, Metres
from .problem import RouteProblem, keep_feasible

_LOCAL_ERROR = 1e-3  # Nats that a trip's log-likelihood may lose by its routes being kept near its fixes.
_SAFE_FLOOR = 1e-200  # A trip with a less likely gap is left out, before a search can lose it to underflow.
_STD_DRIFT = 5e-4  # A learned std that moves by this share has its fixes thinned and matched again.
_NOTABLE = 0.1  # A share of the fixes that is too large to leave out without a warning.
_MOST_ROUNDS = 30


def matched_parts(
    network: Network, fixes: Fixes, gps: GPS, sample_weights: Floats, tasks: Sequence[tuple[int, Any]]
) -> list[MatchedFixes]:
    std = Metres(*read_metres("std", gps.std))
    parts = []
    for task, numbers in tasks:
        weights = sample_weights if numbers is None else sample_weights[numbers]
        own = fixes.chosen(numbers)
        parts.append(
            MatchedFixes(task, numbers, weights, own, std, std, **_match(network, own, weights, std.at({})))
        )
    guess = Parametric(
        np.asarray, typical_spacing(max(parts, key=lambda part: len(part.used)).found), prior_std=None
    )
    spacing = Metres(*read_metres("spacing", gps.spacing or guess))
    return _any_left([part._replace(spacing=spacing) for part in parts])


def _match(network: Network, fixes: Fixes, sample_weights: Floats, std: float) -> dict[str, Any]:
    found = matchable(network, fixes, std)
    used = np.flatnonzero(found.usable & (sample_weights > 0))
    return {
        "matched_std": std,
        "found": found,
        "used": used,
        "detours": np.full(len(found.usable), DETOURS[0]),
    }


def _any_left(parts: list[MatchedFixes]) -> list[MatchedFixes]:
    if not any(len(part.used) for part in parts):
        off_map = sum(part.found.off_map.sum() for part in parts)
        raise ValueError(
            f"trips: none has two fixes that a road joins, and {off_map:,} of "
            f"{sum(len(part.fixes.positions) for part in parts):,} fixes are near no link. They must be in "
            "the nodes' coordinates, with x or longitude first, and gps must be in metres"
        )
    return parts


@dataclass(eq=False)
class GPSProblem(RouteProblem):
    def model(self, tables: TableValues, terms: FittedTerms) -> RouteModel:
        counts = np.empty((sum(len(part.detours) for part in self.parts), len(LEFT_OUT)), np.int64)
        for part, kinds in zip(self.parts, self.likelihoods_at(tables), strict=True):
            chosen = np.union1d(part.used, np.flatnonzero(part.found.usable & (part.given_weights == 0)))
            expected = [kind.trips.expect(chosen, part.detours, part.given_weights) for kind in kinds]
            each = [
                left_out_counts(part.fixes, part.found, kind.trips, own)
                for kind, own in zip(kinds, expected, strict=True)
            ]
            best = np.argmax([own.trip_logs for own in expected], axis=0)
            counts[slice(None) if part.numbers is None else part.numbers] = np.array(each)[
                best, np.arange(len(best))
            ]
        gps = GPS(self.parts[0].std.at(tables), self.parts[0].spacing.at(tables))
        return super().model(tables, terms)._replace(gps=gps, left_out=counts)


def without_lost_trips(problem: GPSProblem, x: Floats) -> GPSProblem:
    """Leave out the trips that are impossible at `x`, if the model exists there."""
    parts = []
    try:
        for part, kinds in zip(
            problem.parts, problem.likelihoods_at(problem.parameters.tables(x)), strict=True
        ):
            logs = np.max([kind.trips.logs(part.used, part.detours, _SAFE_FLOOR) for kind in kinds], axis=0)
            parts.append(part._replace(used=part.used[logs[part.used] > -np.inf]))
    except OutOfRangeError:
        return problem
    return problem.changed(parts=_any_left(parts))


def check_matching(descent: Descending) -> None:
    """Solve again until the fixes' links and the routes near them are good enough at the solution."""
    drift = _STD_DRIFT
    for _ in range(_MOST_ROUNDS):
        keep_feasible(descent)
        problem = descent.problem
        assert isinstance(problem, GPSProblem)
        tables = problem.parameters.tables(descent.solution.x)
        std = problem.parts[0].std.at(tables)
        if abs(std / problem.parts[0].matched_std - 1) > drift:
            drift *= 1.5  # One fix may come and go for ever.
            network = problem.features[0].network
            parts = [
                part._replace(**_match(network, part.fixes, part.given_weights, std))
                for part in problem.parts
            ]
            descent.resume(without_lost_trips(problem.changed(parts=_any_left(parts)), descent.solution.x))
            continue
        pairs = zip(problem.parts, problem.likelihoods_at(tables), strict=True)
        parts = [_checked_against_all_routes(part, kinds) for part, kinds in pairs]
        if all(new is old for new, old in zip(parts, problem.parts, strict=True)):
            return
        descent.resume(problem.changed(parts=_any_left(parts)))
    descent.solution = descent.solution._replace(converged=False)


def _checked_against_all_routes(part: MatchedFixes, kinds: Sequence[GPSLikelihood]) -> MatchedFixes:
    """Return the part without its lost trips and with wider detours; or itself, if it needs neither."""
    exact = [kind.trips.logs(part.used, floor=_SAFE_FLOOR) for kind in kinds]
    used = part.used[np.max(exact, axis=0)[part.used] > -np.inf]
    detours = part.detours
    for kind, logs in zip(kinds, exact, strict=True):
        if np.any(kind.trips.logs(used, detours)[used] < logs[used] - _LOCAL_ERROR):
            detours = kind.trips.least_detours(used, logs, detours, _LOCAL_ERROR / 10)
    return (
        part
        if len(used) == len(part.used) and detours is part.detours
        else part._replace(used=used, detours=detours)
    )


def losses_worth_a_warning(counts: Integers, spacing_was_given: bool) -> str | None:
    fixes, waiting, off_map, outliers, unconnected = counts.sum(axis=0).tolist()
    notes = []
    if unconnected:
        notes.append(
            f"{unconnected:,} of {len(counts):,} trips were left out, such as trip "
            f"{counts[:, -1].argmax()}: they have under two fixes near a link, no road joins them, or a gap "
            "is hundreds of times the spacing"
        )
    if off_map + outliers > _NOTABLE * (fixes - waiting):
        notes.append(
            f"of {fixes:,} fixes, {off_map:,} are off the map and {outliers:,} are outliers: the std may "
            f"be too small"
        )
    if spacing_was_given and waiting > fixes / 2:
        notes.append(
            f"{waiting:,} of {fixes:,} fixes were thinned, and spacing is that of the rest: leave it to "
            f"be learned"
        )
    return f"{'; '.join(notes)}. See fit.left_out" if notes else None
