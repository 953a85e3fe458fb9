"""The GPS likelihood, against an enumeration and against loggers that break its assumptions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import umaxent_bench as ub
from tests.oracles import slope
from tests.route_oracles import Dense, Enumeration, logged, town, town_features
from tests.routes.test_exact import drawn, model
from tests.support import real_data
from umaxent_bench.bench.datasets.drives import read_drives, thinned
from umaxent_bench.bench.methods.map_matching import matching_model, route_errors, tuned_matches
from umaxent_bench.core import threads
from umaxent_bench.routes.fitting import gps_problem
from umaxent_bench.routes.gps.sensor import Events, first_sensor, learned_sensor
from umaxent_bench.routes.kernels.lattice import DRIVEN

TRUTH = np.array([-0.8, 0.2, -2.0])


def lines_of(links, nodes):
    return np.stack([nodes.loc[links[end]].to_numpy() for end in ("source", "target")], axis=1)


def driven(side, n, seconds=20, seed=0, weights=TRUTH, **logger):
    city, features, routes = drawn(side, n, seed, weights)
    routes, lines, rng = (
        [route for route in routes if len(route) > 1],
        lines_of(*town(side)),
        np.random.default_rng(seed),
    )
    legs = (lines[city.links.index.get_indexer(route)] for route in routes)
    return (
        city,
        features,
        routes,
        [logged(np.vstack([own[:, 0], own[-1, 1]]), seconds, rng, **logger) for own in legs],
    )


@pytest.fixture(scope="module")
def tiny():
    city, features, routes, trips = driven(2, 60, seconds=35, std=25, tails=0.1)
    fit = ub.fit_routes(city, features, trips, ub.GPS(25), prior_std=2, strays=False)
    dense = Dense(city.links.index, city.turns, features @ fit.weights)
    some = [trip for trip, route in zip(trips, routes, strict=True) if len(trip) > 2 and len(route) < 4][:10]
    return fit, some, [Enumeration(dense, lines_of(*town(2)), fit.gps.sensor, trip, 7) for trip in some]


@pytest.mark.slow
def test_the_likelihood_and_link_use_are_those_of_an_enumeration(tiny):
    fit, trips, oracles = tiny
    seen = fit.infer(trips)
    assert_allclose(seen.log_likelihood, [oracle.log_likelihood() for oracle in oracles], atol=0.01)
    assert_allclose(
        [seen.links(i) for i in range(len(trips))], [oracle.use() for oracle in oracles], atol=0.02
    )


def test_the_decoder_finds_the_likeliest_route_with_its_first_and_last_link(tiny):
    fit, trips, oracles = tiny
    seen = fit.infer(trips)
    for number, oracle in enumerate(oracles):
        found = tuple(fit.network.links.index.get_indexer(seen.path(number)))
        assert oracle.joint[found] > 0.5 * max(oracle.joint.values())


def test_only_the_normaliser_shows_which_way_a_trip_began():
    """In the time taken, it drove on and turned back. From that first link, no route is better."""
    links = pd.DataFrame(
        {"source": list("abbccd"), "target": list("bacbdc")}, ["ab", "ba", "bc", "cb", "cd", "dc"]
    )
    city = ub.network(links, pd.DataFrame({"x": [0, 400, 800, 1200], "y": 0}, list("abcd")))
    fit = model(city, city.turns[["length", "u_turn"]], [-0.005, -4])
    trip = pd.DataFrame({"x": [250, 150, 550, 950, 1050], "y": 0, "time": [0, 40, 80, 120, 130]})
    assert fit.infer([trip], ub.GPS(5)).path(0) == ["ba", "ab", "bc", "cd"]
    assert fit.infer([trip.assign(time=-trip["time"])], ub.GPS(5)).path(0) == ["dc", "cb", "ba", "ab"]


@pytest.mark.slow
def test_a_wider_set_of_routes_changes_nothing(monkeypatch):
    city, features, _, trips = driven(6, 200, seconds=60)
    usual = ub.fit_routes(city, features, trips, ub.GPS(), prior_std=2)
    monkeypatch.setattr("umaxent_bench.routes.fitting.gps_problem.BEAM", 16.0)
    wider = ub.fit_routes(city, features, trips, ub.GPS(), prior_std=2)
    assert np.all(np.abs(wider.weights - usual.weights) < 0.2 * usual.standard_errors())


@pytest.mark.parametrize(
    ("rounds_of", "prior_std", "cause"),
    [
        ("routes.fitting.rounds", 2, "the routes that match its fixes"),
        ("routes.fitting.rounds", "auto", "the routes that match its fixes"),
        ("estimation.search.scales", "auto", "the scales of its priors"),
    ],
)
def test_a_fit_that_runs_out_of_rounds_says_of_what(rounds_of, prior_std, cause, monkeypatch):
    city, features, _, trips = driven(4, 40)
    monkeypatch.setattr(f"umaxent_bench.{rounds_of}._MOST_ROUNDS", 1)
    monkeypatch.setattr("umaxent_bench.estimation.search.scales._have_settled", lambda *_: False)
    if rounds_of != "estimation.search.scales":
        monkeypatch.setattr("umaxent_bench.routes.fitting.rounds._LEAST_GAIN", -np.inf)
    with pytest.warns(ub.ConvergenceWarning, match=cause):
        fit = ub.fit_routes(city, features, trips, ub.GPS(), prior_std=prior_std)
    assert not fit.converged


@pytest.mark.parametrize("kinds", [None, 2])
def test_the_gradient_with_terms_tasks_and_sample_weights(kinds, tmp_path):
    city, features, _, trips = driven(3, 30, seconds=40)
    task, terms = np.arange(len(trips)) % 2, {"link": ub.Effects("to", prior_std=0.2)}
    counts = np.arange(len(trips)) % 3 / 2
    options = {"task": task, "terms": terms, "kinds": kinds, "sample_weight": counts}
    fit = ub.fit_routes(city, [features, 1.2 * features], trips, ub.GPS(), prior_std=1, **options)
    objective, x = fit._training.problem.objective(), fit._training.x - 0.02
    assert_allclose(objective.evaluate(x)[1], slope(lambda x: objective.evaluate(x)[0], x), atol=1e-7)
    fit.save(tmp_path / "fit.npz")
    loaded = ub.load(tmp_path / "fit.npz")
    seen = loaded.infer(trips, task=task)
    assert counts @ seen.log_likelihood == pytest.approx(fit.log_likelihood, abs=0.2)
    assert_array_equal(seen.log_likelihood, fit.infer(trips, fit.gps, task=task).log_likelihood)
    assert (repr(loaded), loaded.left_out.equals(fit.left_out)) == (repr(fit), True)
    assert loaded.check(trips, task=task).at["trips", "seen"] == len(trips)


def test_a_sample_weight_is_that_many_copies():
    city, features, _, trips = driven(4, 40)
    counts = np.arange(len(trips)) % 4
    copies = [trip for trip, count in zip(trips, counts, strict=True) for _ in range(count)]
    weighted = ub.fit_routes(city, features, trips, ub.GPS(), prior_std=1, sample_weight=counts)
    copied = ub.fit_routes(city, features, copies, ub.GPS(), prior_std=1)
    assert_allclose([*weighted.weights, weighted.gps.std], [*copied.weights, copied.gps.std], rtol=1e-4)
    assert weighted.log_likelihood == pytest.approx(copied.log_likelihood, abs=1e-2)


@pytest.mark.parametrize(
    ("std", "has_times", "logger"),
    [
        (None, True, {"seconds": 10}),
        (None, True, {"seconds": 60}),
        (10, False, {"seconds": 60}),
        (10, True, {"std": 20}),
        (30, False, {"seconds": 10, "std": 15}),
        (10, True, {"tails": 0.1}),
        (10, True, {"bad_first": 0.2}),
    ],
)
@pytest.mark.slow
def test_an_ordinary_logger_gives_the_exact_routes_fit(std, has_times, logger):
    city, features, routes, trips = driven(7, 800, **logger)
    trips = trips if has_times else [trip[["x", "y"]].to_numpy() for trip in trips]
    with pytest.MonkeyPatch.context() as patch:  # A trip of two fixes, one of them bad, is lost.
        patch.setattr("umaxent_bench.routes.fitting.fit.worth_a_warning", lambda *_: None)
        fit = ub.fit_routes(city, features, trips, ub.GPS(std), prior_std=5)
    ratios = fit.weights / ub.fit_routes(city, features, routes, prior_std=5).weights
    assert (ratios[0], ratios[2]) == (pytest.approx(1, abs=0.03), pytest.approx(1, abs=0.2))
    assert fit.gps.std == (std or pytest.approx(10, rel=0.1))


def test_a_link_that_is_hundreds_of_times_the_spacing():
    links = pd.DataFrame({"source": [0, 1], "target": [1, 2]})
    city = ub.network(links, pd.DataFrame({"x": [0, 100, 4600], "y": 0}))
    trip = [[50, 0], [150, 0]]
    fit = ub.fit_routes(city, city.turns[["length"]], [trip], ub.GPS(3, spacing=10), prior_std=1)
    assert fit.infer([trip], fit.gps).path(0) == fit.infer([trip], ub.GPS(3, spacing=10)).path(0) == [0, 1]


def test_a_route_far_from_its_fixes_is_found():
    """Two banks of a river, with one bridge 12 km upstream."""
    places = np.vstack([np.column_stack([np.arange(41) * 300.0, np.full(41, bank)]) for bank in (0, 400)])
    path = np.concatenate([np.arange(41), np.arange(81, 40, -1)])
    ends = np.vstack([np.column_stack([path[:-1], path[1:]]), np.column_stack([path[1:], path[:-1]])])
    city = ub.network(
        pd.DataFrame(ends, columns=["source", "target"]), pd.DataFrame(places, columns=["x", "y"])
    )
    trip = pd.DataFrame({"x": [100, 500, 700, 200], "y": [0, 3, 402, 398], "time": [0, 40, 2400, 2450]})
    fit = model(city, city.turns[["length", "u_turn"]], [-0.005, -6])
    assert fit.infer([trip], ub.GPS(10)).path(0) == list(range(81))


@pytest.mark.slow
def test_any_number_of_threads_gives_the_same_bits(monkeypatch):
    city, features, _, trips = driven(5, 30)
    for name in ("lattices._WORK_A_BATCH", "lattices._EDGES_A_SHARE"):
        monkeypatch.setattr(f"umaxent_bench.routes.gps.{name}", 100)
    monkeypatch.setattr("umaxent_bench.estimation.pool._SHARED_CELLS", 1)
    found = []
    for count in (1, 2, 3):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        found.append(ub.fit_routes(city, features, trips, ub.GPS(15), prior_std=2, kinds=2).weights)
    assert_array_equal(found, [found[0]] * 3)


@pytest.mark.slow
def test_the_check_of_a_fit():
    city, features, routes, trips = driven(5, 150)
    fit = ub.fit_routes(city, features, trips, ub.GPS(), prior_std=2)
    table, lengths = fit.check(routes), city.links["length"]
    ends = [route[0] for route in routes], [route[-1] for route in routes]
    missed = [
        pd.Series(found)
        .value_counts()
        .sub(pd.Series(route).value_counts(), fill_value=0)
        .abs()
        .mul(lengths)
        .sum()
        for found, route in zip(fit.predict(*ends), routes, strict=True)
    ]
    driven_lengths = np.array([lengths[route].sum() for route in routes])
    assert table.at["route error", "model"] == pytest.approx(np.mean(missed / driven_lengths))
    assert table.at["log-likelihood", "model"] == pytest.approx(fit.infer(routes).log_likelihood.mean())
    assert table.at["mean length", "seen"] == pytest.approx(driven_lengths.mean())
    assert table.at["mean length", "shortest path"] < table.at["mean length", "model"]
    assert_allclose(fit.check(trips).loc["mean length"], table.loc["mean length"], rtol=0.05)


def test_a_long_fit_shows_progress_only_on_a_terminal(monkeypatch, capsys):
    city, features, _, trips = driven(3, 10)
    monkeypatch.setattr("umaxent_bench.core.progress._QUIET_SECONDS", 0)
    for is_a_terminal in (False, True):
        monkeypatch.setattr("sys.stderr.isatty", lambda answer=is_a_terminal: answer)
        ub.fit_routes(city, features, trips, ub.GPS(), prior_std=2)
        assert ("\rFitting: iteration 1," in capsys.readouterr().err) == is_a_terminal


def test_the_rival_matcher_recovers_routes_from_close_fixes():
    city, _, routes, trips = driven(5, 30, seconds=10, std=3, weights=[-0.6, 0.2, -30])
    trips = [trip[["x", "y"]].to_numpy() for trip in trips]
    for matched in tuned_matches(city, 3, trips[5:], list(zip(trips[:5], routes, strict=False))):
        assert np.median(route_errors(city, matched, routes[5:])) == 0


@pytest.mark.parametrize(("seconds", "most"), [(1, 0.02), (10, 0.02), (30, 0.04)])
@pytest.mark.slow
def test_real_drives_are_matched(seconds, most):
    errors = []
    for drive in read_drives(real_data("kubicka")):
        city = ub.network(drive.links, drive.nodes)
        found = matching_model(city).infer([thinned(drive.fixes, seconds)], ub.GPS()).path(0)
        errors += [*route_errors(city, [found], [drive.route])]
    assert np.mean(errors) < most


@pytest.mark.parametrize(
    ("trips", "gps", "message"),
    [
        ([1e6 + 100 * np.eye(3, 2)], ub.GPS(), "3 of 3 fixes are near no link.*nodes' coordinates"),
        ([np.zeros((3, 3))], ub.GPS(10), r"trips\[0\] must have shape \(fixes, 2\)"),
        ({"a": np.zeros((3, 3))}, ub.GPS(10), r"trips\['a'\] must have shape"),
        (np.zeros((3, 2)), ub.GPS(10), r"trips\[0\] must have shape"),
        ([pd.DataFrame({"lat": [0], "lon": [0]})], ub.GPS(10), "needs the columns x and y"),
        ([pd.DataFrame({"x": [0], "y": ["?"]})], ub.GPS(10), "the column 'y' must hold numbers"),
        (
            [pd.DataFrame({"x": 0, "y": 0, "time": ["soon", "2024-01-01"]})],
            ub.GPS(),
            "'soon', which is no time",
        ),
        (
            [pd.DataFrame({"x": 0, "y": 0, "time": ["1/2/2024 23:59", "2/2/2024 00:01"]})],
            ub.GPS(),
            "year first",
        ),
        ([[], [[0, 0]]], ub.GPS(), "none has two fixes"),
        ([[]], ub.GPS(), "none has two fixes"),
        ([np.zeros((3, 2))], 10, "gps must be a GPS"),
        ([np.zeros((100_001, 2))], ub.GPS(10), "above the limit"),
    ],
)
def test_bad_fixes_are_named(trips, gps, message):
    city = ub.network(*town(3))
    with pytest.raises(ValueError, match=message):
        ub.fit_routes(city, town_features(city.turns), trips, gps, prior_std=1)


def test_the_learned_speed_allows_for_fast_trips_ending_sooner():
    """Where every trip has one gap, each gap counts in proportion to its speed."""
    speeds = np.linspace(1, 19, 200)
    values, nothing = np.column_stack([60 * speeds, np.full((200, 2), 60)]), np.zeros(200, int)

    def learned(n_pieces):
        is_first = (np.arange(200) < n_pieces).astype(int)
        sensor = first_sensor(1.0)._replace(speeds=np.full(3, 10.0))
        events = Events(
            nothing + DRIVEN, values, np.ones(200), nothing, is_first, nothing, np.ones(1), np.ones((1, 2, 2))
        )
        return learned_sensor(sensor, events, False).speeds[0]

    # Weighted by itself, a uniform speed from 1 to 19 has the median whose square is halfway from 1 to 361.
    assert [learned(0), learned(200)] == pytest.approx([10, 181**0.5], abs=0.1)


def test_each_trip_teaches_the_sensor_once_whatever_the_kinds(monkeypatch):
    city, features, _, trips = driven(4, 30)[:4]
    taught = []
    monkeypatch.setattr(
        gps_problem, "learned_sensor", lambda *given: taught.append(given[1]) or learned_sensor(*given)
    )
    fit = ub.fit_routes(city, features, trips, ub.GPS(), prior_std=2, kinds=2, strays=False)
    pieces = len(trips) + fit.left_out["breaks"].sum() - fit.left_out["unconnected"].sum()
    assert taught[-1].piece_weights.sum() == pytest.approx(pieces)
