"""Trips with no destination, and exact routes with faults."""

from collections import Counter
from itertools import pairwise

import networkx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import umaxent_bench as ub
from tests.oracles import slope
from tests.route_oracles import Dense
from tests.routes.test_exact import drawn
from tests.routes.town import CITY, FEATURES, LINKS, errors_apart, fitted, routes_and_trips
from umaxent_bench.bench.worlds.driving import drive


@pytest.fixture(scope="module")
def clean():
    routes, trips = routes_and_trips(80)
    return routes, trips, fitted(trips)


def blocks():
    """Each ring of four links, with those that have the most main road first."""
    between = {(source, target): link for link, source, target in LINKS[["source", "target"]].itertuples()}
    rings = [ring for ring in networkx.simple_cycles(networkx.Graph(list(between)), 4) if len(ring) == 4]
    rings = [[between[ends] for ends in pairwise([*ring, ring[0]])] for ring in rings]
    return sorted(rings, key=lambda ring: (-LINKS["main"][ring].sum(), sorted(ring)))


def test_clean_trips_have_next_to_no_strays(clean):
    _, trips, fit = clean
    plain = fitted(trips, strays=False)
    assert errors_apart(fit, plain) < 0.05
    assert fit.left_out["stray"].max() < 0.1
    assert not plain.left_out["stray"].any()


@pytest.mark.parametrize("block", [0, 1, 30, -1])
@pytest.mark.slow
def test_a_taxi_that_circles_a_block_moves_no_weight(clean, block):
    _, trips, tidy = clean
    trips = [*trips, drive(CITY, blocks()[block] * 16, 15, 10, 10, np.random.default_rng(0))]
    fit = fitted(trips)
    assert errors_apart(fit, tidy) < 0.1
    assert errors_apart(fitted(trips, strays=False), tidy) > 2
    assert fit.left_out["stray"].round().tolist() == [0] * 80 + [1]
    assert_allclose(fit.infer(trips).left_out["stray"], fit.left_out["stray"], atol=0.01)
    assert Counter(fit.infer(trips).path(80)).most_common(1)[0][1] >= 16


def test_a_taxi_parked_for_hours_moves_no_weight(clean):
    _, trips, tidy = clean
    places = np.random.default_rng(0).normal(trips[0][["x", "y"]].iloc[3], 50, (1920, 2))
    fit = fitted([*trips, pd.DataFrame(places, columns=["x", "y"]).assign(time=15.0 * np.arange(1920))])
    assert errors_apart(fit, tidy) < 0.2
    assert fit.gps.std == pytest.approx(tidy.gps.std, rel=0.1)


@pytest.mark.parametrize("pair", range(4))
@pytest.mark.slow
def test_two_vehicles_under_one_id_move_no_weight(clean, pair):
    _, trips, tidy = clean
    others = sorted(routes_and_trips(40, seed=1)[1], key=len)[-8:][2 * pair : 2 * pair + 2]
    both = pd.concat([one.assign(time=one["time"] - one["time"][0] + 7 * k) for k, one in enumerate(others)])
    assert errors_apart(fitted([*trips, both.sort_values("time")]), tidy) < 0.5


def stray_logs(city, table, strays, routes):
    """A dense model of the logit, times what the rule of repeating an earlier turn adds."""
    ids, turns = city.links.index, city.turns
    choices = pd.Series(table @ strays.weights).groupby(turns["from"]).transform(softmax)
    markov = Dense(ids, turns, np.log(choices * (1 - strays.stop)).to_numpy())
    choice_of = dict(zip(zip(turns["from"], turns["to"], strict=True), choices, strict=True))
    logs = []
    for route in routes:
        taken, logs = set(), [*logs, markov.log_likelihood(route)]
        for turn in pairwise(route):
            if any(turn[0] == earlier[0] for earlier in taken):
                logs[-1] += np.log(0.5 + 0.5 * (turn in taken) / choice_of[turn])
            taken.add(turn)
    return np.array(logs)


@pytest.mark.parametrize("kinds", [None, 2])
@pytest.mark.parametrize("has_terms", [False, True])
@pytest.mark.slow
def test_exact_routes_with_kinds_terms_tasks_and_weights(kinds, has_terms, tmp_path):
    city, features, routes = drawn(3, 100, 2, [-1.0, -2.0, -2.5])
    routes += drawn(3, 80, 1, [-4.0, 3.0, -3.0])[2]
    routes += [["n0-n1", "n1-n4", "n4-n3", "n3-n0"] * laps for laps in (2, 3, 5)]
    ids, turns, size = city.links.index, city.turns, len(routes)
    tables = [features.to_numpy(), features.to_numpy() * [1.2, 0.5, 1]]
    task, counts = np.arange(size) % 2, 0.5 + np.arange(size) % 3
    terms = {"link": ub.Effects("to", prior_std=0.2)} if has_terms else None
    options = {"task": task, "sample_weight": counts, "terms": terms, "kinds": kinds, "tol": 1e-9}
    fit = ub.fit_routes(city, tables, routes, prior_std=1, strays=True, **options)
    strays = fit._model.strays
    astray = np.choose(task, [stray_logs(city, table, strays, routes) for table in tables])
    effects = fit.terms["link"].values[ids].to_numpy() if has_terms else np.zeros(len(ids))

    def joint(weights, effects=effects):
        rewards = [
            table @ weights.reshape(-1, 3).T + effects[ids.get_indexer(turns["to"]), None] for table in tables
        ]
        models = [[Dense(ids, turns, reward) for reward in own.T] for own in rewards]
        logs = [
            [one.log_likelihood(route) for one in models[k]] for route, k in zip(routes, task, strict=True)
        ]
        return np.column_stack(
            [np.log(fit.shares * (1 - strays.share)) + logs, np.log(strays.share) + astray]
        )

    weights = fit.weights.ravel()
    logs, probabilities = logsumexp(joint(weights), axis=1), softmax(joint(weights), axis=1)[:, -1]
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(counts @ logs, abs=1e-7)
    assert probabilities[-2:].min() > 0.99
    assert strays.share == pytest.approx((counts @ probabilities + 0.1) / (counts.sum() + 0.1), abs=0.003)
    if has_terms:
        gradient = slope(lambda x: counts @ logsumexp(joint(weights, x), axis=1), effects)
        assert_allclose(gradient, effects / 0.04, atol=1e-5)
    else:
        assert_allclose(slope(lambda x: counts @ logsumexp(joint(x), axis=1), weights), weights, atol=1e-5)
    if not (kinds or has_terms):
        curvature = slope(
            lambda w: slope(lambda x: counts @ logsumexp(joint(x), axis=1), w, 1e-3), weights, 1e-3
        )
        assert_allclose(fit.covariance("hessian"), np.linalg.inv(np.eye(3) - curvature), rtol=1e-3)
    assert np.isfinite(fit.standard_errors()[: fit.weights.size]).all()

    fit.save(tmp_path / "fit.npz")
    for one in (fit, ub.load(tmp_path / "fit.npz"), fit.on(city, tables)):
        seen = one.infer(routes, task=task)
        assert_allclose(seen.log_likelihood, logs, atol=1e-9)
        assert_allclose([seen.left_out["stray"], one.left_out["stray"]], [probabilities] * 2, atol=1e-9)
        assert_allclose(seen.membership.sum(axis=1), 1)


def test_the_strays_logit_matches_the_turns_of_all_the_routes(clean):
    routes = clean[0]
    strays = fitted(routes, None, strays=True)._model.strays
    turns = CITY.turns
    taken = Counter(turn for route in routes for turn in pairwise(route))
    counts = pd.Series([taken[turn] for turn in zip(turns["from"], turns["to"], strict=True)])
    choices = (FEATURES @ strays.weights).groupby(turns["from"]).transform(softmax)
    surplus = (counts - counts.groupby(turns["from"]).transform("sum") * choices) @ FEATURES
    ranges = np.ptp(FEATURES.to_numpy(), axis=0)
    assert_allclose(surplus / ranges, strays.weights * ranges / 9, atol=0.05)
    assert strays.stop == pytest.approx(1 / np.mean([len(route) for route in routes]))


def test_exact_routes_have_no_strays_unless_asked(clean):
    assert fitted(clean[0], None).left_out is None
    with pytest.raises(ValueError, match="strays must be True, False or None"):
        fitted(clean[0], None, strays=0.1)


@pytest.mark.parametrize("by_nodes", [False, True])
@pytest.mark.parametrize("fault", ["empty", "skips a link", "unknown id"])
def test_one_broken_exact_trip_is_cut_and_counted(clean, fault, by_nodes, tmp_path):
    routes = clean[0]
    whole = max(routes, key=len)
    pieces = [] if fault == "empty" else [whole[:4], whole[5 + by_nodes :]]

    def given(route):
        return [*LINKS["source"][route], LINKS["target"][route[-1]]] if by_nodes else route

    broken = pieces and [*given(pieces[0]), *["typo"] * (fault == "unknown id"), *given(pieces[1])]
    trips = [*map(given, routes), broken]
    with pytest.warns(UserWarning, match="1 of 81 trips were cut or left out"):
        fit = fitted(trips, None, tol=1e-9)
    expected = fitted(routes + pieces, None, tol=1e-9)
    assert_allclose(fit.weights, expected.weights, rtol=1e-6)
    assert fit.left_out[["unconnected", "breaks"]].sum().tolist() == ([1, 0] if fault == "empty" else [0, 1])
    fit.save(tmp_path / "fit.npz")
    assert ub.load(tmp_path / "fit.npz").left_out.equals(fit.left_out)
    with pytest.warns(UserWarning, match="1 of 81"):
        seen, table = fit.infer(trips), fit.check(trips)
    assert table.at["trips with no route", "seen"] == (fault == "empty")
    if pieces:
        assert seen.path(80) == pieces[0] + pieces[1]
        assert seen.links(80).sum() == pytest.approx(len(seen.path(80)))
        assert seen.log_likelihood[80] == pytest.approx(fit.infer(pieces).log_likelihood.sum())


def test_many_broken_exact_trips_are_refused(clean):
    routes = [
        route[:2] + route[3:] if number < 8 and len(route) > 3 else route
        for number, route in enumerate(clean[0])
    ]
    with pytest.raises(ValueError, match=r"no such turn.* of the 80 trips have a fault"):
        fitted(routes, None)


@pytest.mark.slow
def test_trips_with_no_fix_on_arrival_give_the_same_weights():
    _, trips = routes_and_trips(1500, seconds=60)
    whole, cut = fitted(trips), fitted([trip.iloc[:-1] for trip in trips if len(trip) > 2])
    assert [fit.gps.sensor.passing_shares[1] for fit in (whole, cut)] == pytest.approx([0, 1], abs=0.2)
    assert_allclose(cut.weights, whole.weights, rtol=0.06)
