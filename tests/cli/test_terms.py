import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import umaxent_bench as ub
from tests.support import ROOT

TOWN = ROOT / "examples/town"


def files(folder, *names):
    return [f"--{name}={ROOT}/examples/{folder}/{name}.csv" for name in names]


def test_a_program(cli, tmp_path):
    (tmp_path / "f.csv").write_text("element,x\n" + "".join(f"e{k},{k}\n" for k in range(7)))
    counts = [5, 40, 240, 400, 240, 40, 5]
    (tmp_path / "c.csv").write_text("observation,count\n" + "".join(f"e{k},{counts[k]}\n" for k in range(7)))
    given = [f"--features={tmp_path}/f.csv", f"--counts={tmp_path}/c.csv", "--prior-std=2", "--smooth=X"]
    done = cli("fit", "maxent", *given, f"--terms-out={tmp_path}/terms.csv")
    assert (done.status, "Term 'smooth in x'" in done.out) == (0, True)
    fit = ub.fit_maxent(np.arange(7)[:, None], counts, prior_std=2, terms={"s": ub.Smooth()})
    assert_allclose(pd.read_csv(tmp_path / "terms.csv")["smooth in x"], fit.terms["s"].values, atol=1e-5)


def test_an_agent(cli, tmp_path):
    (tmp_path / "f.csv").write_text("state,one\n" + "".join(f"{s},1\n" for s in office_states()))
    given = files("office", "transitions", "start", "channel", "trajectories")
    options = (
        f"--features={tmp_path}/f.csv",
        "--horizon=8",
        "--prior-std=2",
        "--effects=State",
        "--smooth=all",
    )
    done = cli("fit", "irl", *given, *options, f"--terms-out={tmp_path}/t.csv", f"--save={tmp_path}/f.npz")
    assert done.status == 0, done.err
    table, fit = pd.read_csv(tmp_path / "t.csv"), ub.load(tmp_path / "f.npz")
    assert np.ptp(fit.reward) > 0.5
    assert_allclose(table["state effects"] + table["smooth"] + fit.weights, fit.reward.ravel(), atol=1e-5)
    assert table.groupby("state")["state effects"].nunique().max() == 1


def office_states():
    return pd.read_csv(ROOT / "examples/office/transitions.csv")["state"].unique()


@pytest.mark.slow
def test_routes_with_kinds_and_tasks(cli, tmp_path):
    links, trips = pd.read_csv(TOWN / "links.csv"), pd.read_csv(TOWN / "trips.csv")
    periods = pd.concat([links.assign(period="peak", main=0), links.assign(period="night")])
    periods.to_csv(tmp_path / "links.csv", index=False)
    trips.assign(period=np.where(trips["trip"] % 2, "peak", "night")).to_csv(
        tmp_path / "trips.csv", index=False
    )
    given = [
        f"--{name}={tmp_path}/{name}.csv" for name in ("links", "trips", "out", "terms-out", "flows-out")
    ]
    options = "--task=period", "--kinds=2", "--effects=link", "--kind-effects=main", "--prior-std=5"
    features = [f"--feature={name}" for name in ("length", "main", "u_turn")]
    done = cli(
        "fit", "routes", *given, *files("town", "nodes"), *features, *options, f"--save={tmp_path}/f.npz"
    )
    assert done.status == 0, done.err
    fit, table = ub.load(tmp_path / "f.npz"), pd.read_csv(tmp_path / "terms-out.csv")
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["weight"], [*fit.weights.ravel(), *fit.shares], 1e-5)
    assert list(table)[:4] == ["period", "from", "to", "link effects"]
    night, peak = fit.reward
    main = links.set_index("link")["main"][table["to"][: len(peak)]].to_numpy()
    assert_allclose(night - peak, np.outer(main, fit.weights[:, 1]), atol=1e-9)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--effects=street", "'street' is not one of"),
        ("--smooth=toll", "'toll'"),
        ("--terms-out=t.csv", "needs"),
    ],
)
def test_bad_options(cli, option, message):
    done = cli(
        "fit",
        "routes",
        *files("town", "links", "nodes", "trips"),
        "--feature=length",
        "--prior-std=5",
        option,
    )
    assert (done.status, message in done.err) == (2, True)


@pytest.mark.parametrize("slip", ["inf", "about 0"])
def test_a_slip_in_a_trips_number_does_not_begin_another(cli, tmp_path, slip):
    trips = pd.read_csv(TOWN / "trips.csv", dtype=str)
    trips.loc[0, "trip"] = slip
    trips.to_csv(tmp_path / "trips.csv", index=False)
    given = *files("town", "links", "nodes"), f"--trips={tmp_path}/trips.csv"
    done = cli("fit", "routes", *given, "--feature=length", "--prior-std=5")
    assert (done.status, f"row 2: trip is '{slip}'" in done.err) == (2, True)
