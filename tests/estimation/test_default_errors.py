"""Which kind of standard error a fit gives by default."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import umaxent_bench as ub
from umaxent_bench.estimation.derivatives import axes
from umaxent_bench.estimation.hessian import Hessian

LINE = ub.grid("A . . . B", slip=0.1)
MDP = LINE.mdp({"a": "A", "b": "B"}, horizon=8)


def two_agents(n):
    """One reward cannot explain both, so the sandwich is wider than the Hessian."""
    return np.vstack([ub.simulate(MDP, weights, n // 2, seed=0).states for weights in ([1, 0], [0, 1])])


@pytest.mark.parametrize(("n", "kind"), [(48, "hessian"), (50, "sandwich"), (400, "sandwich")])
def test_it_is_the_sandwich_given_enough_tracks(n, kind):
    fit = ub.fit_irl(MDP, two_agents(n), prior_std=2)
    table = fit.to_frame(errors=True)
    assert table.attrs["errors"] == kind
    assert f"errors: {kind}" in str(table)
    assert_allclose(fit.covariance(), fit.covariance(kind), rtol=1e-9)
    assert_allclose(table["standard_error"], fit.standard_errors(kind), rtol=1e-9)
    assert not np.allclose(fit.standard_errors("sandwich"), fit.standard_errors("hessian"), rtol=0.05)


def test_many_parameters_need_more_tracks_and_groups_need_the_sandwich():
    fit = ub.fit_irl(ub.grid("A . . . B\n. . . . .", slip=0.1).mdp(horizon=8), two_agents(60), prior_std=2)
    assert fit.to_frame(errors=True).attrs["errors"] == "hessian"
    groups = np.arange(60) // 4
    assert fit.to_frame(groups=groups).attrs["errors"] == "sandwich"
    assert_allclose(fit.standard_errors(groups=groups), fit.standard_errors("sandwich", groups=groups))


def test_an_event_that_was_never_seen_keeps_the_hessians_error():
    features = [[0, 0], [1, 0], [0, 1]]
    fit = ub.fit_maxent(features, [300, 700, 0], prior_std=[np.inf, 5])
    auto, hessian, sandwich = (fit.standard_errors(kind) for kind in ("auto", "hessian", "sandwich"))
    assert sandwich[1] < 0.5 * hessian[1]
    assert_allclose(auto, hessian, rtol=1e-3)


def test_three_outliers_give_the_sandwich_three_degrees_of_freedom():
    links = pd.DataFrame({"source": list("sbbbc"), "target": list("bccct"), "minutes": [0, 1, 2, 32, 0]})
    city, counts, minutes = ub.network(links), np.array([700, 300, 3]), np.array([1, 2, 32])
    trips = [[0, 1, 4], [0, 2, 4], [0, 3, 4]]
    fit = ub.fit_routes(city, city.turns[["minutes"]], trips, prior_std=None, sample_weight=counts)
    scores = minutes - np.average(minutes, weights=counts)
    freedom = (counts @ scores**2) ** 2 / (counts @ scores**4)
    hessian, sandwich = (fit.covariance(kind)[0, 0] for kind in ("hessian", "sandwich"))
    assert 3 < freedom < 4
    widened = hessian + (sandwich - hessian) * (stats.t(freedom).ppf(0.975) / stats.norm.ppf(0.975)) ** 2
    assert fit.covariance()[0, 0] == pytest.approx(widened, rel=1e-6)


def test_a_share_that_has_collapsed_has_no_error():
    mdps = [LINE.mdp({"goal": goal}, horizon=10) for goal in "AB"]
    fit = ub.fit_mixture(mdps, ub.simulate(mdps[0], [1], 40, seed=0).states, prior_std=2, init=[1])
    assert fit.shares[1] < 1e-5
    assert np.isinf(fit.standard_errors()).tolist() == [False, True, True]


def test_with_terms_the_sandwich_may_only_widen():
    rng = np.random.default_rng(0)
    features, counts = rng.normal(size=(80, 2)), rng.poisson(np.exp(rng.normal(scale=3, size=80)))
    fit = ub.fit_maxent(features, counts, prior_std=2, terms={"own": ub.Effects("element", prior_std=3)})
    assert (fit.standard_errors("sandwich") < 0.97 * fit.standard_errors("hessian")).all()
    assert_allclose(fit.covariance(), fit.covariance("hessian"), atol=1e-9)


@pytest.mark.parametrize("counts", [[5, 15], [15, 45]], ids=["few units", "enough for the sandwich"])
def test_a_posterior_with_a_plateau_gets_its_spread_from_draws(counts):
    fit = ub.fit_maxent([[0, 1], [1, 0]], counts, [[0.8, 0.2], [0.2, 0.8]], prior_std=8, fixed={1: 0.0})
    grid = np.linspace(-50, 50, 10001)
    heads = 0.2 + 0.6 * expit(grid)
    density = heads ** counts[1] * (1 - heads) ** counts[0] * np.exp(-(grid**2) / 128)
    spread = np.sqrt(density @ (grid - fit.weights[0]) ** 2 / density.sum())
    assert spread > 2 * fit.standard_errors("hessian")[0]
    assert fit.to_frame(errors=True).attrs["errors"] == "draws"
    assert_allclose(fit.standard_errors(), [spread, 0], rtol=0.15)
    assert_allclose(fit.reward_errors(0), [0, fit.standard_errors()[0]], atol=1e-9)


def test_the_command_says_which_it_used(cli, tmp_path):
    (tmp_path / "f.csv").write_text("element,x\na,0\nb,1\nc,2\n")
    (tmp_path / "c.csv").write_text("observation,count\na,100\nb,10\nc,150\n")
    given = [f"--features={tmp_path}/f.csv", f"--counts={tmp_path}/c.csv", f"--out={tmp_path}/w.csv"]
    fit = ub.fit_maxent([[0], [1], [2]], [100, 10, 150], prior_std=2)
    for options, kind, words in [
        ([], "sandwich", "by the sandwich"),
        (["--error-kind=hessian"], "hessian", "Hessian"),
    ]:
        assert words in cli("fit", "maxent", *given, "--prior-std=2", *options).out
        assert_allclose(pd.read_csv(tmp_path / "w.csv")["standard_error"], fit.standard_errors(kind), 1e-6)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_fit_on_the_edge_of_a_functions_range_is_refused_at_any_size(is_large):

    channel = ub.Parametric(lambda x: [[1 - x[0], x[0]], [x[0], 1 - x[0]]], [0.2], prior_std=0.05)
    fit = ub.fit_maxent([[0], [1]], [30, 70], channel, prior_std=10)
    problem, x, *_ = fit._training
    edge = np.append(x[0], problem.parameters.others[0].coordinates(np.zeros(1)) + 3.5e-5)  # Just inside.
    outwards = axes(problem.parameters, np.array([1]))
    if is_large:
        product = Hessian(problem, problem.objective(), edge, np.ones(2, bool), central=True).times(
            outwards[0]
        )
    else:
        product = problem.derivatives(edge, outwards).information()
    assert np.isnan(product).all()
