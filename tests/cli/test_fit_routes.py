import pandas as pd
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.support import ROOT

TOWN, FEATURES = ROOT / "examples/town", ["length", "main", "u_turn"]


@pytest.fixture
def fit(cli):
    common = [f"--links={TOWN}/links.csv", f"--nodes={TOWN}/nodes.csv", "--prior-std=5"]
    return lambda *more: cli("fit", "routes", *common, *(f"--feature={name}" for name in FEATURES), *more)


@pytest.fixture(scope="module")
def city():
    return ub.network(*(pd.read_csv(TOWN / f"{name}.csv", index_col=0) for name in ("links", "nodes")))


def routes_in(path):
    return [rows["link"].tolist() for _, rows in pd.read_csv(path).groupby("trip")]


def test_exact_trips_with_a_held_weight_agree_with_python(fit, city, tmp_path):
    outputs = [f"--{name}={tmp_path / name}" for name in ("out", "flows-out", "routes-out", "save")]
    assert fit(f"--trips={TOWN}/trips.csv", "--fixed=u_turn=-3", *outputs).status == 0
    trips = routes_in(TOWN / "trips.csv")
    expected = ub.fit_routes(city, city.turns[FEATURES], trips, prior_std=5, fixed={"u_turn": -3})
    assert_allclose(pd.read_csv(tmp_path / "out")["weight"], expected.weights, rtol=1e-5)
    assert_allclose(ub.load(tmp_path / "save").weights, expected.weights, rtol=1e-5)
    assert routes_in(tmp_path / "routes-out") == trips
    flows = expected.flows([trip[0] for trip in trips], [trip[-1] for trip in trips])
    assert_allclose(pd.read_csv(tmp_path / "flows-out", index_col=0)["flow"][flows.index], flows, atol=1e-3)


def test_fixes_give_the_true_weights_and_routes_and_a_map(fit, tmp_path):
    outputs = [f"--out={tmp_path}/out", f"--routes-out={tmp_path}/routes", f"--map={tmp_path}/map.png"]
    done = fit(f"--fixes={TOWN}/fixes.csv", "--gps-std=25", "--learn-std", *outputs)
    assert done.status == 0
    found = pd.read_csv(tmp_path / "out", index_col=0)
    assert all(abs(found["weight"][:2] - [-0.012, 0.8]) < 3 * found["standard_error"][:2])
    assert float(done.out.split("an error of ")[1].split()[0]) == pytest.approx(15, abs=1.5)
    pairs = list(zip(routes_in(tmp_path / "routes"), routes_in(TOWN / "trips.csv"), strict=True))
    assert sum(len(set(ours) & set(true)) for ours, true in pairs) > 0.85 * sum(
        len(true) for _, true in pairs
    )
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_a_turn_that_does_not_exist_is_named(fit, tmp_path):
    (tmp_path / "trips.csv").write_text("trip,step,link\nMonday,0,70\nMonday,1,114\nMonday,2,3\n")
    done = fit(f"--trips={tmp_path}/trips.csv")
    assert done.status == 2
    assert all(part in done.err for part in ("Monday", "114"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either --trips or --fixes"),
        ([f"--fixes={TOWN}/fixes.csv"], "needs --gps-std"),
        ([f"--trips={TOWN}/trips.csv", "--feature=tolls"], "tolls"),
    ],
)
def test_bad_options(fit, arguments, message):
    done = fit(*arguments)
    assert (done.status, message in done.err) == (2, True)


@pytest.mark.parametrize("mark", ["n/a", "NaN", "#DIV/0!"])
def test_a_missing_trip_number_does_not_begin_a_new_trip(fit, tmp_path, mark):
    header, first, *rest = (TOWN / "trips.csv").read_text().splitlines()
    (tmp_path / "trips.csv").write_text("\n".join([header, mark + first[1:], *rest]))
    done = fit(f"--trips={tmp_path}/trips.csv")
    assert (done.status, f"row 2: trip is {mark!r}, which marks a missing value" in done.err) == (2, True)
