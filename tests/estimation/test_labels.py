"""A label means the same thing in a fit, on another map, in a saved file and on the command line."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.route_oracles import town
from tests.support import ROOT
from umaxent_bench.core.spelling import places_among

LINKS, NODES = town()
FEATURES = ["length", "u_turn"]
DAYS = pd.date_range("2024-03-30", periods=6)
LABELS = {
    "int": pd.Series(range(-2, 4)),
    "huge int": pd.Series(np.arange(6, dtype=np.uint64) + np.uint64(2**63)),
    "nullable int": pd.Series(range(6), dtype="Int64"),
    "float": pd.Series([0.1, 0.2, 1e-9, 3.0, np.inf, -1.5]),
    "float32": pd.Series(np.arange(6) / 10, dtype="float32"),
    "bool": pd.Series([True, False] * 3),
    "text": pd.Series(["a", "7", "007", "", "É", "None"], dtype=object),
    "string": pd.Series(list("abcdef"), dtype="string"),
    "category": pd.Series(list("abcdef"), dtype="category"),
    "cut": pd.Series(pd.cut(np.arange(6.0), 6)),
    "cut dates": pd.Series(pd.cut(DAYS, 6)),
    "period": pd.Series(pd.period_range("2024-01", periods=6, freq="M")),
    "timestamp": pd.Series(DAYS),
    "zoned": pd.Series(DAYS.tz_localize("Europe/Lisbon")),
    "offset": pd.Series(DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=2)))),
    "timedelta": pd.Series(pd.to_timedelta(range(6), "h")),
    "date": pd.Series(DAYS.date),
    "time": pd.Series([datetime.time(hour) for hour in range(6)]),
    "decimal": pd.Series([Decimal(k) / 10 for k in range(6)]),
    "bytes": pd.Series([bytes([k, 255]) for k in range(6)]),
    "tuple": pd.Series([(k, "a", DAYS[k]) for k in range(6)]),
    "mixed": pd.Series([1, "1", 2.5, (1, 2), "a", DAYS[0]]),
    "lists": pd.Series(["a", ["a", "b"], ["b", "a"], "b", ["c", "a"], [1, 2]]),
}


def city_with(labels, index=LINKS.index):
    return ub.network(LINKS.set_axis(index).assign(zone=pd.Series(labels).array), NODES)


def routes_in(city, seed=0):
    from umaxent_bench.bench.worlds.towns import drivers

    ends = np.random.default_rng(seed).choice(len(LINKS), (2, 40))
    model = drivers(city, city.turns[FEATURES], {"length": -0.008, "u_turn": -2.0})
    return model.simulate(*(city.links.index[own].tolist() for own in ends), seed=seed)


def fit_to(city, routes, *by):
    terms = {"zone": ub.Effects(*by or ["zone"], prior_std=0.5)}
    return ub.fit_routes(city, city.turns[FEATURES], routes, prior_std=5, terms=terms)


def moved(fit, city, **options):
    return fit.on(city, city.turns[FEATURES], **options)


@pytest.mark.parametrize("kind", LABELS)
@settings(max_examples=3)
@given(seed=st.integers(0, 99), form=st.sampled_from(["column", "two columns", "array"]))
@pytest.mark.slow
def test_a_saved_fit_on_the_same_map_has_its_training_likelihood(kind, seed, form, tmp_path_factory):
    city = city_with(LABELS[kind].take(np.random.default_rng(seed).integers(6, size=len(LINKS))))
    by = {"column": ["zone"], "two columns": ["zone", "main"], "array": [city.turns["zone"]]}[form]
    fit = fit_to(city, routes := routes_in(city, seed), *by)
    fit.save(path := tmp_path_factory.mktemp("fits") / "fit.npz")
    loaded = ub.load(path)
    again = moved(loaded, city, labels={"zone": by[0]} if form == "array" else None)
    assert np.abs(fit.terms["zone"].values).max() > 0.01
    assert again.infer(routes).log_likelihood.sum() == pytest.approx(fit.log_likelihood, abs=1e-8)
    assert loaded.terms["zone"].values.to_dict() == fit.terms["zone"].values.to_dict()


@pytest.mark.parametrize("kind", ["int", "huge int", "float", "bool", "cut", "period", "date"])
def test_labels_match_their_own_text(kind):
    labels = LABELS[kind].take(np.arange(len(LINKS)) % 6)
    typed, spelled = city_with(labels), city_with([str(label) for label in labels])
    for trained, other in [(typed, spelled), (spelled, typed)]:
        fit = fit_to(trained, routes_in(trained))
        assert_allclose(moved(fit, other).reward, fit.reward)


def test_which_labels_are_the_same():
    known = ["007", "(1, 2, 0)", "['b', 'a']", "", 3, "x"]
    given = [7, "7", (1, 2, 0), ("a", "b"), None, "3.0", "X", 3.5]
    assert places_among("labels", known, given).tolist() == [0, -1, 1, 2, 3, 4, -1, -1]
    with pytest.raises(ValueError, match="7 could be '7' or '007'"):
        places_among("labels", ["7", "007"], [7])


def test_a_new_label_gets_0_and_no_known_label_is_refused():
    labels = np.arange(len(LINKS)) % 3
    fit = fit_to(city := city_with(labels), routes_in(city))
    linear, other = city.turns[FEATURES].to_numpy(float) @ fit.weights, city_with(np.where(labels, labels, 9))
    effects = fit.terms["zone"].values.reindex(other.turns["zone"], fill_value=0)
    assert_allclose(moved(fit, other).reward, linear + effects)
    with pytest.raises(ValueError, match=r"none of the fit's labels, such as \d \(int\)"):
        moved(fit, city_with(labels + 10))
    with pytest.raises(ValueError, match="missing"):
        moved(fit, city_with(np.where(labels, labels, np.nan)))
    assert_allclose(moved(fit, city_with(labels + 10), labels={"zone": None}).reward, linear)


@pytest.fixture(scope="module")
def walks():
    room = ub.grid(["A...", "....", ".#.B"], slip=0.1)
    mdp = room.mdp({"b": "B"}, horizon=8)
    reward = np.random.default_rng(0).normal(size=room.n_states)
    return room, mdp, ub.simulate(mdp, None, 200, reward=reward, seed=0).states


def by_cell(room, values):
    return dict(zip(map(tuple, room.cells.tolist()), np.asarray(values).tolist(), strict=True))


@pytest.mark.parametrize("layout", [["A#..", "....", ".#.B"], ["A#..", "....", "...B"]])
@pytest.mark.parametrize("by", [["state"], ["state", "action"]])
def test_effects_stay_with_their_cells(walks, layout, by, tmp_path):
    room, mdp, tracks = walks
    fit = ub.fit_irl(mdp, tracks, prior_std=2, terms={"place": ub.Effects(*by, prior_std=1)})
    fit.save(tmp_path / "fit.npz")
    other, before = ub.grid(layout, slip=0.1), by_cell(room, fit.reward)
    found = ub.load(tmp_path / "fit.npz").on(other.mdp({"b": "B"}, horizon=8))
    assert by_cell(other, found.reward) == {
        cell: before.get(cell, [0] * 4) for cell in by_cell(other, other.cells)
    }
    values = found.terms["place"].values
    assert_allclose(values.loc[1] if len(by) == 2 else [values.loc[1]] * 4, before[0, 2])
    assert_allclose(found.on(mdp).reward, fit.reward)
    assert_allclose(found.on(mdp).terms["place"].values, fit.terms["place"].values)


def test_tasks_on_different_grids_share_effects_by_cell(walks):
    room, mdp, tracks = walks
    other = ub.grid(["A#..", "....", "...B"], slip=0.1)
    second = other.mdp({"b": "B"}, horizon=8)
    both = [*tracks, *ub.simulate(second, [1.0], 200, seed=1).states]
    terms = {"place": ub.Effects("state", prior_std=1)}
    fit = ub.fit_irl([mdp, second], both, prior_std=2, terms=terms, task=[0] * 200 + [1] * 200)
    first, last = by_cell(room, fit.reward[0]), by_cell(other, fit.reward[1])
    assert all(first[cell] == last[cell] for cell in first.keys() & last.keys())
    assert set(fit.terms["place"].values.index) == first.keys() | last.keys()


def test_states_that_have_only_numbers_must_be_as_many(walks):
    room, mdp, tracks = walks
    smaller = ub.grid(["A#..", "....", ".#.B"]).mdp({"b": "B"}, horizon=8)

    def plain(mdp):
        return ub.MDP(mdp.transitions, mdp.start, mdp.features, horizon=8)

    for trained, other in [(plain(mdp), smaller), (mdp, plain(smaller))]:
        fit = ub.fit_irl(trained, tracks, prior_std=2, terms={"place": ub.Effects("state", prior_std=1)})
        assert_allclose(fit.on(plain(mdp)).on(mdp).reward, fit.reward)
        with pytest.raises(ValueError, match=r"only by its number.*10 states"):
            fit.on(other)
    with pytest.raises(ValueError, match="numbers its cells in another way"):
        ub.fit_irl(room.mdp(horizon=8), tracks, prior_std=2).on(
            ub.grid(["A#..", "....", "...B"]).mdp(horizon=8)
        )


def test_an_array_of_labels_follows_the_cells_or_is_given_again(walks):
    room, mdp, tracks = walks
    fit = ub.fit_irl(mdp, tracks, prior_std=2, terms={"row": ub.Effects(room.cells[:, 0], prior_std=1)})
    for layout, is_known in [(["A#..", "....", ".#.B"], True), (["A#..", "....", "...B"], False)]:
        other = ub.grid(layout)
        new = other.mdp({"b": "B"}, horizon=8)
        expected = fit.terms["row"].values[other.cells[:, 0]] + other.marked("B") * fit.weights
        assert_allclose(fit.on(new, labels={"row": other.cells[:, 0]}).reward[:, 0], expected)
        if is_known:
            assert_allclose(fit.on(new).reward[:, 0], expected)
        else:
            with pytest.raises(ValueError, match="Pass the new map's labels"):
                fit.on(new)


@pytest.mark.parametrize("effects", ["link", "turn", "name", "lanes"])
def test_the_commands_fit_suits_the_same_file_read_by_pandas(cli, effects, tmp_path):
    folder = ROOT / "examples/town"
    links, nodes = (pd.read_csv(folder / f"{name}.csv", index_col=0) for name in ("links", "nodes"))
    names = ["Elm", "['Elm', 'Oak']", "['Oak', 'Elm']", None]
    links = links.assign(name=np.resize(names, len(links)), lanes=np.resize([1, 2, np.nan], len(links)))
    links.to_csv(tmp_path / "links.csv")
    files = f"--links={tmp_path}/links.csv", f"--nodes={folder}/nodes.csv", f"--trips={folder}/trips.csv"
    options = "--feature=length", "--feature=u_turn", "--prior-std=5", f"--effects={effects}", "--no-errors"
    assert cli("fit", "routes", *files, *options, f"--save={tmp_path}/fit.npz").status == 0
    fit, city = (
        ub.load(tmp_path / "fit.npz"),
        ub.network(pd.read_csv(tmp_path / "links.csv", index_col=0), nodes),
    )
    routes = [rows["link"].tolist() for _, rows in pd.read_csv(folder / "trips.csv").groupby("trip")]
    assert moved(fit, city).infer(routes).log_likelihood.sum() == pytest.approx(fit.log_likelihood, abs=1e-8)
    (before,), (after,) = fit.terms.values(), moved(fit, city).terms.values()
    assert_allclose(np.sort(after.rewards[0]), np.sort(before.rewards[0]))
    assert effects != "name" or len(before.values) == 3


@pytest.mark.parametrize("wild", [999, -9999])
@pytest.mark.parametrize("column", [0, 1])
def test_a_wild_value_does_not_spoil_a_smooth_term(wild, column):
    rng = np.random.default_rng(0)
    features = rng.random((300, 2))
    truth = np.sin(5 * features[:, 0]) + np.cos(4 * features[:, 1])
    counts = rng.poisson(300 * np.exp(truth))

    def error(features):
        fit = ub.fit_maxent(features, counts, prior_std=2, terms={"shape": ub.Smooth()})
        return np.std(np.log(fit.distribution[1:]) - truth[1:])

    clean = error(features)
    features[0, column] = wild
    assert error(features) < 1.2 * clean
